"""Buffers for the kernels. Fresh memory costs a page fault every 4 kB, so large ones are used again."""

import math
import weakref
from collections import defaultdict

import numpy as np

from textjury.kernels.lanes import line_aligned
from textjury.kernels.simd import LANES

_WORTH_ALIGNING, _WORTH_KEEPING = 2**11, 2**15  # floats
_MAX_KEPT = 2**27  # floats in all spare buffers
_spare: defaultdict[int, list[np.ndarray]] = defaultdict(list)  # by size


def whole_vectors(width: int) -> int:
    return width + -width % LANES


def real_lanes(blocks: int, width: int) -> np.ndarray:
    """The positions that are not padding, in blocks that are each widened to whole vectors."""
    return (whole_vectors(width) * np.arange(blocks)[:, None] + np.arange(width)).ravel()


def aligned(*shape: int) -> np.ndarray:
    """For floats that are read many times: they start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    return line_aligned(size).reshape(shape) if _WORTH_ALIGNING <= size < _WORTH_KEEPING else empty(*shape)


def empty(*shape: int) -> np.ndarray:
    """Uninitialised floats."""
    size = math.prod(shape)
    if size < _WORTH_KEEPING:
        return np.empty(shape, np.float32)
    capacity = 1 << (size - 1).bit_length()  # pages that are never touched cost nothing
    try:
        memory = _spare[capacity].pop()
    except IndexError:
        memory = line_aligned(capacity)
    lent = np.frombuffer(memory.data, np.float32, size)  # unlike a slice, it lives as long as any view of it
    weakref.finalize(lent, _take_back, memory).atexit = False  # models may still predict at the exit
    return lent.reshape(shape)


def zeros(*shape: int) -> np.ndarray:
    array = aligned(*shape)
    array.fill(0)
    return array


def free_spare() -> None:
    _spare.clear()


def _take_back(memory: np.ndarray) -> None:
    if len(memory) <= _MAX_KEPT:
        if len(memory) + sum(size * len(kept) for size, kept in _spare.copy().items()) > _MAX_KEPT:
            free_spare()
        _spare[len(memory)].append(memory)
