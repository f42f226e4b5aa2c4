"""Text vectors from unlabelled texts alone, by latent semantic analysis."""

import numpy as np

from textjury.models.embeddings import unit
from textjury.text import START, Corpus
from textjury.text.features import Features
from textjury.text.weighting import weigh

_DIMENSIONS, _POWER_ITERATIONS = 128, 3
_TOKENS_A_COUNT = 600_000  # the least count of an n-gram grows by 1 for so many tokens


class Lsa:
    """A text's vector is the TF-IDF sum of its n-grams' vectors, each first made unit length.

    Plain LSA skips that step, and then common words drown the rarer ones that tell classes apart.
    """

    def __init__(self, corpus: Corpus, character_order: int) -> None:
        min_count = 2 + len(corpus.tokens.ids) // _TOKENS_A_COUNT
        self.features, counts = Features.fit(corpus, 2, character_order, min_count)
        width = len(self.features.ngrams)
        texts = np.bincount(counts.columns, minlength=width)
        self.idf = (np.log((1 + len(corpus)) / (1 + texts)) * (texts > 1)).astype(np.float32)
        self.idf[START] = 0
        x = weigh(counts, self.idf, self.features.kinds).to_scipy(width)
        # Randomised SVD of the centred matrix, by subspace iteration on the side of the texts.
        size = len(corpus), min(_DIMENSIONS, len(corpus) // 4)
        left = np.random.default_rng(0).standard_normal(size, np.float32)
        for _ in range(_POWER_ITERATIONS):
            left = x @ (x.T @ np.linalg.qr(left - left.mean(axis=0))[0])
        right = x.T @ np.linalg.qr(left - left.mean(axis=0))[0]
        squares, rotation = np.linalg.eigh(right.T @ right)
        self.ngram_vectors = unit(right @ (rotation * np.sqrt(squares.clip(0))))
        vectors = unit(x @ self.ngram_vectors)
        self.centre = vectors.mean(axis=0)
        self.own_vectors = unit(vectors - self.centre)

    def vectors(self, corpus: Corpus) -> np.ndarray:
        """(texts, dimensions) of unit length."""
        counts = self.features.count(corpus.tokens, self.features.lexicon(corpus))
        return unit(unit(weigh(counts, self.idf, self.features.kinds).dot(self.ngram_vectors)) - self.centre)
