"""When the report is made, and what survives when it cannot be."""

import pickle
import subprocess
import sys
from unittest import mock

import pytest
from support import model_files, textjury, topics, write_csv

from textjury import TextClassifier, load

SCORES_ALONE = "made from the run's scores alone"
TEXTS, LABELS = topics(300, noise=0.2)


def report(run):
    return (run / "report.html").read_text("utf-8")


def fitted(**options):
    return TextClassifier(preset="fast", **options).fit(TEXTS, LABELS)


def failing(error):
    return mock.patch("textjury.report.gather", side_effect=error)


def test_fit_leaves_the_report_to_save_and_a_loaded_run_keeps_it(tmp_path):
    with failing(None) as gather:
        classifier = fitted()
    gather.assert_not_called()
    classifier.save(tmp_path / "first")
    classifier.save(tmp_path / "second")
    load(tmp_path / "first").save(tmp_path / "third")
    assert "Most confident errors" in report(tmp_path / "first")
    assert "TextClassifier(preset=&#39;fast&#39;)" in report(tmp_path / "first")
    for name in ("report.html", "suspect-labels.csv", "run.json"):
        assert len({(tmp_path / run / name).read_bytes() for run in ("first", "second", "third")}) == 1


def test_a_pickle_holds_no_training_text_and_still_gets_a_report(tmp_path):
    classifier = fitted()
    pickled = pickle.dumps(classifier)
    assert not any(text.encode() in pickled for text in TEXTS)
    pickle.loads(pickled).save(tmp_path / "copy")
    assert SCORES_ALONE in report(tmp_path / "copy")
    assert "Confusion matrix" in report(tmp_path / "copy")
    classifier.save(tmp_path / "original")
    assert SCORES_ALONE not in report(tmp_path / "original")


def test_fitting_again_makes_a_new_report(tmp_path):
    classifier = fitted()
    classifier.save(tmp_path / "run")
    classifier.fit(*topics(classes=3)).save(tmp_path / "run", overwrite=True)
    assert "3 classes" in report(tmp_path / "run")


@pytest.mark.parametrize(("error", "code"), [(MemoryError("no room"), 0), (KeyboardInterrupt(), 130)])
def test_a_failed_or_interrupted_report_loses_no_model(tmp_path, error, code):
    data = write_csv(tmp_path / "data.csv", TEXTS, LABELS)
    with failing(error):
        done = textjury("train", data, "--preset", "fast", "-o", tmp_path / "run", expect=code)
    assert "models are saved" in done.err
    assert "Ship ngram" in done.out
    assert load(tmp_path / "run").predict(["cue1x0 cue1x1"]) == ["class1"]
    assert SCORES_ALONE in report(tmp_path / "run")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "run"]


def test_in_python_a_failure_warns_and_the_next_save_tries_again(tmp_path):
    classifier = fitted()
    with failing(ValueError("odd")), pytest.warns(UserWarning, match="models are saved.*odd"):
        classifier.save(tmp_path / "run")
    classifier.save(tmp_path / "run", overwrite=True)
    assert SCORES_ALONE not in report(tmp_path / "run")


def test_a_spent_budget_skips_the_extra_fits_and_says_so(tmp_path):
    classifier = TextClassifier(preset="fast", budget=1e-6).fit(
        TEXTS, LABELS, valid=topics(seed=1, noise=0.2)
    )
    with mock.patch("textjury.models.linear.ngram.Ngram.fit") as fit:
        classifier.save(tmp_path / "run")
    fit.assert_not_called()
    assert report(tmp_path / "run").count("Skipped: the run had no time left") == 3
    assert not (tmp_path / "run" / "suspect-labels.csv").exists()


def test_test_labels_reach_neither_the_models_nor_the_suspects(tmp_path):
    texts, labels = topics(seed=1)
    for name, given in {"true": labels, "false": labels[::-1]}.items():
        TextClassifier(preset="fast").fit(TEXTS, LABELS, test=(texts, given)).save(tmp_path / name)
    assert model_files(tmp_path / "true") == model_files(tmp_path / "false")
    assert len({(tmp_path / name / "suspect-labels.csv").read_bytes() for name in ("true", "false")}) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("options", "train", "test"),
    [
        ({"metric": "auc"}, topics(), (["cue0x0", "cue1x1"], ["class0", "class0"])),
        ({"metric": "log_loss", "seeds": 2}, topics(classes=3), (["cue0x0", ""], ["unseen", "class1"])),
        ({"metric": "ece", "min_precision": 0.999, "positive": "class1"}, topics(noise=0.9), None),
        ({"abstain_below": 0.8}, topics(classes=3, noise=0.5), None),
        (
            {},
            (["a b", "c", "a", "c d"] * 9, [["x", "y"], [], ["x"], ["z"]] * 9),
            (["a b c"], [["x", "y", "new"]]),
        ),
        ({}, (["", " ", "!", "?"], [True, False, True, False]), None),
    ],
    ids=["undefined score", "unseen class", "no signal", "abstaining", "unseen label", "no words"],
)
def test_awkward_runs_get_a_whole_report(tmp_path, options, train, test):
    TextClassifier(models=["lasso", "ngram", "blend"], **options).fit(*train, test=test).save(
        tmp_path / "run"
    )
    assert "Most confident errors" in report(tmp_path / "run")
    assert "nan" not in report(tmp_path / "run")


def test_a_linear_run_its_report_and_its_explanations_do_without_torch(tmp_path):
    script = (
        "import sys; from textjury import TextClassifier\n"
        f"classifier = TextClassifier(models=['lasso', 'ngram', 'blend']).fit({TEXTS!r}, {LABELS!r})\n"
        "classifier.save(sys.argv[1]); classifier.explain('cue1x1'); print('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "run"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False\n", "")
