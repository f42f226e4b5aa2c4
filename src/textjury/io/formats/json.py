"""JSON, JSON Lines and YAML records, as columns under dotted names."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import Any

from textjury import arrays, limits
from textjury.errors import InputError
from textjury.io import layouts
from textjury.io.decoding import Text, require_record_size
from textjury.io.files import File, require_unpacked_size
from textjury.io.formats.header import SAMPLE_ROWS, find_header
from textjury.io.names import TEXT, column_names, is_familiar, is_label, last_word
from textjury.io.table import Record, Table, at_least_one, tabulate
from textjury.wording import listed

# Unlike msgspec and Arrow, this takes the NaN, half emoji and raw tabs that real exports hold.
_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,\ufeff]*")
_LONGEST_TOKEN = 32  # an error this near the end of a chunk may be only a number or a word cut in two


def read_json(text: Text, wanted: Collection[str]) -> Table:
    return read_records(lambda: _values(text), text.file, f"JSON, {text.encoding}", wanted)


def read_yaml(text: Text, wanted: Collection[str]) -> Table:
    import yaml

    try:  # this loader builds only strings, lists and mappings, so an intent called "no" stays so
        document = yaml.load("".join(text.chunks()), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{text.file.name} is not valid YAML: {' '.join(str(error).split())}") from None
    tool, records = layouts.recognise([{"nlu": layouts.get_path(document, "nlu")}], [])
    if tool != "Rasa":
        raise InputError(f"{text.file.name} is YAML without Rasa's intents. Save the rows as JSON or CSV.")
    return read_records(lambda: [records], text.file, f"Rasa's YAML, {text.encoding}", wanted)


def read_records(
    read: Callable[[], Iterable[list[Any]]], file: File, kind: str, wanted: Collection[str]
) -> Table:
    """A table from batches of JSON values. Unless the file is streamed, a layout sees them all at once."""
    notes: list[str] = []
    tools: set[str] = set()

    def parts() -> Iterator[tuple[list[Record], list[Record]]]:
        for records in _as_objects(read() if file.streaming else [list(chain(*read()))], wanted):
            tool, rows = layouts.recognise(records, [] if file.streaming else notes)
            tools.update([f", in the layout of {tool}"] if tool else [])
            pairs = list(zip(rows, records if len(records) == len(rows) else rows, strict=True))
            if tool and file.streaming:  # fields are passed through, but for the annotations and turns
                kept = [{key: r[key] for key in r if not _is_list_of(r[key], dict)} for _, r in pairs]
                pairs = [(own | row | own, stored) for own, (row, stored) in zip(kept, pairs, strict=True)]
            yield [stored for _, stored in pairs], [_flat(*pair, wanted, file.name) for pair in pairs]

    held = None if file.streaming else list(parts())
    batches = tabulate(lambda: held or parts(), file.name, file.streaming)
    return Table(file.name, kind + "".join(tools), at_least_one(batches), notes)


def _values(text: Text) -> Iterator[list[Any]]:
    """The items of one array, or else the file's values, a chunk at a time."""
    name, buffer, line, count = text.file.name, "", 1, 0
    is_array = re.match(r"\s*\[", text.head) and not re.match(r"\s*\[(?!\s*[\[{]).*\]\s*\n\s*\[", text.head)
    bracket, values, needed = "[" if is_array else "", [], 0
    for chunk in chain(text.chunks(), [None]):
        buffer, position, margin = buffer + (chunk or ""), 0, -1 if chunk is None else _LONGEST_TOKEN
        if chunk is not None and len(buffer) < needed:
            continue
        while (position := _GAP.match(buffer, position).end()) < len(buffer):  # type: ignore[union-attr]
            if buffer[position] == bracket:
                bracket, position = "]" if bracket == "[" else "[", position + 1
                continue
            try:
                if bracket == "[":
                    raise ValueError("there is more after the array has ended")
                value, end = _DECODER.raw_decode(buffer, position)
            except (ValueError, RecursionError) as error:
                cut = getattr(error, "pos", 0) > len(buffer) - margin or "Unterminated" in str(error)
                if cut and chunk is not None:
                    break
                raise _invalid(f"{name}, line {line + buffer.count(chr(10), 0, position)}", error) from None
            if end > len(buffer) - margin:
                break
            values.append(value)
            position, count = end, count + 1
        line, buffer = line + buffer.count("\n", 0, position), buffer[position:]
        needed = 2 * len(buffer)  # so that a long value is parsed only a few times
        if count or is_array:
            require_record_size(len(buffer), name, line)
        require_unpacked_size(name, len(buffer))
        if count > 1 or is_array:
            yield values
            values = []
    if bracket == "]":
        raise _invalid(f"{name}, line {line}", ValueError("the array never ends"))
    yield _unwrapped(values[0], text.file) if values and isinstance(values[0], dict) else values


def _invalid(where: str, error: Exception) -> InputError:
    if isinstance(error, RecursionError):
        problem = f"the JSON is nested deeper than the limit of {limits.JSON_DEPTH} levels"
        return InputError(f"{where}: {problem}. Export only the texts and their labels.")
    problem = str(error).partition(":")[0].removesuffix(" at").lower()
    return InputError(f"{where}: not valid JSON ({problem}). Mend or remove this record.")


def _unwrapped(document: Record, file: File) -> list[Any]:
    """The records of a file that is one object: a wrapper, a frame as pandas saves it, or a single record."""
    values, texts = list(document.values()), TEXT - {"description"}
    has_text = any(isinstance(value, str) and last_word(key) in texts for key, value in document.items())
    if has_text or layouts.recognise([document], [])[0]:
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    sizes = {len(value) if isinstance(value, list) else 0 for value in values}
    columnar = len(document) > len(sizes) == 1 and 0 not in sizes and any(map(is_familiar, document))
    tables = [key for key, value in document.items() if _is_list_of(value, dict) or _is_list_of(value, list)]
    if file.part in tables or (len(tables) == 1 and not file.part and not columnar):
        return document[file.part or tables[0]]
    if file.part or len(tables) > 1:
        raise InputError(
            f"{file.name} holds these lists of records: {listed(tables, 10) or 'none'}. "
            f"Name one after the file, as in {file.name}/{(tables or ['LIST'])[0]}"
        )
    if columnar:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(_is_list_of(value, str) for value in values):
        return [{"text": text, "label": label} for label, texts in document.items() for text in texts]
    if not _is_list_of(values, dict):
        return [document]
    if len(values) == 1 and any(isinstance(value, list) for value in values[0].values()):
        return _unwrapped(values[0], file)
    if all(key.isdecimal() for key in values[0]) or any(map(is_familiar, document)):
        return [{column: cells.get(row) for column, cells in document.items()} for row in values[0]]
    return [{"key": key, **record} for key, record in document.items()]


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _as_objects(batches: Iterable[list[Any]], wanted: Collection[str]) -> Iterator[list[Record]]:
    """A bare value is a text, and arrays are rows, of which the first may be a header."""
    names: list[str] = []

    def as_object(value: Any) -> Record:
        if isinstance(value, list):
            return dict(zip(column_names(names + [""] * (len(value) - len(names))), value, strict=False))
        return value if isinstance(value, dict) else {} if value is None else {"text": value}

    for index, values in enumerate(filter(None, batches)):
        if index == 0 and _is_list_of(values[:SAMPLE_ROWS], list):
            header = find_header([list(map(arrays.cell_text, row)) for row in values[:SAMPLE_ROWS]], wanted)
            if header.cells and header.first_row == 1:
                names, values = list(header.cells), values[1:]
        yield list(map(as_object, values))


def _flat(row: Record, stored: Record, wanted: Collection[str], name: str) -> Record:
    """A scalar or a list of scalars for each dotted name. `wanted` names reach into the stored record."""
    fields: Record = {}

    def visit(value: Any, path: str, depth: int, in_list: bool) -> None:
        if depth > limits.JSON_DEPTH:
            raise _invalid(name, RecursionError())
        if isinstance(value, dict) and (path in wanted or is_label(path) or "choices" in value):
            value = layouts.selected_labels(value)
        if isinstance(value, dict):
            for key, item in value.items():
                visit(item, f"{path}.{key}" if depth else key, depth + 1, in_list)
            return
        is_list = isinstance(value, list)
        gathers = (
            not any(isinstance(item, dict) for item in value) if is_list else in_list and value is not None
        )
        if gathers and not isinstance(fields.get(path), list):
            fields[path] = []
        if is_list:
            for item in value:
                visit(item, path, depth + 1, True)
        elif gathers:
            fields[path].append(value)
        elif not in_list:
            fields[path] = value

    visit(row, "", 0, False)
    for path in wanted:
        if path not in fields and (value := layouts.get_path(stored, path)) is not None:
            visit(value, path, 1, False)
    return fields
