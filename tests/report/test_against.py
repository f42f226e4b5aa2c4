import json

import pytest
from support import tagged, textjury, topics, write_csv

from textjury import TextClassifier

TEXTS, LABELS = topics(200, classes=3, seed=1)
RIVAL = [LABELS[row - 1] if row < 40 else label for row, label in enumerate(LABELS)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("against")
    texts, labels = topics(classes=3)
    TextClassifier(models=["lasso", "ngram"]).fit(texts, labels).save(folder / "good")
    TextClassifier(preset="fast").fit(texts, [x.replace("2", "1") for x in labels]).save(folder / "poor")
    TextClassifier(preset="fast").fit(*tagged()).save(folder / "several")
    write_csv(folder / "test.csv", TEXTS, LABELS)
    return folder


def compared(folder, *options, run="good", file="test.csv"):
    return json.loads(textjury("evaluate", folder / run, folder / file, "--json", *options).out)["against"]


def test_two_runs_are_compared_either_way_round(folder):
    ahead, behind = (
        compared(folder, "--against", folder / "poor"),
        compared(
            folder,
            "--against",
            folder / "good",
            run="poor",
        ),
    )
    assert ahead["difference"] == pytest.approx(66 / 200)
    assert 0.25 < ahead["interval"][0] < ahead["difference"] < ahead["interval"][1] < 0.41
    assert (ahead["only_this_right"], ahead["only_other_right"]) == (66, 0)
    assert " is better than ngram of " in ahead["verdict"]
    assert " is worse than " in behind["verdict"]
    by_loss = compared(folder, "--against", folder / "poor", "--metric", "log_loss")
    assert by_loss["interval"][1] < 0
    assert " is better than " in by_loss["verdict"]


def test_two_candidates_of_one_run(folder):
    shown = textjury(
        "evaluate", folder / "good", folder / "test.csv", "--model", "ngram", "--against-model", "lasso"
    )
    assert "cannot tell this run's ngram from lasso" in shown.out
    assert "difference (95% interval)" in shown.out


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("plain.txt", "\n".join(RIVAL), []),
        ("headed.csv", "\n".join(["prediction", *RIVAL]), []),
        ("fasttext.txt", "\n".join(f"__label__{label}" for label in RIVAL), []),
        ("rows.jsonl", "\n".join(json.dumps({"label": "x", "prediction": x.upper()}) for x in RIVAL), []),
        (
            "named.csv",
            "\n".join(["id,guess", *(f"{i},{x}" for i, x in enumerate(RIVAL))]),
            ["--against-column", "guess"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_file_of_predictions_in_any_format(folder, name, content, options):
    (folder / name).write_text(content + "\n")
    found = compared(folder, "--against", folder / name, *options)
    assert found["scores"].keys() == {"accuracy", "macro_f1", "micro_f1"}
    assert (found["scores"]["accuracy"], found["difference"]) == pytest.approx((0.8, 0.2))
    assert found["interval"][0] > 0.1


@pytest.mark.parametrize("run", ["good", "several"])
def test_a_run_ties_with_its_own_predictions_though_rows_lack_labels(folder, run):
    texts, labels = (
        (TEXTS, LABELS.copy()) if run == "good" else (tagged(seed=1)[0], [*map("|".join, tagged(seed=1)[1])])
    )
    labels[3] = labels[-1] = ""
    write_csv(folder / "gaps.csv", texts, labels)
    textjury("predict", folder / run, folder / "gaps.csv", "-o", folder / "own.csv")
    found = compared(folder, "--against", folder / "own.csv", run=run, file="gaps.csv")
    assert (found["difference"], found["only_this_right"], found["only_other_right"]) == (0, 0, 0)
    assert found["interval"][0] < 0 < found["interval"][1]


def test_empty_and_unknown_predictions_are_errors(folder):
    write_csv(folder / "holes.csv", TEXTS, LABELS, prediction=["", "other", *LABELS[2:]])
    found = compared(folder, "--against", folder / "holes.csv")
    assert found["only_this_right"] == 2
    assert len(found["notes"]) == 2


@pytest.mark.parametrize(
    ("texts", "column", "predictions", "options", "message"),
    [
        (TEXTS[1:], "prediction", RIVAL[1:], [], "has 199 rows"),
        (TEXTS[::-1], "prediction", RIVAL[::-1], [], "another order"),
        (TEXTS, "guess", RIVAL, [], "--against-column"),
        (TEXTS, "prediction", [label[-1] for label in RIVAL], [], "as the labels are written"),
        (TEXTS, "prediction", RIVAL, ["--metric", "auc"], "Choose from: accuracy"),
        (TEXTS, "prediction", RIVAL, ["--against-model", "gru"], "from a run folder"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(folder, texts, column, predictions, options, message):
    other = write_csv(folder / "odd.csv", texts, predictions, **{column: predictions})
    done = textjury("evaluate", folder / "good", folder / "test.csv", "--against", other, *options, expect=2)
    assert message in done.err


def test_classes_that_the_other_run_lacks_are_named_and_all_of_them_are_refused(folder):
    assert "'class2'" in compared(folder, "--against", folder / "poor")["notes"][0]
    TextClassifier(preset="fast").fit(topics(seed=5)[0], [0, 1] * 120).save(folder / "renamed")
    done = textjury(
        "evaluate", folder / "good", folder / "test.csv", "--against", folder / "renamed", expect=2
    )
    assert "knows none of these labels" in done.err


def test_runs_of_different_kinds_are_refused(folder):
    done = textjury(
        "evaluate", folder / "good", folder / "test.csv", "--against", folder / "several", expect=2
    )
    assert "several labels" in done.err
