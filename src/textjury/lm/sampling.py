"""Choosing the next token from its logits."""

import math

import numpy as np

from textjury.errors import InputError


class Sampler:
    """Temperature first, then the `top_k` likeliest tokens, then the fewest of those that hold `top_p`."""

    def __init__(self, temperature: float, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        if not 0 <= temperature < math.inf:
            raise InputError(
                f"The temperature must be 0, for the likeliest token, or more, not {temperature}."
            )
        if top_k is not None and top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}.")
        if top_p is not None and not 0 < top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p}.")
        if seed is not None and seed < 0:
            raise InputError(f"The seed must not be negative, as {seed} is.")
        self.temperature, self.top_k, self.top_p = temperature, top_k, None if top_p == 1 else top_p
        self._random = np.random.default_rng(seed)

    def choose(self, logits: np.ndarray) -> int:
        best = logits.argmax()
        if self.temperature < 1e-30:  # dividing by less would overflow
            return int(best)
        kept = top_ids(logits, self.top_k or len(logits)) if self.top_k or self.top_p else None
        weights = (logits if kept is None else logits[kept]) - float(logits[best])
        totals = np.add.accumulate(np.exp(weights / self.temperature), dtype=np.float64)
        last = totals.searchsorted(self.top_p * totals[-1]) if self.top_p else -1
        place = totals.searchsorted(self._random.random() * totals[last], "right")
        return int(place if kept is None else kept[place])


def top_ids(logits: np.ndarray, count: int) -> np.ndarray:
    """Ids, the likeliest first. Sorting a whole vocabulary is slow, so only these are sorted."""
    others = max(len(logits) - count, 0)
    kept = logits.argpartition(others)[others:]
    return kept[(-logits[kept]).argsort()]
