import json

import numpy as np
import pytest

from textjury import limits
from textjury.data.labels import align, require_trainable
from textjury.data.memory import as_dataset
from textjury.data.read import read_dataset
from textjury.errors import InputError


@pytest.fixture
def labelled(read, as_csv):
    def labelled(cells, **options):
        rows = [(f"text number {row}", cell) for row, cell in enumerate(cells)]
        return read(as_csv([("text", "verdict"), *rows]), **options)

    return labelled


def labels_of(values):
    return as_dataset(["text"] * len(values), values).labels


def test_labels_are_kept_as_written(labelled, read, pairs):
    written = ["NA", "None", "null", "01", "1.0", "1.10", "1.1", "C#", "[deleted]", "nan"]
    assert [label for _, label in pairs(labelled(written))] == written
    records = [{"text": "a b", "label": label} for label in (1, 1.5, True, "01")]
    assert [label for _, label in pairs(read(json.dumps(records), "a.json"))] == ["1", "1.5", "true", "01"]


def test_spellings_are_merged_under_the_commonest_and_reported(labelled):
    dataset = labelled(
        ["Positive", "positive", "positive ", "positive", "ｐｏｓｉｔｉｖｅ", "né", "ne\u0301"]
    )
    assert dataset.labels.classes.tolist() == ["né", "positive"]
    assert "Merged" in dataset.notes[0]
    assert "'Positive'" in dataset.notes[0]


def test_rows_without_a_label_are_left_out_and_counted(labelled):
    dataset = labelled(["a", "", "b", "  "])
    assert dataset.texts.to_pylist() == ["text number 0", "text number 2"]
    assert dataset.notes == ("Counted 2 rows with no label as unlabelled (rows 2, 4).",)


def test_an_empty_text_keeps_its_row_but_a_line_of_totals_does_not(read, pairs):
    assert pairs(read("label,text\na,some words\na,\nb,more words\nTotal,\n")) == [
        ("some words", "a"),
        ("", "a"),
        ("more words", "b"),
    ]


SETS = [["a"], ["a", "b"], ["b", "c"], ["c"], ["b"]]


@pytest.mark.parametrize(
    "write", ["|".join, "; ".join, ",".join, "#".join, str, json.dumps, lambda row: str(np.array(row))]
)
def test_several_labels_in_a_cell(labelled, pairs, write):
    assert [label for _, label in pairs(labelled(map(write, SETS)))] == SETS


def test_lists_and_indicator_columns_may_hold_no_label(read, as_csv, pairs):
    sets = [*SETS, []] * 2
    expected = [(f"text number {row}", labels) for row, labels in enumerate(sets)]
    assert (
        pairs(read(json.dumps([{"text": text, "tags": tags} for text, tags in expected]), "a.json"))
        == expected
    )
    rows = [(row, text, *(int(name in tags) for name in "cab")) for row, (text, tags) in enumerate(expected)]
    assert pairs(read(as_csv([("id", "comment_text", *"cab"), *rows]))) == expected


def test_one_hot_columns_are_one_label(read, pairs):
    content = "text,ham,spam\nso long,1,0\nbuy now,0,1\nsee you,1,0\n"
    assert [label for _, label in pairs(read(content))] == ["ham", "spam", "ham"]
    with pytest.raises(InputError, match="row 2: 'spam' holds '7'"):
        read(content.replace("0,1", "0,7"), label=("ham", "spam"))


@pytest.mark.parametrize(
    "names",
    [
        ["Credit reporting", "Credit reporting, repair services, or other", "Loan, title loan", "Mortgage"],
        ["Billing|Refund", "Billing|Invoice", "Login|Password"],
        ["1,5", "2,5", "1", "2", "5"],
    ],
)
def test_a_separator_inside_a_class_name_is_not_split(labelled, names):
    assert labelled(names * 3).labels.classes.tolist() == sorted(names)


def test_the_separator_can_be_given_or_turned_off_and_is_remembered(labelled, save):
    assert not labelled(["a|b", "a", "b"], label_separator="").labels.multilabel
    remembered = labelled(["a/b", "c"], label_separator="/").columns
    test = read_dataset(save("text,verdict\nsome text,b/c\n"), remembered=remembered)
    assert test.labels.classes.tolist() == ["b", "c"]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["yes"] * 30, "only one class"),
        ([f"R{row}" for row in range(30)], "look like an ID"),
        ([round(row % 40 / 7, 2) for row in range(400)], "a continuous number"),
    ],
)
def test_unlearnable_labels_are_refused_by_column_and_cause(labelled, cells, cause):
    with pytest.raises(InputError, match=f"'verdict'.*{cause}"):
        require_trainable(labelled(cells))


@pytest.mark.parametrize(
    "cells",
    [
        list(range(300)) * 5,
        ["a"] * 9 + ["b"],
        ["a", "b"],
        [1, 1.5, 2, 2.5, 3] * 4,
        list("abcdefg") + ["a"] * 3,
    ],
)
def test_scarce_data_is_not_refused(labelled, cells):
    assert require_trainable(labelled(cells)) is None


def test_the_limit_on_classes(labelled, monkeypatch):
    monkeypatch.setattr(limits, "CLASSES", 2)
    with pytest.raises(InputError, match="3 classes, over the limit of 2"):
        require_trainable(labelled(list("abc") * 3))
    with pytest.raises(InputError, match="3 classes, over the limit of 2"):
        labelled(map("|".join, SETS))


@pytest.mark.parametrize(
    ("given", "classes", "targets"),
    [
        (["1", "0", "1.0"], [0, 1], [1, 0, 1]),
        (["true", "FALSE"], [False, True], [1, 0]),
        (["a", "A", " B"], ["A", "a", "b"], [1, 0, 2]),
        ([1, 0], ["0", "1"], [1, 0]),
        ([["b"], ["a"]], ["a", "b"], [1, 0]),
    ],
)
def test_align_matches_exactly_before_loosely(given, classes, targets):
    aligned = align(labels_of(given), labels_of(classes).classes, multilabel=False)
    assert (aligned.classes.tolist(), aligned.targets.tolist()) == (classes, targets)


def test_align_appends_unseen_classes_and_keeps_the_known_ones_as_they_were():
    aligned = align(labels_of(["new", "1"]), np.array([0, 1]), multilabel=True)
    assert aligned.classes.tolist() == [0, 1, "new"]
    assert aligned.targets.tolist() == [[False, False, True], [False, True, False]]


def test_align_refuses_several_labels_for_a_model_of_one():
    with pytest.raises(InputError, match="row 2 has 'a', 'b'"):
        align(labels_of(SETS), np.array(["a", "b"], dtype=object), multilabel=False)
