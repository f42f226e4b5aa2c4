"""Doing on generated texts all that a real job would, so that kernels are compiled and encoders fetched."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from textjury.analysis.attribution import explain
from textjury.data.dataset import Labels
from textjury.data.demo import WARM_UP_TEXT, generate_demo
from textjury.errors import InputError, TrainingError
from textjury.experiment.plan import Plan
from textjury.experiment.trial import run_trial
from textjury.models.pretrained.encoder import Encoder
from textjury.report import report_files
from textjury.run.run import Run

_ROWS = 120


def warm_predicting(run: Run) -> None:
    """Short and long texts, alone and in bulk, take different kernels."""
    for name in run.candidates:
        chosen = run.choose(name)
        for texts in (["ok"], [WARM_UP_TEXT], ["", *[WARM_UP_TEXT] * 64, WARM_UP_TEXT * 400]):
            chosen.predict(texts)
        chosen.decide(["ok"])
        explain(chosen, WARM_UP_TEXT)


def warm_training(preset: str, encoders: Sequence[str]) -> None:
    """Each kind of target has kernels of its own. An encoder that cannot be fetched is an error."""
    plan, rows, test = Plan(preset=preset), generate_demo(_ROWS), generate_demo(_ROWS // 4, seed=1)
    places, missing = np.arange(_ROWS, dtype=np.int32), dict[str, str]()
    exclusive = [Labels(np.arange(classes), places % classes) for classes in (3, 5, 18)]  # every vector width
    tags = Labels(np.arange(3), places[:, None] % [2, 3, 4] == 0)
    for labels, pool in [
        (rows.labels, generate_demo(2 * _ROWS, seed=2).texts),
        *((each, None) for each in (*exclusive, tags)),
    ]:
        few = replace(labels, targets=labels.targets[: len(test)])
        trial = run_trial(replace(rows, labels=labels, pool=pool), plan, test=replace(test, labels=few))
        warm_predicting(trial.conclude())
        report_files(trial, Path())
        missing |= trial.line_up.left_out
    for name in encoders:
        try:
            Encoder.fetch(name)
        except TrainingError as error:
            missing[name] = f"failed: {error}"
    if missing:
        causes = " ".join(f"{name} {why}." for name, why in missing.items())
        raise InputError(f"The kernels are compiled, but not everything is ready. {causes}")
