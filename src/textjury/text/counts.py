"""Bags of ids as sparse rows, and linear models' scores on them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from textjury.kernels.jit import inlined, kernel
from textjury.kernels.spool import Spool, page_out
from textjury.text.ragged import Ragged, offsets_of

_SLOTS_AN_ID = 8
_ROWS_AT_ONCE = 1_000
_NO_IDS = np.empty(0, np.int32)


class SparseRows(NamedTuple):
    offsets: np.ndarray  # (rows + 1,) int64
    columns: np.ndarray  # (entries,) int32
    values: np.ndarray  # (entries,) float32, or uint16 for counts

    @classmethod
    def join(cls, parts: Iterable[SparseRows]) -> SparseRows:
        lengths, columns, values = [], Spool(), Spool()
        for part in parts:
            lengths.append(np.diff(part.offsets))
            columns.append(part.columns)
            values.append(part.values)
        return cls(offsets_of(np.concatenate(lengths)), columns.array(), values.array())

    @classmethod
    def from_dense(cls, x: np.ndarray) -> SparseRows:
        rows, width = x.shape
        return cls(np.arange(rows + 1) * width, np.tile(np.arange(width, dtype=np.int32), rows), x.ravel())

    def take(self, rows: np.ndarray) -> SparseRows:
        """The given rows of a matrix of counts."""

        def part(first: int) -> SparseRows:
            some = rows[first : first + _ROWS_AT_ONCE]
            columns, values = (Ragged(each, self.offsets).take(some) for each in self[1:])
            page_out()
            return SparseRows(columns.offsets, columns.ids, values.ids.astype(self.values.dtype))

        return self.join(map(part, range(0, max(len(rows), 1), _ROWS_AT_ONCE)))

    def to_scipy(self, width: int) -> Any:
        from scipy.sparse import csr_array

        return csr_array((self.values, self.columns, self.offsets), shape=(len(self.offsets) - 1, width))

    def column_squares(self, rows: np.ndarray, width: int) -> np.ndarray:
        """(width,) sums over the given rows."""
        squares = np.zeros(width, np.float32)
        _add_squares(*self, rows, squares)
        return squares

    def dot_rows(self, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """(rows,) the given rows' products with a vector."""
        products = np.zeros(len(rows))
        _add_row_products(*self, rows, vector, products)
        return products

    def dot(self, weights: np.ndarray) -> np.ndarray:
        """(columns, outputs) float32 -> (rows, outputs)"""
        out = np.zeros((len(self.offsets) - 1, weights.shape[1]), np.float32)
        add_product(*self, weights, out)
        return out


def count_ids(
    ids: np.ndarray,
    starts: np.ndarray,
    width: int,
    by_token: tuple[np.ndarray, ...] | None = None,
    dtype: type = np.uint16,
) -> SparseRows:
    """How often each row holds each id below `width`, in order of first sight. Negative ids are not counted.

    Row r is ids[:, starts[r] : starts[r + 1]]. `by_token` holds two Raggeds: each row's tokens, and
    the character n-grams of each token. A count saturates at the maximum of `dtype`.
    """
    offsets = np.zeros(len(starts), np.int64)
    by_token = by_token or (_NO_IDS, offsets.copy(), _NO_IDS, offsets[:1].copy())
    most = len(ids) * int(starts[-1] - starts[0]) + total_length(by_token[0], by_token[3])
    columns, values = np.empty(most, np.int32), np.empty(most, np.dtype(dtype))
    count_rows(ids, starts, *by_token, np.zeros(slots_for(most, width), np.int64), offsets, columns, values)
    return SparseRows(offsets, columns[: offsets[-1]], values[: offsets[-1]])


def slots_for(ids: int, width: int) -> int:
    return 1 << min(_SLOTS_AN_ID * ids, 2 * width).bit_length()  # only a row's worth is touched


@kernel
def total_length(rows: np.ndarray, offsets: np.ndarray) -> int:
    total = 0
    for row in rows[: len(rows) if offsets[-1] else 0]:
        total += offsets[row + 1] - offsets[row]
    return total


@inlined
def _count(
    ids: np.ndarray, slots: np.ndarray, first: int, entries: int, columns: np.ndarray, values: np.ndarray
) -> int:
    """Add ids to the row whose entries run from `first` to `entries`, and return its new end."""
    mask = np.uint64(len(slots) - 1)
    for column in ids:
        if column < 0:
            continue
        slot = np.uint64(column * 0x9E3779B1 >> 15) & mask
        held = slots[slot]
        while held > first and columns[np.uint64(held - 1)] != column:
            slot = (slot + np.uint64(1)) & mask
            held = slots[slot]
        if held > first:
            count = values[np.uint64(held - 1)]
            values[np.uint64(held - 1)] += 1
            values[np.uint64(held - 1)] = max(values[np.uint64(held - 1)], count)  # no wrapping round
        else:
            columns[np.uint64(entries)], values[np.uint64(entries)] = column, 1
            entries += 1
            slots[slot] = entries
    return entries


@kernel
def count_rows(
    ids: np.ndarray,
    starts: np.ndarray,
    tokens: np.ndarray,
    token_offsets: np.ndarray,
    char_grams: np.ndarray,
    char_grams_offsets: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """`slots` is a hash table of entry + 1. Earlier rows' entries count as empty, so it is never cleared."""
    entries = np.int64(0)  # a plain 0 would have _count compiled once more, for that literal
    for row in range(len(starts) - 1):
        text = tokens[token_offsets[row] : token_offsets[row + 1]]
        most = len(ids) * (starts[row + 1] - starts[row]) + total_length(text, char_grams_offsets)
        first, size = entries, 1
        while size < min(_SLOTS_AN_ID * most, len(slots)):
            size *= 2
        for layer in range(len(ids)):
            own = ids[layer, starts[row] : starts[row + 1]]
            entries = _count(own, slots[:size], first, entries, columns, values)
        for token in text[: len(text) if char_grams_offsets[-1] else 0]:
            own = char_grams[char_grams_offsets[token] : char_grams_offsets[token + 1]]
            entries = _count(own, slots[:size], first, entries, columns, values)
        offsets[row + 1] = entries


@kernel
def add_product(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        entries, sums = range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])), out[row]
        if len(sums) == 1:  # kept in a register
            total = np.float32(0)
            for entry in entries:
                total += values[entry] * weights[np.uint32(columns[entry]), 0]
            sums[0] = total
            continue
        for entry in entries:
            value, addends = values[entry], weights[np.uint32(columns[entry])]
            for output in range(len(sums)):
                sums[output] += value * addends[output]


@kernel
def _add_squares(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, rows: np.ndarray, squares: np.ndarray
) -> None:
    for row in rows:
        for entry in range(offsets[row], offsets[row + 1]):
            squares[columns[entry]] += values[entry] ** 2


@kernel
def _add_row_products(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    vector: np.ndarray,
    products: np.ndarray,
) -> None:
    for place, row in enumerate(rows):
        for entry in range(offsets[row], offsets[row + 1]):
            products[place] += values[entry] * vector[columns[entry]]
