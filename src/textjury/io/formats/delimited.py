"""CSV, TSV and their kin.

Arrow lets a stray quote swallow the rows after it, so it gets only rows that are plainly well formed. The
others are repaired where that is safe, and reported.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain

import pyarrow as pa
from pyarrow import csv

from textjury.errors import InputError
from textjury.io.decoding import Text, require_record_size
from textjury.io.files import DELIMITED
from textjury.io.formats.dialect import Dialect, Row, detect_dialect
from textjury.io.formats.header import Header, find_header
from textjury.io.names import column_names
from textjury.io.profile import Profile, is_numeric
from textjury.io.table import Batch, Table, at_least_one, batch_of
from textjury.wording import counted, located, quoted

_EXCEL_HINT = re.compile(r'"?sep=([^\w\r\n])"?[^\w\r\n]*(?:\r\n|\n|\r)', re.IGNORECASE)
_SHORT = "with fewer cells than the table has columns; the missing ones count as empty"
_REJOINED = "with an unquoted separator in the text, which was put together again"
_STRAY = "with a quote that opens a cell but does not close it; the quote was kept as text"


def read_delimited(text: Text, wanted: Collection[str]) -> Table | None:
    """None if the file is better taken as one text a line."""
    hint = _EXCEL_HINT.match(text.head)
    head = text.head[(skip := hint.end() if hint else 0) :]
    dialect, consistent = detect_dialect(head, text.newline, wanted, hint[1] if hint else None)
    sample = dialect.sample(head)
    rows = [row.cells for row in sample]
    header, tabular = find_header(rows, wanted), text.file.suffix in DELIMITED
    if text.file.streaming and not _is_table(tabular, dialect, consistent, header, rows):
        dialect, header = Dialect("", text.newline), Header(None, 0, 0)
    if not dialect.separator and not header.cells and not tabular:
        return None
    body = [row for row in rows[header.first_row :] if any(map(str.strip, row))]
    names = column_names(_header_cells(header, body) if dialect.separator else header.cells or [""])
    reader = _Reader(text.file.name, dialect, names, body)
    skip += sample[header.first_row - 1].end if header.first_row else 0
    batches = reader.batches(text.blocks(), skip)
    description = f"CSV, {text.encoding}, {dialect.describe()}{header.describe()}"
    return Table(text.file.name, description, at_least_one(batches, names), reader.notes)


def _is_table(
    tabular: bool, dialect: Dialect, consistent: bool, header: Header, rows: list[list[str]]
) -> bool:
    """Texts to predict need no second column, so their commas may be only commas."""
    named = header.cells is not None and all(" " not in cell for cell in header.cells)
    if not dialect.separator or not consistent:
        return tabular and (not dialect.separator or (named and not dialect.spaced))
    if dialect.separator == "\t" or (named and (tabular or not dialect.spaced)):
        return True
    has_labels_or_ids = any(column.repeats or column.numeric for column in Profile.of_columns(rows))
    return sum([tabular, not dialect.spaced, has_labels_or_ids]) >= 2


def _header_cells(header: Header, body: list[list[str]]) -> list[str]:
    if header.cells is None:  # separators inside unquoted texts only ever add cells
        widths = Counter(len(row) for row in body if len(row) > 1)
        return [""] * min((width for width, count in widths.items() if count >= len(body) / 5), default=2)
    row_names = {row[0] for row in body if is_numeric(row[0]) and len(row) == len(header.cells) + 1}
    is_r = len(row_names) == len(body) and any(row[-1] for row in body)  # R gives its row names no header
    return [""] * is_r + list(header.cells)


class _Reader:
    def __init__(self, name: str, dialect: Dialect, names: list[str], sample: list[list[str]]) -> None:
        self.name, self.dialect, self.names = name, dialect, names
        self.profiles = Profile.of_columns(
            [[""] * len(names), *(row for row in sample if len(row) == len(names))]
        )
        self.notes: list[str] = []
        self.repairs: dict[str, list[int]] = defaultdict(list)  # lines, by what was wrong with them

    def batches(self, blocks: Iterator[str], skip: int) -> Iterator[Batch]:
        """`skip` characters come before the first row of data."""
        well_formed, newline, rest, line = self._well_formed(), self.dialect.newline, "", 1
        for block in chain(blocks, [""]):
            text = rest + block
            start, skip = min(skip, len(text)), max(skip - len(text), 0)
            position = match.end() if (match := well_formed.match(text, start)) else start
            parts = [self._parse(text[start:position])] if match else []
            line, rows = line + text.count(newline, 0, position), []
            for row in self.dialect.rows(text, position, final=not block):
                rows += self._repaired(row, text[position : row.end], line)
                line, position = line + text.count(newline, position, row.end), row.end
            require_record_size(len(rest := text[position:]), self.name, line)
            yield Batch(pa.concat_tables([*parts, batch_of(rows, self.names).cells]))
        for problem, lines in self.repairs.items():
            self.notes.append(
                f"{self.name}, {located('line', lines)}: {counted(len(lines), 'row')} {problem}."
            )

    def _well_formed(self) -> re.Pattern[str]:
        """Matches a run of full rows in which every quote that opens a cell closes it."""
        dialect, separator, quote = self.dialect, re.escape(self.dialect.separator), self.dialect.quote
        if len(dialect.separator.encode()) != 1 or dialect.backslashes or dialect.spaced:
            return re.compile("(?!)")
        cell = rf"[^{separator}\r\n]*+"
        inside = f"[^{quote}{dialect.newline * (dialect.separator == chr(9))}]*+"
        if quote:  # between tabs, a cell of several lines may be two stray quotes
            cell = f"(?>{quote}{inside}(?:{quote}{quote}{inside})*+{quote}|(?! *{quote}){cell})"
        end = r"\r?\n" if dialect.newline == "\n" else r"\r\n?"
        return re.compile(f"(?:{cell}(?:{separator}{cell}){{{len(self.names) - 1}}}(?:{end})++)++")

    def _parse(self, rows: str) -> pa.Table:
        content = b"\n" + rows.encode()  # or Arrow would drop a byte order mark that opens a text
        return csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(column_names=self.names, block_size=len(content) + 1, use_threads=False),
            csv.ParseOptions(delimiter=self.dialect.separator, quote_char=self.dialect.quote or False),
            csv.ConvertOptions(column_types=dict.fromkeys(self.names, pa.large_string())),
        )

    def _repaired(self, row: Row, written: str, line: int) -> list[list[str]]:
        """The rows that a row stands for."""
        cells, width, separator = row.cells, len(self.names), self.dialect.separator
        swallowed = separator == "\t" and self.dialect.newline in written[:-1] and self._swallowed(written)
        if swallowed or row.stray_quote:
            self.repairs[_STRAY].append(line)
        if swallowed or len(cells) == width or not any(map(str.strip, cells)):
            return swallowed or [cells] * (len(cells) == width)
        if len(cells) < width:
            self.repairs[_SHORT].append(line)
        if not any(map(str.strip, cells[width:])):
            return [(cells + [""] * width)[:width]]
        lines = [each.cells for each in replace(self.dialect, newline="\r").rows(written)]
        if all(len(each) == width for each in lines):  # here a lone carriage return does end a line
            return lines
        while not cells[-1].strip():
            cells = cells[:-1]
        if (position := self._overflowing_column(cells)) is None:
            raise InputError(
                f"{self.name}, line {line}: {counted(len(cells), 'cell')} where the table has "
                f"{counted(width, 'column')}, in {quoted(separator.join(cells), 80)}. "
                f"Put quotes around a text that holds {separator!r}, or remove the extra cells."
            )
        self.repairs[_REJOINED].append(line)
        stop, glue = position + len(cells) - width + 1, separator + " " * self.dialect.spaced
        return [[*cells[:position], glue.join(cells[position:stop]), *cells[stop:]]]

    def _swallowed(self, written: str) -> list[list[str]]:
        """The lines of a row, if each is a row like any other and two stray quotes have paired up."""
        rows = [each.cells for each in replace(self.dialect, quote="").rows(written)]
        if any(len(row) != len(self.names) for row in rows):
            return []
        # In a true row of several lines, only the first or the last line holds a label or an ID.
        usual = (
            sum(profile.expects(cell) or cells.count(cell) > 1 for cell in cells if cell)
            for profile, cells in zip(self.profiles, zip(*rows, strict=True), strict=True)
        )
        return rows if max(usual) > 1 else []

    def _overflowing_column(self, cells: list[str]) -> int | None:
        """The one column of prose, if the cells after it then hold what their columns usually do."""
        prose = [index for index, column in enumerate(self.profiles) if column.prose and column.spaced]
        if len(prose) != 1:
            return None
        after = range(prose[0] + 1 - len(self.names), 0)
        # If the cell next to the text is usual too, the extra cells may as well be at the end of the row.
        ambiguous = bool(after) and cells[prose[0] + 1] in self.profiles[after[0]].values
        fits = all(self.profiles[at].expects(cells[at]) for at in after)
        return prose[0] if fits and not ambiguous else None
