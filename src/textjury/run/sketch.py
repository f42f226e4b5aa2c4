"""A bounded summary of a run's training texts, and a new text's similarity to them.

It holds counts of hashed words and bigrams, and each sentence encoder's vectors, for a sample of the texts.
Words can be guessed from their hashes, so no export carries it. The hashes are part of the run format.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from textjury.metrics.familiarity import WORDS, Similarities
from textjury.metrics.scores import Truth
from textjury.serialisation import Saved
from textjury.text import Corpus

SKETCH = "sketch.bin"

_MOST_TEXTS, _MOST_TOKENS, _MOST_WORDS = 5_000, 100_000, 200_000
_DRAWN = 100_000  # rows, from which the sample is chosen
_OPENING = 64  # the tokens of a text that count
_NEIGHBOURS, _ROWS_AT_ONCE = 3, 1_024
_UNSEEN = 0.1  # the count that stands in for zero
_ODD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


@dataclass(frozen=True)
class Sketch:
    keys: np.ndarray  # sorted uint32 hashes: of the training texts' words, and of the sample's bigrams
    counts: np.ndarray  # uint16: how often the sample holds each
    vectors: Mapping[str, Sequence[np.ndarray]]  # model -> each of its encoders' (sample, width) int8

    def to_saved(self) -> Saved:
        vectors = {f"{name}.{i}": each for name, own in self.vectors.items() for i, each in enumerate(own)}
        encoders = {name: len(own) for name, own in self.vectors.items()}
        return Saved(encoders, {"keys": self.keys, "counts": self.counts} | vectors)

    @classmethod
    def restore(cls, saved: Saved) -> Self:
        keys = saved.array("keys", np.uint32, None)
        vectors = {
            name: [saved.array(f"{name}.{place}", np.int8, None, None) for place in range(encoders)]
            for name, encoders in saved.meta.items()
        }
        return cls(keys, saved.array("counts", np.uint16, len(keys)), vectors)

    def knows(self, words: Sequence[str]) -> np.ndarray:
        """Whether a training text holds each lower-case word."""
        return np.isin(_hashes(words), self.keys)

    def frequencies(self, words: Sequence[str]) -> np.ndarray:
        """Each lower-case word's share of the sample's tokens, smoothed."""
        tokens = self.counts.sum() / 2  # each is counted again, in a bigram
        return (_look_up(self.keys, self.counts, _hashes(words)) + 0.5) / tokens

    def word_similarities(self, corpus: Corpus) -> np.ndarray:
        """(texts, 2): how common each text's words are in the sample, and how common its bigrams."""
        features = _Features.of(corpus)
        return features.similarities(_look_up(self.keys, self.counts, features.keys))

    def vector_similarities(
        self, name: str, vectors: Sequence[np.ndarray], units: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """(texts, encoders): the mean cosine to the nearest sampled texts.

        `units` are the texts' and the sample's. A text is then not compared with its own unit.
        """
        found = np.empty((len(vectors[0]), len(vectors)), np.float32)
        for place, (own, (sample, scales)) in enumerate(zip(vectors, self._samples[name], strict=True)):
            for start in range(0, len(own), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                # Sums of products of bytes are exact in float32, so a text's batch cannot change its result.
                queries = own[rows].astype(np.float32)
                products = queries @ sample.T
                products *= scales
                if units:
                    products[units[0][rows, None] == units[1]] = 0
                found[rows, place] = _mean_of_greatest(products) * _inverse_norms(queries)
        return found

    @cached_property
    def _samples(self) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
        floats = {name: [each.astype(np.float32) for each in own] for name, own in self.vectors.items()}
        return {name: [(each, _inverse_norms(each)) for each in own] for name, own in floats.items()}


def sketch_texts(
    corpus: Corpus,
    truth: Truth,
    valid_rows: np.ndarray,
    encodings: Mapping[str, Sequence[np.ndarray]],
    room: int | None = None,
) -> tuple[Sketch, Similarities]:
    """The sketch of these texts, in about `room` bytes at most, and the similarities of the validation rows.

    Each of those is measured without its own duplicates and group, as a new text would be.
    """
    encodings = {name: own for name, own in encodings.items() if own}
    rows = _sample(truth)
    tokens = np.minimum(corpus.tokens.lengths[rows], _OPENING) + 1
    # A token adds at most two entries of six bytes, though most add none.
    sizes = 12 * tokens + sum(each.shape[1] for own in encodings.values() for each in own)
    fits = (tokens.cumsum() <= _MOST_TOKENS) & (sizes.cumsum() <= (room or np.inf))
    worded = rows[: max(1, fits.sum())]
    rows = worded if room else rows
    sample, units = _Features.of(corpus, worded), truth.units.astype(np.uint64) << _HALF
    spare = (room - sizes[: len(rows)].sum()) // 6 if room else _MOST_WORDS
    commonest = np.argsort(-corpus.tokens.counts(len(corpus.words)), kind="stable")
    words = _hashes([corpus.lowered[word] for word in commonest[: np.clip(spare, 0, _MOST_WORDS)].tolist()])
    sampled, counts = np.unique(sample.keys, return_counts=True)
    keys = np.sort(np.concatenate([sampled, np.setdiff1d(words, sampled)]))
    vectors = {name: [each[rows] for each in own] for name, own in encodings.items()}
    sketch = Sketch(keys, np.minimum(_look_up(sampled, counts, keys), 2**16 - 1).astype(np.uint16), vectors)

    valid = _Features.of(corpus, valid_rows)
    by_unit = np.unique(units[worded][sample.rows] | sample.keys, return_counts=True)
    held, own_counts = _look_up(sampled, counts, valid.keys), np.zeros(len(valid.keys), np.int64)
    inside = np.isin(truth.units[valid_rows], truth.units[worded])[valid.rows]
    own_counts[inside] = _look_up(*by_unit, units[valid_rows][valid.rows[inside]] | valid.keys[inside])
    apart = truth.units[valid_rows], truth.units[rows]
    similarities = {WORDS: valid.similarities(held - own_counts)} | {
        name: sketch.vector_similarities(name, [each[valid_rows] for each in own], apart)
        for name, own in encodings.items()
    }
    return replace(sketch), similarities  # without the vectors in float32


def _sample(truth: Truth) -> np.ndarray:
    """Rows with distinct texts, taken from each class in turn so that rare classes are familiar too."""
    rows = np.random.default_rng(0).choice(len(truth), min(len(truth), _DRAWN), replace=False)
    rows = rows[np.sort(np.unique(truth.duplicates[rows], return_index=True)[1])]
    strata = truth.target.strata(truth.targets[rows])
    order = np.argsort(strata, kind="stable")
    turns = np.arange(len(rows)) - np.searchsorted(strata[order], strata[order])
    return rows[order][np.argsort(turns, kind="stable")][:_MOST_TEXTS]


@dataclass(frozen=True)
class _Features:
    """The hash and the row of every word in some texts, then of every bigram, the texts' ends included."""

    keys: np.ndarray
    rows: np.ndarray
    lengths: np.ndarray  # (texts,) in tokens

    @classmethod
    def of(cls, corpus: Corpus, rows: np.ndarray | None = None) -> Self:
        tokens = (corpus.tokens if rows is None else corpus.tokens.take(rows)).truncate(_OPENING, "back")
        used = np.flatnonzero(tokens.counts(len(corpus.words)))
        hashes = np.zeros(len(corpus.words), np.uint64)
        hashes[used] = _hashes([corpus.lowered[word] for word in used.tolist()])
        words, lengths = hashes[tokens.ids], tokens.lengths
        firsts, seconds = np.insert(words, tokens.offsets[:-1], 1), np.insert(words, tokens.offsets[1:], 1)
        bigrams = (firsts << _HALF | seconds) * _ODD >> _HALF
        owners = [np.arange(len(lengths)).repeat(lengths + extra) for extra in (0, 1)]
        return cls(np.concatenate([words, bigrams]).astype(np.uint32), np.concatenate(owners), lengths)

    def similarities(self, counts: np.ndarray) -> np.ndarray:
        texts, split, counts = len(self.lengths), self.lengths.sum(), counts.astype(np.float64)
        words = np.bincount(self.rows[:split], np.log1p(counts[:split] / _UNSEEN), texts)
        bigrams = np.bincount(self.rows[split:], np.log1p(counts[split:]), texts)
        found = words / np.maximum(self.lengths, 1), bigrams / np.sqrt(self.lengths + 1)
        return np.stack(found, axis=1).astype(np.float32)


def _hashes(words: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, map(str.encode, words)), np.uint32, len(words))


def _look_up(keys: np.ndarray, counts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The count of each wanted key, or 0."""
    order, places = np.argsort(wanted), np.empty(len(wanted), np.int64)  # a search in order stays in cache
    places[order] = np.minimum(np.searchsorted(keys, wanted[order]), len(keys) - 1)
    return np.where(keys[places] == wanted, counts[places], 0)


def _inverse_norms(vectors: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(np.linalg.norm(vectors, axis=1), 1)


def _mean_of_greatest(values: np.ndarray) -> np.ndarray:
    """Of each row's greatest few values, which it overwrites. Several times as fast as np.partition."""
    rows, total = np.arange(len(values)), np.zeros(len(values), np.float32)
    for _ in range(_NEIGHBOURS):
        greatest = rows, values.argmax(axis=1)
        total += values[greatest]
        values[greatest] = 0
    return total / _NEIGHBOURS
