"""Writing a sheet. A cell keeps its type, or is text where that type would change its value."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import chain
from pathlib import Path
from typing import Any

from textjury.arrays import cell_text
from textjury.errors import InputError
from textjury.io.table import Batch
from textjury.io.values import flat_rows, plain
from textjury.wording import counted

_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}


@dataclass(frozen=True)
class Form:
    """Marks a table as one that a person reads and fills in."""

    prose: Sequence[str]  # the columns to read
    column: str  # the one to fill in
    choices: Sequence[str]  # for its drop-down
    several: bool  # whether a cell may hold several of them


class _Exact(float):
    def __format__(self, spec: str) -> str:
        return repr(self)  # XlsxWriter asks for 16 digits, and a double may need 17


def write_xlsx(batches: Iterable[Batch], path: Path, form: Form | None = None) -> list[str]:
    import xlsxwriter

    cut = 0
    with xlsxwriter.Workbook(path, {"constant_memory": True, "use_zip64": True}) as book:
        formats = {kind: book.add_format({"num_format": code}) for kind, code in _FORMATS.items()}
        sheet = book.add_worksheet("labels" if form else "predictions")
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(chain.from_iterable(flat_rows(batches))):
            if number == 1_048_576 or len(row) > 16_384:
                raise InputError("A sheet holds 1,048,576 rows of 16,384 columns. Write .csv or .parquet.")
            if form and not number:
                _lay_out(form, book, sheet, list(row))
            for place, cell in enumerate(row):
                if isinstance(value := plain(cell), bool):
                    sheet.write_boolean(number, place, value)
                elif isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
                    sheet.write_number(number, place, _Exact(value))
                elif kind := _temporal_type(value):
                    sheet.write_datetime(number, place, value, formats[kind])
                elif text := cell_text(cell).encode("utf-8", "replace").decode():
                    cut += sheet.write_string(number, place, text) == -2
    return [f"Cut {counted(cut, 'text')} to a cell's 32,767 characters (an emoji is two)."] if cut else []


def _lay_out(form: Form, book: Any, sheet: Any, header: list[str]) -> None:
    for place in (place for place, name in enumerate(header) if name in form.prose):
        sheet.set_column(place, place, 80, book.add_format({"text_wrap": True}))
    place = header.index(form.column)
    sheet.set_column(place, place, 25, book.add_format({"num_format": "@"}))  # as text, so 01 stays 01
    if not form.choices:
        return
    # A list that is written into the validation itself may have only 255 characters.
    choices = book.add_worksheet("choices")
    choices.hide()
    for number, choice in enumerate(form.choices):
        choices.write_string(number, 0, choice)
    source = f"=choices!$A$1:$A${len(form.choices)}"
    warning = {
        "error_type": "warning",
        "error_message": "This is a new class.",
        "show_error": not form.several,
    }
    sheet.data_validation(1, place, 1_048_575, place, {"validate": "list", "source": source, **warning})


def _temporal_type(value: Any) -> type | None:
    """None too for what a sheet cannot show: a time zone, a day up to 1900-01-01, a negative duration."""
    if isinstance(value, timedelta):
        return timedelta if value.days >= 0 else None
    if getattr(value, "tzinfo", None) or (isinstance(value, date) and value.timetuple()[:3] <= (1900, 1, 1)):
        return None
    return next((kind for kind in (datetime, date, time) if isinstance(value, kind)), None)
