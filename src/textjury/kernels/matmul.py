"""The one matrix product that every recurrent step shares, tiled to stay in registers.

Its right operand is packed in panels, (columns / LANES, depth + 1, LANES), which are read in memory order.
A panel's last row is a bias.
"""

from itertools import product
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from textjury.kernels.jit import internal_kernel, simd_kernel
from textjury.kernels.memory import aligned, empty, whole_vectors
from textjury.kernels.simd import (
    LANES,
    REGISTERS,
    Emitter,
    flush_denormals,
    load_upto,
    prefetch,
    restore_denormals,
    store,
    transpose,
)
from textjury.kernels.workers import EVERY_PART, SERIAL, Workers, fork_join, launch

BAND = 24  # rows that stay in the cache while every panel goes by
# Rows of the result held in registers at once; two registers are left for the operands.
_BLOCK = min(12, REGISTERS - 2)
_PANELS = 2 if REGISTERS > 2 * _BLOCK + 2 else 1  # at once, which halves the loads
WORK_WORTH_A_THREAD = 30_000  # multiply-adds of one product
_NO_BIAS = np.empty((0, 0), np.float32)

# How to multiply. As NumPy's integers they are not literals, for each of which Numba would compile again.
PLAIN, ADD_BIAS, ADD_TO_OUT, LAST_PANEL_FIRST = np.array([0, 1, 2, 4])


@intrinsic(prefer_literal=True)
def _block(typing: Any, rows: Any, width: Any, operands: Any, place: Any) -> Any:
    """Constant numbers of rows and panels, unrolled. The last panel fills any gap. Returns `rows`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = Emitter(context, builder)
        a, panels, out = zip(operands, cgutils.unpack_tuple(builder, arguments[2]), strict=True)
        first_row, first_panel, last_panel, depth, how = cgutils.unpack_tuple(builder, arguments[3])
        number = depth.type
        i = [builder.add(first_row, number(r)) for r in range(rows.literal_value)]
        p = [builder.add(first_panel, number(w)) for w in range(width.literal_value)]
        p = [builder.select(builder.icmp_signed("<", each, last_panel), each, last_panel) for each in p]
        sums = {cell: code.zero() for cell in product(i, p)}
        column = {panel: builder.mul(panel, number(LANES)) for panel in p}
        for row, panel in sums:
            code.prefetch(out, row, column[panel])
        with code.loop(depth) as k:
            weights = {panel: code.load(panels, panel, k, number(0)) for panel in p}
            for row in i:
                value = code.broadcast(a, row, k)
                for panel in p:
                    code.add(sums[row, panel], builder.fmul(value, weights[panel], flags=("contract",)))
        with builder.if_then(cgutils.is_true(builder, builder.and_(how, number(int(ADD_BIAS))))):
            last_row = builder.sub(code.length(panels, 1), number(1))
            for (_, panel), total in sums.items():
                code.add(total, code.load(panels, panel, last_row, number(0)))
        with builder.if_then(cgutils.is_true(builder, builder.and_(how, number(int(ADD_TO_OUT))))):
            for (row, panel), total in sums.items():
                code.add(total, code.load(out, row, column[panel]))
        for (row, panel), total in sums.items():
            builder.store(builder.load(total), code.vector_at(out, row, column[panel]), align=4)
        return number(len(i))

    return types.int64(rows, width, operands, types.UniTuple(types.int64, 5)), emit


@internal_kernel
def multiply(
    part: int,
    workers: Workers,
    a: np.ndarray,
    panels: np.ndarray,
    out: np.ndarray,
    rows: int,
    depth: int,
    how: int,
    upcoming: np.ndarray,
) -> None:
    """out[:rows] = a[:rows, :depth] @ panels. Call it with EVERY_PART: the workers divide the panels.

    Every sum runs in the order of depth, so a row's result depends neither on its batch nor on the threads.
    `upcoming` is fetched into the cache a little at a time, while the arithmetic hides the wait.
    """
    first, stop, mode = 0, len(panels), np.int32(0)
    parts = min(workers[0], rows * depth * stop * LANES // WORK_WORTH_A_THREAD)
    if parts > 1:
        if part == EVERY_PART:
            return fork_join((parts, workers[1], workers[2], workers[3], workers[4]))
        mode = flush_denormals()
        first, stop = stop * part // parts, stop * (part + 1) // parts
    operands, fetched, to_fetch = (a, panels, out), 0, upcoming.size * (first == 0)
    pace = to_fetch * _BLOCK * _PANELS // max(1, rows * (stop - first)) + 1
    for top in range(0, rows, BAND):
        bottom = min(top + BAND, rows)
        # A sum waits for its last addition, so few rows take several panels to keep the processor busy.
        width = 4 if bottom - top == 1 else 2 if bottom - top == 2 else _PANELS
        panel = first + ((stop - first - 1) & -width) if how & LAST_PANEL_FIRST else first
        while first <= panel < stop:
            i, last = top, min(panel + width, stop) - 1
            while i < bottom:
                goal = min(fetched + pace, to_fetch)
                while fetched < goal:
                    prefetch(upcoming, 0, fetched)
                    fetched += LANES
                left, place = bottom - i, (i, panel, last, depth, how)
                if left >= max(_BLOCK, 3) and left != 7 and left != 8:  # 4 + 4 is quicker than 6 + 2
                    if last > panel:
                        i += _block(_BLOCK, _PANELS, operands, place)
                    else:
                        i += _block(_BLOCK, 1, operands, place)
                elif left == 5:
                    i += _block(5, _PANELS, operands, place)
                elif left >= 4:
                    i += _block(4, _PANELS, operands, place)
                elif left == 3:
                    i += _block(3, _PANELS, operands, place)
                elif left == 2:
                    i += _block(2, 2, operands, place)
                else:
                    i += _block(1, 4, operands, place)
            panel += -width if how & LAST_PANEL_FIRST else width
    if parts > 1:
        restore_denormals(mode)


@simd_kernel
def pack_into(
    part: int,
    workers: Workers,
    weight: np.ndarray,
    bias: np.ndarray,
    gates: int,
    back: bool,
    panels: np.ndarray,
) -> None:
    if part == EVERY_PART:
        return fork_join(workers)
    units, inputs = len(weight) // gates, weight.shape[1]
    a_gate = (units + LANES - 1) // LANES
    for strip in range(gates * a_gate * part // workers[0], gates * a_gate * (part + 1) // workers[0]):
        gate, unit = strip // a_gate, strip % a_gate * LANES
        for k in range(0, inputs, LANES):
            panel, at = (panels[k // LANES], strip * LANES) if back else (panels[strip], k)
            for r in range(LANES):
                row, count = gate * units + min(unit + r, units - 1), inputs - k
                store(panel, at + r, 0, load_upto(weight, row, k, 0 if back and unit + r >= units else count))
            if not back:
                transpose(panel, at)
        if not back:
            count = (units - unit) * len(bias)
            store(panels[strip], panels.shape[1] - 1, 0, load_upto(bias, 0, gate * units + unit, count))


def pack(
    weight: np.ndarray, bias: np.ndarray | None, gates: int = 1, workers: Workers = SERIAL
) -> np.ndarray:
    """Panels for x @ weight.T + bias. Each gate's outputs are widened to whole vectors.

    The extra units copy the last one's weights: zeros would make NaN of an infinite input's gradients.
    """
    outputs, inputs = gates * whole_vectors(len(weight) // gates), whole_vectors(weight.shape[1])
    panels = aligned(outputs // LANES, inputs + 1, LANES)
    launch(pack_into, workers, weight, _NO_BIAS if bias is None else bias[None], gates, False, panels)
    return panels


def pack_back(weight: np.ndarray, gates: int, workers: Workers) -> np.ndarray:
    """Panels for d @ weight, for d as wide as `pack`'s outputs. Its extra units count for nothing."""
    outputs, inputs = gates * whole_vectors(len(weight) // gates), whole_vectors(weight.shape[1])
    panels = aligned(inputs // LANES, outputs + 1, LANES)
    launch(pack_into, workers, weight, _NO_BIAS, gates, True, panels)
    return panels


@simd_kernel
def _affine(x: np.ndarray, panels: np.ndarray, out: np.ndarray, workers: Workers) -> None:
    multiply(np.int64(EVERY_PART), workers, x, panels, out, len(x), x.shape[1], ADD_BIAS, x[:0])


def affine(x: np.ndarray, panels: np.ndarray) -> np.ndarray:
    """x @ weight.T + bias, for contiguous x, in `pack`'s widened columns."""
    out = empty(len(x), len(panels) * LANES)
    _affine(x, panels, out, SERIAL)
    return out
