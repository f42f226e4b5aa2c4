"""Sample weights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from textjury.data.dataset import Dataset
from textjury.data.rows import keep_rows
from textjury.errors import InputError
from textjury.wording import quoted


def sample_weights(cells: Sequence[Any], where: str, rows: np.ndarray) -> np.ndarray:
    """A float64 for each cell. Each cell at the positions `rows` must have a finite number from 0."""
    weights = np.zeros(len(cells))
    for row in rows.tolist():
        try:
            weights[row] = float(cells[row])
        except TypeError, ValueError:
            weights[row] = math.nan
        if not 0 <= weights[row] < math.inf:
            cell = quoted(cells[row])
            raise InputError(
                f"{where}, row {row + 1}: {cell} is no weight. Give a number from 0, such as 2.5."
            )
    if not weights.any():
        raise InputError(f"{where}: every weight is 0. Give some rows a positive weight.")
    return weights


def without_weightless(dataset: Dataset) -> Dataset:
    """Without the rows of weight 0, and with the largest weight scaled to 1. Equal weights become none."""
    if dataset.weights is None:
        return dataset
    weights = dataset.weights / dataset.weights.max()
    scaled = replace(dataset, weights=None if np.isin(weights, (0, 1)).all() else weights)
    return keep_rows(scaled, weights > 0, "of weight 0")
