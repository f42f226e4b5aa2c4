"""Text columns that give the label away."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from textjury import arrays
from textjury.data.dataset import Labels
from textjury.errors import InputError
from textjury.frames import values_of
from textjury.wording import quoted

_SAMPLE = 2_000  # rows


def require_no_label_column(
    columns: Mapping[Any, Any], texts: pa.LargeStringArray, labels: Labels, labelled: np.ndarray
) -> None:
    """Refuse a column that is the label or, beside other columns, one that stands for it value by value."""
    rows = np.flatnonzero(labelled)
    rows = rows[:: 1 + len(rows) // _SAMPLE]
    targets = labels.targets[rows]
    keys = [row.tobytes() for row in targets]
    if not 1 < len(set(keys)) <= len(rows) / 2:
        return
    for name, column in columns.items():
        if len(columns) == 1:  # nearly always real text, which the first row shows
            first = texts[int(rows[0])].as_py()
            leaks = not labels.multilabel and first == str(labels.classes[targets[0]])
            leaks = leaks and arrays.take(texts, rows).to_pylist() == list(map(str, labels.classes[targets]))
        else:
            values = values_of(column)
            cells = [arrays.cell_text(values[row]) for row in rows]
            kinds = len(set(cells))
            # With several labels a row, a 0/1 column may stand for just one of them.
            single = [each.tolist() for each in targets.T] if labels.multilabel and kinds == 2 else []
            leaks = any(
                len(set(zip(cells, own, strict=True))) == kinds == len(set(own)) for own in (keys, *single)
            )
        if leaks:
            raise InputError(
                f"The text column {quoted(name)} is the label, or stands for it, so a model would only copy "
                "it. Pass the text columns alone."
            )
