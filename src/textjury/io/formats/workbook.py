"""Spreadsheets: xlsx, xls, xlsb and ods, through calamine."""

import io
from collections.abc import Collection
from typing import Any

from textjury.arrays import cell_text
from textjury.errors import InputError
from textjury.io.files import File
from textjury.io.formats.header import SAMPLE_ROWS, find_header
from textjury.io.names import column_names
from textjury.io.table import Table, at_least_one, tabulate
from textjury.wording import counted, folded, listed, located

_BATCH_ROWS = 5_000


def read_workbook(file: File, wanted: Collection[str]) -> Table:
    from python_calamine import CellError

    sheets, merges = _sheets(file)
    name = file.part or _data_sheet(file, sheets, wanted)
    stored, notes = sheets.pop(name), []
    if sheets and not file.part:
        notes.append(f"Other sheets were not read: {listed(sheets)}. Name one as {file.name}/SHEET.")
    errors = [
        (row, at)
        for row, cells in enumerate(stored)
        for at, cell in enumerate(cells)
        if type(cell) is CellError
    ]
    rows = [list(cells) for cells in stored]
    for row, at in errors:
        stored[row][at], rows[row][at] = stored[row][at].value, None
    for top, bottom, at in merges[name]:
        # A label merged down a column is meant for each row. An amount that is written back is not.
        for cells in rows[top + 1 : bottom + 1]:
            cells[at] = rows[top][at] if isinstance(rows[top][at], str) or not file.streaming else None
    header = find_header([list(map(cell_text, cells)) for cells in rows[:SAMPLE_ROWS]], wanted)
    if errors := [(row, at) for row, at in errors if row >= header.first_row]:
        values = listed(sorted({stored[row][at] for row, at in errors}))
        place = located("row", sorted({row - header.first_row + 1 for row, _ in errors}))
        notes.append(f"{file.name}, {place}: read {counted(len(errors), 'error cell')} ({values}) as empty.")
    names = column_names(header.cells or [""] * len(rows[0]))
    records, fields = ([dict(zip(names, cells, strict=True)) for cells in each] for each in (stored, rows))
    cuts = [slice(start, start + _BATCH_ROWS) for start in range(header.first_row, len(rows), _BATCH_ROWS)]
    batches = tabulate(
        lambda: ((records[cut], fields[cut]) for cut in cuts), file.name, file.streaming, len(names)
    )
    return Table(
        file.name, f"spreadsheet, sheet {name!r}{header.describe()}", at_least_one(batches, names), notes
    )


def _sheets(file: File) -> tuple[dict[str, list[list[Any]]], dict[str, list[tuple[int, int, int]]]]:
    """The rows, and the (top, bottom, column) of vertical merges, of visible sheets and the one asked for."""
    import python_calamine as calamine

    sheets, merges, content = {}, {}, file.read()
    has_merges = b"opendocument" not in content[:200]  # the library cannot list them in ods
    try:
        with calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            for about in book.sheets_metadata:
                shown = about.visible == calamine.SheetVisibleEnum.Visible or about.name == file.part
                if not shown or about.typ != calamine.SheetTypeEnum.WorkSheet:
                    continue
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=has_merges)
                rows = [list(map(_value, row)) for row in sheet.to_python(preserve_errors=True)]
                while rows and all(cell is None for cell in rows[-1]):
                    rows.pop()
                if rows and sheet.start:
                    sheets[about.name], (down, across) = rows, sheet.start
                    merges[about.name] = [
                        (top - down, bottom - down, left - across)
                        for (top, left), (bottom, right) in (sheet.merged_cell_ranges if has_merges else ())
                        if left == right and top >= down and 0 <= left - across < len(rows[0])
                    ]
    except calamine.CalamineError as error:
        raise InputError(
            f"Cannot read {file.name} as a spreadsheet ({error}). Save it again as xlsx, without a password."
        ) from None
    if not sheets:
        raise InputError(f"{file.name} is empty: no sheet has any rows.")
    if file.part and file.part not in sheets:
        raise InputError(f"{file.name} has no sheet {file.part!r} with rows. It has: {listed(sheets, 20)}.")
    return sheets, merges


def _value(cell: Any) -> Any:
    """Every number is stored as a float. Past 2**53, an integer would show digits that were never stored."""
    whole = isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53
    return int(cell) if whole else None if cell == "" else cell


def _data_sheet(file: File, sheets: dict[str, list[list[Any]]], wanted: Collection[str]) -> str:
    """The sheet that has the wanted columns, or is by far the largest. The rest are notes and summaries."""
    tops = {name: {folded(cell) for row in rows[:10] for cell in row} for name, rows in sheets.items()}
    names = [name for name in sheets if tops[name].intersection(map(folded, wanted))] or list(sheets)
    if not file.streaming:  # labels need a second column
        names = [name for name in names if len(sheets[name]) > 1 and len(sheets[name][0]) > 1] or names
    size = {name: sum(len(cell_text(cell)) for row in sheets[name] for cell in row) for name in names}
    largest, *others = sorted(size, key=size.__getitem__, reverse=True)
    if others and size[largest] < 3 * size[others[0]]:
        raise InputError(
            f"{file.name} has several sheets that could be the data: {listed(size, 20)}. "
            f"Name one after the file, as in {file.name}/{largest}"
        )
    return largest
