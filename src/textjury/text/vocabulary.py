"""Lower-case words to ids and back."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np

from textjury.text.characters import is_punctuation
from textjury.text.ragged import Ragged
from textjury.text.tokens import Corpus

PADDING, START, UNKNOWN = range(3)
RESERVED = ("<pad>", "<start>", "<unknown>")  # no token is spelled like these: "<" stands alone


class Vocabulary:
    """Ids 0 to 2 are reserved. Words follow, the most frequent first."""

    def __init__(self, words: Sequence[str], punctuation: bool = True) -> None:
        self.words = [*RESERVED, *words]
        self.punctuation = punctuation
        self._ids = dict(zip(self.words, range(len(self.words)), strict=True))

    @classmethod
    def fit(
        cls,
        corpus: Corpus,
        rows: np.ndarray | None = None,
        size: int | None = None,
        min_count: int = 1,
        punctuation: bool = True,
    ) -> Vocabulary:
        """Learn from the given rows alone. `size` counts the reserved ids; ties go alphabetically."""
        tokens = corpus.tokens if rows is None else corpus.tokens.take(rows)
        counts: defaultdict[str, int] = defaultdict(int)
        for word, count in zip(corpus.lowered, tokens.counts(len(corpus.words)).tolist(), strict=True):
            counts[word] += count
        words = sorted(word for word, count in counts.items() if count and count >= min_count)
        if not punctuation:
            words = [word for word in words if not is_punctuation(word)]
        words.sort(key=counts.__getitem__, reverse=True)
        return cls(words if size is None else words[: max(size - len(RESERVED), 0)], punctuation)

    def __len__(self) -> int:
        return len(self.words)

    @property
    def own_words(self) -> list[str]:
        return self.words[len(RESERVED) :]

    def look_up(self, words: Sequence[str], unknown: int = UNKNOWN) -> np.ndarray:
        """Each lower-case word's id: `unknown` if it is out of vocabulary, and -1 for ignored punctuation."""
        ids = np.fromiter(map(self._ids.get, words, repeat(unknown)), np.int32, len(words))
        if not self.punctuation:
            ids[[i for i in np.flatnonzero(ids == unknown).tolist() if is_punctuation(words[i])]] = -1
        return ids

    def encode(self, corpus: Corpus) -> Ragged:
        """Each text's ids, opened by START, so that no row is empty."""
        return corpus.tokens.translate(self.look_up(corpus.lowered), prefix=START)

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[position] for position in ids if position != PADDING]

    def subset(self, wanted: np.ndarray) -> tuple[Vocabulary, np.ndarray]:
        """Those of `own_words` that a mask wants, and their positions among them."""
        kept, words = np.flatnonzero(wanted), self.own_words
        return Vocabulary([words[place] for place in kept.tolist()], self.punctuation), kept

    def to_array(self) -> np.ndarray:
        return np.frombuffer(" ".join(self.own_words).encode(), np.uint8)

    @classmethod
    def from_array(cls, array: np.ndarray, punctuation: bool = True) -> Vocabulary:
        return cls(array.tobytes().decode().split(" ") if len(array) else [], punctuation)
