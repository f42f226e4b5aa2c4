"""A linear probe: the head of `embed`, on several blocks of frozen vectors.

A block is one pooled layer of one encoder. Marginal likelihood weighs the blocks, and a linear SVM learns
from them. On few rows it is stacked with linear discriminants, of the class means and the class names.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from textjury.models.base import Task
from textjury.models.embeddings import unit
from textjury.models.linear.head import Problem, validate
from textjury.models.self_training import stacking_weights
from textjury.text.counts import SparseRows

Blocks = Sequence[np.ndarray]  # each (rows, width), of unit length

_FEW_ROWS = 2_000  # with more, the discriminants add nothing
PENALTY, _ROWS_TO_SEARCH = 1.5, 500  # with fewer rows, a search for the penalty would follow noise
_EVIDENCE_ROWS = 400
_EVIDENCE_OUTPUTS = 8  # outputs are far from independent, so no more than this many count
_PRIOR_PRECISION, _PRIOR_NOISE = 0.5, 0.3  # of the log variances; the noise's share of variance
_MIN_SHARE, _MIN_ENCODER_SHARE = 0.04, 0.12  # less is not worth a block's or an encoder's time
_SHRINKAGE = 1.2  # added to the diagonal of the within-class scatter
_NAME_ROWS = 2.0  # a class's name counts as this many rows
_MIN_ROWS_PER_CLASS = 4  # on average, for the names alone to be a head


@dataclass(frozen=True)
class Space:
    """Blocks centred, made unit length again, scaled and joined. Encoders put all texts in a narrow cone."""

    centres: list[np.ndarray]  # each (width,)
    shares: np.ndarray  # (blocks,) of the squared length

    def features(self, blocks: Blocks, rows: Any = slice(None)) -> np.ndarray:
        """(rows, the kept blocks' widths)"""
        parts = zip(blocks, self.centres, np.sqrt(self.shares), strict=True)
        return np.hstack([unit(block[rows] - centre) * scale for block, centre, scale in parts if scale])

    def split(self, weights: np.ndarray) -> list[np.ndarray]:
        """Weights on the features, as weights on each centred unit block. A dropped block's are zero."""
        parts, first = [], 0
        for centre, scale in zip(self.centres, np.sqrt(self.shares), strict=True):
            stop = first + len(centre) * bool(scale)
            parts.append(
                weights[first:stop] * scale
                if scale
                else np.zeros((len(centre), weights.shape[1]), np.float32)
            )
            first = stop
        return parts


@dataclass(frozen=True)
class Probe:
    """logits = biases + the sum over blocks of unit(block - centre) @ weights"""

    centres: list[np.ndarray]
    weights: list[np.ndarray]  # each (width, outputs)
    biases: np.ndarray
    shares: np.ndarray  # (blocks,)
    valid_logits: np.ndarray
    record: dict[str, Any]
    pool_logits: np.ndarray | None = None  # as in Fit
    supervised_logits: np.ndarray | None = None


class ProbeLearner:
    """A task's blocks, from which heads can be learned on any of its rows.

    `prior` and `owners` give each block's expected weight and encoder. `names` has a row a class.
    A head is (features + 1, outputs), with the bias last.
    """

    def __init__(
        self, task: Task, blocks: Blocks, prior: np.ndarray, owners: np.ndarray, names: Blocks | None
    ) -> None:
        self.task, self.blocks, self.prior, self.owners, self.names = task, blocks, prior, owners, names
        self._spaces: dict[bytes, Space] = {}

    def space(self, train: np.ndarray) -> Space:
        if (key := train.tobytes()) not in self._spaces:
            self._spaces[key] = _fit_space(self.task, self.blocks, self.prior, self.owners, train)
        return self._spaces[key]

    def problem(self, train: np.ndarray) -> Problem:
        x = self.space(train).features(self.blocks)
        return Problem(self.task, SparseRows.from_dense(x), x.shape[1], train)

    def discriminants(self, train: np.ndarray) -> dict[str, np.ndarray]:
        # With several labels a row, some are always rare.
        if len(self.task.corpus) > _FEW_ROWS and not self.task.target.multilabel:
            return {}
        space = self.space(train)
        names = self.names and space.features(self.names)
        return _discriminants(self.task, train, space.features(self.blocks, train), names)

    def validate(self, penalty: float | None) -> tuple[np.ndarray, dict[str, Any]]:
        few = len(self.task.corpus) < _ROWS_TO_SEARCH
        return validate(self.task, self.problem, penalty or (PENALTY if few else None))


def svm_head(problem: Problem, penalty: float) -> np.ndarray:
    return np.hstack(problem.solve(penalty, lambda svm, _: np.vstack([svm.weights, svm.bias])))


def fit_probe(learner: ProbeLearner, penalty: float | None) -> Probe:
    task, (logits, record) = learner.task, learner.validate(penalty)
    space = learner.space(task.final_rows)
    head = svm_head(learner.problem(task.final_rows), record["penalty"])
    if heads := learner.discriminants(task.final_rows):
        parts = []
        for fold in task.folds:
            x = learner.space(fold.train).features(learner.blocks, fold.valid)
            parts.append([x @ each[:-1] + each[-1] for each in learner.discriminants(fold.train).values()])
        members = [logits, *np.concatenate(parts, axis=1)]
        mix = stacking_weights(task, members)  # names that mislead get no weight
        logits, head = np.tensordot(mix, members, 1), np.tensordot(mix, [head, *heads.values()], 1)
        record["stack"] = dict(zip(["svm", *heads], mix.tolist(), strict=True))
    return Probe(space.centres, space.split(head[:-1]), head[-1], space.shares, logits, record)


def _fit_space(task: Task, blocks: Blocks, prior: np.ndarray, owners: np.ndarray, train: np.ndarray) -> Space:
    weights = np.zeros(len(task.corpus), np.float32)
    weights[train] = 1 if task.weights is None else task.weights[train]
    centres = [weights @ block / max(weights.sum(), np.float32(1e-9)) for block in blocks]
    rows = np.random.default_rng(task.seed).permutation(np.flatnonzero(weights))[:_EVIDENCE_ROWS]
    centred = (unit(block[rows] - centre) for block, centre in zip(blocks, centres, strict=True))
    members = task.target.one_hot(task.labels.targets[rows])
    shares = _fit_kernel_weights(np.stack([x @ x.T for x in centred]), members, prior / prior.sum())
    minor = (shares < _MIN_SHARE) | (np.bincount(owners, shares)[owners] < _MIN_ENCODER_SHARE)
    shares[minor & (shares < shares.max())] = 0
    return Space(centres, (shares / shares.sum()).astype(np.float32))


def _fit_kernel_weights(kernels: np.ndarray, members: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Each kernel's share in a Gaussian process on the class indicators, by marginal likelihood.

    `kernels` are (blocks, rows, rows), and `members` (rows, classes) bool.
    """
    from scipy.linalg import lapack
    from scipy.optimize import minimize

    counts, rows = members.sum(axis=0), len(members)
    y = members[:, (counts > 0) & (counts < rows)].astype(np.float32)
    # Only classes with several rows show which texts belong together.
    repeated = 1 - y.shape[1] / max(y.sum(), 1)
    if len(kernels) == 1 or not y.size or not repeated:
        return prior.copy()
    y -= y.mean(axis=0)
    outputs = repeated * np.clip(y.shape[1] - 1, 1, _EVIDENCE_OUTPUTS)
    flat, start = kernels.reshape(len(kernels), -1), np.log([*prior, _PRIOR_NOISE])

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log posterior of the log variances, with the overall scale at its best."""
        variances = np.exp(logs).astype(np.float32)
        covariance = (variances[:-1] @ flat).reshape(rows, rows) + np.float32(1)  # 1 for the intercept
        covariance.flat[:: rows + 1] += variances[-1]
        cholesky = lapack.spotrf(covariance, lower=True)[0]
        inverse_cholesky = lapack.strtri(cholesky, lower=True)[0]
        precision = inverse_cholesky.T @ inverse_cholesky
        duals = precision @ y
        quadratic = np.sum(duals * y, dtype=float)
        slope = precision - np.float32(rows / quadratic) * (duals @ duals.T)
        value = rows * np.log(quadratic) + 2 * np.log(cholesky.diagonal()).sum(dtype=float)
        gradient = np.append(flat @ slope.ravel(), slope.trace()) * variances
        away = logs - start
        return (
            (outputs * value + _PRIOR_PRECISION * away @ away) / 2,
            outputs * gradient / 2 + _PRIOR_PRECISION * away,
        )

    # The least noise keeps the covariance positive definite in float32, even with copies of a text.
    bounds = [(-8.0, 1.5)] * len(kernels) + [(-4.5, 3.0)]
    options = {"maxiter": 15, "gtol": 0.2, "ftol": 1e-4}
    variances = np.exp(
        minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x[:-1]
    )
    return variances / variances.sum()


def _discriminants(task: Task, train: np.ndarray, x: np.ndarray, names: Any) -> dict[str, np.ndarray]:
    """Shrinkage LDA heads, each (features + 1, outputs), that differ in their class prototypes."""
    from scipy.linalg import cho_factor, cho_solve

    weights = np.ones((len(train), 1), np.float32) if task.weights is None else task.weights[train, None]
    members = task.target.one_hot(task.labels.targets[train]).astype(np.float32)
    sums, counts = (members * weights).T @ x, (members * weights).sum(axis=0)[:, None]  # a row a class
    prototypes = {}
    if exclusive := not task.target.multilabel:
        prototypes["means"] = sums / np.maximum(counts, np.float32(1e-9))
        x = x - members @ prototypes["means"]
    if names is not None:
        names = unit(names - names.mean(axis=0) * (len(names) > 1))  # what all names share says only "a name"
        if exclusive:
            prototypes["named means"] = (sums + _NAME_ROWS * names) / (counts + _NAME_ROWS)
        # A class of two or three rows loses much to each fold, which would flatter the names alone.
        if not exclusive or len(task.corpus) >= _MIN_ROWS_PER_CLASS * len(names):
            prototypes["names"] = names
    if not prototypes:
        return {}
    # By the Woodbury identity, the scatter is inverted in the space of the rows.
    x = (x * np.sqrt(weights))[:: 1 + len(x) // _FEW_ROWS]
    factor = cho_factor(x @ x.T + _SHRINKAGE * np.eye(len(x), dtype=np.float32), check_finite=False)
    heads = {}
    for kind, each in prototypes.items():
        directions = each.T - x.T @ cho_solve(factor, x @ each.T, check_finite=False)  # (features, classes)
        head = np.vstack([directions, -np.sum(each.T * directions, axis=0) / 2 * exclusive])
        heads[kind] = head[:, 1:] - head[:, :1] if task.target.binary else head
    return heads
