"""What every reader produces and every trial consumes."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from textjury.data.duplicates import duplicate_groups, linked
from textjury.data.targets import Target
from textjury.text.fingerprints import Fingerprints, fingerprint


@dataclass(frozen=True)
class Labels:
    """Each row's class, or its set of classes."""

    classes: np.ndarray  # (classes,) of the type that the user gave
    targets: np.ndarray  # (rows,) int32 positions in `classes`, or (rows, classes) bool for several a row
    as_matrix: bool = False  # a program gave them as a 0/1 matrix, and expects one back
    descriptions: tuple[str, ...] | None = None  # if the user named the classes. A class may then have no row

    @property
    def multilabel(self) -> bool:
        return self.targets.ndim == 2

    @property
    def target(self) -> Target:
        return Target.of(len(self.classes), self.multilabel)

    def counts(self) -> np.ndarray:
        return self.target.counts(self.targets)

    def phrases(self) -> list[str]:
        """Each class in words, such as "card arrival" for CardArrival. Empty if they are codes, not words."""
        found = [re.sub(r"[_\-./:]+|(?<=[a-z])(?=[A-Z])", " ", str(name)).strip() for name in self.classes]
        if self.descriptions:
            found = [": ".join(filter(None, pair)) for pair in zip(found, self.descriptions, strict=True)]
        letters = {"".join(filter(str.isalpha, phrase)) for phrase in found}
        words = [each for each in letters if len(each.encode()) > 1]  # one Chinese character is a word
        return found if len(words) >= 0.8 * len(found) else []

    def without_rows(self) -> np.ndarray:
        """(classes,) bool: those that are known only by their names."""
        return (self.counts() == 0) & (self.descriptions is not None)


@dataclass(frozen=True)
class ReadOptions:
    """What the user said about a file. Whatever is left empty is worked out from the file."""

    text: tuple[str, ...] = ()
    label: tuple[str, ...] = ()  # several names are 0/1 columns, one a class
    group: str | None = None
    time: str | None = None
    encoding: str | None = None
    label_separator: str | None = None
    weight: str | None = None
    by: str | None = None  # the column to score rows by


@dataclass(frozen=True)
class Dataset:
    """Labelled texts, in the order of their source."""

    texts: pa.LargeStringArray  # one chunk, no nulls
    labels: Labels
    row_numbers: np.ndarray  # from 1 in the source, header not counted
    groups: np.ndarray | None = None  # (rows,) integer codes
    times: np.ndarray | None = None  # (rows,) numbers that sort in time order
    weights: np.ndarray | None = None  # (rows,) sample weights
    slices: np.ndarray | None = None  # (rows,) strings, such as a channel, to score rows by
    picked: np.ndarray | None = None  # (rows,) bool: chosen by `suggest`, so no part of a random sample
    files: np.ndarray | None = None  # (rows,) each row's source, if there are several
    pool: pa.LargeStringArray | None = None  # unlabelled texts. They are not rows, and may repeat some
    source: str = "memory"  # the path or corpus name
    description: str = ""  # how it was read, such as "CSV, UTF-8, separated by ';'"
    columns: ReadOptions = field(default_factory=ReadOptions)  # as chosen; a run remembers them
    notes: tuple[str, ...] = ()  # sentences on rows left out, labels merged and the like

    def __len__(self) -> int:
        return len(self.texts)

    def cite(self, row: int) -> int | str:
        """A row's number in its source: 12 or, among several sources, "b.csv:12"."""
        number = int(self.row_numbers[row])
        return number if self.files is None else f"{self.files[row]}:{number}"

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return fingerprint(self.texts)

    @cached_property
    def duplicates(self) -> np.ndarray:
        """(rows,) codes from 0, shared by copies and near-duplicates."""
        return duplicate_groups(self.fingerprints)

    @cached_property
    def units(self) -> np.ndarray:
        """(rows,) codes from 0, shared by rows that are not independent: duplicates, and rows of a group."""
        return self.duplicates if self.groups is None else linked(self.duplicates, self.groups)
