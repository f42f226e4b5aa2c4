"""Bootstrap intervals. Every model is scored under the same row weights, so their differences are paired.

This is Rubin's Bayesian bootstrap: rows get exponential weights, so a rare class never drops out. Each model
is also charged half an imagined error and credited half an imagined success. For accuracy that is Jeffreys'
interval, which keeps its width and its coverage when errors or disagreements are few or none.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from textjury.metrics.scores import LOWER_IS_BETTER, METRICS, Outcome, score

RESAMPLES = 1000
_CELLS_AT_ONCE = 1_000_000
_IMAGINED = 16  # rows that share each half, so that it does not all fall on one class


type Interval = list[float] | None


class Difference(msgspec.Struct):
    difference: float | None  # None where a score is undefined
    interval: Interval


class Estimate(NamedTuple):
    interval: Interval  # 95%
    worst: float | None  # the worse end of the 99% interval
    against: dict[Any, Difference]  # each other model, paired


def _resample[Key: Hashable](outcomes: Mapping[Key, Outcome], metric: str) -> dict[Key, np.ndarray]:
    """Each model's score on each resample. Duplicates and rows of a group share a weight."""
    like = next(iter(outcomes.values()))
    rows = len(like.truth)
    unit = np.arange(rows) if like.units is None else np.unique(like.units, return_inverse=True)[1]
    units = int(unit.max()) + 1
    random = np.random.default_rng(0)
    scorers = {name: METRICS[metric](_with_imagined_rows(each, random)) for name, each in outcomes.items()}
    scores = {name: np.empty(RESAMPLES) for name in outcomes}
    step = max(1, _CELLS_AT_ONCE // rows)
    for first in range(0, RESAMPLES, step):
        samples = min(step, RESAMPLES - first)
        drawn = random.standard_exponential((samples, units))
        weights = np.empty((samples, rows + 2 * _IMAGINED))
        weights[:, :rows] = drawn if units == rows else drawn[:, unit]
        if like.weights is not None:
            weights[:, :rows] *= like.weights / like.weights.mean()
        for name, scorer in scorers.items():
            # Drawn afresh for each model: errors that have not been seen need not be shared.
            weights[:, rows:] = random.gamma(0.5 / _IMAGINED, rows / units, (samples, 2 * _IMAGINED))
            scores[name][first : first + samples] = scorer(weights)
    return scores


def _with_imagined_rows(outcome: Outcome, random: np.random.Generator) -> Outcome:
    """Some of the model's answers once more: first with labels that make them right, then wrong."""
    rows, classes = outcome.probabilities.shape
    right = random.choice(np.flatnonzero(outcome.correct) if outcome.correct.any() else rows, _IMAGINED)
    wrong = random.choice(rows, _IMAGINED)
    # Labels are borrowed from other rows where possible, which brings in no class that the data lacks.
    lenders = outcome.truth[random.choice(rows, 1000)]
    borrowed = []
    for answer in outcome.predicted[wrong]:
        others = lenders[(lenders != answer).reshape(len(lenders), -1).any(axis=1)]
        opposite = ~answer if outcome.multilabel else (answer + 1) % classes
        borrowed.append(random.choice(others) if len(others) else opposite)
    answered = outcome.take(np.concatenate([np.arange(rows), right, wrong]))
    truth = np.concatenate([outcome.truth, outcome.predicted[right], borrowed])
    return Outcome(truth, answered.predicted, answered.probabilities)


def _interval(samples: np.ndarray, observed: float) -> Interval:
    """The central 95% of the resamples on which the score was defined, widened to hold the observed one."""
    defined = samples[~np.isnan(samples)]
    if not len(defined):
        return None
    low, high = np.quantile(defined, [0.025, 0.975]).tolist()
    return [min(low, observed), max(high, observed)]


def intervals[Key: Hashable](outcomes: Mapping[Key, Outcome], metric: str) -> dict[Key, Estimate]:
    """The outcomes are of the same rows, whose units and weights are taken from the first."""
    samples, found = _resample(outcomes, metric), {}
    values = {name: score(outcome, metric) for name, outcome in outcomes.items()}
    for name, value in values.items():
        own = None if value is None else _interval(samples[name], value)
        worst = (
            float(np.nanquantile(samples[name], 0.995 if metric in LOWER_IS_BETTER else 0.005))
            if own
            else None
        )
        paired = {
            other: Difference(value - base, _interval(samples[name] - samples[other], value - base))
            for other, base in values.items()
            if other != name and value is not None and base is not None
        }
        found[name] = Estimate(own, worst, paired)
    return found


def paired_change(before: Outcome, after: Outcome, metric: str) -> Difference | None:
    """None if either score is undefined."""
    return intervals({"after": after, "before": before}, metric)["after"].against.get("before")
