import re
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from textjury.text import START, UNKNOWN, tokenise
from textjury.text.subwords import KINDS, Pieces, Subwords

each_kind = pytest.mark.parametrize("kind", KINDS)

STEMS = ["walk", "talk", "jump", "paint", "cook", "play", "print", "climb", "caf\u00e9"]
TEXTS = [f"{start}{stem}{end}, a lot" for stem in STEMS for start in ("", "re") for end in ("", "s", "ing")]


def pieces(subwords, text):
    return subwords.decode(subwords.encode(tokenise([text]))[0][1:])


def spelled(parts):
    return "".join(parts).replace("##", "").replace("\u2581", "")


@each_kind
def test_a_new_word_is_cut_into_a_few_known_pieces(kind):
    subwords = Subwords.fit(tokenise([text for text in TEXTS if "rewalking" not in text]), None, 90, kind)
    parts = pieces(subwords, "Rewalking")
    assert spelled(parts) == "rewalking"
    assert 2 <= len(parts) <= 4


@each_kind
def test_rows_keep_their_places_and_open_with_start(kind):
    subwords = Subwords.fit(tokenise(TEXTS), None, 70, kind)
    rows = subwords.encode(tokenise(["", "cooks, a lot", "\u0436", "z" * 100_000, "jump"]))
    assert [rows[row][0] for row in range(5)] == [START] * 5
    assert len(rows[0]) == 1
    assert spelled(subwords.decode(rows[1][1:])) == "cooks,alot"
    assert rows[2].tolist() == [START, UNKNOWN]
    assert UNKNOWN in rows[3]
    assert spelled(subwords.decode(rows[4][1:])) == "jump"
    assert len(subwords.encode(tokenise([""]))[0]) == 1


@each_kind
def test_equivalent_spellings_get_the_same_pieces(kind):
    subwords = Subwords.fit(tokenise(TEXTS), None, 70, kind)
    assert pieces(subwords, "CAFE\u0301 \uff57alk") == pieces(subwords, "caf\u00e9 walk")
    assert "<unknown>" not in pieces(subwords, "caf\u00e9 walk")


@pytest.mark.parametrize("size", [3, 12, 150])
@each_kind
def test_the_same_rows_give_the_same_pieces_among_many_ties(kind, size):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("abcdefghijklmnop"), 5)) for _ in range(400)]
    first = Subwords.fit(tokenise(texts), None, size, kind)
    assert len(first) == size
    for _ in range(3):
        others = tokenise(["zebra quiz zebra quiz", *random.permutation(texts).tolist()])
        again = Subwords.fit(others, np.arange(1, len(others)), size, kind)
        assert again.to_array().tobytes() == first.to_array().tobytes()


@each_kind
def test_saved_subwords_encode_alike(kind):
    corpus = tokenise([*TEXTS, "\u597d\u5403 ## \U0001f600"])
    subwords = Subwords.fit(corpus, None, 80, kind)
    loaded = Subwords.from_array(subwords.to_array())
    assert loaded.words == subwords.words
    assert loaded.encode(corpus).ids.tolist() == subwords.encode(corpus).ids.tolist()
    assert UNKNOWN not in loaded.encode(corpus).ids


def test_merges_take_the_commonest_pair_each_time():
    random = np.random.default_rng(1)
    counts = Counter("".join(random.choice(list("abc"), random.integers(1, 9))) for _ in range(300))
    learned, words = Pieces.learn(counts, 40, "bpe"), {word: " ".join(word) for word in counts}
    assert len(learned.merges) >= 37
    for left, right in learned.merges:
        uses = Counter()
        for word, spelled in words.items():
            for pair in pairwise(spelled.split()):
                uses[pair] += counts[word]
        assert uses[left, right] == max(uses.values())
        words = {word: re.sub(rf"\b{left} {right}\b", left + right, each) for word, each in words.items()}
