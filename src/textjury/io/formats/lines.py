"""Formats with a row on each line: plain texts, a label at one end, and ARFF."""

import re
from collections.abc import Iterable
from itertools import count

from textjury.errors import InputError
from textjury.io.decoding import Text, split_lines
from textjury.io.names import column_names
from textjury.io.profile import Profile
from textjury.io.table import Batch, Table, at_least_one, batch_of
from textjury.wording import quoted

# Research corpora put a number or a CODE:word before the text, or @word after it.
_LABELLED_LINES = (
    re.compile(r"(?P<label>[+-]?\d{1,3}|[A-Z]+:\w+) (?P<text>[^\t]*)"),
    re.compile(r"(?P<text>[^\t]*\S)\s?@(?P<label>\w+)"),
)
_ARFF = re.compile(r"(?:\s*%.*\n)*+\s*@relation\s(?s:.*?)^\s*@data\s*?\n", re.IGNORECASE | re.MULTILINE)
_ARFF_VALUE = re.compile(r"""\s*(?:(['"])((?:(?!\1)[^\\]|\\.)*+)\1\s*|([^,]*)),""")
_ARFF_ESCAPES = {r"\n": "\n", r"\t": "\t", r"\r": "\r"} | {f"\\{sign}": sign for sign in "\\'\"%"}
_SAMPLE_LINES = 200


def read_lines(blocks: Iterable[str], name: str, encoding: str, newline: str = "\n") -> Table:
    batches = (batch_of([[line] for line in split_lines(block, newline)], ["text"]) for block in blocks)
    return Table(name, f"one text a line, {encoding}", at_least_one(batches), text=("text",))


def read_labelled_lines(text: Text) -> Table | None:
    """None unless each of many first lines is a sentence with one of a few labels at the same end."""

    def rows(lines: list[str]) -> list[tuple[str, ...]]:
        return [m.group("text", "label") if (m := pattern.fullmatch(line)) else (line, "") for line in lines]

    lines = list(filter(str.strip, split_lines(text.head, text.newline)[:_SAMPLE_LINES]))
    for pattern in _LABELLED_LINES:
        if len(lines) >= 20 and all(map(pattern.fullmatch, lines[:-1])):
            texts, labels = Profile.of_columns(rows(lines))
            if labels.repeats and texts.prose and texts.spaced:
                names, description = ("text", "label"), f"a text and its label on each line, {text.encoding}"
                batches = (batch_of(rows(split_lines(block, text.newline)), names) for block in text.blocks())
                return Table(text.file.name, description, batches, text=("text",), label=("label",))
    return None


def read_arff(text: Text) -> Table | None:
    """None unless the file opens with Weka's declarations."""
    if not (header := _ARFF.match(text.head.replace(text.newline, "\n"))):
        return None
    declared = re.findall(r"""(?im)^\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))""", header[0])
    names, skip, numbers = column_names(list(map("".join, declared))), header[0].count("\n"), count(1)

    def row(number: int, line: str) -> list[str]:
        values = _ARFF_VALUE.findall(re.sub(r",\s*\{[\d.]+\}\s*$", "", line) + ",")  # {2} is a row's weight
        if len(values) != len(names) or line.lstrip().startswith("{"):
            raise InputError(
                f"{text.file.name}, line {number}: {quoted(line, 80)} is not one value for each attribute. "
                "Put quotes around each text, and save the file as ARFF that is not sparse."
            )
        cells = [inside if quote else re.sub(r"^\?$", "", bare.strip()) for quote, inside, bare in values]
        return [
            re.sub(r"\\.", lambda escape: _ARFF_ESCAPES.get(escape[0], escape[0]), cell) for cell in cells
        ]

    def batch(block: str) -> Batch:
        lines = zip(split_lines(block, text.newline), numbers, strict=False)
        return batch_of(
            [row(at, line) for line, at in lines if at > skip and re.match(r"\s*+[^%]", line)], names
        )

    return Table(text.file.name, f"ARFF, {text.encoding}", at_least_one(map(batch, text.blocks()), names))
