"""Training data that breaks other text classifiers."""

import json
import tracemalloc

import numpy as np
import pytest
from support import QUICK, textjury, topics, write_csv

from textjury import InputError, TextClassifier


def test_rows_sorted_by_label_are_as_good_as_shuffled_ones():
    labels, texts = zip(*sorted(zip(*topics(400)[::-1], strict=True)), strict=True)
    classifier = TextClassifier("classic", config={"gru": QUICK, "lstm": QUICK}).fit(
        texts, labels, test=topics(seed=1)
    )
    assert all(model["test"]["accuracy"] > 0.95 for model in classifier.results_["models"].values())


def test_a_class_of_one_row_is_learned():
    texts, labels = topics(60)
    classifier = TextClassifier("fast").fit([*texts, "a zebra crossing"], [*labels, "lone"])
    assert classifier.predict(["a zebra crossing", "cue0x1"]).tolist() == ["lone", "class0"]


def test_three_hundred_classes_of_five_rows():
    classifier = TextClassifier("fast").fit(*topics(1500, 300))
    assert classifier.score(*topics(600, 300, seed=1)) > 0.8


@pytest.mark.parametrize("preset", ["default", "classic"])
def test_twenty_rows_train_and_say_how_little_the_scores_mean(preset, tmp_path):
    data = write_csv(tmp_path / "a.csv", *topics(20))
    assert "too few texts" in textjury("train", data, "--preset", preset, "-o", tmp_path / "run").out
    fresh = write_csv(tmp_path / "b.csv", *topics(200, seed=1))
    assert json.loads(textjury("evaluate", tmp_path / "run", fresh, "--json").out)["accuracy"] > 0.6


def test_ten_rows_give_a_model_of_kilobytes(tmp_path):
    TextClassifier().fit(*topics(10)).save(tmp_path / "run")
    sizes = {path.stem: path.stat().st_size for path in (tmp_path / "run").glob("*.safetensors")}
    assert sizes["ngram"] < 20_000
    assert sum(sizes.values()) < 300_000


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(["same"] * 60, "only one class"), (range(60), "an ID"), (np.linspace(0, 1, 60), "continuous number")],
)
def test_labels_that_are_not_classes_are_refused_by_column(labels, cause, tmp_path):
    shown = textjury(
        "train",
        write_csv(tmp_path / "a.csv", topics(60)[0], labels),
        "--label",
        "label",
        "-o",
        tmp_path / "run",
        expect=2,
    )
    assert cause in shown.err
    assert "'label'" in shown.err


def test_an_unseen_test_label_counts_as_an_error_and_is_reported(tmp_path):
    texts, labels = topics(40, seed=1)
    train, test = (
        write_csv(tmp_path / "a.csv", *topics()),
        write_csv(tmp_path / "b.csv", texts, ["novel"] * 10 + labels[10:]),
    )
    assert "novel" in textjury("train", train, "--test", test, "--preset", "fast", "-o", tmp_path / "run").err
    shown = textjury("evaluate", tmp_path / "run", test, "--json")
    assert json.loads(shown.out)["accuracy"] == 0.75
    assert "novel" in shown.err


def test_test_rows_that_repeat_training_rows_are_left_out(tmp_path):
    (texts, labels), (fresh, fresh_labels) = topics(), topics(30, seed=1)
    test = write_csv(tmp_path / "b.csv", texts[:10] + fresh, labels[1:11] + fresh_labels)
    shown = textjury(
        "train",
        write_csv(tmp_path / "a.csv", texts, labels),
        "--test",
        test,
        "--preset",
        "fast",
        "-o",
        tmp_path / "run",
    )
    assert "10 test rows match" in shown.out
    assert "100.0% of 30 test texts" in shown.out


@pytest.mark.parametrize("name", ["lasso", "ngram"])
@pytest.mark.parametrize(
    "pair",
    [
        ("1 2", "3 4"),
        ("😀🎉", "😡👎"),
        ("很好吃", "太难吃"),
        ("อร่อยมาก", "แย่มาก"),
        ("अच्छी किताब", "बुरी किताब"),
    ],
)
def test_short_tokens_emoji_and_any_script_are_features(name, pair):
    texts = [f"{pair[row % 2]} {row // 2 + 10}" for row in range(40)]
    classifier = TextClassifier("classic", [name]).fit(texts, [0, 1] * 20)
    assert classifier.predict(pair).tolist() == [0, 1]


def test_texts_that_are_all_empty_give_the_commonest_class():
    classifier = TextClassifier(models=["lasso", "ngram", "gru"]).fit(
        [""] * 10, [0] * 7 + [1] * 3, valid=([f"word{row}" for row in range(10)], [0] * 7 + [1] * 3)
    )
    assert classifier.predict(["", "new"]).tolist() == [0, 0]


def test_one_huge_text_costs_its_own_tokens_only():
    texts, labels = topics(600)
    texts[0] = "cue0x1 filler1 " * 350_000
    classifier = TextClassifier(models=["ngram", "gru"], config={"gru": {"epochs": 1}})
    classifier.fit(*topics(60))  # load the kernels before counting
    tracemalloc.start()
    predicted = classifier.fit(texts, labels).predict(texts)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predicted.tolist() == labels
    assert peak < 600e6  # padding every row to the longest would take 1,680 MB of ids alone


def test_separable_rows_give_probabilities_short_of_certainty():
    probabilities = TextClassifier(models=["lasso"]).fit(*topics()).predict_proba(topics(20, seed=1)[0])
    assert ((probabilities > 0) & (probabilities < 1)).all()


def test_one_string_is_not_taken_for_a_list():
    with pytest.raises(InputError, match="one string"):
        TextClassifier("fast").fit(*topics()).predict("some text")
