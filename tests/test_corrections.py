"""Suspect labels, and the corrections that come back."""

import csv

import numpy as np
import pytest
from support import tagged, textjury, topics, write_csv

from textjury import TextClassifier
from textjury.data.classes import with_classes
from textjury.data.corrections import corrected
from textjury.data.labels import label_names
from textjury.data.memory import as_dataset
from textjury.errors import InputError
from textjury.experiment.diagnosis.suspects import csv_file, rank_suspects
from textjury.io.table import batch_of
from textjury.io.write import write_batches


def labels_of(rows):
    return [label_names(rows.labels.classes, target) for target in rows.labels.targets]


def filled_in(rows, stated, values):
    """The suspects' file as a spreadsheet holds it, with a correction for each row's number."""
    content = csv_file(rank_suspects(rows, np.arange(len(rows)), stated, "ngram").table).decode("utf-8-sig")
    sheet = list(csv.DictReader(content.splitlines(keepends=True)))
    return [row | {"correction": values.get(int(row["row"]), "")} for row in sheet]


def save(sheet, path, encoding="utf-8", separator=","):
    if path.suffix == ".xlsx":
        write_batches([batch_of([list(row.values()) for row in sheet], list(sheet[0]))], path)
        return path
    with path.open("w", newline="", encoding=encoding, errors="replace") as file:
        csv.writer(file, delimiter=separator).writerows([list(sheet[0]), *(row.values() for row in sheet)])
    return path


@pytest.mark.parametrize(
    "saved_as", [("a.csv",), ("a.csv", "cp1252", ";"), ("a.txt", "utf-16", "\t"), ("a.xlsx",)]
)
def test_texts_are_matched_after_a_spreadsheet(tmp_path, saved_as):
    texts = [
        "=SUM(A1) is wrong",
        "-- two\r\nlines ",
        "@" + "long text " * 2_000,
        "送餐太慢",
        "007",
        "café :)",
    ]
    texts += ["café :(", "untouched"]
    rows = as_dataset(texts, ["a"] * 7 + ["b"])
    sheet = filled_in(
        rows, np.tile([0.1, 0.9], (8, 1)), {1: "b", 2: "B", 3: "accept", 4: "b", 5: "b", 6: "Drop"}
    )
    for row in sheet:  # as Excel leaves them
        row["text"] = "7" if row["text"] == "007" else row["text"].replace("\r\n", "\n")
    found, unmatched = corrected(rows, save(sheet, tmp_path / saved_as[0], *saved_as[1:]))
    assert (labels_of(found), unmatched) == (["b"] * 5 + ["a", "b"], None)
    assert "Applied 6 corrections" in found.notes[0]
    assert "5 rows relabelled, 1 dropped" in found.notes[0]


def test_one_of_several_labels_is_added_or_dropped(tmp_path):
    rows = as_dataset(list("vwxyz"), [["a", "b"], ["a"], ["c"], ["c"], ["b", "c"]])
    stated = np.array([[0.9, 0.01, 0], [0.9, 0.95, 0], [0.6, 0, 0.9], [0.7, 0, 0.9], [0.8, 0.9, 0.9]])
    sheet = filled_in(rows, stated, {1: "accept", 2: "add c", 3: "a|b", 4: "[]", 5: "drop b"})
    assert [(row["change"], row["suggested"]) for row in sheet[:2]] == [("drop b", "a"), ("add b", "a|b")]
    assert labels_of(corrected(rows, save(sheet, tmp_path / "a.csv"))[0]) == ["a", "a|c", "a|b", "", "c"]


def test_only_the_copy_with_the_suspect_label_is_dropped(tmp_path):
    rows = as_dataset(["same", "same", "other"], ["a", "drop", "a"])
    sheet = filled_in(rows, np.tile([0.9, 0.1], (3, 1)), {2: "(drop)"})
    assert corrected(rows, save(sheet, tmp_path / "a.csv"))[0].row_numbers.tolist() == [1, 3]
    assert labels_of(corrected(rows, {"other": "drop"})[0]) == ["a", "drop", "drop"]


def test_unclear_corrections_are_refused(tmp_path):
    rows = as_dataset(["one", "two"], ["a", "b"])
    with pytest.raises(InputError, match="names 'c', which is none of the classes"):
        corrected(rows, {"one": "c"})
    assert labels_of(corrected(with_classes(rows, dict.fromkeys("abc", "")), {"one": "c"})[0]) == ["c", "b"]
    with pytest.raises(InputError, match="contradicts"):
        corrected(rows, {"one": "b", "one ": None})
    with pytest.raises(InputError, match="needs the columns 'text' and 'correction'"):
        corrected(rows, write_csv(tmp_path / "a.csv", ["one", "two"], ["b", "a"]))


def test_the_rows_to_check_come_first():
    random = np.random.default_rng(0)
    rows = as_dataset([f"text {row}" for row in range(500)], random.integers(5, size=500))
    suspects = rank_suspects(rows, np.arange(500), random.dirichlet([0.3] * 5, 500), "ngram")
    stated = suspects.table["probability"].to_numpy()
    assert (np.diff(stated) <= 0).all()
    assert stated[suspects.likely - 1] >= 0.9 > stated[suspects.likely]


def test_the_command_trains_on_the_corrected_labels(tmp_path):
    texts, truth = topics(60)
    data = write_csv(tmp_path / "data.csv", texts, ["class1", *truth[1:]])
    before = data.read_bytes()
    textjury("train", data, "--preset", "fast", "-o", tmp_path / "run")
    with (tmp_path / "run" / "suspect-labels.csv").open(encoding="utf-8-sig", newline="") as file:
        top = next(csv.DictReader(file))
    fixes = save(
        [top | {"correction": "accept"}, top | {"correction": "drop", "text": "gone"}], tmp_path / "f.csv"
    )
    done = textjury("train", data, "--corrections", fixes, "--preset", "fast", "-o", tmp_path / "next")
    assert "Applied 1 correction" in done.err
    assert "the text of 1 correction: 'gone'" in done.err
    assert "100.0% of 60" in done.out
    assert data.read_bytes() == before


def test_python_takes_a_mapping():
    texts, labels = tagged(40)
    with pytest.warns(UserWarning, match="'absent'"):
        fitted = TextClassifier("fast").fit(texts, labels, corrections={texts[0]: None, "absent": ["a"]})
    assert fitted.results_["audit"]["rows"] == 39
