"""The columns that `suggest` adds to a labelling sheet, and recognising them when the sheet comes back."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textjury import arrays
from textjury.wording import folded

LABEL, GUESS_SUFFIX, SAMPLING = "label", "_guess", "sampling"
RANDOM, PICKED = "random", "picked"


@dataclass(frozen=True)
class Sheet:
    label: tuple[str, ...]  # empty if it has another name than `label`, and no guess beside it
    added: tuple[str, ...]  # neither text nor label
    picked: np.ndarray  # (rows,) bool


def as_sheet(cells: pa.Table) -> Sheet | None:
    """The parts of a labelling sheet, or None for any other table. Columns may have been moved or added."""
    names = {folded(name): name for name in cells.column_names}
    if SAMPLING not in names:
        return None
    marks = arrays.as_strings(cells[names[SAMPLING]]).dictionary_encode()
    values = np.array([folded(mark) for mark in marks.dictionary.to_pylist()], object)
    if PICKED not in values and set(values) - {""} != {RANDOM}:
        return None
    # The pool may have such a pair of its own, but the sheet's columns come after it.
    label = [key for key in names if key + GUESS_SUFFIX in names or key == LABEL][-1:]
    added = [key for key in (*(key + GUESS_SUFFIX for key in label), SAMPLING) if key in names]
    picked = (values != RANDOM)[arrays.to_numpy(marks.indices)]  # nor is a row that someone added random
    return Sheet(tuple(names[key] for key in label), tuple(names[key] for key in added), picked)


def unescaped(cells: pa.Table) -> pa.Table:
    """Without the apostrophes that keep a spreadsheet from taking a cell of a CSV sheet for a formula."""
    columns = [
        pc.replace_substring_regex(column, r"^'(\s*[-=+@])", r"\1")
        if arrays.is_string(column.type)
        else column
        for column in cells.columns
    ]
    return pa.Table.from_arrays(columns, schema=cells.schema)
