"""Rows of ids of unequal length, stored end to end so that memory follows real tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from textjury.kernels.jit import kernel
from textjury.kernels.spool import Spool, page_out

End = Literal["front", "back"]


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


@dataclass(frozen=True)
class Ragged:
    ids: np.ndarray  # (total,) int32
    offsets: np.ndarray  # (rows + 1,) int64, from 0

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> Ragged:
        lengths = np.array([len(row) for row in rows], np.int64)
        return cls(np.fromiter(chain.from_iterable(rows), np.int32), offsets_of(lengths))

    @classmethod
    def join(cls, parts: Iterable[Ragged]) -> Ragged:
        ids, lengths = Spool(), []
        for part in parts:
            ids.append(part.ids)
            lengths.append(part.lengths)
        return cls(ids.array(), offsets_of(np.concatenate(lengths)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return self.ids, self.offsets

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def row_of_each_id(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.lengths)

    def slice(self, first: int, stop: int) -> Ragged:
        offsets = self.offsets[first : stop + 1]
        return Ragged(self.ids[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, rows: np.ndarray) -> Ragged:
        return self._gather(self.offsets[:-1][rows], self.offsets[1:][rows])

    def truncate(self, length: int, end: End = "front") -> Ragged:
        """Drop ids from the given end of each row that is longer than `length`."""
        if len(self.ids) <= length:
            return self
        kept = np.minimum(self.lengths, length)
        starts = self.offsets[1:] - kept if end == "front" else self.offsets[:-1]
        return self._gather(starts, starts + kept)

    def pad(self, length: int, padding: End = "front", truncation: End = "front") -> np.ndarray:
        """(rows, length), filled with zeros at the `padding` end."""
        rows = self.truncate(length, truncation)
        columns = np.arange(length)
        real = (columns[::-1] if padding == "front" else columns) < rows.lengths[:, None]
        padded = np.zeros(real.shape, np.int32)
        padded[real] = rows.ids
        return padded

    def translate(self, new_ids: np.ndarray, prefix: int = -1) -> Ragged:
        """Replace each id by `new_ids[id]`, leaving out negative ones. A `prefix` id opens every row."""
        bounds = len(self.offsets)
        ids, offsets = np.empty(len(self.ids) + bounds, np.int32), np.zeros(bounds, np.int64)
        _translate(self.ids, self.offsets, new_ids.astype(np.int32, copy=False), prefix, ids, offsets)
        return Ragged(ids[: offsets.item(-1)], offsets)

    def counts(self, size: int) -> np.ndarray:
        """How often each id below `size` occurs. np.bincount would first copy the ids to 64 bits."""
        counts = np.zeros(size, np.int64)
        page_out()
        _count(self.ids, counts)
        page_out()
        return counts

    def _gather(self, starts: np.ndarray, stops: np.ndarray) -> Ragged:
        offsets = offsets_of(stops - starts)
        ids = np.empty(offsets[-1], np.int32)
        _copy_ranges(self.ids, starts, offsets, ids)
        return Ragged(ids, offsets)


@kernel
def _copy_ranges(source: np.ndarray, starts: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(starts)):
        kept, copy = source[starts[row] :], out[offsets[row] : offsets[row + 1]]
        for i in range(len(copy)):
            copy[i] = kept[i]


@kernel
def _translate(
    ids: np.ndarray,
    offsets: np.ndarray,
    new_ids: np.ndarray,
    prefix: int,
    out: np.ndarray,
    out_offsets: np.ndarray,
) -> None:
    written = 0
    for row in range(len(offsets) - 1):
        out[written] = prefix
        written += prefix >= 0
        for old in ids[offsets[row] : offsets[row + 1]]:
            new = new_ids[old]
            out[written] = new
            written += new >= 0
        out_offsets[row + 1] = written


@kernel
def _count(ids: np.ndarray, counts: np.ndarray) -> None:
    for value in ids:
        counts[value] += 1
