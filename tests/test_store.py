import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import model_files, topics

from textjury import InputError, TextClassifier, load
from textjury.models import family
from textjury.run.store import reading
from textjury.serialisation import Saved

SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(SAVED / "format1" / "classes", tmp_path / "run")


@pytest.fixture(scope="module")
def classifier():
    return TextClassifier("fast").fit(*topics())


@pytest.mark.parametrize(
    "folder",
    sorted(path.parent for path in SAVED.glob("*/*/expected.json")),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_runs_saved_by_every_release_predict_as_they_did(folder):
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    for name, answers in expected["models"].items():
        loaded = load(folder, name)
        np.testing.assert_allclose(
            loaded.predict_proba(expected["texts"]),
            answers["probabilities"],
            atol=0.02 if name in ("embed", "finetune") else 1e-4,  # encoders run in 8 bits
        )
        assert loaded.predict(expected["texts"]).tolist() == answers["labels"]


def test_a_loaded_run_is_saved_whole(run, tmp_path):
    load(run).save(tmp_path / "copy")
    copy, original = model_files(tmp_path / "copy"), model_files(run)
    assert (
        json.loads(copy.pop("run.json"))["candidates"] == json.loads(original.pop("run.json"))["candidates"]
    )
    assert copy == original


def test_an_earlier_run_is_replaced_only_when_asked_and_other_files_stay(classifier, run):
    (run / "notes.txt").write_text("mine")
    before = model_files(run)
    with pytest.raises(InputError, match="--overwrite"):
        classifier.save(run)
    assert model_files(run) == before
    classifier.save(run, overwrite=True)
    assert set(model_files(run)) == {"run.json", "ngram.safetensors"}
    assert (run / "notes.txt").read_text() == "mine"


def test_a_folder_that_is_no_run_is_never_replaced(classifier, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for place in (tmp_path, tmp_path / "thesis.txt", tmp_path / "thesis.txt" / "run"):
        with pytest.raises(InputError, match=r"left alone|cannot be made"):
            classifier.save(place, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_a_failed_write_leaves_the_earlier_run_as_it_was(classifier, run, monkeypatch, failing):
    before, real, calls = model_files(run), getattr(os, failing), []

    def second_call_fails(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, failing, second_call_fails)
    with pytest.raises(InputError, match="No space left"):
        classifier.save(run, overwrite=True)
    assert model_files(run) == before
    assert list(run.parent.iterdir()) == [run]


@pytest.mark.parametrize("name", ["run.json", "results.json", "ngram.safetensors", "gru.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [lambda content: content[: len(content) // 2], lambda content: content[:-9] + b"\xff" + content[-8:]],
)
def test_a_damaged_file_is_noticed(run, name, damage):
    (run / name).write_bytes(damage((run / name).read_bytes()))
    with pytest.raises(InputError, match="is damaged"):
        load(run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "newer textjury"),
        ({"classes": ["one"]}, "is damaged"),
        ({"default": 3}, "is damaged"),
        ({"checksums": {"../x": ""}}, "lacks"),
    ],
)
def test_a_wrong_manifest_gets_a_clear_error(run, change, message):
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        load(run)


def test_missing_runs_files_and_models_get_clear_errors(run):
    with pytest.raises(InputError, match="not a textjury run"):
        load(run / "nothing")
    with pytest.raises(InputError, match=r"no model 'finetune'\. It has: "):
        load(run, "finetune")
    (run / "lasso.safetensors").unlink()
    with pytest.raises(InputError, match="is damaged"):
        load(run)


def test_the_working_folder_can_take_a_run(classifier, run, monkeypatch):
    monkeypatch.chdir(run)
    classifier.save(".", overwrite=True)
    assert {path.name for path in Path().glob("*.safetensors")} == {"ngram.safetensors"}
    assert Path("report.html").exists()
    assert load(".").predict(["cue1x0"]).tolist() == ["class1"]


def test_a_head_of_no_stated_size_is_damage(run):
    saved = load(run).run_.saved["gru"]
    with pytest.raises(InputError, match="is damaged"), reading(run):
        family("gru")(Saved(saved.meta | {"outputs": None}, saved.arrays))
