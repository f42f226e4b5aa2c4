"""ARFF and fastText files."""

import pytest
from tickets import QUEUES, ROWS, TAGGED

from textjury.errors import InputError


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_arff_escapes_comments_weights_and_missing_values(read, pairs, end):
    header = "% A set\n@relation r\n@attribute 'the text' string\n@attribute class {a,b}\n@data\n"
    rows = r"""'one\ntwo\t100\% C:\\new, it\'s', a
% a comment
"say \"hi\"",b,{2}
'?',a
unknown,?
"""
    assert pairs(read((header + rows).replace("\n", end), "a.arff")) == [
        ("one\ntwo\t100% C:\\new, it's", "a"),
        ('say "hi"', "b"),
        ("?", "a"),
    ]
    with pytest.raises(InputError, match=r"line 6.*sparse"):
        read(f"{header}{{0 word, 1 b}}\n".replace("\n", end), "a.arff")


@pytest.mark.parametrize(
    "line",
    [
        lambda text, tags: ",".join(f"__label__{tag}" for tag in tags) + f" {text}",
        lambda text, tags: ", ".join(f"__label__{tag}" for tag in tags) + f" {text}",
        lambda text, tags: " ".join(f"label:{tag}" for tag in tags) + f" {text}",
        lambda text, tags: " ".join(f"class__{tag}" for tag in tags) + f" {text}",
        lambda text, tags: " ".join(f"__tag__{tag}" for tag in tags) + f"\t{text}",
    ],
)
def test_fasttext_variants(read, pairs, line):
    assert pairs(read("".join(line(*row) + "\n" for row in TAGGED), "a.txt")) == TAGGED


@pytest.mark.parametrize("line", ["__label__my {1}\t{0}\n", "{0}\t__label__my {1}\n"])
def test_a_fasttext_label_beside_a_tab_may_have_several_words(read, pairs, line):
    expected = [(text, f"my {label}") for text, label in ROWS]
    assert pairs(read("".join(line.format(*row) for row in ROWS), "a.tsv")) == expected


PHRASES = ["credit card", "debit card", "credit score", "login"]


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        ("__label__{1}, {0}", PHRASES),
        ("__label__{1} , {0}", PHRASES),
        ("__label__{1},{0}", PHRASES),
        ("{0},__label__{1}", PHRASES),
        ("__label__{1}, {0}", ["my bill", "my parcel"]),
        ("__label__{1}\t{0}", ["Food, drink", "Home,garden", "Toys,games"]),
        ("__label__{1} {0}", ["Food,_drink", "Home,_garden", "Toys"]),
    ],
)
def test_fasttext_labels_with_spaces_and_commas(read, pairs, line, labels):
    rows = [(f"Order {row} is late, again", label) for label in labels for row in range(250)]
    assert pairs(read("".join(line.format(*row) + "\n" for row in rows), "a.txt")) == rows


def test_several_fasttext_labels_of_several_words_need_a_mark_at_their_end(read, pairs):
    rows = [(f"Order {row} is late", [PHRASES[row % 2], PHRASES[2 + row % 2]]) for row in range(40)]
    lines = [f"__label__{first},__label__{second}END{text}\n" for text, (first, second) in rows]
    for end in (", ", "\t"):
        found = pairs(read("".join(lines).replace("END", end), "a.txt"))
        assert found == [(text, sorted(labels)) for text, labels in rows]
    with pytest.raises(InputError, match=r"several words, such as 'credit card'.*Put a tab"):
        read("".join(lines).replace("END", " "), "a.txt")


def test_a_greeting_is_no_part_of_a_fasttext_label(read, pairs):
    greetings = ["Hello", "Good morning", "Hello", "Hi"]
    rows = [(f"{greetings[row % 4]}, order {row} is late", QUEUES[row % 3]) for row in range(60)]
    assert pairs(read("".join(f"__label__{label} {text}\n" for text, label in rows), "a.txt")) == rows


def test_one_fasttext_line_without_its_comma_changes_no_other(read, pairs):
    rows = [(f"Order {row} is late", PHRASES[row % 4]) for row in range(40)]
    lines = [*(f"__label__{label}, {text}\n" for text, label in rows), "__label__login It loops\n"]
    assert pairs(read("".join(lines), "a.txt")) == [*rows, ("It loops", "login")]
