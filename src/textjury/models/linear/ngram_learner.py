"""Learning the weights of `ngram`: its settings, its features' scales and its saved form."""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from textjury.models.base import Count, Positive, Settings, Task
from textjury.models.linear.head import Problem
from textjury.models.linear.svm import Svm
from textjury.models.rare import COMMON, common_entries
from textjury.serialisation import Saved
from textjury.text import START
from textjury.text.counts import SparseRows
from textjury.text.features import Features
from textjury.text.weighting import feature_weights, weigh

# A weight below this share of its output's root mean square is not saved. The share grows as the root of the
# outputs, because with many of them small weights are most of the time and size.
_NEGLIGIBLE, _MOST_NEGLIGIBLE = 0.015, 0.4

Power = Annotated[float, msgspec.Meta(ge=0, le=3)]


class NgramSettings(Settings, frozen=True):
    word_order: Annotated[int, msgspec.Meta(ge=1, le=8)] = 2
    character_order: Annotated[int, msgspec.Meta(ge=0, le=8)] = 5  # 0 for words alone
    min_count: Count = 1
    smoothing: Positive = 2.0
    supervision: Power = 1.0
    rarity: Power = 0.35
    penalty: Positive | None = None  # None chooses it on validation rows


class Weights(NamedTuple):
    features: np.ndarray  # (weights,)
    outputs: np.ndarray  # (weights,) uint16
    values: np.ndarray  # (weights,) float16
    biases: np.ndarray  # (outputs,)


class Learner:
    """A task's n-grams, from which a model can be learned on any of its rows."""

    def __init__(self, task: Task, settings: NgramSettings) -> None:
        self.task, self.settings = task, settings
        rows = task.folds[0].train if len(task.folds) == 1 else None
        self.features, self.counts = Features.fit(
            task.corpus, settings.word_order, settings.character_order, settings.min_count, rows
        )

    def scales(self, rows: np.ndarray) -> np.ndarray:
        """The dictionary only numbers n-grams. One too rare in these rows gets scale 0, as if unknown."""
        labels, settings = self.task.labels, self.settings
        places, classes = labels.target.members(labels.targets[rows])
        by_class = rows[places[np.argsort(classes, kind="stable")]]
        members = [*np.split(by_class, np.bincount(classes).cumsum()[:-1]), np.delete(rows, places)]
        how = settings.min_count, settings.smoothing, settings.supervision, settings.rarity
        width, kinds = len(self.features.ngrams), self.features.kinds
        scales = feature_weights(self.counts, width, members, *how, self.task.weights, kinds)
        scales[START] = 0
        return scales.astype(np.float16).astype(np.float32)  # as they will be saved

    def common(self, rows: np.ndarray) -> np.ndarray:
        """(features,) bool: those that may be published, by the given rows."""
        return common_entries(self.task, self.counts, len(self.features.ngrams), rows)

    def problem(self, rows: np.ndarray, scales: np.ndarray | None = None) -> Problem:
        used, kinds = self.scales(rows) if scales is None else scales, self.features.kinds

        def public(valid: np.ndarray) -> SparseRows:
            return weigh(self.counts.take(valid), used * self.common(rows), kinds)

        return Problem(self.task, weigh(self.counts, used, kinds), len(used), rows, public)

    @staticmethod
    def solve(problem: Problem, penalty: float) -> Weights:
        negligible = min(_NEGLIGIBLE * max(problem.task.outputs, 4) ** 0.5, _MOST_NEGLIGIBLE)

        def keep(svm: Svm, block: slice) -> Weights:
            features, outputs, values = svm.sparse_weights(negligible)
            return Weights(features, outputs + np.uint16(block.start), values.astype(np.float16), svm.bias)

        return Weights(*map(np.concatenate, zip(*problem.solve(penalty, keep), strict=True)))


def saved_form(features: Features, scales: np.ndarray, weights: Weights, common: np.ndarray) -> Saved:
    from scipy.sparse import coo_array  # for its counting sort

    entries = weights.values.view(np.uint16), (weights.features, weights.outputs)  # SciPy has no float16
    by_feature = coo_array(entries, shape=(len(scales), len(weights.biases))).tocsr()
    arrays = {
        "words": features.symbols.vocabulary.to_array(),
        "alphabet": features.symbols.alphabet,
        "pairs": features.ngrams.pairs,
        "ends": features.ngrams.ends,
        "feature_weights": scales.astype(np.float16),
        "weights_a_feature": np.diff(by_feature.indptr).astype(np.uint16),
        "outputs": by_feature.indices.astype(np.uint16),
        "weights": by_feature.data.view(np.float16),
        "biases": weights.biases,
        COMMON: np.packbits(common),
    }
    return Saved({}, arrays)


def saved_subset(features: Features, scales: np.ndarray, weights: Weights, common: np.ndarray) -> Saved:
    """The saved form without the features of scale 0, which change no prediction."""
    smaller, old_numbers = features.subset(scales > 0)
    new_numbers = np.zeros(len(scales), np.int64)
    new_numbers[old_numbers] = np.arange(len(old_numbers))
    kept = scales[weights.features] > 0
    weights = Weights(
        new_numbers[weights.features[kept]], weights.outputs[kept], weights.values[kept], weights.biases
    )
    return saved_form(smaller, scales[old_numbers], weights, common[old_numbers])
