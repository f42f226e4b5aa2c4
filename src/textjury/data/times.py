"""A column of dates or numbers, as an order in time."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

import numpy as np

from textjury.errors import InputError
from textjury.wording import counted, quoted

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d{1,2})([./-])(\d{1,2})\2(?:\d{4}|\d{2})(?!\d)")
_HAS_YEAR = re.compile(r"\d{4}|\d/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d")
_YEAR_FIRST_UNITS = re.compile(r"(\d{4})\s*[年년]\s*(\d+)\s*[月월]\s*(\d+)\s*[日일]")


def time_order(
    cells: Iterable[str], where: str, notes: list[str], needed: np.ndarray, exact: bool = False
) -> np.ndarray:
    """Numbers that sort as the cells do in time: the cells' own if they are numbers, else seconds.

    Only the `needed` rows are read: footers and other rows that are about to go may hold anything.
    `exact` is for times that will meet another file's, where their own order is not enough.
    """
    cells = [cell.strip() if keep else "" for cell, keep in zip(cells, needed, strict=True)]
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    if not distinct:
        raise InputError(f"{where}: every time is empty. Choose a column of dates or numbers.")
    if all(map(_NUMBER.fullmatch, distinct)):
        timestamps = {cell: float(cell) for cell in distinct}
    else:
        timestamps = _read_dates(distinct, cells, where, exact)
    timestamps[""] = float(np.nextafter(min(timestamps.values()), -np.inf))
    if undated := cells.count("") - int((~needed).sum()):
        notes.append(f"Counted {counted(undated, 'row')} with no time as the earliest.")
    return np.array([timestamps[cell] for cell in cells])


def months(cells: list[str], where: str) -> list[str]:
    """Dates as their months, such as 2024-01. A column that holds anything else is returned as it is."""
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    if not distinct or not all(_HAS_YEAR.search(cell) and not _NUMBER.fullmatch(cell) for cell in distinct):
        return cells
    try:
        timestamps = _read_dates(distinct, cells, where, exact=True)
    except InputError:  # such as version numbers, or days that could be months
        return cells
    names = {cell: str(np.datetime64(int(at), "s").astype("M8[M]")) for cell, at in timestamps.items()}
    return [names.get(cell, "") for cell in cells]


def _read_dates(distinct: list[str], cells: list[str], where: str, exact: bool) -> dict[str, float]:
    def error(cell: str, problem: str) -> InputError:
        place = f"{where}, row {cells.index(cell) + 1}"
        return InputError(
            f"{place}: {quoted(cell)} {problem}. Write dates as 2024-01-31 or 2024-01-31 14:30."
        )

    def read(day_first: bool) -> dict[str, float]:
        timestamps = {}
        for cell in distinct:
            try:
                timestamps[cell] = _seconds(cell, day_first)
            except ValueError, OverflowError:
                raise error(cell, "is not a date with a year") from None
        return timestamps

    year_last = [match for cell in distinct if (match := _YEAR_LAST.search(cell))]
    day_first = [match.string for match in year_last if int(match[1]) > 12]
    month_first = [match.string for match in year_last if int(match[3]) > 12]
    if day_first and month_first:
        raise error(month_first[0], f"has the month first, but {quoted(day_first[0])} has the day first")
    if day_first or month_first or all(match[2] == "." for match in year_last):  # dots follow the day
        return read(day_first=not month_first)
    one, other = read(day_first=True), read(day_first=False)
    if (exact and one != other) or sorted(distinct, key=one.__getitem__) != sorted(
        distinct, key=other.__getitem__
    ):
        unclear = next(cell for cell in distinct if one[cell] != other[cell])
        raise error(unclear, "could have the day or the month first, and no other row settles it")
    return one


def _seconds(cell: str, day_first: bool) -> float:
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        from dateutil.parser import parse

        moment = parse(
            _YEAR_FIRST_UNITS.sub(r"\1-\2-\3 ", cell),
            default=datetime.min,
            dayfirst=day_first and _YEAR_LAST.search(cell) is not None,
            tzinfos=lambda name, offset: offset or 0,  # names such as CST mean several zones
        )
        if moment.year == datetime.min.year:
            raise
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
