import json

import pytest
import typer
from typer.testing import CliRunner

from textjury.cli.inspect import inspect
from textjury.data.audit import audit
from textjury.data.memory import as_dataset


def test_every_fault_is_counted_and_put_in_words():
    train = as_dataset(["same", "same", "torn", "torn", " ", "", "ünï"], list("aaabaab"))
    found = audit(train, as_dataset(["torn", "fresh"], ["a", "c"]))
    assert (found.classes, found.lengths["max"]) == ({"a": 5, "b": 2}, 4)
    assert (found.empty_texts, found.duplicate_rows, found.conflicting_texts) == (2, 2, 1)
    assert (found.conflicts[0].rows, found.test.overlapping_rows, found.test.unseen_classes) == (
        [3, 4],
        1,
        {"c": 1},
    )
    topics = [warning.partition(":")[0] for warning in found.warnings()]
    assert topics == [
        "Empty texts",
        "Duplicates",
        "Conflicting labels",
        "Rare classes",
        "Overlap",
        "Unseen classes",
    ]


@pytest.mark.parametrize(("rare", "warnings"), [(500, 0), (10, 1)])
def test_only_a_lopsided_set_is_warned_of(rare, warnings):
    dataset = as_dataset([f"text {row}" for row in range(1000)], [row < rare for row in range(1000)])
    assert len(audit(dataset).warnings()) == warnings


def run_inspect(*arguments):
    app = typer.Typer()
    app.command()(inspect)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_inspect_prints_json_alone_on_standard_output(save, as_csv, reviews):
    data, test = save(as_csv([("said", "kind"), *reviews])), save(as_csv(reviews[:6]), "test.csv")
    result = run_inspect(data, "--test", test, "--json")
    found = json.loads(result.stdout)
    assert (found["rows"], found["text_columns"], found["label_column"]) == (24, ["said"], "kind")
    assert (found["classes"], found["test"]["overlapping_rows"]) == ({"bad": 12, "good": 12}, 6)
    assert "Overlap: 6 of 6" in result.stderr


def test_inspect_shows_labels_as_text_and_says_what_cannot_be_trained(save):
    result = run_inspect(save("text;label\nsome text;[bold]\x1b[2Jé\nmore text;[bold]\x1b[2Jé\n"))
    assert "separated by ';'" in result.stdout
    assert "[bold]\\x1b[2J" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr
    assert "only one class" in result.stderr
