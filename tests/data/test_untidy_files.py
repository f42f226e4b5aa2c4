"""Files as people and programs leave them: joined, with totals, odd line ends or error cells."""

import datetime
import json

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from tickets import ROWS, streamed

from textjury.data.dataset import ReadOptions
from textjury.data.read import read_dataset
from textjury.data.stream import stream_texts
from textjury.errors import InputError


def test_files_joined_end_to_end_with_their_byte_order_marks(read, as_csv, pairs):
    rows = [*ROWS, ("\ufeffa mark that opens a text stays", "login")]
    parts = [as_csv([("text", "label"), *part]).encode("utf-8-sig") for part in (rows[:9], rows[9:])]
    assert pairs(read(b"".join(parts))) == rows


def test_a_row_of_totals_is_no_class(read, as_csv, pairs):
    assert pairs(read(as_csv([("text", "label"), *ROWS, ("Total", 30)]))) == ROWS


@pytest.mark.parametrize("line", ["{0}\t{1}\n", "{1},{0}\r\n", "__label__{1} {0}\n"])
def test_a_lone_carriage_return_stays_in_its_text(save, pairs, line):
    rows = [(text.replace(", ", "\r" if row % 4 == 0 else " "), y) for row, (text, y) in enumerate(ROWS)]
    path = save("".join(line.format(*row) for row in rows), "a.txt")
    assert pairs(read_dataset(path)) == rows
    assert streamed(path) == [text for text, _ in rows]


def test_line_ends_of_every_kind_in_one_table(read, pairs):
    lines = [f"{label}\t{text}" + ("\n", "\r", "\r\n")[row % 7 % 3] for row, (text, label) in enumerate(ROWS)]
    assert pairs(read("label\ttext\n" + "".join(lines), "a.tsv")) == ROWS


def test_a_spreadsheets_cells_keep_their_values_and_errors_are_reported(tmp_path, pairs):
    day = datetime.date(2024, 1, 31)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "label", "zip", "day", "paid", "amount"])
        sheet.write_row(1, 0, [1.23456789012345e18, "a", "90210", day, True])
        sheet.write_row(2, 0, ["", "a", 90210, day, False])
        sheet.write_row(3, 0, ["some words", ""])
        for cell in ("A3", "B4"):
            sheet.write_formula(cell, "=NA()", None, "#N/A")
        sheet.merge_range("F2:F3", "")
        sheet.write_number("F2", 9.5)
    dataset = read_dataset(book.filename)
    assert pairs(dataset) == [("1.23456789012345e+18", "a"), ("", "a")]
    assert "rows 2, 3: read 2 error cells ('#N/A')" in dataset.notes[0]
    (batch,) = stream_texts(book.filename, ReadOptions(), dataset.columns).table.batches
    assert [list(record.values()) for record in batch.records[:2]] == [
        [1.23456789012345e18, "a", "90210", day, True, 9.5],
        ["#N/A", "a", 90210, day, False, None],
    ]
    assert batch.cells.schema.types[3:] == [pa.date32(), pa.bool_(), pa.float64()]


def test_json_as_python_writes_it_and_an_array_that_is_cut_short(read, pairs):
    records = [{"text": "half \ud83d", "label": "a"}, {"text": float("nan"), "label": "a"}]
    assert pairs(read(json.dumps(records), "a.json")) == [("half ?", "a"), ("", "a")]
    with pytest.raises(InputError, match="the array never ends"):
        read(json.dumps(records)[:-1], "a.json")


USUAL, THREE_TAGS = (60, [20, 20, 20]), (60, [30, 30, 30])
AWKWARD = {
    **dict.fromkeys(
        ["chat.jsonl", "qualtrics_three_headers.csv", "escapes.arff", "ft_tab_spaces.tsv"], USUAL
    ),
    **dict.fromkeys(
        ["mixed_int_float.csv", "monthly", "file_per_class", "bare_cr.tsv", "rasa_nlu.yml"], USUAL
    ),
    **dict.fromkeys(["multihot_list.csv", "multihot_list.jsonl", "multihot_numpy.csv"], THREE_TAGS),
    **dict.fromkeys(["bare_lists.csv", "ft_comma_tight.txt", "label_slots.csv"], THREE_TAGS),
    "ft_prefix_single.txt": USUAL,
    "prodigy_binary.jsonl": (30, [10, 10, 10]),
    "spacy_one_cat.jsonl": (60, [20, 40]),
    "app_reviews_reply.csv": (60, [30, 30]),
    "multihot_with_none.csv": (60, [24, 24, 24]),
    "survey_code_slots.csv": (69, [26, 26, 26]),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_files(shared_data, name):
    dataset = read_dataset(path := shared_data / "awkward" / name)
    assert (len(dataset), dataset.labels.counts().tolist()) == AWKWARD[name]
    seen = streamed(path, dataset.columns)
    assert [seen[row - 1] for row in dataset.row_numbers] == dataset.texts.to_pylist()
