"""How a delimited file separates and quotes its cells."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from textjury.io.formats.header import SAMPLE_ROWS, is_expected, most_common

_SEPARATORS = "\t;,|"  # rarest in ordinary text first, but for "|", which also stands between labels
_SAMPLE_CHARACTERS = 12_000
_UNUSUAL_QUOTES = re.compile(r"""\\"|(?:^|[\t;,|]) ?'.*' ?(?:[\t;,|\r]|$)""", re.MULTILINE)


class Row(NamedTuple):
    cells: list[str]
    end: int  # past its line end
    stray_quote: bool  # a cell opens with a quote that does not close it


@dataclass(frozen=True)
class Dialect:
    separator: str  # "" for a single column
    newline: str
    quote: str = '"'  # "" where quotes are plain text
    backslashes: bool = False  # a quote inside quotes is \" rather than ""
    spaced: bool = False  # a space follows each separator

    def describe(self) -> str:
        separator = {"": "one column", "\t": "separated by tabs"}.get(self.separator)
        quote = {'"': "", "": ", quotes as plain text"}.get(self.quote, f", quoted with {self.quote}")
        return (separator or f"separated by {self.separator!r}") + quote

    def rows(self, text: str, position: int = 0, final: bool = True) -> Iterator[Row]:
        """Unless the text is `final`, this stops before a row whose quotes may yet close."""
        cells: list[str] = []
        stray = False
        while cells or position < len(text):
            match = self._cell.match(text, position)
            assert match is not None
            if match["doubled"] is not None:
                cells.append(match["doubled"].replace(2 * self.quote, self.quote))
            elif match["escaped"] is not None:
                cells.append(re.sub(rf"\\([\\{self.quote}])", r"\1", match["escaped"]))
            elif match["open"] is not None and not final:
                return
            else:
                cells.append(match["bare"].removeprefix(" " * self.spaced))
                stray |= cells[-1][:1] == self.quote != ""
            position = match.end()
            if match["more"] is None:
                yield Row(cells, position, stray)
                cells, stray = [], False

    def sample(self, head: str) -> list[Row]:
        """The first rows. One that the end of a long head cuts short is left out."""
        rows = list(islice(self.rows(head, final=len(head) < 100_000), SAMPLE_ROWS))
        return rows or list(islice(self.rows(head), 1))

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        """Quotes count only if they enclose a whole cell, so that a stray one cannot swallow rows."""
        separator, quote = re.escape(self.separator), self.quote or '"'
        bodies = {"doubled": f"(?:[^{quote}]++|{quote}{quote})*+", "escaped": rf"(?:[^{quote}\\]++|\\.)*+"}
        order = sorted(bodies, reverse=self.backslashes)
        opening = f" *{quote}" if self.quote else "(?!)"
        enclosed = f"{opening}(?:{'|'.join(f'(?P<{name}>{bodies[name]})' for name in order)}){quote} *"
        unclosed = rf"(?P<open>(?={opening}(?:{'|'.join(bodies.values())})\Z))?"
        inner_return = r"|\r++(?!\n|\Z)" * (self.newline == "\n")
        bare = rf"{unclosed}(?P<bare>(?:[^{separator}\r\n]++{inner_return})*+)"
        return re.compile(rf"(?:{enclosed}|{bare})(?:(?P<more>{separator or '(?!)'})|\r*\n|\r|\Z)", re.DOTALL)


def detect_dialect(
    head: str, newline: str, wanted: Collection[str], separator: str | None
) -> tuple[Dialect, bool]:
    """The likeliest dialect, and whether the rows bear it out: if not, they may be plain lines of text."""
    sample = head[: head.rfind(newline, 0, _SAMPLE_CHARACTERS) + 1 or _SAMPLE_CHARACTERS]
    present = [delimiter for delimiter in separator or _SEPARATORS if delimiter in head]
    samples = {each: _sample_rows(Dialect(each, newline), head) for each in present}
    headed = [delimiter for delimiter, rows in samples.items() if separator or _has_names(rows, wanted)]
    one_column = Dialect("", newline)
    if not headed and _is_lone_name(next(iter(_sample_rows(one_column, sample)), [""])[0], wanted, samples):
        return one_column, True
    even = [delimiter for delimiter in headed or samples if _even_share(samples[delimiter]) == 1]
    delimiters = even[:1] or headed or [delimiter for delimiter in samples if _even_share(samples[delimiter])]
    if not delimiters:
        return one_column, False
    dialect = Dialect(delimiters[0], newline)
    if len(delimiters) > 1 or _UNUSUAL_QUOTES.search(sample):  # else there is no choice, and no slow import
        import clevercsv

        if found := clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=delimiters):
            # That a sample has no quotes does not mean that the rest of the file has none.
            quote = "'" if found.quotechar == "'" else '"'
            dialect = Dialect(found.delimiter or delimiters[0], newline, quote, found.escapechar == "\\")
    rows = _sample_rows(dialect, head)
    if _is_spaced(sample, rows, dialect.separator):
        dialect = replace(dialect, spaced=True)
    elif _quotes_are_text(head, dialect):
        return replace(dialect, quote=""), True
    return dialect, bool(headed) or _even_share(rows) >= 0.9


def _sample_rows(dialect: Dialect, head: str) -> list[list[str]]:
    return [row.cells for row in dialect.sample(head) if any(map(str.strip, row.cells))]


def _even_share(rows: list[list[str]]) -> float:
    """The share of rows that have the usual number of cells, if that is more than one."""
    widths = [len(row) for row in rows]
    return widths.count(usual) / len(widths) if (usual := most_common(widths)) > 1 else 0.0


def _has_names(rows: list[list[str]], wanted: Collection[str]) -> bool:
    """Whether the first row of several cells is a header. Words in a sentence have a space before them."""
    first = next((row for row in rows[:10] if len(row) > 1), [])
    expected = [cell for cell in first if is_expected(cell, wanted)]
    return len(expected) > 1 or (len(expected) == 1 and not any(cell.startswith(" ") for cell in first))


def _is_lone_name(line: str, wanted: Collection[str], samples: dict[str, list[list[str]]]) -> bool:
    """Whether a first line is the header of a single column, and not a title."""
    below = [rows[1:] for rows in samples.values() if len(rows) > 20]
    is_title = any(_even_share(rows) == 1 and rows[0][1][:1] != " " for rows in below)
    return is_expected(line, wanted) and not set(line) & set(_SEPARATORS) and not is_title


def _is_spaced(sample: str, rows: list[list[str]], separator: str) -> bool:
    """Whether some column's cells all start with a space, and not inside their quotes."""
    width = most_common([len(row) for row in rows])
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))[1:]
    padded = any(any(column) and all(cell[:1] in ("", " ") for cell in column) for column in columns)
    return padded and sample.count(f'{separator}" ') < sample.count(separator) / width / 2


def _quotes_are_text(head: str, dialect: Dialect) -> bool:
    """Whether every line is a full row when quotes are ignored, while as quoting they make no sense."""
    if dialect.separator == "," or dialect != Dialect(dialect.separator, dialect.newline):
        return False  # texts hold commas, so files separated by them cannot do without quoting
    rows = [line.split(dialect.separator) for line in re.findall(r"[^\r\n]+", head)]
    unclosed = [not cell[1:].endswith('"') for row in rows for cell in row if cell.startswith('"')]
    plain = len({len(row) for row in rows}) == 1 and sum(unclosed) > 0.1 * len(unclosed)
    return plain and any(row.stray_quote for row in dialect.rows(head))
