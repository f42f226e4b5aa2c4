"""Word and character n-grams of a corpus as sparse rows.

A text is a row of symbols: START and its words. So is each distinct word: START, its characters and a space.
N-grams never cross a START, so one dictionary serves both kinds, and a word's are found only once.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from textjury.kernels.jit import kernel
from textjury.kernels.threads import parallel_stream, share_rows
from textjury.text.counts import SparseRows, count_ids
from textjury.text.ngrams import Ngrams, find_grams
from textjury.text.ragged import Ragged
from textjury.text.tokens import Corpus
from textjury.text.vocabulary import RESERVED, START, Vocabulary

MOST_TOKENS = 16_000_000  # that a dictionary is made from
_TOKENS_AT_ONCE = 200_000
_SPACE = ord(" ")


def code_points(spelled: str) -> np.ndarray:
    return np.frombuffer(spelled.encode("utf-32-le"), np.int32)


class Lexicon(NamedTuple):
    """The word id and the character n-grams of each distinct word of a corpus."""

    word_ids: np.ndarray  # (words,) symbols, or -1 for an unknown word
    grams: np.ndarray  # each word's character n-grams
    offsets: np.ndarray  # (words + 1,) into the grams


@dataclass(frozen=True)
class Symbols:
    vocabulary: Vocabulary
    alphabet: np.ndarray  # sorted code points, numbered after the words; empty to use words alone

    def __len__(self) -> int:
        return len(self.vocabulary) + len(self.alphabet)

    def characters_of(self, words: list[str]) -> Ragged:
        """Each word's row of symbols, with -1 for an unknown character. Empty without an alphabet."""
        offsets = np.zeros(len(words) + 1, np.int64)
        if not len(self.alphabet):
            return Ragged(self.alphabet, offsets)
        points = code_points(" ".join([*words, ""]))
        letters = np.empty(len(points) + len(words), np.int32)
        encode_characters(points, self.alphabet, len(self.vocabulary.words), letters, offsets)
        return Ragged(letters, offsets)


def symbol_rows(tokens: Ragged, word_ids: np.ndarray) -> Ragged:
    """Each text's row of symbols."""
    ids, offsets = np.empty(len(tokens.ids) + len(tokens), np.int32), np.empty_like(tokens.offsets)
    write_symbols(tokens.ids, tokens.offsets, word_ids, ids, offsets)
    return Ragged(ids, offsets)


@dataclass(frozen=True)
class Features:
    symbols: Symbols
    ngrams: Ngrams

    @classmethod
    def fit(
        cls,
        corpus: Corpus,
        word_order: int,
        character_order: int,
        min_count: int,
        rows: np.ndarray | None = None,
    ) -> tuple[Features, SparseRows]:
        """A dictionary of the corpus's n-grams, and each text's counts.

        A large corpus has its dictionary made from a sample of `rows`, which bounds memory and the model.
        """
        alphabet = np.unique(code_points(" ".join([*corpus.lowered, ""]) if character_order else ""))
        symbols = Symbols(Vocabulary.fit(corpus, min_count=min_count), alphabet)
        tokens, word_ids = corpus.tokens, symbols.vocabulary.look_up(corpus.lowered, unknown=-1)
        words, end = len(symbols.vocabulary), len(symbols)
        ends = np.empty((max(word_order, character_order) - 1, 2), np.int64)
        for n, allowed in enumerate(ends, 2):  # the symbols that may end an n-gram
            allowed[:] = START + 1 if n <= word_order else words, end if n <= character_order else words

        sample, share = tokens, MOST_TOKENS / (len(tokens.ids) + 1)
        if share < 1:
            shuffled = np.random.default_rng(0).permutation(len(tokens) if rows is None else rows)
            sample = tokens.take(np.sort(shuffled[: math.ceil(share * len(tokens))]))
            min_count = max(round(share * min_count), min(min_count, 2))
        texts, spelled = symbol_rows(sample, word_ids), symbols.characters_of(corpus.lowered)
        ids, uses = texts.ids, np.empty(0, np.int64)
        if character_order:
            ids, uses = (
                np.concatenate([ids, spelled.ids]),
                sample.counts(len(spelled)).repeat(spelled.lengths),
            )
        ngrams, grams = Ngrams.fit(ids, end, ends, min_count, uses)
        features = cls(symbols, ngrams)
        lexicon = features.lexicon(corpus) if character_order else Lexicon(word_ids, *spelled.arrays)

        def count(cut: tuple[int, int]) -> SparseRows:
            piece = tokens.slice(*cut)
            if sample is not tokens:
                return features.count(piece, lexicon)
            starts = texts.offsets[cut[0] : cut[1] + 1]  # its n-grams were found while they were numbered
            return count_ids(grams[:word_order], starts, len(ngrams), (*piece.arrays, *lexicon[1:]))

        cuts = share_rows(tokens.offsets, most_work=_TOKENS_AT_ONCE)
        return features, SparseRows.join(parallel_stream(count, cuts, ahead=4))

    def lexicon(self, corpus: Corpus) -> Lexicon:
        word_ids = self.symbols.vocabulary.look_up(corpus.lowered, unknown=-1)
        return Lexicon(word_ids, *self.character_grams(corpus.lowered))

    def character_grams(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The words' known character n-grams, and (words + 1,) offsets into them."""
        letters, offsets = self.symbols.characters_of(words).arrays
        if not len(letters):
            return letters, offsets
        ngrams = self.ngrams
        work = np.empty((2, len(ngrams.ends) + 1, len(letters)), np.int32)
        grams = work[1].ravel()
        _list_grams(ngrams.table, ngrams.symbols, ngrams.ends, letters, offsets, work[0], grams)
        return grams, offsets

    def count(self, tokens: Ragged, lexicon: Lexicon) -> SparseRows:
        texts = symbol_rows(tokens, lexicon.word_ids)
        grams = self.ngrams.find(texts.ids, self.word_order)
        return count_ids(grams, texts.offsets, len(self.ngrams), (*tokens.arrays, *lexicon[1:]))

    @cached_property
    def word_order(self) -> int:
        return 1 + int(np.count_nonzero(self.ngrams.ends[:, 0] < len(self.symbols.vocabulary)))

    def subset(self, wanted: np.ndarray) -> tuple[Features, np.ndarray]:
        """The wanted features with those that lead to them, and each one's number in this dictionary."""
        words, alphabet, wanted = len(self.symbols.vocabulary), self.symbols.alphabet, wanted.copy()
        wanted[: len(RESERVED)] = True
        wanted[words : len(self.symbols)] |= alphabet == _SPACE  # an empty alphabet would mean words alone
        ngrams, old_numbers = self.ngrams.subset(wanted)
        kept = np.zeros(len(self.symbols), bool)
        kept[old_numbers[: ngrams.symbols]] = True
        vocabulary, _ = self.symbols.vocabulary.subset(kept[len(RESERVED) : words])
        symbols = Symbols(vocabulary, alphabet[kept[words:]])
        return Features(symbols, ngrams), old_numbers

    @cached_property
    def kinds(self) -> np.ndarray:
        """(features,) 1 for a character n-gram and 0 for a word n-gram; empty if all are of words."""
        if not len(self.symbols.alphabet):
            return np.empty(0, np.uint8)
        last = np.concatenate([np.arange(self.ngrams.symbols, dtype=np.int32), self.ngrams.pairs[:, 1]])
        return (last >= len(self.symbols.vocabulary)).view(np.uint8)


@kernel
def encode_characters(
    points: np.ndarray, alphabet: np.ndarray, first_id: int, letters: np.ndarray, offsets: np.ndarray
) -> int:
    """Write the symbols of words that each end in a space, and return how many there are."""
    words = place = 0
    for point in points:
        if place == offsets[words]:
            letters[place] = START
            place += 1
        low, high = 0, len(alphabet) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if alphabet[middle] < point else (low, middle)
        letters[place] = first_id + low if alphabet[low] == point else -1
        place += 1
        if point == _SPACE:
            words += 1
            offsets[words] = place
    return place


@kernel
def _list_grams(
    table: np.ndarray,
    symbols: int,
    ends: np.ndarray,
    letters: np.ndarray,
    offsets: np.ndarray,
    found: np.ndarray,
    grams: np.ndarray,
) -> None:
    """List each word's known n-grams. `offsets` point into `letters` before, and into `grams` after."""
    for place, letter in enumerate(letters):
        found[0, place] = letter
    find_grams(table, symbols, ends, found)
    listed = first = 0
    for word in range(1, len(offsets)):
        for layer in found:
            for gram in layer[first + 1 : offsets[word]]:
                grams[listed] = gram
                listed += gram >= 0
        first, offsets[word] = offsets[word], listed


@kernel
def write_symbols(
    tokens: np.ndarray, token_offsets: np.ndarray, word_ids: np.ndarray, ids: np.ndarray, offsets: np.ndarray
) -> None:
    place = offsets[0] = 0
    for row in range(len(offsets) - 1):
        ids[place] = START
        place += 1
        for token in tokens[token_offsets[row] : token_offsets[row + 1]]:
            ids[place] = word_ids[token]
            place += 1
        offsets[row + 1] = place
