"""A candidate as a folder that `transformers.pipeline` opens."""

import tempfile
from pathlib import Path

import numpy as np

from textjury.export.parity import Checked, check
from textjury.extras import require
from textjury.hub import loading, locate
from textjury.run.run import Run


def pipeline_files(run: Run) -> tuple[dict[str, bytes], Checked]:
    """The files of a candidate of one model, checked in the pipeline."""
    transformers, torch = require("transformers", "pretrained"), require("torch", "pretrained")
    (part,), labels = run.candidate.parts, [str(label) for label in run.classes]
    with tempfile.TemporaryDirectory() as folder, loading.quiet(transformers), torch.random.fork_rng([]):
        comparable = run.model(part).to_transformers(
            folder, run.candidate.calibration, labels, run.multilabel
        )
        files, saved = {path.name: path.read_bytes() for path in Path(folder).iterdir()}, locate(Path(folder))
        pipeline = transformers.pipeline(
            "text-classification", loading.load_weights(saved, "AutoModelForSequenceClassification"),
            tokenizer=loading.load_tokenizer(saved), device="cpu",
        )  # fmt: skip

        def predict_proba(texts: list[str]) -> np.ndarray:
            rows = [{each["label"]: each["score"] for each in row} for row in pipeline(texts, top_k=None)]
            return np.array([[row[label] for label in labels] for row in rows])

        return files, check(run, predict_proba, "transformers.pipeline", comparable)
