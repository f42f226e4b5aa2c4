import sys
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
import regex

from textjury.data.read import read_dataset
from textjury.frames import as_texts
from textjury.kernels.threads import limit_threads
from textjury.text import PADDING, START, UNKNOWN, Ragged, Vocabulary, tokenise
from textjury.text.characters import normalise
from textjury.text.tokens import normal_bytes, normalised, text_buffers

UNSPACED = r"\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u312f\u31f0-\u31ff"
UNSPACED += r"\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
LETTER = rf"[[\p{{L}}\p{{N}}'--[{UNSPACED}]]\p{{M}}]"
ORACLE = regex.compile(rf"{LETTER}+|[^\p{{Z}}\p{{Cc}}\p{{Cf}}]\p{{M}}*", regex.VERSION1)


def tokens(*texts):
    corpus = tokenise(list(texts))
    return [corpus[row] for row in range(len(corpus))]


def random_texts(seed, rows):
    random = np.random.default_rng(seed)
    assigned = [
        c
        for c in map(chr, random.integers(sys.maxunicode // 8, size=1500))
        if unicodedata.category(c) not in ("Cn", "Cs")
    ]
    common = list("abcdeABC019    ''.,!<\n\t\0’é\u0301\u200d\ufe0f\u00a0ﬁＡ中文ก้😀ᄀ\u1161")
    return [
        "".join(random.choice(common if random.random() < 0.7 else common + assigned, random.integers(40)))
        for _ in range(rows)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_tokens_match_a_regular_expression(seed):
    texts = [str(text) for text in random_texts(seed, 400)]
    assert tokens(*texts) == [ORACLE.findall(normalise(text)) for text in texts]


@pytest.mark.parametrize("threads", [1, 3])
def test_many_distinct_words_survive_threads_and_a_growing_table(threads):
    texts = [" ".join(f"w{i * 500 + j} averyverylongword{j}" for j in range(500)) for i in range(150)]
    with limit_threads(threads):
        corpus = tokenise(texts)
    assert [" ".join(corpus[row]) for row in range(150)] == texts
    assert len(corpus.words) == len(set(corpus.words)) == 75_500


def test_a_slice_of_an_arrow_array_reads_its_own_rows():
    corpus = tokenise(pa.array(["no", "it’s", "", "yes", "no"], pa.large_string())[1:4])
    assert [corpus[row] for row in range(3)] == [["it's"], [], ["yes"]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It's 10/10<br />", ["It's", "10", "/", "10", "<", "br", "/", ">"]),
        ("1 2", ["1", "2"]),
        ("😀😀👍", ["😀", "😀", "👍"]),
        ("很好吃iPhone", ["很", "好", "吃", "iPhone"]),
        ("おいしい", ["お", "い", "し", "い"]),
        ("น้ำดี", ["น้ํ", "า", "ดี"]),
        ("यह किताब अच्छी", ["यह", "किताब", "अच्छी"]),
        ("كِتَاب جيد", ["كِتَاب", "جيد"]),
        ("a\nb\tc\0d", ["a", "b", "c", "d"]),
        ("", []),
    ],
)
def test_scripts_get_sensible_tokens(text, expected):
    assert tokens(text) == [expected]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("café", "cafe\u0301"),
        ("don't", "don’t"),
        ("ABC 12", "ＡＢＣ　１２"),
        ("❤", "❤\ufe0f"),
        ("한", "\u1112\u1161\u11ab"),
    ],
)
def test_equivalent_spellings_give_the_same_tokens(one, other):
    assert tokens(one) == tokens(other)


def test_ids_follow_frequency_after_the_reserved_ones():
    vocabulary = Vocabulary.fit(tokenise(["The cat, the dog", "the Dog, a bird"]), size=6, punctuation=False)
    assert vocabulary.words[3:] == ["the", "dog", "a"]
    ids = vocabulary.encode(tokenise(["THE dog, barks", ""]))
    assert [ids[0].tolist(), ids[1].tolist()] == [[START, 3, 4, UNKNOWN], [START]]
    assert vocabulary.decode([PADDING, *ids[0]]) == ["<start>", "the", "dog", "<unknown>"]


def test_a_vocabulary_learns_from_its_rows_alone_and_keeps_emoji():
    corpus = tokenise(["seen 😀 !", "hidden"])
    assert Vocabulary.fit(corpus, np.array([0]), punctuation=False).words[3:] == ["seen", "😀"]


@pytest.mark.parametrize(
    ("padding", "truncation", "expected"),
    [
        ("front", "front", [[0, 4, 8], [3, 5, 7]]),
        ("back", "back", [[4, 8, 0], [1, 2, 3]]),
        ("front", "back", [[0, 4, 8], [1, 2, 3]]),
    ],
)
def test_padding_and_truncation_work_at_either_end(padding, truncation, expected):
    assert Ragged.from_lists([[4, 8], [1, 2, 3, 5, 7]]).pad(3, padding, truncation).tolist() == expected


def test_imdb_has_its_published_lengths(shared_data):
    corpus = tokenise(read_dataset(shared_data / "imdb" / "train.csv.gz").texts)
    lengths = Vocabulary([], punctuation=False).encode(corpus).lengths
    assert np.median(lengths) == 178
    assert round(lengths.mean()) == 239
    assert (lengths > 200).mean() == pytest.approx(0.427, abs=0.001)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\uff9e\u0301", "\u0f73"])
def test_an_endless_pile_of_marks_is_one_token(marks):
    """Normalised whole, it would take hours."""
    first, pile, last = tokenise([f"Before q{marks * 500_000} after"])[0]
    assert (first, pile[0], last) == ("Before", "q", "after")
    assert len(pile) == 1_000_001


@pytest.mark.parametrize("seed", range(3))
def test_any_characters_reach_the_normal_form_alone_and_in_bulk(seed):
    random = np.random.default_rng(seed)
    blocks = [(0x20, 0x370), (0x1100, 0x1200), (0x2000, 0x2190), (0x3000, 0x3200), (0xFE00, 0xFFF0)]
    points = np.concatenate([np.arange(*block) for block in [*blocks, (0x1D400, 0x1D440)]])
    texts = ["".join(map(chr, random.choice(points, random.integers(6)))) for _ in range(2_000)]
    expected = [normalise(text).encode() for text in texts]
    assert [normal_bytes(text).tobytes() for text in texts[:1_000]] == expected[:1_000]
    data, offsets = normalised(*text_buffers(as_texts(texts)))
    assert [piece.tobytes() for piece in np.split(data, offsets[1:-1])] == expected
