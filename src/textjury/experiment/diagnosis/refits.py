"""Extra fits of the linear model: on new folds to check labels, and on fewer rows for a learning curve."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from textjury.data.rows import take
from textjury.data.splits import Fold, cross_validation
from textjury.experiment.diagnosis.suspects import Suspects, rank_suspects
from textjury.experiment.trial import Trial
from textjury.metrics.bootstrap import intervals
from textjury.metrics.calibration import calibrate
from textjury.metrics.scores import score
from textjury.metrics.thresholds import Goal
from textjury.models import family
from textjury.models.base import Task

LINEAR = "ngram"
_LABEL_FOLDS = 3
_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
_MIN_ROWS = 10  # to train on, and no fewer than the classes
_ROWS_TO_SCORE = 2_000  # folds are pooled until they hold this many validation rows
# For when the trial did not train the linear model:
_DEFAULT_PENALTY = 1.5
_SECONDS_PER_TOKEN = 1e-6

_TOO_FEW = "There are too few rows for this."
_NO_TIME = "Skipped: the run had no time left for the extra fits."


@dataclass(frozen=True)
class LearningCurve:
    rows: list[int]
    scores: list[float]
    intervals: list[list[float]]
    last_gain: float  # from the last doubling of the rows
    last_gain_interval: list[float]


@dataclass(frozen=True)
class Refits:
    """A string says why that part is missing."""

    suspects: Suspects | str
    curve: LearningCurve | str


def refit(trial: Trial, deadline: float = math.inf) -> Refits:
    """Whatever does not fit before `deadline`, on time.monotonic's clock, is skipped."""
    dataset, task, own = trial.split.development, trial.line_up.task, trial.line_up.entries.get(LINEAR)
    if not task.folds:
        return Refits(_TOO_FEW, _TOO_FEW)
    out_of_fold = trial.split.validation == "out of fold"
    label_folds = [] if out_of_fold else _label_folds(trial)
    sizes = _curve_folds(task)
    suspects: Suspects | str = _TOO_FEW
    curve: LearningCurve | str = _TOO_FEW

    # One call for both, so that features are extracted once. The trial's own fit is the curve's last point.
    curve_folds = [fold for folds in (sizes[:-1] if own else sizes) for fold in folds]
    if curve_folds and time.monotonic() + _seconds(trial, label_folds + curve_folds) > deadline:
        sizes, curve_folds, curve = [], [], _NO_TIME
    if label_folds and time.monotonic() + _seconds(trial, label_folds) > deadline:
        label_folds, suspects = [], _NO_TIME
    fitted = _fit(trial, curve_folds + label_folds)  # the first fold is solved twice, so it is the smallest
    logits, unseen = np.split(fitted, [sum(len(fold.valid) for fold in curve_folds)])

    if out_of_fold:
        winner = trial.run.chosen
        suspects = rank_suspects(dataset, task.valid_rows, trial.valid[winner].probabilities, winner)
    elif label_folds:
        rows = np.concatenate([fold.valid for fold in label_folds])
        calibrated = calibrate([unseen], task.labels.targets[rows]).apply([unseen])
        suspects = rank_suspects(dataset, rows, task.target.probabilities(calibrated), LINEAR)
    if sizes:
        if own:
            scored = sum(len(fold.valid) for fold in sizes[-1])
            logits = np.concatenate([logits, own.fit.valid_logits[:scored]])
        curve = _curve(trial, sizes, np.split(logits, len(sizes))) or _TOO_FEW
    return Refits(suspects, curve)


def _label_folds(trial: Trial) -> list[Fold]:
    """Folds over the rows of the training file."""
    split = trial.split
    rows = split.development
    if split.validation == "given":
        rows = take(rows, split.folds[0].train)  # these come first, so they keep their positions
    return cross_validation(rows, _LABEL_FOLDS, trial.line_up.task.seed)


def _curve_folds(task: Task) -> list[list[Fold]]:
    """For each size, from the smallest: the same validation rows, and nested, stratified training rows."""
    scored = np.cumsum([len(fold.valid) for fold in task.folds])
    folds = task.folds[: np.searchsorted(scored, _ROWS_TO_SCORE) + 1]
    random, targets = np.random.default_rng(task.seed), task.labels.targets
    orders = []
    for fold in folds:
        rows = random.permutation(fold.train)
        strata = task.target.strata(targets[rows])
        by_class, counts = np.argsort(strata, kind="stable"), np.bincount(strata)
        place_in_class = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        orders.append(rows[by_class][np.argsort(place_in_class / counts[strata[by_class]], kind="stable")])
    min_rows = max(_MIN_ROWS, len(task.labels.classes))
    sizes = [
        [
            Fold(np.sort(order[: int(share * len(order))]), fold.valid)
            for order, fold in zip(orders, folds, strict=True)
        ]
        for share in _SHARES
        if share * min(map(len, orders)) >= min_rows
    ]
    return [*sizes, list(folds)] if sizes else []


def _seconds(trial: Trial, folds: Sequence[Fold]) -> float:
    task, own = trial.line_up.task, trial.line_up.entries.get(LINEAR)
    passes = sum(len(fold.train) for fold in folds) / len(task.corpus)
    if own is None:
        return 0.5 + _SECONDS_PER_TOKEN * len(task.corpus.tokens.ids) * (1 + passes) * math.sqrt(task.outputs)
    # The trial's own fit extracted the same features, and then searched for a penalty, which is now known.
    return 0.2 + own.seconds * (0.4 + 0.15 * passes)


def _fit(trial: Trial, folds: list[Fold]) -> np.ndarray:
    """Logits for the folds' validation rows, in order."""
    line_up, own = trial.line_up, trial.line_up.entries.get(LINEAR)
    if not folds:
        return np.empty((0, line_up.task.outputs))
    task = replace(line_up.task, folds=folds, classic=False, refit=False, deadline=math.inf)
    defaults = family(LINEAR).model.defaults(LINEAR, task)
    penalty = float(own.fit.record["penalty"]) if own else _DEFAULT_PENALTY
    chosen = (own.settings if own else {}) | {"penalty": penalty}
    settings = msgspec.convert(msgspec.to_builtins(defaults) | chosen, type(defaults))
    return family(LINEAR).model.fit(task, settings).valid_logits


def _curve(trial: Trial, sizes: list[list[Fold]], logits: list[np.ndarray]) -> LearningCurve | None:
    # Thresholds that were asked for would swamp the effect of more rows.
    goal = Goal(trial.selector.goal.metric, trial.selector.goal.positive if trial.run.target.binary else None)
    truth = trial.selector.truth.take(np.arange(len(logits[0])))
    outcomes = {
        size: replace(trial.selector, truth=truth, goal=goal).assess({LINEAR: part}).valid
        for size, part in enumerate(logits)
    }
    scores = [value for outcome in outcomes.values() if (value := score(outcome, goal.metric)) is not None]
    if len(scores) < len(outcomes):
        return None
    found = intervals(outcomes, goal.metric)
    last = found[len(sizes) - 1].against.get(len(sizes) - 2)
    if not last or last.difference is None or not last.interval:
        return None
    rows = [round(np.mean([len(fold.train) for fold in folds])) for folds in sizes]
    return LearningCurve(
        rows, scores, [each.interval or [] for each in found.values()], last.difference, last.interval
    )
