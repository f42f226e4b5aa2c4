"""Moving values into and out of Arrow.

`pa.array`, `pa.scalar` and `to_numpy` import pandas wherever it is installed, which takes longer than a small
prediction does. These functions work on the buffers instead.
"""

import json
from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate, batched, chain
from typing import Any

import numpy as np
import pyarrow as pa

from textjury.kernels.spool import Spool

_BYTES_AT_ONCE = 2**26
_ROWS_AT_ONCE = 2**15


def strings(values: Iterable[str]) -> pa.LargeStringArray:
    batches = batched(values, _ROWS_AT_ONCE, strict=False)
    first = _encode_batch(next(batches, ()))
    if len(first) < _ROWS_AT_ONCE:
        return first
    return joined(chain([first], map(_encode_batch, batches)))


def _encode_batch(values: Sequence[str]) -> pa.LargeStringArray:
    # A lone surrogate becomes "?".
    encoded = [value.encode("utf-8", "replace") for value in values]
    offsets = array("q", accumulate(map(len, encoded), initial=0))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def string(value: str) -> pa.Scalar:
    return strings([value])[0]


def string_lists(rows: Sequence[Sequence[str] | None]) -> pa.LargeListArray:
    offsets = np.cumsum([0, *(len(row or ()) for row in rows)])
    values = strings(value for row in rows for value in row or ())
    return pa.LargeListArray.from_arrays(from_numpy(offsets), values, mask=mask(row is None for row in rows))


def mask(flags: Iterable[bool]) -> pa.BooleanArray:
    return from_numpy(np.fromiter(flags, bool))


def from_numpy(values: np.ndarray) -> pa.Array:
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numpy(values: pa.Array) -> np.ndarray:
    """A read-only view of numbers or booleans that have no nulls."""
    if pa.types.is_boolean(values.type):
        return to_numpy(values.cast(pa.uint8())).view(bool)
    return np.from_dlpack(values)


def one_chunk(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks > 1 and column.type == pa.large_string() and not column.null_count:
        return joined(column.chunks)
    chunks = column.chunks or [pa.nulls(0, column.type)]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def joined(chunks: Iterable[pa.LargeStringArray]) -> pa.LargeStringArray:
    """Chunks without nulls as one array, which moves to a temporary file if it is large."""
    content, sizes = Spool(), [np.zeros(1, np.int64)]
    for starts, data in map(string_buffers, chunks):
        sizes.append(np.diff(starts))
        content.append(data[starts[0] : starts[-1]])
    offsets = np.concatenate(sizes).cumsum()
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content.array())]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def take(texts: pa.LargeStringArray, rows: np.ndarray) -> pa.LargeStringArray:
    pieces = np.array_split(rows, 1 + texts.nbytes * len(rows) // max(len(texts), 1) // _BYTES_AT_ONCE)
    return joined(texts.take(from_numpy(piece)) for piece in pieces)


def string_buffers(texts: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """The (rows + 1,) offsets, and the UTF-8 bytes that they point into."""
    _, offsets, content = texts.buffers()
    if not len(texts):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    offsets = np.frombuffer(offsets, np.int64, len(texts) + 1, texts.offset * 8)
    return offsets, np.frombuffer(content or b"", np.uint8)


def byte_sizes(texts: pa.LargeStringArray) -> np.ndarray:
    return np.diff(string_buffers(texts)[0])


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_string(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_missing(value: Any) -> bool:
    """None, or anything that does not equal itself: NaN, NaT and pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        return True


def cell_text(value: Any) -> str:
    """Any cell's value as a person would write it."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if is_missing(value) else str(value)


def as_strings(column: pa.Array | pa.ChunkedArray) -> pa.LargeStringArray:
    """Any column as one chunk of strings, with "" for what is missing."""
    if not is_string(column.type):
        try:
            return strings(map(cell_text, column.to_pylist()))
        except OverflowError, ValueError:  # Arrow can write dates that Python cannot hold
            if not pa.types.is_temporal(column.type):
                raise
    column = one_chunk(column.cast(pa.large_string()))
    return column.fill_null(string("")) if column.null_count else column


def string_values(column: pa.Array | pa.ChunkedArray) -> list[str]:
    return as_strings(column).to_pylist()


def join_texts(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.LargeStringArray:
    """One text a row. A list is taken for tokens, and each further column starts a new line."""
    parts = [
        strings(" ".join(map(cell_text, row or ())) for row in column.to_pylist())
        if is_list(column.type)
        else as_strings(column)
        for column in columns
    ]
    if len(parts) == 1:
        return parts[0]
    rows = zip(*(part.to_pylist() for part in parts), strict=True)
    return strings("\n".join(filter(None, row)) for row in rows)
