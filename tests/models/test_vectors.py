import gzip

import numpy as np
import pytest
from support import QUICK, topics

from textjury import InputError, TextClassifier, load


def vector_lines():
    """Each class's cue words point one way, and so does a synonym that no text holds."""
    random = np.random.default_rng(0)
    lines = []
    for label, direction in enumerate(random.normal(size=(2, 20))):
        for word in (*(f"cue{label}x{i}" for i in range(3)), f"Synonym{label}", f". . {label}"):
            lines.append(
                " ".join([word, *(f"{value:.3f}" for value in direction + 0.1 * random.normal(size=20))])
            )
    return lines


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("glove.txt", lambda lines: "\n".join(lines).encode()),
        ("wiki.vec.gz", lambda lines: gzip.compress(" \r\n".join(["10 20", *lines, ""]).encode("utf-8-sig"))),
    ],
)
def test_vectors_teach_words_that_training_never_saw(name, write, tmp_path):
    (tmp_path / name).write_bytes(write(vector_lines()))
    classifier = TextClassifier(
        models=["cnn"], vectors=str(tmp_path / name), config={"cnn": QUICK | {"learning_rate": 0.003}}
    )
    classifier.fit(*topics()).save(tmp_path / "run")
    (tmp_path / name).unlink()
    probabilities = load(tmp_path / "run").predict_proba(
        ["synonym0 filler1 synonym0", "synonym1 filler1 synonym1"]
    )
    assert probabilities.diagonal().min() > 0.9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cue0x0 0.1 0.2 0.3\ncue1x0 0.1\n", "line 2"),
        (b"cue0x0 0.1 abc\n", "line 1"),
        (b"cue0x0 0.1  0.2\ncue1x0 0.1 0.2 0.3\n", "line 1"),
        (b"\xba\x16\x4f\x2f\x0c\x00\x00\x00" * 50, "binary model"),
        (b"autre 0.1 0.2\n", "none of the training text's words"),
        (b"", "no word vectors|empty"),
    ],
)
def test_a_bad_vectors_file_is_refused(content, message, tmp_path):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        TextClassifier(models=["mlp"], vectors=str(tmp_path / "v.txt")).fit(*topics(20))


@pytest.mark.parametrize("kind", ["bpe", "wordpiece", "unigram"])
def test_any_network_can_read_subwords(kind, tmp_path):
    pytest.importorskip("tokenizers")
    classifier = TextClassifier(models=["gru"], config={"gru": QUICK | {"tokeniser": kind, "vocabulary": 60}})
    classifier.fit(*topics(), valid=topics(40, seed=1)).save(tmp_path / "run")
    assert load(tmp_path / "run").score(*topics(60, seed=2)) > 0.95


def test_a_word_that_only_validation_has_gets_no_vector(tmp_path, monkeypatch):
    monkeypatch.setattr("textjury.models.embeddings.extra_words", lambda width: 2)
    (tmp_path / "v.txt").write_text("the 1 2 3\nof 2 1 3\nhidden 3 2 1\ncue0x0 1 1 2\n")
    valid = ["hidden cue0x0", "hidden cue1x0"], ["class0", "class1"]
    classifier = TextClassifier(models=["transformer"], vectors=str(tmp_path / "v.txt")).fit(
        *topics(20), valid=valid
    )
    hidden, unknown, common = classifier.predict_proba(["hidden", "stranger", "the"])[:, 0]
    assert hidden == pytest.approx(unknown, abs=1e-6) != common
