"""Classes that are named, and perhaps described, before any text is labelled."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from textjury import arrays, limits
from textjury.data.dataset import Dataset, Labels
from textjury.data.labels import align, label_key, sorted_classes
from textjury.data.rows import labelled_rows
from textjury.errors import InputError
from textjury.frames import single_column
from textjury.io.decoding import open_text
from textjury.io.files import DELIMITED, JSON, YAML, File, locate
from textjury.io.formats.detect import open_table
from textjury.wording import listed, quoted

_FEWEST_TO_VALIDATE = 10  # rows
_NEVER_LINES = JSON | YAML | {".parquet"}


def read_classes(path: str | Path) -> dict[Any, str]:
    """Each class's description, from a table with `name` and `description`, or from one name a line."""
    file = locate(path)
    if isinstance(file, File) and file.suffix not in _NEVER_LINES and not file.is_workbook():
        lines = [line.strip() for line in "".join(open_text(file, None).chunks()).splitlines()]
        lines = list(filter(None, lines))
        cells = re.split(r'[\s"]*[,;\t|][\s"]*', lines[0].strip('"').lower()) if lines else [""]
        if len(cells) == 1 or not (file.suffix in DELIMITED or "name" in cells or "\t" in lines[0]):
            return _checked(((name, "") for name in lines[cells == ["name"] :]), file.name)
    table = open_table(file, None, ["name", "description"]).read_all()
    columns = {name.strip().lower(): arrays.string_values(table[name]) for name in table.column_names}
    if "name" not in columns:
        raise InputError(
            f"{file.name} has no column 'name'; its columns are {listed(table.column_names)}. Give one class "
            "a line, or a table whose header has 'name' and 'description'."
        )
    pairs = zip_longest(map(str.strip, columns["name"]), columns.get("description", ()))
    return _checked(filter(any, pairs), file.name)


def as_classes(classes: Any) -> dict[Any, str]:
    """Each class's description, from a file, a mapping or a list of names."""
    if isinstance(classes, str | Path):
        return read_classes(classes)
    if isinstance(classes, Mapping):
        return _checked(classes.items(), "`classes`")
    return _checked(((name, "") for name in single_column(classes, "classes")), "`classes`")


def _checked(pairs: Iterable[tuple[Any, Any]], where: str) -> dict[Any, str]:
    found, keys = {}, set()
    for name, description in pairs:
        if not isinstance(name, str | int | float | np.generic) or not (key := label_key(name)):
            raise InputError(f"{where} has a class without a usable name: {name!r}. Name it, or remove it.")
        if key in keys:
            raise InputError(f"{where} names the class {quoted(name)} twice. Keep one.")
        if not isinstance(description, str | None):
            raise InputError(f"{where}: the description of {quoted(name)} must be a string.")
        keys.add(key)
        found[name] = (description or "").strip()
    if not 2 <= len(found) <= limits.CLASSES:
        raise InputError(f"{where} must name from 2 to {limits.CLASSES:,} classes, and names {len(found):,}.")
    return found


def with_classes(rows: Dataset, described: Mapping[Any, str], multilabel: bool = False) -> Dataset:
    """The rows with these classes, even those that no row has. Other labels stay, with a note."""
    multilabel, as_matrix = multilabel or rows.labels.multilabel, rows.labels.as_matrix
    if not rows.labels.counts().any():
        rows = labelled_rows(rows, np.zeros(len(rows), bool))
    named = sorted_classes(described)
    if as_matrix:  # its columns keep their order, and take the names if they have none
        if rows.labels.classes.tolist() == list(range(len(named))):
            rows = replace(rows, labels=replace(rows.labels, classes=np.array(list(described), named.dtype)))
        order = {label_key(name): place for place, name in enumerate(rows.labels.classes.tolist())}
        named = np.array(
            sorted(described, key=lambda name: order.get(label_key(name), len(order))), named.dtype
        )
    labels = align(rows.labels, named, multilabel)
    if len(others := labels.classes[len(named) :]):
        if not labels.counts()[: len(named)].any():
            raise InputError(
                f"The labels, {listed(others.tolist())}, are none of the named classes, "
                f"{listed(named.tolist())}. Spell them alike."
            )
        note = f"Kept labels that are not among the named classes: {listed(others.tolist())}."
        rows = replace(rows, notes=(*rows.notes, note))
    descriptions = tuple(described.get(name, "") for name in labels.classes.tolist())
    return replace(rows, labels=replace(labels, as_matrix=as_matrix, descriptions=descriptions))


def too_few_to_validate(labels: Labels) -> bool:
    """Whether named classes must carry the task, because the rows are too few to choose or score anything."""
    if labels.descriptions is None:
        return False
    return len(labels.targets) < _FEWEST_TO_VALIDATE or int((labels.counts() > 1).sum()) < 2
