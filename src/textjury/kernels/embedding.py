"""The rows of an embedding that a batch reads, and their gradient."""

import numpy as np

from textjury.kernels.jit import kernel
from textjury.kernels.simd import LANES, load_upto, store_upto


def unique_ids(ids: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids below `size`, unsorted, and each id's position among them. Both are int64."""
    distinct, inverse = np.empty((2, len(ids)), np.int64)
    found = number_ids(ids, np.zeros(size, np.int32), distinct, inverse)
    return distinct[:found], inverse


@kernel
def number_ids(ids: np.ndarray, seen_as: np.ndarray, distinct: np.ndarray, inverse: np.ndarray) -> int:
    """`seen_as` is zeros, one for each possible id, and is left so. `inverse` may be `ids`."""
    found = 0
    for step in range(len(ids)):
        word = ids[step]
        if not seen_as[word]:
            distinct[found] = word
            found += 1
            seen_as[word] = found
        inverse[step] = seen_as[word] - 1
    for word in distinct[:found]:
        seen_as[word] = 0
    return found


@kernel
def add_rows(total: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """total[rows] += values"""
    for i in range(len(values)):
        for u in range(0, values.shape[1], LANES):
            count = values.shape[1] - u
            store_upto(
                total, rows[i], u, count, load_upto(total, rows[i], u, count) + load_upto(values, i, u, count)
            )
