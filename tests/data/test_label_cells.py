"""The ways in which people write labels: vectors, lists, 0/1 columns and slots."""

import json

import pytest
from tickets import QUEUES, TAGGED, json_lines

from textjury.data.labels import align
from textjury.data.read import read_dataset
from textjury.errors import InputError


@pytest.mark.parametrize(
    "write",
    [
        lambda flags: [int(flag) for flag in flags],
        lambda flags: json.dumps(flags),
        lambda flags: str(flags).replace(",", ""),
        lambda flags: "[" + " ".join(f"{flag:d}." for flag in flags) + "]",
        lambda flags: [0.2 + 0.6 * flag for flag in flags],
    ],
)
def test_multi_hot_vectors_are_named_by_position(read, as_csv, pairs, write):
    rows = [*TAGGED, ("nothing applies", [])]
    cells = [(text, write([queue in tags for queue in QUEUES])) for text, tags in rows]
    expected = [(text, [str(QUEUES.index(tag)) for tag in tags]) for text, tags in rows]
    assert pairs(read(as_csv([("text", "labels"), *cells]))) == expected
    assert pairs(read(json_lines({"text": t, "labels": y} for t, y in cells), "a.jsonl")) == expected


def test_lists_without_quotes_also_in_a_test_file_that_has_one_label_a_row(read, save, as_csv, pairs):
    dataset = read(as_csv([("text", "label"), *((text, f"[{', '.join(tags)}]") for text, tags in TAGGED)]))
    assert pairs(dataset) == TAGGED
    test = read_dataset(save("text,label\nsome text,[login]\n"), remembered=dataset.columns)
    assert pairs(test) == [("some text", "login")]


@pytest.mark.parametrize(("yes", "no"), [("0.5", "0.49"), ("0,667", "0"), ("80%", "20%"), ("x", "")])
def test_columns_of_shares_or_ticks(read, as_csv, pairs, yes, no):
    rows = [(text, *(yes if queue in tags else no for queue in QUEUES)) for text, tags in TAGGED]
    dataset = read(as_csv([("text", *QUEUES), *rows]), label=QUEUES)
    assert pairs(dataset) == TAGGED
    assert any("0.5 or more" in note for note in dataset.notes) == (yes != "x")


@pytest.mark.parametrize(
    "names",
    [
        ("Code 1", "Code 2"),
        ("label_1", "label_2"),
        ("Tag", "Tag"),
        ("Issue A", "Issue B"),
        ("Main topic", "Second topic"),
        ("Codes", ""),
    ],
)
@pytest.mark.parametrize("empty", ["", "NONE"])
def test_slots_hold_a_rows_labels(read, as_csv, pairs, names, empty):
    dataset = read(
        as_csv([("What went wrong?", *names), *([text, *tags, empty][:3] for text, tags in TAGGED)])
    )
    assert pairs(dataset) == TAGGED
    assert empty in dataset.notes[0]


def test_two_annotators_are_not_slots(read, as_csv):
    content = as_csv([("text", "label_1", "label_2"), *((text, tags[0], tags[-1]) for text, tags in TAGGED)])
    with pytest.raises(InputError, match="several columns that could be the label"):
        read(content)
    with pytest.raises(InputError, match="pass one --label"):
        read(content, label=("label_1", "label_2"))


def test_whole_numbers_are_one_class_however_written_and_across_files(read):
    def labels(*cells):
        return read("text,label\n" + "".join(f"some text,{cell}\n" for cell in cells)).labels

    train = labels("1.0", "1.0", "1", "01", "0", "1.5")
    assert train.classes.tolist() == ["0", "01", "1", "1.5"]
    assert align(labels("1.00", "0.0", "01"), train.classes, multilabel=False).targets.tolist() == [2, 0, 1]


@pytest.mark.parametrize(("cells", "warned"), [("-1 0 1 2", True), ("-1 1", False), ("-2 -1 0 1 2", False)])
def test_minus_one_beside_numbered_classes_is_pointed_out(read, cells, warned):
    dataset = read("text,label\n" + "".join(f"some text,{cell}\n" for cell in cells.split()))
    assert any("unlabelled" in note for note in dataset.notes) == warned
