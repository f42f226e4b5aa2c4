"""Which reader a file needs, going by its content before its name."""

import contextlib
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import chain

from textjury.errors import InputError
from textjury.io import layouts
from textjury.io.decoding import open_text
from textjury.io.files import DELIMITED, JSON, YAML, File, Folder, unpacked
from textjury.io.formats.delimited import read_delimited
from textjury.io.formats.fasttext import read_fasttext
from textjury.io.formats.folder import read_tables, read_texts
from textjury.io.formats.json import read_json, read_records, read_yaml
from textjury.io.formats.lines import read_arff, read_labelled_lines, read_lines
from textjury.io.formats.parquet import read_parquet
from textjury.io.formats.workbook import read_workbook
from textjury.io.table import Table

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_NOT_DATA = {
    r"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
    r"(?i)\s*<(!doctype html|html|\?xml)[^\n]*>\s*\n": "a web page or XML, not a table. Save it as CSV",
    r"\s*## intent:": "Rasa 1's Markdown. Make YAML of it with `rasa data convert nlu`",
}


def open_table(
    source: File | Folder, encoding: str | None, wanted: Collection[str], streaming: bool = False
) -> Table:
    """`wanted` are the expected column names. `streaming` reads a little at a time, and needs no labels."""
    if isinstance(source, Folder):
        read = partial(open_table, encoding=encoding, wanted=wanted, streaming=streaming)
        tables = read_tables(source, streaming, lambda file: read(unpacked(file)))
        return tables or read_texts(source, encoding, streaming, by_line="text_line" in wanted)
    file = replace(source, streaming=streaming)
    if file.is_workbook():
        return _with_layout(read_workbook(file, wanted), file, wanted)
    if file.head(5) == b"PAR1\x15" or (file.suffix == ".parquet" and file.head(4) == b"PAR1"):
        return _with_layout(read_parquet(file), file, wanted, reopen=partial(read_parquet, file))
    if file.suffix == ".spacy":
        raise InputError(
            f"{file.name} is spaCy's binary DocBin. Save each Doc's text and cats as JSON Lines."
        )
    text = open_text(file, encoding)
    if not streaming and not text.head.strip():
        raise InputError(f"{file.name} is empty. Check that it was saved or exported in full.")
    if problem := next((problem for start, problem in _NOT_DATA.items() if re.match(start, text.head)), None):
        raise InputError(f"{file.name} is {problem}.")
    if file.suffix in JSON or _JSON_START.match(text.head):
        return read_json(text, wanted)
    if file.suffix in YAML or re.search(r"(?m)^nlu:\s+- intent:", text.head[:1000]):
        return read_yaml(text, wanted)
    table = read_arff(text) or read_fasttext(text)
    table = table or (None if file.suffix in DELIMITED else read_labelled_lines(text))
    if table := table or read_delimited(text, wanted):
        return _with_layout(table, file, wanted)
    return read_lines(text.blocks(), file.name, text.encoding, text.newline)


def _with_layout(
    table: Table, file: File, wanted: Collection[str], reopen: Callable[[], Table] | None = None
) -> Table:
    """Apply the layout of a tool whose records were saved as a table. Predicting needs only their text."""
    first, applies = next(table.batches), False
    table = replace(table, batches=chain([first], table.batches))
    if reopen or not file.streaming:
        with contextlib.suppress(OverflowError, ValueError):  # a date that Python cannot hold is no tool's
            tool, rows = layouts.recognise(first.cells.slice(0, 200).to_pylist(), [])
            applies = bool(tool) and (
                not file.streaming or "text" in rows[0].keys() - first.cells.column_names
            )
    if not applies:
        return table
    again = reopen or (lambda: table)
    records = read_records(
        lambda: (b.cells.to_pylist() for b in again().batches), file, table.description, wanted
    )
    return replace(records, notes=table.notes + records.notes)
