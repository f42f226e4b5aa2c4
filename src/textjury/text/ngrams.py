"""An exact dictionary of n-grams over rows of symbols, be they words or characters.

An n-gram is a pair: the (n - 1)-gram before its last symbol, and that symbol. Symbols keep their own ids and
pairs are numbered after them. Rows are kept apart by opening each with a symbol that may end no n-gram.
A negative symbol is part of none.
"""

import functools

import numpy as np

from textjury.kernels.jit import inlined, kernel
from textjury.kernels.simd import prefetch
from textjury.kernels.threads import parallel_map

_PREFETCH_DISTANCE = 16  # places between prefetching a slot and reading it
_NONE = -1
_PLACES_AT_ONCE = 2**16
_SHARDED_FROM = 2**20  # places


class Ngrams:
    def __init__(self, symbols: int, pairs: np.ndarray, ends: np.ndarray) -> None:
        """`pairs` is (n-grams, 2). For each n from 2, `ends` bounds the symbols that may end an n-gram."""
        self.symbols, self.pairs, self.ends = symbols, pairs, ends

    def __len__(self) -> int:
        return self.symbols + len(self.pairs)

    @classmethod
    def fit(
        cls, ids: np.ndarray, symbols: int, ends: np.ndarray, min_count: int, uses: np.ndarray
    ) -> tuple[Ngrams, np.ndarray]:
        """The n-grams that occur `min_count` times, and what `find` would give for these ids.

        `uses` says how often each of the last places counts. The others count once.
        """
        grams = _unigrams(ids, len(ends) + 1)
        kept, size = [np.empty((0, 2), np.int32)], symbols
        for shorter, longer, (low, high) in zip(grams, grams[1:], ends, strict=False):
            pairs = _number_pairs(ids, shorter, longer, low, high)
            counts = np.zeros(len(pairs), np.int64)
            _count_ngrams(longer, uses, counts)
            frequent = counts >= max(min_count, 1)
            _renumber(longer, np.where(frequent, size - 1 + frequent.cumsum(dtype=np.int32), _NONE))
            kept.append(pairs.compress(frequent, axis=0))
            size += len(kept[-1])
        return cls(symbols, np.concatenate(kept), ends), grams

    def find(self, ids: np.ndarray, order: int) -> np.ndarray:
        """(order, places): the n-gram of each length that ends at each place, or -1."""
        grams = _unigrams(ids, order)
        find_grams(self.table, self.symbols, self.ends, grams)
        return grams

    def subset(self, wanted: np.ndarray) -> tuple[Ngrams, np.ndarray]:
        """The wanted n-grams with all that lie inside them, and each one's number in this dictionary.

        They are sorted, whereas `fit` numbers them in the order of the texts.
        """
        wanted, (prefixes, lasts) = wanted.copy(), self.pairs.T
        for _ in self.ends:
            pairs = np.flatnonzero(wanted[self.symbols :])
            wanted[prefixes[pairs]] = wanted[self._suffixes[pairs]] = True
        kept, pairs = [np.flatnonzero(wanted[: self.symbols])], np.flatnonzero(wanted[self.symbols :])
        new_numbers = np.full(len(self), _NONE, np.int32)
        new_numbers[kept[0]] = np.arange(symbols := len(kept[0]))
        for _ in self.ends:  # one length at a time
            ready = new_numbers[prefixes[pairs]] >= 0
            level, pairs = pairs[ready], pairs[~ready]
            level = level[np.argsort(new_numbers[prefixes[level]].astype(np.int64) << 32 | lasts[level])]
            new_numbers[self.symbols + level] = sum(map(len, kept)) + np.arange(len(level))
            kept.append(self.symbols + level)
        old_numbers = np.concatenate(kept)
        renumbered = new_numbers[self.pairs[old_numbers[symbols:] - self.symbols]]
        return Ngrams(symbols, renumbered, np.searchsorted(kept[0], self.ends)), old_numbers

    @functools.cached_property
    def _suffixes(self) -> np.ndarray:
        """(pairs,) each n-gram without its first symbol, which `find` must know too."""
        suffixes = self.pairs[:, 1].copy()
        _find_suffixes(self.table, self.symbols, self.pairs, suffixes)
        return suffixes

    @functools.cached_property
    def table(self) -> np.ndarray:
        return _hash_table(self.pairs, len(self.pairs))


def _unigrams(ids: np.ndarray, order: int) -> np.ndarray:
    grams = np.empty((order, len(ids)), np.int32)
    grams[0] = ids
    return grams


def _hash_table(pairs: np.ndarray, capacity: int) -> np.ndarray:
    """Open addressing. A slot is (prefix, symbol, number + 1), and at least half are empty."""
    table = np.zeros((2 * capacity + 1, 3), np.int32)
    _fill(table, pairs)
    return table


def _number_pairs(
    ids: np.ndarray, shorter: np.ndarray, longer: np.ndarray, low: int, high: int
) -> np.ndarray:
    """Number the distinct pairs into `longer`, and return them. A few numbers may go unused.

    Each shard takes the pairs of every other last symbol, and every other number.
    """
    shards = 2 if len(ids) > _SHARDED_FROM else 1  # not by threads, which must not change the model
    longer[:] = _NONE

    def number(shard: int) -> np.ndarray:
        pairs, found, listed = np.empty((0, 2), np.int32), 0, np.empty(_PLACES_AT_ONCE, np.int32)
        for first in range(1, len(ids), _PLACES_AT_ONCE):
            places = listed[: _list_places(ids, shorter, first, low, high, shard, shards, listed)]
            if found + len(places) >= len(pairs):
                full, capacity = pairs[:found], max(2 * found + len(places), len(ids) // 3 // shards)
                table, pairs = _hash_table(full, capacity), np.empty((capacity, 2), np.int32)
                pairs[:found] = full
            found = _add(table, ids, shorter, longer, places, shard, shards, pairs, found)
        return pairs[:found]

    parts = parallel_map(number, range(shards))
    pairs = np.zeros((max(map(len, parts)), shards), np.int64)  # a pair as one item is quicker to copy
    for shard, part in enumerate(parts):
        pairs[: len(part), shard] = part.ravel().view(np.int64)
    return pairs.view(np.int32).reshape(-1, 2)


@inlined
def _hash(table: np.ndarray, prefix: int, symbol: int) -> np.uint64:
    mixed = (np.uint64(prefix) << np.uint64(32) ^ np.uint64(symbol)) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32)


@inlined
def _slot(table: np.ndarray, prefix: int, symbol: int) -> np.uint64:
    """Where the pair is, or the empty slot where it belongs."""
    slot = _hash(table, prefix, symbol)
    while table[slot, 2] and (table[slot, 0] != prefix or table[slot, 1] != symbol):
        slot = slot + np.uint64(1) if slot + np.uint64(1) < np.uint64(len(table)) else np.uint64(0)
    return slot


@inlined
def _extends(
    table: np.ndarray, ids: np.ndarray, shorter: np.ndarray, place: int, low: int, high: int
) -> bool:
    """Whether an n-gram can end here: both of its shorter ones must be known."""
    if place + _PREFETCH_DISTANCE < len(ids):
        prefetch(
            table, _hash(table, shorter[place + _PREFETCH_DISTANCE - 1], ids[place + _PREFETCH_DISTANCE]), 0
        )
    return low <= ids[place] < high and shorter[place - 1] | shorter[place] >= 0


@kernel
def _fill(table: np.ndarray, pairs: np.ndarray) -> None:
    for number in range(len(pairs)):
        ahead = min(number + _PREFETCH_DISTANCE, len(pairs) - 1)
        prefetch(table, _hash(table, pairs[ahead, 0], pairs[ahead, 1]), 0)
        slot = _slot(table, pairs[number, 0], pairs[number, 1])
        table[slot, 0], table[slot, 1], table[slot, 2] = pairs[number, 0], pairs[number, 1], number + 1


@kernel
def _list_places(
    ids: np.ndarray,
    shorter: np.ndarray,
    first: int,
    low: int,
    high: int,
    shard: int,
    shards: int,
    listed: np.ndarray,
) -> int:
    """List the shard's places from `first` where an n-gram can end, without a branch to mispredict."""
    count = 0
    for place in range(first, min(first + len(listed), len(ids))):
        at = np.uint64(place)
        listed[np.uint64(count)], symbol = place, ids[at]
        known = shorter[at - np.uint64(1)] | shorter[at] >= 0
        count += (low <= symbol) & (symbol < high) & (symbol & shards - 1 == shard) & known
    return count


@kernel
def _add(
    table: np.ndarray,
    ids: np.ndarray,
    shorter: np.ndarray,
    longer: np.ndarray,
    places: np.ndarray,
    shard: int,
    shards: int,
    pairs: np.ndarray,
    found: int,
) -> int:
    """Number the pairs that end at these places. New ones join the `found`; returns their number."""
    for step, place in enumerate(places):
        ahead = places[min(step + _PREFETCH_DISTANCE, len(places) - 1)]
        prefetch(table, _hash(table, shorter[ahead - 1], ids[ahead]), 0)
        prefix, symbol = shorter[place - 1], ids[place]
        slot = _slot(table, prefix, symbol)
        if not table[slot, 2]:
            pairs[found, 0], pairs[found, 1] = prefix, symbol
            found += 1
            table[slot, 0], table[slot, 1], table[slot, 2] = prefix, symbol, found
        longer[place] = (table[slot, 2] - 1) * shards + shard
    return found


@kernel
def _count_ngrams(grams: np.ndarray, uses: np.ndarray, counts: np.ndarray) -> None:
    once = len(grams) - len(uses)
    for place, number in enumerate(grams):
        if number >= 0:
            counts[number] += 1 if place < once else uses[place - once]


@kernel
def _renumber(grams: np.ndarray, new_numbers: np.ndarray) -> None:
    for place, number in enumerate(grams):
        if number >= 0:
            grams[place] = new_numbers[number]


@kernel
def find_grams(table: np.ndarray, symbols: int, ends: np.ndarray, grams: np.ndarray) -> None:
    ids = grams[0]
    for length in range(1, len(grams)):
        shorter, longer = grams[length - 1], grams[length]
        low, high = ends[length - 1, 0], ends[length - 1, 1]
        for place in range(len(ids)):
            number = 0
            if _extends(table, ids, shorter, place, low, high):
                number = table[_slot(table, shorter[place - 1], ids[place]), 2]
            longer[place] = symbols + number - 1 if number else _NONE


@kernel
def _find_suffixes(table: np.ndarray, symbols: int, pairs: np.ndarray, suffixes: np.ndarray) -> None:
    for number in range(len(pairs)):  # a pair comes after its prefix
        prefix = pairs[number, 0] - symbols
        if prefix >= 0:
            suffixes[number] = symbols - 1 + table[_slot(table, suffixes[prefix], pairs[number, 1]), 2]
