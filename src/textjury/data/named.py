"""Sources by path or by name, with the test rows that come with them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from textjury.data.dataset import Dataset, ReadOptions
from textjury.data.demo import generate_demo
from textjury.data.imdb import load_imdb
from textjury.data.read import read_dataset, read_splits
from textjury.data.rows import take
from textjury.errors import InputError


def is_named(source: object) -> bool:
    """Whether a source is a named corpus. A path that exists wins over a name."""
    return source in ("demo", "imdb") and not Path(str(source)).exists()


def resolve(
    source: str,
    options: ReadOptions,
    remembered: ReadOptions | None = None,
    groups: dict[str | int, int] | None = None,
) -> tuple[Dataset, Dataset | None]:
    """A source's training rows, and its own test rows if it has them."""
    if not is_named(source):
        return read_splits(source, options, remembered, groups)
    if extras := [f"--{name}" for name in ("group", "time", "weight", "by") if getattr(options, name)]:
        raise InputError(f"{source} has only texts and labels. Leave out {' and '.join(extras)}.")
    return (generate_demo(), None) if source == "demo" else load_imdb()


def read_test_rows(source: str, options: ReadOptions, remembered: ReadOptions) -> Dataset:
    """Rows to score a run on: a file's, or the test part of a folder or a named corpus."""
    if not is_named(source):
        return replace(read_dataset(source, options, remembered=remembered), pool=None)
    train, test = resolve(source, options)
    if test is None:  # generated afresh, since `train` uses all of the demo's rows
        fresh = generate_demo(1_000, seed=1)
        test = take(fresh, np.flatnonzero(~np.isin(fresh.fingerprints.keys, train.fingerprints.keys)))
    return replace(test, source=f"{source} (test)")
