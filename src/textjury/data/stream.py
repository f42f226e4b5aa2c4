"""Rows to predict, a batch at a time, and the same rows with their predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedIOBase
from itertools import chain
from pathlib import Path

import pyarrow as pa

from textjury import arrays
from textjury.data.columns import Columns
from textjury.data.dataset import ReadOptions
from textjury.data.named import is_named, read_test_rows, resolve
from textjury.data.rows import as_batch
from textjury.frames import require_text_sizes
from textjury.io.decoding import BATCH_BYTES, codec_name, decode, line_blocks
from textjury.io.files import locate
from textjury.io.formats.detect import open_table
from textjury.io.formats.lines import read_lines
from textjury.io.table import Batch, Table
from textjury.wording import listed

type Predictor = Callable[[pa.LargeStringArray], dict[str, pa.Array]]


@dataclass(frozen=True)
class TextStream:
    table: Table
    text_columns: tuple[str, ...]

    def announcement(self, source: str) -> str:
        return f"Reading {source} ({self.table.description}): text in {listed(self.text_columns)}."

    def predicted(self, predict: Predictor) -> Iterator[Batch]:
        """Every input row, in order, followed by the columns that `predict` gives for its text."""
        return (extended(batch, predict(texts)) for batch, texts in self.with_texts())

    def with_texts(self) -> Iterator[tuple[Batch, pa.LargeStringArray]]:
        rows_before = 0
        for batch in self.table.batches:
            cells = batch.flat()
            texts = arrays.join_texts([cells[name] for name in self.text_columns])
            require_text_sizes(texts, self.table.name, rows_before)
            rows_before += len(texts)
            yield batch, texts


def stream_texts(
    source: str | Path | BufferedIOBase, options: ReadOptions, remembered: ReadOptions, part: str = "test"
) -> TextStream:
    """Open a file in any format, a `part` of a named corpus, or a binary stream of one text a line."""
    if is_named(source):
        name = str(source)
        rows = read_test_rows(name, options, remembered) if part == "test" else resolve(name, options)[0]
        table = Table(rows.source, rows.description, iter([as_batch(rows)]), text=("text",))
    elif isinstance(source, str | Path):
        wanted = [*(options.text or remembered.text), *remembered.label]
        table = open_table(locate(source), options.encoding, wanted, streaming=True)
    else:
        # read1 returns what has arrived, so that a slow pipe is answered line by line.
        chunks = iter(partial(source.read1, BATCH_BYTES), b"")
        name, encoding = "standard input", codec_name(options.encoding or "utf-8")
        table = read_lines(line_blocks(decode(chunks, encoding, name), name), name, encoding)
    first = next(table.batches)
    text = Columns(table, first.flat()).text(options.text, remembered.text, taken=())
    return TextStream(replace(table, batches=chain([first], table.batches)), text)


def extended(batch: Batch, added: dict[str, pa.Array]) -> Batch:
    """An input column that has the name of a new one is kept as `input_<name>`."""
    cells, records = batch.cells, batch.records
    in_use = {name.partition(".")[0] for name in cells.column_names}
    renamed = {}
    for name in added:
        renamed[name] = f"input_{name}"
        while renamed[name] in in_use:
            renamed[name] = f"input_{renamed[name]}"
    names = [renamed.get(name, name) for name in cells.column_names]
    cells = pa.Table.from_arrays([*cells.columns, *added.values()], names=[*names, *added])
    if records is not None:
        records = [
            {renamed.get(key, key): value for key, value in record.items()} | new
            for record, new in zip(records, cells.select(list(added)).to_pylist(), strict=True)
        ]
    return Batch(cells, records)
