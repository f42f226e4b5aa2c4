"""A labelling sheet: a pool file's suggested rows, with an empty label column."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from textjury import arrays
from textjury.analysis.suggest import Suggestions
from textjury.data import sheet
from textjury.data.dataset import ReadOptions
from textjury.data.label_cells import read_labels
from textjury.data.labels import label_key, label_names, sorted_classes
from textjury.data.rows import blank_texts
from textjury.data.stream import TextStream, extended, stream_texts
from textjury.errors import InputError
from textjury.io import names
from textjury.io.table import Batch
from textjury.io.write import write_batches
from textjury.io.xlsx import Form
from textjury.run.run import Run
from textjury.wording import counted, listed


class PoolFile:
    """A file's texts, and which of them have a label. Only the suggested rows' other cells are ever held."""

    def __init__(self, source: str, options: ReadOptions, run: Run | None) -> None:
        self.run, remembered = run, run.columns if run else ReadOptions()
        self._open: Callable[[], TextStream] = lambda: stream_texts(source, options, remembered, "train")
        stream, chunks, tables = self._open(), list[pa.LargeStringArray](), list[pa.Table]()
        for batch, texts in stream.with_texts():
            cells = batch.flat()
            if not chunks:
                likely = _label_columns(stream, cells.column_names, options.label, remembered.label)
            chunks.append(texts)
            tables.append(cells.select(likely))
        self.texts, cells = arrays.joined(chunks), pa.concat_tables(tables)
        filled = {name: ~blank_texts(arrays.join_texts([cells[name]])) for name in likely}
        named = [names.find_column(each, likely) for each in (*options.label, *remembered.label)]
        self.classes: list[str] = [] if run is None else list(map(str, run.classes))

        def is_label(name: str) -> bool:
            """A `category` may only be a fact about the rows: if every row has one, or none is a class."""
            if name in (*named, *stream.table.label) or names.last_word(name) in names.LABEL:
                return True
            if run is None:
                return not filled[name].all()
            values = arrays.join_texts([cells[name]]).unique().to_pylist()
            return not set(map(label_key, self.classes)).isdisjoint(map(label_key, values))

        self.label = list(filter(is_label, likely))
        self.labelled = np.any(
            [np.zeros(len(self.texts), bool), *(filled[name] for name in self.label)], axis=0
        )
        self.notes = [stream.announcement(source), *stream.table.notes]
        if self.labelled.any():
            count = counted(int(self.labelled.sum()), "row")
            self.notes.append(f"Left out {count} with a label in {listed(self.label)}.")
            if run is None and len(self.label) == 1:
                self.classes = read_labels(cells.select(self.label), None, source, []).labels.classes.tolist()
        # Several columns cannot be filled in as one, and a position or a nested name cannot head a new one.
        wanted = self.label or options.label or remembered.label or [sheet.LABEL]
        usable = len(wanted) == 1 and not (
            wanted[0].isdecimal() or "." in wanted[0] or names.is_unnamed(wanted[0])
        )
        self.column = wanted[0] if usable and wanted[0] not in stream.text_columns else sheet.LABEL

    def write_sheet(self, found: Suggestions, path: Path, classes: Sequence[str] = ()) -> list[str]:
        """`classes` join the drop-down of a workbook. Returns notes on what the format could not hold."""
        run, rows = self.run, found.positions
        if not len(rows):
            remedy = (
                "If that column is not the label, name another with --label." if self.label else "Add texts."
            )
            raise InputError(
                f"Every text of the pool is empty, labelled or a duplicate of a labelled one. {remedy}"
            )
        added = {self.column: arrays.strings([""] * len(rows))}
        if run is not None:
            decided = np.concatenate(list(map(run.decide, run.batches(arrays.take(self.texts, rows)))))
            added[self.column + sheet.GUESS_SUFFIX] = arrays.strings(
                label_names(run.classes, each) for each in decided
            )
        stream = self._open()
        batch = _rows_of(stream, rows)
        earlier = sheet.as_sheet(batch.cells)  # the pool may itself be a sheet
        picked = found.picked | (earlier.picked if earlier else False)
        added[sheet.SAMPLING] = arrays.strings(np.where(picked, sheet.PICKED, sheet.RANDOM).tolist())
        batch = _without(batch, {*self.label, *(earlier.added if earlier else ())})
        choices = sorted_classes({*self.classes, *classes}).tolist()
        form = Form(stream.text_columns, self.column, choices, several=bool(run and run.multilabel))
        return write_batches([extended(batch, added)], path, form)


def _label_columns(
    stream: TextStream, columns: list[str], given: Sequence[str], remembered: Sequence[str]
) -> list[str]:
    """The columns that may hold labels."""
    free = [name for name in columns if name not in stream.text_columns]
    for wanted in (given, remembered):
        found = [name for each in wanted if (name := names.find_column(each, columns)) in free]
        if found or given:
            return found
    groups = (
        [name for name in free if names.last_word(name) in group] for group in (names.LABEL, names.KIND)
    )
    return list(stream.table.label) or next(filter(None, groups), free if len(free) == 1 else [])


def _rows_of(stream: TextStream, rows: np.ndarray) -> Batch:
    """These rows, in this order."""
    ordered, start, tables, records = np.sort(rows), 0, [], []
    for batch in stream.table.batches:
        stop = start + batch.cells.num_rows
        own = ordered[(ordered >= start) & (ordered < stop)] - start
        tables.append(batch.cells.take(arrays.from_numpy(own)))
        records += [batch.records[row] for row in own] if batch.records else []
        start = stop
    places = np.searchsorted(ordered, rows)
    cells = pa.concat_tables(tables).take(arrays.from_numpy(places))
    return Batch(cells, [records[place] for place in places] if records else None)


def _without(batch: Batch, dropped: set[str]) -> Batch:
    cells = batch.cells.select([name for name in batch.cells.column_names if name not in dropped])
    records = batch.records and [
        {name: value for name, value in record.items() if name not in dropped} for record in batch.records
    ]
    return Batch(cells, records)
