"""`datasets` looks in the working folder before the hub, so these sets need no network."""

import json
from pathlib import Path

import pytest
from support import textjury, topics

from textjury import InputError
from textjury.data.dataset import ReadOptions
from textjury.data.named import resolve
from textjury.data.read import read_dataset

datasets = pytest.importorskip("datasets")
TEXTS = topics(60)[0]
MOODS = datasets.ClassLabel(names=["sad", "glad"])


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def publish(folder="owner/moods", feature=MOODS, **splits):
    Path(folder).mkdir(parents=True)
    features = datasets.Features({"sentence": datasets.Value("string"), "label": feature})
    for name, labels in splits.items():
        rows = datasets.Dataset.from_dict({"sentence": TEXTS[: len(labels)], "label": labels}, features)
        rows.to_parquet(f"{folder}/{name}.parquet")


def test_classes_have_their_names_and_each_split_its_place():
    publish(train=[0, 1] * 30, validation=[0, 1] * 10, test=[0, 1] * 5)
    train, test = resolve("hf://owner/moods", ReadOptions())
    assert train.texts.to_pylist() == TEXTS
    assert train.labels.classes[train.labels.targets[:2]].tolist() == ["sad", "glad"]
    assert (len(test), test.source) == (10, "hf://owner/moods/test")
    assert len(read_dataset(Path("hf://datasets/owner/moods/validation"))) == 20
    with pytest.raises(InputError, match=r"no split 'dev'.*'validation'"):
        read_dataset("hf://owner/moods/dev")


def test_a_test_split_whose_labels_are_withheld_is_left_out():
    publish(train=[0, 1] * 30, test=[-1] * 10)
    train, test = resolve("hf://owner/moods", ReadOptions())
    assert test is None
    assert any("Did not test" in note for note in train.notes)


def test_several_labels_a_row_have_their_names_too():
    publish(feature=datasets.List(MOODS), train=[[0], [1], [0, 1]] * 20)
    found = json.loads(textjury("inspect", "hf://owner/moods", "--json").out)
    assert found["classes"] == {"glad": 40, "sad": 40}


def test_a_set_with_subsets_lists_them():
    publish("owner/moods/small", train=[0, 1] * 5)
    publish("owner/moods/large", train=[0, 1] * 30)
    subsets = "".join(f"- config_name: {name}\n  data_dir: {name}\n" for name in ("small", "large"))
    Path("owner/moods/README.md").write_text(f"---\nconfigs:\n{subsets}---\n")
    assert len(read_dataset("hf://owner/moods:small")) == 10
    for address in ("hf://owner/moods", "hf://owner/moods:medium"):
        with pytest.raises(InputError, match=r"moods:SUBSET.*'small'"):
            read_dataset(address)


def test_a_language_model_learns_from_the_text_column():
    publish(train=[0, 1] * 30, test=[0, 1] * 5)
    done = textjury("lm", "train", "hf://owner/moods", "--epochs", 1, "--width", 16, "--device", "cpu")
    assert f"Read {len(' '.join(TEXTS)):,} characters" in done.err


@pytest.mark.parametrize(
    ("address", "message"), [("hf://imdb", "Write hf://OWNER/NAME"), ("hf://owner/absent", "Check the name")]
)
def test_a_wrong_address_is_explained(address, message):
    assert message in textjury("inspect", address, expect=2).err
