"""A linear head on rows of unit length, with its penalty chosen on validation rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from textjury.kernels.threads import parallel_map
from textjury.metrics.calibration import calibrate
from textjury.models.base import Task
from textjury.models.linear.svm import Svm, output_blocks
from textjury.text.counts import SparseRows

_PENALTIES = (12.0, 4.0, 1.5, 0.5, 0.15)
_SEARCH_ROWS = 1_000  # validation rows that suffice to choose the penalty
_SEARCH_LABELS = 100
_TOLERANCE = 0.05
_MANY_OUTPUTS, _MANY_PAIRS = 48, 300_000  # pairs of a row and an output
_SLACK = 0.1


@dataclass(frozen=True)
class Problem:
    task: Task
    x: SparseRows  # all of the task's rows
    width: int
    rows: np.ndarray  # those to learn from
    public: Callable[[np.ndarray], SparseRows] | None = None  # some rows of `x`, without rare features

    @property
    def slack(self) -> float:
        """Above 0 for a large sparse problem with many outputs, which is solved on hard negatives."""
        rows, outputs = len(self.x.offsets) - 1, self.task.outputs
        sparse = len(self.x.columns) < rows * self.width
        return _SLACK * (sparse and outputs > _MANY_OUTPUTS and rows * outputs > _MANY_PAIRS)

    def _solver(self, block: slice) -> Svm:
        task = self.task
        indicators = task.target.indicators(task.labels.targets, block)  # all of them might not fit in memory
        return Svm(self.x, self.width, indicators, self.rows, task.seed, task.weights, self.slack)

    def path(self, penalties: tuple[float, ...], valid: np.ndarray) -> np.ndarray:
        """(penalties, valid, outputs) logits. With `public`, as many columns again follow, from its rows."""
        blocks = output_blocks(self.task.outputs)
        public = self.public(valid) if self.public else None
        logits = np.empty((len(penalties), len(valid), 1 + bool(public), self.task.outputs), np.float32)

        def solve_path(job: tuple[slice, np.ndarray]) -> None:
            block, steps = job
            svm = self._solver(block)
            for step in steps:
                svm.solve(penalties[step], _TOLERANCE)
                logits[step, :, 0, block] = svm.decisions(valid)
                if public:
                    logits[step, :, 1, block] = svm.decisions(np.arange(len(valid)), public)

        # A lone block would leave threads idle, so its path is followed in two halves.
        halves = np.array_split(np.arange(len(penalties)), 1 + (len(blocks) == 1 and len(penalties) > 1))
        parallel_map(solve_path, product(blocks, halves))
        return logits.reshape(len(penalties), len(valid), -1)

    def solve[Result](self, penalty: float, keep: Callable[[Svm, slice], Result]) -> list[Result]:
        """What `keep` makes of each block of outputs. All blocks' dense weights might not fit in memory."""

        def solve_block(block: slice) -> Result:
            svm = self._solver(block)
            svm.solve(penalty, _TOLERANCE)
            return keep(svm, block)

        return parallel_map(solve_block, output_blocks(self.task.outputs))


def validate(
    task: Task, make_problem: Callable[[np.ndarray], Problem], penalty: float | None
) -> tuple[np.ndarray, dict[str, Any]]:
    """Logits for the validation rows, and a record of the `penalty`, which is searched for if None.

    `make_problem` makes the problem of learning from some rows.
    """
    problem_of = lru_cache(1)(lambda fold: make_problem(task.folds[fold].train))
    logits, searched = [], []
    if penalty is None:
        losses, paths = _search(task, problem_of)
        penalty = min(losses, key=losses.__getitem__)
        logits = [path[list(losses).index(penalty)] for path in paths]
        searched = [{"penalty": value, "log_loss": loss} for value, loss in losses.items()]
    logits += parallel_map(
        lambda fold: problem_of(fold).path((penalty,), task.folds[fold].valid)[0],
        range(len(logits), len(task.folds)),
    )
    if not logits:  # without validation rows
        logits = [np.empty((0, 2 * task.outputs), np.float32)]
    return np.concatenate(logits), {"penalty": penalty, "penalties": searched}


def _search(task: Task, problem_of: Callable[[int], Problem]) -> tuple[dict[float, float], list[np.ndarray]]:
    """Each penalty's calibrated log loss, and the paths of the first folds if they cover all outputs."""
    many = bool(problem_of(0).slack)
    # Each of many outputs has few positives, which a strong penalty would underfit.
    penalties = _PENALTIES[2:] if many else _PENALTIES
    # Labels that do not compete each have a loss of their own, so a sample of them can choose.
    step = max(task.outputs // _SEARCH_LABELS, 1) if many and task.target.multilabel else 1
    paths: list[np.ndarray] = []
    for number, fold in enumerate(task.folds):
        if sum(path.shape[1] for path in paths) < _SEARCH_ROWS:
            problem = problem_of(number)
            paths.append(replace(problem, task=_with_every(step, problem.task)).path(penalties, fold.valid))
    sampled = _with_every(step, task)
    joined = np.concatenate([path[..., : sampled.outputs] for path in paths], axis=1)
    truth, losses, start = sampled.labels.targets[task.valid_rows[: joined.shape[1]]], {}, None
    for penalty, logits in zip(penalties, joined, strict=True):
        start = calibrate([logits], truth, start)
        losses[penalty] = start.loss
    return losses, paths if step == 1 else []


def _with_every(step: int, task: Task) -> Task:
    """The task of every `step`th label."""
    if step == 1:
        return task
    labels = replace(task.labels, classes=task.labels.classes[::step], targets=task.labels.targets[:, ::step])
    return replace(task, labels=labels)
