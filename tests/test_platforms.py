"""What differs on Windows and Arm, reproduced on any system."""

import errno
import io
import json
import ntpath
import os
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from mock_hub import mock_hub
from support import textjury, topics, write_csv

from textjury import TextClassifier, cli, hub
from textjury.cli import console, display
from textjury.run import jobs


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("platforms") / "run"
    TextClassifier(models=["ngram"]).fit(topics(60)[0], ["é", "好"] * 30).save(folder)
    return folder


@pytest.fixture(autouse=True)
def _data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(Path("a.csv"), topics(20, seed=1)[0], ["é", "好"] * 10)


def on_windows(module):
    return mock.patch.object(module, "sys", mock.Mock(wraps=sys, platform="win32"))


@pytest.mark.parametrize("text", ["*", "a.cs?", "~", "costs $PATH or %PATH%"])
def test_windows_passes_a_text_as_it_was_typed(run, text):
    parser = sys.modules["typer.core"]  # or Click's, before Typer had its own
    parser = (
        parser if "_expand_args" in Path(parser.__file__).read_text("utf-8") else sys.modules["click.core"]
    )
    with mock.patch.object(parser, "os", mock.Mock(wraps=os, environ=os.environ)) as system:
        system.name = "nt"
        assert text in textjury("explain", run, text).out.splitlines()


def test_train_expands_the_patterns_that_the_shell_did_not():
    write_csv(Path("b.csv"), topics(40, noise=0.5)[0], ["é", "好"] * 20)
    done = textjury("train", "*.csv", "--preset", "fast", "--json")
    assert json.loads(done.out)["audit"]["rows"] == 60
    assert "lacks its diagnoses" not in done.err


def test_a_pipe_gets_utf8_whatever_the_code_page(run, monkeypatch):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    monkeypatch.setattr(sys, "argv", ["textjury", "evaluate", str(run), str(Path("a.csv").rename("好.csv"))])
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with on_windows(display), pytest.raises(SystemExit):
        cli.main()
    assert {letter for letter in sys.stdout.buffer.getvalue().decode() if not letter.isascii()} == {"é", "好"}
    assert "好.csv" in sys.stderr.buffer.getvalue().decode()


@pytest.mark.parametrize(("command", "code"), [("predict", 0), ("evaluate", 1)])
def test_a_pipe_that_windows_closed_ends_the_output_quietly(run, monkeypatch, command, code):
    class Closed(io.FileIO):
        def write(self, content):
            if content:
                raise OSError(errno.EINVAL, "Invalid argument")
            return 0

    monkeypatch.setattr(sys, "argv", ["textjury", command, str(run), "a.csv"])
    with Closed("pipe", "w") as pipe, on_windows(console):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe, write_through=True))
        with pytest.raises(SystemExit) as stop:
            cli.main()
    console.results._buffer.clear()  # rich would print the lost table in the next test
    assert stop.value.code == code


def test_a_drive_that_is_missing_is_an_error_in_the_path(run, monkeypatch):
    """Unlike the root of a Unix path, a drive's need not exist."""
    monkeypatch.setattr(Path, "exists", lambda path: False)
    assert "cannot be made" in textjury("train", "a.csv", "-o", "new", expect=2).err
    assert "no file or folder" in textjury("predict", run, "a.csv", expect=2).err


def test_a_name_that_the_system_refuses_is_an_error_in_the_path(run, monkeypatch):
    monkeypatch.setattr(
        Path, "resolve", mock.Mock(side_effect=OSError(errno.EBADF, "Invalid handle", "CON.csv"))
    )
    assert "CON.csv" in textjury("predict", run, "a.csv", "-o", "CON.csv", expect=2).err


def test_inputs_on_two_drives_are_refused(run, monkeypatch):
    write_csv(Path("b.csv"), *topics(4))
    path = mock.Mock(wraps=os.path, commonpath=lambda _: ntpath.commonpath(["C:/a", "D:/b"]))
    monkeypatch.setattr(jobs, "os", SimpleNamespace(path=path))
    assert "several drives" in textjury("predict", run, "a.csv", "b.csv", "-o", "out", expect=2).err


def test_a_read_only_output_is_refused_and_nothing_is_left_beside_it(run, monkeypatch):
    Path("out.csv").write_text("mine")
    # Permissions do not bind root.
    monkeypatch.setattr(os, "access", lambda path, mode: (Path(path).name, mode) != ("out.csv", os.W_OK))
    assert "read-only" in textjury("predict", run, "a.csv", "-o", "out.csv", "--overwrite", expect=2).err
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "out.csv"]


def test_the_hub_cache_needs_no_symbolic_links(tmp_path, monkeypatch):
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text('{"width": 3}')
    monkeypatch.setattr(os, "symlink", mock.Mock(side_effect=OSError("A required privilege is not held")))
    with mock_hub(tmp_path, monkeypatch) as server, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        server.publish("someone/model", model)
        assert hub.locate("someone/model").config() == {"width": 3}
    assert not [each for each in warned if "symlinks" in str(each.message)]


@pytest.mark.parametrize(
    ("name", "features", "has_sdot"),
    [
        ("apple-m2", "", True),
        ("neoverse-n1", "+neon,+crc", True),
        ("neoverse-v2", "-dotprod", False),
        ("cortex-a72", "+neon,+crc", False),
    ],
)
def test_arm_processors_get_their_dot_product(monkeypatch, name, features, has_sdot):
    from textjury.kernels import tiles

    monkeypatch.setattr(
        tiles, "numba", SimpleNamespace(config=mock.Mock(CPU_NAME=name, CPU_FEATURES=features))
    )
    assert ("sdot" in tiles._byte_product()[0]) == has_sdot
