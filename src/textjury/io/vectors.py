"""Word vectors in the text format of GloVe, word2vec and fastText (.vec)."""

import io
from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np

from textjury.errors import InputError
from textjury.io.files import File, locate
from textjury.wording import listed

_LONGEST_LINE = 1_000_000


@dataclass(frozen=True)
class WordVectors:
    words: list[str]  # lower case, in the file's order, which is by frequency
    values: np.ndarray  # (words, width) float32


def vector_width(source: str) -> int:
    return next(_entries(source))[3]


def read_vectors(source: str, wanted: Set[str], first: int) -> WordVectors:
    """The wanted words and the file's `first` ones. Of a word's spellings by case, the commonest counts."""
    found: dict[str, np.ndarray] = {}
    for number, word, fields, width in _entries(source):
        if word not in found and (word in wanted or len(found) < first) and word and " " not in word:
            try:
                found[word] = np.array(fields.split(), np.float32)
            except ValueError:
                raise _malformed(source, number) from None
            if len(found[word]) != width or not np.isfinite(found[word]).all():
                raise _malformed(source, number)
    if not found.keys() & wanted:
        raise InputError(f"{source} has none of the training text's words. Use vectors for its language.")
    return WordVectors(list(found), np.stack(list(found.values())))


def _entries(source: str) -> Iterator[tuple[int, str, str, int]]:
    """Each line's number, word and numbers, and how many numbers every line has."""
    file = locate(source)
    if not isinstance(file, File):
        raise InputError(
            f"{source} holds several files: {listed(file.contents())}. Name one, as {source}/NAME."
        )
    width = 0
    with file.open() as stream:
        lines = io.TextIOWrapper(stream, "utf-8-sig", "replace")
        for number, line in enumerate(iter(lambda: lines.readline(_LONGEST_LINE), ""), 1):
            line = line.rstrip().replace("\t", " ")
            spaces = line.count(" ")
            if not line or (number == 1 and spaces == 1 and line.replace(" ", "").isdecimal()):
                continue  # the first line may give the table's size
            width = width or spaces
            if spaces < width or not width or "\0" in line[-width:]:
                raise _malformed(source, number)
            *words, fields = line.split(" ", spaces - width + 1)  # a few GloVe words hold spaces
            yield number, " ".join(words).lower(), fields, width
    if not width:
        raise InputError(f"{source} holds no word vectors.")


def _malformed(source: str, line: int) -> InputError:
    return InputError(
        f"{source}, line {line}, is not a word followed by as many numbers as the other lines. "
        "Use the text form of the vectors (.txt or .vec), not a binary model (.bin)."
    )
