from collections import Counter

import numpy as np
import pytest

from textjury.text import tokenise
from textjury.text.features import Features
from textjury.text.weighting import feature_weights, weigh


def plain_ngrams(words, word_order, character_order):
    sequences = [(["<start>", *words], word_order)]
    if character_order:
        sequences += [
            (["<start>", *(f"c:{letter}" for letter in word + " ")], character_order) for word in words
        ]
    grams = Counter(
        tuple(symbols[i : i + n])
        for symbols, order in sequences
        for n in range(1, order + 1)
        for i in range(len(symbols) - n + 1)
    )
    grams["<start>",] = 1  # a word's own start is no feature
    return grams


def spelled_rows(features, counts):
    symbols = features.symbols
    names = [(word,) for word in symbols.vocabulary.words] + [
        (f"c:{chr(point)}",) for point in symbols.alphabet
    ]
    for prefix, last in features.ngrams.pairs:
        names.append(names[prefix] + names[last])
    rows = counts.to_scipy(len(names)).toarray()
    return [{names[column]: row[column] for column in row.nonzero()[0]} for row in rows]


def random_texts(seed, rows=120):
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("abcé"), random.integers(1, 6))) for _ in range(60)]
    return [" ".join(random.choice(words, random.integers(0, 25))) for _ in range(rows)]


@pytest.mark.parametrize(
    ("word_order", "character_order", "min_count"), [(1, 0, 1), (3, 0, 1), (3, 0, 2), (2, 5, 1), (4, 2, 3)]
)
def test_counts_match_a_plain_count(word_order, character_order, min_count):
    texts = random_texts(word_order)
    corpus = tokenise(texts)
    features, counts = Features.fit(corpus, word_order, character_order, min_count)
    plain = [plain_ngrams(text.split(), word_order, character_order) for text in texts]
    overall = sum(plain, Counter())
    expected = [{gram: count for gram, count in row.items() if overall[gram] >= min_count} for row in plain]
    assert spelled_rows(features, counts) == expected

    assert spelled_rows(features, features.count(corpus.tokens, features.lexicon(corpus))) == expected


@pytest.mark.parametrize("classes", [2, 5])
def test_weights_and_weighted_rows_match_their_formulas(classes):
    features, counts = Features.fit(tokenise(random_texts(0)), 2, 3, 1)
    width = len(features.ngrams)
    dense = counts.to_scipy(width).toarray().astype(float)
    members = [np.arange(first, 90, classes) for first in range(classes)]  # the last 30 rows teach nothing
    weights = feature_weights(counts, width, members, min_count=2, smoothing=2.0, supervision=1.0, rarity=0.5)

    in_class = np.array([(dense[rows] > 0).sum(axis=0) for rows in members])
    texts = in_class.sum(axis=0) * (in_class.sum(axis=0) >= 2)
    overall = in_class[:, texts > 0].sum(axis=1, keepdims=True) / texts.sum()
    given = (in_class + 2 * overall) / (texts + 2)
    divergence = (given * np.log(given / overall)).sum(axis=0) * (texts > 0)
    np.testing.assert_allclose(weights**2, divergence * (1 + np.log(91 / (1 + texts))), atol=1e-5)

    expected = np.where(dense > 0, 1 + np.log(np.maximum(dense, 1)), 0) * weights
    for kind in (0, 1):
        block = expected[:, features.kinds == kind]
        expected[:, features.kinds == kind] = block / np.sqrt(
            2 * (block**2).sum(axis=1, keepdims=True) + 1e-12
        )
    np.testing.assert_allclose(
        weigh(counts, weights, features.kinds).to_scipy(width).toarray(), expected, atol=1e-5
    )


def test_only_the_weakest_character_ngrams_are_dropped():
    features, counts = Features.fit(tokenise(random_texts(0)), 2, 3, 1)
    width, characters = len(features.ngrams), features.kinds == 1
    how = counts, width, [np.arange(first, 120, 3) for first in range(3)], 1, 2.0, 1.0, 0.35
    whole, pruned = feature_weights(*how), feature_weights(*how, kinds=features.kinds)
    dropped, energy = pruned != whole, np.bincount(counts.columns, minlength=width) * whole**2
    assert characters[dropped].all()
    assert not pruned[dropped].any()
    assert whole[dropped].max() < whole[characters & (pruned > 0)].min()
    assert 0.01 < energy[dropped].sum() / energy[characters].sum() <= 0.02
    assert len(weigh(counts, pruned, features.kinds).columns) == np.count_nonzero(pruned[counts.columns])
