"""Recognising a file that `predict` wrote, which a later `predict` may replace without being asked."""

import csv
import gzip
import json
import re
import zipfile
from pathlib import Path

from textjury.io.write import format_of

_ADDED = re.compile(r"\0prediction\0probability(\0(prediction_\d+|probability_[^\0]*|reason|best_guess))*\Z")
_MAX_LINE = 64_000_000


def is_earlier_output(path: Path) -> bool:
    """Whether the file ends in `predict`'s columns, and shows no sign that another program saved it."""
    try:
        return bool(_ADDED.search("\0".join(_columns(path))))
    except Exception:  # whatever cannot be read is not plainly ours
        return False


def _columns(path: Path) -> list[str]:
    if (name := format_of(path)) == "xlsx":
        return _sheet_columns(path)
    if name == "parquet":
        import pyarrow.parquet

        schema = pyarrow.parquet.read_schema(path)
        return [] if schema.metadata else schema.names
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8", newline="") as file:
        line = file.readline(_MAX_LINE)
        if name == "json":
            line = file.readline(_MAX_LINE).rstrip(",\n") if line == "[\n" else ""
        if name not in ("csv", "tsv"):
            return list(json.loads(line).keys())
        if line.endswith("\r\n") or line.startswith("\ufeff"):  # as spreadsheets save
            return []
        file.seek(0)
        return next(csv.reader(file, delimiter="\t" if name == "tsv" else ","))


def _sheet_columns(path: Path) -> list[str]:
    from python_calamine import CalamineWorkbook

    with zipfile.ZipFile(path) as archive:
        stamps = re.findall(rb"<dcterms:(?:created|modified)[^>]*>([^<]*)", archive.read("docProps/core.xml"))
    with CalamineWorkbook.from_path(path) as book:
        if book.sheet_names != ["predictions"] or len(set(stamps)) != 1:  # saved again since it was made
            return []
        return list(map(str, book.get_sheet_by_index(0, load_merged_cells=False).to_python(nrows=1)[0]))
