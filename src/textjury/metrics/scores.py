"""The six scores, each as a function of row weights, so that the bootstrap shares their one definition."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from textjury.data.dataset import Dataset
from textjury.data.targets import Target
from textjury.metrics.familiarity import WORDS, Similarities

type Weighted = Callable[[np.ndarray], np.ndarray]  # weights (samples, rows) -> scores (samples,)

LOWER_IS_BETTER = ("log_loss", "ece")
TITLES = {
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "auc": "AUC",
    "log_loss": "log loss",
    "ece": "calibration error",
}
_BINS = 15
_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Outcome:
    """One model's answers on labelled rows. Labels are (rows,) class numbers, or (rows, classes) bool."""

    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray  # (rows, classes)
    units: np.ndarray | None = None  # (rows,) codes shared by rows that are not independent
    weights: np.ndarray | None = None  # (rows,) sample weights
    abstained: np.ndarray | None = None  # (rows,) bool. `predicted` still holds the best guess

    @property
    def multilabel(self) -> bool:
        return self.target.multilabel

    @property
    def target(self) -> Target:
        return Target.of(self.probabilities.shape[1], self.truth.ndim == 2)

    def take(self, rows: np.ndarray) -> Outcome:
        columns = (getattr(self, field.name) for field in fields(self))
        return Outcome(*(column if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self.truth)) if self.weights is None else self.weights

    @cached_property
    def correct(self) -> np.ndarray:
        return self.target.same(self.truth, self.predicted)

    @cached_property
    def tallies(self) -> tuple[Any, Any, Any]:
        """Sparse (rows, classes) marks: true, predicted, and both."""
        from scipy.sparse import csr_array  # predicting imports this module, and has no use for it

        true, predicted = (
            csr_array((np.ones(len(members[0])), members), self.probabilities.shape)
            for members in map(self.target.members, (self.truth, self.predicted))
        )
        return true, predicted, true * predicted

    def confidence(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, probability and truth of each claim: the likeliest class, or each label that is given.

        Labels that are not given are nearly all right and near 0, and would hide any overconfidence.
        """
        if self.multilabel:
            return self.predicted.nonzero()[0], self.probabilities[self.predicted], self.truth[self.predicted]
        top = self.probabilities.argmax(axis=1)
        return np.arange(len(top)), self.probabilities.max(axis=1), top == self.truth


@dataclass(frozen=True)
class Truth:
    """Rows' labels, and how much each row counts."""

    target: Target
    targets: np.ndarray
    duplicates: np.ndarray  # as in Dataset
    units: np.ndarray
    weights: np.ndarray | None = None
    picked: np.ndarray | None = None
    similarities: Similarities | None = None  # to the other rows' texts

    @classmethod
    def of(cls, rows: Dataset) -> Truth:
        return cls(
            rows.labels.target, rows.labels.targets, rows.duplicates, rows.units, rows.weights, rows.picked
        )

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: np.ndarray) -> Truth:
        optional = (None if column is None else column[rows] for column in (self.weights, self.picked))
        taken = Truth(self.target, self.targets[rows], self.duplicates[rows], self.units[rows], *optional)
        if self.similarities is None:
            return taken
        return replace(taken, similarities={name: each[rows] for name, each in self.similarities.items()})

    def similarities_for(self, models: Collection[str]) -> Similarities:
        """Those that cost no further encoder when these models predict."""
        return {name: each for name, each in (self.similarities or {}).items() if name in (WORDS, *models)}

    @property
    def sample(self) -> np.ndarray:
        """The positions to rest a claim on: rows that `suggest` did not pick, or all if it picked all."""
        if self.picked is None or self.picked.all():
            return np.arange(len(self))
        return np.flatnonzero(~self.picked)

    def against(self, predicted: np.ndarray, probabilities: np.ndarray, abstained: np.ndarray) -> Outcome:
        return Outcome(self.targets, predicted, probabilities, self.units, self.weights, abstained)

    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights / self.weights.mean()

    def effective_counts(self) -> np.ndarray:
        """Each row's worth as evidence: duplicates share one row's, and weights sum to Kish's sample size."""
        weights = self.weights_or_ones()
        return weights / np.mean(weights**2) / np.bincount(self.duplicates)[self.duplicates]


def ratio(numerator: np.ndarray, denominator: np.ndarray, undefined: float = 0.0) -> np.ndarray:
    out = np.full(np.broadcast_shapes(np.shape(numerator), np.shape(denominator)), undefined)
    return np.divide(numerator, denominator, out=out, where=denominator > 0)


def _mean(values: np.ndarray) -> Weighted:
    values = values.astype(np.float64)
    return lambda weights: np.einsum("sr,r->s", weights, values) / weights.sum(axis=1)


def _accuracy(outcome: Outcome) -> Weighted:
    return _mean(outcome.correct)


def _macro_f1(outcome: Outcome) -> Weighted:
    true, predicted, both = outcome.tallies
    chances = true + predicted
    if chances.nnz < true.shape[1]:  # few rows hold few of many classes
        present = np.unique(chances.indices)
        both, chances = both[:, present], chances[:, present]

    def score(weights: np.ndarray) -> np.ndarray:
        totals = weights @ chances
        counted = true.shape[1] if outcome.multilabel else (totals > 0).sum(axis=1)  # as scikit-learn does
        return ratio(2 * (weights @ both), totals).sum(axis=1) / counted

    return score


def _micro_f1(outcome: Outcome) -> Weighted:
    true, predicted, both = (marks.sum(axis=1) for marks in outcome.tallies)
    hits, chances = _mean(2 * both), _mean(true + predicted)
    return lambda weights: ratio(hits(weights), chances(weights))


def _auc(outcome: Outcome) -> Weighted:
    """Each class against the rest, averaged over the classes for which that is defined."""
    true = outcome.tallies[0].tocsc()
    rankings = []
    for column in [1] if outcome.target.binary else np.flatnonzero(np.diff(true.indptr)):
        positives = true.indices[true.indptr[column] : true.indptr[column + 1]]
        values = outcome.probabilities[:, column]
        negatives = np.delete(np.arange(len(values), dtype=np.int32), positives)
        negatives = negatives[np.argsort(values[negatives])]
        below, up_to = (
            np.searchsorted(values[negatives], values[positives], side) for side in ("left", "right")
        )
        rankings.append((positives, negatives, below, up_to))

    def score(weights: np.ndarray) -> np.ndarray:
        total, defined = np.zeros((2, len(weights)))
        for positives, negatives, below, up_to in rankings:
            beaten = np.pad(weights[:, negatives].cumsum(axis=1), ((0, 0), (1, 0)))
            wins = (weights[:, positives] * (beaten[:, below] + beaten[:, up_to])).sum(axis=1) / 2
            pairs = weights[:, positives].sum(axis=1) * beaten[:, -1]
            total += ratio(wins, pairs)
            defined += pairs > 0
        return ratio(total, defined, undefined=np.nan)

    return score


def _log_loss(outcome: Outcome) -> Weighted:
    if outcome.multilabel:
        of_truth = np.where(outcome.truth, outcome.probabilities, 1 - outcome.probabilities)
    else:
        of_truth = np.take_along_axis(outcome.probabilities, outcome.truth[:, None], axis=1)
    return _mean(-np.log(np.maximum(of_truth, _LEAST_PROBABILITY)).mean(axis=1))


def _ece(outcome: Outcome) -> Weighted:
    (row, stated, came_true), rows = outcome.confidence(), len(outcome.truth)
    cells = row * _BINS + np.minimum(stated * _BINS, _BINS - 1).astype(np.int64)
    gaps = np.bincount(cells, stated - came_true, rows * _BINS).reshape(rows, _BINS)
    claims = np.bincount(row, minlength=rows)
    return lambda weights: ratio(np.abs(weights @ gaps).sum(axis=1), weights @ claims, undefined=np.nan)


METRICS: dict[str, Callable[[Outcome], Weighted]] = {
    "accuracy": _accuracy,
    "macro_f1": _macro_f1,
    "micro_f1": _micro_f1,
    "auc": _auc,
    "log_loss": _log_loss,
    "ece": _ece,
}


def score(outcome: Outcome, metric: str) -> float | None:
    """None where the score is undefined, as AUC is on rows of one class."""
    if not len(outcome.truth):
        return None
    value = float(METRICS[metric](outcome)(outcome.weights_or_ones()[None])[0])
    return None if np.isnan(value) else value


def all_scores(outcome: Outcome) -> dict[str, float | None]:
    return {metric: score(outcome, metric) for metric in METRICS}


def merit(value: float | None, metric: str) -> float:
    """A score turned so that more is better."""
    if value is None:
        return -np.inf
    return -value if metric in LOWER_IS_BETTER else value


def class_scores(outcome: Outcome) -> dict[str, list[float]]:
    weights = outcome.weights_or_ones()
    true, predicted, both = (weights @ marks for marks in outcome.tallies)
    return {
        "precision": ratio(both, predicted).tolist(),
        "recall": ratio(both, true).tolist(),
        "f1": ratio(2 * both, true + predicted).tolist(),
        "rows": outcome.tallies[0].sum(axis=0).astype(int).tolist(),
    }


def operating_point(outcome: Outcome, positive: int | None) -> dict[str, float | None]:
    """Precision and recall, of the positive class or else pooled, and the share of rows answered."""
    weights = outcome.weights_or_ones()
    answered = weights if outcome.abstained is None else weights * ~outcome.abstained
    classes = slice(None) if positive is None else [positive]
    true, predicted, both = (
        (rows @ marks)[classes].sum()
        for rows, marks in zip((weights, answered, answered), outcome.tallies, strict=True)
    )
    return {
        "precision": float(both / predicted) if predicted else None,
        "recall": float(both / true) if true else None,
        "answered": float(answered.sum() / weights.sum()) if len(weights) else None,
    }


def confusions(outcome: Outcome) -> list[list[int]]:
    """The confusion matrix's cells that are not zero, as [true class, predicted class, rows]."""
    pairs, counts = np.unique(
        np.stack([outcome.truth, outcome.predicted], axis=1), axis=0, return_counts=True
    )
    return np.column_stack([pairs, counts]).tolist()


def commonest_mistakes(cells: list[list[int]], most: int) -> list[list[int]]:
    """Of the cells that `confusions` gives, the largest that lie off the diagonal."""
    return sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])[:most]


def default_metric(counts: np.ndarray, multilabel: bool) -> str:
    """Accuracy, unless classes are so uneven that it would reward ignoring the small ones."""
    if multilabel:
        return "macro_f1" if counts.min() >= 20 else "micro_f1"  # F1 on a handful of rows is noise
    uneven = counts.max() >= 0.7 * counts.sum() or counts.max() > 20 * counts.min()
    return "macro_f1" if uneven else "accuracy"
