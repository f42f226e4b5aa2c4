"""Corrected labels, from a filled-in suspect-labels.csv or from a mapping, applied to rows by their text."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from textjury import arrays
from textjury.data.dataset import Dataset
from textjury.data.labels import label_key, label_names, position_of
from textjury.data.rows import keep_rows, without_empty_classes
from textjury.errors import InputError
from textjury.frames import COLLECTIONS
from textjury.io.files import locate
from textjury.io.formats.detect import open_table
from textjury.io.names import find_column
from textjury.wording import counted, folded, listed, quoted

CORRECTION = "correction"
MOST_CHARACTERS = 15_000  # of a text in a sheet: a spreadsheet spills a much longer cell into the next rows


@dataclass(frozen=True)
class Correction:
    text: str
    value: Any  # a label or several; from a file also "accept", "drop", "add LABEL" or "drop LABEL"
    where: str
    label: str = ""  # the rest are as the suspects' file gave them
    suggested: str = ""
    row: str = ""


def corrected(dataset: Dataset, source: str | Path | Mapping[str, Any]) -> tuple[Dataset, str | None]:
    """The dataset with a note on what was applied, and a sentence on the corrections that match no row.

    In a mapping from texts to labels, None drops the row.
    """
    if isinstance(source, Mapping):
        name = "the mapping"
        corrections = [
            Correction(text, value, f"The correction of {quoted(text)}") for text, value in source.items()
        ]
    else:
        name, corrections = str(source), _read(source)
    rows_of = defaultdict(list)
    for row, text in enumerate(pc.utf8_slice_codeunits(dataset.texts, 0, MOST_CHARACTERS).to_pylist()):
        rows_of[_key(text)].append(row)
    labels, unmatched = dataset.labels, []
    changes: dict[int, Any] = {}
    for each in corrections:
        rows = rows_of.get(_key(each.text)) or rows_of.get(_key(each.text[:MOST_CHARACTERS]))
        if not (rows := rows or _garbled_rows(dataset, each)):
            unmatched.append(each)
            continue
        # Of copies with conflicting labels, only those with the suspect label are meant.
        for row in [row for row in rows if _has_label(dataset, row, each.label)] or rows:
            target = _target(each, labels.classes, labels.targets[row])
            if not np.array_equal(changes.setdefault(row, target), target):
                raise InputError(
                    f"{each.where} contradicts an earlier one of the same text. Keep one of them."
                )
    targets, keep = labels.targets.copy(), np.ones(len(dataset), bool)
    for row, target in changes.items():
        keep[row] = target is not None
        targets[row] = targets[row] if target is None else target
    changed = np.count_nonzero(~labels.target.same(targets, labels.targets))
    applied = counted(len(corrections) - len(unmatched), "correction")
    notes = [
        f"Applied {applied} from {name}: {counted(int(changed), 'row')} relabelled, "
        f"{(~keep).sum():,} dropped."
    ]
    if not corrections:
        notes[0] += f" Fill in its column {CORRECTION!r} with the right label, accept or drop."
    if unmatched:
        texts = listed((each.text for each in unmatched), 20)
        notes.append(f"No training row has the text of {counted(len(unmatched), 'correction')}: {texts}.")
    dataset = replace(dataset, labels=replace(labels, targets=targets), notes=(*dataset.notes, *notes))
    dataset = without_empty_classes(keep_rows(dataset, keep, "that a correction drops"))
    return dataset, notes[-1] if unmatched else None


def _read(source: str | Path) -> list[Correction]:
    """The rows that are filled in."""
    wanted = ["text", CORRECTION, "label", "suggested", "row"]
    table = open_table(locate(source), None, wanted[:2])
    cells = table.read_all()
    names = [find_column(name, cells.column_names) for name in wanted]
    if None in names[:2]:
        raise InputError(
            f"{table.name} needs the columns 'text' and {CORRECTION!r}, as suspect-labels.csv has. "
            f"It has {listed(cells.column_names, 10)}."
        )
    columns = [arrays.string_values(cells[name]) if name else [""] * cells.num_rows for name in names]
    return [
        Correction(
            text, value.strip(), f"{table.name}, row {number}: the correction {quoted(value)}", *others
        )
        for number, (text, value, *others) in enumerate(zip(*columns, strict=True), 1)
        if value.strip()
    ]


def _key(text: str) -> str:
    """What is left of a text after the formula escape and a spreadsheet's line breaks."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", text).lstrip("' ").split())


def _garbled_rows(dataset: Dataset, correction: Correction) -> list[int]:
    """Excel rewrites numbers, and saves letters outside its code page as "?". The row's number then helps."""

    def ascii_key(text: str) -> str | float:
        try:
            return float(text)
        except ValueError:
            return re.sub(r"[^a-z0-9]", "", _key(text)[:200].lower())[:100]

    cited = np.flatnonzero(dataset.row_numbers == int(correction.row)) if correction.row.isdecimal() else ()
    rows = [
        int(row)
        for row in cited
        if ascii_key(dataset.texts[int(row)].as_py()) == ascii_key(correction.text)
        and (ascii_key(correction.text) != "" or re.fullmatch(r"[\W_]*\?[\W_]*", correction.text))
        and (_has_label(dataset, int(row), correction.label) or "?" in correction.label)
    ]
    return rows if len(rows) == 1 else []


def _has_label(dataset: Dataset, row: int, cell: str) -> bool:
    own = label_names(dataset.labels.classes, dataset.labels.targets[row])
    return label_key(own.lstrip("'")) == label_key(cell.lstrip("'"))


def _target(correction: Correction, classes: np.ndarray, old: np.ndarray) -> Any:
    """The row's new target, or None to drop it. A class's name wins over a keyword not in brackets."""

    def position(name: Any) -> int:
        found = position_of(name, classes)
        if found is None and isinstance(name, str):  # a spreadsheet may show the formula escape
            found = position_of(name.removeprefix("'"), classes)
        if found is None:
            raise InputError(
                f"{correction.where} names {quoted(name)}, which is none of the classes "
                f"({listed(classes.tolist())}). Write a class, accept or drop. A new class must first be in "
                "the data or in --classes."
            )
        return found

    value = correction.value
    if isinstance(value, str) and position_of(value, classes) is None:
        keyword, _, rest = value.partition(" ")
        keyword = folded(keyword).strip("()")
        if keyword == "accept" and not rest and (correction.suggested or old.ndim):
            value = correction.suggested
        elif keyword == "drop" and not rest:
            value = None
        elif keyword in ("add", "drop") and old.ndim and "|" not in rest:
            return np.where(np.arange(len(classes)) == position(rest), keyword == "add", old)
    if value is None or not old.ndim:
        return None if value is None else position(value)
    names: Sequence[Any] = list(value) if isinstance(value, COLLECTIONS) else [value]
    if isinstance(value, str):
        names = [name for name in value.split("|") if name.strip() not in ("", "[]")]
    return np.isin(np.arange(len(classes)), list(map(position, names)))
