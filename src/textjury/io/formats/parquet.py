"""Parquet. Columns keep their types."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from textjury.errors import InputError
from textjury.io.decoding import BATCH_BYTES
from textjury.io.files import File, require_unpacked_size
from textjury.io.table import Batch, Table

_MOST_BATCH_ROWS = 20_000  # sizes on file understate columns that repeat their values


def read_parquet(file: File) -> Table:
    return Table(file.name, "Parquet", _batches(file))


def _batches(file: File) -> Iterator[Batch]:
    import pyarrow.parquet

    source: Any = file.path or pa.BufferReader(file.read())
    try:
        with pyarrow.parquet.ParquetFile(source, buffer_size=BATCH_BYTES, pre_buffer=False) as reader:
            about = reader.metadata
            size = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
            if not file.streaming:
                require_unpacked_size(file.name, size)
            if not about.num_rows:
                yield Batch(pa.Table.from_batches([], reader.schema_arrow))
            rows = min(BATCH_BYTES * about.num_rows // max(size, 1) + 1, _MOST_BATCH_ROWS)
            unpacked = 0
            for batch in reader.iter_batches(rows, use_threads=False):
                if not file.streaming:
                    require_unpacked_size(file.name, unpacked := unpacked + batch.nbytes)
                yield Batch(pa.Table.from_batches([batch]).replace_schema_metadata())
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {file.name} as Parquet ({error}). Copy or save it again.") from None
