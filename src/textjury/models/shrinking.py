"""The largest version of a model that fits."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from textjury.models.base import Fit, Model, Task
from textjury.models.packing import packed
from textjury.serialisation import Saved, to_bytes

_NEAR_ENOUGH = 0.97  # of the room
_MAX_TRIES = 12


def file_size(saved: Saved) -> int:
    return len(to_bytes(saved))


def largest_that_fits(make: Callable[[int], Saved], least: int, most: int, room: int) -> int | None:
    """A count for `make` whose packed model just about fills `room` bytes. None if `least` is too many."""
    low, high = (least, file_size(packed(make(least)))), None  # (count, bytes)
    if low[1] > room:
        return None
    previous, count = low, min(most, max(room // 4, least))
    for _ in range(_MAX_TRIES):
        size = file_size(packed(make(count)))
        if size <= room:
            previous, low = low, (count, size)
        else:
            high = count, size
        if low[1] >= _NEAR_ENOUGH * room or low[0] == most or (high and high[0] - low[0] <= 1):
            break
        # Size is close to linear in the count.
        (first, first_size), (last, last_size) = (low, high) if high else (previous, low)
        guess = first + (last - first) * (0.99 * room - first_size) / max(last_size - first_size, 1)
        count = int(min(max(guess, low[0] + 1), high[0] - 1 if high else most))
    return low[0]


def revalidated(
    model: type[Model], task: Task, by_fold: Iterable[Saved], final: Saved, record: dict[str, Any]
) -> Fit:
    """The fit of a smaller model, with validation logits from its like for each fold."""
    pairs = [
        model(saved).logits_and_public(saved, task.corpus.take(fold.valid))
        for saved, fold in zip(by_fold, task.folds, strict=True)
    ]
    logits, public_logits = np.concatenate(pairs, axis=1)
    return Fit(packed(final), logits, model.count_parameters(final), record, public_logits)


def is_matrix(array: np.ndarray) -> bool:
    return array.ndim > 1 and array.dtype.kind == "f"
