"""A finished run: its candidates, and predictions from the chosen one."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from textjury.data.dataset import Dataset, Labels, ReadOptions
from textjury.data.labels import align
from textjury.data.targets import Target
from textjury.errors import InputError
from textjury.frames import as_texts, select_texts
from textjury.kernels.jit import brief_kernel
from textjury.metrics.calibration import Calibration
from textjury.metrics.familiarity import WORDS
from textjury.metrics.scores import Outcome
from textjury.metrics.thresholds import Decision
from textjury.models import family
from textjury.models.base import Model
from textjury.models.packing import unpacked
from textjury.run.results import Results
from textjury.run.sketch import Sketch
from textjury.serialisation import Saved
from textjury.text import Corpus, tokenise

_BATCH_CELLS = 1 << 20  # rows times classes: 8 MB for each array of probabilities


@dataclass(frozen=True)
class Candidate:
    """Something that could be shipped: one model or a blend, calibrated, with its thresholds."""

    parts: tuple[str, ...]  # the models whose logits it combines
    calibration: Calibration
    decision: Decision

    @cached_property
    def margins(self) -> tuple[float, np.ndarray]:
        """A weight and offsets by which one model's logits rank exclusive classes as `decision` does."""
        offsets = np.log(self.decision.margins(np.ones(1)))
        offsets[len(offsets) - len(self.calibration.biases) :] += self.calibration.biases
        return self.calibration.weights.item(), offsets


@brief_kernel
def _best_classes(logits: np.ndarray, weight: float, offsets: np.ndarray, decided: np.ndarray) -> None:
    first = len(offsets) - logits.shape[1]  # of two classes, the first has no logit
    if not 0 <= first <= 1:
        raise ValueError("the model and its calibration have different classes")
    for row in range(len(logits)):
        best, top = 0, offsets[0] if first else -np.inf
        for output in range(logits.shape[1]):
            margin = weight * logits[row, output] + offsets[first + output]
            best, top = (first + output, margin) if margin > top else (best, top)
        decided[row] = best


class Predicted(NamedTuple):
    probabilities: np.ndarray  # (texts, classes)
    unfamiliar: np.ndarray | None = None  # (texts,) bool. None unless the candidate rejects unfamiliar texts

    def take(self, rows: np.ndarray | slice) -> Predicted:
        return Predicted(self.probabilities[rows], None if self.unfamiliar is None else self.unfamiliar[rows])


@dataclass
class Run:
    classes: np.ndarray
    multilabel: bool
    columns: ReadOptions  # of the training file
    saved: dict[str, Saved]
    candidates: dict[str, Candidate]
    chosen: str  # the candidate that predicts
    results: Results = field(default=cast(Any, None))  # None until the trial is concluded
    as_matrix: bool = False  # whether several labels a row were given as a 0/1 matrix
    attachments: dict[str, bytes] = field(default_factory=dict, repr=False)  # more files for its folder
    joins_any_columns: bool = False  # of a frame. Only runs of earlier releases, which recorded none, do
    identity: str = ""  # of a loaded run: a digest of all in its folder that decides an answer
    sketch: Sketch | None = field(default=None, repr=False)  # of its training texts
    _models: dict[str, Model] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_models": {}}

    def choose(self, name: str | None) -> Run:
        if name is not None and name not in self.candidates:
            raise InputError(f"This run has no model {name!r}. It has: {', '.join(self.candidates)}.")
        return replace(self, chosen=name or self.chosen)

    @property
    def has_results(self) -> bool:
        return self.results is not None

    @cached_property
    def target(self) -> Target:
        return Target.of(len(self.classes), self.multilabel)

    @property
    def candidate(self) -> Candidate:
        return self.candidates[self.chosen]

    @property
    def encodes(self) -> bool:
        """Whether predicting runs a pretrained encoder."""
        return any(family(name).pretrained for name in self.candidate.parts)

    def model(self, name: str) -> Model:
        """Always built from its saved form, so what is scored is what is saved."""
        if name not in self._models:
            self._models[name] = family(name).model(unpacked(self.saved[name]))
        return self._models[name]

    def logits(self, corpus: Corpus, known: dict[str, np.ndarray] | None = None) -> np.ndarray:
        """Calibrated logits. `known` keeps each model's own, for other candidates to reuse on this corpus."""
        known = {} if known is None else known
        for name in self.candidate.parts:
            if name not in known:
                known[name] = self.model(name).logits(corpus)
        return self.candidate.calibration.apply([known[name] for name in self.candidate.parts])

    def similarities(
        self, corpus: Corpus, names: Collection[str], known: dict[str, np.ndarray] | None = None
    ) -> dict[str, np.ndarray]:
        """The texts' similarities to the training texts, by those of these names that the sketch has."""
        assert self.sketch
        known, found = {} if known is None else known, {}
        for name in (WORDS, *(name for name in self.sketch.vectors if name in names)):
            if (key := f"similarities.{name}") not in known:
                known[key] = (
                    self.sketch.word_similarities(corpus)
                    if name == WORDS
                    else self.sketch.vector_similarities(name, self.model(name).encodings(corpus))
                )
            found[name] = known[key]
        return found

    def predict_corpus(self, corpus: Corpus, known: dict[str, np.ndarray] | None = None) -> Predicted:
        stated = self.target.probabilities(self.logits(corpus, known))
        if (rule := self.candidate.decision.familiarity) is None:
            return Predicted(stated)
        return Predicted(stated, rule.unfamiliar(self.similarities(corpus, rule.weights, known), stated))

    @cached_property
    def batch_rows(self) -> int:
        """How many texts to predict at once, so that memory does not grow with the number of classes."""
        return max(1, _BATCH_CELLS // len(self.classes))

    def texts_in(self, texts: Any) -> pa.LargeStringArray:
        """Of a frame, the columns that the run was trained on."""
        if self.joins_any_columns and not self.columns.text:
            return as_texts(texts)
        return select_texts(texts, self.columns.text)

    def batches(self, texts: Any) -> list[Any]:
        """The texts in at least one slice, each of at most `batch_rows`."""
        step = self.batch_rows
        if type(texts) is list and len(texts) <= step:  # `tokenise` has a quick path for one text
            return [texts]
        array = self.texts_in(texts)
        return [array[start : start + step] for start in range(0, len(array) or 1, step)]

    def predict_proba(self, texts: Sequence[str] | pa.Array) -> np.ndarray:
        batches = self.batches(texts)
        if len(batches) == 1 and len(batches[0]):
            if len((candidate := self.candidate).parts) > 1:
                return self.target.probabilities(self.logits(tokenise(batches[0])))
            logits = self.model(candidate.parts[0]).text_logits(batches[0])
            return self.target.probabilities(candidate.calibration.apply([logits]))
        found = np.empty((sum(map(len, batches)), len(self.classes)))
        for start, batch in zip(range(0, len(found), self.batch_rows), batches, strict=False):
            found[start : start + len(batch)] = self.predict_proba(batch)
        return found

    def decide(self, batch: Sequence[str] | pa.Array) -> np.ndarray:
        """The decision on `predict_proba` of one of `batches`. Where it can, it skips the probabilities."""
        candidate = self.candidates[self.chosen]
        if self.multilabel or len(candidate.parts) > 1 or not len(batch):
            return candidate.decision.apply(self.predict_proba(batch))
        decided = np.empty(len(batch), np.int64)
        _best_classes(self.model(candidate.parts[0]).text_logits(batch), *candidate.margins, decided)
        return decided

    def predict(self, texts: Sequence[str] | pa.Array) -> Predicted:
        """`predict_proba`, and which texts the candidate declines as unfamiliar."""
        if self.candidate.decision.familiarity is None:
            return Predicted(self.predict_proba(texts))
        parts = [self.predict_corpus(tokenise(batch)) for batch in self.batches(texts) if len(batch)]
        parts = parts or [Predicted(np.empty((0, len(self.classes))), np.empty(0, bool))]
        return parts[0] if len(parts) == 1 else Predicted(*map(np.concatenate, zip(*parts, strict=True)))

    def declined(self, predicted: Predicted, abstain_below: float | None = None) -> np.ndarray:
        """The texts that get no label, for either reason."""
        unsure = self.candidate.decision.unsure(predicted.probabilities, abstain_below)
        return unsure if predicted.unfamiliar is None else unsure | predicted.unfamiliar

    def outcome(self, dataset: Dataset) -> tuple[Outcome, np.ndarray]:
        return self.compare(self.predict(dataset.texts), dataset)

    def compare(self, answers: Predicted, dataset: Dataset) -> tuple[Outcome, np.ndarray]:
        """Probabilities beside the truth, and the classes. Classes that training never saw come last."""
        labels = align(dataset.labels, self.classes, self.multilabel)
        outcome = self._against(answers, labels.targets, len(labels.classes))
        return replace(outcome, units=dataset.units, weights=dataset.weights), labels.classes

    def outcomes(self, texts: pa.LargeStringArray, labels: Labels) -> Iterator[tuple[slice, Outcome]]:
        """Each batch's rows and their unweighted outcome. `labels` are aligned with the run's classes."""
        for start in range(0, len(texts), self.batch_rows):
            rows = slice(start, start + self.batch_rows)
            yield rows, self._against(self.predict(texts[rows]), labels.targets[rows], len(labels.classes))

    def _against(self, answers: Predicted, targets: np.ndarray, classes: int) -> Outcome:
        predicted, unseen = answers.probabilities, ((0, 0), (0, classes - len(self.classes)))
        parts = np.split(predicted, range(self.batch_rows, len(predicted), self.batch_rows))
        decided = np.concatenate(list(map(self.candidate.decision.apply, parts)))
        decided = np.pad(decided, unseen) if self.multilabel else decided
        padded = np.pad(predicted, unseen) if unseen[1][1] else predicted
        return Outcome(targets, decided, padded, abstained=self.declined(answers))
