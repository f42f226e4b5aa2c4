"""The forward pass of a BERT-style encoder, over texts that lie end to end with no padding.

A row is a token. Before each linear layer a row is multiplied by the layer's `smoothing`, rotated by Hadamard
transforms, which spread its outliers, and rounded with a scale of its own. The weights hold the inverse.
No sum runs across texts and each has a fixed order, so neither batch nor threads change a text's result.
"""

from typing import Any, NamedTuple

import numpy as np

from textjury.kernels.jit import inlined, simd_kernel, subroutine
from textjury.kernels.simd import (
    LANES,
    REGISTERS,
    broadcast,
    element,
    largest,
    load,
    store,
    store_upto,
    transpose,
    where_greater,
)
from textjury.kernels.tasks import Worker, claim, claimed
from textjury.kernels.tiles import (
    BLOCK,
    GROUP,
    LEVELS,
    ROUNDING,
    SHORT_SUMS,
    ZERO_POINT,
    absolute,
    float_tile,
    hadamard,
    integer_difference,
    integer_tile,
    ldexp,
    store_activations,
    sum_lanes,
)

MEAN, MAX, CLS, LAST = range(4)
QKV, OUTPUT, UP, DOWN, LINEARS = range(5)  # the linear layers in an encoder layer, and their number
PANEL = 4 * LANES if REGISTERS == 32 else LANES  # outputs whose weights are stored together
QUERIES = 2 * LANES if REGISTERS == 32 else LANES  # that attend together, one a lane
BATCH_ROWS = 96  # their activations stay in the cache while a layer's weights go by
_ROWS, _KEYS = {32: (6, 8), 8: (6, 4), 4: (2, 2)}[REGISTERS]  # in a tile of a linear layer, and of attention
if SHORT_SUMS:  # they need more registers for weights
    _ROWS = 4 if REGISTERS == 32 else 3

_product, _short_product = integer_tile(_ROWS, PANEL), integer_tile(2, PANEL)
_scores, _few_scores = float_tile(_KEYS, QUERIES), float_tile(_KEYS, LANES)
_mix, _few_mix = float_tile(_KEYS, QUERIES, transposed=True), float_tile(_KEYS, LANES, transposed=True)


class Linears(NamedTuple):
    """Four linear layers for each encoder layer, end to end: query-key-value, output, up and down."""

    starts: np.ndarray  # (linears + 1, 3): where each begins in panels, columns and smoothing
    panels: np.ndarray  # (sum of outputs / PANEL * inputs / GROUP, PANEL), GROUP weights in an item
    columns: np.ndarray  # (3, sum of outputs): scale, bias, and the int32 sum that a row of zeros gives
    smoothing: np.ndarray  # (1, sum of inputs)


class Model(NamedTuple):
    words: np.ndarray  # (vocabulary, width) int8
    word_scales: np.ndarray  # (vocabulary,)
    positions: np.ndarray  # (positions, width)
    padding_id: int  # its position is its id, and the other tokens count on from it; -1 to count from 0
    norms: np.ndarray  # (layer norms, 2, width): the weight and the bias of each
    epsilon: float
    heads: int
    relative_bias: np.ndarray  # (heads or 0, offsets), by query - key from the middle


class Request(NamedTuple):
    """The outputs that are wanted of each text."""

    layers: np.ndarray  # (outputs,), where 0 is the embeddings
    poolings: np.ndarray  # (outputs,)
    weights: np.ndarray  # (outputs, positions)
    depth: int  # the highest of the layers


class Work(NamedTuple):
    """Buffers, whose rows are padded with zeros to whole blocks."""

    states: np.ndarray  # (tokens, width)
    qkv: np.ndarray  # (tokens + QUERIES, 3 * width)
    context: np.ndarray  # (tokens, width)
    update: np.ndarray  # (BATCH_ROWS, width)
    hidden: np.ndarray  # (BATCH_ROWS, intermediate)
    activations: np.ndarray  # (BATCH_ROWS, inputs / GROUP) int32
    scales: np.ndarray  # (1, BATCH_ROWS)


class Scratch(NamedTuple):
    """One thread's own buffers."""

    row: np.ndarray  # (1, inputs)
    sums: np.ndarray  # (_ROWS, PANEL)
    square: np.ndarray  # (LANES, LANES)
    head: np.ndarray  # (head size, QUERIES)
    scores: np.ndarray  # (keys, QUERIES)


@inlined
def _gelu(x: Any) -> Any:
    """relu(x) - |x| Phi(-|x|), with the eighth root of Phi fitted by a cubic. Within 2e-4."""
    t = absolute(x)
    t = where_greater(t, 5.0, 5.0, t)
    root = 0.91621267 + t * (-0.08665347 + t * (-0.04056038 + t * 0.00534888))
    root *= root
    root *= root
    return where_greater(0.0, x, 0.0, x) - t * (root * root)


@inlined
def _exp2(x: Any) -> Any:
    """For x <= 0, within 1e-4 of the value. The floor keeps later products clear of denormals."""
    x = where_greater(-60.0, x, -60.0, x)
    whole = x + ROUNDING
    f = x - (whole - ROUNDING)
    return ldexp(0.99992793 + f * (0.69326107 + f * (0.2426136 + f * 0.05517261)), whole)


@simd_kernel
def rotate(rows: np.ndarray) -> None:
    """Multiply each block of each row by the Hadamard matrix, whose square is BLOCK times the identity."""
    for row in range(len(rows)):
        for j in range(0, rows.shape[1], BLOCK):
            hadamard(rows, row, j)


@subroutine
def _quantise(
    worker: Worker,
    x: np.ndarray,
    gelu: bool,
    smoothing: np.ndarray,
    residual: bool,
    work: Work,
    rotated: np.ndarray,
) -> None:
    """Round each row of x, or what a first rounding left of it, into the activations and their scales."""
    inputs = smoothing.shape[1]
    while claim(worker, len(x)):
        for row in claimed(worker):
            peak = broadcast(1e-20)
            for block in range(0, inputs, BLOCK):
                for j in range(block, block + BLOCK, LANES):
                    value = load(x, row, j)
                    store(rotated, 0, j, (_gelu(value) if gelu else value) * load(smoothing, 0, j))
            for block in range(0, inputs, BLOCK):
                found = hadamard(rotated, 0, block)
                peak = where_greater(found, peak, found, peak)
            scale = largest(peak) / np.float32(LEVELS)
            work.scales[0, row], inverse = scale / (2 * LEVELS) if residual else scale, np.float32(1) / scale
            for j in range(0, inputs, LANES):
                value = load(rotated, 0, j)
                rounded = value * inverse + (ROUNDING + ZERO_POINT)
                if residual:
                    left = value * inverse - (rounded - (ROUNDING + ZERO_POINT))
                    rounded = left * (2 * LEVELS) + (ROUNDING + ZERO_POINT)
                store_activations(work.activations, row, j // GROUP, rounded)


@subroutine
def _linear(
    worker: Worker,
    linears: Linears,
    index: int,
    x: np.ndarray,
    out: np.ndarray,
    passes: int,
    work: Work,
    scratch: Scratch,
) -> None:
    """out = linear(x), for at most BATCH_ROWS rows. A second pass adds the product of the rounding error."""
    starts, panels, columns = linears.starts, linears.panels, linears.columns
    activations, sums, rows = work.activations, scratch.sums, len(x)
    smoothing = linears.smoothing[:, starts[index, 2] : starts[index + 1, 2]]
    first_column, depth = starts[index, 1], smoothing.shape[1] // GROUP
    for turn in range(passes):
        residual = SHORT_SUMS and turn > 0
        _quantise(worker, x, index % LINEARS == DOWN, smoothing, residual, work, scratch.row)
        while claim(worker, (starts[index + 1, 1] - first_column) // PANEL):
            for panel in claimed(worker):
                line, row = starts[index, 0] + panel * depth, 0
                while row < rows:
                    if rows - row >= max(3, _ROWS - 1):
                        _product(activations, row, 0, panels, line, depth, sums, 0)
                        count = min(_ROWS, rows - row)
                    else:
                        _short_product(activations, row, 0, panels, line, depth, sums, 0)
                        count = min(2, rows - row)
                    for r in range(count):
                        scale = element(work.scales, 0, row + r)
                        for lane in range(0, PANEL, LANES):
                            j = panel * PANEL + lane
                            value = integer_difference(
                                load(sums, r, lane), load(columns, 2, first_column + j)
                            )
                            base = load(out, row + r, j) if residual else load(columns, 1, first_column + j)
                            store(out, row + r, j, value * scale * load(columns, 0, first_column + j) + base)
                    row += count


@subroutine
def _add_and_normalise(
    worker: Worker, x: np.ndarray, update: np.ndarray, norm: np.ndarray, width: int, epsilon: float
) -> None:
    """x = layer_norm(x + update)"""
    while claim(worker, len(x)):
        for row in claimed(worker):
            total = squares = broadcast(0.0)
            for j in range(0, width, LANES):
                value = load(x, row, j) + load(update, row, j)
                store(x, row, j, value)
                total += value
                squares += value * value
            mean = sum_lanes(total) / width
            inverse = 1 / np.sqrt(abs(sum_lanes(squares) / width - mean * mean) + epsilon)
            for j in range(0, width, LANES):
                store(x, row, j, (load(x, row, j) - mean) * inverse * load(norm, 0, j) + load(norm, 1, j))


@subroutine
def _attend(
    qkv: np.ndarray,
    context: np.ndarray,
    width: int,
    size: int,
    head: int,
    first: int,
    bias: np.ndarray,
    square: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
) -> None:
    """One head, for QUERIES tokens of one text from `first`. A query has a lane, so softmax needs no mask.

    The queries already include log2(e) / sqrt(size). Spare lanes work on whatever follows the text.
    """
    keys, start = len(context), head * size
    queries = min(QUERIES, keys - first)
    for lane in range(0, queries, LANES):
        for d in range(0, size, LANES):
            for i in range(LANES):
                store(square, i, 0, load(qkv, first + lane + i, start + d))
            transpose(square, 0)
            for i in range(LANES):
                store(columns, d + i, lane, load(square, i, 0))
    for key in range(0, keys, _KEYS):
        if QUERIES > LANES and queries > LANES:
            _scores(qkv, key, width + start, columns, 0, size, scores, key)
        else:
            _few_scores(qkv, key, width + start, columns, 0, size, scores, key)
    for lane in range(0, queries, LANES):
        if len(bias):
            middle = bias.shape[1] // 2 + first + lane
            for key in range(keys):
                store(scores, key, lane, load(scores, key, lane) + load(bias, head, middle - key))
        peak, total = load(scores, 0, lane), broadcast(0.0)
        for key in range(keys):
            score = load(scores, key, lane)
            peak = where_greater(score, peak, score, peak)
        for key in range(keys):
            weight = _exp2(load(scores, key, lane) - peak)
            store(scores, key, lane, weight)
            total += weight
        store(scores, keys, lane, 1.0 / total)
    for d in range(0, size, _KEYS):
        if QUERIES > LANES and queries > LANES:
            _mix(qkv, 0, 2 * width + start + d, scores, 0, keys, columns, d)
        else:
            _few_mix(qkv, 0, 2 * width + start + d, scores, 0, keys, columns, d)
    for lane in range(0, queries, LANES):
        for d in range(0, size, LANES):
            for i in range(LANES):
                store(square, i, 0, load(columns, d + i, lane) * load(scores, keys, lane))
            transpose(square, 0)
            for i in range(min(LANES, queries - lane)):
                store_upto(context, first + lane + i, start + d, size - d, load(square, i, 0))


@subroutine
def _pool(x: np.ndarray, pooling: int, weights: np.ndarray, out: np.ndarray, at: int) -> None:
    """out[at] from the rows of one text. The mean is weighted by position."""
    total = 1e-30
    for row in range(len(x)):
        total += weights[row]
    for j in range(0, out.shape[1], LANES):
        if pooling == MEAN:
            value = broadcast(0.0)
            for row in range(len(x)):
                value += load(x, row, j) * weights[row]
            value = value / total
        else:
            value = load(x, len(x) - 1 if pooling == LAST else 0, j)
            for row in range(len(x) if pooling == MAX else 0):
                value = where_greater(value, load(x, row, j), value, load(x, row, j))
        store_upto(out, at, j, out.shape[1] - j, value)


@simd_kernel
def forward(
    worker: Worker,
    model: Model,
    linears: Linears,
    work: Work,
    scratch: Scratch,
    request: Request,
    ids: np.ndarray,
    offsets: np.ndarray,
    passes: int,
    out: np.ndarray,
) -> None:
    """Write the vectors of each text that is not empty to out, (texts * outputs, width)."""
    layers, poolings, weights, depth = request
    states, qkv, context, update, hidden = work.states, work.qkv, work.context, work.update, work.hidden
    square, columns, scores = scratch.square, scratch.head, scratch.scores
    words, word_scales, positions, padding_id, norms, epsilon, heads, bias = model
    texts, tokens, width = len(offsets) - 1, len(ids), out.shape[1]

    while claim(worker, texts):
        for text in claimed(worker):
            count = padding_id
            for row in range(offsets[text], offsets[text + 1]):
                word = ids[row]
                count += word != padding_id
                position, scale = padding_id if word == padding_id else count, word_scales[word]
                state = states[row]
                for j in range(width):
                    state[j] = np.float32(element(words, word, j)) * scale
                for j in range(0, width, LANES):
                    store(context, row, j, load(positions, position, j))
    _add_and_normalise(worker, states[:tokens], context, norms[0], width, epsilon)

    for layer in range(depth + 1):
        for slot in range(len(layers)):
            while layers[slot] == layer and claim(worker, texts):
                for text in claimed(worker):
                    if offsets[text] < offsets[text + 1]:
                        x = states[offsets[text] : offsets[text + 1]]
                        _pool(x, poolings[slot], weights[slot], out, text * len(layers) + slot)
        if layer == depth:
            break
        index, norm = LINEARS * layer, 1 + 2 * layer
        for first in range(0, tokens, BATCH_ROWS):
            x = states[first : min(tokens, first + BATCH_ROWS)]
            _linear(worker, linears, index + QKV, x, qkv[first:], passes, work, scratch)
        for text in range(texts):
            first, stop = offsets[text], offsets[text + 1]
            groups = (stop - first + QUERIES - 1) // QUERIES
            rows, mixed = qkv[first:], context[first:stop]
            while claim(worker, heads * groups):
                for task in claimed(worker):
                    head, query = task // groups, task % groups * QUERIES
                    _attend(rows, mixed, width, width // heads, head, query, bias, square, columns, scores)
        for first in range(0, tokens, BATCH_ROWS):
            stop = min(tokens, first + BATCH_ROWS)
            x = states[first:stop]
            _linear(worker, linears, index + OUTPUT, context[first:stop], update, passes, work, scratch)
            _add_and_normalise(worker, x, update, norms[norm], width, epsilon)
            _linear(worker, linears, index + UP, x, hidden, passes, work, scratch)
            _linear(worker, linears, index + DOWN, hidden[: len(x)], update, passes, work, scratch)
            _add_and_normalise(worker, x, update, norms[norm + 1], width, epsilon)
