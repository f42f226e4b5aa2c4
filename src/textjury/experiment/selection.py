"""Calibration, thresholds, the blend and the winner, all from validation rows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from textjury.data.dataset import Dataset
from textjury.data.labels import position_of
from textjury.data.targets import Target
from textjury.errors import InputError
from textjury.kernels.threads import limit_threads, parallel_map
from textjury.metrics.bootstrap import paired_change
from textjury.metrics.calibration import Calibration, calibrate
from textjury.metrics.guarantees import Guarantee
from textjury.metrics.scores import Outcome, Truth, default_metric, merit, score
from textjury.metrics.thresholds import Decision, Goal, choose_decision
from textjury.models import BLEND, family
from textjury.models.base import Fit, Task
from textjury.run.results import Options
from textjury.run.run import Candidate
from textjury.run.sketch import Sketch, sketch_texts
from textjury.wording import folded, listed

_FEWEST_TO_HALVE = 4
_CELLS_FOR_THREADS = 200_000  # with fewer, the halves would only take turns at the GIL
_RARE = 0.4  # of two classes, one with a smaller share is the positive one
_OPPOSITES = ("0 1", "-1 1", "0.0 1.0", "false true", "no yes", "n y", "neg pos", "negative positive")


@dataclass(frozen=True)
class Assessed:
    candidate: Candidate
    valid: Outcome  # each row answered by a calibration and thresholds that were not fitted to it
    guarantees: list[Guarantee]


@dataclass(frozen=True)
class Selection:
    assessed: dict[str, Assessed]
    winner: str

    @property
    def best(self) -> Assessed:
        return self.assessed[self.winner]

    @property
    def candidates(self) -> dict[str, Candidate]:
        return {name: each.candidate for name, each in self.assessed.items()}

    @property
    def valid(self) -> dict[str, Outcome]:
        return {name: each.valid for name, each in self.assessed.items()}


@dataclass(frozen=True)
class Selector:
    truth: Truth  # of the validation rows
    goal: Goal
    seed: int
    blend: bool
    prefer: str = "accuracy"
    without_rows: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))  # as Labels gives it
    sketch: Sketch | None = None  # that `truth.similarities` were measured against

    def with_sketch(
        self, task: Task, rows: Dataset, fits: Mapping[str, Fit], room: int | None = None
    ) -> Self:
        """Able to reject unfamiliar texts. `rows` are the task's."""
        if self.sketch or not len(self.truth):
            return self
        encodings = {name: fit.encodings for name, fit in fits.items()}
        sketch, similarities = sketch_texts(task.corpus, Truth.of(rows), task.valid_rows, encodings, room)
        return replace(self, truth=replace(self.truth, similarities=similarities), sketch=sketch)

    def select(self, logits: Mapping[str, np.ndarray]) -> Selection:
        """The best validation score of those that meet the goal. A tie goes to the earlier, cheaper one."""
        assessed = {name: self.assess({name: each}) for name, each in logits.items()}
        if self.blend and len(logits) > 1:
            assessed[BLEND] = self.assess(logits)
        eligible = assessed
        if self.without_rows.any():  # validation rows cannot show that the others never predict those classes
            knowing = {name: assessed[name] for name in logits if family(name).reads_names}
            eligible = knowing or assessed
        ranked = self.ranked(eligible)
        students = [name for name in logits if family(name).distils]
        taught = ranked[0] in students and any(family(name).reads_names for name in logits.keys() - students)
        # A student seldom passes its teacher, so a small lead on few rows is luck.
        if taught and not self._surely_worse(assessed[ranked[1]], assessed[ranked[0]]):
            ranked[:2] = ranked[1], ranked[0]
        return Selection(assessed, self.preferred(ranked, assessed))

    def ranked[Key](self, assessed: Mapping[Key, Assessed]) -> list[Key]:
        return sorted(assessed, key=lambda key: self.merit(assessed[key]), reverse=True)

    def preferred[Key](self, ranked: list[Key], assessed: Mapping[Key, Assessed]) -> Key:
        """The first or, where speed is preferred, the quickest that is not surely worse than it."""
        if self.prefer != "speed":
            return ranked[0]
        by_speed = sorted(
            ranked, key=lambda key: sum(family(part).latency for part in assessed[key].candidate.parts)
        )
        return next(key for key in by_speed if not self._surely_worse(assessed[key], assessed[ranked[0]]))

    def _surely_worse(self, own: Assessed, best: Assessed) -> bool:
        """It meets fewer guarantees, or the 95% interval of the paired difference excludes 0."""
        if own is best or not len(self.truth):
            return False
        gap = paired_change(best.valid, own.valid, metric := self.goal.metric)
        trails = bool(gap and gap.interval and max(merit(end, metric) for end in gap.interval) < 0)
        return trails or self.merit(own)[0] < self.merit(best)[0]

    def merit(self, assessed: Assessed) -> tuple[int, float]:
        metric = self.goal.metric
        return sum(each.met for each in assessed.guarantees), merit(score(assessed.valid, metric), metric)

    def assess(self, logits: Mapping[str, np.ndarray], calibrated: Calibration | None = None) -> Assessed:
        """Make a candidate of one model, or a blend of several. It keeps a calibration that is given."""
        truth, link = self.truth, self.truth.target.probabilities
        if not len(truth):
            return self._unvalidated(tuple(logits))

        def settle(rows: np.ndarray, start: Calibration | None = None) -> tuple[Candidate, list[Guarantee]]:
            parts, own = [part[rows] for part in logits.values()], truth.take(rows)
            calibration = (
                calibrated if start and calibrated else calibrate(parts, own.targets, start, own.weights)
            )
            if self.without_rows.any() and not truth.target.binary:  # their absence is no evidence
                usual = np.median(calibration.biases[~self.without_rows])
                calibration = replace(
                    calibration, biases=np.where(self.without_rows, usual, calibration.biases)
                )
            used = [name for name, weight in zip(logits, calibration.weights, strict=True) if weight]
            own = replace(own, similarities=own.similarities_for(used))
            decision, guarantees = choose_decision(link(calibration.apply(parts)), own, self.goal)
            return Candidate(tuple(logits), calibration, decision), guarantees

        stated, predicted = np.empty((len(truth), truth.target.classes)), np.empty_like(truth.targets)
        abstained, halves = np.empty(len(truth), bool), self._halves()

        def answer(pair: tuple[np.ndarray, np.ndarray]) -> Calibration:
            (half, _), answered = settle(pair[0]), pair[1]
            stated[answered] = link(half.calibration.apply([part[answered] for part in logits.values()]))
            predicted[answered] = half.decision.apply(stated[answered])
            abstained[answered] = half.decision.declines(stated[answered], truth.take(answered))
            return half.calibration

        with limit_threads(1 if stated.size < _CELLS_FOR_THREADS else None):
            start = parallel_map(answer, (halves, halves[::-1]))[1]
        whole, guarantees = settle(np.arange(len(truth)), start)
        if self.goal.asks_guarantee:  # half the rows would guarantee less, and so show another trade-off
            predicted, abstained = whole.decision.apply(stated), whole.decision.declines(stated, truth)
        used = np.flatnonzero(whole.calibration.weights)  # a blend does not run models that have no weight
        calibration = Calibration(whole.calibration.weights[used], whole.calibration.biases)
        candidate = Candidate(tuple(whole.parts[i] for i in used), calibration, whole.decision)
        return Assessed(candidate, truth.against(predicted, stated, abstained), guarantees)

    def _unvalidated(self, parts: tuple[str, ...]) -> Assessed:
        truth, goal, target = self.truth, self.goal, self.truth.target
        if goal.asks_guarantee:
            raise InputError(
                "A precision or recall cannot be guaranteed without labelled rows. Label some texts."
            )
        cuts = np.full(target.classes, goal.threshold or 0.5)
        if target.binary:
            cuts = np.where(np.arange(2) == goal.positive, cuts, 1 - cuts)
        at_least_one = target.multilabel and goal.threshold is None
        decision = Decision(cuts, target.multilabel, at_least_one, goal.abstain_below or 0.0)
        candidate = Candidate(parts, Calibration(np.ones(len(parts)), np.zeros(target.outputs)), decision)
        return Assessed(
            candidate, truth.against(truth.targets, np.empty((0, target.classes)), np.empty(0, bool)), []
        )

    def _halves(self) -> tuple[np.ndarray, np.ndarray]:
        """Duplicates stay together. Stratifying keeps one half's class shares from opposing the other's."""
        _, first, group = np.unique(self.truth.duplicates, return_index=True, return_inverse=True)
        if len(first) < _FEWEST_TO_HALVE:
            return (np.arange(len(group)),) * 2
        order = np.random.default_rng(self.seed).permutation(len(first))
        order = order[np.argsort(self.truth.target.strata(self.truth.targets)[first[order]], kind="stable")]
        odd = np.argsort(order)[group] % 2 == 1
        return np.flatnonzero(~odd), np.flatnonzero(odd)


def goal_of(options: Options, classes: np.ndarray, target: Target, counts: np.ndarray) -> Goal:
    if options.threshold is not None and target.softmax:
        raise InputError(
            "A threshold needs two classes or several labels a row. Use --abstain-below instead."
        )
    guaranteed, positive = options.min_precision or options.min_recall, None
    if options.positive is not None:
        positive = position_of(options.positive, classes)
        if positive is None or not (target.binary or (target.softmax and guaranteed)):
            raise InputError(
                "The positive class must be one of exactly two classes, or with --min-precision or "
                f"--min-recall one of more, and {options.positive!r} is not."
            )
    elif target.binary:
        positive = int(counts.argmin()) if counts.min() < _RARE * counts.sum() else _affirmative(classes)
        if positive is None and (guaranteed or options.threshold):
            raise InputError(
                f"A threshold, precision or recall is about one class, and either of "
                f"{listed(classes.tolist())} "
                "could be meant. Name it with --positive (positive= in Python)."
            )
        positive = 1 if positive is None else positive
    metric = options.metric or default_metric(
        counts[counts > 0] if counts.any() else counts + 1, target.multilabel
    )
    return Goal(
        metric,
        positive,
        options.min_precision,
        options.min_recall,
        options.threshold,
        options.abstain_below,
        reject_unfamiliar=options.reject_unfamiliar,
    )


def _affirmative(classes: np.ndarray) -> int | None:
    """Of two classes, the one that their names make the positive: 1 beside 0, or spam beside not_spam."""
    for place in (0, 1):
        own, other = folded(classes[place]), folded(classes[1 - place])
        if f"{other} {own}" in _OPPOSITES or re.fullmatch(rf"no[tn]?[ _-]?{re.escape(own)}", other):
            return place
    return None
