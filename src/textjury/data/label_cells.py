"""A file's label cells as classes: plain, several in a cell, lists, 0/1 vectors, or several columns."""

import ast
import contextlib
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from textjury import arrays
from textjury.data.dataset import Labels
from textjury.data.labels import label_key, membership, sorted_classes
from textjury.errors import InputError
from textjury.io.names import last_word
from textjury.io.profile import is_numeric
from textjury.wording import counted, folded, listed, quoted

_SEPARATORS = "|;,#"  # doccano joins labels with "#"
_PLURALS = {"labels", "tags", "classes", "categories", "topics", "emotions", "genres"}
_BOOLEANS = dict.fromkeys(["true", "yes"], 1.0) | dict.fromkeys(["false", "no", ""], 0.0)
_TICKS = dict.fromkeys(["x", "y", "t", "✓", "✔"], 1.0) | dict.fromkeys(["n", "f"], 0.0)
_EMPTY_SLOT = {"none", "n/a", "na", "nan", "null", "-", "--"}

CellLabels = Sequence[str] | None  # the labels in a cell; None if it is empty


@dataclass(frozen=True)
class ReadLabels:
    labels: Labels
    labelled: np.ndarray  # (rows,) bool
    separator: str | None  # "" if cells are plain labels; None if they are not strings to split


def read_labels(cells: pa.Table, separator: str | None, source: str, notes: list[str]) -> ReadLabels:
    """`cells` are the label columns alone. A `separator` of None is worked out."""
    if cells.num_columns > 1:
        return ReadLabels(*_from_columns(cells, source, notes), None)
    name, column = cells.column_names[0], cells.column(0)
    members: list[CellLabels]
    if arrays.is_list(column.type):
        members = [row and list(map(arrays.cell_text, row)) for row in column.to_pylist()]
        return ReadLabels(*_from_lists(members, np.arange(len(members)), notes), None)
    values, codes = _factorise(column)
    members = [_parse_list(value) for value in values]
    bracketed = separator != "" and all(re.fullmatch(r"\s*(\[.*\])?\s*", value) for value in values)
    bare = bracketed and any(value and row is None for value, row in zip(values, members, strict=True))
    if bare and (separator or any("," in value for value in values)):  # [billing, login]
        separator = separator or ","
        members = [_split(value.strip()[1:-1], separator) if value else None for value in values]
        return ReadLabels(*_from_members(members, codes, notes), separator)
    if separator != "" and any(row is not None for row in members):
        members = [
            _split(value, separator or "") if row is None and value else row
            for value, row in zip(values, members, strict=True)
        ]
        return ReadLabels(*_from_lists(members, codes, notes), None)
    if separator is None:
        separator = _detect_separator(values, name, notes)
    members = [_split(value, separator) if value else None for value in values]
    return ReadLabels(*_from_members(members, codes, notes), separator)


def share(cell: str) -> float | None:
    """A cell of a 0/1 column or a share of votes as a number, or None if it is neither."""
    cell = cell.strip().lower()
    if number := re.fullmatch(r"(\d+[.,]?\d*|[.,]\d+)(e-\d+)?\s*(%?)", cell):
        value = float(number[1].replace(",", ".") + (number[2] or "")) / (100 if number[3] else 1)
        return value if value <= 1 else None
    return _BOOLEANS.get(cell)


def are_slots(cells: pa.Table) -> bool:
    """Whether each column holds a further label. Unlike annotators, slots do not repeat one in a row."""
    rows = [[key for key in map(label_key, row) if key and key not in _EMPTY_SLOT] for row in _rows(cells)]
    return sum(len(set(row)) < len(row) for row in rows) <= len(rows) / 20


def _split(cell: str, separator: str) -> list[str]:
    return [piece.strip() for piece in cell.split(separator)] if separator else [cell]


def _rows(cells: pa.Table) -> list[tuple[str, ...]]:
    return list(zip(*(arrays.string_values(column) for column in cells.columns), strict=True))


def _factorise(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The distinct cells, and each row's position among them."""
    encoded = arrays.as_strings(column).dictionary_encode()
    values = [cell if cell.strip() else "" for cell in encoded.dictionary.to_pylist()]
    return values, arrays.to_numpy(encoded.indices)


def _parse_list(cell: str) -> CellLabels:
    """The labels of a cell such as ['a', 'b'], which is how pandas saves a list, or {"choices": [...]}."""
    cell = cell.strip()
    if re.fullmatch(r"\[(?:[\s,]|[\d.]++(?:e-\d+)?|true|false)*+\]", cell, re.IGNORECASE):
        return re.findall(r"[^\s,\[\]]+", cell)
    if not cell.startswith(("[", "{", "('")) or len(cell) > 10_000:
        return None
    cell = re.sub(r"(?<=')\s+(?=')", ",", cell)  # NumPy writes no commas
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(cell)
        value = value.get("choices") if isinstance(value, dict) else value
        if isinstance(value, list | set | tuple):
            return [arrays.cell_text(member) for member in value]
    return None


def _detect_separator(values: list[str], column: str, notes: list[str]) -> str:
    """A sign separates labels if the pieces turn up in other company. In "Food, drink" they do not."""
    plural = last_word(column) in _PLURALS
    for sign in f"{_SEPARATORS} " if last_word(column) == "tags" else _SEPARATORS:
        rows = {frozenset(filter(None, map(folded, value.split(sign)))) for value in values}
        joined = [row for row in rows if len(row) > 1]
        decimals = sign == "," and not plural and all(is_numeric(v) and v.count(",") < 2 for v in values if v)
        if not joined or decimals:
            continue
        uses = Counter(piece for row in rows for piece in row)
        pieces = [piece for row in joined for piece in row]
        recurring = sum(uses[piece] > 1 for piece in pieces) / len(pieces)
        stands_alone = any(frozenset([piece]) in rows for piece in pieces)
        combines_freely = recurring > 0.9 and len(rows) > len(uses)
        if combines_freely or ((stands_alone or plural) and (recurring > 0.6 or sign == "|")):
            notes.append(
                f"Read {quoted(column)} as several labels a row, separated by {sign!r}. "
                "Pass --label-separator '' if each cell is one label."
            )
            return sign
        if sign in "|;" or (plural and sign == ","):
            example = next(value for value in values if sign in value)
            notes.append(
                f"Took {quoted(example)} for one label. Pass --label-separator '{sign}' to split it."
            )
    return ""


def _from_lists(members: list[CellLabels], codes: np.ndarray, notes: list[str]) -> tuple[Labels, np.ndarray]:
    """Lists of labels, or multi-hot vectors: lists of one length that hold only 0 and 1, or shares."""
    (width, *others) = {len(row) for row in members if row} or {0}
    shares = {item: share(item) for row in members for item in row or ()}
    if width < 2 or others or None in shares.values():
        return _from_members(members, codes, notes)
    notes.append(
        f"Read each list of {width} numbers as a 0/1 vector. Its labels are named by position, from 0."
    )
    matrix = np.array([[shares[item] for item in row] if row else [0] * width for row in members])
    labelled = np.array([bool(row) for row in members])
    return _from_shares(matrix[codes], list(map(str, range(width))), labelled[codes], notes)


def _from_members(
    members: list[CellLabels], codes: np.ndarray, notes: list[str]
) -> tuple[Labels, np.ndarray]:
    """Row i has the labels `members[codes[i]]`. Gives the labels, and which rows have any."""
    uses: Counter[str] = Counter()
    for row, count in zip(members, np.bincount(codes, minlength=len(members)).tolist(), strict=True):
        for spelling in row or ():
            uses[spelling] += count
    class_of = _merge_spellings(uses, notes)
    classes = sorted_classes(set(class_of.values())).astype(object)
    numbers = {label_key(name) for name in classes}
    if {"-1", "2"} <= numbers and all(number.isdecimal() for number in numbers - {"-1"}):
        notes.append("Took -1 for a class, but it often means unlabelled. If so, empty those cells.")
    position = {name: index for index, name in enumerate(classes)}
    rows = [list({position[class_of[name]] for name in row or () if name in class_of}) for row in members]
    if any(len(row) > 1 for row in rows):
        # Among rows of several labels, an empty list says that none applies. An empty cell says nothing.
        labelled = np.array([row is not None for row in members])
        return Labels(classes, membership(rows, len(classes))[codes]), labelled[codes]
    targets = np.array([row[0] if row else -1 for row in rows], dtype=np.int32)[codes]
    return Labels(classes, targets), targets >= 0


def _merge_spellings(uses: Counter[str], notes: list[str]) -> dict[str, str]:
    """Each spelling's class, named by the commonest of those that differ only in case, spacing or form."""
    spellings: dict[str, list[str]] = {}
    for spelling in sorted(uses, key=lambda spelling: (-uses[spelling], spelling)):
        if key := label_key(spelling):
            spellings.setdefault(key, []).append(spelling)
    class_of: dict[str, str] = {}
    merges = []
    for key, group in spellings.items():
        is_integer = key.lstrip("-").isdecimal() and key in group
        name = key if is_integer else unicodedata.normalize("NFC", group[0].strip())
        class_of |= dict.fromkeys(group, name)
        if len(group) > 1:
            merges.append(f"{listed(group)} as {quoted(name)}")
    if merges:
        more = f"; and {counted(len(merges) - 3, 'other')}" if len(merges) > 3 else ""
        notes.append(
            f"Merged labels that differ only in case, spacing or a final .0: {'; '.join(merges[:3])}{more}."
        )
    return class_of


def _from_columns(cells: pa.Table, source: str, notes: list[str]) -> tuple[Labels, np.ndarray]:
    """A 0/1 column for each class, or slots that each hold the name of one."""
    columns = [_factorise(column) for column in cells.columns]
    shares = np.column_stack([_column_shares(values)[codes] for values, codes in columns])
    filled = np.column_stack([np.array(list(map(bool, values)))[codes] for values, codes in columns])
    if not len(wrong := np.argwhere(np.isnan(shares))):
        return _from_shares(shares, cells.column_names, filled.sum(axis=1) > 0, notes)
    if len(wrong) <= filled.sum() / 5 or not are_slots(cells):
        row, name = int(wrong[0, 0]), cells.column_names[wrong[0, 1]]
        raise InputError(
            f"{source}, row {row + 1}: {quoted(name)} holds {quoted(cells[name][row])}, "
            "but several label columns must each hold 0 or 1, or else each a different label of the row. "
            "Mend the cell, or pass one --label."
        )
    fillers = sorted({value for values, _ in columns for value in values if folded(value) in _EMPTY_SLOT})
    notes.append(
        f"Read {listed(cells.column_names)} as slots, each with one label of the row"
        + (f", and {listed(fillers)} as an empty slot." if fillers else ".")
    )
    members: list[CellLabels] = [
        [cell for cell in row if cell not in fillers] if "".join(row).strip() else None
        for row in _rows(cells)
    ]
    return _from_members(members, np.arange(len(members)), notes)


def _column_shares(values: list[str]) -> np.ndarray:
    return np.array([_TICKS.get(folded(value), share(value)) for value in values], float)


def _from_shares(
    shares: np.ndarray, names: list[str], labelled: np.ndarray, notes: list[str]
) -> tuple[Labels, np.ndarray]:
    """`shares` is (rows, classes), from 0 to 1."""
    if (shares % 1).any():
        notes.append("The labels are shares between 0 and 1. Counted those of 0.5 or more as labels.")
    order = sorted(range(len(names)), key=names.__getitem__)
    matrix = shares[:, order] >= 0.5
    one_each = (matrix[labelled].sum(axis=1) == 1).all()
    targets = matrix.argmax(axis=1).astype(np.int32) if one_each else matrix
    return Labels(np.array(names, dtype=object)[order], targets), labelled
