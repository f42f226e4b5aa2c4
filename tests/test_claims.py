"""What a score or a verdict may claim."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import cross_val_score
from support import tagged, textjury, topics, write_csv

from textjury import InputError, TextClassifier, load

TRAIN, FRESH = topics(1200, noise=0.5), topics(400, seed=1, noise=0.5)


def randomly_labelled(rows, seed=0):
    random = np.random.default_rng(seed)
    texts = [" ".join(f"w{word}" for word in row) for row in random.integers(3000, size=(rows, 8))]
    return texts, random.choice(["a", "b"], rows).tolist()


def joined(*parts):
    return [[value for part in parts for value in part[place]] for place in (0, 1)]


def first(rows, count):
    return [each[:count] for each in rows]


def results(run):
    return json.loads((run / "results.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("claims")
    write_csv(folder / "train.csv", *TRAIN)
    write_csv(folder / "fresh.csv", *FRESH)
    textjury("train", folder / "train.csv", "--models", "lasso,ngram", "-o", folder / "run")
    return folder


def test_test_rows_that_were_all_learned_from_or_chosen_on_are_refused(folder, tmp_path):
    both = "--valid", folder / "fresh.csv", "--test", folder / "fresh.csv"
    said = textjury(
        "train", folder / "train.csv", *both, "--preset", "fast", "-o", tmp_path / "run", expect=2
    )
    assert "All 400 test rows match" in said.err
    with pytest.raises(InputError, match="test rows match"):
        TextClassifier("fast").fit(*FRESH, test=([text.upper() for text in FRESH[0]], FRESH[1]))
    with pytest.raises(InputError, match="no row to train on"):
        TextClassifier("fast").fit(*FRESH, valid=FRESH)


def test_validation_rows_from_the_data_inflate_no_score(tmp_path):
    rows = randomly_labelled(1200)
    data, valid = write_csv(tmp_path / "a.csv", *rows), write_csv(tmp_path / "v.csv", *first(rows, 700))
    textjury("train", data, "--valid", valid, "--preset", "fast", "-o", tmp_path / "run")
    model = results(tmp_path / "run")["models"]["ngram"]
    assert max(model["valid"]["accuracy"], model["test"]["accuracy"]) < 0.62


@pytest.mark.parametrize(("seen", "scored"), [(21, 421), (22, 400)])
def test_seen_rows_are_counted_and_left_out_above_a_twentieth(tmp_path, seen, scored):
    test = joined(FRESH, first(TRAIN, seen))
    classifier = TextClassifier("fast").fit(*TRAIN, test=test)
    scores = classifier.results_["models"]["ngram"]["test"]
    assert (scores["seen_rows"], scores["scored_rows"]) == (seen, scored)
    assert scores["accuracy"] == pytest.approx(classifier.score(*first(test, scored)))
    assert f"of {scored} test texts" in classifier.results_["verdict"]
    classifier.save(tmp_path / "run")
    shown = textjury("evaluate", tmp_path / "run", write_csv(tmp_path / "test.csv", *test), "--json")
    with pytest.warns(UserWarning, match=f"{seen} of {400 + seen} rows match"):
        assert json.loads(shown.out) == scores == load(tmp_path / "run").evaluate(*test)


def test_a_comparison_is_of_rows_that_neither_run_has_seen(folder, tmp_path):
    TextClassifier("fast").fit(*first(FRESH, 100)).save(tmp_path / "other")
    everything = write_csv(tmp_path / "all.csv", *joined(first(TRAIN, 50), FRESH))
    held_out = 50 - json.loads(textjury("evaluate", folder / "run", everything, "--json").out)["seen_rows"]
    found = json.loads(
        textjury("evaluate", folder / "run", everything, "--against", tmp_path / "other", "--json").out
    )
    assert found["scored_rows"] == 300 + held_out
    assert f"on {300 + held_out} texts" in found["against"]["verdict"]
    seen = write_csv(tmp_path / "seen.csv", *first(FRESH, 100))
    assert "All 100 rows match" in textjury("evaluate", tmp_path / "other", seen, expect=2).err


def test_an_earlier_run_says_that_it_cannot_check_or_be_tuned(folder, tmp_path):
    run = Path(__file__).parent / "saved" / "format2" / "ngram"
    assert "cannot check" in textjury("evaluate", run, folder / "fresh.csv").err
    assert (
        "Train it again"
        in textjury("tune", run, "-o", tmp_path / "new", "--abstain-below", 0.9, expect=2).err
    )


def test_variants_of_a_text_teach_nothing_of_each_other(tmp_path):
    texts, labels = randomly_labelled(400)
    forms = (
        "@user {}".format,
        "{} http://t.co/x1".format,
        str.upper,
        lambda text: text.replace(" ", ",  ") + "!",
    )
    data = write_csv(tmp_path / "a.csv", [form(text) for form in forms for text in texts], labels * 4)
    textjury("train", data, "--preset", "fast", "-o", tmp_path / "run")
    found = results(tmp_path / "run")
    assert max(found["models"]["ngram"][part]["accuracy"] for part in ("valid", "test")) < 0.62
    assert found["verdict"].startswith("Nothing to ship yet")


def test_copies_do_not_narrow_an_interval():
    texts, labels = randomly_labelled(200, 1)
    once, copied = (
        TextClassifier("fast").fit(
            *TRAIN, test=(texts * count, [f"class{int(each == 'a')}" for each in labels] * count)
        )
        for count in (1, 20)
    )
    intervals = [each.results_["models"]["ngram"]["interval"] for each in (once, copied)]
    assert intervals[1] == pytest.approx(intervals[0], abs=0.012)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "auc", "ece"])
@pytest.mark.parametrize("rows", [12, 60])
def test_nothing_ships_on_random_labels(metric, rows):
    verdict = TextClassifier("fast", metric=metric).fit(*randomly_labelled(rows, rows)).results_["verdict"]
    assert verdict.startswith("Nothing to ship yet")
    assert "label more" in verdict


def test_a_precision_that_the_test_rows_miss_is_not_shipped():
    classifier = TextClassifier("fast", min_precision=0.9, positive="class1")
    assert classifier.fit(*topics(400), test=topics(200, seed=1)).results_["verdict"].startswith("Ship")
    verdict = classifier.fit(*topics(400), test=FRESH).results_["verdict"]
    assert verdict.startswith("Nothing to ship yet")
    assert "misses the 90.0% asked for" in verdict


@pytest.mark.parametrize(
    ("names", "positive"),
    [((0, 1), "1"), (("yes", "no"), "yes"), (("abuse", "not_abuse"), "abuse"), (("cats", "dogs"), None)],
)
def test_a_threshold_needs_names_that_settle_the_positive_class(names, positive):
    rows = TRAIN[0], list(names) * 600
    if positive is None:
        with pytest.raises(InputError, match="--positive"):
            TextClassifier("fast", threshold=0.7).fit(*rows)
    else:
        assert TextClassifier("fast", threshold=0.7).fit(*rows).results_["data"]["positive"] == positive


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_predicting_selects_a_frames_columns_by_name(folder, frame):
    texts, labels = FRESH
    wide = frame({"note": ["cue0x0 cue0x1"] * 400, "text": texts, "label": labels})
    for classifier in (load(folder / "run"), TextClassifier("fast").fit(frame({"text": TRAIN[0]}), TRAIN[1])):
        assert classifier.feature_names_in_.tolist() == ["text"]
        assert (classifier.predict_proba(wide) == classifier.predict_proba(texts)).all()
        assert classifier.score(wide, labels) == classifier.score(texts, labels)
        with pytest.raises(InputError, match="trained on the columns 'text'"):
            classifier.predict(frame({"note": texts, "body": texts}))
    with pytest.raises(InputError, match="one unnamed column"):
        TextClassifier("fast").fit(*TRAIN).predict(wide)


def test_a_text_column_that_gives_the_label_away_is_refused():
    frame = pd.DataFrame({"text": FRESH[0], "label": FRESH[1]})
    codes, tags = np.arange(400) % 2, np.arange(400)[:, None] % [2, 3] == 0
    for texts, labels in ((frame, frame.label), (frame, codes), (frame, tags), (frame.label, frame.label)):
        with pytest.raises(InputError, match="is the label"):
            TextClassifier("fast").fit(texts, labels)


def test_scorers_read_two_labels_a_row_and_abstentions_rightly():
    texts, tags = tagged()
    matrix = np.array([["a" in row, "b" in row] for row in tags], int)
    classifier = TextClassifier("fast").fit(texts, matrix)
    expected = -log_loss(matrix, classifier.predict_proba(texts))
    assert get_scorer("neg_log_loss")(classifier, texts, matrix) == pytest.approx(expected)
    assert classifier.classes_.tolist() == [0, 1]
    abstaining = TextClassifier("fast", abstain_below=0.9)
    scores = [
        cross_val_score(each, *FRESH, cv=2, scoring="f1_macro")
        for each in (abstaining, TextClassifier("fast"))
    ]
    assert scores[0].tolist() == scores[1].tolist()
    assert None in abstaining.fit(*FRESH).predict(TRAIN[0]).tolist()


def test_few_rows_are_all_learned_from_and_scored_by_nested_folds(tmp_path):
    rows = topics(200, noise=0.4)
    textjury(
        "train", write_csv(tmp_path / "a.csv", *rows), "--models", "lasso,ngram,blend", "-o", tmp_path / "run"
    )
    found = results(tmp_path / "run")
    assert (found["data"]["testing"], found["data"]["rows"]) == (
        "nested",
        {"train": 200, "valid": 200, "test": 200},
    )
    assert "nested out-of-fold estimate" in found["verdict"]
    low, high = found["models"][found["winner"]]["interval"]
    assert low < load(tmp_path / "run").score(*topics(2000, seed=1, noise=0.4)) < high
    lazy = pickle.loads(pickle.dumps(TextClassifier(models=["lasso", "ngram", "blend"]).fit(*rows)))
    assert lazy.results_["models"][found["winner"]]["test"] == found["models"][found["winner"]]["test"]


def test_a_nested_estimate_counts_classes_that_training_would_lack():
    texts, labels = topics(100)
    labels[:20] = [f"lone{row}" for row in range(20)]
    assert TextClassifier("fast").fit(texts, labels).results_["models"]["ngram"]["test"]["accuracy"] <= 0.8


def test_tuning_gives_the_run_that_training_with_those_options_gives(folder, tmp_path):
    goal = "--min-recall", 0.9, "--positive", "class0"
    shown = textjury("tune", folder / "run", "-o", tmp_path / "tuned", "--model", "ngram", *goal)
    textjury("train", folder / "train.csv", "--models", "lasso,ngram", *goal, "-o", tmp_path / "trained")
    tuned, predicted = load(tmp_path / "tuned"), load(tmp_path / "trained", "ngram").predict(FRESH[0])
    assert (tuned.predict(FRESH[0]) == predicted).all()
    assert 0.88 < (predicted[::2] == "class0").mean() < 1
    assert "Expected for class0, from validation texts: precision" in shown.out
    assert tuned.results_["judged_on"] == "valid"
    assert 0.9 < load(folder / "run").tune(min_recall=0.9, positive="class0").expected_["recall"] < 0.95


def test_tuning_to_another_winner_keeps_the_test_scores(folder):
    before = load(folder / "run")
    for name in ("lasso", "ngram"):
        after = before.tune(name)
        assert (after.results_["winner"], after.results_["models"]) == (name, before.results_["models"])
        assert (after.predict_proba(FRESH[0]) == load(folder / "run", name).predict_proba(FRESH[0])).all()


def test_precision_and_recall_are_both_met_or_the_verdict_says_what_is_reachable(folder):
    run = load(folder / "run")
    easy, hard = (
        run.tune(min_precision=each, min_recall=each + 0.1, positive="class1") for each in (0.55, 0.85)
    )
    assert easy.results_["verdict"].startswith("Ship")
    assert easy.expected_["precision"] > 0.55 < 0.65 < easy.expected_["recall"]
    assert "precision at the recall asked for" in hard.results_["verdict"]


def test_a_damaged_record_is_named(folder, tmp_path):
    run = Path(shutil.copytree(folder / "run", tmp_path / "run"))
    (run / "fingerprints.bin").write_bytes(b"short")
    assert "fingerprints.bin is damaged" in textjury("evaluate", run, folder / "fresh.csv", expect=2).err


def test_named_classes_keep_a_matrix_and_its_scores_in_order():
    texts, tags = tagged()
    matrix = np.array([[name in row for name in "dcba"] for row in tags], int)
    unnamed = TextClassifier("fast", classes=list("dcba")).fit(texts, matrix)
    named = TextClassifier("fast", classes=list("abcd")).fit(
        texts, pd.DataFrame(matrix, columns=list("dcba"))
    )
    assert unnamed.score(texts, matrix) > 0.9
    assert (named.predict(texts) == matrix).mean() > 0.95


def test_tuning_keeps_the_positive_class_of_training():
    texts, labels = topics(1000)[0], np.arange(1000) % 2
    extra = topics(2000, seed=1)[0][1::2][:400]
    trained = TextClassifier("fast").fit(texts, labels, valid=([*extra, FRESH[0][0]], [1] * 400 + [0]))
    tuned = trained.tune(threshold=0.7)
    assert tuned.results_["data"]["positive"] == trained.results_["data"]["positive"] == "0"


def test_days_that_could_be_months_are_not_joined_to_another_files(tmp_path):
    days = [f"03/0{1 + row // 50}/2024" for row in range(400)], ["02/20/2024"] * 400
    files = [write_csv(tmp_path / f"{seed}.csv", *topics(400, seed=seed), when=days[seed]) for seed in (0, 1)]
    said = textjury(
        "train", *files, "--time", "when", "--preset", "fast", "-o", tmp_path / "run", expect=2
    ).err
    assert "the day or the month first" in said
