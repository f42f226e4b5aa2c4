"""Likely label errors: the training labels that out-of-fold predictions make least probable."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textjury import arrays
from textjury.data.corrections import CORRECTION, MOST_CHARACTERS
from textjury.data.dataset import Dataset
from textjury.data.labels import label_names
from textjury.data.targets import sigmoid
from textjury.io.table import Batch
from textjury.io.write import csv_blocks

_MIN_PROBABILITY = 1e-12
LIKELY = 0.9  # the probability from which a suspect is worth checking


@dataclass(frozen=True)
class Suspects:
    checked: int  # rows
    model: str
    # By falling probability: file (among several), row, label, suggested, change (with several labels a row),
    # probability, correction (empty, for the user) and text.
    table: pa.Table

    @property
    def likely(self) -> int:
        """How many of the first rows are worth checking."""
        return sum(each >= LIKELY for each in self.table["probability"].to_pylist())


def csv_file(table: pa.Table) -> bytes:
    # The byte order mark tells Excel that this is UTF-8.
    return b"\xef\xbb\xbf" + b"".join(csv_blocks([Batch(table)]))


def most_disputed(truth: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the class that the model disputes most, and the log odds that it gives its own view."""
    rows, logs = np.arange(len(truth)), np.log(np.maximum(probabilities, _MIN_PROBABILITY))
    if truth.ndim == 2:
        odds = (logs - np.log(np.maximum(1 - probabilities, _MIN_PROBABILITY))) * np.where(truth, -1, 1)
    else:
        odds = logs - logs[rows, truth][:, None]
    return odds.argmax(axis=1), odds.max(axis=1)


def rank_suspects(dataset: Dataset, rows: np.ndarray, probabilities: np.ndarray, model: str) -> Suspects:
    """Each label that the out-of-fold `probabilities` (rows, classes) dispute."""
    classes, truth = dataset.labels.classes, dataset.labels.targets[rows]
    if dataset.labels.multilabel:
        # A rare label is improbable on most rows that rightly have it, so a given one starts from even odds.
        rarity = np.clip(truth.mean(axis=0), _MIN_PROBABILITY, 0.5)
        present, absent = probabilities * (1 - rarity), (1 - probabilities) * rarity
        probabilities = np.where(truth, present / (present + absent), probabilities)
    disputed, odds = most_disputed(truth, probabilities)
    ranked = np.argsort(-odds, kind="stable")[: np.count_nonzero(odds > 0)]
    given, suggested, odds, changes = truth[ranked], disputed[ranked], odds[ranked], {}
    if dataset.labels.multilabel:  # suggest one change to the set
        change = suggested[:, None] == np.arange(len(classes))
        verbs = zip(np.where(given[change], "drop", "add"), classes[suggested], strict=True)
        changes["change"] = arrays.strings(f"{verb} {name}" for verb, name in verbs)
        suggested = given ^ change
    else:  # a slip may land on any other class, so each of them has only a share of the prior odds
        odds -= np.log(len(classes) - 1)
    columns = {
        **({} if dataset.files is None else {"file": arrays.strings(dataset.files[rows[ranked]])}),
        "row": arrays.from_numpy(dataset.row_numbers[rows[ranked]]),
        "label": arrays.strings(label_names(classes, target) for target in given),
        "suggested": arrays.strings(label_names(classes, target) for target in suggested),
        **changes,
        "probability": arrays.from_numpy(sigmoid(odds).round(4)),
        CORRECTION: arrays.strings([""] * len(ranked)),
        "text": pc.utf8_slice_codeunits(arrays.take(dataset.texts, rows[ranked]), 0, MOST_CHARACTERS),
    }
    return Suspects(len(rows), model, pa.Table.from_pydict(columns))
