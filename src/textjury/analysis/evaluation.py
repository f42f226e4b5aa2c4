"""A run's scores on labelled rows, leaving out those that it has seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from textjury.analysis.batchwise import scored
from textjury.analysis.overlap import Overlap, unseen_rows
from textjury.data.dataset import Dataset
from textjury.errors import InputError
from textjury.metrics.bootstrap import Interval, intervals
from textjury.metrics.scores import Outcome, all_scores, class_scores, confusions, merit, score
from textjury.metrics.thresholds import Decision
from textjury.run.record import fingerprints_of
from textjury.run.results import Breakdown
from textjury.run.run import Run

_SWAPS, _MOST_SLICES = 20, 1_000
_CANNOT_CHECK = (
    "{} keeps no fingerprints of its training texts, as earlier runs and exports do not, "
    "so it cannot check whether it has seen these rows."
)


@dataclass(frozen=True)
class Slice:
    value: str
    rows: int
    score: float | None
    interval: Interval


@dataclass(frozen=True)
class Evaluation:
    rows: Dataset  # those that are scored
    overlap: Overlap
    outcome: Outcome
    classes: np.ndarray  # the run's, then any that it never saw
    scores: dict[str, Any]
    notes: list[str]

    def slices(self, metric: str) -> list[Slice]:
        """The score of the rows with each value of `Dataset.slices`, worst first."""
        if self.rows.slices is None:
            return []
        names, codes = np.unique(self.rows.slices, return_inverse=True)
        parts = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        found = [
            Slice(name, len(each.truth), score(each, metric), intervals({0: each}, metric)[0].interval)
            for name, each in zip(names, map(self.outcome.take, parts), strict=True)
        ]
        return sorted(found, key=lambda each: (each.score is None, merit(each.score, metric)))

    def summary(self, metric: str) -> dict[str, Any]:
        slices = self.slices(metric)
        return self.scores | ({"by": {"metric": metric, "slices": slices}} if slices else {})


def evaluate(run: Run, dataset: Dataset, rivals: Sequence[Run] = (), metric: str | None = None) -> Evaluation:
    """Rows that a rival has seen are left out too. `metric` is that of the slices and of the comparison."""
    known = [fingerprints_of(each) for each in (run, *rivals)]
    rows, overlap = unseen_rows(dataset, [prints for prints in known if prints], "rows")
    if (values := 0 if rows.slices is None else len(set(rows.slices))) > _MOST_SLICES:
        raise InputError(
            f"There are {values:,} values to score by, over the limit of {_MOST_SLICES:,}. "
            "Choose a coarser column."
        )
    notes = [
        _CANNOT_CHECK.format("The other run" if place else "This run")
        for place, prints in enumerate(known)
        if not prints
    ]
    outcome, classes, scores = scored(run, rows, (metric or run.results.metric) if values or rivals else None)
    scores |= _when_answering(outcome, run.candidate.decision) | overlap.counts
    return Evaluation(rows, overlap, outcome, classes, scores, notes + [overlap.note] * bool(overlap.counts))


def scores_of(outcome: Outcome, decision: Decision) -> dict[str, float | None]:
    """The six scores, with every row answered. A model that may abstain also gets its share and accuracy."""
    return all_scores(outcome) | _when_answering(outcome, decision)


def _when_answering(outcome: Outcome, decision: Decision) -> dict[str, float | None]:
    if outcome.abstained is None or not len(outcome.truth):
        return {}
    if not (decision.abstain_below or decision.familiarity or outcome.abstained.any()):
        return {}
    return {
        "answered": float(np.average(~outcome.abstained, weights=outcome.weights)),
        "accuracy_when_answered": score(outcome.take(np.flatnonzero(~outcome.abstained)), "accuracy"),
    }


def breakdown(outcome: Outcome, classes: np.ndarray) -> Breakdown:
    found: Any = {"classes": [str(name) for name in classes], **class_scores(outcome)}
    if not outcome.multilabel:
        return Breakdown(**found, confusions=confusions(outcome))
    # With several labels a row, a confusion is a label that was missed while another was wrongly given.
    true, predicted, both = outcome.tallies
    swaps = ((true - both).T @ (predicted - both)).tocoo()
    cells = np.column_stack([swaps.row, swaps.col, swaps.data]).astype(int)
    return Breakdown(
        **found, confusions=None, swaps=cells[np.argsort(-swaps.data, kind="stable")[:_SWAPS]].tolist()
    )
