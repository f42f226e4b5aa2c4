"""Logits to calibrated probabilities. With several models' logits, the same fit gives their blend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from textjury.data.targets import Target

_PULL_ON_WEIGHTS = 0.25  # precision of a Gaussian prior at equal weights; keeps a few rows from deciding
_PULL_ON_BIASES = 1.0
# Each of many biases rests on a few rows, so they are pulled harder, and towards their mean.
_MANY_OUTPUTS, _PULL_ON_MANY_CLASSES, _PULL_ON_MANY_LABELS = 100, 4.0, 16.0
_LEAST_WEIGHT = 0.02
_LARGEST_LOGIT = 30.0  # above it, softplus is the identity
_MOST_CELLS = 2_000_000  # more rows times classes than this would add time and no precision


@dataclass(frozen=True)
class Calibration:
    weights: np.ndarray  # (models,), never negative
    biases: np.ndarray  # (outputs,)
    loss: float = math.nan  # a row, on the rows that it was fitted to

    def apply(self, logits: Sequence[np.ndarray]) -> np.ndarray:
        total = self.biases
        for weight, part in zip(self.weights.tolist(), logits, strict=True):
            total = total + weight * part.astype(np.float64)
        return total


def calibrate(
    logits: Sequence[np.ndarray],
    truth: np.ndarray,
    start: Calibration | None = None,
    weights: np.ndarray | None = None,
) -> Calibration:
    """Minimise log loss over a weight for each model and a bias for each output."""
    from scipy.optimize import minimize  # a third of a second to import, which predicting can do without

    step = max(1, logits[0].size // _MOST_CELLS)
    stack, truth = np.stack([part[::step] for part in logits], dtype=np.float32), truth[::step]
    models, rows, outputs = stack.shape
    target = Target.for_outputs(outputs, truth)
    exclusive, many, true = target.softmax, outputs > _MANY_OUTPUTS, target.indicators(truth)
    counts = np.ones(rows) if weights is None else weights[::step] / weights[::step].mean()
    counts = counts.astype(np.float32)
    # Platt's smoothing, as if one more row had been wrong: separable rows then give finite weights.
    smoothing = 1 / (rows + 2)
    targets = true * np.float32(1 - smoothing) + np.float32(smoothing / (outputs if exclusive else 2))
    # Nearly all logits of many labels are alike, so a weight would act as a bias unless they are centred.
    centres = np.zeros(models)
    spread: np.ndarray = stack.var(axis=(1, 2))
    if many and not exclusive and true.any():
        overall, of_true = stack.mean(axis=(1, 2)), stack[:, true].mean(axis=1)
        centres, spread = (overall + of_true) / 2, spread + (of_true - overall) ** 2 / 4
        stack -= centres[:, None, None]

    def moments(shares: np.ndarray, by_row: np.ndarray) -> np.ndarray:
        """The derivative of sum(by_row * shares * calibrated logits) by each weight and bias."""
        return np.concatenate([np.vecdot(stack, shares) @ by_row.astype(float), by_row @ shares])

    # L-BFGS needs variables of like curvature: each is scaled by the root of its own.
    prior = np.concatenate([np.full(models, 1 / models), np.zeros(outputs)])
    on_biases = (_PULL_ON_MANY_CLASSES if exclusive else _PULL_ON_MANY_LABELS) if many else _PULL_ON_BIASES
    pull = np.concatenate([np.full(models, _PULL_ON_WEIGHTS), np.full(outputs, on_biases)])
    observed = moments(targets, counts)
    cases = np.minimum(observed[models:], rows - observed[models:])
    scale = np.sqrt(pull + 0.1 * np.concatenate([cases.sum() * spread, cases]))
    work, ones = np.empty((2, rows, outputs), np.float32), np.ones(outputs, np.float32)

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        """The log normalisers less the true classes' logits, which are linear in the values."""
        values = (scaled / scale).astype(np.float32)
        combined = np.einsum("m,mro->ro", values[:models], stack, out=work[0])
        combined += values[models:]
        if exclusive:
            top = combined[np.arange(rows), combined.argmax(axis=1)]  # `max` is slow on short rows
            odds = np.exp(np.subtract(combined, top[:, None], out=combined), out=combined)
            normalisers, expected = top + np.log(sums := odds @ ones), moments(odds, counts / sums)
        else:
            capped = np.minimum(combined, np.float32(_LARGEST_LOGIT), out=work[1])
            normalisers = np.subtract(combined, capped, out=combined) @ ones
            odds = np.exp(capped, out=capped)
            sums = np.add(odds, 1, out=combined)
            expected = moments(np.divide(odds, sums, out=odds), counts)
            normalisers += np.log(sums, out=sums) @ ones
        deviation = values - prior
        deviation[models:] -= many * deviation[models:].mean()
        total = normalisers.astype(float) @ counts - observed @ values + pull @ deviation**2 / 2
        return total, (expected - observed + pull * deviation) / scale

    first = prior.copy()
    if start:
        first = np.concatenate([start.weights, start.biases + start.weights @ centres])
    elif centres.any():
        first[models:] = np.log(cases.mean() / rows)
    # The first model keeps some weight, so that a few unlucky rows cannot erase all that was learned.
    bounds = [(_LEAST_WEIGHT * scale[0], None)] + [(0.0, None)] * (models - 1) + [(None, None)] * outputs
    options = {"gtol": 0.02, "maxiter": 100}
    found = minimize(loss, first * scale, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    fitted, biases = np.split(found.x / scale, [models])
    return Calibration(fitted, biases - fitted @ centres, float(found.fun) / rows)
