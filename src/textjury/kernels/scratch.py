"""The time loop's scratch space, which each calling thread keeps for its recent shapes."""

import functools
import threading

import numpy as np

from textjury.kernels.cells import GATES, GRU, TAPE_FIELDS
from textjury.kernels.memory import whole_vectors, zeros
from textjury.kernels.simd import LANES
from textjury.kernels.timeloop import CHUNK, TILE, Pending, Work

_GAP = 2048  # floats between parts, which keep one core from prefetching what another writes


def per_thread(parts: int, rows: int, width: int) -> np.ndarray:
    """Zeros (parts, at least rows, width)."""
    return zeros(parts, rows + _GAP // width + 1, width)


def forward_work(kind: int, parts: int, inputs: int, units: int) -> Work:
    return _scratch(threading.get_ident(), kind, parts, inputs, units, False)[0]


def backward_work(kind: int, parts: int, inputs: int, units: int) -> tuple[Work, Pending]:
    return _scratch(threading.get_ident(), kind, parts, inputs, units, True)


@functools.lru_cache(maxsize=32)
def _scratch(thread: int, kind: int, parts: int, inputs: int, units: int, back: bool) -> tuple[Work, Pending]:
    """`inputs` is 0 where there are no input weights."""
    inputs, units = whole_vectors(inputs), whole_vectors(units)
    gates = GATES[kind] * units
    rows, waiting = (CHUNK, CHUNK + 1) if back else (TILE, 0)
    # Rows an odd number of cache lines apart do not compete for the same sets.
    x, from_input = per_thread(parts, rows, inputs | LANES), per_thread(parts, rows, gates | LANES)
    from_state = from_input if back and kind != GRU else per_thread(parts, rows, gates | LANES)
    h, c, saved = (per_thread(parts, TILE, fields * units) for fields in (1, 1, TAPE_FIELDS[kind]))
    step, sequence = np.empty((2, parts, waiting + _GAP), np.int64)
    panels = (zeros(parts, width // LANES, waiting, LANES) for width in (inputs, units))
    return Work(x, from_input, from_state, h, c, saved), Pending(step, sequence, *panels)
