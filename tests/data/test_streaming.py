import csv
import io
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from textjury.data.dataset import ReadOptions
from textjury.data.stream import stream_texts
from textjury.errors import InputError
from textjury.io import decoding
from textjury.io.table import Batch
from textjury.io.write import csv_blocks, write_batches

REMEMBERED = ReadOptions(("text",), ("label",))


def echo(texts):
    """A model whose prediction is the text that it was given."""
    return {"prediction": texts, "probability": pc.utf8_length(texts)}


def predicted(source, model=echo, remembered=REMEMBERED):
    return stream_texts(source, ReadOptions(), remembered).predicted(model)


def seen(source, **arguments):
    return [
        text for batch in predicted(source, **arguments) for text in batch.cells["prediction"].to_pylist()
    ]


def printed(batches):
    return list(csv.reader(io.StringIO(b"".join(csv_blocks(batches)).decode(), newline="")))


@pytest.mark.parametrize("width", [1, 3])
def test_any_cells_are_written_as_the_csv_module_reads_them(width):
    random = np.random.default_rng(width)
    pieces = np.array([*'a,;\t"\r\n é', '""', "\r\n"], object)
    rows = [["".join(random.choice(pieces, random.integers(4))) for _ in range(width)] for _ in range(500)]
    names = list("xyz"[:width])
    assert printed([Batch(pa.table(list(map(list, zip(*rows, strict=True))), names))]) == [names, *rows]


@pytest.mark.parametrize(
    "lines",
    [
        ["Great film, loved it", "Awful, just awful"],
        ["text", "", 'He said "no', "a\tb\0c\x0cd\u2028e", "", "last, but one", "x"],
        ["Good review, bad film", "Fine, I suppose", "Well, well"],
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_plain_lines_are_one_text_each_from_a_file_or_a_pipe(save, lines, line_end):
    content = line_end.join(lines).encode()
    assert seen(save(content, "texts.txt")) == seen(io.BytesIO(content)) == lines


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text\nHello, world\n\n"Two\nlines"\nBye, now\n', ["Hello, world", "", "Two\nlines", "Bye, now"]),
        ("Loved it\nSlow, dull, long\nFine, I guess\n", ["Loved it", "Slow, dull, long", "Fine, I guess"]),
        (",text\n0,some words\n1,\n2,more words\n", ["some words", "", "more words"]),
        ("id;Kommentar\n1;sehr gut, danke\n2;na ja\n", ["sehr gut, danke", "na ja"]),
        ("text,label\nno label,\n,\nlabelled,a\n", ["no label", "", "labelled"]),
        ("id,text\n", []),
        ("", []),
    ],
)
def test_a_table_to_predict_keeps_every_row(save, content, texts):
    assert seen(save(content)) == texts


def test_the_remembered_columns_are_joined_and_none_may_be_missing(save):
    remembered = ReadOptions(("title", "body"))
    assert seen(save("Body,text,Title\nb,x,t\n"), remembered=remembered) == ["t\nb"]
    with pytest.raises(InputError, match="lacks some of the model's text columns"):
        seen(save("id,body\n1,b\n"), remembered=remembered)


def test_a_large_file_comes_in_batches_of_bounded_size(save, as_csv, reviews, monkeypatch):
    monkeypatch.setattr(decoding, "BATCH_BYTES", 1000)
    path = save(as_csv([("text", "label"), *reviews * 20]))
    assert max(batch.cells.num_rows for batch in predicted(path)) < 30
    assert seen(path) == [text for text, _ in reviews] * 20


def test_earlier_predictions_are_kept_under_other_names(save):
    path = save("id,text,prediction,input_prediction\n007,hi,old,older\n")
    write_batches(predicted(path), path)
    assert path.read_text() == (
        "id,text,input_input_prediction,input_prediction,prediction,probability\n007,hi,old,older,hi,2\n"
    )


def test_json_records_come_back_exactly_and_late_fields_get_a_column(save, tmp_path):
    records = [{"text": "=1+1 \ud83d", "n": 1, "meta": {"a": [1, {"b": None}]}}, {"text": "x", "late": 2.5}]
    path = save("".join(json.dumps(record) + "\n" for record in records), "in.jsonl")
    write_batches(predicted(path), tmp_path / "out.jsonl")
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [list(row.items())[:-2] for row in written] == [list(record.items()) for record in records]
    write_batches(predicted(path), tmp_path / "out.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert (table["n"].to_pylist(), table["late"].to_pylist()) == ([1, None], [None, 2.5])


def test_parquet_columns_keep_their_types(tmp_path):
    table = pa.table({"text": ["a", None], "when": pa.array([1, 2], pa.date32()), "meta": [{"k": 1}, None]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    write_batches(predicted(tmp_path / "a.parquet"), tmp_path / "b.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "b.parquet").select(table.column_names) == table


FORMULAS = ["=SUM(A1)", "+1+2", "-2+3", "@cmd", "\t=1", "{=A1}", "<r>x</r>", "http://example.org"]


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers():
    rows = printed([Batch(pa.table({"=name": [*FORMULAS[:5], "-1", "-0.5", "-"]}))])
    assert [cell for (cell,) in rows] == [
        *("'" + cell for cell in ["=name", *FORMULAS[:5]]),
        "-1",
        "-0.5",
        "-",
    ]


def test_formulas_stay_text_in_xlsx(tmp_path):
    cells = [*FORMULAS, "007", "12345678901234567890", "0.5", "x" * 40_000]
    notes = write_batches([Batch(pa.table({"text": cells}))], tmp_path / "a.xlsx")
    rows = (
        CalamineWorkbook.from_path(tmp_path / "a.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [cell for (cell,) in rows[1:]] == [*cells[:-1], "x" * 32_767]
    assert "Cut 1 text" in notes[0]


def test_lists_are_joined_and_abstentions_are_empty_in_csv():
    table = pa.table({"prediction": [["a", "b"], [], None], "probability": [[0.75, 0.5], [], None]})
    assert printed([Batch(table)])[1:] == [["a|b", "0.75|0.5"], ["", ""], ["", ""]]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz", ".jsonl", ".json", ".parquet", ".xlsx"])
@settings(
    derandomize=True, max_examples=15, deadline=None, suppress_health_check=list(HealthCheck), database=None
)
@given(texts=st.lists(st.text("ab0. ,;\t|\"'\\\n<>&é字😀", max_size=10), min_size=1, max_size=8))
def test_what_is_written_reads_back(tmp_path, suffix, texts):
    table = pa.table({"id": range(len(texts)), "text": texts})
    write_batches([Batch(table[:1]), Batch(table[1:])], tmp_path / f"out{suffix}")
    assert seen(tmp_path / f"out{suffix}") == texts


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
def test_a_failure_halfway_leaves_the_old_file_and_nothing_else(save, tmp_path, suffix):
    def batches():
        yield Batch(pa.table({"text": ["fine"]}))
        raise InputError("a malformed record")

    path = save("old", f"out{suffix}")
    with pytest.raises(InputError, match="malformed"):
        write_batches(batches(), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"End it in \.csv"):
        write_batches([], tmp_path / "out.doc")


def test_predicting_a_clean_csv_imports_no_heavy_library(save, as_csv, reviews, tmp_path):
    script = """
import sys, pathlib
from textjury.data.dataset import ReadOptions
from textjury.data.stream import stream_texts
from textjury.io.table import Batch
from textjury.io.write import write_batches
stream = stream_texts(sys.argv[1], ReadOptions(), ReadOptions())
write_batches(stream.predicted(lambda texts: {"prediction": texts}), pathlib.Path(sys.argv[1]))
print(*{"pandas", "clevercsv", "xlsxwriter", "python_calamine", "pyarrow.parquet"} & set(sys.modules))
"""
    path = save(as_csv([("said", "label"), *reviews]))
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).split() == []
