"""The scikit-learn estimator."""

import math
import time
import traceback
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from textjury.analysis.attribution import explain
from textjury.analysis.drift import drift
from textjury.analysis.evaluation import evaluate
from textjury.analysis.explanation import Explanation
from textjury.analysis.suggest import suggest
from textjury.arrays import cell_text, take
from textjury.data.classes import as_classes, with_classes
from textjury.data.corrections import corrected
from textjury.data.dataset import Dataset
from textjury.data.labels import align
from textjury.data.memory import as_dataset
from textjury.data.rows import without_picked
from textjury.data.times import months
from textjury.errors import InputError
from textjury.experiment.plan import Plan, parse_duration, parse_size
from textjury.experiment.trial import Trial, run_trial
from textjury.experiment.tuning import tune
from textjury.frames import as_texts, select_texts, single_column
from textjury.kernels.devices import use_device
from textjury.kernels.threads import limit_threads
from textjury.markers import RUN
from textjury.output_folder import reserve
from textjury.run.columns import prediction_columns
from textjury.run.record import attach_fingerprints
from textjury.run.run import Run
from textjury.run.store import load_run
from textjury.serialisation import to_json
from textjury.text.fingerprints import fingerprint


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Trains a line-up of models on raw texts, and predicts with the one that validates best.

    The arguments are those of `textjury train`; docs/api.md describes each.

    Attributes:
        classes_: The labels, in the order of `predict_proba`'s columns.
        feature_names_in_: The text columns, which `predict` selects from a frame.
        results_: What a saved run's results.json holds: `winner`, `verdict`, `models` and more.
    """

    expected_: dict[str, float | None]
    _run: Run | None = None
    _trial: Trial | None = None  # the evidence for the report, held from `fit` until `save`
    _picked = np.zeros(0, np.uint64)  # the keys of the texts that `suggest` has picked
    _seconds_left = math.inf  # of the budget

    def __init__(
        self,
        preset: str = "default",
        models: Sequence[str] | None = None,
        seed: int = 0,
        *,
        metric: str | None = None,
        budget: str | float | None = None,
        seeds: int = 1,
        threads: int | None = None,
        device: str = "auto",
        config: Mapping[str, Mapping[str, Any]] | None = None,
        encoder: str | None = None,
        vectors: str | None = None,
        positive: Any = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
        threshold: float | None = None,
        abstain_below: float | None = None,
        reject_unfamiliar: float | None = None,
        max_size: str | int | None = None,
        classes: Sequence[Any] | Mapping[Any, str] | str | Path | None = None,
        prefer: str = "accuracy",
        ray: str | None = None,
    ) -> None:
        self.preset = preset
        self.models = models
        self.seed = seed
        self.metric = metric
        self.budget = budget
        self.seeds = seeds
        self.threads = threads
        self.device = device
        self.config = config
        self.encoder = encoder
        self.vectors = vectors
        self.positive = positive
        self.min_precision = min_precision
        self.min_recall = min_recall
        self.threshold = threshold
        self.abstain_below = abstain_below
        self.reject_unfamiliar = reject_unfamiliar
        self.max_size = max_size
        self.classes = classes
        self.prefer = prefer
        self.ray = ray

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        unlabelled: Any = None,
        valid: tuple[Any, Any] | None = None,
        test: tuple[Any, Any] | None = None,
        groups: Any = None,
        times: Any = None,
        picked: Any = None,
        corrections: str | Path | Mapping[str, Any] | None = None,
    ) -> Self:
        """Learn from all given rows. `valid` and `test` are (texts, labels); test rows are only scored."""
        started = time.monotonic()
        plan = self._plan()
        rows = self._marked(as_dataset(X, y, groups, times, sample_weight, unlabelled, picked))
        rows = rows if self.classes is None else with_classes(rows, as_classes(self.classes))
        if corrections is not None:
            rows, unmatched = corrected(rows, corrections)
            if unmatched:
                warnings.warn(unmatched, stacklevel=2)
        given = [
            pair and self._marked(as_dataset(select_texts(pair[0], rows.columns.text), pair[1]))
            for pair in (valid, test)
        ]
        trial = run_trial(rows, plan, *given, hold_test=False, started=started)
        self.run_, self._trial = trial.conclude() if plan.budget else trial.run, trial
        self._seconds_left = trial.line_up.budget.deadline - time.monotonic()
        if trial.line_up.interrupted:
            raise KeyboardInterrupt  # the finished candidates are kept, but an outer loop must stop too
        return self

    @property
    def classes_(self) -> np.ndarray:
        run = self._predictor
        if run.multilabel and len(run.classes) == 2 and _called_by_scorer():
            return np.eye(2, dtype=np.int64)  # it would take two names for two exclusive classes
        return run.classes

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not (names := self._predictor.columns.text):
            raise AttributeError("The texts that this was fitted on had no column names.")
        return np.array(names, object)

    @cached_property
    def results_(self) -> dict[str, Any]:
        return self.run_.results.to_dict()

    def predict_proba(self, X: Any) -> np.ndarray:
        """(texts, classes) calibrated probabilities."""
        if self.threads is None and self.device == "auto":  # the contexts would add a tenth to one short text
            return self._predictor.predict_proba(X)
        with limit_threads(self.threads), use_device(self.device):
            return self._predictor.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """A label a text, or None where the model abstains. scikit-learn's scorers get every text answered.

        With several labels a row, a list of labels a text, or a 0/1 matrix if `fit` was given one.
        """
        run = self._predictor
        if len(batches := run.batches(X)) == 1:
            return self._labels(run, batches[0])
        return np.concatenate([self._labels(run, batch) for batch in batches])

    def _labels(self, run: Run, texts: Any) -> np.ndarray:
        decision = run.candidates[run.chosen].decision
        if abstains := (decision.abstain_below or decision.familiarity) and not _called_by_scorer():
            with limit_threads(self.threads), use_device(self.device):
                predicted = run.predict(texts)
            decided, declined = decision.apply(predicted.probabilities), run.declined(predicted)
        elif self.threads is None and self.device == "auto":
            decided = run.decide(texts)
        else:
            with limit_threads(self.threads), use_device(self.device):
                decided = run.decide(texts)
        if run.as_matrix:
            return (decided & ~declined[:, None] if abstains else decided).astype(np.int64)
        if run.multilabel:
            labels = np.fromiter((run.classes[row].tolist() for row in decided), object, len(decided))
        else:
            labels = run.classes[decided]
        if abstains:
            labels = labels.astype(object)
            labels[declined] = None
        return labels

    def answers(self, X: Any, top: int = 1, probabilities: bool = False) -> list[dict[str, Any]]:
        """For each text, the fields that `textjury predict` adds, such as `reason` and `best_guess`."""
        with limit_threads(self.threads), use_device(self.device):
            predicted = self._predictor.predict(X)
        return pa.table(prediction_columns(self._predictor, predicted, top, None, probabilities)).to_pylist()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, as scikit-learn expects: on every row, with every text answered."""
        with limit_threads(self.threads), use_device(self.device):
            run = self._predictor
            rows = as_dataset(run.texts_in(X), y, weights=sample_weight)
            batches = run.outcomes(rows.texts, align(rows.labels, run.classes, run.multilabel))
            correct = np.concatenate([outcome.correct for _, outcome in batches])
        return float(np.average(correct, weights=rows.weights))

    def evaluate(
        self, X: Any, y: Any, sample_weight: Any = None, *, by: Any = None, picked: Any = None
    ) -> dict[str, Any]:
        """What `textjury evaluate --json` prints. `by` has a value for each text, such as its channel."""
        run, values = self.run_, None if by is None else list(map(cell_text, single_column(by, "by")))
        given = self._marked(as_dataset(run.texts_in(X), y, weights=sample_weight, picked=picked))
        rows = without_picked(given)
        if values is not None and len(values) != len(run.texts_in(X)):
            raise InputError(f"`by` has {len(values):,} values. Give one for each text.")
        with limit_threads(self.threads), use_device(self.device):
            found = evaluate(
                run,
                replace(
                    rows,
                    slices=None
                    if values is None
                    else np.array(months(values, "by"), object)[rows.row_numbers - 1],
                ),
            )
        for note in (*rows.notes[len(given.notes) :], *found.notes):
            warnings.warn(note, stacklevel=2)
        return msgspec.to_builtins(found.summary(run.results.metric))

    def suggest(self, X: Any, n: int = 50, *, return_picked: bool = False) -> Any:
        """The positions in `X` of up to `n` texts most worth labelling. It also works before `fit`.

        A fifth are drawn at random, and scores are claimed only on such texts. This object remembers which it
        picked. For another, `return_picked` also returns the mask to pass to `fit` as `picked`.
        """
        run, plan = self._run, self._plan()
        if run and self._trial:
            attach_fingerprints(run, self._trial.split.development, self._trial.split.test)
        texts = run.texts_in(X) if run else as_texts(X)
        with limit_threads(self.threads), use_device(self.device):
            found = suggest(texts, n, run, encoder=plan.encoder or plan.pretrained, seed=self.seed)
        for note in found.notes:
            warnings.warn(note, stacklevel=2)
        keys = fingerprint(take(texts, found.positions)).keys
        self._picked = np.union1d(np.setdiff1d(self._picked, keys), keys[found.picked])
        return (found.positions, found.picked) if return_picked else found.positions

    def tune(
        self,
        model: str | None = None,
        *,
        positive: Any = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
        threshold: float | None = None,
        abstain_below: float | None = None,
        reject_unfamiliar: float | None = None,
        at_least_one: bool = False,
    ) -> TextClassifier:
        """A new classifier with other thresholds or another winner, without training again.

        Its `expected_` holds the precision, recall and share answered on validation rows.
        """
        run, expected = tune(
            self.run_, model, at_least_one, positive=positive, min_precision=min_precision,
            min_recall=min_recall, threshold=threshold, abstain_below=abstain_below,
            reject_unfamiliar=reject_unfamiliar,
        )  # fmt: skip
        tuned = _estimator_for(run, self.device).set_params(threads=self.threads)
        tuned.expected_ = expected
        return tuned

    def drift(self, X: Any) -> dict[str, Any]:
        """What `textjury drift --json` prints of these recent texts: `train_again`, `advice` and more."""
        with limit_threads(self.threads), use_device(self.device):
            return msgspec.json.decode(to_json(drift(self.run_, [self._predictor.texts_in(X)])))

    def explain(
        self, text: str, label: Any = None, *, neighbours: Sequence[str] | None = None
    ) -> Explanation:
        """Each word's contribution to `label`, by default the predicted one. A notebook shows it in colour.

        Networks also give their gates' activity, and the nearest words to `neighbours` or to the strongest.
        """
        with limit_threads(self.threads), use_device(self.device):
            return explain(self._predictor, text, label, neighbours)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the run's folder. The first call after `fit` also makes the report, with its extra fits."""
        from textjury.report import REPORT, save_with_report

        deadline = time.monotonic() + self._seconds_left
        with reserve(path, RUN, overwrite) as folder:
            save_with_report(self.run_, self._trial, folder, warnings.warn, deadline)
        if REPORT in self.run_.attachments:
            self._trial = None

    def __getstate__(self) -> dict[str, Any]:
        if self._trial:
            self._trial.conclude()
        return {name: value for name, value in super().__getstate__().items() if name != "_trial"}

    def __sklearn_is_fitted__(self) -> bool:
        return self._run is not None

    def _repr_html_(self) -> str | None:
        return self._repr_mimebundle_().get("text/html")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if self._run is None:
            return super()._repr_mimebundle_(**options)
        from textjury.report import summary

        return {
            "text/plain": f"{self!r}\n{self.results_['verdict']}",
            "text/html": summary(self.run_.results),
        }

    @property
    def _predictor(self) -> Run:
        if self._run is None:
            raise NotFittedError("This TextClassifier is not fitted yet. Call fit, or use textjury.load.")
        return self._run

    @property
    def run_(self) -> Run:
        """With its results. They are computed when first needed, which a parameter search never does."""
        return self._trial.conclude() if self._trial else self._predictor

    @run_.setter
    def run_(self, run: Run) -> None:
        self.__dict__.pop("results_", None)
        self._run, self._trial = run, None

    def _plan(self) -> Plan:
        parsed = {
            "budget": parse_duration(self.budget),
            "max_size": parse_size(self.max_size),
        }
        options: Any = {name: value for name, value in self.get_params().items() if name != "classes"}
        return Plan(**options | parsed | {"config": self.config or {}})

    def _marked(self, rows: Dataset) -> Dataset:
        """With the rows marked whose texts `suggest` picked."""
        if not len(self._picked) or not (picked := np.isin(rows.fingerprints.keys, self._picked)).any():
            return rows
        return replace(rows, picked=picked if rows.picked is None else picked | rows.picked)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array, tags.input_tags.two_d_array = True, True, False
        tags.classifier_tags.multi_label = True
        return tags


def load(path: str | Path, model: str | None = None, *, device: str = "auto") -> TextClassifier:
    """Open a saved run, to predict with its winner or with the named candidate."""
    with use_device(device):
        run = load_run(path, model, whole=True)
    return _estimator_for(run, device)


def _estimator_for(run: Run, device: str) -> TextClassifier:
    # Threads and device were the training machine's business.
    planned, classifier = run.results.to_dict()["plan"], TextClassifier(device=device)
    names = classifier.get_params().keys() & planned.keys() - {"threads", "device"}
    classifier.run_ = run
    return classifier.set_params(**{name: planned[name] for name in names})


def _called_by_scorer() -> bool:
    """Whether a scikit-learn scorer is asking. Those cannot take an abstention, nor say who they are."""
    return any(
        frame.f_globals.get("__name__") == "sklearn.metrics._scorer"
        for frame, _ in traceback.walk_stack(None)
    )
