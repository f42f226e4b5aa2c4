"""The probe of `embed` with a pool, or with classes that are known only by name.

The probe labels the pool, the labels propagate between neighbours, and two more heads learn from them.
Each fold does all of that on its own, and validation rows then decide whether the new heads count.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from textjury.errors import TrainingError
from textjury.kernels.threads import parallel_map
from textjury.metrics.calibration import calibrate
from textjury.models.base import Task
from textjury.models.embeddings import unit
from textjury.models.linear.head import Problem
from textjury.models.pretrained.probe import Blocks, Probe, ProbeLearner, Space, svm_head
from textjury.models.self_training import (
    SPREAD,
    Propagation,
    neighbour_graph,
    pseudo_label,
    spread,
    stacking_weights_by_fold,
)
from textjury.text.counts import SparseRows

_COMPONENTS = 384  # principal components, over all blocks, that the pool's heads learn from
_POOL_WEIGHT, _PENALTY = 0.3, 0.7  # of the SVM
_SHRINKAGE = 0.5  # of LDA, as a share of the mean variance
_ROUNDS_FROM_NAMES, _NAME_WEIGHT = 3, 0.3  # the names' own head, against each of the two that are learned


@dataclass(frozen=True)
class Pool:
    """What is learned from the pool without labels, and so may be shared by all folds."""

    blocks: Blocks
    graph: Any
    axes: list[tuple[np.ndarray, np.ndarray]]  # each block's variances and principal axes

    @classmethod
    def of(cls, task: Task, blocks: Blocks, last_layers: np.ndarray) -> Self:
        centred = [unit(block - block.mean(axis=0)) for block in blocks]
        graph = neighbour_graph(
            unit(np.hstack([centred[place] for place in last_layers])), Propagation.of(task).neighbours
        )
        return cls(blocks, graph, [np.linalg.eigh(x.T @ x) for x in centred])

    def basis(self, space: Space) -> np.ndarray:
        """(the space's features, components) orthonormal: the axes with the most variance in that space."""
        from scipy.linalg import block_diag

        kept = [
            (share * values, axes)
            for share, (values, axes) in zip(space.shares, self.axes, strict=True)
            if share
        ]
        order = np.argsort(-np.concatenate([values for values, _ in kept]))[:_COMPONENTS]
        return block_diag(*(axes for _, axes in kept))[:, order]


def fit_semi_supervised(learner: ProbeLearner, pool: Pool | None, penalty: float | None) -> Probe:
    task = learner.task
    if not task.folds:
        return _from_names(learner, pool)
    record, sets, blocks = learner.validate(penalty)[1], task.training_sets, learner.blocks
    spaces = [learner.space(train) for train in sets]
    held = [space.features(blocks, fold.valid) for space, fold in zip(spaces, task.folds, strict=False)]

    def validated(heads: Any) -> np.ndarray:
        """Each fold's heads, (..., features + 1, outputs), on its own rows: (..., valid rows, outputs)."""
        return np.concatenate([_apply(each, x) for each, x in zip(heads, held, strict=False)], axis=-2)

    def supervised(train: np.ndarray) -> np.ndarray:
        return np.stack(
            [svm_head(learner.problem(train), record["penalty"]), *learner.discriminants(train).values()]
        )

    members = parallel_map(supervised, sets)
    mixes = stacking_weights_by_fold(task, validated(members))
    heads = [
        _with_named_classes(learner, train, np.tensordot(mix, each, 1))
        for train, mix, each in zip(sets, mixes, members, strict=True)
    ]
    logits, head, pool_logits, before = validated(heads), heads[-1], None, None
    if pool:

        def teach(k: int) -> tuple[np.ndarray, np.ndarray]:
            task.progress(k / len(sets), "learning from unlabelled texts")
            x = spaces[k].features(pool.blocks)
            own = np.stack([heads[k], *_self_train(learner, pool, spaces[k], sets[k], x)(heads[k])])
            return own, _apply(own, x)

        members, on_pool = zip(*parallel_map(teach, range(len(sets))), strict=True)
        valid, truth = validated(members), task.labels.targets[task.valid_rows]
        mixes = stacking_weights_by_fold(task, valid)
        stacked = np.tensordot(mixes[-1], valid, 1)
        if mixes[-1, 1:].any() and calibrate([stacked], truth).loss < calibrate([logits], truth).loss:
            before, logits, head = logits, stacked, np.tensordot(mixes[-1], members[-1], 1)
        else:
            mixes[-1] = 1, 0, 0
        pool_logits = np.einsum("km,kmto->kto", mixes, on_pool)
        record["pool"] = {
            "texts": len(pool.blocks[0]),
            "weight": float(1 - mixes[-1, 0]) * (before is not None),
        }
    space = spaces[-1]
    return Probe(
        space.centres, space.split(head[:-1]), head[-1], space.shares, logits, record, pool_logits, before
    )


def _apply(head: np.ndarray, x: np.ndarray) -> np.ndarray:
    return x @ head[..., :-1, :] + head[..., -1:, :]


def _name_head(task: Task, names: np.ndarray, sums: Any = 0) -> np.ndarray:
    """The cosine to each class's name, less what all names share. `sums` of labelled rows join the names."""
    head = np.pad(unit(unit(names - names.mean(axis=0)) + sums).T, ((0, 1), (0, 0)))
    return head[:, 1:] - head[:, :1] if task.target.binary else head


def _with_named_classes(learner: ProbeLearner, train: np.ndarray, head: np.ndarray) -> np.ndarray:
    """Classes without rows get their names' outputs, with the mean and the variance of the other classes'."""
    task, space = learner.task, learner.space(train)
    absent = replace(task.labels, targets=task.labels.targets[train]).without_rows()
    if learner.names is None or task.target.binary or not absent.any():
        return head
    x, named = space.features(learner.blocks, train), _name_head(task, space.features(learner.names))
    known = _apply(head, x)[:, ~absent]
    named *= np.median(known.std(axis=0)) / (np.median(_apply(named, x)[:, ~absent].std(axis=0)) + 1e-6)
    named[-1] += np.median(known.mean(axis=0)) - _apply(named, x).mean(axis=0)
    return np.where(absent, named, head)


def _self_train(
    learner: ProbeLearner, pool: Pool, space: Space, train: np.ndarray, x: np.ndarray
) -> Callable[[np.ndarray], list[np.ndarray]]:
    """A function from a head to two that learn from the `train` rows and its labels for the pool's `x`."""
    task, basis = learner.task, pool.basis(space)
    z, target = np.vstack([space.features(learner.blocks, train) @ basis, x @ basis]), task.target
    labelled = np.ones(len(train), np.float32) if task.weights is None else task.weights[train]

    def learn(head: np.ndarray) -> list[np.ndarray]:
        guessed, confidences = pseudo_label(task, train, _apply(head, x), pool.graph)
        targets = np.concatenate([task.labels.targets[train], guessed])
        weights = np.concatenate([labelled, _POOL_WEIGHT * confidences])
        joined = replace(task, labels=replace(task.labels, targets=targets), weights=weights)
        heads = [
            svm_head(Problem(joined, SparseRows.from_dense(z), z.shape[1], np.arange(len(z))), _PENALTY),
            _lda(joined, z, target.one_hot(targets), np.concatenate([labelled, confidences**2])[:, None]),
        ]
        return [np.vstack([basis @ each[:-1], each[-1]]) for each in heads]

    return learn


def _lda(task: Task, z: np.ndarray, members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A shrinkage LDA head with equal priors. With several labels a row, the scatter is the total one."""
    members, exclusive = members * weights, not task.target.multilabel
    counts = members.sum(axis=0) + np.float32(1e-6)
    means = members.T @ z / counts[:, None]
    scatter = ((z * weights).T @ z - (means.T * counts) @ means * exclusive) / weights.sum()
    scatter += (_SHRINKAGE * scatter.diagonal().mean() + 1e-9) * np.eye(len(scatter), dtype=np.float32)
    directions = np.linalg.solve(scatter, means.T)
    head = np.vstack([directions, -np.sum(means.T * directions, axis=0) / 2])
    return head[:, 1:] - head[:, :1] if task.target.binary else head


def _from_names(learner: ProbeLearner, pool: Pool | None) -> Probe:
    """Zero-shot: with nothing to validate on, every weight is fixed beforehand."""
    task, rows, names = learner.task, learner.task.final_rows, learner.names
    if names is None:
        raise TrainingError("without labelled rows it needs class_names")
    texts = pool.blocks if pool else names
    space = Space(
        [block.mean(axis=0) for block in texts], (learner.prior / learner.prior.sum()).astype(np.float32)
    )
    x, members = space.features(texts), task.target.one_hot(task.labels.targets).astype(np.float32)

    def standardised(head: np.ndarray) -> np.ndarray:
        head = head * np.float32(SPREAD / spread(task.target, _apply(head, x)))
        if task.target.multilabel:  # about one label a text
            head[-1] -= np.quantile(_apply(head, x), 1 - 1 / task.outputs)
        return head

    examples = space.features(learner.blocks)
    if len(rows) and not pool:  # what all texts share would favour the classes that have rows
        examples -= examples.mean(axis=0)
    sums = members.T @ examples / 2  # a name counts as two rows
    head = named = standardised(_name_head(task, space.features(names), sums))
    if pool:
        learn = _self_train(learner, pool, space, rows, x)
        for _ in range(_ROUNDS_FROM_NAMES):
            head = standardised(_NAME_WEIGHT * named + sum(map(standardised, learn(head))))
    nothing, pool_logits = np.empty((0, task.outputs), np.float32), _apply(head, x)[None] if pool else None
    return Probe(
        space.centres,
        space.split(head[:-1]),
        head[-1],
        space.shares,
        nothing,
        {},
        pool_logits,
        nothing.copy() if pool else None,
    )
