"""Layers for prediction, whose weights are packed once. A row's result never depends on its batch."""

from collections.abc import Sequence

import numpy as np

from textjury.kernels import cells, timeloop
from textjury.kernels.matmul import affine, pack
from textjury.kernels.memory import empty
from textjury.kernels.scratch import forward_work
from textjury.kernels.timeloop import NO_PANELS, NO_ROWS, Cell, Steps, longest_first
from textjury.kernels.workers import SERIAL


class PackedLinear:
    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.outputs, self.panels = len(weight), _packed(weight, bias, 1)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return affine(np.ascontiguousarray(x), self.panels)[:, : self.outputs]


class PackedRecurrent:
    """One layer. It keeps no state, so threads can share it."""

    def __init__(self, mode: str, directions: Sequence[Sequence[np.ndarray]]) -> None:
        """Each direction's weight_ih, weight_hh, bias_ih and bias_hh."""
        self.kind, self.units = cells.CODES[mode], directions[0][1].shape[1]
        gates = cells.GATES[self.kind]
        weight, bias = (np.concatenate([each[place] for each in directions]) for place in (0, 2))
        self.input = _packed(weight, bias, gates * len(directions))
        self.cells = [
            Cell(self.kind, direction, NO_PANELS, _packed(weight, bias, gates))
            for direction, (_, weight, _, bias) in enumerate(directions)
        ]

    def project(self, x: np.ndarray) -> np.ndarray:
        """What each row of x adds to the gates, however often it is read."""
        return affine(x, self.input)

    def run(
        self, projected: np.ndarray, offsets: np.ndarray, reads: np.ndarray | None, output: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The output (steps, directions * units), and the final h (directions, sequences, units).

        Step i reads projected[reads[i]], or else row i.
        """
        writes = np.arange(offsets.item(-1))
        states = np.zeros((2, len(self.cells), len(offsets) - 1, self.units), np.float32)
        reads = writes if reads is None else reads
        steps = Steps(offsets, longest_first(offsets), reads, writes, projected, NO_ROWS, True)
        work = forward_work(self.kind, 1, 0, self.units)
        rows = empty(len(writes) * output, len(self.cells) * self.units)
        for direction, cell in enumerate(self.cells):
            h, c = states[0, direction], states[1, direction]
            timeloop.forward(0, SERIAL, SERIAL, steps, cell, work, h, c, rows, NO_ROWS)
        return rows, states[0]


def _packed(weight: np.ndarray, bias: np.ndarray, gates: int) -> np.ndarray:
    """Numba would compile again for arrays that are read-only, so it gets copies."""
    return pack(weight.copy(), bias.copy(), gates)
