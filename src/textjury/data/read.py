"""A file or folder of labelled text, as a dataset."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from textjury import arrays
from textjury.data.columns import Columns
from textjury.data.dataset import Dataset, Labels, ReadOptions
from textjury.data.label_cells import read_labels
from textjury.data.leakage import require_no_label_column
from textjury.data.rows import as_unlabelled, blank_texts, group_codes, keep_rows, labelled_rows
from textjury.data.sheet import as_sheet, unescaped
from textjury.data.times import months, time_order
from textjury.data.weights import sample_weights, without_weightless
from textjury.errors import InputError
from textjury.frames import require_text_sizes
from textjury.io.files import File, Folder, locate, unwrapped
from textjury.io.formats.detect import open_table
from textjury.io.names import LABEL, find_column, last_word
from textjury.io.table import Table
from textjury.wording import folded, listed, quoted

_AUTOMATIC = ReadOptions()
_TOTALS = {"total", "totals", "grand total", "sum"}


class NoLabelsError(InputError):
    """A table has texts, but no column that is clearly its labels, or an empty one."""

    def __init__(
        self, message: str, table: Table, cells: pa.Table, text: tuple[str, ...], label: tuple[str, ...]
    ) -> None:
        super().__init__(message)
        self._table, self._cells, self.text, self.label = table, cells, text, label

    def rows(self) -> Dataset:
        """A dataset of no rows, with the texts as its pool."""
        table, nothing = self._table, np.zeros(0, np.int32)
        texts = _texts(table, self._cells, self.text)
        rows = Dataset(texts, Labels(nothing, nothing), nothing, columns=ReadOptions(self.text))
        reason = f"{listed(self.label)} is empty" if self.label else "found no label column"
        return as_unlabelled(replace(rows, source=table.name, description=table.description), reason)

    def other_cells(self) -> set[str]:
        """A sample of the cells that might have been labels."""
        others = [] if self.label else [name for name in self._cells.column_names if name not in self.text]
        return {cell for name in others for cell in arrays.string_values(self._cells[name][:1_000])}


def read_dataset(
    source: str | Path, options: ReadOptions = _AUTOMATIC, *, remembered: ReadOptions | None = None
) -> Dataset:
    """Read labelled texts. Columns come from `options`, else from `remembered`, else from the file.

    Of a folder with a training and a test part, this reads the first, or the second if there is a run to
    remember.
    """
    train, test = train_and_test(locate(source))
    return without_weightless(_read_rows(test if test and remembered else train, options, remembered))


def read_splits(
    source: str | Path,
    options: ReadOptions,
    remembered: ReadOptions | None = None,
    groups: dict[str | int, int] | None = None,
) -> tuple[Dataset, Dataset | None]:
    """A path's training rows, and its test rows if it has a labelled part of that name."""
    train_part, test_part = train_and_test(locate(source))
    train = _read_rows(train_part, options, remembered, groups)
    if test_part is None:
        return train, None
    try:
        test = _read_rows(test_part, ReadOptions(encoding=options.encoding), train.columns)
        if test.columns.label != train.columns.label:
            raise InputError("It lacks the label column.")
    except InputError as error:  # a competition's test file has no labels
        cause = str(error).splitlines()[0].partition(" Read as")[0]
        return replace(train, notes=(*train.notes, f"Did not test on {test_part.name}. {cause}")), None
    return train, test


def train_and_test(found: File | Folder) -> tuple[File | Folder, File | Folder | None]:
    """The parts that are named as such in a folder or an archive, or else the whole of it."""
    if isinstance(found, File):
        return found, None
    train, test = (
        [name for name in found.contents() if re.search(rf"(?<![a-z]){part}(ing)?(?![a-z])", name.lower())]
        for part in ("train", "test")
    )
    subfolders = {path[0] for path in found.files if len(path) > 1}
    is_class = not test and len(subfolders) > 1  # as in bus/, car/, train/

    def part(names: list[str]) -> File | Folder | None:
        """One file or folder, or shards such as train-00000.parquet and train-00001.parquet."""
        if len({re.sub(r"-[0-9a-f]{16}|\d+", "", name) for name in names}) != 1:
            return None
        return unwrapped(
            Folder(found.name, {path: file for path, file in found.files.items() if path[0] in names})
        )

    return (found, None) if is_class or not (first := part(train)) else (first, part(test))


def _read_rows(
    found: File | Folder,
    options: ReadOptions,
    remembered: ReadOptions | None = None,
    groups: dict[str | int, int] | None = None,
) -> Dataset:
    """Weights are as written, and `groups` holds the codes of earlier files, so that files can be joined."""
    remembered = remembered or _AUTOMATIC
    extras = {name: given for name in ("group", "time", "weight", "by") if (given := getattr(options, name))}
    wanted = [*(options.text or remembered.text), *(options.label or remembered.label), *extras.values()]
    table = open_table(found, options.encoding, wanted)
    cells = table.read_all()
    cells = pa.Table.from_arrays([arrays.one_chunk(column) for column in cells.columns], schema=cells.schema)
    if not cells.num_rows:
        raise InputError(f"{table.name} has no rows of data, only the names {listed(cells.column_names)}.")

    cells = unescaped(cells) if (sheet := as_sheet(cells)) else cells
    columns = Columns(table, cells)
    if remembered.weight in cells.column_names:
        extras.setdefault("weight", remembered.weight)
    extras = {name: columns.find([given], f"--{name}")[0] for name, given in extras.items()}
    # Rows may well be scored by their label.
    reserved = [
        name
        for role, name in extras.items()
        if role != "by" or not (name in remembered.label or last_word(name) in LABEL)
    ]
    reserved += sheet.added if sheet else ()
    expected = sheet.label if sheet and sheet.label else remembered.label
    named = filter(None, (find_column(name, columns.names) for name in options.label))
    text = columns.text(options.text, remembered.text, [*named, *reserved])
    try:
        label = columns.label(options.label, expected, [*reserved, *text])
    except InputError as error:
        raise NoLabelsError(str(error), table, cells, text, ()) from None
    if both := set(text) & set(label):
        raise InputError(f"{listed(both)} cannot be both the text and the label. Pass different columns.")
    if (weight := extras.get("weight")) in (*text, *label):
        raise InputError(f"{quoted(weight)} cannot be the weight and also the text or label. Pass another.")
    columns.note_spill(text, [*reserved, *label])

    cells = _explode_examples(cells, text, label, table.notes)
    texts = _texts(table, cells, text)
    separator = options.label_separator
    if separator is None and (sheet or list(map(folded, label)) == list(map(folded, remembered.label))):
        separator = remembered.label_separator
    if sheet and options.label_separator is None and separator != "":  # its guesses are joined by bars
        separator = "|" if "|" in "".join(arrays.string_values(cells[label[0]])) else separator
    read = read_labels(cells.select(label), separator, table.name, table.notes)
    if not read.labelled.any():
        problem = f"{table.name} has no labels in {listed(label)}. Fill them in, or pass --label."
        raise NoLabelsError(problem, table, cells, text, label)
    if len(text) > 1:
        require_no_label_column({name: cells[name] for name in text}, texts, read.labels, read.labelled)

    def parsed(role: str, parse: Callable[[list[str], str], np.ndarray]) -> np.ndarray | None:
        name = extras.get(role)
        return (
            None
            if name is None
            else parse(arrays.string_values(cells[name]), f"{table.name}, column {quoted(name)}")
        )

    dataset = Dataset(
        texts,
        read.labels,
        row_numbers=np.arange(1, len(texts) + 1),
        groups=parsed("group", lambda values, where: group_codes(values, groups)),
        times=parsed(
            "time",
            lambda values, where: time_order(values, where, table.notes, read.labelled, groups is not None),
        ),
        slices=parsed("by", lambda values, where: np.array(months([*map(str.strip, values)], where), object)),
        picked=sheet.picked if sheet and len(sheet.picked) == len(texts) else None,
        source=table.name,
        description=table.description,
        columns=ReadOptions(text, label, encoding=options.encoding, label_separator=read.separator, **extras),
        notes=tuple(table.notes),
    )
    dataset = _without_headers_and_totals(labelled_rows(dataset, read.labelled))
    kept = dataset.row_numbers - 1  # only these need a weight
    weights = parsed("weight", lambda values, where: sample_weights(values, where, kept)[kept])
    return replace(dataset, weights=weights)


def _texts(table: Table, cells: pa.Table, text: tuple[str, ...]) -> pa.LargeStringArray:
    texts = arrays.join_texts([cells[name] for name in text])
    require_text_sizes(texts, table.name)
    return texts


def _explode_examples(
    cells: pa.Table, text: tuple[str, ...], label: tuple[str, ...], notes: list[str]
) -> pa.Table:
    """Chatbots keep one record for each class, with a list of its examples."""
    if len(text) > 1 or not arrays.is_list(cells[text[0]].type):
        return cells
    if len(arrays.as_strings(cells[label[0]]).unique()) < cells.num_rows:
        return cells
    examples = arrays.one_chunk(cells[text[0]])
    notes.append(f"Took each item of {quoted(text[0])} for a row of its own.")
    rows = cells.drop_columns(list(text)).take(examples.value_parent_indices())
    return rows.append_column(text[0], examples.flatten())


def _without_headers_and_totals(dataset: Dataset) -> Dataset:
    """Leave out what is part of the file but no example: a repeated header, a line of totals, a footer."""
    labels, names = dataset.labels, dataset.columns
    if labels.multilabel:
        return dataset
    dropped = np.zeros(len(dataset), dtype=bool)
    classes = labels.classes.tolist()
    headers = [index for index, name in enumerate(classes) if name.lstrip("\ufeff") == names.label[0]]
    for row in np.flatnonzero(np.isin(labels.targets, headers)):
        dropped[row] = dataset.texts[int(row)].as_py().lstrip("\ufeff").strip() == "\n".join(names.text)
    blank = blank_texts(dataset.texts)
    blank[-1] |= folded(dataset.texts[-1].as_py()[:20]).rstrip(":") in _TOTALS
    if not blank.all():
        has_text = np.bincount(labels.targets[~blank], minlength=len(classes)) > 0
        dropped |= ~has_text[labels.targets] & (labels.counts()[labels.targets] == 1)
    return keep_rows(dataset, ~dropped, "with the header again, or with no text and a label of its own")
