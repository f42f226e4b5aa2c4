"""Each family's publishable form, and sample weights in the linear ones."""

from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pytest
from support import QUICK, topics

from textjury.data.dataset import Labels
from textjury.data.splits import Fold
from textjury.models import family
from textjury.models.base import Task
from textjury.models.linear import head, lasso_path, ngram_learner
from textjury.models.packing import unpacked
from textjury.models.rare import common_entries
from textjury.text import Ragged, tokenise
from textjury.text.counts import count_ids


@pytest.fixture(autouse=True)
def exact_solvers(monkeypatch):
    monkeypatch.setattr(head, "_TOLERANCE", 1e-5)
    monkeypatch.setattr(ngram_learner, "_NEGLIGIBLE", 0)
    monkeypatch.setattr(lasso_path, "LassoPath", partial(lasso_path.LassoPath, tolerance=1e-6))


def task_of(texts, labels, **options):
    classes, targets = np.unique(labels, return_inverse=True)
    rows = np.arange(len(texts))
    fold = Fold(rows[rows % 5 > 0], rows[::5])
    return Task(tokenise(texts), Labels(classes, targets), [fold], refit=False, **options)


def fitted(name, task, **changes):
    model = family(name).model
    settings = msgspec.structs.replace(model.defaults(name, task), **changes)
    return model, model.mark_rare(task, model.fit(task, settings)), msgspec.to_builtins(settings)


@pytest.mark.parametrize("seed", range(3))
def test_common_entries_are_those_of_three_groups(seed):
    random = np.random.default_rng(seed)
    held = [random.integers(60, size=random.integers(8)).tolist() for _ in range(80)]
    groups = np.where(random.random(80) < 0.3, 8 + np.arange(80), random.integers(4, size=80))
    rows, ragged = random.permutation(80)[:60], Ragged.from_lists(held)
    task = task_of(*topics(80), duplicates=groups)
    expected = [len({groups[row] for row in rows if entry in held[row]}) >= 3 for entry in range(60)]
    assert 10 < sum(expected) < 50
    assert (
        common_entries(task, count_ids(ragged.ids[None], ragged.offsets, 60), 60, rows).tolist() == expected
    )


@pytest.mark.parametrize(
    ("name", "changes", "room"),
    [
        ("lasso", {}, None),
        ("ngram", {}, None),
        ("ngram", {}, 6_000),
        ("ngram", {"character_order": 0}, None),
        ("gru", QUICK | {"embedding": 16, "units": 8}, 6_000),
        *(("gru", QUICK | {"tokeniser": each}, None) for each in ("words", "bpe", "wordpiece", "unigram")),
    ],
)
def test_recorded_logits_are_those_of_the_published_model(name, changes, room):
    texts, labels = topics(200, 3, noise=0.5)
    words = ["".join(each) for each in np.random.default_rng(0).choice(list("qzjkvwy"), (70, 5))]
    # Words of two or three texts of one class each.
    task = task_of([f"{text} {words[row % 69]}" for row, text in enumerate(texts)], labels)
    model, fit, settings = fitted(name, task, **changes)
    fit = model.shrinker(task, fit, settings)(room) if room else fit
    saved, valid = unpacked(fit.saved), task.corpus.take(task.valid_rows)
    public = model.without_rare(saved)
    published = model(public).logits(valid)
    assert np.abs(published - model(saved).logits(valid)).max() > 0.05
    both = model(saved).logits_and_public(saved, valid)
    np.testing.assert_allclose(both, [model(saved).logits(valid), published], atol=1e-5)
    np.testing.assert_allclose(fit.public_logits, published, atol=2e-3)  # ngram saves half precision
    np.testing.assert_array_equal(model(model.without_rare(public)).logits(valid), published)


@pytest.mark.parametrize(("name", "changes"), [("lasso", {"penalties": 8}), ("ngram", {"penalty": 1.5})])
def test_sample_weights_act_as_repeated_rows(name, changes):
    texts, labels = topics(150, 3, noise=0.4)
    plain = task_of(texts, labels)
    train, valid = plain.folds[0]
    weights = np.where(plain.labels.targets == 0, 3, np.arange(150) // 3 % 3)
    rows = np.concatenate([valid, train.repeat(weights[train])])
    repeated = task_of([texts[row] for row in rows], [labels[row] for row in rows])
    repeated = replace(repeated, folds=[Fold(np.arange(len(valid), len(rows)), np.arange(len(valid)))])
    unweighted, weighted, expected = (
        fitted(name, task, **changes)[1].valid_logits
        for task in (plain, replace(plain, weights=weights.astype(np.float32)), repeated)
    )
    assert np.abs(unweighted - expected).max() > 0.4
    np.testing.assert_allclose(weighted, expected, atol=2e-3)


def test_a_light_row_s_words_still_reach_min_count():
    task = task_of(*topics(60), weights=np.full(60, 0.01, np.float32))
    task = replace(task, corpus=tokenise([f"only{row}" for row in range(60)]))
    _, fit, _ = fitted("ngram", task, character_order=0)
    assert np.count_nonzero(fit.saved.arrays["feature_weights"]) >= len(task.folds[0].train)
