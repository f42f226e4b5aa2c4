import csv
import re

import numpy as np
import pytest
from support import QUICK, tagged, textjury, tiny_encoder, topics, write_csv

from textjury import TextClassifier
from textjury.data.demo import generate_demo
from textjury.data.memory import as_dataset
from textjury.experiment.diagnosis.mistakes import by_length, find_errors
from textjury.experiment.diagnosis.refits import refit
from textjury.experiment.diagnosis.word_order import word_order
from textjury.experiment.plan import Plan
from textjury.experiment.trial import run_trial


def suspects_of(run):
    with (run / "suspect-labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def answers(run):
    return dict(
        re.findall(r"<small>([^<]+\?)</small><b>([^<]+)</b>", (run / "report.html").read_text("utf-8"))
    )


@pytest.mark.parametrize("validation", ["out of fold", "given"])
def test_flipped_labels_are_listed_under_their_rows_in_the_file(tmp_path, validation):
    texts, truth = topics(400, classes=4)
    texts, labels, flipped = [f"={text}" for text in texts], truth.copy(), range(5, 400, 33)
    for row in flipped:
        labels[row] = truth[row + 1]
    labels[0] = ""  # left out, which must not shift the other rows
    clean = write_csv(tmp_path / "clean.csv", *topics(100, classes=4, seed=1))
    valid = write_csv(tmp_path / "valid.csv", *topics(100, classes=4, seed=2))
    options = ["--test", clean, *(["--valid", valid] if validation == "given" else [])]
    textjury(
        "train",
        write_csv(tmp_path / "train.csv", texts, labels),
        "--preset",
        "fast",
        "-o",
        tmp_path / "run",
        *options,
    )
    top = suspects_of(tmp_path / "run")[: len(flipped)]
    assert {(int(row["row"]) - 1, row["label"], row["suggested"], row["text"]) for row in top} == {
        (row, labels[row], truth[row], f"'{texts[row]}") for row in flipped
    }
    assert answers(tmp_path / "run")["Are any labels wrong?"].startswith("Check")


def test_missing_and_stray_labels_are_found_among_several(tmp_path):
    texts, truth = tagged(400)
    labels = [sorted(set(row) ^ {"a"}) if place % 50 == 0 else row for place, row in enumerate(truth)]
    TextClassifier(preset="fast").fit(texts, labels).save(tmp_path / "run")
    found = {int(row["row"]) - 1: row["suggested"] for row in suspects_of(tmp_path / "run")[:8]}
    assert found == {place: "|".join(truth[place]) for place in range(0, 400, 50)}


def test_most_top_suspects_in_banking77_are_the_flipped_rows(shared_data):
    from textjury.data.read import read_dataset

    dataset, random = read_dataset(shared_data / "banking77" / "train.csv.gz"), np.random.default_rng(0)
    flipped, targets = (
        random.choice(len(dataset), len(dataset) // 20, replace=False),
        dataset.labels.targets.copy(),
    )
    targets[flipped] = (targets[flipped] + random.integers(1, 77, len(flipped))) % 77
    trial = run_trial(as_dataset(dataset.texts, targets), Plan(preset="fast"), hold_test=False)
    top = refit(trial).suspects.table["row"].to_numpy()[: len(flipped)] - 1
    assert np.isin(top, flipped).mean() >= 0.8


def test_shuffling_costs_only_where_order_decides():
    def shuffled(dataset, valid, config):
        trial = run_trial(dataset, Plan(models=["lasso", "gru", "mlp"], config=config), valid)
        trial.conclude()
        return word_order(trial, np.inf)

    ordered = shuffled(generate_demo(2500), generate_demo(200, 1), {"gru": QUICK, "mlp": {"epochs": 1}})
    assert list(ordered) == ["gru", "mlp"]
    assert ordered["gru"].interval[0] < ordered["gru"].change < ordered["gru"].interval[1] < -0.25
    assert ordered["mlp"].change == 0

    # Only the last two words are read, and they hold the cue: shuffling must not bring others into view.
    def cued_at_the_end(seed):
        texts, labels = topics(300, seed=seed)
        return as_dataset(
            [f"{text} {label} {label}" for text, label in zip(texts, labels, strict=True)], labels
        )

    short = QUICK | {"max_length": 2, "truncation": "front"}
    bag = shuffled(cued_at_the_end(0), cued_at_the_end(1), {"gru": short, "mlp": short})["gru"]
    assert (bag.intact, bag.shuffled) == (1, 1)
    assert bag.interval[0] < 0 < bag.interval[1]


def test_more_labels_help_only_while_words_are_still_new(tmp_path):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefghij"), 3)) for _ in range(4000)]
    texts = [f"{word} {row}" for row, word in enumerate(words)]
    for name, labels in {
        "new": [sum(map(ord, word)) % 2 for word in words],
        "known": [word[0] < "f" for word in words],
    }.items():
        TextClassifier(preset="fast").fit(
            texts[2000:], labels[2000:], valid=(texts[:2000], labels[:2000])
        ).save(tmp_path / name)
    assert answers(tmp_path / "new")["Would more labels help?"] == "Yes"
    assert answers(tmp_path / "known")["Would more labels help?"] == "Hardly"


def test_the_learning_curve_ends_at_the_runs_own_score():
    trial = run_trial(as_dataset(*topics(800, classes=16, noise=0.1)), Plan(preset="fast"), hold_test=False)
    curve = refit(trial).curve
    assert curve.rows == [40, 80, 160, 320, 640]
    assert curve.scores[-1] == trial.conclude().results.models["ngram"].valid["accuracy"] > curve.scores[0]


def test_a_guarantee_does_not_bend_the_learning_curve():
    rows = as_dataset(*topics(200, noise=0.3))
    plans = Plan(preset="fast"), Plan(preset="fast", min_precision=0.999, positive="class1")
    plain, guaranteed = (refit(run_trial(rows, plan)).curve.scores for plan in plans)
    assert guaranteed == plain


def test_under_a_nested_estimate_order_is_tested_on_texts_that_were_not_learned():
    texts, labels = topics(200, noise=1.0)  # nothing to learn but the rows themselves
    trial = run_trial(as_dataset(texts, labels), Plan(preset="fast", config={"ngram": {"penalty": 0.01}}))
    assert np.mean(trial.conclude().outcome(trial.split.development)[0].correct) > 0.9
    assert word_order(trial, np.inf)["ngram"].intact < 0.7


def test_errors_come_most_confident_first_and_lengths_count_truncation():
    texts, labels = topics(200, seed=1)
    labels[7], labels[8] = labels[8], labels[7]
    texts = [f"{'filler1 ' * 30 * (row >= 150)}{text}" for row, text in enumerate(texts)]
    plan = Plan(models=["ngram", "mlp"], config={"mlp": {"epochs": 1, "max_length": 20}})
    trial = run_trial(as_dataset(*topics()), plan, test=as_dataset(texts, labels))
    trial.conclude()
    mistakes = find_errors(trial, np.inf).confident
    assert {(each.row, *each.truth) for each in mistakes[:2]} == {(8, labels[7]), (9, labels[8])}
    assert mistakes[0].probability >= mistakes[1].probability
    assert mistakes[0].evidence.strongest(1)[0].word.startswith("cue")
    groups = by_length(trial)
    assert sum(group.rows for group in groups) == 200
    assert sum(group.truncated["mlp"] for group in groups) == 50
    assert (groups[0].truncated, groups[-1].truncated) == ({"mlp": 0}, {"mlp": groups[-1].rows})


def test_the_report_gives_an_encoder_s_own_limit_where_that_is_below_the_setting(tmp_path):
    config = {"embed": {"encoder": tiny_encoder(), "max_length": 5_000}}
    classifier = TextClassifier(models=["embed"], config=config).fit(*topics(60), test=topics(20, seed=1))
    classifier.save(tmp_path)
    limit = classifier.run_.model("embed").max_length
    assert limit < 1_000
    assert f"embed reads up to {limit} tokens" in (tmp_path / "report.html").read_text("utf-8")
