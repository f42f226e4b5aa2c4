"""`drift` is quiet on more of the same, and names what has changed."""

import json

import numpy as np
import pytest
from support import save_run, tagged, textjury, topics, write_csv

from textjury import InputError, TextClassifier
from textjury.analysis.drift import drift
from textjury.arrays import strings


@pytest.fixture(scope="module")
def classifier():
    return TextClassifier("fast").fit(*topics(rows=1_200, classes=4, noise=0.2))


def fresh(rows, seed=1):
    return topics(rows, 4, seed, noise=0.2)


def test_fresh_samples_raise_no_alarm_and_their_accuracy_is_estimated(classifier):
    alarms, covered = [], []
    for seed in range(1, 21):
        found = classifier.drift((rows := fresh(30 * seed, seed))[0])
        low, high = found["estimate"]["interval"]
        alarms.append(found["train_again"] or found["new_words"] or found["groups"])
        covered.append(low <= classifier.score(*rows) <= high)
    assert sum(map(bool, alarms)) <= 1
    assert sum(covered) >= 18
    assert high - low < 0.15


def test_a_huge_file_with_a_trivial_shift_is_sampled_and_quiet(classifier, tmp_path):
    texts, labels = fresh(4_000)
    extra = [text for text, label in zip(texts, labels, strict=True) if label == "class0"][:100]
    lines = [*texts * 25, *extra * 25, *["a novel kind of text"] * 1_000, " "]
    (path := tmp_path / "new.txt").write_text("\n".join(lines))
    save_run(classifier.run_, tmp_path / "run")
    found = json.loads(textjury("drift", tmp_path / "run", path, "--json").out)
    assert (found["rows"], found["sampled"], found["train_again"]) == (len(lines) - 1, 5_000, False)
    assert "novel" in [each["word"] for each in found["new_words"]]  # from the file's very end
    assert found == classifier.drift(lines)


def test_a_new_topic_is_named_and_lowers_the_estimate(classifier, tmp_path):
    texts, labels = fresh(700)
    texts += [f"my [bold]parcel \x1b[2J is lost {row}" for row in range(200)] + ["Crypto wallet?"] * 100
    labels += ["other"] * 300
    found = classifier.drift(texts)
    assert found["unfamiliar"]["now"] == pytest.approx(0.3 + 0.7 * 0.05, abs=0.03)
    assert {"word": "parcel", "texts": 200} in found["new_words"]
    assert [group["texts"] for group in found["groups"]] == [200, 100]
    assert found["groups"][1]["words"] == ["crypto", "wallet"]
    assert found["groups"][1]["examples"][0] == {"row": 901, "text": "Crypto wallet?"}
    low, high = found["estimate"]["interval"]
    assert low < classifier.score(texts, labels) < high < found["estimate"]["training"]

    save_run(classifier.run_, tmp_path / "run")
    shown = textjury("drift", tmp_path / "run", write_csv(tmp_path / "new.csv", texts, labels), expect=1).out
    assert found["advice"] in shown
    assert "[bold]parcel \\x1b[2J" in shown


def test_another_class_mix_is_an_alarm(classifier):
    texts, labels = fresh(2_000)
    found = classifier.drift([text for row, text in enumerate(texts) if labels[row] == "class2" or row < 400])
    assert (found["class_mix"]["alarm"], found["unfamiliar"]["alarm"]) == (True, False)
    assert "class2 going from" in found["advice"]


def test_texts_without_their_cues_lower_the_confidence(classifier):
    texts, labels = fresh(600)
    texts = [
        " ".join(word for word in text.split() if row % 2 or "cue" not in word)
        for row, text in enumerate(texts)
    ]
    found = classifier.drift(texts)
    assert found["confidence"]["alarm"]
    estimate, true = found["estimate"], classifier.score(texts, labels)
    assert estimate["interval"][0] < true < estimate["interval"][1] < estimate["training"]
    assert abs(estimate["now"] - true) < (estimate["training"] - true) / 2


def test_several_labels_a_row():
    classifier, (texts, labels) = TextClassifier("fast").fit(*tagged()), tagged(600, seed=1)
    found = classifier.drift(texts)
    assert (found["train_again"], found["estimate"]["metric"]) == (False, "micro_f1")
    assert found["classes"]["a"]["now"] == pytest.approx(np.mean(["a" in row for row in labels]), abs=0.01)
    assert classifier.drift([text for text in texts if "abouta" not in text])["class_mix"]["alarm"]


def test_too_little_to_judge_is_said(classifier):
    with pytest.raises(InputError, match="no texts"):
        classifier.drift(["", " "])
    assert "fewer than 50 texts" in classifier.drift(["?"])["notes"][0]
    assert "are training texts" in classifier.drift(topics(1_200, 4, noise=0.2)[0])["notes"][0]


def test_the_sample_does_not_depend_on_the_batches(classifier):
    texts = strings(f"note {row} on topic {row % 7}" for row in range(12_000))
    batches = [texts[start : start + 500] for start in range(0, len(texts), 500)]
    assert drift(classifier.run_, batches) == drift(classifier.run_, [texts])
