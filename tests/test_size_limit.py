import json

import numpy as np
import pytest
from support import QUICK, model_files, tagged, textjury, tiny_encoder, topics, write_csv

from textjury import InputError, TextClassifier, load
from textjury.models.packing import packed, quantise, unpacked
from textjury.run.store import reading
from textjury.serialisation import Saved, from_bytes, to_bytes
from textjury.text import tokenise
from textjury.text.features import Features


def wordy(texts, seed=0):
    """With rare words that mean nothing, which is what pruning should remove."""
    random = np.random.default_rng(seed)
    return [f"{text} {' '.join(f'{word:x}' for word in random.integers(10**6, size=12))}" for text in texts]


def size_of(run):
    return sum(map(len, model_files(run).values()))


@pytest.mark.parametrize("classes", [2, 20])
def test_the_saved_model_fits_and_is_the_one_that_was_scored(tmp_path, classes):
    texts, labels = topics(1200, classes, noise=0.05)
    texts = wordy(texts)
    train, test = (
        write_csv(tmp_path / f"{at}.csv", texts[at : at + 900], labels[at : at + 900]) for at in (0, 900)
    )
    done = textjury(
        "train", train, "--test", test, "--preset", "fast", "--max-size", "20kB", "-o", tmp_path / "run"
    )
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert 15_000 < size_of(tmp_path / "run") <= 20_000 < results["size_limit"]["unlimited"]["bytes"] / 10
    scores = json.loads(textjury("evaluate", tmp_path / "run", test, "--json").out)
    assert scores["log_loss"] == pytest.approx(results["models"]["ngram"]["test"]["log_loss"], abs=1e-9)
    assert scores["accuracy"] > 0.9
    cost = results["size_limit"]
    assert cost["valid"] == results["models"]["ngram"]["valid"][results["metric"]]
    assert cost["change"]["difference"] == pytest.approx(cost["valid"] - cost["unlimited"]["valid"])
    whole = TextClassifier("fast").fit(texts[:900], labels[:900])
    assert cost["unlimited"]["test"] == pytest.approx(whole.score(texts[900:], labels[900:]))
    assert "To fit in 20 kB" in done.out
    assert "To fit in 20 kB" in (tmp_path / "run/report.html").read_text()


def test_validation_rows_have_no_say_in_what_is_pruned():
    texts, _ = topics(1000)
    labels = np.random.default_rng(0).integers(2, size=1000)
    results = TextClassifier("fast", max_size="15kB").fit(wordy(texts), labels).results_
    assert results["models"]["ngram"]["valid"]["auc"] < 0.57


@pytest.mark.parametrize(("limit", "members"), [("120kB", range(2, 5)), ("12kB", [1])])
def test_a_network_gives_up_members_and_then_words(tmp_path, limit, members):
    texts, labels = topics(300)
    settings = {"gru": QUICK | {"units": 8, "embedding": 8}}
    classifier = TextClassifier(models=["gru"], config=settings, max_size=limit).fit(wordy(texts), labels)
    classifier.save(tmp_path / "run")
    assert size_of(tmp_path / "run") <= int(limit[:-2]) * 1000
    assert classifier.results_["models"]["gru"]["members"] in members
    fresh, truth = topics(100, seed=1)
    assert load(tmp_path / "run").score(wordy(fresh, 1), truth) > 0.9


def test_a_limit_that_is_not_reached_changes_no_prediction():
    texts, labels = tagged()
    whole, limited = (
        TextClassifier(models=["lasso", "ngram", "blend"], max_size=size).fit(texts, labels)
        for size in (None, "1MiB")
    )
    np.testing.assert_array_equal(limited.predict_proba(texts), whole.predict_proba(texts))
    assert limited.results_["size_limit"]["change"]["difference"] == 0


def test_a_model_that_cannot_fit_is_dropped_or_refused():
    texts, labels = topics(400)
    config = {"embed": {"encoder": tiny_encoder()}}
    results = (
        TextClassifier(models=["ngram", "embed"], config=config, max_size=10_000).fit(texts, labels).results_
    )
    assert (list(results["models"]), list(results["left_out"])) == (["ngram"], ["embed"])
    with pytest.raises(InputError, match="fit in 10 kB"):
        TextClassifier(models=["embed"], config=config, max_size=10_000).fit(texts, labels)


def test_a_tuned_encoder_is_quantised(tmp_path):
    texts, labels = topics(400)
    config = {"finetune": {"encoder": tiny_encoder(), "learning_rate": 3e-3}}
    classifier = TextClassifier(models=["finetune"], config=config, max_size="39kB").fit(texts, labels)
    classifier.save(tmp_path / "run")
    assert size_of(tmp_path / "run") <= 39_000 < classifier.results_["size_limit"]["unlimited"]["bytes"]
    assert load(tmp_path / "run").score(*topics(100, seed=1)) > 0.9


@pytest.mark.parametrize("size", ["2", "big", "-5MB", "2TB", "nan", 0])
def test_a_limit_must_be_a_size(size):
    with pytest.raises(InputError, match="500kB or 2MB"):
        TextClassifier(max_size=size).fit(*topics())


def test_packing_loses_nothing():
    random = np.random.default_rng(0)
    shapes = [(), (0,), (7,), (0, 2), (5, 3), (2, 3, 4), (3000,)]
    arrays = {
        f"{dtype}{shape}": np.asarray(random.integers(100, size=shape), dtype)
        for shape in shapes
        for dtype in ("uint8", "float16", "int32", "float64")
    }
    again = unpacked(from_bytes(to_bytes(packed(Saved({"kept": 1}, arrays)))))
    assert again.meta == {"kept": 1}
    for name, array in arrays.items():
        np.testing.assert_array_equal(again.arrays[name], array, strict=True)
        assert again.arrays[name].flags.c_contiguous & again.arrays[name].flags.writeable


def test_coarse_numbers_stay_within_half_a_step():
    values = np.random.default_rng(0).normal(0, 1, 10_000).astype(np.float32)
    coarse = quantise(values, 4)
    assert np.abs(coarse - values).max() <= 1 / 8
    assert len(np.unique(coarse)) < 40


@pytest.mark.parametrize("orders", [(1, 0), (4, 0), (2, 5), (3, 2)])
def test_a_pruned_dictionary_finds_what_the_whole_one_did(orders):
    corpus = tokenise(wordy(topics(60)[0]) * 2)
    features, counts = Features.fit(corpus, *orders, 1)
    wanted = np.random.default_rng(0).random(len(features.ngrams)) < 0.1
    smaller, old_numbers = features.subset(wanted)
    found = smaller.count(corpus.tokens, smaller.lexicon(corpus))
    assert set(np.flatnonzero(wanted)) <= set(old_numbers)
    assert len(old_numbers) < 0.6 * len(wanted)
    np.testing.assert_array_equal(
        found.to_scipy(len(old_numbers)).toarray(), counts.to_scipy(len(wanted)).toarray()[:, old_numbers]
    )


def test_a_score_that_is_undefined_on_the_validation_rows_leaves_the_cost_unknown():
    texts, labels = topics()
    alike = [text for text, label in zip(texts, labels, strict=True) if label == labels[0]][:20]
    classifier = TextClassifier("fast", metric="auc", max_size="1MB")
    classifier.fit(texts, labels, valid=(alike, [labels[0]] * 20))
    assert classifier.results_["size_limit"]["change"] == {"difference": None, "interval": None}


@pytest.mark.parametrize(
    "layout", [[1], {"a": ["<f4", [10**10] * 2]}, {"a": ["<f4", [-1]]}, {"a": ["O", [1]]}]
)
def test_a_wrong_layout_is_damage(layout, tmp_path):
    arrays = packed(Saved({}, {"a": np.ones(4, np.float32)})).arrays
    with pytest.raises(InputError, match="damaged"), reading(tmp_path):
        unpacked(Saved({"packed": layout}, arrays))


def test_a_limit_too_small_for_the_classes_is_refused_before_training(monkeypatch):
    monkeypatch.delattr("textjury.experiment.line_up.LineUp.train")
    with pytest.raises(InputError, match="300 classes fits in 20 kB"):
        TextClassifier("fast", max_size="20kB").fit(*topics(1500, 300))


def test_training_is_kept_when_nothing_fits(tmp_path):
    data = write_csv(tmp_path / "data.csv", *topics(300))
    (tmp_path / "wide.toml").write_text("[mlp]\nepochs = 1\nunits = 200")
    options = ["train", data, "--models", "mlp", "--config", tmp_path / "wide.toml", "-o", tmp_path / "run"]
    assert "--resume" in textjury(*options, "--max-size", "10kB", expect=2).err
    assert "mlp ..." not in textjury(*options, "--max-size", "60kB", "--resume").err
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["size_limit"]["members_dropped"] == 5 - results["models"]["mlp"]["members"] > 0
    assert "true cost is higher" in (tmp_path / "run/report.html").read_text()
