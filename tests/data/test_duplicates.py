import numpy as np
import pytest

from textjury.data.duplicates import duplicate_groups, for_matching, matching
from textjury.frames import as_texts
from textjury.kernels.threads import limit_threads
from textjury.text.fingerprints import fingerprint


def groups(texts):
    return duplicate_groups(fingerprint(as_texts(texts))).tolist()


def seen(texts, among):
    return matching(fingerprint(as_texts(texts)), for_matching(fingerprint(as_texts(among))))


def generated(rows, words, seed=0):
    return [
        " ".join(f"word{i}" for i in row)
        for row in np.random.default_rng(seed).integers(5000, size=(rows, words))
    ]


@pytest.mark.parametrize(
    "variants",
    [
        ["Don't pay, it's late!", "dont pay its late", "DON’T  PAY - IT’S LATE", "don ' t pay it'slate\n"],
        [
            "my card",
            "@help_1 my card",
            "RT @a: my card",
            "RE: Fwd: my card",
            "my card https://t.co/a?b=1",
            "my card www.a.org/b",
        ],
        ["Été à Köln", "e\u0301té À KÖLN…"],
        ["你好吗", "你好吗？", "@a 你好吗", "你好 http://a.b/c吗"],
        ["", " \t"],
    ],
)
def test_variants_of_a_text_are_one_group(variants):
    assert groups(variants) == [0] * len(variants)
    assert seen(variants[1:], variants[:1]).all()


def test_short_texts_that_differ_in_a_word_stay_distinct():
    texts = [
        *(
            f"I would like to know why my {what} has still not arrived this week"
            for what in ("card", "refund")
        ),
        *(
            "it is good",
            "it is not good",
            ":)",
            ":(",
            "👍",
            "👎",
            "http://a.org",
            "http://b.org",
            "1 + 2",
            "1 = 2",
        ),
        *("write to a@b.org", "write to a@c.org"),
    ]
    assert groups(texts) == list(range(len(texts)))


def test_long_texts_with_small_edits_are_grouped_and_others_are_not():
    texts = generated(300, 80)
    edited = [f"{text.split(' ', 1)[1]} sent from a phone" for text in texts]
    found = np.array(groups(texts + edited))
    assert len(set(found[:300])) == 300
    assert (found[:300] == found[300:]).mean() > 0.98
    assert seen(edited, texts).mean() > 0.98
    assert not seen(generated(300, 80, seed=1), texts).any()


def test_texts_that_share_a_long_signature_are_not_duplicates():
    signature = generated(1, 150, seed=2)[0]
    texts = [f"{text} {signature}" for text in generated(400, 5)]
    assert len(set(groups(texts))) == 400
    assert not seen(texts[300:], texts[:300]).any()


def test_fingerprints_depend_on_the_text_alone_and_are_part_of_the_format():
    texts = as_texts(generated(3000, 50))
    with limit_threads(3):
        together = fingerprint(texts)
    assert (fingerprint(texts[1000:]).sketches == together.sketches[1000:]).all()
    fixed = fingerprint(as_texts(["Plain, café 你 " * 12]))
    assert (fixed.keys.tolist(), fixed.sketches[0, :4].tolist()) == (
        [16489789644199151330],
        [68, 115, 250, 53],
    )
