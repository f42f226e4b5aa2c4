"""Where the table starts among the first rows of a sheet or a CSV file, and whether it has a header."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from textjury.io import layouts
from textjury.io.names import is_familiar
from textjury.io.profile import Profile
from textjury.wording import counted, folded

SAMPLE_ROWS = 120
_MOST_ROWS_ABOVE = 40

Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    cells: Row | None  # None if the table has no header
    first_row: int  # of data
    rows_above: int  # the title and the like, not counting empty rows
    tool: str | None = None  # whose several header rows these are

    def describe(self) -> str:
        skipped = f", {counted(self.rows_above, 'row')} above the table skipped" if self.rows_above else ""
        if self.tool:
            return f", in the layout of {self.tool}"
        return skipped if self.cells else f", no header{skipped}"


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> Header:
    """`wanted` are the column names that the user or a run expects."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        return Header(None, 0, 0)
    first, *_ = kept = [index for index, count in enumerate(filled) if count]
    for start in range(min(len(kept), 10)):
        tool, plain = layouts.recognise([rows[index] for index in kept[start:]], [])
        if tool:
            return Header(plain[0], kept[-len(plain)] + 1, start, tool)
    usual = most_common([count for count in filled if count])
    if max(map(len, rows)) == 1:
        named = is_expected(rows[first][0], wanted)
        return Header(rows[first], first + 1, 0) if named else Header(None, 0, 0)
    # A title fills the first cell alone. Over an index column, a header leaves just that one empty.
    tops = rows[:_MOST_ROWS_ABOVE]
    wide = [
        at for at, row in enumerate(tops) if 2 * filled[at] >= usual and any(map(str.strip, row[1:]))
    ] or [first]
    starts = [
        index
        for index in wide
        if index == wide[0]
        or filled[index] > max(filled[:index])
        or not filled[index - 1]
        or sum(is_expected(cell, wanted) for cell in rows[index]) > 1
    ]
    scores = {index: _header_score(rows[index], rows[index + 1 :], wanted) for index in starts}
    best = max(starts, key=lambda at: (scores[at], filled[at], at > 0 and not filled[at - 1]))
    if best != wide[0] and scores[best] < 2:  # too little to skip rows on
        best = wide[0]
    if scores[best] > 0 or (scores[best] == 0 and all(map(_is_namelike, rows[best]))):
        return Header(rows[best], best + 1, sum(map(bool, filled[:best])))
    first = next(at for at, row in enumerate(rows) if (filled[at] and len(row) > 1) or at == wide[0])
    return Header(None, first, sum(map(bool, filled[:first])))


def is_expected(cell: str, wanted: Collection[str]) -> bool:
    if len(cell) > 200:
        return False
    named = folded(cell) in map(folded, wanted) and not cell.strip().isdecimal()
    return named or (is_familiar(cell) and _is_namelike(cell) and (" " not in cell.strip() or cell.istitle()))


def most_common(counts: Sequence[int]) -> int:
    """The larger wins a tie."""
    return max(Counter(counts).items(), key=lambda item: item[::-1], default=(1, 0))[0]


def _is_namelike(cell: str) -> bool:
    cell = cell.strip()
    return len(cell) <= 30 and len(cell.split()) <= 3 and not cell.endswith((".", "!", "?", "。", "！"))


def _header_score(row: Row, below: Sequence[Row], wanted: Collection[str]) -> int:
    """Above zero if the row reads like the names of the columns below it, under zero if like their data."""
    cells = [cell.strip() for cell in row]
    numbered = cells[1:] if cells[0] == "" else cells
    if numbered == [str(position) for position in range(len(numbered))] and len(numbered) > 1:
        return 2  # what pandas writes for a frame without names
    # Files joined end to end repeat their header, perhaps after a byte order mark.
    below = [other for other in below if [cell.lstrip("\ufeff") for cell in other] != list(row)]
    if below and all(len(other) == len(row) + 1 and other[-1] for other in below):
        below = [other[1:] for other in below]  # R names no column for its row names
    score = expected = 0
    for position, cell in enumerate(cells):
        if not cell:
            continue
        column = Profile.of(other[position] for other in below if position < len(other))
        if column.expects(cell):
            score -= 2
        elif is_expected(cell, wanted):
            expected += 1
        elif column.numeric:
            score += 2
        elif column.repeats or (column.identifiers and not any(map(str.isdigit, cell))):
            score += 1
        elif not _is_namelike(cell):
            questions = sum(value.endswith("?") for value in column.values)
            score -= not cell.endswith("?") or questions > len(below) / 10  # a survey asks in its header
        elif column.spaced and " " not in cell:
            score += 1
    score += 3 * expected
    # Classes named by numbers head 0/1 columns, and look like their data.
    return max(score, 1) if expected and all(map(_is_namelike, cells)) else score
