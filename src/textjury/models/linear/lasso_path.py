"""L1 logistic regression along a path of penalties, by proximal Newton steps and coordinate descent.

Minimises  mean(log loss) + penalty * sum_j scale_j |w_j|,  where scale_j is column j's standard deviation.
That equals a plain penalty on columns of unit variance, and leaves the matrix sparse.
Means and standard deviations are weighted by the sample weights.
"""

from typing import Any

import numpy as np
from scipy.special import expit

from textjury.kernels.jit import inlined, kernel

_MOST_NEWTON_STEPS = 100
_MOST_SWEEPS = 200


class LassoPath:
    """One problem for each column of `indicators`. Each `solve` starts from the last one's solution."""

    def __init__(
        self,
        x: Any,
        indicators: np.ndarray,
        tolerance: float = 0.02,
        sample_weights: np.ndarray | None = None,
    ) -> None:
        """`tolerance` is how far, as a share of the penalty, a gradient may stay from its optimum."""
        self.x = x = x.tocsc().astype(np.float64)
        self.tolerance = tolerance
        self.y = np.ascontiguousarray(indicators.T, np.float64)  # (outputs, rows)
        rows = x.shape[0]
        given = np.ones(rows) if sample_weights is None else sample_weights.astype(np.float64)
        self.shares = given / (given.sum() or 1)  # (rows,) of the loss
        variance = (x * x).T @ self.shares - (x.T @ self.shares) ** 2
        self.scale = np.where(variance > 1e-12, np.sqrt(np.abs(variance)), np.inf)  # constants never enter
        self.weights = np.zeros((len(self.y), x.shape[1]))
        share = np.clip(self.y @ self.shares, 0.5 / (rows + 1), 1 - 0.5 / (rows + 1))
        self.intercepts = np.log(share / (1 - share))
        self.logits = np.repeat(self.intercepts[:, None], rows, axis=1)
        self.gradients = np.stack([self._gradient(output) for output in range(len(self.y))])
        self.penalty = float(np.abs(self.gradients).max(initial=0.0))  # the smallest that zeroes all weights

    def solve(self, penalty: float) -> None:
        for output, y in enumerate(self.y):
            if min(y @ self.shares, (1 - y) @ self.shares) > 0:
                self._solve_output(output, penalty)
        self.penalty = penalty

    def _gradient(self, output: int) -> np.ndarray:
        """Of the log likelihood, for scaled columns."""
        residuals = self.y[output] - expit(self.logits[output])
        return self.x.T @ (residuals * self.shares) / self.scale

    def _objective(self, output: int, penalty: float, weights: np.ndarray, logits: np.ndarray) -> float:
        used = weights != 0
        loss = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - self.y[output] * logits
        return loss @ self.shares + penalty * np.sum(self.scale[used] * np.abs(weights[used]))

    def _solve_output(self, output: int, penalty: float) -> None:
        x, y, weights, logits = self.x, self.y[output], self.weights[output], self.logits[output]
        objective = self._objective(output, penalty, weights, logits)
        for _ in range(_MOST_NEWTON_STEPS):
            gradient = self.gradients[output]
            violation = np.where(
                weights != 0, np.abs(gradient - penalty * np.sign(weights)), np.abs(gradient) - penalty
            )
            if violation.max(initial=0.0) <= self.tolerance * penalty:
                return
            active = np.flatnonzero((weights != 0) | (violation > 0))
            p = expit(logits)
            curvature = np.maximum(p * (1 - p), 1e-5) * self.shares
            proposal, moved = weights.copy(), np.zeros(len(y))
            precision = max(0.5 * self.tolerance * penalty, 0.1 * violation.max())
            shift = _descend(
                x.indptr.astype(np.int64), x.indices.astype(np.int32, copy=False), x.data, active, self.scale,
                curvature, (y - p) * self.shares, penalty, precision, proposal, moved,
                np.empty((len(active), 2)),
            )  # fmt: skip
            step = 1.0
            while True:  # a full Newton step can overshoot on nearly separable rows
                tried = weights + step * (proposal - weights), logits + step * (moved + shift)
                reached = self._objective(output, penalty, *tried)
                if reached <= objective or step < 1e-3:
                    break
                step /= 2
            objective, weights[:], logits[:] = reached, *tried
            self.intercepts[output] += step * shift
            self.gradients[output] = self._gradient(output)


@inlined
def _soft_threshold(value: float, amount: float) -> float:
    return max(value - amount, 0.0) + min(value + amount, 0.0)


@kernel
def _descend(
    starts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    active: np.ndarray,
    scale: np.ndarray,
    curvature: np.ndarray,
    residuals: np.ndarray,
    penalty: float,
    precision: float,
    weights: np.ndarray,
    moved: np.ndarray,
    moments: np.ndarray,
) -> float:
    """Minimise the quadratic model over the active columns. Returns the intercept's change.

    Columns are centred implicitly: the intercept's change, `shift`, follows every update without touching
    the rows. Otherwise frequent words and the intercept would chase each other for many sweeps.
    """
    total_curvature = total_residual = 0.0
    for i in range(len(curvature)):
        total_curvature += curvature[i]
        total_residual += residuals[i]
    shift = total_residual / total_curvature
    for k, j in enumerate(active):
        first = second = 0.0
        for entry in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            weighted = curvature[np.uint32(rows[entry])] * values[entry]
            first += weighted
            second += weighted * values[entry]
        moments[k, 0], moments[k, 1] = first, max(second - first * first / total_curvature, 1e-30)

    for _ in range(_MOST_SWEEPS):
        worst = 0.0
        for k, j in enumerate(active):
            entries = range(np.uint64(starts[j]), np.uint64(starts[j + 1]))
            first, spread = moments[k, 0], moments[k, 1]
            gradient = -shift * first
            for entry in entries:
                gradient += values[entry] * residuals[np.uint32(rows[entry])]
            change = _soft_threshold(weights[j] * spread + gradient, penalty * scale[j]) / spread - weights[j]
            if change != 0:
                weights[j] += change
                shift -= change * first / total_curvature
                worst = max(worst, abs(change) * spread / scale[j])
                for entry in entries:
                    row = np.uint32(rows[entry])
                    moved[row] += change * values[entry]
                    residuals[row] -= change * values[entry] * curvature[row]
        if worst <= precision:
            break
    return shift
