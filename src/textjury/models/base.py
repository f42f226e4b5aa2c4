"""What a model family is given, and what it gives back."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa

from textjury.data.dataset import Labels
from textjury.data.splits import Fold
from textjury.data.targets import Target
from textjury.errors import InexpressibleError
from textjury.kernels.threads import RoundRobin, limit_threads, parallel_map, thread_count
from textjury.metrics.calibration import Calibration
from textjury.serialisation import Saved
from textjury.text import Corpus, tokenise

if TYPE_CHECKING:
    from textjury.onnx.inputs import Inputs

Count = Annotated[int, msgspec.Meta(ge=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e38)]  # finite, or JSON could not hold it
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e38)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Hyperparameters. They are saved with a model, so a new field's default must keep the old behaviour."""


def _ignore_progress(done: float, detail: str) -> None:
    pass


def _map_locally(task: Task, function: Callable[[Task, int], Any], thread_safe: bool) -> list[Any]:
    folds, threads = len(task.folds), thread_count()
    at_once = folds if thread_safe and threads > 1 else 1
    done, errors, turns = [0.0] * folds, list[BaseException](), RoundRobin(threads)

    def progress(member: int, share: float, detail: str) -> None:
        if errors:  # another fold's, or Ctrl-C, which only the main thread receives
            raise errors[0]
        done[member] = share
        task.progress(sum(done) / folds, detail)
        turns.pause()  # so that five folds keep two threads busy to the end

    def run(member: int) -> Any:
        own = task.within((task.deadline - time.monotonic()) / math.ceil((folds - member) / at_once))
        try:
            with turns, limit_threads(max(threads // at_once, 1)):
                return function(replace(own, progress=partial(progress, member)), member)
        except BaseException as error:
            errors.append(error)
            raise
        finally:
            done[member] = 1.0

    try:
        with limit_threads(at_once):
            return parallel_map(run, range(folds))
    finally:
        errors.append(KeyboardInterrupt())  # for a fold that still runs


@dataclass(frozen=True)
class Task:
    """All that a model may learn from. Test rows are never part of it."""

    corpus: Corpus  # training and validation rows
    labels: Labels
    folds: list[Fold]
    weights: np.ndarray | None = None  # (rows,) float32 sample weights with mean 1, or None if all are equal
    duplicates: np.ndarray | None = None  # (rows,) codes shared by copies and near-duplicates
    pool: Corpus | None = None  # unlabelled texts in random order, none of which duplicates another text
    teachers: Sequence[Fit] = ()  # for a family that distils: the other models, fitted on the same folds
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)  # shared by all tasks of a trial
    classic: bool = False  # follow the classic recipe
    refit: bool = True  # whether a model may be trained again on all rows, once its settings are chosen
    rejects_unfamiliar: bool = False  # then every encoder that is at hand is of use
    large_encoders: bool = False  # whether a download of hundreds of megabytes is welcome
    seed: int = 0
    device: str = "cpu"
    allowance: float = math.inf  # seconds for the whole line-up, by which costly models size themselves
    deadline: float = math.inf  # on time.monotonic's clock
    progress: Callable[[float, str], None] = _ignore_progress
    spread: Callable[[Task, Callable[[Task, int], Any]], list[Any]] | None = None  # to other machines

    def map_folds(self, function: Callable[[Task, int], Any], thread_safe: bool = False) -> list[Any]:
        """`function(task, fold's number)` for each fold, with a deadline and progress of its own.

        It may run on another machine, so it must pickle. A family that calls this sets `maps_folds`.
        If it is `thread_safe`, folds run side by side, and an error stops the others at their `progress`.
        """
        return self.spread(self, function) if self.spread else _map_locally(self, function, thread_safe)

    def within(self, seconds: float) -> Task:
        return replace(self, deadline=time.monotonic() + seconds)

    def detached(self) -> Task:
        """A copy to pickle, without its deadline, cache, teachers and callbacks."""
        return replace(self, deadline=math.inf, cache={}, teachers=(), progress=_ignore_progress, spread=None)

    @property
    def target(self) -> Target:
        return self.labels.target

    @property
    def outputs(self) -> int:
        return self.target.outputs

    @cached_property
    def valid_rows(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *(fold.valid for fold in self.folds)])

    @property
    def final_rows(self) -> np.ndarray:
        """The training rows of the final refit."""
        return np.arange(len(self.corpus)) if self.refit else self.folds[0].train

    @property
    def training_sets(self) -> list[np.ndarray]:
        """Each fold's training rows, and then `final_rows`."""
        return [*(fold.train for fold in self.folds), self.final_rows]

    @cached_property
    def indicators(self) -> np.ndarray:
        """(rows, outputs) bool: the one-vs-rest targets."""
        return self.target.indicators(self.labels.targets)

    @cached_property
    def mean_length(self) -> float:
        """In tokens. No text counts for more than a network reads, so one giant cannot skew it."""
        return float(np.minimum(self.corpus.tokens.lengths, 1_000).sum() / max(len(self.corpus), 1))

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline


@dataclass(frozen=True)
class Fit:
    saved: Saved
    valid_logits: np.ndarray  # (task.valid_rows, outputs), each row from a model that was not trained on it
    parameters: int
    record: dict[str, Any] = field(default_factory=dict)  # curves and the like, for results.json
    public_logits: np.ndarray | None = None  # `valid_logits` once rare entries are gone: see models/rare.py
    encodings: tuple[np.ndarray, ...] = ()  # `Model.encodings` of the task's texts
    pool_logits: np.ndarray | None = None  # (task.training_sets, the pool's first texts, outputs), to teach
    supervised_logits: np.ndarray | None = None  # `valid_logits` without the pool, if the model kept its help


# Maps a size limit in bytes to the model that fits it, or None.
type Shrink = Callable[[int], Fit | None]


class Model:
    """A family implements `defaults`, `fit`, `__init__` and `logits`. The other methods have defaults."""

    max_length: int | None = None  # the most tokens that it reads of a text

    @staticmethod
    def defaults(name: str, task: Task) -> Any:
        """The Settings that suit the task's measured properties."""
        return Settings()

    @staticmethod
    def vary(settings: Any, random: np.random.Generator) -> Any:
        """Randomly perturbed Settings, for a hyperparameter search."""
        return settings

    @classmethod
    def fit(cls, task: Task, settings: Any) -> Fit:
        raise NotImplementedError

    @classmethod
    def shrinker(cls, task: Task, fit: Fit, settings: dict[str, Any]) -> Shrink:
        """Lossy versions of a fit, packed, each with validation logits of its own."""
        return lambda room: None

    @classmethod
    def mark_rare(cls, task: Task, fit: Fit) -> Fit:
        """The fit with what `without_rare` needs, and `public_logits`, unless `fit` gave them already."""
        return fit

    @classmethod
    def without_rare(cls, saved: Saved) -> Saved | None:
        """The model without entries that too few texts hold, for publishing. None if it cannot tell which."""
        return None

    @staticmethod
    def count_parameters(saved: Saved) -> int:
        return sum(array.size for array in saved.arrays.values() if array.dtype.kind == "f")

    def __init__(self, saved: Saved) -> None:
        raise NotImplementedError

    def logits(self, corpus: Corpus) -> np.ndarray:
        """(texts, outputs). A text's row never depends on the other texts."""
        raise NotImplementedError

    def text_logits(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        """`logits` from raw texts, for a family that can do without a Corpus."""
        return self.logits(tokenise(texts))

    def logits_and_public(self, saved: Saved, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """`logits`, and those of `without_rare(saved)`, where `saved` is this model."""
        logits, public = self.logits(corpus), self.without_rare(saved)
        return logits, logits if public is None else type(self)(public).logits(corpus)

    def use_cache(self, task: Task, settings: Any) -> None:
        """From now on, reuse what `fit` left in the task's cache. Its logits stay the same."""

    def encodings(self, corpus: Corpus) -> list[np.ndarray]:
        """Each sentence encoder's (texts, width) int8 vectors. After `logits`, they cost nothing."""
        return []

    def vectors(self, corpus: Corpus) -> np.ndarray | None:
        """(texts, width) sentence vectors of unit length. None without a sentence encoder."""
        return None

    def contributions(self, text: Corpus, direction: np.ndarray) -> tuple[np.ndarray, float] | None:
        """Each token's exact share of `logits @ direction` for one text, and the rest.

        None if there is no such sum. Words are then deleted to see their effect.
        """
        return None

    def gate_activity(self, text: Corpus) -> dict[str, list[float | None]]:
        """For each token of one text, every gate's mean over units."""
        return {}

    def nearest_words(self, words: Sequence[str]) -> dict[str, list[tuple[str, float]]] | None:
        """Each word's neighbours by cosine. None without an embedding of words."""
        return None

    def window(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """(texts,) each: the place of the first token that it reads, and the place after its last."""
        firsts, stops = corpus.tokens.offsets[:-1], corpus.tokens.offsets[1:]
        return firsts, np.minimum(stops, firsts + self.max_length - 1) if self.max_length else stops

    def vocabulary_words(self) -> Sequence[str]:
        """Words that it knows, the most frequent first."""
        return ()

    def to_onnx(self, inputs: Inputs) -> str:
        """Add the model to `inputs.graph`, and name its (texts, outputs) float64 logits."""
        raise InexpressibleError("its family has no ONNX form")

    def to_transformers(
        self, folder: str, calibration: Calibration, labels: list[str], multilabel: bool, /
    ) -> Callable[[str], bool]:
        """Save a stock classifier of `transformers`, and tell which texts it should answer as this one does.

        A family that implements this sets `opens_in_transformers`.
        """
        raise InexpressibleError("its family has no stock class")
