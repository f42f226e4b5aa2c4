"""The graph's inputs, and the tokeniser files that fill them. Models share both wherever they can."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from textjury.onnx import tokenisers
from textjury.onnx.graph import Graph
from textjury.text import START, UNKNOWN, Vocabulary
from textjury.text.characters import is_punctuation
from textjury.text.subwords import Subwords
from textjury.text.tokenizer import Spec
from textjury.text.vocabulary import RESERVED


class Truncation(NamedTuple):
    """What the script does to a text on either side of the tokeniser. 0 means no limit."""

    most_tokens: int = 0
    opening_tokens: int = 0  # of too many, this many are kept from the start, and the rest from the end
    characters_an_end: int = 0
    prefix: str = ""


class Rows(NamedTuple):
    """Texts that lie end to end, as names in the graph."""

    ids: str
    offsets: str


class Inputs:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.characters_at_once = 2**15  # a batch's texts times its longest; costly models lower it
        self._makers: dict[Hashable, Callable[[], Spec]] = {}
        self._rows: dict[tuple[Hashable, Truncation], Rows] = {}
        self._words: dict[Hashable, dict[str, int]] = {}

    def add(self, key: Hashable, make: Callable[[], Spec], truncation: Truncation) -> Rows:
        """Inputs with the same `key` have the same tokeniser."""
        self._makers.setdefault(key, make)
        if (key, truncation) not in self._rows:
            suffix = f"_{len(self._rows) + 1}" if self._rows else ""
            self._rows[key, truncation] = Rows(*(self.graph.input(name + suffix) for name in Rows._fields))
        return self._rows[key, truncation]

    def words(self, vocabulary: Vocabulary | Subwords, truncation: Truncation) -> Rows:
        """What `vocabulary.encode` gives. Vocabularies of words are joined, and told apart in the graph."""
        if isinstance(vocabulary, Subwords):
            rows = self.add(vocabulary, lambda: tokenisers.of_pieces(vocabulary.pieces), truncation)
            return self.translated(rows, [*range(len(RESERVED), len(vocabulary)), UNKNOWN, START])
        kept = None if vocabulary.punctuation else frozenset(filter(is_punctuation, vocabulary.own_words))
        joined = self._words.setdefault(kept, {})
        places = [joined.setdefault(word, len(joined)) for word in vocabulary.words]
        own_ids = np.full(len(joined) + 1, UNKNOWN)  # the last stands for words that later models add
        own_ids[places] = range(len(places))
        rows = self.add(kept, lambda: tokenisers.of_words(joined, kept), truncation)
        return self.translated(rows._replace(ids=self.graph.Min(rows.ids, len(joined))), own_ids)

    def translated(self, rows: Rows, new_ids: Any) -> Rows:
        return rows._replace(
            ids=self.graph.to_int64(self.graph.Gather(np.asarray(new_ids, np.int32), rows.ids))
        )

    def files(self) -> tuple[dict[str, bytes], list[dict[str, Any]]]:
        """The tokenisers by name, and how the script should fill each pair of inputs."""
        names = {
            key: f"tokenizer_{place}.json" if place > 1 else "tokenizer.json"
            for place, key in enumerate(self._makers, 1)
        }
        return (
            {names[key]: msgspec.json.encode(make()) for key, make in self._makers.items()},
            [
                rows._asdict() | {"tokenizer": names[key]} | truncation._asdict()
                for (key, truncation), rows in self._rows.items()
            ],
        )
