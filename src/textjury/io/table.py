"""What every format's reader gives: named columns of cells, a batch of rows at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from textjury import arrays, limits
from textjury.errors import InputError

type Record = dict[str, Any]
# The narrowest Arrow type for a column whose values have only these Python types.
_TYPES: list[tuple[set[type], pa.DataType]] = [
    ({bool}, pa.bool_()),
    ({int}, pa.int64()),
    ({int, float}, pa.float64()),
    ({date}, pa.date32()),
    ({date, datetime}, pa.timestamp("us")),
]


@dataclass(frozen=True)
class Batch:
    cells: pa.Table
    records: list[Record] | None = None  # the rows of JSON or a spreadsheet as stored, to be written back

    def flat(self) -> pa.Table:
        """The cells, with nested fields as columns under dotted names."""
        cells = self.cells
        while any(pa.types.is_struct(kind) for kind in cells.schema.types):
            cells = cells.flatten()
        return cells


@dataclass(frozen=True)
class Table:
    name: str
    description: str
    batches: Iterator[Batch]  # at least one, all with the same columns
    notes: list[str] = field(default_factory=list)  # complete once the batches have been read
    text: tuple[str, ...] = ()  # set where the format itself says which columns these are
    label: tuple[str, ...] = ()

    def read_all(self) -> pa.Table:
        """The flat cells of every batch. This uses the batches up."""
        return pa.concat_tables([batch.flat() for batch in self.batches])


def batch_of(rows: Sequence[Sequence[str]], names: Sequence[str]) -> Batch:
    columns = [arrays.strings([row[position] for row in rows]) for position in range(len(names))]
    return Batch(pa.Table.from_arrays(columns, names=list(names)))


def at_least_one(batches: Iterator[Batch], names: Sequence[str] = ("text",)) -> Iterator[Batch]:
    batches = (batch for batch in batches if batch.cells.num_rows or batch.records)
    yield next(batches, None) or batch_of([], names)
    yield from batches


def tabulate(
    read: Callable[[], Iterable[tuple[list[Record], list[Record]]]], name: str, typed: bool, width: int = 0
) -> Iterator[Batch]:
    """Batches from parts of (stored records, flat rows). Unless `typed`, cells are strings or lists of them.

    `read` is called twice, since any row may bring a new column or type.
    """
    kinds: dict[str, set[type]] = {}
    for _, rows in read():
        for row in rows:
            for column, value in row.items():
                oversized = type(value) is int and value.bit_length() > 63
                kinds.setdefault(column, set()).add(str if oversized else type(value))
        if len(kinds) > max(limits.COLUMNS, width):
            raise InputError(f"{name} has over {limits.COLUMNS:,} fields. Export only the texts and labels.")

    def batch(records: list[Record], rows: list[Record]) -> Batch:
        columns = [_column([row.get(key) for row in rows], kinds[key] - {type(None)}, typed) for key in kinds]
        names = arrays.strings(kinds).to_pylist()  # without lone surrogates
        return Batch(pa.Table.from_arrays(columns, names=names), records if typed else None)

    return (batch(*part) for part in read())


def _column(values: list[Any], kinds: set[type], typed: bool) -> pa.Array:
    if list in kinds:
        lists = [value if isinstance(value, list | None) else [value] for value in values]
        return arrays.string_lists([row and list(map(arrays.cell_text, row)) for row in lists])
    column = arrays.strings(map(arrays.cell_text, values))
    if not typed:
        return column
    column = pc.if_else(arrays.mask(map(arrays.is_missing, values)), pa.nulls(1, column.type)[0], column)
    return column.cast(next((kind for python, kind in _TYPES if kinds and kinds <= python), column.type))
