"""Scores from batches equal those from all the probabilities at once."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import save_run

from textjury import TextClassifier
from textjury.analysis import batchwise
from textjury.analysis.against import compare
from textjury.data.memory import as_dataset

CLASSES = 100


def rows(count, multilabel, seed, classes=CLASSES):
    """Texts of two words repeat under other labels, so probabilities tie."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    words = np.where(random.random((count, 2)) < 0.7, labels[:, None], random.integers(20, size=(count, 2)))
    texts = [f"w{first} w{second} {'x' * seed}x" for first, second in words]
    return texts, [sorted({f"c{each}", f"c{each // 7}"}) if multilabel else f"c{each}" for each in labels]


@pytest.fixture(scope="module", params=[False, True], ids=["one label", "several"])
def fitted(request):
    classifier = TextClassifier("fast", abstain_below=0.3).fit(*rows(400, request.param, 0))
    vars(classifier.run_)["batch_rows"] = 100
    return classifier


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [CLASSES - 20, CLASSES + 3])
def test_batches_give_the_same_scores(fitted, monkeypatch, weighted, classes):
    texts, labels = rows(750, fitted.run_.multilabel, 1, classes)
    weights = np.random.default_rng(0).exponential(size=750) if weighted else None
    by = ["a", "b", "c"] * 250
    whole = fitted.evaluate(texts, labels, weights, by=by)
    monkeypatch.setattr(batchwise, "_MOST_CELLS", 0)
    batched = fitted.evaluate(texts, labels, weights, by=by)
    assert list(batched) == list(whole)
    assert batched.pop("by") == whole.pop("by")
    assert batched == pytest.approx(whole, rel=1e-9)
    assert 0.6 < whole["auc"] < 1
    assert fitted.score(texts, labels, weights) == pytest.approx(whole["accuracy"])


@pytest.mark.parametrize("metric", ["macro_f1", "log_loss"])
def test_runs_are_compared_alike_in_batches(fitted, monkeypatch, tmp_path, metric):
    save_run(fitted.run_, tmp_path / "run")
    dataset = as_dataset(*rows(300, fitted.run_.multilabel, 1))
    dataset = replace(dataset, slices=np.array(["a", "b"] * 150, object))
    whole = compare(fitted.run_, dataset, tmp_path / "run", metric)
    monkeypatch.setattr(batchwise, "_MOST_CELLS", 0)
    batched = compare(fitted.run_, dataset, tmp_path / "run", metric)
    assert batched[0].slices(metric) == whole[0].slices(metric)
    assert batched[1].interval == whole[1].interval
    assert batched[1].scores == pytest.approx(whole[1].scores, rel=1e-9)


def test_batches_take_less_than_half_the_memory(fitted, monkeypatch):
    texts, labels = rows(10_000, fitted.run_.multilabel, 1)

    def peak():
        tracemalloc.start()
        try:
            fitted.evaluate(texts, labels)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    fitted.evaluate(texts[:300], labels[:300])  # loads kernels
    whole = peak()
    monkeypatch.setattr(batchwise, "_MOST_CELLS", 0)
    assert peak() < whole / 2
