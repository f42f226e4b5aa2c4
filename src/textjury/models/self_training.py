"""Self-training: pseudo-labels for the pool, from models that never saw the rows they are judged on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from textjury.data.targets import Target
from textjury.kernels.threads import parallel_map
from textjury.metrics.calibration import calibrate
from textjury.models.base import Task

Members = Sequence[np.ndarray] | np.ndarray  # several models' logits, each (validation rows, outputs)

SPREAD = 2.5  # the standard deviation of logits that are about calibrated
_TEXTS_AT_ONCE = 512


class Propagation(NamedTuple):
    neighbours: int
    steps: int
    damping: float  # the share of a text's probabilities that comes from its neighbours

    @classmethod
    def of(cls, task: Task) -> Propagation:
        """Labels that come from names alone are noisier, so they are smoothed further."""
        return cls(5, 6, 0.7) if task.folds else cls(10, 12, 0.85)


def spread(target: Target, logits: np.ndarray) -> float:
    """The standard deviation of logits, leaving out any shift that changes no probability. Never 0."""
    return float(np.std(logits - logits.mean(axis=1, keepdims=True) * target.softmax)) + 1e-6


def stacking_weights(task: Task, members: Members, rows: Any = slice(None)) -> np.ndarray:
    """(members,) weights for validation logits, fitted to some validation rows. Equal without any."""
    if not task.folds:
        return np.ones(len(members), np.float32)
    spreads = np.array([spread(task.target, each) + 1e-3 for each in members])
    scales, truth = spreads[0] / spreads, task.labels.targets[task.valid_rows[rows]]
    scaled = [each[rows] * scale for each, scale in zip(members, scales, strict=True)]
    weights = calibrate(scaled, truth).weights if len(truth) and len(members) > 1 else np.ones(len(members))
    return (weights / weights.sum() * scales).astype(np.float32)


def stacking_weights_by_fold(task: Task, members: Members) -> np.ndarray:
    """(folds + 1, members). A fold's are fitted to the other folds' rows, and the last to all."""
    owners = np.repeat(np.arange(len(task.folds)), [len(fold.valid) for fold in task.folds])
    return np.stack([stacking_weights(task, members, owners != k) for k in range(len(task.folds) + 1)])


def neighbour_graph(vectors: np.ndarray, k: int) -> Any:
    """The symmetric k-nearest-neighbour graph of unit vectors, as a sparse matrix whose rows sum to 1."""
    from scipy.sparse import csr_array

    def nearest(first: int) -> np.ndarray:
        distances = -vectors[first : first + _TEXTS_AT_ONCE] @ vectors.T
        np.fill_diagonal(distances[:, first:], np.inf)
        return distances.argpartition(k, axis=1)[:, :k].ravel()

    count = len(vectors)
    columns = np.concatenate(parallel_map(nearest, range(0, count, _TEXTS_AT_ONCE)))
    offsets = np.arange(count + 1) * k
    links = csr_array((np.ones(len(columns), np.float32), columns, offsets), (count, count))
    links = links + links.T
    return csr_array(links.multiply(1 / links.sum(axis=1).reshape(-1, 1)))


def pseudo_label(
    task: Task, train: np.ndarray, logits: np.ndarray, graph: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Targets for the pool, and (texts,) float32 confidences, from a model of the `train` rows.

    Labels propagate over the graph, and the classes' shares move towards those of the labelled rows.
    """
    target, counts = task.target, task.target.counts(task.labels.targets[train])
    # A class without rows is taken to be as common as the rarest that has some.
    counts = np.maximum(counts, counts[counts > 0].min() if counts.any() else 1)
    shares = counts / (max(len(train), counts.sum() * (not target.multilabel)) or target.classes)
    smoothed = stated = target.probabilities(logits * SPREAD / spread(target, logits)).astype(np.float32)
    _, steps, damping = Propagation.of(task)
    for _ in range(0 if graph is None else steps):
        smoothed = (1 - damping) * stated + damping * (graph @ smoothed)
    if target.multilabel:  # each label goes to its likeliest texts
        places = ((1 - shares) * (len(logits) - 1)).clip(0).astype(int)
        targets = smoothed > np.sort(smoothed, axis=0)[places, np.arange(target.classes)]
        return targets, np.maximum(smoothed, 1 - smoothed).min(axis=1)
    sharp = smoothed**2 + np.float32(1e-12)
    sharp /= sharp.sum(axis=1, keepdims=True)
    sharp *= (shares / sharp.mean(axis=0)).astype(np.float32)
    return sharp.argmax(axis=1).astype(np.int32), sharp.max(axis=1) / sharp.sum(axis=1)
