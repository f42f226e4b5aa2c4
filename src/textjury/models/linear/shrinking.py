"""A smaller `ngram`: the features whose weights matter most are kept, and fitted again."""

from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from textjury.models.base import Fit, Model, Task
from textjury.models.linear.ngram_learner import Learner, NgramSettings, Weights, saved_subset
from textjury.models.packing import quantise
from textjury.models.shrinking import largest_that_fits, revalidated
from textjury.serialisation import Saved

_WEIGHT_STEPS, _SCALE_STEPS = 2, 8
_FEWEST_WEIGHTS = 10


class NgramShrinker:
    def __init__(
        self, model: type[Model], learner: type[Learner], task: Task, fit: Fit, settings: dict[str, Any]
    ) -> None:
        self.model, self.learner = model, learner
        self.task, self.fit, self.settings = task, fit, msgspec.convert(settings, NgramSettings)

    @cached_property
    def _learner(self) -> Learner:
        return self.learner(self.task, self.settings)

    @cached_property
    def _unpruned(self) -> list[_Ranked]:
        """Each fold's full model, then the final one. Validation rows have no say in their fold's pruning."""
        rows = self.task.training_sets
        return [self._solved(each, quantise(self._learner.scales(each), _SCALE_STEPS)) for each in rows]

    def _solved(self, rows: np.ndarray, scales: np.ndarray) -> _Ranked:
        return _Ranked(self._learner, rows, scales, self.fit.record["penalty"])

    def __call__(self, room: int) -> Fit | None:
        *folds, final = self._unpruned
        chosen = largest_that_fits(final.saved, _FEWEST_WEIGHTS, len(final.order), room)
        if chosen is None:
            return None
        final = self._solved(final.rows, final.scales_of_best(chosen))
        if (kept := largest_that_fits(final.saved, _FEWEST_WEIGHTS, len(final.order), room)) is None:
            return None
        by_fold = (self._solved(each.rows, each.scales_of_best(chosen)).saved(kept) for each in folds)
        return revalidated(self.model, self.task, by_fold, final.saved(kept), self.fit.record)


class _Ranked:
    """A model's weights in order of saliency, as in optimal brain damage."""

    def __init__(self, learner: Learner, rows: np.ndarray, scales: np.ndarray, penalty: float) -> None:
        self.features, self.rows, self.scales = learner.features, rows, scales
        problem, self.common = learner.problem(rows, scales), learner.common(rows)
        self.weights = learner.solve(problem, penalty)
        energy = problem.x.column_squares(problem.rows, len(scales))[self.weights.features]
        # The objective's curvature along a weight, times its square.
        saliency = (penalty / 2 + energy) * self.weights.values.astype(np.float32) ** 2
        self.order = np.argsort(-saliency, kind="stable")

    def scales_of_best(self, count: int) -> np.ndarray:
        scales, kept = np.zeros_like(self.scales), self.weights.features[self.order[:count]]
        scales[kept] = self.scales[kept]
        return scales

    def saved(self, count: int) -> Saved:
        best, (features, outputs, values, biases) = self.order[:count], self.weights
        best = np.sort(best)  # a feature's outputs in order compress better
        weights = Weights(features[best], outputs[best], quantise(values[best], _WEIGHT_STEPS), biases)
        return saved_subset(self.features, self.scales_of_best(count), weights, self.common)
