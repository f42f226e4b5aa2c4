"""Probabilities to labels, by thresholds that are chosen on validation rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from textjury.data.targets import Target
from textjury.metrics.familiarity import Familiarity
from textjury.metrics.guarantees import Guarantee, guaranteed_cut, ranked
from textjury.metrics.scores import Truth, ratio

# Rows for each positive one. Choosing more would give an F1 under 0.1, so the rest are not sorted.
_MOST_CHOSEN = 20


@dataclass(frozen=True)
class Goal:
    """What the thresholds should serve."""

    metric: str
    positive: int | None = None  # the class that a threshold, precision or recall is about
    min_precision: float | None = None
    min_recall: float | None = None
    threshold: float | None = None
    abstain_below: float | None = None
    at_least_one: bool = False  # with a threshold too, a row's likeliest label is always given
    reject_unfamiliar: float | None = None  # the share of ordinary texts to decline as unfamiliar

    @property
    def asks_guarantee(self) -> bool:
        return bool(self.min_precision or self.min_recall)


@dataclass(frozen=True)
class Decision:
    """With several labels a row, each has a threshold. Otherwise the best ratio to its threshold wins."""

    thresholds: np.ndarray  # (classes,)
    multilabel: bool
    at_least_one: bool = False
    abstain_below: float = 0.0
    familiarity: Familiarity | None = None  # if it declines unfamiliar texts

    @cached_property
    def _target(self) -> Target:
        return Target.of(len(self.thresholds), self.multilabel)

    @cached_property
    def _divisors(self) -> np.ndarray:
        return np.maximum(self.thresholds, 1e-300)

    def margins(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities / self._divisors

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        chosen = self._target.decide(self.margins(probabilities))
        if self.at_least_one:
            chosen[np.arange(len(chosen)), probabilities.argmax(axis=1)] |= ~chosen.any(axis=1)
        return chosen

    def unsure(self, probabilities: np.ndarray, below: float | None = None) -> np.ndarray:
        """Rows to abstain on: even their likeliest class is too improbable."""
        return probabilities.max(axis=1) < (self.abstain_below if below is None else below)

    def declines(self, probabilities: np.ndarray, truth: Truth) -> np.ndarray:
        """The validation rows that get no label, for either reason."""
        if self.familiarity and truth.similarities:
            return self.unsure(probabilities) | self.familiarity.unfamiliar(truth.similarities, probabilities)
        return self.unsure(probabilities)


def choose_decision(probabilities: np.ndarray, truth: Truth, goal: Goal) -> tuple[Decision, list[Guarantee]]:
    """The thresholds and, if a precision or recall is asked for, what they guarantee: one a label, or one."""
    familiarity = None
    if goal.asks_guarantee or goal.reject_unfamiliar:
        stated, sample = probabilities[truth.sample], truth.take(truth.sample)
    if goal.reject_unfamiliar and sample.similarities:
        familiarity = Familiarity.fit(sample.similarities, stated, truth.target, goal.reject_unfamiliar)
        stated[familiarity.unfamiliar(sample.similarities, stated)] = 0  # as for rows that abstain
    if goal.asks_guarantee:
        decision, guarantees = _guaranteed(stated, sample, goal)
    else:
        decision, guarantees = _by_metric(probabilities, truth, goal), []
    floor = max(decision.abstain_below, goal.abstain_below or 0.0)
    return replace(decision, abstain_below=floor, familiarity=familiarity), guarantees


def _guaranteed(probabilities: np.ndarray, truth: Truth, goal: Goal) -> tuple[Decision, list[Guarantee]]:
    target, true, counts = truth.target, truth.target.one_hot(truth.targets), truth.effective_counts()
    wanted = goal.min_precision, goal.min_recall
    # A row that the model abstains on can be no hit, so it ranks last.
    stated = probabilities * (probabilities.max(axis=1, keepdims=True) >= (goal.abstain_below or 0.0))
    if target.multilabel:
        found = [guaranteed_cut(*pair, counts, *wanted) for pair in zip(stated.T, true.T, strict=True)]
        return Decision(np.array([each.cut for each in found]), multilabel=True), found
    if goal.positive is None:  # no class is singled out, so precision comes from abstaining
        right = probabilities.argmax(axis=1) == truth.targets
        floor = guaranteed_cut(stated.max(axis=1), right, counts, *wanted, positives=counts.sum())
        return Decision(np.ones(target.classes), multilabel=False, abstain_below=floor.cut), [floor]
    own, rival = stated[:, goal.positive], np.delete(stated, goal.positive, axis=1).max(axis=1)
    cut = guaranteed_cut(ratio(own, own + rival), true[:, goal.positive], counts, *wanted)
    return _favouring(goal.positive, cut.cut, target), [cut]


def _favouring(positive: int, cut: float, target: Target) -> Decision:
    """The class wins once it has this share of its own and its best rival's probability."""
    return Decision(np.where(np.arange(target.classes) == positive, cut, 1 - cut), multilabel=False)


def _by_metric(probabilities: np.ndarray, truth: Truth, goal: Goal) -> Decision:
    target, true, weights = truth.target, truth.target.one_hot(truth.targets), truth.weights_or_ones()
    per_class = goal.metric == "macro_f1"
    if target.multilabel:
        if goal.threshold is not None or goal.metric == "accuracy":
            cuts = np.full(target.classes, goal.threshold or 0.5)
        elif per_class:
            cuts = np.array([_f1_cut(*pair, weights) for pair in zip(probabilities.T, true.T, strict=True)])
        else:
            cuts = np.full(
                target.classes, _f1_cut(probabilities.ravel(), true.ravel(), weights.repeat(target.classes))
            )
        always_labelled = goal.threshold is None and bool(true.any(axis=1).all())
        return Decision(cuts, True, at_least_one=goal.at_least_one or always_labelled)
    if goal.positive is None:
        thresholds = (
            _favour_rare(probabilities, truth.targets, weights) if per_class else np.ones(target.classes)
        )
        return Decision(thresholds, multilabel=False)
    cut = goal.threshold or 0.5
    if per_class and goal.threshold is None:
        cut = _f1_cut(probabilities[:, goal.positive], true[:, goal.positive], weights, both_classes=True)
    return _favouring(goal.positive, cut, target)


def _f1_cut(
    probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray, both_classes: bool = False
) -> float:
    # Half of each label is replaced by its calibrated probability, which smooths a curve that is jagged
    # when positives are few.
    softened = weights * (truth + probabilities) / 2
    top: np.ndarray | slice = slice(None)
    if not both_classes and (most := _MOST_CHOSEN * (np.count_nonzero(truth) + 50)) < len(truth):
        top = np.flatnonzero(probabilities >= np.partition(probabilities, -most)[-most])
    cuts, chosen, hits = ranked(probabilities[top], weights[top], softened[top])
    cuts, chosen, hits = np.append(1.0, cuts), np.append(0, chosen), np.append(0, hits)  # choosing no row
    positives, rows = softened.sum(), weights.sum()
    f1 = ratio(2 * hits, chosen + positives)
    if both_classes:
        f1 += ratio(2 * (rows - chosen - positives + hits), 2 * rows - chosen - positives)
    return float(cuts[f1.argmax()]) if truth.any() else 0.5


def _favour_rare(probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Thresholds that are a power of each class's share. One number is searched, so few rows suffice."""
    classes = probabilities.shape[1]
    true = np.bincount(truth, weights, classes)
    shares = (true + 1) / (true + 1).max()
    softened_true = (true + weights @ probabilities) / 2

    def macro_f1(power: float) -> float:
        predicted = (probabilities / shares**power).argmax(axis=1)
        softened = ((predicted == truth) + probabilities[np.arange(len(truth)), predicted]) / 2
        hits, chosen = (np.bincount(predicted, each, classes) for each in (weights * softened, weights))
        return float(ratio(2 * hits, chosen + softened_true).mean())

    return shares ** max(np.linspace(0, 1, 11), key=macro_f1)
