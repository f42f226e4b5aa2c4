"""Texts and labels that a Python program already holds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from textjury import arrays
from textjury.data.dataset import Dataset, Labels, ReadOptions
from textjury.data.labels import membership, sorted_classes
from textjury.data.leakage import require_no_label_column
from textjury.data.rows import group_codes, labelled_rows, with_pool
from textjury.data.sheet import PICKED
from textjury.data.times import time_order
from textjury.data.weights import sample_weights, without_weightless
from textjury.errors import InputError
from textjury.frames import (
    COLLECTIONS,
    as_texts,
    columns_of,
    select_texts,
    single_column,
    text_columns,
    values_of,
)
from textjury.wording import counted


def as_dataset(
    texts: Any,
    labels: Any,
    groups: Any = None,
    times: Any = None,
    weights: Any = None,
    unlabelled: Any = None,
    picked: Any = None,
) -> Dataset:
    """Labelled texts. The classes keep the type of the labels, and texts without one form the pool."""
    given, texts = texts, as_texts(texts)
    found, labelled = _labels([None] * len(texts) if labels is None else labels)
    group_values = None if groups is None else single_column(groups, "groups")
    time_values = None if times is None else single_column(times, "times")
    weight_values = None if weights is None else single_column(weights, "weights")
    marks = None if picked is None else single_column(picked, "marks of picked rows")
    for name, values in {
        "labels": labelled,
        "groups": group_values,
        "times": time_values,
        "weights": weight_values,
        "marks of picked rows": marks,
    }.items():
        if values is not None and len(values) != len(texts):
            raise InputError(
                f"There are {counted(len(texts), 'text')} but {len(values):,} {name}. Give one for each text."
            )
    notes: list[str] = []
    if time_values is not None:
        times = time_order(map(arrays.cell_text, time_values), "The times", notes, labelled)
    dataset = Dataset(
        texts,
        found,
        row_numbers=np.arange(1, len(texts) + 1),
        groups=None if group_values is None else group_codes(map(arrays.cell_text, group_values)),
        times=times,
        picked=None if marks is None else np.array([mark in (True, PICKED) for mark in marks], bool),
        columns=ReadOptions(text=text_columns(given)),
        notes=tuple(notes),
    )
    require_no_label_column(columns_of(given, "texts"), texts, found, labelled)
    if weight_values is not None:
        weights = sample_weights(weight_values, "The sample weights", np.flatnonzero(labelled))
        dataset = replace(dataset, weights=weights)
    dataset = without_weightless(labelled_rows(dataset, labelled))
    if unlabelled is None:
        return dataset
    return with_pool(dataset, select_texts(unlabelled, dataset.columns.text))


def _labels(labels: Any) -> tuple[Labels, np.ndarray]:
    """The labels, and a (rows,) mask of the rows that have one."""
    if hasattr(labels, "toarray"):  # a SciPy sparse matrix
        labels = labels.toarray()
    columns = columns_of(labels, "labels")
    if len(columns) != 1:
        matrix = np.array([values_of(column) for column in columns.values()], dtype=object).T
        return _indicator_labels(matrix, list(columns))
    (column,) = columns.values()
    values = values_of(column)
    if not any(issubclass(kind, COLLECTIONS) for kind in set(map(type, values))):
        return _single_labels(values, getattr(column, "dtype", None))
    if _is_matrix(values):
        return _indicator_labels(np.array(values, dtype=object), list(range(len(values[0]))))
    labelled = np.array([isinstance(value, COLLECTIONS) or not _is_blank(value) for value in values])
    cells = (value if isinstance(value, COLLECTIONS) else [value] for value in values)
    rows = [[member for member in cell if not _is_blank(member)] for cell in cells]
    classes = sorted_classes({member for row in rows for member in row})
    position = {name: index for index, name in enumerate(classes.tolist())}
    targets = membership([[position[member] for member in row] for row in rows], len(classes))
    return Labels(classes, targets), labelled


def _single_labels(values: list[Any], dtype: Any) -> tuple[Labels, np.ndarray]:
    if any(issubclass(kind, Mapping) for kind in set(map(type, values))):
        raise InputError("The labels are mappings. Pass each row's label, or a list of its labels.")
    classes = sorted_classes({value for value in set(values) if not _is_blank(value)})
    position = {name: index for index, name in enumerate(classes.tolist())}
    targets = np.array([position.get(value, -1) for value in values], dtype=np.int32)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        classes = classes.astype(dtype)
    return Labels(classes, targets), targets >= 0


def _is_matrix(rows: list[Any]) -> bool:
    even = all(isinstance(row, list | tuple | np.ndarray) and len(row) == len(rows[0]) > 1 for row in rows)
    return even and all(cell in (0, 1) for row in rows for cell in row)


def _indicator_labels(matrix: np.ndarray, names: list[Any]) -> tuple[Labels, np.ndarray]:
    if matrix.ndim != 2 or any(arrays.is_missing(cell) or cell not in (0, 1) for cell in set(matrix.flat)):
        raise InputError(
            "Labels in several columns must all be 0 or 1, with a column for each class. "
            "Otherwise pass one column, or a list of labels for each row."
        )
    classes = np.array(names, dtype=object if any(isinstance(name, str) for name in names) else None)
    labels = Labels(classes, np.ascontiguousarray(matrix, dtype=bool), as_matrix=True)
    return labels, np.ones(len(matrix), dtype=bool)


def _is_blank(label: Any) -> bool:
    return not label.strip() if isinstance(label, str) else arrays.is_missing(label)
