"""A folder or an archive as one table: of tables, of a file for each class, or of a file for each text."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import pyarrow as pa

from textjury import arrays
from textjury.errors import InputError
from textjury.io.decoding import BATCH_BYTES, open_text, split_lines
from textjury.io.files import TABLES, File, Folder, plain_name
from textjury.io.names import find_column
from textjury.io.table import Batch, Table, at_least_one, batch_of
from textjury.wording import counted, listed

_UNLABELLED = {"unsup", "unsupervised", "unlabeled", "unlabelled"}
_SPLIT = re.compile(r"(?<![a-z])(train|test|val|dev)(?:ing|id|idation)?(?![a-z])")


def read_tables(folder: Folder, streaming: bool, read: Callable[[File], Table]) -> Table | None:
    """The tables end to end, with the name of each row's file. None if the folder holds texts instead."""
    if not (files := {"/".join(path): file for path, file in folder.data_files().items()}):
        raise InputError(f"{folder.name} is empty. It should hold tables, or the texts of each class.")
    deepest = [file for name, file in files.items() if "/" in name] or list(files.values())
    if not any(file.suffix in TABLES for file in deepest) and b"__label__" not in deepest[0].head(99):
        return None
    if len({tuple(_SPLIT.findall(name.lower())) for name in files}) > 1 and not streaming:
        raise _error(folder, "different splits")
    paths = sorted(files)
    first, notes = read(files[paths[0]]), []

    def batches() -> Iterator[Batch]:
        schema = None
        for name in paths:
            table = first if name == paths[0] else read(files[name])
            for cells in (batch.flat() for batch in table.batches):
                schema = schema or cells.schema
                names = [find_column(column, cells.column_names) for column in schema.names]
                if set(names) != set(cells.column_names):
                    raise _error(folder, "tables with different columns")
                try:
                    cells = cells.select(names).rename_columns(schema.names).cast(schema)
                except pa.ArrowException:
                    raise _error(folder, "tables with different types of column") from None
                source = arrays.strings([name] * cells.num_rows)
                yield Batch(cells if "file" in schema.names else cells.append_column("file", source))
            notes.extend(table.notes)

    description = f"{len(files):,} files joined, {first.description}"
    return replace(first, name=folder.name, description=description, batches=batches(), notes=notes)


def read_texts(folder: Folder, encoding: str | None, streaming: bool, by_line: bool) -> Table:
    """A file for each text, in a folder for each class. Loose files are classes, or texts to predict."""
    data, notes = folder.data_files(), []
    files = {path: file for path, file in data.items() if len(path) > 1}
    if not files and (by_line or not streaming):
        return _file_for_each_class(folder, encoding, streaming)
    if files and (loose := [path[0] for path in data if path not in files]):
        notes.append(f"Did not read {counted(len(loose), 'file')} outside the classes: {listed(loose)}.")
    if not streaming and (skipped := sorted({path[0] for path in files if path[0].lower() in _UNLABELLED})):
        data = files = {path: file for path, file in files.items() if path[0] not in skipped}
        notes.append(f"Did not read {listed(skipped)}, whose texts have no labels.")

    def batches() -> Iterator[Batch]:
        rows, size = [], 0
        for path, file in (files or data).items():
            text = "".join(open_text(file, encoding).chunks()).rstrip("\r\n")
            rows.append(["/".join(path), text, path[0] if len(path) > 1 else ""])
            if (size := size + len(text)) > BATCH_BYTES:
                yield batch_of(rows, ["file", "text", "label"])
                rows, size = [], 0
        yield batch_of(rows, ["file", "text", "label"])

    return Table(folder.name, "a file for each text", at_least_one(batches()), notes, ("text",), ("label",))


def _file_for_each_class(folder: Folder, encoding: str | None, streaming: bool) -> Table:
    files = {name: file for (name,), file in folder.data_files().items()}
    labels, names = list(map(plain_name, files)), ("text_line", "label")
    if len(set(labels)) == 1:  # reviews.pos and reviews.neg
        labels = [file.suffix[1:] for file in files.values()]
    numbered = len({re.sub(r"\d+", "#", label) for label in labels}) == 1  # part1 and part2
    splits = sum(bool(_SPLIT.search(label.lower())) for label in labels) > 1
    # A class has several lines, and a document has blank ones between its paragraphs.
    heads = (file.head(9999).strip() for file in files.values())
    lists = sum(
        b"\n" in head and len(re.findall(rb"\n\s*\n", head)) < head.count(b"\n") / 10 for head in heads
    )
    if not streaming and (numbered or splits or lists <= len(files) / 2):
        raise _error(folder, "several files, but no file or folder of texts for each class")

    def batches() -> Iterator[Batch]:
        for label, text in zip(labels, (open_text(file, encoding) for file in files.values()), strict=True):
            for lines in (split_lines(block, text.newline) for block in text.blocks()):
                yield batch_of([[line, label] for line in lines if line.strip()], names)

    description = "a file for each class, with one text a line"
    return Table(folder.name, description, at_least_one(batches(), names), [], names[:1], names[1:])


def _error(folder: Folder, holds: str) -> InputError:
    paths = ["/".join(path) for path in folder.data_files()]
    example = f"{folder.name}/{paths[-1]}"
    return InputError(f"{folder.name} holds {holds}: {listed(paths, 10)}. Name one to read, as in {example}")
