"""Lets several threads run one kernel together, as a series of steps of independent items.

Every thread walks through all the steps, and claims ranges of the items that are left. None waits for
another to start, and one that has waited long for another leaves it the rest, so a busy machine loses little.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from textjury.kernels.jit import inlined, subroutine
from textjury.kernels.simd import IS_X86

type Worker = tuple[np.ndarray, int]  # counters, whose row 0 is shared, and the row of one thread

_MOST_SPINS = 2**14 if IS_X86 else 2**20  # about 0.3 ms; only x86 pauses in each
_CLAIMED, _DONE = range(2)  # shared counts of items, over all the steps so far
_PARTS, _STEP_START, _FIRST, _STOP, _GONE = range(5)  # a thread's own


def new_workers(threads: int, parts: int) -> list[Worker]:
    """One for each thread that may join a single run of a kernel, whose steps are cut into `parts`."""
    counters = np.zeros((1 + threads, 32), np.int64)
    counters[1:, _PARTS] = parts
    return [(counters, 1 + thread) for thread in range(threads)]


def _shared(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


@intrinsic
def _read(typing: Any, counters: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_shared(context, builder, signature, arguments), "acquire", 8)

    return types.int64(counters, types.int64), emit


@intrinsic
def _add(typing: Any, counters: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _shared(context, builder, signature, arguments)
        builder.atomic_rmw("add", address, arguments[2], "acq_rel")

    return types.void(counters, types.int64, types.int64), emit


@intrinsic
def _compare_and_swap(typing: Any, counters: Any, index: Any, old: Any, new: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _shared(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(address, *arguments[2:], "monotonic"), 1)

    return types.boolean(counters, *[types.int64] * 3), emit


@intrinsic
def _pause(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if IS_X86:
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), [])

    return types.void(), emit


@subroutine
def claim(worker: Worker, items: int) -> bool:
    """Finish the last range and take another of a step's `items`. False once all are done: loop till then."""
    own = worker[0][worker[1]]
    if own[_GONE]:
        return False
    if own[_STOP]:
        _add(worker[0], _DONE, own[_STOP] - own[_FIRST])
    start, end, size = own[_STEP_START], own[_STEP_START] + items, -(-items // own[_PARTS])
    first = _read(worker[0], _CLAIMED)
    while first < end:
        stop = min(first + size, end)
        if _compare_and_swap(worker[0], _CLAIMED, first, stop):
            own[_FIRST], own[_STOP] = first - start, stop - start
            return True
        first = _read(worker[0], _CLAIMED)
    spins = 0
    while spins < _MOST_SPINS and _read(worker[0], _DONE) < end:
        spins += 1
        _pause()
    own[_STEP_START], own[_STOP], own[_GONE] = end, 0, spins == _MOST_SPINS
    return False


@inlined
def claimed(worker: Worker) -> range:
    """The items that `claim` took, numbered within their step."""
    return range(worker[0][worker[1], _FIRST], worker[0][worker[1], _STOP])
