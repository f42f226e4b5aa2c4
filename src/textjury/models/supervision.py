"""The loss and the batches by which every network, pretrained or not, learns from labels."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from textjury.models.base import Task

if TYPE_CHECKING:
    from torch import Tensor

_INVERSE_TEMPERATURES = tuple(0.8**step for step in range(8))
_BATCHES_SORTED_TOGETHER = 16  # more would leave batches too alike; fewer, too padded


@dataclass(frozen=True)
class Objective:
    """The cross-entropy on a task's rows, by their sample weights."""

    task: Task

    def __call__(self, logits: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's weighted loss, and its gradient by the logits."""
        target, weights = self.task.target, self.task.weights
        expected = target.indicators(self.task.labels.targets[rows])
        return target.cross_entropy(logits, expected, None if weights is None else weights[rows])

    def in_torch(self, logits: Tensor, rows: np.ndarray) -> Tensor:
        """The batch's mean loss, for autograd."""
        losses, gradient = self(logits.float().numpy(force=True), rows)
        surrogate = (logits * logits.new_tensor(gradient / len(rows))).sum()  # has that gradient
        return surrogate - surrogate.detach() + float(losses.mean())

    def validation_loss(self, logits: np.ndarray, rows: np.ndarray, calibrated: bool = True) -> float:
        """`calibrated` takes the best temperature: overconfidence is then no reason to stop training."""
        scales = _INVERSE_TEMPERATURES if calibrated else (1.0,)
        total = min(float(self(scale * logits, rows)[0].sum()) for scale in scales)
        return total / (len(rows) if self.task.weights is None else float(self.task.weights[rows].sum()) or 1)


def oversample(rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Rows of rare classes repeat by the root of the imbalance. Calibration undoes the bias."""
    if targets.ndim == 2:
        return rows
    counts = np.bincount(targets[rows])
    return rows.repeat(np.sqrt(counts.max() / counts[targets[rows]] / 3).clip(1, 10).astype(np.int64))


def bucket_by_length(
    rows: np.ndarray, lengths: np.ndarray, size: int, max_tokens: int, random: np.random.Generator
) -> list[np.ndarray]:
    """Shuffled batches that need little padding, within `size` rows and `max_tokens` tokens."""
    rows, batches = random.permutation(rows), []
    for first in range(0, len(rows), size * _BATCHES_SORTED_TOGETHER):
        pool = rows[first : first + size * _BATCHES_SORTED_TOGETHER]
        pool = pool[np.argsort(-lengths[pool], kind="stable")]
        while len(pool):
            taken = min(size, max(1, max_tokens // lengths[pool[0]]))
            batches.append(pool[:taken])
            pool = pool[taken:]
    return [batches[place] for place in random.permutation(len(batches))]
