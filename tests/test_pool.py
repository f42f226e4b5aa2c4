"""Unlabelled texts, the student, `prefer`, and classes that are known by name."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from support import tagged, textjury, tiny_encoder, topics, write_csv

from textjury import TextClassifier, load
from textjury.data.classes import read_classes
from textjury.data.memory import as_dataset
from textjury.errors import InputError
from textjury.experiment.checkpoint import Checkpoint
from textjury.experiment.line_up import taught
from textjury.experiment.plan import Plan
from textjury.experiment.pool import sample_pool
from textjury.experiment.split import split_rows
from textjury.experiment.trial import run_trial
from textjury.models import family

DESCRIBED = {f"class{i}": f"cue{i}x1 cue{i}x2 {colour}" for i, colour in enumerate(["red", "green", "blue"])}


def wordy(rows, seed, classes=3):
    """Each class has 150 words, and a few labelled texts show few. The pool shows which go together."""
    random, labels = np.random.default_rng(seed), np.arange(rows) % classes
    words = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (classes, 150, 6))
    texts = [" ".join(map("".join, words[label, random.integers(150, size=5)])) for label in labels]
    return texts, [f"class{label}" for label in labels]


@pytest.fixture(scope="module")
def with_pool():
    fitted = TextClassifier("fast").fit(*wordy(30, 1), unlabelled=wordy(900, 2)[0])
    fitted.trial = fitted._trial  # which saving lets go of
    return fitted


def embed(*models, **options):
    return TextClassifier(models=["embed", *models], encoder=tiny_encoder(), **options)


def test_the_pool_helps_offline_and_the_verdict_says_so(with_pool):
    results, test = with_pool.results_, wordy(300, 3)
    assert with_pool.score(*test) > 0.97
    assert with_pool.tune("ngram").score(*test) < 0.9
    assert results["winner"] == "student"
    assert results["data"]["testing"] == "nested"
    assert results["models"]["student"]["pool_gain"]["interval"][0] > 0
    assert "The 900 unlabelled texts changed validation accuracy by" in results["verdict"]
    assert all(model["texts_per_second"] > 0 for model in results["models"].values())


def test_a_resumed_student_learns_from_the_kept_teacher(tmp_path, monkeypatch):
    rows = as_dataset(*topics(45, 3, noise=0.2), unlabelled=topics(100, 3, seed=1)[0])
    plan = Plan(models=["embed", "student"], encoder=tiny_encoder())
    first = run_trial(rows, plan, checkpoint=Checkpoint(tmp_path)).line_up.fits["student"]
    (tmp_path / "student-0.safetensors").unlink()
    monkeypatch.delattr(family("embed").model, "fit")
    again = run_trial(rows, plan, checkpoint=Checkpoint(tmp_path, resume=True)).line_up.fits["student"]
    np.testing.assert_array_equal(again.valid_logits, first.valid_logits)
    with pytest.raises(InputError, match="other data"):
        run_trial(replace(rows, pool=rows.pool[:50]), plan, checkpoint=Checkpoint(tmp_path, resume=True))


def test_pool_texts_do_not_count_as_seen(with_pool):
    assert "seen_rows" not in with_pool.evaluate(*wordy(900, 2))


def test_a_student_is_explained_saved_and_shrunk(with_pool, tmp_path):
    texts, labels = wordy(300, 3)
    with_pool.save(tmp_path / "run")
    np.testing.assert_array_equal(load(tmp_path / "run").predict_proba(texts), with_pool.predict_proba(texts))
    assert with_pool.explain(texts[0]).label == labels[0]
    small = TextClassifier("fast", max_size="15kB").fit(*wordy(30, 1), unlabelled=wordy(900, 2)[0])
    assert small.results_["winner"] == "student"
    assert small.results_["size_limit"]["bytes"] < 15_000
    assert small.results_["size_limit"]["unlimited"]["bytes"] > 30_000
    assert small.score(texts, labels) > 0.9


def test_empty_labels_form_the_pool_of_the_command(tmp_path):
    texts, labels = wordy(600, 1)
    data = write_csv(tmp_path / "rows.csv", texts, labels[:30] + [""] * 570)
    test = write_csv(tmp_path / "test.csv", *(part[-60:] for part in (texts, labels)))
    done = textjury("train", data, "--test", test, "--preset", "fast", "-o", tmp_path / "run")
    assert "Ship student" in done.out
    assert "510 of the 570 unlabelled texts" in done.out


def test_the_pool_holds_no_duplicate_of_a_labelled_text_and_is_sampled():
    long = [" ".join(wordy(8, seed)[0]) for seed in range(4)]
    train, test = (as_dataset(long[i : i + 2], ["a", "b"]) for i in (0, 2))
    others = [f"text {i}" for i in range(30)]
    pool = [*others, *others, long[0].upper(), f"{long[1]} again", f"{long[2]} too", long[3]]
    kept = sample_pool(as_dataset(long[:2], ["a", "b"], unlabelled=pool), Plan(), None, test)
    assert sorted(kept.texts.to_pylist()) == sorted(others)
    many = as_dataset(long[:2], ["a", "b"], unlabelled=[f"text {i}" for i in range(60_000)])
    assert len(sample_pool(many, Plan())) == 25_000
    assert sample_pool(train, Plan()) is None


@pytest.mark.parametrize("names", [["student"], ["embed", "student"]])
def test_a_pool_of_near_copies_does_not_leak_random_labels(names):
    """A teacher that saw a validation row would pass its label on through the copies."""
    random = np.random.default_rng(0)
    texts = [" ".join(f"filler{i}" for i in random.choice(40, 6)) for _ in range(90)]
    rows = as_dataset(
        texts, random.integers(3, size=90), unlabelled=[f"{t} {end}" for t in texts for end in "xyz"]
    )
    plan = Plan(models=names, encoder=tiny_encoder() if "embed" in names else None)
    task, fits = split_rows(rows, plan, pool=sample_pool(rows, plan)).task(plan), {}
    for name in names:
        fits[name] = family(name).model.fit(taught(task, name, fits), plan.settings(name, task))
        right = fits[name].valid_logits.argmax(axis=1) == task.labels.targets[task.valid_rows]
        assert len(task.pool) == 270
        assert right.mean() < 0.5
    if teacher := fits.get("embed"):  # the test can fail: every fold is given the final teacher's labels
        leaky = replace(teacher, pool_logits=teacher.pool_logits[[-1] * len(teacher.pool_logits)])
        fit = family("student").model.fit(replace(task, teachers=[leaky]), plan.settings("student", task))
        assert (
            fit.valid_logits.argmax(axis=1) == task.labels.targets[task.valid_rows]
        ).mean() > right.mean() + 0.15


def test_a_pool_that_misleads_is_not_used():
    texts, labels = topics(60, 3)
    mixed = [
        f"{a} {b}" for a, b in zip(topics(300, 3, seed=1)[0], topics(301, 3, seed=2)[0][1:], strict=True)
    ]
    fitted = TextClassifier("fast").fit(texts, labels, unlabelled=mixed)
    assert "ngram does not use the 300 unlabelled texts" in fitted.results_["verdict"]
    assert fitted.score(*topics(90, 3, seed=3)) == 1


def test_prefer_speed_ships_a_student_that_predicts_without_the_encoder(tmp_path):
    data, pool = topics(45, 3, noise=0.1), topics(200, 3, seed=1)[0]
    embed("student", prefer="speed").fit(*data, unlabelled=pool, test=topics(30, 3, 4)).save(tmp_path / "run")
    (tmp_path / "run" / "embed.safetensors").unlink()
    done = textjury("evaluate", tmp_path / "run", write_csv(tmp_path / "t.csv", *topics(90, 3, 2)), "--json")
    assert json.loads(done.out)["accuracy"] > 0.95


def test_only_a_sure_gap_overrules_the_teacher_or_the_preference_for_speed(with_pool):
    selector, truth = with_pool.trial.selector, with_pool.trial.selector.truth
    right = 5.0 * truth.target.one_hot(truth.targets)
    nearly, poor = (np.vstack([np.roll(right[:wrong], 1, axis=1), right[wrong:]]) for wrong in (1, 12))
    assert selector.select({"embed": nearly, "student": right}).winner == "embed"
    assert selector.select({"embed": poor, "student": right}).winner == "student"
    assert selector.select({"ngram": nearly, "student": right}).winner == "student"
    speed = replace(selector, prefer="speed")
    assert speed.select({"embed": right, "student": nearly}).winner == "student"
    assert speed.select({"embed": right, "student": poor}).winner == "embed"


def test_several_labels_a_row_learn_from_the_pool():
    fitted = embed("student").fit(*tagged(40), unlabelled=tagged(200, 1)[0], valid=tagged(30, 3))
    assert fitted.tune("student").evaluate(*tagged(100, 2))["micro_f1"] > 0.9


def test_the_command_trains_from_names_alone_and_claims_no_accuracy(tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(topics(200, 3)[0]))
    (tmp_path / "classes.csv").write_text("name,description\n" + "\n".join(map(",".join, DESCRIBED.items())))
    options = "--classes", tmp_path / "classes.csv", "--preset", "offline", "-o", tmp_path / "run"
    done = textjury("train", tmp_path / "texts.txt", *options)
    assert "No accuracy is claimed" in done.out
    assert "textjury suggest" in done.out
    assert "%" not in done.out
    fitted = load(tmp_path / "run")
    assert fitted.results_["models"]["student"]["valid"]["accuracy"] is None
    assert fitted.score(*topics(90, 3, seed=1)) > 0.9
    with warnings.catch_warnings(action="error"):
        assert "No accuracy is claimed" in fitted.tune(abstain_below=0.6).results_["verdict"]
    assert "No accuracy is claimed" in (tmp_path / "run" / "report.html").read_text("utf-8")


def test_an_encoder_learns_from_names_alone():
    fitted = embed(classes=DESCRIBED).fit(topics(200, 3)[0])
    assert fitted.score(*topics(90, 3, seed=1)) > 0.9
    tags = embed(classes={name: f"about{name}" for name in "abcd"}).fit(tagged(200)[0], [[]] * 200)
    assert tags.evaluate(*tagged(100, 1))["auc"] > 0.9


@pytest.mark.parametrize("pool", [0, 200])
def test_a_class_without_rows_is_predicted(pool):
    texts, labels = topics(90, 3, seed=1)
    fitted = embed("ngram", "blend", classes=DESCRIBED).fit(*topics(40, 2), unlabelled=topics(pool, 3, 2)[0])
    assert fitted.results_["winner"] == "embed"
    assert "No training row has 'class2'" in fitted.results_["verdict"]
    assert np.mean(fitted.predict(texts[2::3]) == "class2") > 0.6
    assert fitted.score(texts, labels) > 0.8


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "\ufefflost, or stolen\r\n\r\n refund \r\n", {"lost, or stolen": "", "refund": ""}),
        ("a.csv", "Name\nNA\n01\n", {"NA": "", "01": ""}),
        ("a.csv", "NA\n01\n", {"NA": "", "01": ""}),
        ("a.txt", 'description;name\n"x; y";a\n;b\n', {"a": "x; y", "b": ""}),
        ("a.json", '[{"name": "a", "description": "x"}, {"name": "b"}]', {"a": "x", "b": ""}),
        ("a.csv", "a,about a\nb,about b\n", "has no column 'name'"),
        ("a.txt", "Spam\nspam\n", "twice"),
        ("a.txt", "", "from 2 to"),
        ("a.csv", "name,description\na,x\n,y\n", "without a usable name"),
    ],
)
def test_class_files(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    if isinstance(expected, dict):
        assert read_classes(tmp_path / name) == expected
    else:
        with pytest.raises(InputError, match=expected):
            read_classes(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": [1, 2]}, "Describe each class"),
        ({"classes": DESCRIBED, "models": ["ngram"]}, "only embed and student"),
        ({"classes": DESCRIBED, "min_recall": 0.9}, "cannot be guaranteed"),
        ({"prefer": "size"}, "accuracy, speed"),
    ],
)
def test_refusals_without_labels(options, message):
    with pytest.raises(InputError, match=message):
        TextClassifier(**options).fit(topics(30)[0])
