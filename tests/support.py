"""Small generated data sets, and the command line run in this process."""

import atexit
import contextlib
import csv
import functools
import io
import json
import shutil
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from textjury.cli import main
from textjury.markers import RUN
from textjury.output_folder import reserve
from textjury.run.store import run_files

FILLER = [f"filler{i}" for i in range(40)]
# Enough steps for a network to learn a few hundred easy rows, and no more.
QUICK = {"epochs": 5, "batch_size": 16, "learning_rate": 0.02}


def topics(rows=240, classes=2, seed=0, noise=0.0):
    """Texts of filler around two words that give the class away, except in a `noise` share of rows."""
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    texts = []
    for label in labels:
        shown = random.integers(classes) if random.random() < noise else label
        words = [
            *random.choice(FILLER, random.integers(2, 7)),
            *(f"cue{shown}x{i}" for i in random.integers(3, size=2)),
        ]
        texts.append(" ".join(random.permutation(words)))
    return texts, [f"class{label}" for label in labels]


def tagged(rows=300, seed=0):
    """Texts with one to three of four labels, each given away by a word."""
    random = np.random.default_rng(seed)
    labels = [
        sorted(random.choice(["a", "b", "c", "d"], random.integers(1, 4), replace=False).tolist())
        for _ in range(rows)
    ]
    texts = [
        " ".join(random.permutation([*random.choice(FILLER, 3), *(f"about{name}" for name in row)]))
        for row in labels
    ]
    return texts, labels


def write_csv(path, texts, labels, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["text", "label", *columns], *zip(texts, labels, *columns.values(), strict=True)]
        )
    return path


def textjury(*arguments, expect=0):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["textjury", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
            code = 0
        except SystemExit as stop:
            code = stop.code
    done = SimpleNamespace(out=out.buffer.getvalue().decode(), err=err.buffer.getvalue().decode())
    assert code == expect, done.err
    return done


def model_files(run):
    """Everything in a run folder that decides a prediction."""
    manifest = json.loads((run / "run.json").read_bytes())
    manifest.pop("editable", None)  # checksums of the report's files
    models = {path.name: path.read_bytes() for path in run.glob("*.safetensors")}
    return models | {"run.json": json.dumps(manifest).encode()}


@functools.cache
def tiny_encoder():
    """A folder with an untrained BERT that knows the generated words."""
    transformers = pytest.importorskip("transformers")
    import torch

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLER, *(f"about{name}" for name in "abcd")]
    words += [f"cue{label}x{i}" for label in range(3) for i in range(3)]
    size = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = transformers.BertModel(
            transformers.BertConfig(vocab_size=len(words), max_position_embeddings=24, **size)
        )
        torch.nn.init.normal_(model.embeddings.word_embeddings.weight)  # words louder than their positions
    model.save_pretrained(folder)
    transformers.BertTokenizer({word: position for position, word in enumerate(words)}).save_pretrained(
        folder
    )
    return folder


def save_run(run, path):
    """Without the report, which takes longer than a small fit."""
    with reserve(path, RUN, overwrite=False) as folder:
        folder.write(run_files(run))
