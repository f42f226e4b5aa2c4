"""Columns that a Python program holds: lists, arrays, and the frames of pandas, Polars and Arrow."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pyarrow as pa

from textjury import arrays, limits
from textjury.errors import InputError
from textjury.wording import counted, listed, megabytes, quoted

COLLECTIONS = (list, tuple, Set, np.ndarray)


def as_texts(texts: Any) -> pa.LargeStringArray:
    """One string a row, from any sequence, column or frame. A frame's columns are joined."""
    surely_small = limits.TEXT_BYTES // 4  # characters, of at most four bytes each
    if type(texts) is list and all(type(text) is str and len(text) < surely_small for text in texts):
        return arrays.strings(texts)
    return _joined(list(columns_of(texts, "texts").values()))


def _joined(columns: list[Any]) -> pa.LargeStringArray:
    if not columns:
        raise InputError("The texts are a table with no columns. Pass a list or a column of strings.")
    joined = arrays.join_texts([_text_column(column) for column in columns])
    require_text_sizes(joined, "The texts")
    return joined


def text_columns(texts: Any) -> tuple[str, ...]:
    """The names by which `select_texts` finds these columns again. Unnamed ones go by position, from 1."""
    names = list(columns_of(texts, "texts"))
    if not _is_table(texts):
        return (name,) if isinstance(name := getattr(texts, "name", None), str) and name else ()
    return (
        tuple(names)
        if all(isinstance(name, str) for name in names)
        else tuple(map(str, range(1, len(names) + 1)))
    )


def select_texts(texts: Any, wanted: Sequence[str]) -> pa.LargeStringArray:
    """`as_texts` of a frame's `wanted` columns. A lone column that is none of them is taken for the text."""
    if not _is_table(texts):
        return as_texts(texts)
    columns = columns_of(texts, "texts")
    if wanted and all(name in columns for name in wanted):
        return _joined([columns[name] for name in wanted])
    unnamed = not any(isinstance(name, str) for name in columns) or all(map(str.isdecimal, wanted))
    if (unnamed and len(columns) == len(wanted)) or (len(columns) < 2 and columns.keys().isdisjoint(wanted)):
        return as_texts(texts)
    trained = f"the columns {listed(wanted)}" if wanted else "one unnamed column"
    raise InputError(
        f"The model was trained on {trained}, but the texts have the columns {listed(columns, 10)}. "
        "Pass the column that holds the text, or a frame with the columns of training."
    )


def _is_table(values: Any) -> bool:
    return getattr(values, "ndim", 1) == 2 or any(
        hasattr(type(values), name) for name in ("column_names", "columns")
    )


def require_text_sizes(texts: pa.LargeStringArray, where: str, rows_before: int = 0) -> None:
    sizes = arrays.byte_sizes(texts)
    if len(sizes) and sizes.max() > limits.TEXT_BYTES:
        raise InputError(
            f"{where}, row {rows_before + sizes.argmax() + 1}: the text is over the limit of "
            f"{megabytes(limits.TEXT_BYTES)}. Shorten it, or split it into several rows."
        )


def columns_of(values: Any, name: str) -> dict[Any, Any]:
    """A frame's columns by name, or anything else as one column."""
    if isinstance(values, str | bytes | os.PathLike):
        raise InputError(
            f"The {name} are one string, {quoted(values)}, where a list is expected. "
            "Put a single one in a list: [value]."
        )
    has_rows = isinstance(values, Iterable) or hasattr(values, "__getitem__")
    if not has_rows or isinstance(values, Mapping | Set | np.generic):
        raise InputError(
            f"The {name} must be a list, an array or a column, not {type(values).__name__}. "
            "Pass one value for each row, in order."
        )
    if isinstance(values, np.ndarray) and values.ndim != 1:
        if values.ndim != 2:
            raise InputError(f"The {name} have {values.ndim} dimensions. Pass one value for each row.")
        return dict(enumerate(np.asarray(values).T))
    if hasattr(values, "iloc") and values.ndim == 2:  # by position, as pandas lets names repeat
        names = values.columns if values.columns.is_unique else range(values.shape[1])
        return {column: values.iloc[:, position] for position, column in enumerate(names)}
    for attribute in ("column_names", "columns"):  # Arrow and Hugging Face; Polars
        if hasattr(type(values), attribute):
            return {column: values[column] for column in getattr(values, attribute)}
    return {name: values}


def values_of(column: Any) -> list[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        column = column.astype("datetime64[us]")  # nanoseconds would come out as integers
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def single_column(values: Any, name: str) -> list[Any]:
    columns = list(columns_of(values, name).values())
    if len(columns) != 1:
        raise InputError(f"The {name} have {counted(len(columns), 'column')}. Pass one.")
    return values_of(columns[0])


def _text_column(column: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if hasattr(column, "__arrow_c_stream__") and str(column.dtype).lower() in ("str", "string"):
        try:
            return pa.chunked_array(column)
        except UnicodeEncodeError:
            pass  # a lone surrogate, which the plain path below replaces
    return arrays.strings(map(_text, values_of(column)))


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        raise InputError(f"A text is a mapping, {quoted(value)}. Pass the field that holds the text.")
    if isinstance(value, COLLECTIONS):
        return " ".join(map(arrays.cell_text, value))
    return arrays.cell_text(value)
