"""A family that is defined and registered in this one file works everywhere."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
from starlette.testclient import TestClient
from support import textjury, topics, write_csv

from textjury import load
from textjury.models import REGISTRY, Family
from textjury.models.base import Fit, Model
from textjury.serialisation import Saved
from textjury.serve import create_app


class Digits(Model):
    """Least squares on how often each digit follows "cue"."""

    @staticmethod
    def features(corpus):
        return np.array(
            [[text.count(f"cue{digit}") for digit in range(10)] for text in corpus.texts.to_pylist()], float
        )

    @classmethod
    def fit(cls, task, settings):
        x, y = cls.features(task.corpus), 2.0 * task.indicators - 1

        def solve(rows):
            return np.linalg.lstsq(x[rows], y[rows])[0]

        logits = np.concatenate([x[fold.valid] @ solve(fold.train) for fold in task.folds])
        weights = solve(task.final_rows)
        return Fit(Saved({}, {"weights": weights}), logits, weights.size, {"solver": "lstsq"})

    def __init__(self, saved):
        self.weights = saved.arrays["weights"]

    def logits(self, corpus):
        return self.features(corpus) @ self.weights


def test_a_new_family_trains_saves_explains_reports_and_serves(tmp_path, monkeypatch):
    monkeypatch.setitem(REGISTRY, "digits", Family("digits", f"{__name__}:Digits"))
    data, run = write_csv(tmp_path / "rows.csv", *topics(classes=3)), tmp_path / "run"
    shown = textjury("train", data, "--models", "digits", "--max-size", "20kB", "-o", run)
    assert "Ship digits" in shown.out
    assert "lacks its diagnoses" not in shown.err
    assert json.loads((run / "results.json").read_text())["models"]["digits"]["details"] == {
        "solver": "lstsq"
    }
    assert "Ship digits" in (run / "report.html").read_text("utf-8")

    classifier, text = load(run), "filler1 cue2x0 filler2"
    assert classifier.predict([text]).tolist() == ["class2"]
    assert classifier.explain(text).strongest()[0].word == "cue2x0"
    with TestClient(create_app(run), base_url="http://127.0.0.1") as client:
        answer = client.post("/predict", json={"text": text}).json()
    assert answer["probability"] == pytest.approx(classifier.predict_proba([text]).max())
    if find_spec("onnxruntime"):
        assert "no ONNX form" in textjury("export", run, "-o", tmp_path / "onnx", expect=2).err
