"""ROC, precision-recall and calibration curves, and what each threshold would give."""

from typing import NamedTuple

import numpy as np

from textjury.metrics.scores import Outcome, ratio

_MOST_CELLS = 500_000  # more rows times classes would not move a curve visibly
_POINTS = 150
_BINS = 10
_FEWEST_IN_BIN = 10


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Sweep(NamedTuple):
    """What each cut gives. Precision is NaN where nothing reaches the cut."""

    precision: np.ndarray
    recall: np.ndarray
    share: np.ndarray  # labels given for each row: of one a row, the share flagged or answered


def one_vs_rest(outcome: Outcome, positive: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Flat probabilities and truths: of the positive class, or else of every class against the rest."""
    if positive is not None:
        return outcome.probabilities[:, positive], outcome.truth == positive
    step = max(1, outcome.probabilities.size // _MOST_CELLS)
    return outcome.probabilities[::step].ravel(), outcome.target.one_hot(outcome.truth[::step]).ravel()


def ranking_curves(stated: np.ndarray, truth: np.ndarray) -> tuple[Curve, Curve] | None:
    """ROC and precision against recall, or None if the rows are all of one kind."""
    if truth.all() or not truth.any():
        return None
    cuts = np.unique(stated)[::-1]
    hits, false_alarms = _reaching(stated[truth], cuts), _reaching(stated[~truth], cuts)
    recall, precision = hits / hits[-1], hits / (hits + false_alarms)
    roc = Curve(np.append(0, false_alarms / false_alarms[-1]), np.append(0, recall))
    return _thinned(roc), _thinned(Curve(np.append(0, recall), np.append(precision[0], precision)))


def _reaching(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return len(values) - np.searchsorted(np.sort(values), cuts)


def _thinned(curve: Curve) -> Curve:
    """Points at even steps along the line, so that corners survive."""
    travelled = np.append(0, np.hypot(np.diff(curve.x), np.diff(curve.y)).cumsum())
    after = np.searchsorted(travelled, np.linspace(0, travelled[-1], _POINTS))
    kept = np.unique(np.clip([after - 1, after], 0, len(travelled) - 1))
    return Curve(curve.x[kept], curve.y[kept])


def reliability(outcome: Outcome, positive: int | None) -> Curve:
    """Mean stated probability against how often it came true, in the bins that hold enough rows to say."""
    stated, came_true = outcome.confidence()[1:] if positive is None else one_vs_rest(outcome, positive)
    bins = np.minimum(stated * _BINS, _BINS - 1).astype(np.int64)
    counts = np.bincount(bins, minlength=_BINS)
    enough = counts >= max(min(_FEWEST_IN_BIN, int(counts.max())), 1)
    return Curve(*(ratio(np.bincount(bins, each, _BINS), counts)[enough] for each in (stated, came_true)))


def surest_claims(outcome: Outcome, least: float = 0.9) -> tuple[int, float, float] | None:
    """Of the answers that are at least this probable: how many, their mean, and the share that came true."""
    _, stated, came_true = outcome.confidence()
    sure = stated >= least
    if sure.sum() < _FEWEST_IN_BIN:
        return None
    return int(sure.sum()), float(stated[sure].mean()), float(came_true[sure].mean())


def sweep(outcome: Outcome, positive: int | None, cuts: np.ndarray, at_least_one: bool = False) -> Sweep:
    """`operating_point` at each threshold on the positive class or on every label.

    With many classes, a cut is the least probability to answer. Rows that abstain do so at every cut.
    """
    stated, rows = outcome.probabilities.copy(), len(outcome.truth)
    weights = outcome.weights_or_ones()
    if outcome.multilabel:
        right = wanted = outcome.truth
        stated[np.arange(rows), stated.argmax(axis=1)] += at_least_one
    elif positive is not None:
        stated = stated[:, [positive]]
        right = wanted = outcome.truth[:, None] == positive
    else:
        stated, right, wanted = (
            stated.max(axis=1, keepdims=True),
            outcome.correct[:, None],
            np.ones((rows, 1)),
        )
    if outcome.abstained is not None:
        stated[outcome.abstained] = 0
    row, column = np.nonzero(stated >= cuts[0])
    last_reached = np.searchsorted(cuts, stated[row, column], "right") - 1
    hits, chosen = (
        np.bincount(last_reached, each, len(cuts))[::-1].cumsum()[::-1]
        for each in (weights[row] * right[row, column], weights[row])
    )
    positives = weights @ wanted.sum(axis=1)
    return Sweep(ratio(hits, chosen, np.nan), ratio(hits, positives, np.nan), chosen / weights.sum())
