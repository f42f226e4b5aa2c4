"""A run's six scores, in memory that does not grow with rows times classes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from textjury.data.dataset import Dataset, Labels
from textjury.data.labels import align
from textjury.metrics.scores import METRICS, Outcome, all_scores, score
from textjury.run.run import Run

OF_LABELS = ("accuracy", "macro_f1", "micro_f1")  # the scores that need no probabilities
# Beyond this many probabilities, texts are predicted twice instead. With an encoder, that costs more.
_MOST_CELLS, _MOST_CELLS_WITH_ENCODER = 8_000_000, 64_000_000
_FEW_CLASSES = 16  # their probabilities take no more room than the texts


class Scored(NamedTuple):
    outcome: Outcome
    classes: np.ndarray  # the run's, then any that it never saw
    scores: dict[str, float | None]


def no_probabilities(rows: int, classes: int) -> np.ndarray:
    """An array that has their shape, takes no memory and refuses arithmetic."""
    return np.empty((rows, classes), np.dtype([]))


def scored(run: Run, rows: Dataset, resampled: str | None = None) -> Scored:
    """A large outcome has no probabilities, unless the metric that will be `resampled` needs them."""
    most, count = _MOST_CELLS_WITH_ENCODER if run.encodes else _MOST_CELLS, len(run.classes)
    if count <= _FEW_CLASSES or len(rows) * count <= most or resampled not in (None, *OF_LABELS):
        outcome, classes = run.outcome(rows)
        return Scored(outcome, classes, all_scores(outcome))

    labels = align(rows.labels, run.classes, run.multilabel)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
    loss, parts = 0.0, []
    for span, batch in run.outcomes(rows.texts, labels):
        loss += weights[span].sum() * (score(replace(batch, weights=weights[span]), "log_loss") or 0.0)
        row, confidence, correct = batch.confidence()
        of_truth = batch.probabilities[batch.target.members(batch.truth)]
        parts.append((batch.predicted, batch.abstained, of_truth, weights[span][row], confidence, correct))
    predicted, abstained, of_truth, *claims = map(np.concatenate, zip(*parts, strict=True))
    empty = no_probabilities(len(rows), len(labels.classes))
    outcome = Outcome(labels.targets, predicted, empty, rows.units, rows.weights, abstained)
    scores = {metric: score(outcome, metric) for metric in OF_LABELS} | {
        "auc": _auc(run, rows, labels, weights, of_truth),
        "log_loss": float(loss / weights.sum()),
        "ece": _ece(*claims),
    }
    return Scored(outcome, labels.classes, {metric: scores[metric] for metric in METRICS})


def _ece(weights: np.ndarray, confidence: np.ndarray, correct: np.ndarray) -> float | None:
    """Each claim is scored as a row that is given the one label that there is."""
    given = np.ones((len(confidence), 1), bool)
    return score(Outcome(correct[:, None], given, confidence[:, None], weights=weights), "ece")


def _auc(run: Run, rows: Dataset, labels: Labels, weights: np.ndarray, of_truth: np.ndarray) -> float | None:
    """The mean one-vs-rest AUC, from a second pass that ranks each probability among its class's positives.

    `of_truth` are the positives' probabilities. Complex keys sort by class, and then by probability.
    """
    (row, member), count = labels.target.members(labels.targets), len(labels.classes)
    keys, which = np.unique(np.append(member + 1j * of_truth, count), return_inverse=True)
    tied = np.bincount(which[:-1], weights[row], len(keys))
    below, firsts = tied.cumsum() - tied, np.searchsorted(keys, np.arange(count))
    positives = np.bincount(member, weights[row], count)
    lowest = np.where(positives > 0, keys[firsts].imag, np.inf)
    inversions = -(positives**2) / 2  # the loop also counts the pairs of two positives
    for span, batch in run.outcomes(rows.texts, labels):
        column, place = np.nonzero((batch.probabilities >= lowest).T)
        wanted = column + 1j * batch.probabilities[place, column]
        found = np.searchsorted(keys, wanted)
        beaten = below[found] - below[firsts][column] + (keys[found] == wanted) * tied[found] / 2
        inversions += np.bincount(column, beaten * weights[span][place], count)
    defined = (positives > 0) & (labels.counts() < len(rows))
    pairs = (positives * (weights.sum() - positives))[defined]
    return float(1 - np.mean(inversions[defined] / pairs)) if defined.any() else None
