"""The time loop that all cells share, forward and backward.

Each thread takes a range of a batch's sequences, longest first, and cuts it into tiles. A tile runs all its
steps while its states stay in cache. Its short sequences drop out, so padding costs nothing. Where there are
too few sequences to divide, one thread runs them all and `inner` workers divide each matrix product instead.
An array with no rows stands for "absent". The caller's arrays have any width; ours have whole vectors.
"""

from typing import Any, NamedTuple

import numpy as np

from textjury.kernels.cells import (
    GRU,
    LSTM,
    RNN_RELU,
    gru_derivative,
    gru_step,
    lstm_derivative,
    lstm_step,
    rnn_derivative,
    rnn_step,
)
from textjury.kernels.jit import expanded, inlined, simd_kernel, subroutine
from textjury.kernels.matmul import ADD_BIAS, ADD_TO_OUT, BAND, LAST_PANEL_FIRST, PLAIN, multiply
from textjury.kernels.simd import (
    LANES,
    flush_denormals,
    load,
    load_upto,
    prefetch,
    restore_denormals,
    store,
    store_upto,
)
from textjury.kernels.workers import EVERY_PART, Workers, fork_join

TILE = BAND  # sequences that step together
CHUNK = 96  # steps whose weight gradients are one product
NO_ROWS, NO_PANELS = np.empty((0, 0), np.float32), np.empty((0, 0, LANES), np.float32)
_ALL, _NONE = np.array([EVERY_PART, 0])  # for a literal, Numba would compile a subroutine a second time
_ONLY = np.zeros(1, np.int64)


class Steps(NamedTuple):
    """Where the steps of a batch read and write. Sequence s owns steps offsets[s] to offsets[s + 1]."""

    offsets: np.ndarray  # (sequences + 1,)
    order: np.ndarray  # (sequences,) longest first
    reads: np.ndarray  # (steps,) rows of `source`
    writes: np.ndarray  # (steps,) rows of the output, (rows, directions * H)
    source: np.ndarray  # (rows, inputs); or (rows, directions * gates * H) where there are no input weights
    keep: np.ndarray  # (sequences, inputs) dropout factors
    from_zero: bool  # whether h starts as a constant zero, which spares the first step its product


class Cell(NamedTuple):
    kind: int
    direction: int  # 1 reads each sequence from its end
    input: np.ndarray  # panels, from `pack` going forward and from `pack_back` going back
    state: np.ndarray


class Work(NamedTuple):
    """Scratch space, (parts, rows, width). Going back, all but `saved` hold gradients instead."""

    x: np.ndarray
    from_input: np.ndarray
    from_state: np.ndarray
    h: np.ndarray
    c: np.ndarray
    saved: np.ndarray  # stands in for an absent tape


class Pending(NamedTuple):
    """More of the backward pass's scratch space: steps that wait for their weight gradients."""

    step: np.ndarray  # (parts, CHUNK)
    sequence: np.ndarray
    x: np.ndarray  # (parts, panels, CHUNK, LANES)
    previous_h: np.ndarray


class Gradients(NamedTuple):
    """Each part fills its own, except that parts may share one gradient of the source."""

    source: np.ndarray  # (parts or 1, rows, inputs)
    add_to_source: bool  # otherwise each row is overwritten
    input: np.ndarray  # (parts, gates * H, inputs)
    state: np.ndarray  # (parts, gates * H, H)
    biases: np.ndarray  # (parts, 2, gates * H), zeros


def longest_first(offsets: np.ndarray) -> np.ndarray:
    return _ONLY if len(offsets) == 2 else (offsets[:-1] - offsets[1:]).argsort(kind="stable")


@subroutine
def _partition(offsets: np.ndarray, order: np.ndarray, part: int, parts: int) -> tuple[int, int, int, int]:
    """Where the part's sequences start and stop in `order`, and where its rows do on the tape."""
    first = stop = tape_first = tape_stop = done = 0
    for sequence in order:
        length = offsets[sequence + 1] - offsets[sequence]
        middle = (2 * done + length) * parts  # a sequence goes to the part in whose share its middle lies
        done += length
        if middle < 2 * offsets[-1] * part:
            first, tape_first = first + 1, done
        if middle < 2 * offsets[-1] * (part + 1):
            stop, tape_stop = stop + 1, done
    return first, stop, tape_first, tape_stop


@inlined
def _step(offsets: np.ndarray, reverse: int, sequence: int, t: int) -> int:
    return offsets[sequence + 1] - 1 - t if reverse else offsets[sequence] + t


@inlined
def _following(rows: np.ndarray, step: int, stride: int) -> int:
    return rows[min(max(step + stride, 0), len(rows) - 1)]


@inlined
def _active_rows(offsets: np.ndarray, tile: np.ndarray, t: int) -> int:
    """How many of the tile's sequences have a step t."""
    rows = len(tile)
    while rows and offsets[tile[rows - 1] + 1] - offsets[tile[rows - 1]] <= t:
        rows -= 1
    return rows


@subroutine
def _load_states(states: np.ndarray, tile: np.ndarray, ours: np.ndarray) -> None:
    for row in range(len(tile)):
        for u in range(0, states.shape[1], LANES):
            store(ours, row, u, load_upto(states, tile[row], u, states.shape[1] - u))


@subroutine
def _store_states(states: np.ndarray, tile: np.ndarray, ours: np.ndarray) -> None:
    for row in range(len(tile)):
        for u in range(0, states.shape[1], LANES):
            store_upto(states, tile[row], u, states.shape[1] - u, load(ours, row, u))


@inlined
def _masked(value: Any, keep: np.ndarray, sequence: int, u: int) -> Any:
    return value * load_upto(keep, sequence, u, keep.shape[1] - u) if len(keep) else value


@simd_kernel
def forward(
    part: int,
    workers: Workers,
    inner: Workers,
    steps: Steps,
    cell: Cell,
    work: Work,
    h: np.ndarray,
    c: np.ndarray,
    output: np.ndarray,
    tape: np.ndarray,
) -> None:
    """Turn the initial h and c into the final ones. A tape has a row for every step."""
    if part == EVERY_PART:
        return fork_join(workers)
    mode = flush_denormals()
    offsets, order, reads, writes, source, keep, from_zero = steps
    kind, reverse, w_input, w_state = cell
    x, from_input, from_state = work.x[part], work.from_input[part], work.from_state[part]
    tile_h, tile_c, units = work.h[part], work.c[part], h.shape[1]
    gathered, inputs, column = x, source.shape[1], 0
    if len(w_input) == 0:
        gathered, inputs, column = from_input, len(w_state) * LANES, len(w_state) * LANES * reverse
    first, stop, taped, _ = _partition(offsets, order, part, workers[0])
    for top in range(first, stop, TILE):
        tile = order[top : min(top + TILE, stop)]
        _load_states(h, tile, tile_h)
        _load_states(c, tile, tile_c)
        longest, used, ready = offsets[tile[0] + 1] - offsets[tile[0]], _NONE, _NONE
        for t in range(longest):
            rows = _active_rows(offsets, tile, t)
            saved = tape[taped : taped + rows]
            if used == ready:  # inputs do not wait for states, so a thin tile takes several steps' at once
                used = ready = _NONE
                for later in range(t, min(t + TILE // rows, longest)):
                    for row in range(_active_rows(offsets, tile, later)):
                        step = _step(offsets, reverse, tile[row], later)
                        read, upcoming = reads[step], _following(reads, step, 1 - 2 * reverse)
                        for u in range(0, inputs, LANES):
                            value = load_upto(source, read, column + u, inputs - u)
                            store(gathered, ready, u, _masked(value, keep, tile[row], u))
                            prefetch(source, upcoming, column + u)
                        ready += 1
                if len(w_input):
                    multiply(_ALL, inner, x, w_input, from_input, ready, inputs, ADD_BIAS, saved[: rows // 2])
            # To and fro: where the weights overflow a cache, those that were read last are still in it.
            how, depth = ADD_BIAS | t % 2 * LAST_PANEL_FIRST, _NONE if from_zero and t == 0 else units
            multiply(_ALL, inner, tile_h, w_state, from_state, rows, depth, how, saved[rows // 2 :])
            if len(tape) == 0:
                saved = work.saved[part, :rows]
            if kind == GRU:
                gru_step(from_input[used:], from_state, tile_h, saved)
            elif kind == LSTM:
                lstm_step(from_input[used:], from_state, tile_h, tile_c, saved)
            else:
                rnn_step(kind == RNN_RELU, from_input[used:], from_state, tile_h, saved)
            taped += rows
            used += rows
            if len(output):
                for row in range(rows):
                    write = writes[_step(offsets, reverse, tile[row], t)]
                    for u in range(0, units, LANES):
                        store_upto(output, write, reverse * units + u, units - u, load(tile_h, row, u))
        _store_states(h, tile, tile_h)
        _store_states(c, tile, tile_c)
    restore_denormals(mode)


@subroutine
def clear(array: np.ndarray) -> None:
    for row in range(len(array)):
        for u in range(0, array.shape[1], LANES):
            store_upto(array, row, u, array.shape[1] - u, 0.0)


@expanded
def _accumulate(
    part: int,
    inner: Workers,
    steps: Steps,
    cell: Cell,
    work: Work,
    pending: Pending,
    gradients: Gradients,
    rows: int,
    how: int,
) -> None:
    """Add the pending steps' share to the gradients of the weights and of the source."""
    d_from_input, d_from_state, gates = work.from_input[part], work.from_state[part], cell.state.shape[1] - 1
    source, keep, reads, nothing = steps.source, steps.keep, steps.reads, steps.source[:0]
    step, sequence, x = pending.step[part], pending.sequence[part], pending.x[part]
    d_source, d_biases = gradients.source[min(part, len(gradients.source) - 1)], gradients.biases[part]
    multiply(
        _ALL,
        inner,
        d_from_state.T,
        pending.previous_h[part],
        gradients.state[part],
        gates,
        rows,
        how,
        nothing,
    )
    for u in range(0, gates, LANES):
        input_total, state_total = load(d_biases, 0, u), load(d_biases, 1, u)
        for row in range(rows):
            input_total += load(d_from_input, row, u)
            state_total += load(d_from_state, row, u)
        store(d_biases, 0, u, input_total)
        store(d_biases, 1, u, state_total)
    d_x, inputs, column = d_from_input, gates, gates * cell.direction
    if len(cell.input):
        d_x, inputs, column = work.x[part], source.shape[1], 0
        for row in range(rows):
            read, text = reads[step[row]], sequence[row]
            for u in range(0, inputs, LANES):
                store(x[u // LANES], row, 0, _masked(load_upto(source, read, u, inputs - u), keep, text, u))
                prefetch(d_source if len(d_source) else source, read, u)
        multiply(_ALL, inner, d_from_input.T, x, gradients.input[part], gates, rows, how, nothing)
        if len(d_source):
            multiply(_ALL, inner, d_from_input, cell.input, d_x, rows, gates, PLAIN, nothing)
    for row in range(rows if len(d_source) else 0):
        read, text = reads[step[row]], sequence[row]
        for u in range(0, inputs, LANES):
            value = _masked(load(d_x, row, u), keep, text, u)
            if gradients.add_to_source:
                value += load_upto(d_source, read, column + u, inputs - u)
            store_upto(d_source, read, column + u, inputs - u, value)


@simd_kernel
def backward(
    part: int,
    workers: Workers,
    inner: Workers,
    steps: Steps,
    cell: Cell,
    work: Work,
    pending: Pending,
    d_h: np.ndarray,
    d_c: np.ndarray,
    d_output: np.ndarray,
    tape: np.ndarray,
    gradients: Gradients,
) -> None:
    """Rewind the tape. d_h and d_c go in for the final states and come out for the initial ones."""
    if part == EVERY_PART:
        return fork_join(workers)
    mode = flush_denormals()
    offsets, order, reads, writes, source, _, from_zero = steps
    kind, reverse, w_input, w_state = cell
    d_from_input, d_from_state = work.from_input[part], work.from_state[part]
    tile_d_h, tile_d_c, units, gates = work.h[part], work.c[part], d_h.shape[1], w_state.shape[1] - 1
    waiting_step, waiting_sequence = pending.step[part], pending.sequence[part]
    previous_h = pending.previous_h[part]
    if len(gradients.source) > 1 and not reverse:  # cleared here, so that it lies in this thread's cache
        clear(gradients.source[part])
    first, stop, tape_first, taped = _partition(offsets, order, part, workers[0])
    if taped == tape_first:
        clear(gradients.input[part])
        clear(gradients.state[part])
    waiting, how = _NONE, PLAIN
    for top in range(first + (stop - first - 1) // TILE * TILE, first - 1, -TILE):
        tile = order[top : min(top + TILE, stop)]
        _load_states(d_h, tile, tile_d_h)
        _load_states(d_c, tile, tile_d_c)
        for t in range(offsets[tile[0] + 1] - offsets[tile[0]] - 1, -1, -1):
            rows = _active_rows(offsets, tile, t)
            taped -= rows
            saved = tape[taped : taped + rows]
            for row in range(rows):
                step = _step(offsets, reverse, tile[row], t)
                waiting_step[waiting + row], waiting_sequence[waiting + row] = step, tile[row]
                for u in range(0, units, LANES):
                    store(previous_h[u // LANES], waiting + row, 0, load(saved, row, u))
                if len(d_output):
                    write, upcoming = writes[step], _following(writes, step, 2 * reverse - 1)
                    for u in range(0, units, LANES):
                        incoming = load_upto(d_output, write, reverse * units + u, units - u)
                        store(tile_d_h, row, u, load(tile_d_h, row, u) + incoming)
                        prefetch(d_output, upcoming, reverse * units + u)
                for u in range(0, len(w_input) * LANES, LANES):
                    prefetch(source, reads[step], u)
            if kind == GRU:
                gru_derivative(saved, tile_d_h, d_from_input[waiting:], d_from_state[waiting:])
            elif kind == LSTM:
                lstm_derivative(saved, tile_d_h, tile_d_c, d_from_state[waiting:])
            else:
                rnn_derivative(kind == RNN_RELU, saved, tile_d_h, d_from_state[waiting:])
            if t or not from_zero:
                adding, earlier = ADD_TO_OUT | t % 2 * LAST_PANEL_FIRST, tape[max(taped - rows, 0) : taped]
                multiply(_ALL, inner, d_from_state[waiting:], w_state, tile_d_h, rows, gates, adding, earlier)
            waiting += rows
            if waiting + (len(tile) if t else TILE) > CHUNK or taped == tape_first:
                _accumulate(part, inner, steps, cell, work, pending, gradients, waiting, how)
                waiting, how = _NONE, ADD_TO_OUT
        _store_states(d_h, tile, tile_d_h)
        _store_states(d_c, tile, tile_d_c)
    restore_denormals(mode)
