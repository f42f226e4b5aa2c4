"""A recurrent classifier's forward and backward pass, each as one call.

Threads that train side by side then seldom need the GIL, which takes longer to hand over than a small layer
takes to run. Axes: B texts, D directions, H units, G gates times H, E the embedding, F features, M dense
units and O outputs. All but B and D are whole vectors. An array with no rows stands for "absent".
"""

from typing import NamedTuple

import numpy as np

from textjury.kernels.embedding import number_ids
from textjury.kernels.jit import expanded, inlined, kernel, simd_kernel, subroutine
from textjury.kernels.matmul import ADD_BIAS, ADD_TO_OUT, PLAIN, multiply, pack_into
from textjury.kernels.pooling import pool_into, unpool_into
from textjury.kernels.simd import (
    LANES,
    flush_denormals,
    load,
    reshaped,
    restore_denormals,
    store,
    where_greater,
)
from textjury.kernels.timeloop import CHUNK, Cell, Gradients, Pending, Steps, Work, backward, clear, forward
from textjury.kernels.workers import Workers

# For a literal, Numba would compile a subroutine a second time.
_ZERO, _ONE = np.arange(2)
_NO, _YES = np.array([False, True])
_MULTIPLIERS = tuple(np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64))


class Parameters(NamedTuple):
    """Or their gradients."""

    w_input: np.ndarray  # (D * G, E)
    w_state: np.ndarray  # (D * G, H)
    b_input: np.ndarray  # (D, G)
    b_state: np.ndarray
    w_dense: np.ndarray  # (M, F)
    b_dense: np.ndarray  # (1, M)
    w_output: np.ndarray  # (O, M or F)
    b_output: np.ndarray


class Batch(NamedTuple):
    """Activations, with room for the largest batch. An axis of 2 holds values, then their gradients."""

    serial: Workers
    kind: int  # of cell
    counting: np.ndarray  # (steps,) 0, 1, 2, ...
    offsets: np.ndarray  # (B + 1,)
    reads: np.ndarray  # (steps,) positions in `words`
    words: np.ndarray  # (steps,) the distinct ids
    panels: np.ndarray  # (2, floats) room for any two packed matrices
    input_mask: np.ndarray  # (B, E) dropout factors
    head_mask: np.ndarray  # (B, M or F)
    x: np.ndarray  # (2, words, E)
    features: np.ndarray  # (2, B, F)
    hidden: np.ndarray  # (2, B, M), or the features again
    tape: np.ndarray  # (D, steps, width)
    argmax: np.ndarray  # (B, D * H)
    # Going back, these are overwritten by their gradients.
    projected: np.ndarray  # (words, D * G) W_ih x + b_ih, unless there is an input mask
    states: np.ndarray  # (D * 2, B, H) each direction's h and c
    output: np.ndarray  # (steps, D * H), for pooling
    logits: np.ndarray  # (B, O)


@inlined
def _uniform(counter: int) -> np.floating:
    """SplitMix64: a random number in [0, 1) for each value of a counter."""
    z = np.uint64(counter) * _MULTIPLIERS[0]
    z = (z ^ z >> np.uint64(30)) * _MULTIPLIERS[1]
    z = (z ^ z >> np.uint64(27)) * _MULTIPLIERS[2]
    return np.int32(z >> np.uint64(40)) * np.float32(2**-24)


@subroutine
def _draw(mask: np.ndarray, rate: float, counter: int) -> None:
    flat = reshaped(mask, (mask.size,))
    for i in range(len(flat)):
        flat[i] = (_uniform(counter + i) >= rate) * np.float32(1 / (1 - rate))


@expanded
def _packed(w: np.ndarray, bias: np.ndarray, back: bool, room: np.ndarray, serial: Workers) -> np.ndarray:
    columns, depth = (w.shape[1], len(w) + -len(w) % LANES) if back else w.shape
    panels = reshaped(room, (columns // LANES, depth + 1, LANES))
    pack_into(_ZERO, serial, w, bias, _ONE, back, panels)
    return panels


@subroutine
def _linear(
    x: np.ndarray, w: np.ndarray, b: np.ndarray, y: np.ndarray, room: np.ndarray, serial: Workers
) -> None:
    panels = _packed(w, reshaped(b, (1, len(w))), _NO, room, serial)
    multiply(_ZERO, serial, x, panels, y, len(x), x.shape[1], ADD_BIAS, x[:0])


@subroutine
def _linear_backward(
    x: np.ndarray,
    w: np.ndarray,
    d_y: np.ndarray,
    d_w: np.ndarray,
    d_b: np.ndarray,
    room: np.ndarray,
    serial: Workers,
) -> None:
    """Reads x[0], and writes its gradient to x[1]."""
    multiply(_ZERO, serial, d_y, _packed(w, w[:0], _YES, room, serial), x[1], len(d_y), len(w), PLAIN, w[:0])
    for top in range(0, len(d_y), CHUNK):
        d = d_y[top : top + CHUNK]
        panels = _packed(x[0, top : top + len(d)], w[:0], _YES, room, serial)
        multiply(_ZERO, serial, d.T, panels, d_w, len(w), len(d), ADD_TO_OUT if top else PLAIN, w[:0])
    for u in range(0, d_b.size, LANES):
        total = load(d_y, 0, u)
        for row in range(1, len(d_y)):
            total += load(d_y, row, u)
        store(d_b, 0, u, total)


@inlined
def _cell(batch: Batch, weights: Parameters, d: int, back: bool) -> Cell:
    gates, room, serial = weights.b_state.shape[1], batch.panels, batch.serial
    state = _packed(
        weights.w_state[d * gates : (d + 1) * gates], weights.b_state[d : d + 1], back, room[0], serial
    )
    if len(batch.projected):
        return Cell(batch.kind, d, state[:0], state)
    w_input = weights.w_input[d * gates : (d + 1) * gates]
    return Cell(batch.kind, d, _packed(w_input, weights.b_input[d : d + 1], back, room[1], serial), state)


@inlined
def _steps(batch: Batch, texts: int) -> Steps:
    offsets, source = batch.offsets[: texts + 1], batch.projected if len(batch.projected) else batch.x[0]
    reads, writes = batch.reads[: offsets[texts]], batch.counting[: offsets[texts]]
    return Steps(offsets, batch.counting[:texts], reads, writes, source, batch.input_mask, _YES)


@inlined
def _mask(values: np.ndarray, mask: np.ndarray, relu: bool, activations: np.ndarray) -> None:
    for row in range(len(values)):
        for u in range(0, values.shape[1], LANES):
            kept = load(values, row, u) * load(mask, row, u)
            store(values, row, u, where_greater(load(activations, row, u), 0.0, kept, 0.0) if relu else kept)


@kernel
def forward_pass(
    texts: tuple[np.ndarray, np.ndarray],
    rows: np.ndarray,
    dropout: tuple[int, int, int, float, float, float],
    seen: np.ndarray,
    embedding: np.ndarray,
    weights: Parameters,
    batch: Batch,
    work: Work,
) -> int:
    """Fill `batch.logits` for rows of (ids, offsets), the longest first. Returns the number of distinct ids.

    `dropout` is a seed, the id that is never dropped, the id of a dropped word, and the rates for words,
    for the layer's inputs and for the head. `seen` is zeros, one for each id.
    """
    mode = flush_denormals()
    (ids, starts), (seed, start, unknown, word_rate, input_rate, head_rate) = texts, dropout
    n, step, serial, room, reads = len(rows), 0, batch.serial, batch.panels[0], batch.reads
    for text in range(n):
        for word in ids[starts[rows[text]] : starts[rows[text] + 1]]:
            reads[step] = (
                unknown if word_rate and _uniform(seed + step) < word_rate and word != start else word
            )
            step += 1
        batch.offsets[text + 1] = step
    _draw(batch.input_mask, input_rate, seed + step)
    _draw(batch.head_mask, head_rate, seed + step + batch.input_mask.size)
    x = batch.x[0, : number_ids(reads[:step], seen, batch.words, reads)]
    for row in range(len(x)):
        for u in range(0, x.shape[1], LANES):
            store(x, row, u, load(embedding, batch.words[row], u))
    if len(batch.projected):
        _linear(x, weights.w_input, weights.b_input, batch.projected, room, serial)
    steps, features, units = _steps(batch, n), batch.features[0, :n], weights.w_state.shape[1]
    for d in range(len(batch.tape)):
        h, c = batch.states[2 * d], batch.states[2 * d + 1]
        clear(h)
        clear(c)
        forward(
            _ZERO,
            serial,
            serial,
            steps,
            _cell(batch, weights, d, _NO),
            work,
            h,
            c,
            batch.output,
            batch.tape[d],
        )
        for row in range(n):
            for u in range(0, units, LANES):
                store(features, row, d * units + u, load(h, row, u))
    if len(batch.output):
        pool_into(_ZERO, serial, batch.output, steps.offsets, units, features, batch.argmax)
    hidden, dense = batch.hidden[0, :n], len(weights.w_dense) > 0
    if dense:
        _linear(features, weights.w_dense, weights.b_dense, hidden, room, serial)
    _mask(hidden, batch.head_mask, dense, hidden)
    _linear(hidden, weights.w_output, weights.b_output, batch.logits, room, serial)
    restore_denormals(mode)
    return len(x)


@simd_kernel
def backward_pass(
    n: int, words: int, weights: Parameters, found: Parameters, batch: Batch, work: Work, pending: Pending
) -> None:
    """From the gradient in `batch.logits` to those of the weights, and of the words in `batch.x[1]`."""
    mode = flush_denormals()
    serial, room, dense = batch.serial, batch.panels[0], len(weights.w_dense) > 0
    steps, d_features, units = _steps(batch, n), batch.features[1, :n], weights.w_state.shape[1]
    _linear_backward(
        batch.hidden, weights.w_output, batch.logits[:n], found.w_output, found.b_output, room, serial
    )
    d_hidden, gates, inputs = batch.hidden[1, :n], weights.b_state.shape[1], weights.w_input.shape[1]
    _mask(d_hidden, batch.head_mask, dense, batch.hidden[0])
    if dense:
        _linear_backward(
            batch.features, weights.w_dense, d_hidden, found.w_dense, found.b_dense, room, serial
        )
    if len(batch.output):
        unpool_into(_ZERO, serial, d_features, steps.offsets, units, batch.output, batch.argmax)
    d_source = batch.projected[:words] if len(batch.projected) else batch.x[1, :words]
    clear(d_source)
    for d in range(len(batch.tape)):
        d_h, d_c, d_biases = batch.states[2 * d], batch.states[2 * d + 1], reshaped(work.saved, (1, 2, gates))
        clear(d_h)
        clear(d_c)
        clear(d_biases[0])
        for row in range(0 if len(batch.output) else n):
            for u in range(0, units, LANES):
                store(d_h, row, u, load(d_features, row, d * units + u))
        gradients = Gradients(
            reshaped(d_source, (1, words, d_source.shape[1])),
            _YES,
            reshaped(found.w_input[d * gates :], (1, gates, inputs)),
            reshaped(found.w_state[d * gates :], (1, gates, units)),
            d_biases,
        )
        cell = _cell(batch, weights, d, _YES)
        backward(
            _ZERO,
            serial,
            serial,
            steps,
            cell,
            work,
            pending,
            d_h,
            d_c,
            batch.output,
            batch.tape[d],
            gradients,
        )
        for u in range(0, gates, LANES):
            store(found.b_input, d, u, load(d_biases[0], 0, u))
            store(found.b_state, d, u, load(d_biases[0], 1, u))
    if len(batch.projected):
        _linear_backward(batch.x, weights.w_input, d_source, found.w_input, found.b_input[:0], room, serial)
    restore_denormals(mode)
