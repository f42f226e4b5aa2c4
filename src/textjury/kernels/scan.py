"""One recurrent layer's forward and backward pass, on arrays.

`weights` are each direction's W_ih, W_hh, b_ih and b_hh, in one list. A bias may be None. Where W_ih is None,
the source's rows are every direction's W_ih x + b_ih already, with each gate widened to whole vectors.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from textjury.kernels import cells, timeloop
from textjury.kernels.matmul import WORK_WORTH_A_THREAD, pack, pack_back
from textjury.kernels.memory import empty, real_lanes, whole_vectors, zeros
from textjury.kernels.scratch import backward_work, forward_work, per_thread
from textjury.kernels.simd import LANES
from textjury.kernels.timeloop import NO_PANELS, NO_ROWS, TILE, Cell, Steps, longest_first
from textjury.kernels.workers import SERIAL, Workers, at_most, launch

_CALL_WORTH_A_THREAD = 400_000  # multiply-adds
FLOATS_OF_A_CACHE, _FLOATS_WORTH_SHARING = 150_000, 50_000


class Layout(NamedTuple):
    """Sequence s owns steps offsets[s] to offsets[s + 1]. All arrays are int64, and trusted."""

    offsets: np.ndarray
    reads: np.ndarray  # (steps,) the row of the source that each step reads
    writes: np.ndarray  # (steps,) the row of the output that it writes
    output_rows: int


class Scan:
    """One batch's way through a layer. It holds nothing that has a gradient."""

    def __init__(
        self,
        mode: str,
        layout: Layout,
        weights: Sequence[Any],
        from_zero: bool = True,
        workers: Workers = SERIAL,
    ) -> None:
        self.mode, self.layout, self.from_zero = mode, layout, from_zero
        self.kind, self.order = cells.CODES[mode], longest_first(layout.offsets)
        self.gates, self.directions = cells.GATES[self.kind], len(weights) // 4
        self.units = weights[1].shape[1]
        self.inputs = 0 if weights[0] is None else weights[0].shape[1]
        self.workers, self.matmul_workers, self.pack_workers = self._divide(workers)

    def _divide(self, workers: Workers) -> tuple[Workers, Workers, Workers]:
        """Threads to divide the sequences, or else each matrix product, and threads to pack the weights.

        The shape alone decides, so that a run can be repeated exactly.
        """
        sequences, steps, state_weights = len(self.order), len(self.layout.reads), self.gates * self.units**2
        weights = state_weights + self.gates * self.units * self.inputs
        if (workers := at_most(steps * weights // _CALL_WORTH_A_THREAD, workers)) is SERIAL:
            return SERIAL, SERIAL, SERIAL
        # A thread reads all the weights at every step, and more weights need more rows to hide that.
        parts = sequences // min(1 + weights // FLOATS_OF_A_CACHE, TILE // 2)
        if weights > _FLOATS_WORTH_SHARING:  # and many steps, to repay fetching what others have packed
            parts = min(parts, steps // 128)
        if parts <= 1 or parts < min(workers[0], sequences * state_weights // WORK_WORTH_A_THREAD):
            # Packing then starts the threads. Started inside a kernel, they would flush denormals for ever.
            return SERIAL, workers if workers[2] else SERIAL, workers
        return at_most(parts, workers), SERIAL, workers if weights > _FLOATS_WORTH_SHARING else SERIAL

    def _steps(self, source: np.ndarray) -> Steps:
        offsets, reads, writes, _ = self.layout
        return Steps(offsets, self.order, reads, writes, source, NO_ROWS, self.from_zero)

    def _states(self, given: np.ndarray | None) -> np.ndarray:
        shape = self.directions, len(self.order), self.units
        return np.zeros(shape, np.float32) if given is None else given.copy()

    def forward(
        self, source: np.ndarray, weights: Sequence[Any], h: Any = None, c: Any = None, record: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[np.ndarray]]:
        """(rows, inputs) -> the output (output_rows, directions * H), the final h and c, and the tapes.

        States are (directions, sequences, H). They default to zeros, and only an LSTM changes c.
        """
        steps, rows, tapes = self._steps(source), self.layout.output_rows, []
        h, c = self._states(h), self._states(c)
        output = (empty if rows == len(steps.writes) else zeros)(rows, self.directions * self.units)
        work = forward_work(self.kind, self.workers[0], self.inputs, self.units)
        for direction in range(self.directions):
            w_input, w_state, b_input, b_state = weights[4 * direction : 4 * direction + 4]
            panels = pack(w_input, b_input, self.gates, self.pack_workers) if self.inputs else NO_PANELS
            cell = Cell(self.kind, direction, panels, pack(w_state, b_state, self.gates, self.pack_workers))
            tapes.append(empty(len(steps.reads), work.saved.shape[2]) if record else NO_ROWS)
            arguments = steps, cell, work, h[direction], c[direction], output, tapes[-1]
            launch(timeloop.forward, self.workers, self.matmul_workers, *arguments)
        return output, h, c, tapes

    def backward(
        self,
        source: np.ndarray,
        weights: Sequence[Any],
        tapes: Sequence[np.ndarray],
        d_output: np.ndarray | None,
        d_h: np.ndarray | None = None,
        d_c: np.ndarray | None = None,
        to_source: bool = True,
        add: Callable[[np.ndarray, np.ndarray], np.ndarray] = operator.iadd,
    ) -> list[np.ndarray]:
        """The gradients of the source, of the initial h and c, and of each weight. None stands for zeros.

        The threads' shares are summed by `add`, in a fixed order, so that a run can be repeated exactly.
        """
        steps, parts, inputs, units = self._steps(source), self.workers[0], self.inputs, self.units
        d_h, d_c, wide_gates = self._states(d_h), self._states(d_c), self.gates * whole_vectors(units)
        # Threads can share the source's gradient unless two steps read one row, as with a table of words.
        shared, (rows, width) = steps.reads is steps.writes, source.shape
        each_row_once, copies = shared and len(steps.reads) == rows, 1 if shared else parts
        d_source = (empty if copies > 1 or each_row_once else zeros)(copies, rows * to_source, width)
        work, pending = backward_work(self.kind, parts, inputs, units)
        d_weights: list[np.ndarray] = []
        for direction, tape in enumerate(tapes):
            w_input, w_state = weights[4 * direction : 4 * direction + 2]
            panels = pack_back(w_input, self.gates, self.pack_workers) if inputs else NO_PANELS
            cell = Cell(self.kind, direction, panels, pack_back(w_state, self.gates, self.pack_workers))
            gradients = timeloop.Gradients(
                d_source,
                not each_row_once or bool(direction and inputs),
                empty(parts, wide_gates, whole_vectors(inputs)),
                empty(parts, wide_gates, whole_vectors(units)),
                per_thread(parts, 2, wide_gates),
            )
            given = d_h[direction], d_c[direction], NO_ROWS if d_output is None else d_output, tape, gradients
            launch(timeloop.backward, self.workers, self.matmul_workers, steps, cell, work, pending, *given)
            d_input, d_state, d_biases = (reduce(add, each) for each in gradients[2:])
            d_weights += d_input[:, :inputs], d_state[:, :units], d_biases[0], d_biases[1]
        if units % LANES:
            real = real_lanes(self.gates, units)
            d_weights = [d[real] for d in d_weights]
        return [reduce(add, d_source), d_h, d_c, *d_weights]
