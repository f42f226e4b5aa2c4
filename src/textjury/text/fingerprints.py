"""Hashes by which a text's copies and near-duplicates are found without the text.

A key ignores case, spacing, punctuation, links, handles and an opening "Re:" or "Fwd:". A long text also has
a sketch: a one-permutation MinHash of its word trigrams, in which two texts agree about as often as their
trigrams do. Both are part of the run format.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textjury.kernels.jit import inlined, kernel
from textjury.kernels.threads import parallel_map, share_rows
from textjury.text import characters
from textjury.text.characters import ALONE, KIND, SPACE
from textjury.text.tokens import BYTES_AT_ONCE, decode, normalised, text_buffers

BINS = 32
_FEWEST_LETTERS = 120  # to be sketched. In a shorter text, one other word can make another meaning
_FEWEST_WORDS = 24
_ODD = np.uint64(0x9E3779B97F4A7C15)
_EMPTY = np.uint64(2**64 - 1)
_AT, _APOSTROPHE = ord("@"), ord("'")
_HTTP, _HTTPS, _WWW, _RT, _RE, _FW, _FWD = map(int.from_bytes, b"http https www rt re fw fwd".split())


class Fingerprints(NamedTuple):
    keys: np.ndarray  # (texts,) uint64
    sketches: np.ndarray  # (texts, BINS) uint8; all zero for a short text

    def take(self, rows: np.ndarray) -> Fingerprints:
        return Fingerprints(self.keys[rows], self.sketches[rows])


def fingerprint(texts: pa.LargeStringArray) -> Fingerprints:
    data, offsets = text_buffers(texts)
    found = Fingerprints(np.empty(len(texts), np.uint64), np.zeros((len(texts), BINS), np.uint8))

    def fill(span: tuple[int, int]) -> None:
        rows, least = slice(*span), np.empty(BINS, np.uint64)
        piece = normalised(data, offsets[span[0] : span[1] + 1])
        _hash(*piece, characters.table, characters.folded, least, found.keys[rows], found.sketches[rows])

    parallel_map(fill, share_rows(offsets, 500_000, BYTES_AT_ONCE))
    return found


@inlined
def _mixed(value: np.uint64) -> np.uint64:
    value = (value ^ value >> np.uint64(32)) * _ODD
    return (value ^ value >> np.uint64(29)) * _ODD


@kernel
def _hash(
    data: np.ndarray,
    offsets: np.ndarray,
    table: np.ndarray,
    folded: np.ndarray,
    least: np.ndarray,
    keys: np.ndarray,
    sketches: np.ndarray,
) -> None:
    for row in range(len(keys)):
        at, end = offsets[row], offsets[row + 1]
        key = kept_key = word = last = before_last = np.uint64(0)  # `word` packs its last eight letters
        words = letters = 0
        for place in range(BINS):
            least[place] = _EMPTY
        while at <= end:
            code_point, length = decode(data, at) if at < end else (32, 1)
            at += length
            letter = np.uint64(folded[np.uint64(code_point)])
            if letter:
                key, word = (key ^ key >> np.uint64(29)) * _ODD + letter, (word << np.uint64(8)) + letter
                letters += length
                if length == 1 or table[np.uint64(code_point)] & KIND != ALONE:
                    continue
            elif code_point == _APOSTROPHE:
                continue
            elif code_point == 58 and not words and (word == _RE or word == _FW or word == _FWD):  # noqa: SIM109
                key = word = np.uint64(0)
            elif code_point != 32:
                is_link = (code_point == 58 and (word == _HTTP or word == _HTTPS)) or (  # noqa: SIM109
                    code_point == 46 and word == _WWW
                )
                if is_link or (code_point == _AT and not word):
                    key, word = kept_key, np.uint64(0)
                    if words == 1 and last == _RT:  # how a retweet opens
                        key = kept_key = last = np.uint64(0)
                        words = 0
                    while at < end:
                        code_point, length = decode(data, at)
                        in_name = folded[np.uint64(code_point)] or code_point == 95
                        unspaced = length > 1 and table[np.uint64(code_point)] & KIND == ALONE
                        if (
                            table[np.uint64(code_point)] & KIND == SPACE
                            or unspaced
                            or not (is_link or in_name)
                        ):
                            break
                        at += length
            if word:
                trigram = _mixed((before_last * _ODD + last) * _ODD + word)
                bin_ = trigram >> np.uint64(59)
                if words >= 2:
                    least[bin_] = min(least[bin_], trigram)
                kept_key, before_last, last, word, words = key, last, word, np.uint64(0), words + 1
        if not words:  # a link or an emoticon alone is compared as it is written
            for place in range(offsets[row], end):
                if data[place] > 32:
                    key = _mixed(key + data[place])
        keys[row] = _mixed(key)
        if words >= _FEWEST_WORDS and letters >= _FEWEST_LETTERS:
            for place in range(BINS):
                source = place  # an empty bin borrows from the next that is filled
                while least[source % BINS] == _EMPTY:
                    source += 1
                sketches[row, place] = _mixed(least[source % BINS] + np.uint64(place)) >> np.uint64(56)
