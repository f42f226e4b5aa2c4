"""Texts to tokens, by a compiled scan of Arrow's UTF-8 buffers.

A token is a run of letters, digits, apostrophes and marks, or any other visible character by itself.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from textjury.arrays import string_buffers, take
from textjury.frames import as_texts
from textjury.kernels.jit import brief_kernel, inlined, kernel
from textjury.kernels.threads import parallel_stream, share_rows
from textjury.text import characters
from textjury.text.characters import ALONE, KIND, LETTER, MARK, REPLACED, SPACE, UNSEEN, UNSTABLE
from textjury.text.ragged import Ragged, offsets_of

BYTES_AT_ONCE = 2**25  # bounds the scratch space of a large corpus
_SHORT = 100_000  # characters
_OFFSETS = struct.Struct("2q")
_EXACT_BYTES = 7  # up to here a token's key is its bytes in base 257, so equal keys mean equal tokens


class Corpus:
    """Tokenised texts. Tokens keep their case; a vocabulary folds it."""

    def __init__(self, texts: pa.LargeStringArray | list[str], words: list[str], tokens: Ragged) -> None:
        self._texts = texts
        self.words = words  # each distinct token once
        self.lowered = " ".join(words).lower().split(" ") if words else []
        self.tokens = tokens  # positions in `words`

    def __len__(self) -> int:
        return len(self.tokens.offsets) - 1

    def __getitem__(self, row: int) -> list[str]:
        return [self.words[token] for token in self.tokens[row]]

    def take(self, rows: np.ndarray) -> Corpus:
        return Corpus(take(self.texts, rows), self.words, self.tokens.take(rows))

    @property
    def texts(self) -> pa.LargeStringArray:
        return as_texts(self._texts)


def tokenise(texts: Sequence[str] | pa.Array) -> Corpus:
    if type(texts) is list and len(texts) == 1 and type(texts[0]) is str and len(texts[0]) < _SHORT:
        content = normal_bytes(texts[0])  # Arrow would cost more than the scan
        return Corpus(texts.copy(), *_tokenise_chunk(content, _bounds(content)))
    array = as_texts(texts)
    data, offsets = text_buffers(array)

    def scanned(cut: tuple[int, int]) -> tuple[list[str], Ragged]:
        return _tokenise_chunk(*normalised(data, offsets[cut[0] : cut[1] + 1]))

    cuts = share_rows(offsets, most_work=BYTES_AT_ONCE)
    if len(cuts) == 1:
        return Corpus(array, *scanned(cuts[0]))
    positions: dict[str, int] = {}

    def renumbered(piece: tuple[list[str], Ragged]) -> Ragged:
        (words, tokens), is_first = piece, not positions
        merged = [positions.setdefault(word, len(positions)) for word in words]
        return tokens if is_first else tokens.translate(np.array(merged, np.int32))

    tokens = Ragged.join(map(renumbered, parallel_stream(scanned, cuts, ahead=1)))
    return Corpus(array, list(positions), tokens)


def normal_bytes(text: str) -> np.ndarray:
    """`normalised` for one text."""
    content = np.frombuffer(text.encode("utf-8", "replace"), np.uint8)
    if text.isascii():
        return content
    replaced = np.empty(len(content), np.uint8)
    length, is_normal = _replace(content, characters.table, characters.replacements, replaced)
    return _read_only(replaced[:length]) if is_normal else normalised(content, _bounds(content))[0]


def _read_only(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)  # as Arrow's buffers are: one array type, so one compilation
    return array


def _bounds(content: np.ndarray) -> np.ndarray:
    return np.frombuffer(_OFFSETS.pack(0, len(content)), np.int64)


def text_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all texts, and where each starts."""
    offsets, data = string_buffers(texts)
    return _read_only(data), _read_only(offsets)


def normalised(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Buffers in normal form, in which every character is described. Few texts need Python's normaliser."""
    flags = _describe_rows(data, offsets)
    if (flags & REPLACED).any():
        replaced, starts = np.empty(offsets[-1] - offsets[0], np.uint8), np.zeros_like(offsets)
        _replace_rows(data, offsets, flags, characters.table, characters.replacements, replaced, starts)
        data, offsets = _read_only(replaced[: starts[-1]]), _read_only(starts)
    unstable = np.flatnonzero(flags & UNSTABLE)
    if len(unstable):
        view, bounds = data.data, offsets.tolist()
        pieces, lengths, copied = [], np.diff(offsets), bounds[0]
        for row in unstable.tolist():
            normal = characters.normalise(str(view[bounds[row] : bounds[row + 1]], "utf-8")).encode()
            pieces += [view[copied : bounds[row]], memoryview(normal)]
            lengths[row], copied = len(normal), bounds[row + 1]
        data = np.frombuffer(b"".join([*pieces, view[copied : bounds[-1]]]), np.uint8)
        offsets = _read_only(offsets_of(lengths))
        _describe_rows(data, offsets)
    return data, offsets


def _describe_rows(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Describe new characters, and return each row's UNSTABLE and REPLACED bits."""
    flags = np.zeros(len(offsets) - 1, np.uint8)
    unseen = np.empty(min(len(data), 2**14), np.int64)
    while found := _find_undescribed(data, offsets, characters.table, flags, unseen):
        characters.describe(list(set(unseen[:found].tolist())))
    return flags


def _tokenise_chunk(data: np.ndarray, offsets: np.ndarray) -> tuple[list[str], Ragged]:
    size = offsets.item(-1) - offsets.item(0)
    ids, token_offsets = np.empty(size, np.int32), np.zeros(len(offsets), np.int64)
    spellings = np.empty(2 * size, np.uint8)
    bits = max(min(size, 2**14), size >> 7).bit_length() + 1
    while True:
        slots, starts = np.zeros((2**bits, 2), np.uint64), np.zeros(2 ** (bits - 1) + 1, np.int64)
        spelled = _scan(data, offsets, characters.table, slots, bits, spellings, starts, ids, token_offsets)
        if spelled >= 0:
            words = str(spellings[:spelled].data, "utf-8").split(" ")[:-1]
            return words, Ragged(ids[: token_offsets.item(-1)], token_offsets)
        bits += 2


@inlined
def decode(data: np.ndarray, at: int) -> tuple[Any, Any]:
    """The code point that starts at a byte, and its length in bytes."""
    first = np.int64(data[np.uint64(at)])
    if first < 0x80:
        return first, 1
    # Not a loop, which LLVM would unroll and vectorise in every caller.
    tail = np.int64(data[np.uint64(at + 1)] & 0x3F)
    if first < 0xE0:
        return (first & 0x1F) << 6 | tail, 2
    tail = tail << 6 | data[np.uint64(at + 2)] & 0x3F
    if first < 0xF0:
        return (first & 0x0F) << 12 | tail, 3
    return (first & 0x07) << 18 | tail << 6 | data[np.uint64(at + 3)] & 0x3F, 4


@inlined
def continues(opening: int, kind: int) -> bool:
    """Whether a character of this kind continues a token that opened with that kind."""
    return kind == (MARK if opening == ALONE else LETTER) or kind == MARK


@kernel
def _find_undescribed(
    data: np.ndarray, offsets: np.ndarray, table: np.ndarray, flags: np.ndarray, unseen: np.ndarray
) -> int:
    found = 0
    for row in range(len(flags)):
        text = data[offsets[row] : offsets[row + 1]]
        high_bits = np.uint8(0)
        for i in range(len(text)):
            high_bits = np.uint8(high_bits | text[i])
        at = np.int64(0) if high_bits >= 0x80 else len(text)
        while at < len(text):
            code_point, length = decode(text, at)
            at += length
            flags[row] |= table[code_point] & (UNSTABLE | REPLACED)
            if table[code_point] == UNSEEN:
                unseen[found] = code_point
                found += 1
                if found == len(unseen):
                    return found
    return found


@brief_kernel
def _replace(
    text: np.ndarray, table: np.ndarray, replacements: np.ndarray, out: np.ndarray
) -> tuple[int, bool]:
    """Copy a text with its REPLACED characters in normal form. Returns its length, and whether all now is."""
    at = np.int64(0)  # for a literal, `decode` would be compiled a second time
    written, is_normal = 0, True
    while at < len(text):
        code_point, length = decode(text, at)
        entry = table[code_point]
        is_normal &= entry != UNSEEN and not entry & UNSTABLE
        if entry & REPLACED:
            normal = np.int64(replacements[code_point])
            while normal:
                out[written], written, normal = normal & 0xFF, written + 1, normal >> 8
        else:
            for byte in text[at : at + length]:
                out[written], written = byte, written + 1
        at += length
    return written, is_normal


@kernel
def _replace_rows(
    data: np.ndarray,
    offsets: np.ndarray,
    flags: np.ndarray,
    table: np.ndarray,
    replacements: np.ndarray,
    out: np.ndarray,
    out_offsets: np.ndarray,
) -> None:
    for row in range(len(flags)):
        text, own = data[offsets[row] : offsets[row + 1]], out[out_offsets[row] :]
        length = len(text)
        if flags[row] & REPLACED:
            length, _ = _replace(text, table, replacements, own)
        else:
            for at in range(length):
                own[at] = text[at]
        out_offsets[row + 1] = out_offsets[row] + length


@kernel
def _scan(
    data: np.ndarray,
    offsets: np.ndarray,
    table: np.ndarray,
    slots: np.ndarray,
    bits: int,
    spellings: np.ndarray,
    starts: np.ndarray,
    ids: np.ndarray,
    token_offsets: np.ndarray,
) -> int:
    """Number tokens in order of first sight, spelling each once, followed by a space.

    `slots` is an open hash table of (key, id + 1). Returns the bytes spelled, or -1 if the table filled up.
    """
    words = tokens = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            code_point, length = decode(data, at)
            opening = table[np.uint64(code_point)] & KIND
            if opening == SPACE:
                at += length
                continue
            first, key = at, np.uint64(0)
            while True:
                key = key * np.uint64(257) + data[np.uint64(at)]
                for i in range(1, length):
                    key = key * np.uint64(257) + data[at + i]
                at += length
                if at >= end:
                    break
                code_point, length = decode(data, at)
                if not continues(opening, table[np.uint64(code_point)] & KIND):
                    break

            size = at - first
            slot = key * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
            while True:
                word = np.int64(slots[slot, 1]) - 1
                if word < 0:
                    if words == len(starts) - 1:
                        return -1
                    word, words = np.int64(words), words + 1
                    slots[slot, 0], slots[slot, 1] = key, words
                    for i in range(size):
                        spellings[starts[word] + i] = data[first + i]
                    spellings[starts[word] + size] = 32
                    starts[words] = starts[word] + size + 1
                    break
                if slots[slot, 0] == key:
                    same = starts[word + 1] - starts[word] == size + 1
                    if same and size > _EXACT_BYTES:
                        for i in range(size):
                            same &= spellings[starts[word] + i] == data[first + i]
                    if same:
                        break
                slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
            ids[tokens] = word
            tokens += 1
        token_offsets[row + 1] = tokens
    return starts[words]
