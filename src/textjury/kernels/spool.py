"""Arrays that move to a temporary file, and are memory-mapped, once they grow large."""

import mmap
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from itertools import product
from typing import IO

import numpy as np

from textjury.errors import InputError

MOST_BYTES_IN_MEMORY = 2**28  # for one array
_BLOCKS_AT_ONCE = 64
_maps: set[weakref.ref[mmap.mmap]] = set()  # a WeakSet cannot be read while another thread adds to it


class Spool:
    """A flat array, written piece by piece. Its file has no name, so not even a kill leaves it behind."""

    def __init__(self) -> None:
        self._pieces: list[np.ndarray] = []
        self._bytes = 0
        self._file: IO[bytes] | None = None

    def append(self, piece: np.ndarray) -> None:
        self._pieces.append(piece)
        self._dtype, self._bytes = piece.dtype, self._bytes + piece.nbytes
        if self._bytes <= MOST_BYTES_IN_MEMORY:
            return
        try:  # written, not mapped: a full disk is then an error rather than a crash
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.writelines(each.data for each in self._pieces)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Data this large needs temporary files, and {tempfile.gettempdir()} could not take them: "
                f"{error.strerror}. Set TMPDIR to a folder with room for ten times the text."
            ) from error
        self._pieces.clear()
        page_out()

    def array(self) -> np.ndarray:
        if self._file is None:
            return self._pieces[0] if len(self._pieces) == 1 else np.concatenate(self._pieces)
        with self._file:
            # Writable, because kernels would compile again for a read-only array.
            mapped = mmap.mmap(self._file.fileno(), self._bytes)
        _maps.add(weakref.ref(mapped, _maps.discard))
        return np.frombuffer(mapped, self._dtype)


def page_out() -> None:
    """Hand the pages that were read from spooled arrays back to the system, which caches what it can."""
    for reference in _maps.copy():
        if (mapped := reference()) is not None:
            _page_out(mapped, 0, len(mapped))


def _page_out(mapped: mmap.mmap, first: int, size: int) -> None:
    if hasattr(mmap, "MADV_DONTNEED") and first < len(mapped):
        mapped.madvise(mmap.MADV_DONTNEED, first - first % mmap.PAGESIZE, size)


def nearby(
    offsets: np.ndarray, arrays: Sequence[np.ndarray], rows: np.ndarray, seed: int | np.random.Generator = 0
) -> Iterator[np.ndarray]:
    """Places in `rows`, in groups that each read a bounded part of ragged arrays of 4-byte entries.

    A group is a random choice of blocks, so that a file that is sorted by class still gives mixed groups.
    """
    block = MOST_BYTES_IN_MEMORY // 4 // _BLOCKS_AT_ONCE // 2
    if 4 * offsets[-1] <= MOST_BYTES_IN_MEMORY:
        yield np.arange(len(rows))
        return
    owners = (getattr(array.base, "obj", None) for array in arrays)
    maps = [owner for owner in owners if isinstance(owner, mmap.mmap)]
    blocks = offsets[-1] // block + 1
    groups = -(-blocks // _BLOCKS_AT_ONCE)
    group_of_block = np.random.default_rng(seed).permutation(blocks) % groups
    group_of_row = group_of_block[offsets[rows] // block]
    for group in range(groups):
        yield np.flatnonzero(group_of_row == group)
        # Only its own blocks, since another thread may be in the middle of others.
        for mapped, place in product(maps, np.flatnonzero(group_of_block == group).tolist()):
            _page_out(mapped, 4 * block * place, 4 * block)
    page_out()
