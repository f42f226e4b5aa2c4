"""The kind of target: two classes, more, or several labels a row.

`targets` are (rows,) class positions, or (rows, classes) bool with several labels a row.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

_AGAINST = np.array([1.0, -1.0])  # a lone logit, as log odds against each of two classes


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(logits, 0)) / (1 + np.exp(-np.abs(logits)))


@dataclass(frozen=True)
class Target:
    """One of several exclusive classes a row. The subclasses state how the other kinds differ."""

    classes: int
    binary: ClassVar[bool] = False
    multilabel: ClassVar[bool] = False
    softmax: ClassVar[bool] = True  # otherwise each output has a sigmoid

    @staticmethod
    def of(classes: int, multilabel: bool) -> Target:
        return (Multilabel if multilabel else Binary if classes == 2 else Target)(classes)

    @staticmethod
    def for_outputs(outputs: int, targets: np.ndarray) -> Target:
        return Multilabel(outputs) if targets.ndim == 2 else Target.of(max(outputs, 2), multilabel=False)

    @property
    def outputs(self) -> int:
        """The logits that a model gives a text."""
        return self.classes

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """The inverse link: (rows, outputs) -> (rows, classes) float64."""
        logits = np.asarray(logits, np.float64)
        odds = np.exp(logits - np.maximum.reduce(logits, 1, keepdims=True))  # the methods cost one text more
        return odds / np.add.reduce(odds, 1, keepdims=True)

    def one_hot(self, targets: np.ndarray) -> np.ndarray:
        """(rows, classes) bool"""
        return targets[:, None] == np.arange(self.classes)

    def indicators(self, targets: np.ndarray, block: slice = slice(None)) -> np.ndarray:
        """(rows, outputs) bool: the one-vs-rest problem of each output, or of a block of them."""
        if self.multilabel:
            return targets[:, block]
        return targets[:, None] == np.arange(self.classes - self.outputs, self.classes)[block]

    def members(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and the class of every label that is given."""
        return np.arange(len(targets)), targets

    def from_members(self, rows: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
        """The inverse of `members`, for `count` rows."""
        return np.arange(self.classes)[classes].reshape(count)

    def same(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(rows,) bool: whether two sets of targets agree wholly."""
        return first == second

    def counts(self, targets: np.ndarray) -> np.ndarray:
        return np.bincount(self.members(targets)[1], minlength=self.classes)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """(rows,) the rank of each row's rarest class, from 0 for the rarest. Rows with none come last."""
        rank = np.argsort(np.argsort(self.counts(targets), kind="stable"))
        strata, (rows, classes) = np.full(len(targets), self.classes), self.members(targets)
        np.minimum.at(strata, rows, rank[classes])
        return strata

    def cross_entropy(
        self, logits: np.ndarray, expected: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weighted loss and its gradient by the logits. `expected` are indicators, or soft."""
        top = logits.max(axis=1, keepdims=True) if self.softmax else np.maximum(logits, 0)
        odds = np.exp(logits - top)
        sums = odds.sum(axis=1, keepdims=True) if self.softmax else odds + np.exp(-top)
        losses = (top + np.log(sums)).sum(axis=1) - (expected * logits).sum(axis=1)
        gradient = odds / sums - expected
        return (losses, gradient) if weights is None else (losses * weights, gradient * weights[:, None])

    def decide(self, margins: np.ndarray) -> np.ndarray:
        """Targets, from each probability's ratio to its threshold."""
        return margins.argmax(axis=1)

    def log_odds(self, logits: np.ndarray, label: int, rival: int | None = None) -> tuple[np.ndarray, float]:
        """A direction and an offset: at this text, the class's log odds are direction @ logits + offset."""
        direction = (np.arange(self.outputs) == label).astype(np.float64)
        if not self.softmax:
            return (np.array([1.0 if label else -1.0]) if self.binary else direction), 0.0
        # Each rival counts by its share of the remaining probability: the tangent of their log-sum-exp.
        rivals = np.flatnonzero(direction == 0) if rival is None else np.array([rival])
        log_shares = logits[rivals] - np.logaddexp.reduce(logits[rivals])
        direction[rivals] = -np.exp(log_shares)
        return direction, float(np.exp(log_shares) @ log_shares)


class Binary(Target):
    """Two exclusive classes share one output, the second's."""

    binary, softmax = True, False

    @property
    def outputs(self) -> int:
        return 1

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0.0, logits * _AGAINST))


class Multilabel(Target):
    """Any number of labels a row."""

    multilabel, softmax = True, False

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(np.asarray(logits, np.float64))

    def one_hot(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def members(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(np.flatnonzero(targets), self.classes)  # ten times as quick as `nonzero`

    def from_members(self, rows: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
        targets = np.zeros((count, self.classes), bool)
        targets[rows, classes] = True
        return targets

    def same(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first == second).all(axis=1)

    def decide(self, margins: np.ndarray) -> np.ndarray:
        return margins >= 1
