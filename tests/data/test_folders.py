"""Folders of tables, and of a file for each class."""

import sys

import pytest
from tickets import QUEUES, ROWS, json_lines, streamed

from textjury.data.dataset import ReadOptions
from textjury.data.read import read_dataset
from textjury.errors import InputError


def test_a_folder_of_like_tables_is_joined(save, tmp_path, as_csv, pairs):
    save(as_csv([("text", "label"), *ROWS[:10]]), "in/1.csv")
    save(as_csv([("Label", "Text"), *(row[::-1] for row in ROWS[10:20])], delimiter=";"), "in/2.csv")
    save(json_lines({"text": text, "label": label} for text, label in ROWS[20:]), "in/3.jsonl")
    assert pairs(read_dataset(tmp_path / "in")) == ROWS
    assert len(set(read_dataset(tmp_path / "in", ReadOptions(group="file")).groups)) == 3
    other = save("id,name\n1,a\n", "in/4.csv")
    with pytest.raises(InputError, match="different columns"):
        read_dataset(tmp_path / "in")
    other.rename(other.with_name("test.csv"))
    with pytest.raises(InputError, match="different splits"):
        read_dataset(tmp_path / "in")


def test_shards_of_a_split_are_joined(save, tmp_path, as_csv, pairs):
    for name, rows in {"train-0": ROWS[:9], "train-1": ROWS[9:20], "test-0": ROWS[20:]}.items():
        save(as_csv([("text", "label"), *rows]), f"in/{name}.csv")
    train = read_dataset(tmp_path / "in")
    assert pairs(train) + pairs(read_dataset(tmp_path / "in", remembered=train.columns)) == ROWS


@pytest.mark.parametrize("name", ["{}.txt", "tickets.{}"])
def test_a_file_of_lines_for_each_class(save, tmp_path, pairs, name):
    for queue in QUEUES:
        save("".join(f"{text}\n" for text, label in ROWS if label == queue), f"in/{name.format(queue)}")
    dataset = read_dataset(tmp_path / "in")
    assert sorted(pairs(dataset)) == sorted(ROWS)
    assert streamed(tmp_path / "in", dataset.columns) == dataset.texts.to_pylist()


def test_loose_documents_are_not_classes(save, tmp_path):
    for name in ("ann", "bo"):
        save("Dear all,\n\nIt broke.\n\nRegards\n", f"in/{name}.txt")
    with pytest.raises(InputError, match="no file or folder of texts for each class"):
        read_dataset(tmp_path / "in")


@pytest.mark.parametrize(
    ("suffix", "header", "line"),
    [
        ("psv", "text|label\n", "{}|{}\n"),
        ("tab", "text\tlabel\n", "{}\t{}\n"),
        ("arff", "@relation r\n@attribute text string\n@attribute label string\n@data\n", "'{}',{}\n"),
    ],
)
def test_a_folder_of_tables_in_a_rarer_format(save, tmp_path, pairs, suffix, header, line):
    for name, rows in {"april": ROWS[:15], "may": ROWS[15:]}.items():
        save(header + "".join(line.format(*row) for row in rows), f"in/{name}.{suffix}")
    assert pairs(read_dataset(tmp_path / "in")) == ROWS


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_links_are_followed_but_not_round_a_cycle(save, tmp_path, as_csv, pairs):
    save(as_csv([("text", "label"), *ROWS[:15]]), "in/a/1.csv")
    save(as_csv([("text", "label"), *ROWS[15:]]), "elsewhere/2.csv")
    (tmp_path / "in/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/a/up").symlink_to(tmp_path / "in")
    assert pairs(read_dataset(tmp_path / "in")) == ROWS
