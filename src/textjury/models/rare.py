"""Which entries of a vocabulary occur in enough distinct texts to be published.

A model marks them when it is fitted, because a saved run holds no texts. The marks are saved as bits.
"""

import numpy as np

from textjury.kernels.jit import kernel
from textjury.kernels.spool import nearby
from textjury.models.base import Task
from textjury.text.counts import SparseRows

MIN_TEXTS = 3
COMMON = "common"  # the saved array of marks


def common_entries(task: Task, x: SparseRows, size: int, rows: np.ndarray) -> np.ndarray:
    """(size,) bool: the columns of `x` that MIN_TEXTS of these rows hold. Near-duplicates count once."""
    groups = np.zeros(len(x.offsets) - 1, np.int32)  # 0 for a text without duplicates
    if task.duplicates is not None:
        groups[:] = (task.duplicates + 1) * (np.bincount(task.duplicates)[task.duplicates] > 1)
    counts, seen = np.zeros(size, np.uint8), np.zeros((size, MIN_TEXTS), np.int32)
    for places in nearby(x.offsets, [x.columns], rows):
        _count_groups(x.offsets, x.columns, rows[places], groups, counts, seen)
    return counts == MIN_TEXTS


def unpack(marks: np.ndarray, size: int) -> np.ndarray:
    return np.unpackbits(marks, count=size).view(bool)


@kernel
def _count_groups(
    offsets: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    groups: np.ndarray,
    counts: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Count each column's groups up to MIN_TEXTS. `seen` notes those that could come again."""
    for row in rows:
        group = groups[row]
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            column = np.uint32(columns[at])
            new = counts[column] < MIN_TEXTS
            if group and new:
                for earlier in range(counts[column]):
                    new &= seen[column, earlier] != group
                seen[column, counts[column]] = group * new
            counts[column] += new
