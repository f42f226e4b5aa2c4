"""Several files, unlabelled texts, weights and slices."""

import json

import numpy as np
import pytest

from textjury.data.audit import audit
from textjury.data.dataset import ReadOptions
from textjury.data.inputs import read_inputs
from textjury.data.memory import as_dataset
from textjury.data.named import read_test_rows
from textjury.data.read import read_dataset
from textjury.errors import InputError

TICKETS = "id,channel,message\n" + "".join(
    f"{row},{'web' if row % 2 else 'mail'},please look into ticket number {row}\n" for row in range(12)
)


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(*contents, unlabelled=(), classes=(), **options):
        for name, content in zip("abc", contents, strict=False):
            (tmp_path / f"{name}.csv").write_text(content)
        (tmp_path / "tickets.csv").write_text(TICKETS)
        sources = [f"{name}.csv" for name in "abc"[: len(contents)]]
        (tmp_path / "classes.txt").write_text("\n".join(classes))
        named = "classes.txt" if classes else None
        return read_inputs(sources, ReadOptions(**options), unlabelled=unlabelled, classes=named).train

    return read


def labels_of(rows):
    return [rows.labels.classes[target].tolist() if target.ndim else rows.labels.classes[target]
            for target in rows.labels.targets]  # fmt: skip


def test_empty_labels_and_unlabelled_files_form_the_pool(inputs):
    rows = inputs("text,label\nfirst one,a\nno label,\n ,\nthird one,b\n", unlabelled=["tickets.csv"])
    assert rows.texts.to_pylist() == ["first one", "third one"]
    assert rows.pool.to_pylist() == ["no label", *(f"please look into ticket number {n}" for n in range(12))]
    assert inputs("text,label\nfirst one,a\nthird one,b\n").pool is None
    given = as_dataset(["x", "y", "z"], ["a", None, "b"], unlabelled=["more", ""])
    assert (len(given), given.pool.to_pylist()) == (2, ["y", "more"])
    assert as_dataset(["x", "y"], None).pool.to_pylist() == ["x", "y"]


@pytest.mark.parametrize("content", ["text\none text\nanother\n", "text,label\none text,\nanother,\n"])
def test_no_labels_need_class_names(inputs, content):
    with pytest.raises(InputError, match=r"--classes.*suggest"):
        inputs(content)
    rows = inputs(content, classes=["a", "b"])
    assert (len(rows), rows.pool.to_pylist(), rows.columns.text) == (0, ["one text", "another"], ("text",))


def test_a_column_that_holds_no_class_is_not_the_label(inputs):
    assert len(inputs(TICKETS, classes=["billing", "login"]).pool) == 12
    assert len(inputs(TICKETS, classes=["Web", "Mail"])) == 12
    rows = inputs(TICKETS, "message,label\nmy card was declined,billing\ncannot sign in,login\n")
    assert (labels_of(rows), len(rows.pool), rows.columns.label) == (["billing", "login"], 12, ("label",))
    with pytest.raises(InputError, match="no column 'lable'"):
        inputs(TICKETS, classes=["billing", "login"], label=("lable",))


def test_files_are_joined_by_column_and_spelling(inputs):
    first = "text,team,user,w\nfirst one,Spam,u1,1\nsecond one,ham,u2,2\n"
    second = "w,user,TEAM,text\n8,u3,eggs,third one\n0,u3,ham,weightless\n4,u1,spam ,second one\n"
    rows = inputs(first, second, label=("team",), group="user", weight="w")
    assert labels_of(rows) == ["Spam", "ham", "eggs", "Spam"]
    assert rows.labels.classes.tolist() == ["Spam", "eggs", "ham"]
    assert rows.groups.tolist() == [0, 1, 2, 0]
    assert rows.weights.tolist() == [1 / 8, 2 / 8, 1, 4 / 8]
    assert audit(rows).conflicts[0].rows == ["a.csv:2", "b.csv:3"]
    assert labels_of(inputs("text,label\none,a\ntwo,b\n", "text,labels\nthree,a|c\nfour,c\n")) == [
        ["a"], ["b"], ["a", "c"], ["c"]
    ]  # fmt: skip
    with pytest.raises(InputError, match="given twice"):
        read_inputs(["a.csv", "./a.csv"], ReadOptions())


def test_a_sheet_is_recognised_after_editing(inputs):
    rows = inputs("Team_guess,Text,Team,Note,Sampling\nb,first,a,x,Random\nb,next,b,y,picked\na,added,b,x,\n")
    assert (labels_of(rows), rows.picked.tolist()) == (["a", "b", "b"], [False, True, True])


def test_the_weight_is_neither_label_nor_text(inputs):
    content = "text,team,w\n" + "".join(f"text number {n},{'ab'[n % 2]},{1 + n % 3}\n" for n in range(12))
    assert inputs(content, weight="w").columns.label == ("team",)
    with pytest.raises(InputError, match="cannot be the weight"):
        inputs(content, weight="w", label=("w",))
    with pytest.raises(InputError, match="column 'w', row 13: 'heavy' is no weight"):
        inputs(content + "one more,a,heavy\n", weight="w")


def test_a_text_column_that_gives_the_label_away_is_refused(inputs):
    content = "text,queue,label\n" + "".join(f"text number {n},q{n % 2},{'ab'[n % 2]}\n" for n in range(12))
    with pytest.raises(InputError, match="'queue' is the label"):
        inputs(content, text=("text", "queue"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-01-31 23:00", "2024-02-01", ""], ["2024-01", "2024-02", ""]),
        (["31/01/2024", "01/02/2024", "02/02/2024"], ["2024-01", "2024-02", "2024-02"]),
        (["2023", "2024", "2024"], ["2023", "2024", "2024"]),
        (["web ", "web", "1.2.10"], ["web", "web", "1.2.10"]),
    ],
)
def test_dates_are_sliced_by_month(tmp_path, cells, expected):
    path = tmp_path / "rows.jsonl"
    records = [{"text": f"text {n}", "label": "ab"[n % 2], "when": cell} for n, cell in enumerate(cells)]
    path.write_text("\n".join(map(json.dumps, records)))
    assert read_dataset(path, ReadOptions(by="when")).slices.tolist() == expected


def test_the_demo_has_a_test_part_of_new_texts():
    train = read_inputs(["demo"], ReadOptions()).train
    test = read_test_rows("demo", ReadOptions(), train.columns)
    assert len(test) > 900
    assert not np.isin(test.fingerprints.keys, train.fingerprints.keys).any()
