"""Linear support vector machines with the squared hinge loss, by dual coordinate descent.

For each output and sample weights s, minimises
    |w|^2 / 2 + sum_i s_i max(0, 1 - y_i (w . x_i + b))^2 / penalty.
Sixteen outputs are solved at once, one in each lane of a vector. A lone output runs the same code on scalars.

With many outputs, most rows are negatives near the margin, which barely move the weights. A `slack` leaves
those out, so that time and the number of non-zero weights follow the positives and the hard negatives. The
bias is then pulled towards -1, not 0, which puts a row that resembles no positive on the margin at no cost.
"""

import math
from typing import Any

import numpy as np

from textjury.kernels.jit import inlined, kernel
from textjury.kernels.lanes import as_floats, lane_array, lanes, set_lanes
from textjury.kernels.simd import LANES, largest, prefetch, where_greater
from textjury.kernels.spool import nearby
from textjury.text.counts import SparseRows

_BIAS_FEATURE = 0.5  # rows have unit length; a larger constant would slow convergence
_MOST_EPOCHS = 40
_SHRINKING_MARGIN = 0.2  # a row this far beyond the margin leaves the active set for some epochs
_RECHECK_EVERY = 6
_PREFETCH_DISTANCE = 24  # entries between prefetching a weight and reading it
_WORTH_SHRINKING = 0.75  # share of rows left; leaving some out costs a last pass over all
_ROUGHLY = 6  # times the tolerance: enough for the model that picks the hard negatives
_FIRST_NEGATIVES = 200  # random rows in the first working set, or as many as there are positives


def output_blocks(outputs: int) -> list[slice]:
    return [slice(first, min(first + LANES, outputs)) for first in range(0, outputs, LANES)]


class Svm:
    """Up to LANES outputs. Each `solve` starts from the last one's solution."""

    def __init__(
        self,
        x: SparseRows,
        columns: int,
        indicators: np.ndarray,
        rows: np.ndarray,
        seed: int,
        sample_weights: np.ndarray | None = None,
        slack: float = 0.0,
    ) -> None:
        self.sample_weights = np.asarray(() if sample_weights is None else sample_weights, np.float32)
        rows = rows if sample_weights is None else rows[self.sample_weights[rows] > 0]
        self.x, self.rows, self.outputs = x, rows, indicators.shape[1]
        self.random = np.random.default_rng(seed)
        self.slack = slack
        self._working_set: np.ndarray | None = None
        self.signs, self.duals = (lane_array(len(indicators), self.outputs) for _ in range(2))
        # Spare lanes keep sign 0, which the kernel takes for no row at all.
        as_floats(self.signs)[:, : self.outputs] = indicators.view(np.int8) * np.int8(2) - np.int8(1)
        self._positives = np.flatnonzero(indicators) // self.outputs if slack else rows[:0]
        self._weights = lane_array(columns + 1, self.outputs)  # the bias comes last
        if slack:
            as_floats(self._weights)[-1, : self.outputs] = -1 / _BIAS_FEATURE

    @property
    def weights(self) -> np.ndarray:
        """(columns, outputs)"""
        return as_floats(self._weights)[:-1, : self.outputs]

    @property
    def bias(self) -> np.ndarray:
        return as_floats(self._weights)[-1, : self.outputs] * np.float32(_BIAS_FEATURE)

    def solve(self, penalty: float, tolerance: float) -> None:
        """Stop once the projected gradients, as a root mean square over the active rows, are this small."""
        if self.slack:
            return self._solve_on_working_set(penalty, tolerance)
        active = self.rows
        for epoch in range(1, _MOST_EPOCHS + 1):
            complete = len(active) == len(self.rows)
            active, violation = self._sweep(self.random.permutation(active), penalty)
            converged = violation <= tolerance
            if converged and complete:
                return
            if converged or epoch % _RECHECK_EVERY == 0 or len(active) > _WORTH_SHRINKING * len(self.rows):
                active = self.rows

    def _solve_on_working_set(self, penalty: float, tolerance: float) -> None:
        """One pass over all rows finds the hard negatives. Later epochs and penalties visit only those."""

        def descend(active: np.ndarray, tolerance: float) -> None:
            for _ in range(_MOST_EPOCHS):
                active, violation = self._sweep(self.random.permutation(active), penalty)
                if violation <= tolerance:
                    break

        if self._working_set is None:
            first = np.zeros(len(self.signs), bool)
            negatives = self.random.choice(self.rows, max(len(self._positives), _FIRST_NEGATIVES))
            first[self._positives] = first[negatives] = True
            descend(self.rows[first[self.rows]], _ROUGHLY * tolerance)
            self._working_set = self._sweep(self.rows, penalty)[0]
        descend(self._working_set, tolerance)

    def _sweep(self, order: np.ndarray, penalty: float) -> tuple[np.ndarray, float]:
        """One epoch. Returns the rows that stay active, and their root mean square violation."""
        active, squares = [], 0.0
        state = self.signs, self.sample_weights, self.duals, self._weights
        for places in nearby(self.x.offsets, self.x[1:], order, self.random):
            rows = order[places]
            kept, more = _epoch(*self.x, rows, *state, penalty / 2, self.slack)
            active.append(rows[:kept])
            squares += more
        rows = np.concatenate(active)
        return rows, math.sqrt(squares / max(len(rows), 1))

    def sparse_weights(self, negligible: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns, outputs and values of the weights above this share of their output's root mean square."""
        used, sums = np.empty(len(self._weights), np.int32), lane_array(2, self.outputs)
        used = used[: _used_columns(self._weights[:-1], used, sums)]
        squares, counts = as_floats(sums)
        least = negligible * np.sqrt(squares / np.maximum(counts, 1))
        columns, outputs, values = (
            np.empty(int(counts.sum()) + len(least), kind) for kind in (np.int32, np.uint16, np.float32)
        )
        found = _list_weights(as_floats(self._weights), used, least, columns, outputs, values)
        return columns[:found].copy(), outputs[:found], values[:found]

    def decisions(self, rows: np.ndarray, x: SparseRows | None = None) -> np.ndarray:
        """(rows, outputs), for rows of `x` or else of the training matrix."""
        x, out = x or self.x, lane_array(len(rows), self.outputs)
        for places in nearby(x.offsets, x[1:], rows):
            _decide(*x, rows, places, self._weights, out)
        return as_floats(out)[:, : self.outputs]


@inlined
def _decision(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, row: int, weights: np.ndarray, onward: bool
) -> Any:
    """If `onward`, the next row of the matrix comes next, so prefetching runs on into it."""
    total = lanes(weights, len(weights) - 1) * np.float32(_BIAS_FEATURE)
    other = total * np.float32(0)  # two sums, so that each addition need not wait for the last
    entry, end = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
    last = np.uint64(offsets[row + 1 + onward] - 1)
    while entry + np.uint64(1) < end:
        for ahead in (_PREFETCH_DISTANCE, _PREFETCH_DISTANCE + 1):
            prefetch(weights[:, None], columns[min(entry + np.uint64(ahead), last)], 0)
        total += lanes(weights, columns[entry]) * values[entry]
        other += lanes(weights, columns[entry + np.uint64(1)]) * values[entry + np.uint64(1)]
        entry += np.uint64(2)
    if entry < end:
        total += lanes(weights, columns[entry]) * values[entry]
    return total + other


@inlined
def _add_row(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, row: int, amount: Any, weights: np.ndarray
) -> None:
    bias = len(weights) - 1
    set_lanes(weights, bias, lanes(weights, bias) + amount * np.float32(_BIAS_FEATURE))
    for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        set_lanes(weights, columns[entry], lanes(weights, columns[entry]) + amount * values[entry])


@kernel
def _epoch(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    signs: np.ndarray,
    sample_weights: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
    ridge: float,
    slack: float,
) -> tuple[int, float]:
    """One pass. Active rows move to the front of `order`; returns their number and violation.

    `sample_weights` is empty if all are 1.
    """
    kept, squares = 0, 0.0
    zero, margin = np.float32(0), np.float32(0 if slack else _SHRINKING_MARGIN)
    for place, row in enumerate(order):
        # Rows come in random order, which the processor cannot foresee.
        following = order[min(place + 1, len(order) - 1)]
        for entry in range(offsets[following], min(offsets[following + 1], offsets[following] + 512), LANES):
            prefetch(columns[None, :], 0, entry)
            prefetch(values[None, :], 0, entry)
        own_ridge = ridge / sample_weights[row] if len(sample_weights) else ridge
        curvature = np.float32(1 + _BIAS_FEATURE**2 + own_ridge)
        y, dual = lanes(signs, row), lanes(duals, row)
        decision = _decision(offsets, columns, values, row, weights, following == row + 1)
        gradient = y * decision - y * y + np.float32(own_ridge) * dual
        if slack:  # a lane whose dual is 0 keeps it, unless the gradient is steep
            ignored = where_greater(gradient, np.float32(-slack), zero, gradient)
            gradient = where_greater(dual, zero, gradient, ignored)
        change = where_greater(gradient / curvature, dual, dual, gradient / curvature) * np.float32(-1)
        violation = largest(change * change) * curvature**2
        if violation > 0:
            set_lanes(duals, row, dual + change)
            _add_row(offsets, columns, values, row, change * y, weights)
        if violation > 0 or largest(y * y * margin - gradient) > 0:
            order[kept] = row
            kept += 1
            squares += violation
    return kept, squares


@kernel
def _used_columns(weights: np.ndarray, used: np.ndarray, sums: np.ndarray) -> int:
    """List the columns with a non-zero weight. `sums` gets each lane's sum of squares and count of those."""
    found, squares, counts = 0, lanes(sums, 0), lanes(sums, 1)
    for column in range(len(weights)):
        own = lanes(weights, column) * lanes(weights, column)
        squares += own
        counts += where_greater(own, np.float32(0), np.float32(1), np.float32(0))
        used[found] = column
        found += largest(own) > 0
    set_lanes(sums, 0, squares)
    set_lanes(sums, 1, counts)
    return found


@kernel
def _list_weights(
    weights: np.ndarray,
    used: np.ndarray,
    least: np.ndarray,
    columns: np.ndarray,
    outputs: np.ndarray,
    values: np.ndarray,
) -> np.int64:
    """List the weights of the `used` columns that are larger than their output's `least`."""
    found = np.uint64(0)
    for column in used:
        for output, value in enumerate(weights[np.uint32(column)]):
            columns[found], outputs[found], values[found] = column, output, value
            found += np.uint64(abs(value) > least[output])
    return np.int64(found)


@kernel
def _decide(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    for place in places:
        set_lanes(out, place, _decision(offsets, columns, values, rows[place], weights, np.bool_(False)))
