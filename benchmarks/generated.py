"""Generated corpora of any size, whose vocabulary keeps growing as real text's does."""

import re

import numpy as np
from harness import read_rows

_ROWS_AT_ONCE = 10_000


def _coined(random, count):
    """Made-up words from a long tail. n tokens hold about n ** 0.77 distinct ones, as by Heaps' law."""
    return [np.base_repr(rank * 7919 + 10**7, 36).lower() for rank in random.zipf(1.3, count).tolist()]


def recombined_reviews(rows, seed=0):
    """Batches of (texts, labels), about 1 kB a text: runs of 12 words from IMDB reviews of one label.

    After each run comes a coined word, so that neither the words nor the n-grams run out. Every fourth run
    is from the other label, which keeps the task from being trivial.
    """
    random, runs = np.random.default_rng(seed), {"neg": [], "pos": []}
    for part in ("train", "test"):
        for text, label in zip(*read_rows("imdb", part), strict=True):
            runs[label] += re.findall(r"(?:\S+ ){12}", text)
    size = min(map(len, runs.values()))
    pool = np.array([runs["neg"][:size], runs["pos"][:size]], object)
    for first in range(0, rows, _ROWS_AT_ONCE):
        labels = random.integers(2, size=min(_ROWS_AT_ONCE, rows - first))
        shape = (len(labels), 14)
        pieces = pool[labels[:, None] ^ (random.random(shape) < 0.25), random.integers(size, size=shape)]
        pieces += np.array(_coined(random, pieces.size), object).reshape(shape)
        yield list(map(" ".join, pieces)), np.array(["neg", "pos"])[labels].tolist()


def topics(rows, classes, words, seed=0):
    """Texts of about `words` words and their labels. A few of the words lean to the class."""
    random, common = np.random.default_rng(seed), 30_000
    spelling = np.array([np.base_repr(rank * 7919 + 1000, 36).lower() for rank in range(common)], object)
    own = np.random.default_rng(classes).integers(200, common, size=(classes, 40))
    labels = random.permutation(np.arange(rows) % classes)
    lengths = random.integers(words // 2 + 1, words * 3 // 2 + 1, size=rows)
    ranks = (common ** random.random(lengths.sum())).astype(int) - 1  # Zipf's law
    leaning = np.flatnonzero(random.random(len(ranks)) < min(max(0.2 - words / 1000, 3 / words), 0.5))
    ranks[leaning] = own[labels.repeat(lengths)[leaning], (40 ** random.random(len(leaning))).astype(int)]
    texts = [" ".join(text) for text in np.split(spelling[ranks], lengths.cumsum()[:-1])]
    return texts, [f"class{label}" for label in labels]
