"""Where tokens stand: in the text as it was written, and among the ids that a network reads."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from textjury.text.characters import normalise


def locate(tokens: Sequence[str], normal: str) -> np.ndarray:
    """(tokens, 2): each token's start and end in the normal form."""
    spans, at = np.empty((len(tokens), 2), np.int64), 0
    for place, token in enumerate(tokens):
        start = normal.index(token, at)
        at = start + len(token)
        spans[place] = start, at
    return spans


def in_original(spans: np.ndarray, text: str, normal: str) -> np.ndarray:
    """The same spans in `text`. Tokens that come from one character, as of "…", all span that character."""
    if text == normal:
        return spans
    starts, ends, first = [], [], 0  # of each normal character, in `text`
    for stop in range(1, len(text) + 1):
        if stop == len(text) or not _joins(text[max(first, stop - 8) : stop], text[stop]):
            length = len(normalise(text[first:stop]))
            starts += [first] * length
            ends += [stop] * length
            first = stop
    return np.column_stack(
        [np.take(starts, spans[:, 0], mode="clip"), np.take(ends, spans[:, 1] - 1, mode="clip")]
    )


def _joins(before: str, character: str) -> bool:
    """Whether a character is normalised together with those before it, as an accent or a Hangul vowel is."""
    if character.isascii():
        return False
    alone = normalise(character)
    if not alone or unicodedata.category(alone[0])[0] == "M":
        return True
    return normalise(before + character) != normalise(before) + alone
