"""`lasso`: L1 logistic regression on log(1 + count) of words. Validation AUC picks the penalty."""

import copy
from typing import Annotated, Any

import msgspec
import numpy as np

from textjury.metrics.scores import Outcome, merit, score
from textjury.models.base import Count, Fit, Model, Settings, Task
from textjury.models.rare import COMMON, common_entries, unpack
from textjury.serialisation import Saved
from textjury.text import UNKNOWN, Corpus, Vocabulary
from textjury.text.counts import SparseRows, count_ids

_STRONGEST_WORDS = 10


class LassoSettings(Settings, frozen=True):
    vocabulary: Count = 10_000
    punctuation: bool = False
    penalties: Count = 60
    smallest_penalty: Annotated[float, msgspec.Meta(gt=0, lt=1)] = 0.001  # as a share of the largest
    patience: Count = 8  # penalties without a better score before the path ends


def _log_counts(corpus: Corpus, vocabulary: Vocabulary) -> SparseRows:
    known = corpus.tokens.translate(vocabulary.look_up(corpus.lowered, unknown=-1))
    dtype = np.uint16 if known.lengths.max(initial=0) < 2**16 else np.float32
    counts = count_ids(known.ids[None], known.offsets, len(vocabulary), dtype=dtype)
    return counts._replace(values=np.log1p(counts.values, dtype=np.float32))


class _Problem:
    """A vocabulary and a path, both learned from the given rows."""

    def __init__(self, task: Task, settings: LassoSettings, rows: np.ndarray, valid: np.ndarray) -> None:
        from textjury.models.linear.lasso_path import LassoPath

        self.vocabulary = Vocabulary.fit(
            task.corpus, rows, settings.vocabulary, punctuation=settings.punctuation
        )
        counts = _log_counts(task.corpus, self.vocabulary)
        x = counts.to_scipy(len(self.vocabulary))
        weights = None if task.weights is None else task.weights[rows]
        self.path, self.valid_x = LassoPath(x[rows], task.indicators[rows], sample_weights=weights), x[valid]
        self.common = common_entries(task, counts, len(self.vocabulary), rows)

    def valid_logits(self, public: bool = False) -> np.ndarray:
        weights = self.path.weights * self.common if public else self.path.weights
        return self.valid_x @ weights.T + self.path.intercepts

    def save(self) -> Saved:
        used = np.flatnonzero(self.path.weights.any(axis=0))
        arrays = {
            "words": Vocabulary([self.vocabulary.words[i] for i in used]).to_array(),
            "weights": np.ascontiguousarray(self.path.weights[:, used].T, np.float32),
            "intercepts": self.path.intercepts.astype(np.float32),
            COMMON: np.packbits(self.common[used]),
        }
        return Saved({}, arrays)


class Lasso(Model):
    @staticmethod
    def defaults(name: str, task: Task) -> LassoSettings:
        return LassoSettings() if task.classic else LassoSettings(vocabulary=30_000, punctuation=True)

    @staticmethod
    def vary(settings: LassoSettings, random: np.random.Generator) -> LassoSettings:
        vocabulary = int(settings.vocabulary * 2 ** random.uniform(-2, 1)) + 10
        return copy.replace(settings, vocabulary=vocabulary, punctuation=bool(random.integers(2)))

    @classmethod
    def fit(cls, task: Task, settings: LassoSettings) -> Fit:
        problems = [_Problem(task, settings, *fold) for fold in task.folds]
        largest = max(problem.path.penalty for problem in problems) or 1.0
        penalties = largest * np.geomspace(1, settings.smallest_penalty, settings.penalties)
        truth = task.labels.targets[task.valid_rows]
        path: list[dict[str, Any]] = []
        best_step, best = 0, (-np.inf, -np.inf)
        for step, penalty in enumerate(penalties):
            for problem in problems:
                problem.path.solve(penalty)
            logits = np.concatenate([problem.valid_logits() for problem in problems])
            outcome = Outcome(truth, truth, task.target.probabilities(logits))
            auc, loss = score(outcome, "auc"), score(outcome, "log_loss")
            path.append(
                {"penalty": penalty, "words": int(np.count_nonzero(problems[0].path.weights)), "auc": auc}
            )
            merits = merit(auc, "auc"), merit(loss, "log_loss")  # on easy data AUC ties at 1
            if merits > best:
                best_step, best, valid_logits, saved = step, merits, logits, problems[0].save()
                public_logits = np.concatenate([problem.valid_logits(public=True) for problem in problems])
            task.progress((step + 1) / len(penalties), f"penalty {penalty:.2g}")
            if step - best_step >= settings.patience or task.out_of_time:
                break
        if task.refit:
            everything = _Problem(task, settings, np.arange(len(task.corpus)), np.arange(0))
            for penalty in penalties[: best_step + 1]:
                everything.path.solve(penalty)
            saved = everything.save()
        record = {
            "penalty": penalties[best_step],
            "path": path,
            "strongest": cls(saved).strongest_words(task),
        }
        return Fit(saved, valid_logits, cls.count_parameters(saved), record, public_logits)

    @staticmethod
    def count_parameters(saved: Saved) -> int:
        return int(np.count_nonzero(saved.arrays["weights"]))

    @classmethod
    def without_rare(cls, saved: Saved) -> Saved | None:
        if COMMON not in (arrays := saved.arrays):
            return None
        common = unpack(arrays[COMMON], len(arrays["weights"]))
        words, kept = Vocabulary.from_array(arrays["words"]).subset(common)
        smaller = {"words": words.to_array(), "weights": arrays["weights"][kept]}
        return Saved(saved.meta, arrays | smaller | {COMMON: np.packbits(common[kept])})

    def __init__(self, saved: Saved) -> None:
        self.vocabulary = Vocabulary.from_array(saved.array("words", np.uint8, None))
        self.intercepts = saved.array("intercepts", np.float32, None)
        weights = saved.array("weights", np.float32, len(self.vocabulary) - UNKNOWN - 1, len(self.intercepts))
        self.weights = np.pad(weights, ((UNKNOWN + 1, 0), (0, 0)))  # (ids, outputs)

    def logits(self, corpus: Corpus) -> np.ndarray:
        return _log_counts(corpus, self.vocabulary).dot(self.weights) + self.intercepts

    def contributions(self, text: Corpus, direction: np.ndarray) -> tuple[np.ndarray, float]:
        """Each token's share of `logits @ direction` for a corpus of one text, and the rest."""
        ids = np.maximum(self.vocabulary.look_up(text.lowered)[text.tokens.ids], 0)
        uses = np.bincount(ids)[ids]
        return (self.weights @ direction)[ids] * np.log1p(uses) / uses, self.intercepts @ direction

    def strongest_words(self, task: Task) -> list[list[tuple[str, float]]]:
        """For each class, the words that count most for it, weighed by how many texts hold them."""
        rows = np.bincount(_log_counts(task.corpus, self.vocabulary).columns, minlength=len(self.vocabulary))
        spread = np.sqrt(rows * (len(task.corpus) - rows + 1.0))
        by_class = self.weights if task.outputs == len(task.labels.classes) else self.weights * (-1, 1)
        return [
            [
                (self.vocabulary.words[word], float(weights[word]))
                for word in np.argsort(-weights * spread)[:_STRONGEST_WORDS]
                if weights[word] > 0
            ]
            for weights in by_class.T
        ]

    def vocabulary_words(self) -> list[str]:
        return self.vocabulary.own_words

    def to_onnx(self, inputs: Any) -> str:
        from textjury.models.linear.onnx import lasso_logits

        return lasso_logits(inputs, self.vocabulary, self.weights, self.intercepts)
