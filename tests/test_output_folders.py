"""Saving a run, a language model or an export loses nothing of the user's, and no good model."""

import os
import shutil
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
from support import model_files, textjury, topics, write_csv

from textjury import TextClassifier, load
from textjury.errors import InputError
from textjury.export import export
from textjury.markers import LANGUAGE_MODEL, RUN
from textjury.models import family
from textjury.output_folder import reserve
from textjury.run import store

SAVED = Path(__file__).parent


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """Two runs whose models, classes and results all differ."""
    folder = tmp_path_factory.mktemp("two")
    for name, classes in (("ngram", 2), ("lasso", 3)):
        TextClassifier(models=[name]).fit(*topics(120, classes, noise=0.2)).save(folder / name)
    return folder


@pytest.fixture
def run(two, tmp_path):
    return shutil.copytree(two / "ngram", tmp_path / "run")


@pytest.fixture
def other(two):
    return load(two / "lasso")


@pytest.fixture
def train(tmp_path):
    data = write_csv(tmp_path / "data.csv", *topics(120))
    return ["train", data, "--models", "lasso,ngram", "-o", tmp_path / "run"]


def interrupted(name):
    return mock.patch.object(family(name).model, "fit", side_effect=KeyboardInterrupt)


@pytest.mark.parametrize("marker", ['["data.csv", "sub"]', '{"format": 1}', "", '["run.json", "README.md"]'])
def test_another_programs_marker_does_not_make_a_folder_ours(two, other, tmp_path, marker):
    (tmp_path / "sub").mkdir()
    for name in ("run.json", "lm.json", "export.json", "data.csv", "results.json", "README.md", "sub/a"):
        (tmp_path / name).write_text(marker)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="left alone"):
        other.save(tmp_path, overwrite=True)
    with pytest.raises(InputError, match="left alone"):
        export(two / "ngram", tmp_path, "hub", overwrite=True)
    with pytest.raises(InputError, match="left alone"), reserve(tmp_path, LANGUAGE_MODEL, overwrite=True):
        pass
    assert contents(tmp_path) == before


def test_folders_of_earlier_releases_are_ours(two, tmp_path):
    assert all(RUN.owned(folder) for folder in SAVED.glob("saved/*/*"))
    assert all(LANGUAGE_MODEL.owned(folder) for folder in SAVED.glob("lm/saved/*"))
    old = shutil.copytree(SAVED / "saved/format1/tags", tmp_path / "hub")
    (old / "README.md").write_text("perhaps edited")
    (old / "export.json").write_text('["README.md", "ngram.safetensors", "results.json", "run.json"]')
    export(two / "lasso", old, "hub", overwrite=True)
    assert [path.name for path in old.glob("*.safetensors")] == ["lasso.safetensors"]
    assert (old / "README.old.md").read_text() == "perhaps edited"


def test_the_users_files_stay_in_place_and_open(run, other):
    (run / "logs").mkdir()
    with (run / "logs" / "train.log").open("w") as log:
        print("before", file=log, flush=True)
        other.save(run, overwrite=True)
        print("after", file=log)
    assert (run / "logs" / "train.log").read_text() == "before\nafter\n"
    assert not list(run.glob("*.old*"))


def test_an_edited_file_or_one_in_the_way_is_kept(run, other):
    for name in ("suspect-labels.csv", "suspect-labels.old.csv", "lasso.safetensors"):
        (run / name).write_text(f"my {name}")
    with pytest.warns(UserWarning, match="Kept the earlier"):
        other.save(run, overwrite=True)
    assert (run / "suspect-labels.old.csv").read_text() == "my suspect-labels.old.csv"
    assert (run / "suspect-labels.old-2.csv").read_text() == "my suspect-labels.csv"
    assert (run / "lasso.old.safetensors").read_text() == "my lasso.safetensors"


def test_an_edited_card_is_kept_and_no_stale_one(two, other, tmp_path):
    hub = tmp_path / "hub"
    export(two / "ngram", hub, "hub")
    (hub / "README.md").write_text("my licence")
    assert "README.old.md" in export(two / "ngram", hub, "hub", overwrite=True).notes[-1]
    other.save(hub, overwrite=True)
    assert contents(hub) == contents(two / "lasso") | {"README.old.md": b"my licence"}


def test_data_may_live_in_the_run_but_is_never_replaced(run, tmp_path):
    data = write_csv(run / "data.csv", *topics(120))
    os.link(run / "suspect-labels.csv", tmp_path / "linked.csv")
    command = ["--preset", "fast", "-o", run, "--overwrite"]
    assert "replace an input" in textjury("train", tmp_path / "linked.csv", *command, expect=2).err
    before = data.read_bytes()
    textjury("train", data, *command)
    assert data.read_bytes() == before


@pytest.mark.parametrize("content", ["mine", "0" * 64])
def test_a_foreign_folder_with_a_fingerprint_is_left_alone(train, tmp_path, content):
    (tmp_path / "run.unfinished").mkdir()
    (tmp_path / "run.unfinished" / "fingerprint").write_text(content)
    assert "in the way" in textjury(*train, "--overwrite", expect=2).err
    assert contents(tmp_path / "run.unfinished") == {"fingerprint": content.encode()}


def test_a_checkpoint_of_an_earlier_release_is_ours_but_is_not_resumed(train, tmp_path):
    (old := tmp_path / "run.unfinished").mkdir()
    (old / "fingerprint").write_text("0" * 64)
    safetensors.numpy.save_file({"checkpoint.valid_logits": np.zeros(1)}, old / "lasso-0.safetensors")
    assert "another version" in textjury(*train, "--resume", expect=2).err
    textjury(*train, "--overwrite")
    assert not old.exists()


def test_ctrl_c_keeps_the_earlier_run_until_the_new_one_is_complete(run, train, tmp_path_factory):
    # Without test rows, the nested estimate would fit the finished model again.
    train = [*train, "--test", write_csv(tmp_path_factory.mktemp("test") / "test.csv", *topics(20, seed=1))]
    before = contents(run)
    for flags in (["--overwrite"], ["--overwrite", "--resume"]):
        with interrupted("ngram"):
            assert "unchanged" in textjury(*train, *flags, expect=130).err
        assert contents(run) == before
    textjury(*train, "--overwrite", "--text", "missing", expect=2)  # a mistake discards no finished model
    with interrupted("lasso"):
        textjury(*train, "--resume")
    assert {"lasso.safetensors", "ngram.safetensors"} < model_files(run).keys()
    assert sorted(path.name for path in run.parent.iterdir()) == ["data.csv", "run"]


def test_an_entry_from_other_data_is_never_resumed(train, tmp_path):
    other_data = write_csv(tmp_path / "other.csv", *topics(120, seed=1))
    with interrupted("ngram"):
        textjury(*train, expect=130)
        textjury("train", other_data, *train[2:-1], tmp_path / "second", expect=130)
    shutil.copy(tmp_path / "second.unfinished" / "lasso-0.safetensors", tmp_path / "run.unfinished")
    assert "other data" in textjury(*train, "--resume", expect=2).err


def test_one_writer_at_a_time_under_any_name(run, train, other, tmp_path):
    (tmp_path / "alias").symlink_to(run)
    with reserve(tmp_path / "alias", RUN, overwrite=True):
        assert "Another textjury command" in textjury(*train, "--overwrite", expect=2).err
        with pytest.raises(InputError, match="Another textjury command"):
            other.save(run, overwrite=True)
        assert load(run).results_["winner"] == "ngram"
    other.save(run, overwrite=True)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError(28, "No space left"), "kill"])
def test_a_save_that_stops_at_any_rename_leaves_one_whole_run(two, other, tmp_path, failure):
    real, old, new = Path.replace, contents(two / "ngram"), contents(two / "lasso")
    for stop in range(1, 1 + len(old) + len(new)):
        run, copy, calls = shutil.copytree(two / "ngram", tmp_path / f"{stop}"), tmp_path / f"k{stop}", []

        def replace(source, target, run=run, copy=copy, calls=calls, stop=stop):
            calls.append(source)
            if len(calls) == stop + 1:
                shutil.copytree(run, copy)  # what a kill would leave
                raise KeyboardInterrupt if failure == "kill" else failure
            return real(source, target)

        with mock.patch.object(Path, "replace", replace), pytest.raises((KeyboardInterrupt, InputError)):
            other.save(run, overwrite=True)
        assert contents(run) == old
        if failure == "kill":
            assert load(copy).results_["winner"] == "lasso"
            assert contents(copy).items() >= new.items()


def test_a_file_that_is_open_for_a_moment_on_windows_is_waited_for(run, other):
    real, refusals = Path.replace, [PermissionError(13, "in use")] * 2

    def replace(source, target):
        if refusals and source.name == "results.json":
            raise refusals.pop()
        return real(source, target)

    with mock.patch.object(Path, "replace", replace):
        other.save(run, overwrite=True)
    assert not refusals
    assert load(run).results_["winner"] == "lasso"


def test_a_reader_never_gets_a_mixture(run, other):
    """The same models with other results, which no checksum of a model would show."""
    second, real = load(run), store.read_checked
    second.run_.attachments["report.html"] = b"second"
    second.run_.results.verdict = "second"
    saves = [threading.Thread(target=second.save, args=(run, True))]

    def read_checked(*arguments):
        if saves:
            saves[0].start()
            saves.pop().join()
        return real(*arguments)

    with mock.patch.object(store, "read_checked", read_checked):
        found = load(run)
    assert (found.results_["verdict"], found.run_.attachments["report.html"]) == ("second", b"second")
