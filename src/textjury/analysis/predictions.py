"""Another system's predictions, read from a file with a row for each row of the labelled one."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from textjury import arrays
from textjury.analysis.batchwise import no_probabilities
from textjury.data.columns import Columns
from textjury.data.dataset import Dataset, Labels
from textjury.data.label_cells import read_labels
from textjury.data.labels import align
from textjury.errors import InputError
from textjury.io.files import locate
from textjury.io.formats.detect import open_table
from textjury.io.table import Table
from textjury.metrics.scores import Outcome
from textjury.run.run import Run
from textjury.wording import counted, listed

_COLUMN = "prediction"


def read_predictions(path: Path, column: str | None, run: Run, dataset: Dataset, notes: list[str]) -> Outcome:
    """It has no probabilities. An empty prediction is wrong or, with several labels a row, gives none."""
    table, cells = _open(path, [column or _COLUMN])
    (column,) = Columns(table, cells).find([column or _guess_column(table, cells)], "--against-column")
    cells = _same_rows(cells, dataset, path)
    separator = ""
    if run.multilabel:  # `predict` joins labels with a bar; another system may join them as the labels do
        has_bars = any("|" in cell for cell in arrays.string_values(cells[column]))
        separator = "|" if has_bars else dataset.columns.label_separator or "|"
    read = read_labels(cells.select([column]), separator, str(path), notes)

    truth = align(dataset.labels, run.classes, run.multilabel)
    given = align(
        Labels(read.labels.classes, read.labels.targets[read.labelled]), truth.classes, run.multilabel
    )
    unknown = given.classes[len(truth.classes) :].tolist()
    if len(unknown) == len(read.labels.classes):
        raise InputError(
            f"None of the predictions in {path} ({listed(unknown) or 'all empty'}) is a class of this run "
            f"({listed(run.classes.tolist())}). Write them as the labels are written."
        )
    if unknown:
        notes.append(f"Predictions that are no known class count as errors: {listed(unknown)}.")
    width, targets = len(given.classes), truth.targets
    if run.multilabel:
        targets = np.pad(targets, ((0, 0), (0, len(unknown))))
        predicted = np.zeros_like(targets)
    else:
        predicted, width = np.full(len(dataset), width), width + 1  # a class of its own for no answer
        if empty := int((~read.labelled).sum()):
            notes.append(f"Counted {counted(empty, 'empty prediction')} in {path} as wrong.")
    predicted[read.labelled] = given.targets
    return Outcome(targets, predicted, no_probabilities(len(dataset), width))


def _open(path: Path, wanted: list[str]) -> tuple[Table, pa.Table]:
    table = open_table(locate(path), None, wanted)
    return table, table.read_all()


def _guess_column(table: Table, cells: pa.Table) -> str:
    """Never a column that is merely called "label": that may be the truth."""
    if _COLUMN in cells.column_names:
        return _COLUMN
    if table.label or cells.num_columns == 1:
        return (table.label or cells.column_names)[0]
    raise InputError(
        f"{table.name} has no column {_COLUMN!r}. "
        f"Name one of {listed(cells.column_names, 10)} with --against-column."
    )


def _same_rows(cells: pa.Table, dataset: Dataset, path: Path) -> pa.Table:
    """The file may also have rows for the texts that were left out for lack of a label."""
    source, columns = Path(dataset.source), dataset.columns
    if cells.num_rows != len(dataset):
        in_source = _open(source, [*columns.text, *columns.label])[1].num_rows if source.is_file() else None
        if cells.num_rows != in_source:
            raise InputError(
                f"{path} has {counted(cells.num_rows, 'row')}, but {source} has {len(dataset):,} with "
                f"labels. Give one prediction for each row, in order, under the header {_COLUMN!r}."
            )
        cells = cells.take(arrays.from_numpy(dataset.row_numbers - 1))
    if columns.text and set(columns.text) <= set(cells.column_names):
        theirs = arrays.join_texts([cells[name] for name in columns.text]).to_pylist()
        if theirs != (ours := dataset.texts.to_pylist()) and sorted(theirs) == sorted(ours):
            raise InputError(f"{path} has the texts of {source} in another order. Sort them alike.")
    return cells
