"""`predict` replaces nothing of the user's, keeps cells as they were, and needs little memory."""

import json
import os
import re
import shutil
import sys
import tracemalloc
import zipfile
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook
from support import tagged, textjury, topics, write_csv

from textjury import TextClassifier, load
from textjury.models import family
from textjury.run import run as run_module

FORMATS = ["csv", "tsv", "csv.gz", "json", "jsonl", "parquet", "xlsx"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "run"
    TextClassifier(models=["ngram"]).fit(*topics(120, 3)).save(folder)
    return folder


@pytest.fixture
def predict(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "run")
    write_csv(Path("in.csv"), *topics(6))
    return lambda *arguments, expect=0: textjury("predict", "run", *arguments, expect=expect)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def sheet(path):
    with CalamineWorkbook.from_path(path) as book:
        header, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [dict(zip(header, row, strict=True)) for row in rows]


def strict_json(path):
    return json.loads(Path(path).read_text("utf-8"), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("in.csv", "in.csv"),
        ("in.csv", "."),
        ("in.csv", "hard.csv"),
        ("in.csv", "soft.csv"),
        ("soft.csv", "in.csv"),
        ("book.xlsx/predictions", "book.xlsx"),
        ("all.zip/in.csv", "zip.csv"),
        ("texts", "texts/a.csv"),
        ("texts", "in.csv"),
        ("-", "in.csv"),
        ("in.csv", "run/run.json"),
        ("in.csv", "run/results.json"),
    ],
)
def test_no_output_replaces_an_input_under_any_name(predict, source, out, monkeypatch):
    os.link("in.csv", "hard.csv")
    Path("soft.csv").symlink_to("in.csv")
    Path("texts").mkdir()
    Path("texts/a.csv").symlink_to("../in.csv")
    predict("in.csv", "-o", "book.xlsx")
    with zipfile.ZipFile("all.zip", "w") as archive:
        archive.write("in.csv")
    Path("zip.csv").symlink_to("all.zip")
    before = contents()
    with Path("in.csv").open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected if source == "-" else None)
        assert "replace an input" in predict(source, "-o", out, "--overwrite", expect=2).err
    assert contents() == before


@pytest.mark.parametrize("suffix", FORMATS)
def test_only_an_earlier_output_is_replaced_unasked(predict, suffix):
    out = Path(f"out/in.{suffix}")
    predict("in.csv", "-o", out, "--top", 2)
    predict("in.csv", "-o", out)
    out.write_text("text,label\nmine,a\n")
    for arguments in ([out], ["out", "--format", suffix], ["out", "--format", suffix, "--ray", "none"]):
        assert "--overwrite" in predict("in.csv", "-o", *arguments, expect=2).err
    assert out.read_text() == "text,label\nmine,a\n"
    predict("in.csv", "-o", out, "--overwrite")
    assert b"mine" not in out.read_bytes()


def test_an_output_that_someone_worked_on_is_theirs(predict):
    predict("in.csv", "-o", "out.xlsx")
    with zipfile.ZipFile("out.xlsx") as ours, zipfile.ZipFile("saved.xlsx", "w") as saved:
        for name in ours.namelist():
            saved.writestr(name, re.sub(rb"(<dcterms:modified[^>]*>)\d", rb"\g<1>3", ours.read(name)))
    Path("checked.csv").write_bytes(b"text,prediction,probability,checked\na,b,1,yes\n")
    Path("excel.csv").write_bytes(b"text,prediction,probability\r\na,b,1\r\n")
    Path("wrapped.json").write_text('{"rows": [\n{"text": "a", "prediction": "b", "probability": 1}\n]}')
    for name in ("saved.xlsx", "checked.csv", "excel.csv", "wrapped.json"):
        assert "--overwrite" in predict("in.csv", "-o", name, expect=2).err


def test_predictions_that_were_trained_on_are_data(predict):
    write_csv(Path("pool.csv"), *topics(60))
    predict("pool.csv", "-o", "data.csv")
    textjury(
        "train", "data.csv", "--text", "text", "--label", "prediction", "--models", "ngram", "--overwrite"
    )
    assert "--overwrite" in predict("in.csv", "-o", "data.csv", expect=2).err


def test_a_sheets_cells_keep_their_type_and_value(predict):
    cells = [
        "90210", 90210, True, 1234567890123456, 0.123456789012345, "TRUE", date(2024, 2, 29),
        datetime(2024, 2, 29, 13, 30, 5), time(9, 15), timedelta(hours=36),
    ]  # fmt: skip
    codes = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
    with xlsxwriter.Workbook("in.xlsx") as book:
        page = book.add_worksheet()
        page.write_row(0, 0, ["text", "mixed", "amount"])
        page.merge_range(1, 2, 3, 2, 250)
        for row, cell in enumerate(cells, 1):
            page.write(row, 0, f"cue0x0 filler{row}")
            page.write(row, 1, cell, book.add_format({"num_format": codes.get(type(cell), "General")}))
    predict("in.xlsx", "--text", "text", "-o", "out.xlsx")
    rows = sheet("out.xlsx")
    assert [repr(row["mixed"]) for row in rows] == [repr(row["mixed"]) for row in sheet("in.xlsx")]
    assert [row["mixed"] for row in rows] == cells
    assert [row["amount"] for row in rows[:3]] == [250, "", ""]
    stated = load("run").predict_proba([row["text"] for row in rows]).max(axis=1)
    assert [row["probability"] for row in rows] == stated.tolist()


def test_what_a_cell_cannot_hold_is_text_with_the_same_value(predict):
    columns = {
        "text": ["😀" * 20_000],
        "id": [2**53 + 1],
        "sum": [0.1 + 0.2],
        "single": pa.array([0.1], pa.float32()),
        "price": [Decimal("19.90")],
        "exact": [Decimal("0.12345678901234567890")],
        "born": [date(1850, 1, 2)],
        "zoned": [datetime(2024, 1, 2, tzinfo=UTC)],
        "infinite": [np.inf],
    }
    pyarrow.parquet.write_table(pa.table(columns), "in.parquet")
    assert "Cut 1 text" in predict("in.parquet", "--text", "text", "-o", "out.xlsx").err
    assert list(sheet("out.xlsx")[0].values())[:-2] == [
        "😀" * 16_383, "9007199254740993", 0.1 + 0.2, 0.1, 19.9, "0.12345678901234567890", "1850-01-02",
        "2024-01-02 00:00:00+00:00", "inf",
    ]  # fmt: skip


def test_json_is_valid_at_any_depth(predict):
    Path("in.jsonl").write_text('{"text": "cue0x0", "a": NaN, "b": {"c": [1.5, NaN, -Infinity]}}\n')
    table = pa.table({"text": ["cue0x0"], "a": [np.nan], "b": [{"c": [1.5, np.nan, -np.inf]}]})
    pyarrow.parquet.write_table(table, "in.parquet")
    for source in ("in.jsonl", "in.parquet"):
        predict(source, "-o", "out.json")
        (row,) = strict_json("out.json")
        assert (row["a"], row["b"]) == (None, {"c": [1.5, None, None]})


@pytest.mark.parametrize("suffix", ["csv", "json", "xlsx"])
def test_dates_past_pythons_range_are_written_out(predict, suffix):
    days = pa.array([3_000_000, 0], pa.date32())
    nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1, 2], days)], ["days"])
    moments = pa.array([10**15, 0], pa.timestamp("ms"))
    table = pa.table({"text": ["cue0x0", "cue1x1"], "day": days, "nested": nested, "moment": moments})
    pyarrow.parquet.write_table(table, "in.parquet")
    predict("in.parquet", "-o", out := Path(f"out.{suffix}"))
    written = str(sheet(out)) if suffix == "xlsx" else out.read_text()
    assert (written.count("10183-09-21"), written.count("33658-09-27T01:46:40")) == (2, 1)


@pytest.mark.parametrize("data", [topics(120, 3, noise=0.3), tagged(120)])
def test_small_batches_change_no_answer(data, tmp_path, monkeypatch):
    classifier = TextClassifier(models=["ngram"], abstain_below=0.6).fit(*data)
    classifier.save(tmp_path / "run")
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in data[0]))

    def answers():
        textjury("predict", tmp_path / "run", tmp_path / "in.jsonl", "--top", 2, "-o", tmp_path / "out.json")
        found = classifier.predict(iter(data[0])), classifier.predict_proba(data[0]), classifier.predict([])
        return [each.tolist() for each in found], classifier.score(*data), strict_json(tmp_path / "out.json")

    whole = answers()
    monkeypatch.setattr(run_module, "_BATCH_CELLS", 50)
    assert answers() == whole


def test_memory_does_not_grow_with_rows_times_classes(predict, monkeypatch):
    """5,000 rows of 2,000 classes are 80 MB of probabilities, of which no copy is ever held."""
    classifier, texts = load("run"), topics(5_000)[0]
    run, classes = classifier.run_, np.arange(2_000)
    candidate = replace(
        run.candidate,
        calibration=replace(run.candidate.calibration, biases=np.zeros(len(classes))),
        decision=replace(run.candidate.decision, thresholds=np.ones(len(classes))),
    )
    classifier.run_ = replace(run, classes=classes, candidates={run.chosen: candidate})
    monkeypatch.setattr(
        family("ngram").model, "text_logits", lambda _, texts: np.zeros((len(texts), 2_000), np.float32)
    )
    monkeypatch.setattr("textjury.run.store.load_run", lambda *_, **__: classifier.run_)
    write_csv(Path("in.csv"), texts, texts)
    write_csv(Path("first.csv"), texts[:2], texts[:2])
    predict("first.csv", "-o", "first-out.csv")  # importing and compiling take memory too
    classifier.predict(texts[:1])
    tracemalloc.start()
    try:
        predict("in.csv", "-o", "out.csv")
        assert len(classifier.predict(texts)) == len(Path("out.csv").read_text().splitlines()) - 1 == 5_000
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()
