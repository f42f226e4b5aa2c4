"""Batches of rows to CSV, JSON, Parquet or xlsx. A file appears whole or not at all."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa

from textjury.arrays import cell_text
from textjury.errors import InputError
from textjury.folders import replacing
from textjury.io.table import Batch
from textjury.io.values import flat_rows, json_records
from textjury.io.xlsx import Form, write_xlsx

_FORMULA = re.compile(r"\s*(?![+-][\d.,]+([eE][+-]?\d+)?%?\s*\Z)[=+\-@]\s*\S")  # but no signed number
# Every usual separator is quoted, or a spreadsheet set to another could find a formula after it.
_NEEDS_QUOTES = re.compile(r'[,;\t\r\n"]')

type Writer = Callable[[Iterable[Batch], Path], list[str]]


def write_batches(batches: Iterable[Batch], path: Path, form: Form | None = None) -> list[str]:
    """Write in the format that the suffix names. Returns notes on whatever the format could not hold."""
    writer = writer_for(path, form)
    with replacing(path) as partial_file:
        return writer(batches, partial_file)


def format_of(path: Path) -> str | None:
    """csv, tsv, jsonl, ndjson, json, parquet or xlsx, if the name ends in one."""
    found = re.search(r"\.(?:(csv|tsv|jsonl?|ndjson)(?:\.gz)?|(parquet|xlsx))\Z", path.name.lower())
    return found[1] or found[2] if found else None


def writer_for(path: Path, form: Form | None = None) -> Writer:
    if (name := format_of(path)) is None:
        raise InputError(f"Cannot tell the format of {path}. End it in .csv, .jsonl, .parquet or .xlsx.")
    if name in ("parquet", "xlsx"):
        return _write_parquet if name == "parquet" else partial(write_xlsx, form=form)
    blocks = partial(_for_excel if form else csv_blocks, separator="\t" if name == "tsv" else ",")
    encoders: dict[str, Callable] = {"csv": blocks, "tsv": blocks, "json": _json_array}
    return partial(_write_text, encoders.get(name, _json_lines), path.suffix.lower() == ".gz")


def csv_blocks(batches: Iterable[Batch], separator: str = ",") -> Iterator[bytes]:
    """UTF-8 CSV, a block for each batch. A leading apostrophe makes a spreadsheet take a formula for text."""
    for rows in flat_rows(batches):
        lines = [separator.join(map(_field, row)) or '""' for row in rows]
        yield "\n".join([*lines, ""]).encode("utf-8", "replace")


def _field(value: object) -> str:
    """The csv module would take three times as long as predicting, since it copies a character at a time."""
    cell = cell_text(value)
    cell = "'" + cell if _FORMULA.match(cell) else cell
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _for_excel(batches: Iterable[Batch], separator: str) -> Iterator[bytes]:
    """Without a byte order mark, Excel reads CSV in the local code page."""
    content = b"".join(csv_blocks(batches, separator))
    yield content if content.isascii() else codecs.BOM_UTF8 + content


def _json_lines(batches: Iterable[Batch]) -> Iterator[bytes]:
    for record in chain.from_iterable(map(json_records, batches)):
        line = json.dumps(record, ensure_ascii=False, default=cell_text) + "\n"
        yield line.encode("utf-8", "backslashreplace")  # a lone surrogate goes back out as the escape it was


def _json_array(batches: Iterable[Batch]) -> Iterator[bytes]:
    yield b"["
    for index, line in enumerate(_json_lines(batches)):
        yield (b",\n" if index else b"\n") + line[:-1]
    yield b"\n]\n"


def _write_text(encode: Callable, gzip: bool, batches: Iterable[Batch], path: Path) -> list[str]:
    with path.open("wb") as file, pa.output_stream(file, "gzip" if gzip else None, 1 << 16) as stream:
        stream.writelines(encode(batches))
    return []


def _write_parquet(batches: Iterable[Batch], path: Path) -> list[str]:
    import pyarrow.parquet

    tables = (batch.cells for batch in batches)
    first = next(tables)
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for cells in chain([first], tables):
            writer.write_table(cells.cast(first.schema))
    return []
