"""The fused scorer against the steps that training takes, and the solver for many classes."""

import numpy as np
import pytest

from textjury import TextClassifier
from textjury.models.linear.ngram import Ngram
from textjury.models.linear.svm import Svm
from textjury.text import ngrams, tokenise
from textjury.text.counts import SparseRows
from textjury.text.weighting import weigh

# Letters whose lower case depends on context, marks, an unspaced script, and forms that normalising changes.
LETTERS = list("abAB \u03a3\u03a3\u03c3\u0391\u0130I'1.\u0301\u02b0\u4e2d\ufb01\u2019\u00c9\n\U0001f600")


def texts(count, seed):
    random = np.random.default_rng(seed)
    return ["".join(random.choice(LETTERS, random.integers(1, 40))) + "a" for _ in range(count)]


@pytest.mark.parametrize(("classes", "character_order"), [(2, 5), (2, 0), (3, 4), (8, 0), (20, 3)])
def test_scores_equal_the_product_of_weighted_counts(classes, character_order):
    train, config = texts(200, 0), {"ngram": {"character_order": character_order, "word_order": 3}}
    fitted = TextClassifier("fast", config=config).fit(train, np.arange(200) % classes)
    model = Ngram(fitted._predictor.saved["ngram"])
    asked = ["", " ", "\ud800", "ab " * 2_000, "." * 2_000, "\ufdfa" * 600, *train[:50], *texts(300, 1)]
    corpus, features = tokenise(asked), model.features
    x = weigh(features.count(corpus.tokens, features.lexicon(corpus)), model.feature_weights, features.kinds)
    expected = x.dot(model.weights.to_scipy(len(model.biases)).toarray()) + model.biases
    assert expected.std(axis=0).min() > 0.01
    np.testing.assert_allclose(model.text_logits(asked), expected, atol=1e-5)
    alone = np.concatenate([model.text_logits([text]) for text in asked])
    np.testing.assert_array_equal(alone, model.logits(corpus))
    decided = fitted._predictor.candidate.decision.apply(fitted.predict_proba(asked))
    np.testing.assert_array_equal(fitted.predict(asked), decided)


def test_slack_makes_weights_sparse_and_barely_moves_decisions():
    random = np.random.default_rng(0)
    labels, columns = np.arange(4_000) % 200, random.integers(600, 20_000, (4_000, 8), np.int32)
    columns[:, :3] = 3 * labels[:, None] + np.arange(3)
    columns[:, 0] = np.roll(columns[:, 0], 1)  # shared with another class, which makes hard negatives
    columns[::2, 0] += 3
    x = SparseRows(np.arange(4_001) * 8, columns.ravel(), np.full(columns.size, 8**-0.5, np.float32))
    indicators, train, rest = labels[:, None] == np.arange(16), np.arange(3_000), np.arange(3_000, 4_000)
    exact, sparse = (Svm(x, 20_000, indicators, train, seed=0, slack=slack) for slack in (0.0, 0.05))
    for svm in (exact, sparse):
        svm.solve(0.5, tolerance=0.01)
    assert exact.decisions(rest)[indicators[rest]].min() > -0.2
    np.testing.assert_allclose(sparse.decisions(rest), exact.decisions(rest), atol=0.15)
    features, outputs, values = sparse.sparse_weights(0.0)
    np.testing.assert_array_equal(sparse.weights[features, outputs], values)
    assert len(values) == np.count_nonzero(sparse.weights) < 0.5 * np.count_nonzero(exact.weights)


def test_sharding_the_dictionary_changes_no_ngram(monkeypatch):
    ids = np.random.default_rng(0).integers(-1, 30, 5_000, np.int32)
    ids[0], found = 0, []
    monkeypatch.setattr(ngrams, "_PLACES_AT_ONCE", 100)
    for threshold in (10**9, 0):
        monkeypatch.setattr(ngrams, "_SHARDED_FROM", threshold)
        dictionary, grams = ngrams.Ngrams.fit(ids, 30, np.array([[1, 30]] * 2), 2, np.empty(0, np.int64))
        np.testing.assert_array_equal(grams, dictionary.find(ids, 3))
        found.append((len(dictionary), np.where(grams < 0, 0, np.bincount(grams[grams >= 0])[grams])))
    assert found[0][0] == found[1][0] > 1_000
    np.testing.assert_array_equal(found[0][1], found[1][1])


def test_hundreds_of_tags_are_all_learned_when_a_sample_chooses_the_penalty():
    tags = np.random.default_rng(0).integers(240, size=(4_400, 2))
    written = [f"about t{first}x and t{second}x" for first, second in tags]
    labels = [sorted(set(row)) for row in tags.tolist()]
    fitted = TextClassifier("fast").fit(written[:4_200], labels[:4_200])
    assert fitted.score(written[4_200:], labels[4_200:]) > 0.95
