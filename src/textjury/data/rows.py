"""What holds for rows from any source: their groups and sizes, joining them, and leaving some out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textjury import arrays
from textjury.data.dataset import Dataset, Labels, ReadOptions
from textjury.data.labels import align
from textjury.errors import InputError
from textjury.io.table import Batch
from textjury.wording import counted, located

# The fields with a value for each row, and that value for a source that lacks the field.
_ROW_FIELDS: dict[str, Any] = {"row_numbers": 0, "weights": 1.0, "slices": "", "picked": False}
_ROW_FIELDS |= dict.fromkeys(["groups", "times", "files"])


def take(dataset: Dataset, rows: np.ndarray) -> Dataset:
    columns = {name: getattr(dataset, name) for name in _ROW_FIELDS}
    taken = replace(
        dataset,
        texts=arrays.take(dataset.texts, rows),
        labels=replace(dataset.labels, targets=dataset.labels.targets[rows]),
        **{name: column[rows] for name, column in columns.items() if column is not None},
    )
    if "fingerprints" in vars(dataset):  # computed already
        vars(taken)["fingerprints"] = dataset.fingerprints.take(rows)
    return taken


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """The parts' rows in order, and their pools. Spellings of one class are joined, and classes sorted."""
    if len(parts) == 1:
        return parts[0]
    filled = [part for part in parts if len(part)] or [parts[0]]
    classes, multilabel = filled[0].labels.classes, any(part.labels.multilabel for part in filled)
    for part in filled:
        classes = align(part.labels, classes, multilabel).classes
    classes = classes if len(classes) == len(filled[0].labels.classes) else np.sort(classes)
    targets = np.concatenate([align(part.labels, classes, multilabel).targets for part in filled])
    if len({part.source for part in filled}) > 1:
        filled = [
            replace(part, files=np.full(len(part), part.source, object)) if part.files is None else part
            for part in filled
        ]
    fields: dict[str, Any] = {}
    for name, default in _ROW_FIELDS.items():
        columns = [getattr(part, name) for part in filled]
        lacking = sum(column is None for column in columns)
        if lacking == len(filled) or (lacking and default is None):
            fields[name] = None
            continue
        fields[name] = np.concatenate(
            [
                np.full(len(part), default) if column is None else column
                for part, column in zip(filled, columns, strict=True)
            ]
        )
    pools = [part.pool for part in parts if part.pool is not None]
    return replace(
        filled[0],
        texts=arrays.joined(part.texts for part in filled),
        labels=replace(filled[0].labels, classes=classes, targets=targets),
        pool=arrays.joined(pools) if pools else None,
        source=", ".join(part.source for part in parts),
        description="; ".join(dict.fromkeys(part.description for part in parts)),
        notes=tuple(f"{part.source}: {note}" for part in parts for note in part.notes),
        **fields,
    )


def as_batch(rows: Dataset) -> Batch:
    labels = arrays.strings(rows.labels.classes[rows.labels.targets])
    return Batch(pa.Table.from_arrays([rows.texts, labels], names=["text", "label"]))


def with_pool(dataset: Dataset, texts: pa.LargeStringArray) -> Dataset:
    """The dataset with more unlabelled texts. Blank ones are dropped."""
    if (blank := blank_texts(texts)).any():
        texts = arrays.take(texts, np.flatnonzero(~blank))
    if not len(texts):
        return dataset
    return replace(dataset, pool=texts if dataset.pool is None else arrays.joined([dataset.pool, texts]))


def labelled_rows(dataset: Dataset, labelled: np.ndarray) -> Dataset:
    """The rows that have a label. The others' texts join the pool."""
    if labelled.all():
        return dataset
    unlabelled = arrays.take(dataset.texts, np.flatnonzero(~labelled))
    return with_pool(keep_rows(dataset, labelled, "with no label as unlabelled", "Counted"), unlabelled)


def without_picked(dataset: Dataset) -> Dataset:
    """The rows to score a model on. Those that `suggest` picked are not a random sample."""
    if dataset.picked is None:
        return dataset
    if dataset.picked.all():
        raise InputError(
            "Every labelled row was picked by `suggest`, so a score on them would not hold for other texts. "
            "Label the rows that are marked random too."
        )
    return replace(
        keep_rows(dataset, ~dataset.picked, "that `suggest` picked, as no random sample"), picked=None
    )


def as_unlabelled(dataset: Dataset, reason: str) -> Dataset:
    """A dataset of no rows, with all the texts in its pool."""
    empty = Dataset(
        arrays.strings([]),
        Labels(np.array([], object), np.zeros(0, np.int32)),
        row_numbers=np.zeros(0, np.int64),
        pool=dataset.pool,
        source=dataset.source,
        description=dataset.description,
        columns=ReadOptions(dataset.columns.text, encoding=dataset.columns.encoding),
        notes=(f"Took every row for unlabelled: {reason}.",),
    )
    return with_pool(empty, dataset.texts)


def without_empty_classes(dataset: Dataset) -> Dataset:
    labels = dataset.labels
    if labels.multilabel or labels.descriptions:  # these classes are what a caller expects back
        return dataset
    used, targets = np.unique(labels.targets, return_inverse=True)
    if len(used) == len(labels.classes):
        return dataset
    return replace(dataset, labels=Labels(labels.classes[used], targets.astype(np.int32)))


def keep_rows(dataset: Dataset, keep: np.ndarray, reason: str, verb: str = "Left out") -> Dataset:
    """The dataset without some rows, with a note that counts them. Classes left without a row go too."""
    if keep.all():
        return dataset
    numbers = dataset.row_numbers[~keep]
    note = f"{verb} {counted(len(numbers), 'row')} {reason} ({located('row', numbers)})."
    noted = replace(dataset, notes=(*dataset.notes, note))
    return without_empty_classes(take(noted, np.flatnonzero(keep)))


def blank_texts(texts: pa.LargeStringArray) -> np.ndarray:
    """(rows,) bool: empty, or white space alone."""
    return (arrays.byte_sizes(texts) == 0) | arrays.to_numpy(pc.utf8_is_space(texts))


def group_codes(cells: Iterable[str], codes: dict[str | int, int] | None = None) -> np.ndarray:
    """Equal codes for equal cells, also across calls that share `codes`. An empty cell gets its own."""
    codes = {} if codes is None else codes
    keys = (cell.strip() or len(codes) for cell in cells)
    return np.array([codes.setdefault(key, len(codes)) for key in keys], dtype=np.int64)
