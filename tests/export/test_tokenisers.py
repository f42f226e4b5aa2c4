"""The tokeniser files against textjury's own tokenisers."""

import sys
import unicodedata

import numpy as np
import pytest

from textjury.onnx import tokenisers
from textjury.text import START, UNKNOWN, Vocabulary, tokenise
from textjury.text.characters import normalise
from textjury.text.subwords import KINDS, Subwords
from textjury.text.tokenizer import load_tokenizer, token_ids

TRICKY = [*"abcAB019   ''.,!$+<#\n\t\0’´ʼŉéΣΣΣΑαςİIıẞǅᵃ\u0345\u0301\u0308\u0323\u200d\ufe0f\u00ad\u00a0"]
TRICKY += [*"ﬁＡ…中ก้😀🅐▁▁ᄀ\u1161ｶﾞ㋿\U0001fbf7\ua7cb\U0001fae9", "<start>", "<unknown>"]


def random_texts(seed, rows=1500):
    random = np.random.default_rng(seed)
    # Marks of late Unicode versions are left out: `tokenizers` does not reorder them among other marks.
    others = [chr(code) for code in random.integers(0x20000, size=400)]
    others = [
        each for each in others if unicodedata.category(each) != "Cs" and not unicodedata.combining(each)
    ]
    pools = [TRICKY, TRICKY, TRICKY + others, list("ΣΑa'.\u0301\u0345 ᵃ🅐")]
    return [
        "".join(pool[at] for at in random.integers(len(pool), size=random.integers(25)))
        for pool in pools * (rows // len(pools))
    ]


def encoded(tokenizer, texts):
    return token_ids(load_tokenizer(tokenizer), texts)


def rows_of(ragged):
    return [ragged[row].tolist() for row in range(len(ragged))]


def of_words(vocabulary, kept=None):
    return tokenisers.of_words({word: place for place, word in enumerate(vocabulary.words)}, kept)


def learned(texts, **options):
    """A vocabulary of nearly every token, so that a wrong token cannot hide as unknown."""
    words = Vocabulary.fit(tokenise(texts[:-100]), **options).own_words
    # Letters that this Python does not know, but `tokenizers` might change, are always unknown there.
    steps = {"type": "Sequence", "normalizers": [*tokenisers.normalising(), *tokenisers.lowering(True)]}
    after = tokenisers.normalised(steps, " ".join(words)).split(" ")
    kept = [word for word, seen in zip(words, after, strict=True) if "\U0010ffff" not in seen]
    assert len(kept) > 0.95 * len(words)
    return Vocabulary(kept, **options)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("punctuation", [True, False])
def test_words(seed, punctuation):
    texts = random_texts(seed)
    vocabulary = learned(texts, punctuation=punctuation)
    tokenizer = of_words(vocabulary, None if punctuation else frozenset())
    assert encoded(tokenizer, texts) == rows_of(vocabulary.encode(tokenise(texts)))


def test_every_character_between_letters_and_before_a_sigma():
    codes = [code for code in range(0x20000) if unicodedata.category(chr(code)) not in ("Cs", "Co")]
    codes = [code for code in codes if code % 16 == 0 or unicodedata.name(chr(code), "")[:3] not in "CJK HAN"]
    codes += [0x2F800, 0x30000, 0xE0001, 0xE0100, 0xF0000, sys.maxunicode - 1]
    texts = [" ".join(f"A{chr(code)}Σ" for code in part) for part in np.array_split(codes, 400)] + [""] * 100
    vocabulary = learned(texts)
    assert encoded(of_words(vocabulary), texts) == rows_of(vocabulary.encode(tokenise(texts)))


def test_punctuation_that_word_vectors_brought_is_kept():
    vocabulary, texts = Vocabulary(["a", "!"], punctuation=False), ["a, a! b?"]
    expected = [[START, 3, 3, 4, UNKNOWN]]
    assert rows_of(vocabulary.encode(tokenise(texts))) == expected
    assert encoded(of_words(vocabulary, frozenset("!")), texts) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_subwords(kind):
    texts = [text.replace("\ua7cb", "") for text in random_texts(3)] + ["ab" * 70]
    subwords = Subwords.fit(tokenise(texts[:400:4]), size=300, kind=kind)
    own_ids = [*range(3, len(subwords)), UNKNOWN, START]
    found = [[own_ids[each] for each in row] for row in encoded(tokenisers.of_pieces(subwords.pieces), texts)]
    assert found == rows_of(subwords.encode(tokenise(texts)))


def test_characters():
    corpus, alphabet = tokenise(texts := random_texts(4)), sorted(set(" ab'.σςi\u0307中▁<"))
    spelled = ["".join(f" {word.lower()}" for word in corpus[row]) + " " for row in range(len(texts))]
    expected = [[alphabet.index(c) if c in alphabet else len(alphabet) for c in text] for text in spelled]
    assert encoded(tokenisers.of_characters(alphabet), texts) == expected


def test_the_cleaning_before_a_pretrained_tokeniser():
    texts = [text.replace("\ua7cb", "") for text in random_texts(5) if set(text) <= set("".join(TRICKY))]
    cleaner = tokenisers.of_encoder("{}", lower_case=True)["normalizer"]
    expected = [normalise(text.lower()).replace("\0", " ") for text in texts]
    assert tokenisers.normalised(cleaner, "|".join(texts)).split("|") == expected
