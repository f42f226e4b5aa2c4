"""Out-of-distribution detection: a text's familiarity, and the least that an ordinary text has."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from textjury.data.targets import Target

# (texts, measures) similarities to the training texts: by WORDS, and by each model that has encoders.
type Similarities = Mapping[str, np.ndarray]
WORDS, _CONFIDENCE = "words", "confidence"

# Among few classes, a stray text is often put confidently in one. Among many, it spreads over several.
_MANY_CLASSES = 10
# Weights of standardised measures, by whether there are encoders and many classes. Encoders share theirs.
_WEIGHTS = {
    (False, False): {WORDS: [0.25, 0.4]},
    (False, True): {WORDS: [0.25, 0.4], _CONFIDENCE: [1.3]},
    (True, False): {WORDS: [0.0, 0.9]},
    (True, True): {WORDS: [0.0, 0.1], _CONFIDENCE: [1.0]},
}
_ENCODERS_WEIGHT = 2.0


@dataclass(frozen=True)
class Familiarity:
    """A weighted sum of a text's similarities and, among many classes, of its top probability."""

    weights: dict[str, list[float]]
    least: float = 0.0  # a text below it is unfamiliar

    @classmethod
    def fit(cls, similarities: Similarities, probabilities: np.ndarray, target: Target, share: float) -> Self:
        """From held-out ordinary texts, so that about `share` of new ones fall below `least`."""
        many = target.softmax and target.classes >= _MANY_CLASSES
        weights, priors = {}, _WEIGHTS[len(similarities) > 1, many]
        for name, values in {**similarities, **(_confidence(probabilities) if many else {})}.items():
            spread = values.std(axis=0, dtype=np.float64)
            prior = np.array(priors.get(name, _ENCODERS_WEIGHT / len(spread)))
            weights[name] = (prior / np.where(spread > 1e-6, spread, 1.0)).tolist()
        scores = cls(weights).scores(similarities, probabilities)
        return replace(cls(weights), least=float(np.quantile(scores, share, method="weibull")))

    def scores(self, similarities: Similarities, probabilities: np.ndarray) -> np.ndarray:
        measures = {**similarities, **_confidence(probabilities)}
        return np.sum([(measures[name] * each).sum(axis=1) for name, each in self.weights.items()], axis=0)

    def unfamiliar(self, similarities: Similarities, probabilities: np.ndarray) -> np.ndarray:
        return self.scores(similarities, probabilities) < self.least


def _confidence(probabilities: np.ndarray) -> Similarities:
    return {_CONFIDENCE: probabilities.max(axis=1, keepdims=True)}
