"""A linear model's scores on n-grams, from UTF-8 bytes in one compiled call.

It gives what `tokenise`, `Features.count`, `weigh` and a product would, without their intermediate arrays.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numba import typeof

from textjury.frames import as_texts
from textjury.kernels.jit import brief_kernel, inlined, internal_kernel, kernel
from textjury.kernels.lanes import line_aligned
from textjury.kernels.simd import LANES, broadcast, load, load_upto, prefetch, reshaped, store, store_upto
from textjury.kernels.threads import parallel_map, share_rows
from textjury.text import characters
from textjury.text.characters import CASED, IGNORES_CASE, KIND, SPACE
from textjury.text.counts import SparseRows
from textjury.text.features import Features, code_points, encode_characters
from textjury.text.ngrams import find_grams
from textjury.text.ragged import offsets_of
from textjury.text.tokens import continues, decode, normal_bytes, normalised, text_buffers, tokenise
from textjury.text.vocabulary import START
from textjury.text.weighting import LOG_COUNTS, MOST_COUNT

_DENSE_FROM = 0.2  # share of the outputs from which a feature's weights are quicker added as vectors
_NARROW = 8  # outputs up to which all features have a dense row, of the next power of two
_SHORT = 2_000  # bytes of a text that is scored without releasing the GIL
_LEAST_BYTES, _MOST_BYTES = 5_000, 2**21  # for one thread at a time
_ODD = np.uint64(0x9E3779B97F4A7C15)
_SIGMA, _FINAL_SIGMA, _DOTTED_I, _DOT_ABOVE = 0x3A3, 0x3C2, 0x130, 0x307


class Scorer:
    def __init__(
        self, features: Features, scales: np.ndarray, weights: SparseRows, biases: np.ndarray
    ) -> None:
        """`scales` and `weights` have a row for each feature."""
        self._scales, self._outputs = scales[None], len(biases)
        outputs = self._outputs
        narrow = outputs <= _NARROW
        self._padded = 1 << (outputs - 1).bit_length() if narrow else -(-outputs // LANES) * LANES
        is_dense = np.diff(weights.offsets) >= (0 if narrow else _DENSE_FROM * self._padded)
        places = np.where(is_dense, is_dense.cumsum(dtype=np.int32) - 1, -1)
        dense = line_aligned(int(is_dense.sum()) * self._padded, np.zeros).reshape(-1, self._padded)
        _fill_dense(*weights, places, dense)

        words, ngrams = features.symbols.vocabulary.words, features.ngrams
        slots = np.zeros((2 * len(words), 2), np.uint64)
        _fill_words(code_points(" ".join([*words, ""])), slots)
        spelled, offsets = features.character_grams(words)
        counted = scales[spelled[: offsets[-1]]] > 0
        spelled, offsets = spelled[: offsets[-1]][counted], offsets_of(counted)[offsets]
        self._layers = len(ngrams.ends) + 1
        self._model = (
            *(characters.table, characters.lower, slots, spelled, offsets),
            *(features.symbols.alphabet, ngrams.table, ngrams.ends, features.word_order),
            *(places, dense, *weights, biases),
        )
        self._short = (*self._model, self._scales, *self._work_space(_SHORT))

    def _work_space(self, longest: int) -> tuple[np.ndarray, ...]:
        features = self._scales.shape[1]
        return (
            np.empty((self._layers + 2) * (3 * longest + 2) + features + 1, np.int32),
            np.zeros(features, np.uint16),
            np.zeros((1, self._padded), np.float32),
        )

    @cached_property
    def _score_short(self) -> Any:
        """Bound to its argument types, since finding those would take longer than scoring a short text."""
        arguments = normal_bytes(""), np.empty((1, 1), np.float32), self._short
        return _score_short.compile(tuple(map(typeof, arguments)))

    def scores(self, texts: Sequence[str] | pa.Array, scales: np.ndarray | None = None) -> np.ndarray:
        """(texts, outputs). With (variants, features) `scales`, each variant's outputs follow the last's."""
        alone = scales is None and type(texts) is list and len(texts) == 1 and type(texts[0]) is str
        if alone and len(texts[0]) <= _SHORT and len(content := normal_bytes(texts[0])) <= _SHORT:
            out = np.empty((1, self._outputs), np.float32)
            self._score_short(content, out, self._short)  # the GIL guards their shared work space
            return out
        scales = self._scales if scales is None else scales
        data, offsets = text_buffers(as_texts(texts))
        out = np.empty((len(offsets) - 1, len(scales) * self._outputs), np.float32)

        def score(cut: tuple[int, int]) -> None:
            piece, bounds = normalised(data, offsets[cut[0] : cut[1] + 1])
            work = self._work_space(int(np.diff(bounds).max(initial=0)))
            _score_rows(piece, bounds, out[cut[0] : cut[1]], (*self._model, scales, *work))

        parallel_map(score, share_rows(offsets, _LEAST_BYTES, _MOST_BYTES))
        return out


def compile_scorer() -> None:
    """A task for `precompile`: score two texts with a model of zeros."""
    texts = ["a", "b"]
    features, _ = Features.fit(tokenise(texts), word_order=2, character_order=2, min_count=1)
    feature_count = len(features.ngrams)
    weights = SparseRows(
        np.zeros(feature_count + 1, np.int64), np.empty(0, np.uint16), np.empty(0, np.float32)
    )
    Scorer(features, np.zeros(feature_count, np.float32), weights, np.zeros(1, np.float32)).scores(texts)


@brief_kernel
def _score_short(text: np.ndarray, out: np.ndarray, model: tuple[Any, ...]) -> None:
    _score(text, out[0], *model)


@kernel
def _score_rows(data: np.ndarray, offsets: np.ndarray, out: np.ndarray, model: tuple[Any, ...]) -> None:
    for row in range(len(out)):
        _score(data[offsets[row] : offsets[row + 1]], out[row], *model)


@internal_kernel
def _score(
    text: np.ndarray,
    out: np.ndarray,
    table: np.ndarray,
    lower: np.ndarray,
    slots: np.ndarray,
    spelled: np.ndarray,
    spelled_offsets: np.ndarray,
    alphabet: np.ndarray,
    pairs: np.ndarray,
    ends: np.ndarray,
    word_order: int,
    places: np.ndarray,
    dense: np.ndarray,
    weight_offsets: np.ndarray,
    outputs: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
    scales: np.ndarray,
    work: np.ndarray,
    counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`counts` and `sums` are zero before and after."""
    vocabulary, room = len(spelled_offsets) - 1, 3 * len(text) + 2
    symbols, layers = vocabulary + len(alphabet), len(ends) + 1
    points, bounds = work[:room], work[room : 2 * room]
    grams, columns = work[2 * room : (2 + layers) * room], work[(2 + layers) * room :]
    words, unknown = _read_words(text, table, lower, slots, grams, points)
    for word in grams[1 : words if len(alphabet) else 1]:  # so that their cache misses overlap
        for line in range(0, 2 * LANES, LANES):
            prefetch(spelled[None, :], 0, spelled_offsets[max(word, 0)] + line)
    find_grams(pairs, symbols, ends, reshaped(grams, (word_order, words)))
    of_words = found = _count(grams[: word_order * words], counts, columns, np.int64(0))
    if len(alphabet):
        for word in grams[1:words]:
            if word >= 0:
                found = _count(
                    spelled[spelled_offsets[word] : spelled_offsets[word + 1]], counts, columns, found
                )
        bounds[0] = 0
        letters = encode_characters(points[:unknown], alphabet, vocabulary, grams, bounds)
        find_grams(pairs, symbols, ends, reshaped(grams, (layers, letters)))
        starts = counts[START]
        found = _count(grams[: layers * letters], counts, columns, found)
        counts[START] = starts  # it opens a word, but is no character n-gram

    for variant in range(len(scales)):
        logits = out[variant * len(biases) :][: len(biases)]
        for output in range(len(logits)):
            logits[output] = biases[output]
        for kind in range(1 + (len(alphabet) > 0)):  # each has an equal share of the row's unit length
            own = columns[of_words:found] if kind else columns[:of_words]
            squares = _add_weights(
                own, counts, scales[variant], places, dense, weight_offsets, outputs, weights, sums
            )
            factor, total = np.float32(1 / np.sqrt((1 + (len(alphabet) > 0)) * squares + 1e-12)), sums[0]
            for output in range(len(logits)):
                logits[output] += factor * total[output]
                total[output] = 0
    for column in columns[:found]:
        counts[np.uint32(column)] = 0


@inlined
def _hashed(key: np.uint64, point: int) -> np.uint64:
    return (key ^ key >> np.uint64(29)) * _ODD + np.uint64(point)


@inlined
def _slot(slots: np.ndarray, key: np.uint64) -> np.uint64:
    """Where a word's (64-bit hash, id + 1) is, or the empty slot where it belongs."""
    slot = (key * _ODD >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32)
    while slots[slot, 1] and slots[slot, 0] != key:
        slot = slot + np.uint64(1) if slot + np.uint64(1) < np.uint64(len(slots)) else np.uint64(0)
    return slot


@kernel
def _fill_words(points: np.ndarray, slots: np.ndarray) -> None:
    key, words = np.uint64(0), 0
    for point in points:
        if point == 32:
            words, slot = words + 1, _slot(slots, key)
            slots[slot, 0], slots[slot, 1], key = key, words, np.uint64(0)
        else:
            key = _hashed(key, point)


@internal_kernel
def _read_words(
    text: np.ndarray,
    table: np.ndarray,
    lower: np.ndarray,
    slots: np.ndarray,
    ids: np.ndarray,
    points: np.ndarray,
) -> tuple[int, int]:
    """Write START and each word's id, or -1. `points` gets the unknown words, each followed by a space.

    Returns the length of both.
    """
    ids[0] = START
    at = np.int64(0)  # for a literal, `decode` would be compiled a second time
    words, unknown = 1, 0
    while at < len(text):
        code_point, length = decode(text, at)
        opening = table[np.uint64(code_point)] & KIND
        if opening == SPACE:
            at += length
            continue
        first, end, key, special = at, unknown, np.uint64(0), False
        while True:
            point = points[np.uint64(end)] = lower[np.uint64(code_point)]
            key, end, at = _hashed(key, point), end + 1, at + length
            if length > 1:
                special |= code_point in (_SIGMA, _DOTTED_I)
            if at >= len(text):
                break
            code_point, length = decode(text, at)
            if not continues(opening, table[np.uint64(code_point)] & KIND):
                break
        if special:
            end, key = (
                unknown + _lower_in_context(text[first:at], table, lower, points[unknown:]),
                np.uint64(0),
            )
            for point in points[unknown:end]:
                key = _hashed(key, point)
        ids[np.uint64(words)] = word = np.int64(slots[_slot(slots, key), 1]) - 1
        words += 1
        if word < 0:
            points[end], unknown = 32, end + 1
    return words, unknown


@internal_kernel
def _lower_in_context(word: np.ndarray, table: np.ndarray, lower: np.ndarray, points: np.ndarray) -> int:
    """As `str.lower`, where a dotted capital I becomes two characters and a sigma may be final."""
    at = np.int64(0)
    written, after_cased, final = 0, False, -1
    while at < len(word):
        code_point, length = decode(word, at)
        points[written] = lower[code_point]
        if not table[code_point] & IGNORES_CASE:
            cased = table[code_point] & CASED > 0
            if final >= 0 and not cased:
                points[final] = _FINAL_SIGMA
            final, after_cased = written if code_point == _SIGMA and after_cased else -1, cased
        points[written + 1] = _DOT_ABOVE
        at, written = at + length, written + 1 + (code_point == _DOTTED_I)
    if final >= 0:
        points[final] = _FINAL_SIGMA
    return written


@inlined
def _count(grams: np.ndarray, counts: np.ndarray, columns: np.ndarray, found: int) -> int:
    """Count the known n-grams. New ones join the `found` in `columns`; returns their number."""
    for gram in grams:
        if gram >= 0:
            count, columns[np.uint64(found)] = counts[np.uint32(gram)], gram
            counts[np.uint32(gram)] = count + (count < MOST_COUNT)
            found += count == 0
    return found


@inlined
def _add_weights(
    columns: np.ndarray,
    counts: np.ndarray,
    scales: np.ndarray,
    places: np.ndarray,
    dense: np.ndarray,
    weight_offsets: np.ndarray,
    outputs: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> float:
    """sums += x @ weights for a row x that is not yet normalised, whose sum of squares is returned.

    A feature's weights are row `places[feature]` of `dense`, unless that is -1.
    """
    squares = total = 0.0
    if sums.shape[1] == 1:
        for column in columns:
            value = LOG_COUNTS[np.uint32(counts[np.uint32(column)] - 1)] * scales[np.uint32(column)]
            squares, total = squares + value * value, total + value * dense[np.uint32(column), 0]
        sums[0, 0] = total
        return squares
    if sums.shape[1] <= _NARROW:
        totals = broadcast(0.0)
        for column in columns:
            value = LOG_COUNTS[np.uint32(counts[np.uint32(column)] - 1)] * scales[np.uint32(column)]
            squares += value * value
            totals += load_upto(dense, np.uint32(column), 0, sums.shape[1]) * value
        store_upto(sums, 0, 0, sums.shape[1], totals)
        return squares
    for column in columns:  # so that their cache misses overlap
        place = places[np.uint32(column)]
        if place >= 0:
            prefetch(dense, place, 0)
        else:
            prefetch(outputs[None, :], 0, weight_offsets[np.uint32(column)])
            prefetch(weights[None, :], 0, weight_offsets[np.uint32(column)])
    for signed in columns:
        column = np.uint64(signed)
        value, place = LOG_COUNTS[np.uint32(counts[column] - 1)] * scales[column], places[column]
        squares += value * value
        if place >= 0:
            for first in range(0, sums.shape[1], LANES):
                store(sums, 0, first, load(sums, 0, first) + load(dense, place, first) * value)
            continue
        for at in range(np.uint64(weight_offsets[column]), np.uint64(weight_offsets[column + np.uint64(1)])):
            sums[0, outputs[at]] += value * weights[at]
    return squares


@kernel
def _fill_dense(
    offsets: np.ndarray, outputs: np.ndarray, weights: np.ndarray, places: np.ndarray, dense: np.ndarray
) -> None:
    for feature in range(len(places)):
        for at in range(offsets[feature], offsets[feature + 1] if places[feature] >= 0 else 0):
            dense[places[feature], outputs[at]] = weights[at]
