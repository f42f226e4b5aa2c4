"""The maximum and the mean over each sequence's steps, and their derivative.

Values are (steps, groups * units). A pooled row holds each group's maxima and then its means.
No sequence is empty.
"""

import numpy as np

from textjury.kernels.jit import simd_kernel
from textjury.kernels.memory import empty
from textjury.kernels.simd import LANES, broadcast, load_upto, store_upto, where_greater
from textjury.kernels.workers import EVERY_PART, SERIAL, Workers, fork_join, launch


def pool(
    values: np.ndarray, offsets: np.ndarray, units: int, workers: Workers = SERIAL
) -> tuple[np.ndarray, np.ndarray]:
    """The pooled rows, and the time of each maximum."""
    sequences, width = len(offsets) - 1, values.shape[1]
    pooled, argmax = np.empty((sequences, 2 * width), np.float32), np.empty((sequences, width), np.float32)
    launch(pool_into, workers, values, offsets, units, pooled, argmax)
    return pooled, argmax


def unpool(
    d_pooled: np.ndarray, offsets: np.ndarray, units: int, workers: Workers, argmax: np.ndarray
) -> np.ndarray:
    d_values = empty(offsets.item(-1), argmax.shape[1])
    launch(unpool_into, workers, d_pooled, offsets, units, d_values, argmax)
    return d_values


@simd_kernel
def pool_into(
    part: int,
    workers: Workers,
    values: np.ndarray,
    offsets: np.ndarray,
    units: int,
    pooled: np.ndarray,
    argmax: np.ndarray,
) -> None:
    if part == EVERY_PART:
        return fork_join(workers)
    for sequence in range(part, len(pooled), workers[0]):
        first, length = offsets[sequence], offsets[sequence + 1] - offsets[sequence]
        for group in range(0, values.shape[1], units):
            for u in range(group, group + units, LANES):
                count, when = group + units - u, broadcast(0)
                most = total = load_upto(values, first, u, count)
                for t in range(1, length):
                    value = load_upto(values, first + t, u, count)
                    when = where_greater(value, most, t, when)
                    most = where_greater(value, most, value, most)
                    total += value
                store_upto(pooled, sequence, group + u, count, most)
                store_upto(pooled, sequence, group + units + u, count, total / length)
                store_upto(argmax, sequence, u, count, when)


@simd_kernel
def unpool_into(
    part: int,
    workers: Workers,
    d_pooled: np.ndarray,
    offsets: np.ndarray,
    units: int,
    d_values: np.ndarray,
    argmax: np.ndarray,
) -> None:
    if part == EVERY_PART:
        return fork_join(workers)
    for sequence in range(part, len(d_pooled), workers[0]):
        first, length = offsets[sequence], offsets[sequence + 1] - offsets[sequence]
        for group in range(0, d_values.shape[1], units):
            for step in range(first, first + length):
                for u in range(group, group + units, LANES):
                    d_mean = load_upto(d_pooled, sequence, group + units + u, group + units - u)
                    store_upto(d_values, step, u, group + units - u, d_mean * np.float32(1 / length))
            for u in range(group, group + units):
                d_values[first + np.int64(argmax[sequence, u]), u] += d_pooled[sequence, group + u]
