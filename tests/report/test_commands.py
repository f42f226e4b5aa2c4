"""Printed commands, and train's output for scripts."""

import json
import sys
from pathlib import Path

import pytest
from support import tagged, textjury, topics, write_csv

from textjury import TextClassifier
from textjury.commands import free_sibling, shell_line, tune_command
from textjury.errors import InputError


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("linux", r"""go 'a\b' 'my run\' a,b 'say "x"' ''"""),
        ("win32", r'''go a\b "my run\\" "a,b" "say ""x""" ""'''),
    ],
)
def test_words_are_quoted_for_the_systems_shell(monkeypatch, system, expected):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        line = shell_line("go", "a\\b", "my run\\", "a,b", 'say "x"', "")
    assert line == expected


def test_a_new_run_goes_beside_any_folder(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.chdir(tmp_path / "run")
    assert free_sibling(Path(), "again") == tmp_path.resolve() / "run-again"
    assert tune_command(Path("-x"), "a") == "textjury tune ./-x -o -x-a"


def test_json_and_quiet_serve_scripts(tmp_path):
    texts, labels = topics(120)
    data, options = write_csv(tmp_path / "data.csv", texts, labels), ["--preset", "fast", "--overwrite"]
    done = textjury("train", data, "-o", tmp_path / "run", *options, "--json")
    assert json.loads(done.out) == json.loads((tmp_path / "run" / "results.json").read_bytes())
    assert "Saved to" in done.err
    done = textjury("train", data, "-o", tmp_path / "run", *options, "--quiet")
    assert (done.out, done.err) == ("", "")
    write_csv(data, [*texts, texts[0]], [*labels, labels[1]])
    done = textjury("train", data, "-o", tmp_path / "run", *options, "--quiet", "--json")
    assert json.loads(done.out)["winner"] == "ngram"
    assert [line.partition(":")[0] for line in done.err.splitlines()] == ["Duplicates", "Conflicting labels"]


def test_a_threshold_keeps_at_least_one_label_only_when_asked():
    classifier = TextClassifier(preset="fast").fit(*tagged(120))
    strict, kept = (classifier.tune(threshold=0.99, at_least_one=rule) for rule in (False, True))
    found = [len(each.predict(["filler1"])[0]) for each in (strict, kept, kept.tune(abstain_below=1e-9))]
    assert found == [0, 1, 1]
    with pytest.raises(InputError, match="goes with --threshold"):
        classifier.tune(at_least_one=True)
