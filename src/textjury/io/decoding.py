"""Bytes to text, in blocks of whole lines."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from textjury import limits
from textjury.errors import InputError
from textjury.io.files import File
from textjury.wording import megabytes

BATCH_BYTES = 2_000_000  # of input
_SAMPLE_BYTES = 1 << 17
_HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Text:
    """A file of text, and its encoding."""

    file: File
    encoding: str

    @cached_property
    def head(self) -> str:
        """The first lines, from which the format is worked out."""
        content = self.file.head(_HEAD_BYTES)
        head = content.decode(self.encoding, "replace").removeprefix("\ufeff")
        return head if len(content) < _HEAD_BYTES else head[: max(map(head.rfind, "\r\n")) + 1] or head

    @cached_property
    def newline(self) -> str:
        """Unless the file's lines end in a lone carriage return, one is part of its text."""
        first = re.match(r"[^\r\n]*+\r++(?!\n)", self.head)
        lone_returns = len(re.findall(r"\r++(?!\n)", self.head)) if first else 0
        return "\r" if 2 * lone_returns > self.head.count("\n") else "\n"

    def chunks(self) -> Iterator[str]:
        return decode(self.file.blocks(BATCH_BYTES), self.encoding, self.file.name)

    def blocks(self) -> Iterator[str]:
        return line_blocks(self.chunks(), self.file.name, self.newline)


def open_text(file: File, encoding: str | None) -> Text:
    if encoding:
        return Text(file, codec_name(encoding))
    import chardet

    # Plain ASCII says nothing about the encoding, so the sample starts where it ends.
    blocks = file.blocks(_SAMPLE_BYTES)
    non_ascii = next((block for block in blocks if not block.isascii()), b"")
    sample = non_ascii + next(blocks, b"") if non_ascii else file.head(_SAMPLE_BYTES)
    found = chardet.detect(
        sample,
        max_bytes=max(len(sample), 1),
        prefer_superset=bool(non_ascii),
        exclude_encodings=["utf-7", "hz"],  # both are valid ASCII, and ordinary text can pass for them
    )
    if found["encoding"] is None and found["mime_type"] != "application/octet-stream":
        raise InputError(f"{file.name} is {found['mime_type']}, not a table of text. Save it as CSV or xlsx.")
    return Text(file, codec_name(found["encoding"] or "utf-8"))


def codec_name(encoding: str) -> str:
    try:
        b"a".decode(encoding, "ignore")
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    name = codecs.lookup(encoding).name
    return "utf-8" if name in ("ascii", "utf-8-sig") else name


def decode(chunks: Iterable[bytes], encoding: str, name: str) -> Iterator[str]:
    """The text of each chunk, without a byte order mark at the start."""
    line = 1
    try:
        for index, text in enumerate(codecs.iterdecode(chunks, encoding)):
            line += text.count("\n")
            yield text if index else text.removeprefix("\ufeff")
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].decode(encoding, "replace").count("\n")
        raise InputError(
            f"{name}, line {line}: these bytes are not {encoding} text. "
            "Name the right encoding with --encoding, such as cp1252, or save the file as UTF-8."
        ) from None


def line_blocks(chunks: Iterable[str], name: str, newline: str = "\n") -> Iterator[str]:
    """The same text, cut at the ends of lines."""
    line, rest = 1, ""
    for chunk in chunks:
        if cut := chunk.rfind(newline) + 1:
            yield rest + chunk[:cut]
            line, rest = line + chunk.count(newline), ""
        rest += chunk[cut:]
        require_record_size(len(rest), name, line)
    yield from filter(None, [rest])


def split_lines(text: str, newline: str = "\n") -> list[str]:
    """Unlike `str.splitlines`, this leaves form feeds and Unicode's separators inside their text."""
    lines = [line.rstrip("\r") for line in text.split(newline)]
    return lines if lines[-1] else lines[:-1]


def require_record_size(size: int, name: str, line: int) -> None:
    if size > limits.TEXT_BYTES:
        raise InputError(
            f"{name}, from line {line}: a record is over the limit of {megabytes(limits.TEXT_BYTES)}. "
            "Look for a quote that never closes, or split the text into several rows."
        )
