import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, tagged, textjury, tiny_encoder, topics

from textjury import InputError, TextClassifier, load
from textjury.export import export
from textjury.export.parity import InexpressibleError
from textjury.models import REGISTRY

pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")
linear_onnx = pytest.importorskip("textjury.models.linear.onnx")

SAVED = Path(__file__).parents[1] / "saved" / "format1"
ODD = [
    "",
    " ",
    "unknown words",
    "CUE0X1, cue1x0!",
    "😀\0\n",
    "\ud800 cue1x1",
    "cue0x0 " * 300 + "cue1x1 filler3 " * 900,
]
TEXTS = [*topics(60, 3, seed=5)[0], *tagged(40, seed=5)[0], *ODD]
WITHOUT_US = """
import runpy, sys
sys.modules.update(dict.fromkeys(["textjury", "torch", "transformers", "numba", "scipy", "onnx"]))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def opened(folder):
    return runpy.run_path(str(folder / "predict.py"))["Classifier"]()


def assert_same_answers(classifier, folder, texts=TEXTS):
    exported = opened(folder)
    expected = classifier.predict_proba(texts)
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(exported.predict_proba(texts), expected, atol=2e-5)
    np.testing.assert_allclose(exported.predict_proba(texts[:1]), expected[:1], atol=2e-5)
    assert exported.predict(texts) == classifier.predict(texts).tolist()
    assert exported.predict([]) == []


def operators(folder):
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} <= {"", "ai.onnx.ml"}
    return [node.op_type for node in model.graph.node]


@pytest.mark.parametrize("name", sorted(REGISTRY.keys() - {"gru", "student", "embed", "finetune"}))
def test_a_model_answers_as_it_does_in_textjury(name, tmp_path):
    export(SAVED / "classes", tmp_path, model=name)
    assert_same_answers(load(SAVED / "classes", name), tmp_path)
    own = {"rnn": ["RNN"], "lstm": ["LSTM"], "bigru": ["GRU"]}.get(name, [])
    assert [each for each in operators(tmp_path) if each in ("RNN", "LSTM", "GRU", "Loop", "Scan")] == own
    assert b".py" not in (tmp_path / "model.onnx").read_bytes()  # no stack traces, with their paths


def test_a_student_answers_as_it_does_in_textjury(tmp_path):
    student = TextClassifier(models=["student"]).fit(
        *topics(30, 3), unlabelled=topics(100, 3, 1)[0], test=topics(9, 3, 2)
    )
    export(student, tmp_path)
    assert_same_answers(student, tmp_path)


def test_the_classic_recipe_ignores_punctuation_and_reads_a_final_state(tmp_path):
    export(SAVED / "classic", tmp_path, model="lstm")
    assert_same_answers(load(SAVED / "classic", "lstm"), tmp_path)


@pytest.mark.parametrize("name", ["embed", "finetune"])
def test_a_pretrained_encoder_keeps_its_prefix_pooling_and_both_ends_of_a_text(name, tmp_path):
    settings = {"encoder": tiny_encoder(), "prefix": "filler1 "}
    settings |= {} if name == "embed" else {"pooling": "max", "learning_rate": 0.004, "epochs": 2}
    classifier = TextClassifier(models=[name], config={name: settings}, device="cpu")
    classifier.fit(*topics(90, 3), valid=topics(45, 3, seed=1))
    assert export(classifier, tmp_path).checked.difference < 0.03
    expected = classifier.predict_proba(TEXTS)
    assert np.ptp(expected, axis=0).max() > 0.1
    np.testing.assert_allclose(opened(tmp_path).predict_proba(TEXTS), expected, atol=0.03)


def test_a_blend_of_members_predicts_without_textjury_or_torch(tmp_path):
    config = {"gru": QUICK | {"vocabulary": 30, "max_length": 6, "truncation": "back"}}
    classifier = TextClassifier(config=config, abstain_below=0.6).fit(*topics(150, 3, noise=0.2))
    classifier.save(tmp_path / "run")
    folder, blend = tmp_path / "onnx", load(tmp_path / "run", "blend")
    assert len({tuple(words.words) for words in blend.run_.model("gru").vocabularies}) > 1
    shown = textjury("export", tmp_path / "run", "--format", "onnx", "--model", "blend", "-o", folder)
    assert "Checked in onnxruntime" in shown.err
    assert {"GRU", "LabelEncoder"} <= set(operators(folder))
    assert_same_answers(blend, folder)

    texts = [text for text in TEXTS if text.isprintable()]
    command = [sys.executable, "-c", WITHOUT_US, folder / "predict.py", "--probabilities"]
    done = subprocess.run(command, input="\n".join(texts).encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [row["prediction"] for row in rows] == blend.predict(texts).tolist()
    for row in rows:
        likeliest = max(blend.classes_, key=lambda name, row=row: row[f"probability_{name}"])
        assert (row["reason"], row["best_guess"]) == (
            (None, None) if row["prediction"] else ("unsure", likeliest)
        )
    assert {None, "class0"} <= {row["prediction"] for row in rows}
    np.testing.assert_allclose(
        [row["probability"] for row in rows], blend.predict_proba(texts).max(1), atol=2e-5
    )


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (tagged(), {}),
        (tagged(), {"threshold": 0.9, "abstain_below": 0.95}),
        ((topics(noise=0.3)[0], [7, 3] * 120), {"threshold": 0.95, "positive": 7}),
        (topics(noise=0.2), {"config": {"ngram": {"character_order": 0, "word_order": 4}}}),
        (topics(noise=0.2), {"config": {"ngram": {"character_order": 3, "word_order": 1, "min_count": 3}}}),
    ],
)
def test_thresholds_labels_and_kinds_of_ngram(data, options, tmp_path):
    classifier = TextClassifier("fast", **options).fit(*data)
    export(classifier, tmp_path)
    assert_same_answers(classifier, tmp_path)


def test_several_labels_come_in_the_order_that_textjury_gives(tmp_path):
    export(SAVED / "tags", tmp_path)
    found, expected = opened(tmp_path).answers(TEXTS), load(SAVED / "tags").answers(TEXTS)
    assert any(row["prediction"] != sorted(row["prediction"]) for row in found)
    assert [row["prediction"] for row in found] == [row["prediction"] for row in expected]


def test_many_classes_stay_sparse(tmp_path):
    texts, labels = topics(1800, 600)
    classifier = TextClassifier("fast", config={"ngram": {"penalty": 1.0}})
    classifier.fit(texts, labels, valid=topics(600, 600, seed=1))
    size = export(classifier, tmp_path).files["model.onnx"]
    assert size < 1.5 * classifier.results_["models"]["ngram"]["bytes"]
    assert_same_answers(classifier, tmp_path, [*texts[:50], " ".join(texts)])


def test_one_string_is_not_taken_for_a_list(tmp_path):
    export(SAVED / "tags", tmp_path)
    with pytest.raises(TypeError, match="list of texts"):
        opened(tmp_path).predict("abouta")


def test_a_model_that_would_answer_differently_is_refused_for_the_best_that_would_not(tmp_path, monkeypatch):
    right = linear_onnx.lasso_logits
    monkeypatch.setattr(
        linear_onnx, "lasso_logits", lambda inputs, *model: inputs.graph.Mul(right(inputs, *model), 1.002)
    )
    run = shutil.copytree(SAVED / "classes", tmp_path / "run")
    results = json.loads((run / "results.json").read_text())
    results["models"]["blend"]["valid"]["accuracy"] = 0.799  # it holds the lasso, and is passed over
    results["models"]["ngram"]["valid"]["accuracy"] = 0.79
    for name in set(results["models"]) - {"lasso", "blend", "ngram"}:
        results["models"][name]["valid"]["accuracy"] = 0.5
    (run / "results.json").write_text(json.dumps(results))
    said = textjury("export", run, "-o", tmp_path / "onnx", expect=2).err
    assert "lasso cannot be exported to ONNX: its probabilities in onnxruntime differ by" in said
    assert "is ngram, with a validation accuracy of 79.0% against 80.0%. Pass --model ngram." in said
    assert list(tmp_path.iterdir()) == [run]


def test_a_run_with_nothing_to_export_says_what_to_train(tmp_path, monkeypatch):
    def refuse(*_):
        raise InexpressibleError("no")

    monkeypatch.setattr(linear_onnx, "ngram_logits", refuse)
    with pytest.raises(InputError, match="Train one that can"):
        export(SAVED / "tags", tmp_path)


def test_only_an_earlier_export_is_replaced_and_only_when_asked(tmp_path):
    run, out = shutil.copytree(SAVED / "tags", tmp_path / "run"), tmp_path / "out"
    assert "run itself" in textjury("export", run, "--format", "hub", "-o", run, "--overwrite", expect=2).err
    assert "Choose from: onnx, hub" in textjury("export", run, "--format", "tf", "-o", out, expect=2).err
    textjury("export", run, "-o", out)
    (out / "LICENSE").write_text("mine")
    assert "--overwrite" in textjury("export", run, "-o", out, expect=2).err
    textjury("export", run, "--format", "hub", "-o", out, "--overwrite", "--keep-rare-words")
    assert {path.name for path in out.iterdir()} == {
        "LICENSE", "README.md", "export.json", "ngram.safetensors", "results.json", "run.json"
    }  # fmt: skip
