import csv
import io
import json
import subprocess
import sys
import unicodedata
from importlib.util import find_spec

import numpy as np
import pytest
from support import tagged, textjury, topics, write_csv

from textjury import __version__, load


def imported_by(*arguments):
    code = "import sys, atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    code += "; import textjury.__main__"
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    run = tmp_path_factory.mktemp("demo") / "run"
    return run, textjury("train", "demo", "--preset", "classic", "-o", run)


def test_the_main_job_shows_a_table_a_matrix_and_a_verdict(demo):
    run, shown = demo
    results = json.loads((run / "results.json").read_text())
    assert "generated" in shown.err
    for heading in (
        "parameters",
        "seconds",
        "accuracy",
        "AUC",
        "95% interval",
        "Confusion matrix",
        "precision",
        "recall",
        "F1",
    ):
        assert heading in shown.out
    assert results["verdict"] in shown.out
    assert results["data"]["rows"] == {"train": 4335, "valid": 765, "test": 900}
    # Word order decides the label, so only the networks can learn it.
    accuracy = {name: model["test"]["accuracy"] for name, model in results["models"].items()}
    assert accuracy["lasso"] < 0.7 < 0.95 < min(accuracy["gru"], accuracy["lstm"])
    assert results["models"]["gru"]["against_baseline"]["interval"][0] > 0.2


def test_predict_agrees_with_the_api_row_for_row(demo, tmp_path):
    texts = ["the story was not good", "", "line\nbreak\tand\0more", "the story was good"]
    data = write_csv(tmp_path / "a.csv", texts, ["x"] * 4, id=range(4))
    rows = list(csv.DictReader(io.StringIO(textjury("predict", demo[0], data, "--top", 2).out, newline="")))
    assert list(rows[0]) == [
        "text",
        "label",
        "id",
        "prediction",
        "probability",
        "prediction_2",
        "probability_2",
    ]
    assert [row["text"] for row in rows] == texts
    assert [row["prediction"] for row in rows] == load(demo[0]).predict(texts).tolist()
    stated = [[float(row["probability_2"]), float(row["probability"])] for row in rows]
    np.testing.assert_allclose(stated, np.sort(load(demo[0]).predict_proba(texts)), atol=1e-6)


def test_several_labels_a_row_from_file_to_file(tmp_path):
    texts, labels = tagged()
    data = write_csv(tmp_path / "a.csv", texts, map("|".join, labels))
    textjury("train", data, "--preset", "fast", "-o", tmp_path / "run")
    textjury("predict", tmp_path / "run", data, "-o", tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert np.mean([sorted(row["prediction"]) == true for row, true in zip(rows, labels, strict=True)]) > 0.97


def test_version_option_prints_the_package_version():
    assert textjury("--version").out == f"textjury {__version__}\n"


def test_run_records_the_unicode_version(demo):
    results = json.loads((demo[0] / "results.json").read_text("utf-8"))
    assert results["environment"]["unicode"] == unicodedata.unidata_version


@pytest.mark.skipif(not find_spec("triton"), reason="needs triton, which comes with torch's CUDA build")
def test_exit_is_silent_after_triton_is_imported():
    command = [sys.executable, "-c", "import triton, textjury.__main__", "--version"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & {"numpy", "pyarrow", "numba", "torch", "sklearn"}


def test_a_linear_model_never_imports_torch(demo, tmp_path):
    data = write_csv(tmp_path / "a.csv", *topics())
    assert not imported_by("predict", demo[0], data, "--model", "lasso") & {"torch", "sklearn", "pandas"}
    assert "torch" not in imported_by("train", data, "--preset", "fast", "-o", tmp_path / "run")
    code = f"import sys, textjury; textjury.load({str(demo[0])!r}, 'lasso').predict(['a'])"
    code += "; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_labels_stay_text_in_the_terminal(tmp_path):
    data = write_csv(tmp_path / "a.csv", topics()[0], ["[bold]a", "\x1b[31mb"] * 120)
    shown = textjury("train", data, "--models", "lasso", "-o", tmp_path / "run")
    assert "[bold]a" in shown.out
    assert "\\x1b[31mb" in shown.out
    assert "\x1b" not in shown.out + shown.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "missing.csv"], "missing.csv"),
        (["train", "demo", "--config", "missing.toml"], "TOML"),
        (["train", "demo", "--models", "gru", "--device", "tpu"], "no device"),
        (["train", "demo", "--models", "ngram", "--positive", "other"], "positive class"),
        (["predict", "missing", "-"], "not a textjury run"),
        (["evaluate", "missing", "a.csv"], "not a textjury run"),
    ],
)
def test_mistakes_exit_with_2_and_leave_nothing_behind(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = textjury(*arguments, expect=2)
    assert message in shown.err
    assert not shown.out
    assert not list(tmp_path.iterdir())


def test_an_earlier_run_is_refused_before_any_training(demo):
    shown = textjury("train", "demo", "-o", demo[0], expect=2)
    assert "--overwrite" in shown.err
    assert "..." not in shown.err


def test_a_folder_named_like_a_checkpoint_is_left_alone(tmp_path):
    (tmp_path / "run.unfinished").mkdir()
    (tmp_path / "run.unfinished" / "notes.txt").write_text("mine")
    assert "in the way" in textjury("train", "demo", "-o", tmp_path / "run", "--overwrite", expect=2).err
    assert (tmp_path / "run.unfinished" / "notes.txt").read_text() == "mine"


def test_a_terminal_without_a_labels_letters_gets_escapes_and_valid_json(tmp_path, monkeypatch):
    data = write_csv(tmp_path / "a.csv", topics()[0], ["é", "好"] * 120)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")

    def shown(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "textjury", *arguments], capture_output=True, check=True
        ).stdout

    assert rb"\u597d" in shown("train", data, "--preset", "fast", "-o", tmp_path / "run")
    assert json.loads(shown("inspect", data, "--json"))["classes"] == {"é": 120, "好": 120}
    assert json.loads(shown("explain", tmp_path / "run", "cue0x0", "--json"))["label"] == "é"


def test_a_tilde_that_the_shell_left_alone_is_the_home_folder(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    write_csv(home / "rows.csv", *topics())
    (home / "settings.toml").write_text("[ngram]\npenalty = 1.0")
    train = ["train", "~/rows.csv", "--preset=fast", "--config=~/settings.toml", "--out=~/run"]
    textjury(*train)
    refusal = textjury(*train, expect=2).err
    assert refusal.startswith("Error:")  # before any work
    textjury("predict", "~/run", "~/rows.csv", "--out=~/labelled.csv")
    assert (home / "labelled.csv").exists()
    write_csv(home / "new.csv", *topics(seed=1))
    assert "cannot tell" in textjury("evaluate", "~/run", "~/new.csv", "--against=~/run").out
    assert "not a textjury run" in textjury("predict", "~$run", "~/rows.csv", expect=2).err


def test_json_is_ascii_so_that_no_code_page_garbles_it(tmp_path):
    texts, labels = topics(60)
    data = write_csv(tmp_path / "a.csv", texts, [f"好{label}" for label in labels])
    trained = textjury("train", data, "--preset", "fast", "-o", tmp_path / "run", "--json").out
    assert json.loads(trained) == json.loads((tmp_path / "run/results.json").read_bytes())
    assert trained.isascii()
    assert "\\u597d" in trained


def test_inspect_takes_a_named_corpus_for_its_test_rows():
    found = json.loads(textjury("inspect", "demo", "--test", "demo", "--json").out)["test"]
    assert (found["source"], found["unseen_classes"]) == ("demo (test)", {})
