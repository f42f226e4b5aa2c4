import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from textjury.data.memory import as_dataset
from textjury.errors import InputError
from textjury.frames import as_texts


def hub_dataset(values):
    return pytest.importorskip("datasets").Dataset.from_dict({"a": values})


CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "generator": lambda values: (value for value in values),
    "NumPy": np.array,
    "NumPy column": lambda values: np.array(values, dtype=object)[:, None],
    "pandas": lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    "pandas objects": lambda values: pd.Series(values, dtype=object),
    "pandas categories": lambda values: pd.Series(values, dtype="category"),
    "pandas nullable": lambda values: pd.Series(values).convert_dtypes(),
    "pandas frame": lambda values: pd.DataFrame({"a": values}),
    "Polars": pl.Series,
    "Polars frame": lambda values: pl.DataFrame({"a": values}),
    "Arrow slice": lambda values: pa.array(values[:1] + values)[1:],
    "Arrow chunks": lambda values: pa.chunked_array([values[:1], values[1:]]),
    "Arrow table": lambda values: pa.table({"a": values}),
    "Hugging Face column": lambda values: hub_dataset(values)["a"],
    "Hugging Face": lambda values: hub_dataset(values[::-1]).select([2, 1, 0]),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
class TestEveryContainer:
    def test_texts(self, container):
        texts = as_texts(container(["café", None, "NaN"]))
        assert (type(texts), texts.to_pylist()) == (pa.LargeStringArray, ["café", "", "NaN"])

    @pytest.mark.parametrize("labels", [[10, 2, 10], [True, False, True], ["b", "B", "b"]], ids=str)
    def test_labels_keep_their_type(self, container, labels):
        found = as_dataset(["a", "b", "c"], container(labels)).labels
        assert repr(found.classes.tolist()) == repr(sorted(set(labels)))
        assert found.classes[found.targets].tolist() == labels


def test_odd_texts_keep_their_rows():
    texts = ["a\ud800b", float("nan"), pd.NA, 7, b"bytes", ["some", "tokens"]]
    assert as_texts(texts).to_pylist() == ["a?b", "", "", "7", "bytes", "some tokens"]


def test_a_frame_of_several_columns_is_joined():
    assert as_texts(pd.DataFrame({"a": ["x", None], "b": ["y", "z"]})).to_pylist() == ["x\ny", "z"]


@pytest.mark.parametrize("texts", ["one string", b"bytes", None, 5, {"a": "b"}, {"a", "b"}, [{"text": "a"}]])
def test_what_is_not_a_list_of_texts_is_refused(texts):
    with pytest.raises(InputError, match=r"list|mapping"):
        as_texts(texts)


def test_missing_labels_take_their_groups_and_times_with_them():
    days = [datetime.date(2024, 1, day) for day in (9, 1, 5, 2)]
    dataset = as_dataset(list("abcd"), ["x", None, "y", float("nan")], groups=[7, 8, 7, 9], times=days)
    assert dataset.texts.to_pylist() == ["a", "c"]
    assert dataset.groups[0] == dataset.groups[1]
    assert dataset.times[0] > dataset.times[1]
    assert "2 rows with no label" in dataset.notes[0]


MATRIX = [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([["a", "c"], [], ["b"]], ["a", "b", "c"]),
        ([{0, 2}, set(), {1}], [0, 1, 2]),
        (pl.Series([["a", "c"], [], ["b"]]), ["a", "b", "c"]),
        (MATRIX, [0, 1, 2]),
        (np.array(MATRIX, dtype=float), [0, 1, 2]),
        (scipy.sparse.csr_array(MATRIX), [0, 1, 2]),
        (pd.DataFrame(MATRIX, columns=["a", "b", "c"]), ["a", "b", "c"]),
    ],
)
def test_several_labels_a_row(labels, classes):
    found = as_dataset(list("xyz"), labels).labels
    assert (found.classes.tolist(), found.targets.tolist()) == (classes, MATRIX)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [([0], "2 texts but 1 label"), ([0, "a"], "mix the types int and str"), (np.eye(2) * 3, "0 or 1")],
)
def test_unusable_labels_are_refused(labels, cause):
    with pytest.raises(InputError, match=cause):
        as_dataset(["a", "b"], labels)
