"""Predictions and explanations for batches of requests, as the commands make them. Everything here blocks."""

import time
from collections import defaultdict
from typing import Any

import numpy as np

from textjury.analysis.attribution import attribute
from textjury.arrays import strings
from textjury.data.demo import WARM_UP_TEXT
from textjury.kernels.threads import limit_threads
from textjury.run.columns import prediction_columns
from textjury.run.run import Run
from textjury.serve.requests import PredictRequest

type Rows = list[dict[str, Any]]


class Inference:
    def __init__(self, run: Run, threads: int | None) -> None:
        self.run, self._threads = run, threads

    def predict(self, jobs: list[tuple[list[str], PredictRequest]]) -> list[Rows]:
        """The rows of each job's texts, from one pass through the model."""
        run = self.run
        with limit_threads(self._threads):
            predicted = run.predict(strings(text for texts, _ in jobs for text in texts))
        # Jobs nearly always share their options, and are then decided together.
        by_options: dict[tuple[int, float | None, bool], list[int]] = defaultdict(list)
        spans, stop = [], 0
        for texts, request in jobs:
            first, stop = stop, stop + len(texts)
            spans.append(slice(first, stop))
            by_options[request.top, request.abstain_below, request.probabilities].extend(range(first, stop))
        rows: Rows = [{} for _ in range(stop)]
        for (top, abstain_below, every_class), positions in by_options.items():
            own = predicted if len(by_options) == 1 else predicted.take(np.array(positions))
            columns = prediction_columns(run, own, top, abstain_below)
            values = {name: column.to_pylist() for name, column in columns.items()}
            if every_class:
                values["probabilities"] = own.probabilities.tolist()
            for name, column in values.items():
                for position, value in zip(positions, column, strict=True):
                    rows[position][name] = value
        return [rows[span] for span in spans]

    def explain(self, jobs: list[tuple[str, int | None]]) -> Rows:
        """Each job is a text and a class's position. The text is not sent back."""
        with limit_threads(self._threads):
            found = [attribute(self.run, text, target) for text, target in jobs]
        shown = ("model", "label", "probability", "score", "bias", "exact", "words")
        return [{name: getattr(each, name) for name in shown} for each in found]

    def warm(self) -> float:
        """Compile and import all that a request could need. Returns the characters predicted in a second."""
        every_option = PredictRequest(top=2, abstain_below=1.0, probabilities=True)
        sample = [WARM_UP_TEXT * count for count in (1, 1, 1, 1, 2, 4, 8, 16)] * 4
        for texts in (["ok"], [WARM_UP_TEXT], ["", *sample, WARM_UP_TEXT * 400]):
            self.predict([(texts, every_option), ([""], PredictRequest())])
        self.explain([("", None), ("ok", None), (WARM_UP_TEXT, None)])
        seconds: list[float] = []
        while len(seconds) < 3 and sum(seconds) < 0.5:
            started = time.perf_counter()
            self.predict([(sample, PredictRequest())])
            seconds.append(time.perf_counter() - started)
        return sum(map(len, sample)) / min(seconds)
