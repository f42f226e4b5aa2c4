"""Initial values for an embedding: the training text's own statistics, or a file of word vectors."""

import numpy as np

from textjury.io.vectors import WordVectors
from textjury.kernels.jit import kernel
from textjury.text import START, Ragged, Vocabulary

_WINDOW = 3  # words on each side
_MAX_WORDS, _MAX_CONTEXTS = 20_000, 1_500
_MIN_COUNT = 3
_MAX_TOKENS = 10_000_000
_MAX_EXTRA_FLOATS = 2_000_000  # spent on words that only the vectors file knows


def ppmi_svd(texts: Ragged, words: int, width: int, random: np.random.Generator) -> np.ndarray:
    """(words, width) with entries of about unit size: an SVD of words' positive PMI with their neighbours.

    Words used alike start close cooccurrences, so what is learned about one carries over to the others.
    """
    counts = texts.counts(words)
    ranked = np.argsort(-counts, kind="stable")[: min(_MAX_WORDS, int((counts >= _MIN_COUNT).sum()))]
    rank = np.full(words, len(ranked), np.int32)
    rank[ranked] = np.arange(len(ranked))
    vectors = np.zeros((words, width), np.float32)
    if len(ranked) <= width:
        return vectors
    pmi = np.zeros((len(ranked), min(len(ranked), _MAX_CONTEXTS)), np.float32)  # counts, at first
    _count_neighbours(texts.ids[:_MAX_TOKENS], rank, pmi)
    contexts = (pmi.sum(axis=0) + 1) ** 0.75  # flattened, or rare neighbours would dominate
    pmi *= 1 / (pmi.sum(axis=1, keepdims=True) + 1)
    pmi *= contexts.sum() / contexts
    np.log(np.maximum(pmi, 1, out=pmi), out=pmi)
    pmi *= 1 / (np.sqrt(np.vecdot(pmi, pmi))[:, None] + 1e-6)
    pmi -= pmi.mean(axis=0)
    basis = random.standard_normal((pmi.shape[1], min(width, _MAX_CONTEXTS)), np.float32)
    for _ in range(3):  # randomised SVD, by power iteration
        basis = np.linalg.qr(pmi.T @ (pmi @ basis))[0]
    reduced = pmi @ basis
    squares, rotation = np.linalg.eigh(reduced.T @ reduced)  # of the singular values
    reduced = reduced @ rotation / (np.abs(squares) + 1e-6) ** 0.25  # U S ** 0.5
    vectors[ranked, : len(squares)] = unit(reduced) * width**0.5
    return vectors


def unit(vectors: np.ndarray) -> np.ndarray:
    """L2-normalise the last axis."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-12))


@kernel
def _count_neighbours(ids: np.ndarray, rank: np.ndarray, cooccurrences: np.ndarray) -> None:
    words, contexts = cooccurrences.shape
    opened = 0
    for place in range(len(ids)):
        opened = place if ids[place] == START else opened
        word = rank[ids[place]]
        for earlier in ids[max(place - _WINDOW, opened) : place]:
            other = rank[earlier]
            if word < words and other < contexts:
                cooccurrences[word, other] += 1
            if other < words and word < contexts:
                cooccurrences[other, word] += 1


def extra_words(width: int) -> int:
    return _MAX_EXTRA_FLOATS // width


def extend_vocabulary(vocabulary: Vocabulary, given: WordVectors, size: int) -> Vocabulary:
    """With the file's commonest words too, so that words which training never saw still mean something."""
    own = vocabulary.own_words
    seen = set(own)
    # Later words were read only because some text has them, perhaps a held-out one.
    commonest = given.words[: extra_words(given.values.shape[1])]
    added = [word for word in commonest if word not in seen]
    room = max(size - len(vocabulary), 0)
    return Vocabulary([*own, *added[:room]], vocabulary.punctuation)


def from_file(vocabulary: Vocabulary, given: WordVectors, width: int) -> np.ndarray:
    """(words, width) with entries of about unit size, and zeros for words that the file lacks."""
    values = given.values / (np.sqrt(np.mean(given.values**2, axis=1, keepdims=True)) + 1e-9)
    row_of = {word: row for row, word in enumerate(given.words)}
    padded = np.pad(values, ((0, 1), (0, width - values.shape[1])))  # the last row is zeros
    return padded[[row_of.get(word, -1) for word in vocabulary.words]]
