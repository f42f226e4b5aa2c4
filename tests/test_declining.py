"""What a model says when it gives no label: because it is unsure, or because the text is unfamiliar."""

import json
import re
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support import save_run, tagged, textjury, tiny_encoder, topics

from textjury import InputError, TextClassifier, load
from textjury.export import export
from textjury.models.pretrained.encoder import Encoder
from textjury.serve import create_app


def predicted(tmp_path, run, texts, *options):
    (source := tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    textjury("predict", run, source, "-o", tmp_path / "out.jsonl", *options)
    return list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines()))


@pytest.mark.parametrize("data", [topics(classes=3, noise=0.2), tagged()], ids=["classes", "labels"])
def test_a_declined_row_has_a_reason_and_the_answer_that_was_withheld(data, tmp_path):
    classifier, texts = TextClassifier("fast").fit(*data), [*data[0][:20], "", "zzz"]
    save_run(classifier.run_, run := tmp_path / "run")
    stated = classifier.predict_proba(texts)
    level = float(np.median(stated.max(axis=1)))
    plain = predicted(tmp_path, run, texts)
    assert list(plain[0]) == ["text", "prediction", "probability"]
    rows = predicted(tmp_path, run, texts, "--abstain-below", level, "--probabilities")
    for row, answer, each in zip(rows, plain, stated, strict=True):
        label = answer["prediction"]
        expected = (None, "unsure", label) if each.max() < level else (label, None, None)
        assert (row["prediction"], row["reason"], row["best_guess"]) == expected
        assert [row[f"probability_{name}"] for name in classifier.classes_] == pytest.approx(each)


def test_a_class_named_like_a_place_is_not_confused_with_it(tmp_path):
    texts, labels = topics(classes=3)
    save_run(TextClassifier("fast").fit(texts, [int(name[-1]) for name in labels]).run_, tmp_path / "run")
    (tmp_path / "in.txt").write_text("a text\n")
    shown = textjury(
        "predict", tmp_path / "run", tmp_path / "in.txt", "--top", 2, "--probabilities", expect=2
    )
    assert "probability_2 would be both" in shown.err


def strays(count=100):
    random = np.random.default_rng(0)
    return [" ".join(f"other{i}" for i in random.integers(30, size=6)) for _ in range(count)]


def declined(classifier, texts):
    return np.mean([label is None for label in classifier.predict(texts)])


@pytest.mark.parametrize(
    "make", [partial(topics, classes=2), partial(topics, classes=12), tagged], ids=["two", "many", "labels"]
)
def test_unfamiliar_texts_are_declined_at_the_cost_that_was_asked_for(make):
    fresh = make(rows=2_000, seed=1)
    classifier = TextClassifier("fast", reject_unfamiliar=0.1).fit(*make(rows=1_200), test=fresh)
    assert declined(classifier, [*strays(), ""]) == 1
    assert 0.05 < (cost := declined(classifier, fresh[0])) < 0.14
    scores = classifier.results_["models"]["ngram"]
    assert scores["valid"]["answered"] == pytest.approx(0.9, abs=0.02)
    assert (
        scores["test"]["answered"]
        == classifier.evaluate(*fresh)["answered"]
        == pytest.approx(1 - cost, abs=0.01)
    )
    assert len(classifier.predict([])) == 0


def test_copies_do_not_make_a_validation_text_look_familiar():
    texts, labels = topics(rows=150)
    classifier = TextClassifier("fast", reject_unfamiliar=0.1).fit(texts * 4, labels * 4)
    assert declined(classifier, topics(rows=1_000, seed=1)[0]) < 0.17
    assert classifier.results_["models"]["ngram"]["test"]["answered"] == pytest.approx(0.9, abs=0.05)


def test_a_guaranteed_recall_counts_the_declined_texts():
    options = {"positive": "class1", "min_recall": 0.75, "reject_unfamiliar": 0.15}
    classifier = TextClassifier("fast", **options).fit(*topics(rows=1_500, noise=0.3))
    texts, labels = topics(rows=4_000, seed=1, noise=0.3)
    assert np.mean(classifier.predict(texts)[np.array(labels) == "class1"] == "class1") >= 0.75


def test_tuning_gives_what_training_gives_everywhere(tmp_path):
    data, texts = topics(classes=3), [*topics(60, 3, seed=1)[0], *strays(5)]
    save_run(TextClassifier("fast").fit(*data).run_, tmp_path / "plain")
    shown = textjury("tune", tmp_path / "plain", "--reject-unfamiliar", 0.2, "-o", run := tmp_path / "run")
    assert re.search(r"(79|80|81)\.\d%", shown.out)
    answers = TextClassifier("fast", reject_unfamiliar=0.2).fit(*data).answers(texts)
    assert [each["reason"] for each in answers[-5:]] == ["unfamiliar"] * 5
    served = TestClient(create_app(run), base_url="http://localhost").post("/predict", json={"texts": texts})
    for rows in (predicted(tmp_path, run, texts), served.json()["results"], load(run).answers(texts)):
        assert [{name: row[name] for name in answers[0]} for row in rows] == list(map(pytest.approx, answers))
    assert declined(load(run).tune(reject_unfamiliar=0), texts) == 0

    (run / "sketch.bin").write_bytes((run / "sketch.bin").read_bytes()[:-1] + b"?")
    with pytest.raises(InputError, match=r"sketch\.bin does not match"):
        load(run)


def test_an_encoder_reads_each_text_once_and_a_batch_changes_nothing():
    (texts, labels), new = topics(120, 3), [*topics(200, 3, seed=1)[0], *strays(20)]
    with mock.patch.object(Encoder, "embed", autospec=True, side_effect=Encoder.embed) as embed:
        classifier = TextClassifier(models=["embed"], encoder=tiny_encoder(), reject_unfamiliar=0.1)
        labels = classifier.fit(texts, labels).predict(new).tolist()
    read = [text for call in embed.call_args_list for text in call.args[1] if " " in text]
    assert sorted(read) == sorted(texts + new)
    assert "embed" in classifier.run_.candidate.decision.familiarity.weights
    assert labels[-20:] == [None] * 20
    assert labels[:200].count(None) < 40
    assert [classifier.predict([text])[0] for text in new[::5]] == labels[::5]


@pytest.mark.parametrize("keep_rare_words", [False, True])
def test_an_export_carries_no_sketch_and_says_that_it_answers(keep_rare_words, tmp_path):
    classifier = TextClassifier("fast", reject_unfamiliar=0.1).fit(*topics())
    done = export(classifier, tmp_path, "hub", keep_rare_words=keep_rare_words)
    assert not [name for name in done.files if name.endswith(".bin")]
    assert any("answers unfamiliar texts" in note for note in done.notes)
    published = load(tmp_path)
    assert declined(published, strays()) == 0
    assert "answered" not in published.results_["models"]["ngram"]["valid"]


def test_an_onnx_export_says_that_it_answers_unfamiliar_texts(tmp_path):
    pytest.importorskip("onnxruntime")
    done = export(TextClassifier("fast", reject_unfamiliar=0.1).fit(*topics()), tmp_path)
    assert any("answers unfamiliar texts" in note for note in done.notes)


def test_a_size_limit_covers_the_sketch(tmp_path):
    texts, labels = topics(rows=1_200)
    texts = [f"{text} id{row}" for row, text in enumerate(texts)]
    classifier = TextClassifier("fast", max_size=20_000, reject_unfamiliar=0.05).fit(texts, labels)
    save_run(classifier.run_, tmp_path)
    assert (
        sum((tmp_path / name).stat().st_size for name in ("run.json", "ngram.safetensors", "sketch.bin"))
        <= 20_000
    )
    assert declined(classifier, strays()) == 1
    with pytest.raises(InputError, match="over its limit"):
        TextClassifier("fast", max_size=20_000).fit(texts, labels).tune(reject_unfamiliar=0.05)


def test_an_earlier_run_says_what_it_lacks():
    earlier = load(Path(__file__).parent / "saved" / "format2" / "ngram")
    for attempt in (lambda: earlier.tune(reject_unfamiliar=0.05), lambda: earlier.drift(["a text"])):
        with pytest.raises(InputError, match=r"no sketch\.bin.*Train it again"):
            attempt()
