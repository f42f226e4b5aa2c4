"""AdamW with gradient clipping, on arrays. A sparse gradient updates only the rows that it names."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from textjury.kernels.jit import brief_kernel
from textjury.kernels.memory import zeros
from textjury.kernels.simd import (
    LANES,
    flush_denormals,
    load,
    load_upto,
    restore_denormals,
    sqrt,
    store,
    store_upto,
)
from textjury.kernels.workers import EVERY_PART, SERIAL, Workers, at_most, fork_join, launch

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
_FLOATS_WORTH_A_THREAD = 20_000
_EVERY_ROW = np.empty(0, np.int64)


class Gradient(NamedTuple):
    parameter: int  # its position
    values: Any  # contiguous
    rows: Any = None  # of a sparse gradient: the distinct row that each of its own belongs to, int64


class Adam:
    def __init__(
        self, parameters: Sequence[np.ndarray], weight_decay: float, clip: float, sparse_rate: float
    ) -> None:
        """Contiguous float32 parameters. `sparse_rate` multiplies the learning rate of sparse gradients."""
        self.weight_decay, self.clip, self.sparse_rate = weight_decay, clip, sparse_rate
        self.states = [(each, zeros(*each.shape), zeros(*each.shape)) for each in map(_matrix, parameters)]
        self.steps = [0] * len(parameters)

    def step(self, gradients: Sequence[Gradient], learning_rate: float, workers: Workers = SERIAL) -> None:
        matrices, clipping = [_matrix(each.values) for each in gradients], 1.0
        if self.clip:
            totals = np.zeros((1, LANES), np.float32)
            for values in matrices:
                _add_squares(values, totals)
            clipping = 1 / max(math.sqrt(totals.sum()) / self.clip, 1.0)
        for (parameter, _, rows), values in zip(gradients, matrices, strict=True):
            step = self.steps[parameter] = self.steps[parameter] + 1
            rows, rate = (
                (_EVERY_ROW, learning_rate) if rows is None else (rows, learning_rate * self.sparse_rate)
            )
            factors = (
                clipping,
                1.0 - rate * self.weight_decay,
                rate / (1 - BETA1**step),
                1 / (1 - BETA2**step),
            )
            parts = at_most(values.size // _FLOATS_WORTH_A_THREAD, workers)
            launch(_update, parts, values, rows, *self.states[parameter], factors)


def _matrix(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:])) if array.ndim > 1 else array.reshape(1, -1)


@brief_kernel
def _add_squares(gradient: np.ndarray, totals: np.ndarray) -> None:
    """`totals` is (1, LANES)."""
    mode = flush_denormals()  # the square of a vanishing gradient is one
    total = load(totals, 0, 0)
    for row in range(len(gradient)):
        for u in range(0, gradient.shape[1], LANES):
            value = load_upto(gradient, row, u, gradient.shape[1] - u)
            total += value * value
    store(totals, 0, 0, total)
    restore_denormals(mode)


@brief_kernel
def _update(
    part: int,
    workers: Workers,
    gradient: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    factors: tuple[float, float, float, float],
) -> None:
    """Row i of the gradient belongs to rows[i], or to row i if `rows` is empty."""
    if part == EVERY_PART:
        return fork_join(workers)
    mode = flush_denormals()  # the moments of a rare word fade
    clipping, decay, rate, square_correction = factors
    for i in range(len(gradient) * part // workers[0], len(gradient) * (part + 1) // workers[0]):
        row = rows[i] if len(rows) else i
        for u in range(0, gradient.shape[1], LANES):
            count = gradient.shape[1] - u
            d = load_upto(gradient, i, u, count) * clipping
            mean = BETA1 * load_upto(means, row, u, count) + (1 - BETA1) * d
            square = BETA2 * load_upto(squares, row, u, count) + (1 - BETA2) * d * d
            change = rate * mean / (sqrt(square * square_correction) + EPSILON)
            store_upto(weights, row, u, count, decay * load_upto(weights, row, u, count) - change)
            store_upto(means, row, u, count, mean)
            store_upto(squares, row, u, count, square)
    restore_denormals(mode)
