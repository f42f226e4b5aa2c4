"""Predictions as the columns that `predict` adds to a table, and that the server answers with."""

import numpy as np
import pyarrow as pa

from textjury.arrays import from_numpy, strings
from textjury.errors import InputError
from textjury.run.run import Predicted, Run
from textjury.text.ragged import offsets_of

REASONS = ("unsure", "unfamiliar")


def prediction_columns(
    run: Run,
    predicted: Predicted,
    top: int = 1,
    abstain_below: float | None = None,
    probabilities: bool = False,
) -> dict[str, pa.Array]:
    """`prediction` and `probability`, then the runners-up. With several labels a row, both are lists.

    Every batch has the same columns, so `reason` and `best_guess` are there if any text could be declined.
    """
    if top < 1:
        raise InputError(f"--top must be at least 1, not {top}.")
    (proba, unfamiliar), classes, decision = predicted, run.classes, run.candidate.decision
    names = strings(map(str, classes)) if classes.dtype.kind in "OU" else from_numpy(classes)
    declined, decided = run.declined(predicted, abstain_below), decision.apply(proba)
    ranking = _list_columns if run.multilabel else _top_k_columns
    guesses = ranking(proba, decided, names, min(top, len(classes)))
    columns = dict(guesses)
    if unfamiliar is not None or (decision.abstain_below if abstain_below is None else abstain_below):
        for name in ("prediction", "probability")[: 1 + run.multilabel]:
            columns[name] = _null_unless(~declined, guesses[name])
        reasons = np.zeros(len(proba), np.int64) if unfamiliar is None else unfamiliar.astype(np.int64)
        columns["reason"] = _null_unless(declined, strings(REASONS).take(from_numpy(reasons)))
        columns["best_guess"] = _null_unless(declined, guesses["prediction"])
    for place, name in enumerate(classes if probabilities else ()):
        if (column := f"probability_{name}") in columns:
            raise InputError(
                f"{column} would be both a runner-up's probability and that of the class {name}. "
                "Give --top or --probabilities, not both."
            )
        columns[column] = from_numpy(proba[:, place])
    return columns


def _null_unless(kept: np.ndarray, values: pa.Array) -> pa.Array:
    """The values, with nulls in the other rows."""
    buffers = [pa.py_buffer(np.packbits(kept, bitorder="little")), pa.py_buffer(np.arange(len(kept)))]
    return values.take(pa.Array.from_buffers(pa.int64(), len(kept), buffers))


def _list_columns(proba: np.ndarray, decided: np.ndarray, names: pa.Array, top: int) -> dict[str, pa.Array]:
    rows, ranked = np.arange(len(proba))[:, None], np.argsort(-proba, axis=1, kind="stable")
    shown = decided[rows, ranked] if top == 1 else np.indices(ranked.shape)[1] < top
    offsets = from_numpy(offsets_of(shown.sum(axis=1)))
    return {
        "prediction": pa.LargeListArray.from_arrays(offsets, names.take(from_numpy(ranked[shown]))),
        "probability": pa.LargeListArray.from_arrays(offsets, from_numpy(proba[rows, ranked][shown])),
    }


def _top_k_columns(proba: np.ndarray, decided: np.ndarray, names: pa.Array, top: int) -> dict[str, pa.Array]:
    columns, left, rows = {}, proba.copy(), np.arange(len(proba))
    for place in range(1, top + 1):
        suffix = f"_{place}" if place > 1 else ""
        columns[f"prediction{suffix}"] = names.take(from_numpy(decided))
        columns[f"probability{suffix}"] = from_numpy(proba[rows, decided])
        left[rows, decided] = -1
        decided = left.argmax(axis=1)
    return columns
