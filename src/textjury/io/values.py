"""A batch's cells as the Python values that a writer puts out."""

import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from textjury import arrays
from textjury.io.table import Batch


def flat_rows(batches: Iterable[Batch]) -> Iterator[Iterable[Sequence[Any]]]:
    """Each batch's rows, the first with the header. Nested fields get dotted names, and lists are joined."""
    for index, batch in enumerate(batches):
        cells, columns = batch.flat(), []
        for name, column in zip(cells.column_names, cells.columns, strict=True):
            values = _values(column)
            if arrays.is_list(column.type):
                values = ["|".join(map(arrays.cell_text, row or ())) for row in values]
            elif batch.records:  # as stored, since a column may mix types and a cell may be merged
                values = [record.get(name, cell) for record, cell in zip(batch.records, values, strict=True)]
            columns.append(values)
        yield chain([] if index else [cells.column_names], zip(*columns, strict=True))


def json_records(batch: Batch) -> Iterator[Any]:
    rows = zip(*map(_values, batch.cells.columns), strict=True) if batch.records is None else ()
    names = batch.cells.column_names
    return map(plain, batch.records or (dict(zip(names, row, strict=True)) for row in rows))


def plain(value: Any) -> Any:
    """At any depth, None for NaN and infinity, and a float for a decimal whose digits it keeps."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    if pa.types.is_float32(column.type):  # its own shortest digits, not those of the nearest double
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        return column.to_pylist()
    except OverflowError, ValueError:
        return list(map(_value, column))


def _value(cell: pa.Scalar) -> Any:
    """A date or time that Python cannot hold becomes ISO 8601 text."""
    try:
        return cell.as_py()
    except OverflowError, ValueError:
        if isinstance(cell, pa.StructScalar):
            return {key: _value(each) for key, each in cell.items()}
        if isinstance(cell, pa.ListScalar):
            return _values(cell.values)
        if isinstance(cell, pa.TimestampScalar | pa.Date32Scalar):
            moment = np.datetime64(cell.value, getattr(cell.type, "unit", "D"))
            return f"{moment}Z" if getattr(cell.type, "tz", None) else str(moment)
        return cell.cast(pa.string()).as_py()
