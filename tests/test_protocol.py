import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import model_files, textjury, topics, write_csv

from textjury import InputError, TextClassifier, load
from textjury.data.memory import as_dataset
from textjury.data.rows import take
from textjury.data.splits import cross_validation, hold_out
from textjury.models.recurrent.model import Recurrent

MODELS = ("--models", "lasso,ngram,gru,blend")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protocol")
    write_csv(folder / "train.csv", *topics(400, noise=0.4))
    write_csv(folder / "test.csv", *topics(300, seed=1, noise=0.4))
    (folder / "quick.toml").write_text("[gru]\nepochs = 2\n")
    textjury(*command(folder, folder / "run"))
    return folder


def command(files, run, test="test.csv"):
    return (
        "train",
        files / "train.csv",
        "--test",
        files / test,
        *MODELS,
        "--config",
        files / "quick.toml",
        "-o",
        run,
    )


def results(run):
    return json.loads((run / "results.json").read_text())


def test_test_rows_change_no_saved_model(files, tmp_path):
    texts, labels = topics(300, seed=1, noise=0.4)
    write_csv(
        files / "shuffled.csv",
        [f"{text} novel" for text in texts],
        np.random.default_rng(0).permutation(labels),
    )
    textjury(*command(files, tmp_path / "run", "shuffled.csv"))
    assert model_files(tmp_path / "run") == model_files(files / "run")
    honest, shuffled = (
        results(run)["models"]["ngram"]["test"]["accuracy"] for run in (files / "run", tmp_path / "run")
    )
    assert shuffled < 0.6 < 0.7 < honest


@pytest.mark.parametrize("name", [None, "lasso", "ngram", "gru", "blend"])
def test_evaluate_repeats_the_reported_test_scores(files, name):
    reported = results(files / "run")
    shown = textjury(
        "evaluate", files / "run", files / "test.csv", "--json", *(["--model", name] if name else [])
    )
    assert json.loads(shown.out) == reported["models"][name or reported["winner"]]["test"]
    assert set(json.loads(shown.out)) == {"accuracy", "macro_f1", "micro_f1", "auc", "log_loss", "ece"}


def test_the_same_seed_gives_the_same_models_in_another_process(files, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "textjury", *command(files, tmp_path / "same")],
        check=True,
        capture_output=True,
    )
    assert model_files(tmp_path / "same") == model_files(files / "run")
    textjury(*command(files, tmp_path / "other"), "--seed", 1)
    assert model_files(tmp_path / "other")["gru.safetensors"] != model_files(files / "run")["gru.safetensors"]


def test_the_winner_has_the_best_validation_score(files):
    found = results(files / "run")
    scores = {name: model["valid"][found["metric"]] for name, model in found["models"].items()}
    assert scores[found["winner"]] == max(scores.values())


def test_validation_scores_on_random_labels_are_chance():
    texts, labels = topics(1000)
    labels = np.random.default_rng(0).permutation(labels)
    found = TextClassifier(models=["lasso", "ngram", "blend"]).fit(texts, labels).results_
    assert all(abs(model["valid"]["accuracy"] - 0.5) < 0.05 for model in found["models"].values())
    assert "ignoring the text" in found["verdict"]


def interrupt_networks(monkeypatch, failure=KeyboardInterrupt):
    def fit(*_):
        raise failure

    monkeypatch.setattr(Recurrent, "fit", fit)


def test_ctrl_c_keeps_finished_models_and_resume_reaches_the_same_result(files, tmp_path, monkeypatch):
    run = tmp_path / "run"
    with monkeypatch.context() as patch:
        interrupt_networks(patch)
        assert "--resume" in textjury(*command(files, run), expect=130).err
    assert set(results(run)["models"]) == {"lasso", "ngram", "blend"}
    assert "other data, options" in textjury(*command(files, run), "--resume", "--seed", 4, expect=2).err
    assert "lasso ..." not in textjury(*command(files, run), "--resume").err
    assert model_files(run) == model_files(files / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_resume_continues_after_a_kill(files, tmp_path):
    run = tmp_path / "run"
    with subprocess.Popen(
        [sys.executable, "-m", "textjury", *command(files, run)], stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if line.startswith("gru"))
        process.kill()
    assert not run.exists()
    assert "--resume" in textjury(*command(files, run), expect=2).err
    textjury(*command(files, run), "--resume")
    assert model_files(run) == model_files(files / "run")


def test_seeds_report_their_spread_and_keep_the_first(files, tmp_path):
    shown = textjury(*command(files, tmp_path / "run"), "--seeds", 2, "--metric", "log_loss")
    gru = results(tmp_path / "run")["models"]["gru"]
    scores = gru["seeds"]["test"]["scores"]
    assert scores[0] == gru["test"]["log_loss"] != scores[1]
    assert gru["seeds"]["test"]["deviation"] == pytest.approx(np.std(scores, ddof=1))
    assert "between seeds" in shown.out


def test_a_budget_searches_when_there_is_time_and_skips_when_there_is_none():
    data = topics(300, noise=0.4)
    plain, searched = (
        TextClassifier("fast", budget=budget).fit(*data).results_["models"]["ngram"]
        for budget in (None, "1h")
    )
    assert searched["searches"] > 0
    assert searched["valid"]["log_loss"] <= plain["valid"]["log_loss"]
    rushed = TextClassifier(budget=0.001).fit(*data).results_
    assert list(rushed["models"]) == ["ngram"]
    assert all("budget" in why for why in rushed["left_out"].values())


def test_a_model_whose_loss_explodes_does_not_stop_the_others():
    config = {"mlp": {"learning_rate": 1e30, "clip": 0}}
    found = TextClassifier(models=["ngram", "mlp"], config=config).fit(*topics()).results_
    assert found["winner"] == "ngram"
    assert found["left_out"]["mlp"].startswith("failed")


@pytest.mark.parametrize("seed", range(4))
def test_splits_are_stratified_and_keep_twins_and_groups_together(seed):
    random = np.random.default_rng(seed)
    numbers = np.sort(random.integers(700, size=1000))
    texts, labels = np.array([f"text {n}" for n in numbers]), np.digitize(numbers, [70, 350])
    groups = random.integers(2000, size=1000)
    dataset = as_dataset(texts, labels, groups=groups)
    folds = cross_validation(dataset, 5, seed)
    assert sorted(np.concatenate([fold.valid for fold in folds])) == list(range(1000))
    for train, valid in [*folds, hold_out(dataset, 0.2, seed)]:
        assert sorted([*train, *valid]) == list(range(1000))
        assert not set(texts[train]) & set(texts[valid])
        assert not set(groups[train]) & set(groups[valid])
        assert abs(len(valid) - 200) < 15
    held = hold_out(replace(dataset, groups=None), 0.2, seed).valid
    np.testing.assert_allclose(np.bincount(labels[held]), 0.2 * np.bincount(labels), atol=4)


def test_times_put_the_latest_rows_in_validation_and_test(tmp_path):
    texts, labels = topics(200)
    days = np.random.default_rng(0).permutation(200)
    labels = [label if day < 170 else "late" for label, day in zip(labels, days, strict=True)]
    dates = (np.datetime64("2020-01-01") + days).astype(str)
    textjury(
        "train",
        write_csv(tmp_path / "a.csv", texts, labels, when=dates),
        "--time",
        "when",
        "--preset",
        "fast",
        "-o",
        tmp_path / "run",
    )
    found = results(tmp_path / "run")
    assert (found["data"]["validation"], found["data"]["unseen_classes"]) == ("latest", ["late"])
    assert dict(zip(found["breakdown"]["classes"], found["breakdown"]["rows"], strict=True)) == {
        "class0": 0,
        "class1": 0,
        "late": 30,
    }


def test_rows_that_cannot_be_split_get_a_clear_error():
    with pytest.raises(InputError, match="No rows can be held out"):
        TextClassifier("fast").fit(*topics(40), groups=[1] * 40)


def test_a_stray_validation_label_does_not_change_the_task_and_overlap_is_reported(tmp_path):
    (texts, labels), (valid, valid_labels) = topics(), topics(60, seed=1)
    given = write_csv(tmp_path / "v.csv", valid + texts[:5], ["typo", *valid_labels[1:], *labels[:5]])
    options = (
        "--valid",
        given,
        "--preset",
        "fast",
        "--threshold",
        0.4,
        "--positive",
        "class1",
        "-o",
        tmp_path / "run",
    )
    shown = textjury("train", write_csv(tmp_path / "a.csv", texts, labels), *options)
    assert "were left out: 'typo'" in shown.err
    assert "5 of 64 validation rows" in shown.err
    assert load(tmp_path / "run").classes_.tolist() == ["class0", "class1"]


@pytest.mark.parametrize("seed", range(4))
def test_every_class_keeps_a_training_row_and_a_few_groups_can_be_split(seed):
    texts = [f"text {row}" for row in range(65)]
    lopsided = as_dataset(texts, ["a"] + ["c"] * 59 + ["a"] + ["b"] * 4, groups=[0] * 60 + [1, 2, 3, 4, 5])
    several = as_dataset(texts, [["x", f"lone{row}"] if row < 9 else ["y"] for row in range(65)])
    for dataset in (lopsided, several):
        for fold in [hold_out(dataset, 0.15, seed), *cross_validation(dataset, 5, seed)]:
            assert take(dataset, fold.train).labels.counts().all()
    three_groups = as_dataset(texts[:60], [0, 1] * 30, groups=np.arange(60) // 20)
    assert len(hold_out(three_groups, 0.1, seed).valid) == 20


def test_a_time_split_that_leaves_one_class_is_refused():
    with pytest.raises(InputError, match="same label"):
        TextClassifier("fast").fit(topics(100)[0], [0] * 90 + [1] * 10, times=range(100))


def test_the_first_model_is_trained_whatever_the_budget():
    assert TextClassifier(models=["lasso"], budget=0.001).fit(*topics()).score(*topics(seed=1)) == 1


def test_the_verdict_ships_nothing_when_a_precision_is_out_of_reach():
    for classes in (2, 3):
        found = (
            TextClassifier("fast", min_precision=0.99, positive="class1")
            .fit(*topics(120, classes, noise=0.4))
            .results_
        )
        assert found["verdict"].startswith("Nothing to ship yet")
        assert "best that is reachable" in found["verdict"]


def test_guessing_may_give_no_label_at_all():
    labels = [["a"], ["b"]] + [[]] * 18
    guessing = TextClassifier("fast").fit(topics(200)[0], labels * 10).results_["guessing"]
    assert (guessing["accuracy"], guessing["micro_f1"]) == pytest.approx((0.9, 2 / 21))


def test_no_test_rows_are_refused_before_training():
    with pytest.raises(InputError, match="no labelled test rows"):
        TextClassifier("fast").fit(*topics(20), test=(["text"], [None]))
