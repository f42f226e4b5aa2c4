"""`student`: an n-gram model that also learns from class names, and from a teacher's labels for the pool."""

import copy
import math
from dataclasses import replace

import numpy as np

from textjury import arrays
from textjury.metrics.calibration import calibrate
from textjury.models.base import Task
from textjury.models.linear.head import Problem
from textjury.models.linear.lsa import Lsa
from textjury.models.linear.ngram import Ngram
from textjury.models.linear.ngram_learner import Learner, NgramSettings
from textjury.models.self_training import pseudo_label, stacking_weights_by_fold
from textjury.text import tokenise
from textjury.text.counts import SparseRows

_PENALTY, _TEACHER_PENALTY = 0.7, 1.5
_POOL_WEIGHT = 0.5  # of a pool text whose label is certain
_COST_OF_HALVING = 0.1  # a teacher that labels half as many texts must have this much less log loss


class StudentLearner(Learner):
    """Its texts are the labelled rows, the class names and then the pool.

    A set of labelled rows stands for itself, the names, and the pool as labelled by a teacher of those rows.
    """

    def __init__(self, task: Task, settings: NgramSettings) -> None:
        phrases = task.labels.phrases() if task.labels.descriptions else []
        texts = [task.corpus.texts, arrays.strings(phrases), *([task.pool.texts] if task.pool else [])]
        corpus, labelled, target = tokenise(arrays.joined(texts)), len(task.corpus), task.target
        duplicates = labelled + np.arange(len(corpus))  # the pool has none
        duplicates[:labelled] = np.arange(labelled) if task.duplicates is None else task.duplicates
        named, weights = np.arange(len(phrases)), np.ones(len(corpus), np.float32)
        weights[:labelled] = 1 if task.weights is None else task.weights
        targets = np.zeros((len(corpus), *task.labels.targets.shape[1:]), task.labels.targets.dtype)
        targets[: labelled + len(named)] = np.concatenate(
            [task.labels.targets, target.from_members(named, named, len(named))]
        )
        labels = replace(task.labels, targets=targets)
        joined = replace(task, corpus=corpus, labels=labels, folds=[], weights=weights, duplicates=duplicates)
        self.supervised, self.task = Learner(joined, settings), task
        self.features, self.names = self.supervised.features, labelled + named
        self.pool = np.arange(labelled + len(named), len(corpus))
        self.lessons: dict[bytes, tuple[Learner, np.ndarray]] = {}
        teacher = self._teacher() if task.pool else [None] * len(task.training_sets)
        # Without a refit the last set is the fold's, which must have the fold's own teacher.
        for train, logits in reversed(list(zip(task.training_sets, teacher, strict=True))):
            learner, rows = copy.copy(self.supervised), np.concatenate([train, self.names])
            if logits is not None:
                taught, own, own_weights = self.pool[: len(logits)], targets.copy(), weights.copy()
                own[taught], confidences = pseudo_label(task, train, logits)
                own_weights[taught] = _POOL_WEIGHT * confidences**2
                learner.task = replace(joined, labels=replace(labels, targets=own), weights=own_weights)
                rows = np.concatenate([rows, taught])
            self.lessons[train.tobytes()] = learner, rows

    def _teacher(self) -> np.ndarray:
        """(folds + 1, texts, outputs) logits for the pool's first texts, from the best teacher."""
        task = self.task
        teachers = [
            (fit.valid_logits, fit.pool_logits) for fit in task.teachers if fit.pool_logits is not None
        ]
        if not teachers or (task.folds and all(each.shape[1] < len(self.pool) for _, each in teachers)):
            teachers.append(self._offline_teacher())
        if len(teachers) == 1 or not task.folds:
            return teachers[0][1]
        losses = [
            calibrate([valid], task.labels.targets[task.valid_rows]).loss
            * (1 + _COST_OF_HALVING * math.log2(len(self.pool) / pool.shape[1]))
            for valid, pool in teachers
        ]
        return teachers[np.argmin(losses)][1]

    def _offline_teacher(self) -> tuple[np.ndarray, np.ndarray]:
        """Validation and pool logits of two stacked SVMs: on the n-grams, and on the pool's LSA vectors."""
        task, joined, order = self.task, self.supervised.task, self.supervised.settings.character_order
        assert task.pool
        task.progress(0.05, "learning word vectors")
        if (key := (Lsa, order)) not in task.cache:
            task.cache[key] = Lsa(task.pool, order)
        lsa: Lsa = task.cache[key]
        vectors = np.vstack([lsa.vectors(joined.corpus.take(np.arange(self.pool[0]))), lsa.own_vectors])
        dense, valid, pool = SparseRows.from_dense(vectors), [], []
        for train, held in zip(
            task.training_sets, [*(fold.valid for fold in task.folds), self.pool[:0]], strict=True
        ):
            rows, asked = np.concatenate([train, self.names]), np.concatenate([held, self.pool])
            problems = (
                Problem(joined, dense, vectors.shape[1], rows),
                replace(self.supervised.problem(rows), public=None),
            )
            logits = np.concatenate([each.path((_TEACHER_PENALTY,), asked) for each in problems])
            valid.append(logits[:, : len(held)])
            pool.append(logits[:, len(held) :])
        members = np.concatenate(valid, axis=1)
        mixes = stacking_weights_by_fold(task, members)
        return np.tensordot(mixes[-1], members, 1), np.einsum("km,kmto->kto", mixes, pool)

    def scales(self, rows: np.ndarray) -> np.ndarray:
        return Learner.scales(*self.lessons[rows.tobytes()])

    def common(self, rows: np.ndarray) -> np.ndarray:
        return Learner.common(*self.lessons[rows.tobytes()])

    def problem(self, rows: np.ndarray, scales: np.ndarray | None = None) -> Problem:
        return Learner.problem(*self.lessons[rows.tobytes()], scales)


class Student(Ngram):
    learner = StudentLearner

    @staticmethod
    def defaults(name: str, task: Task) -> NgramSettings:
        corpus = max(task.corpus, task.pool or tokenise(task.labels.phrases()), key=len)
        settings = Ngram.defaults(name, replace(task, corpus=corpus))
        return copy.replace(settings, supervision=0.5, rarity=0.7, penalty=_PENALTY)
