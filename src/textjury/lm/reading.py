"""Plain text from a file, a folder, an archive, a stream or a data set on the hub."""

from pathlib import Path
from typing import BinaryIO

from textjury.arrays import join_texts
from textjury.data.columns import Columns
from textjury.data.read import train_and_test
from textjury.errors import InputError
from textjury.io.decoding import open_text
from textjury.io.files import File, Folder, in_memory, locate
from textjury.io.formats.detect import open_table
from textjury.io.hub import SCHEME


def read_plain(source: str | Path | BinaryIO, encoding: str | None = None) -> tuple[str, list[str]]:
    """The text, and the encodings that it was in. A folder's files are joined in the order of their names."""
    found = locate(source) if isinstance(source, str | Path) else in_memory("standard input", source.read())
    if str(source).startswith(SCHEME):
        return _text_column(train_and_test(found)[0]), ["utf-8"]
    files = [found] if isinstance(found, File) else list(found.files.values())
    parts, encodings = [], set()
    for text in (open_text(file, encoding) for file in files):
        parts.append("".join(text.chunks()))
        encodings.add(text.encoding)
    if not any(part.strip() for part in parts):
        raise InputError(f"{found.name} holds no text. Check the path.")
    return "\n".join(parts), sorted(encodings)


def _text_column(split: File | Folder) -> str:
    """A line for each row."""
    table = open_table(split, None, ())
    cells = table.read_all()
    texts = join_texts([cells[name] for name in Columns(table, cells).text((), (), taken=())])
    return "\n".join(text.removesuffix("\n") for text in texts.to_pylist())
