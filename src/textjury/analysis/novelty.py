"""What is new in some texts: words that training never saw, and groups of unfamiliar texts."""

import math

import msgspec
import numpy as np

from textjury.run.sketch import Sketch
from textjury.text import Corpus
from textjury.text.vocabulary import Vocabulary

_MOST_WORDS, _MOST_GROUPS, _FEWEST_TEXTS, _SHOWN, _SHOWN_CHARACTERS = 20, 8, 3, 3, 200
_CHANCE = 0.01
_LEAST_LIFT = 5  # how much commoner than in training a group's word is
_LEAST_EVIDENCE = 12  # a log-likelihood ratio that chance seldom reaches


class NewWord(msgspec.Struct):
    word: str
    texts: int


class Example(msgspec.Struct):
    row: int
    text: str


class Group(msgspec.Struct):
    words: list[str]  # every text of the group holds the first
    texts: int
    examples: list[Example]


def new_words(corpus: Corpus, sketch: Sketch, trained_on: int) -> list[NewWord]:
    """The commonest first. A word that so many training texts could lack by chance is left out."""
    words, _, ids = _incidence(corpus)
    counts = np.bincount(ids, minlength=len(words))
    fewest = max(_FEWEST_TEXTS, math.log(_CHANCE) / math.log(len(corpus) / (len(corpus) + trained_on)))
    new = np.flatnonzero((counts >= fewest) & ~sketch.knows(words))
    new = new[np.argsort(-counts[new], kind="stable")[:_MOST_WORDS]]
    return [NewWord(words[word], int(counts[word])) for word in new]


def groups_of(corpus: Corpus, unfamiliar: np.ndarray, numbers: np.ndarray, sketch: Sketch) -> list[Group]:
    """Unfamiliar texts that share a keyword: in turn, the word whose frequency most exceeds training's."""
    words, rows, ids = _incidence(corpus.take(unfamiliar))
    usual, groups, left = sketch.frequencies(words), list[Group](), np.ones(len(ids), bool)

    def keywords(entries: np.ndarray) -> np.ndarray:
        counts = np.bincount(ids[entries], minlength=len(words))
        lift = counts / max(len(ids), 1) / usual
        found = np.flatnonzero((counts >= max(_FEWEST_TEXTS, len(unfamiliar) / 100)) & (lift >= _LEAST_LIFT))
        evidence = counts[found] * np.log(lift[found])
        return found[np.argsort(-evidence, kind="stable")[: np.sum(evidence >= _LEAST_EVIDENCE)]]

    while len(groups) < _MOST_GROUPS and len(best := keywords(left)):
        members = rows[left & (ids == best[0])]
        inside = np.isin(rows, members)
        shared, left = dict.fromkeys([best[0], *keywords(inside)]), left & ~inside
        examples = [
            Example(int(numbers[row]), corpus.texts[row].as_py()[:_SHOWN_CHARACTERS])
            for row in unfamiliar[members[:_SHOWN]].tolist()
        ]
        groups.append(Group([words[word] for word in shared][:_SHOWN], len(members), examples))
    return sorted(groups, key=lambda group: -group.texts)


def _incidence(corpus: Corpus) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Lower-case words without punctuation, and the row and the word of each pair that occurs."""
    vocabulary = Vocabulary.fit(corpus, punctuation=False)
    tokens, size = corpus.tokens.translate(vocabulary.look_up(corpus.lowered)), len(vocabulary)
    return vocabulary.words, *np.divmod(np.unique(tokens.row_of_each_id() * size + tokens.ids), size)
