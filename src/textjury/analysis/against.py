"""A run against another run, or against a file of another system's predictions."""

from dataclasses import replace
from pathlib import Path

import msgspec

from textjury.analysis.batchwise import OF_LABELS, Scored, scored
from textjury.analysis.evaluation import Evaluation, evaluate
from textjury.analysis.predictions import read_predictions
from textjury.data.dataset import Dataset
from textjury.errors import InputError
from textjury.folders import with_home
from textjury.metrics.bootstrap import paired_change
from textjury.metrics.formatting import amount
from textjury.metrics.scores import METRICS, TITLES, merit, score
from textjury.run.record import FINGERPRINTS
from textjury.run.repository import repository_at
from textjury.run.run import Run
from textjury.run.store import load_run
from textjury.wording import counted, listed


class Comparison(msgspec.Struct):
    name: str
    scores: dict[str, float | None]
    metric: str
    difference: float
    interval: list[float]
    only_this_right: int
    only_other_right: int
    notes: list[str]
    verdict: str


def compare(
    run: Run,
    dataset: Dataset,
    other: str | Path,
    metric: str | None = None,
    model: str | None = None,
    column: str | None = None,
) -> tuple[Evaluation, Comparison]:
    """Both on the rows that neither has seen. `model` picks from another run, and `column` from a file."""
    notes: list[str] = []
    is_run = with_home(other).is_dir() or repository_at(other) is not None
    if (column if is_run else model) is not None:
        raise InputError("--against-model picks from a run folder, and --against-column from a file.")
    possible = tuple(METRICS) if is_run else OF_LABELS
    if metric and metric not in possible:
        raise InputError(f"These cannot be compared by {metric!r}. Choose from: {', '.join(possible)}.")
    rivals = [load_run(other, model, also=[FINGERPRINTS])] if is_run else []
    evaluation = evaluate(run, dataset, rivals, metric)
    ours, name = evaluation.outcome, f"{rivals[0].chosen} of {other}" if rivals else str(other)
    metric = metric or (run.results.metric if run.results.metric in possible else "accuracy")
    if rivals:
        theirs, _, scores = _score_rival(rivals[0], run, evaluation.rows, metric, other, notes)
    else:
        theirs = read_predictions(Path(other), column, run, dataset, notes).take(evaluation.overlap.scored)
        theirs = replace(theirs, weights=ours.weights)
        scores = {each: score(theirs, each) for each in possible}
    paired = paired_change(theirs, ours, metric)
    if paired is None or paired.difference is None or paired.interval is None:
        raise InputError(f"{TITLES[metric]} is undefined on rows of one class. Choose another --metric.")
    low, high = sorted(merit(end, metric) for end in paired.interval)
    if low > 0 or high < 0:
        claim = f"This run's {run.chosen} is {'better' if low > 0 else 'worse'} than {name}"
    else:
        claim = f"These texts cannot tell this run's {run.chosen} from {name}"
    gap = amount(paired.difference, paired.interval, metric, "+").replace("−", "-")  # for any terminal
    return evaluation, Comparison(
        name,
        scores,
        metric,
        paired.difference,
        paired.interval,
        int((ours.correct & ~theirs.correct).sum()),
        int((theirs.correct & ~ours.correct).sum()),
        notes,
        f"{claim}: on {counted(len(ours.truth), 'text')} it differs by {gap}.",
    )


def _score_rival(
    rival: Run, run: Run, rows: Dataset, metric: str, where: str | Path, notes: list[str]
) -> Scored:
    if rival.multilabel != run.multilabel:
        raise InputError(
            f"Only one of this run and {where} gives a text several labels, so they cannot be compared."
        )
    found = scored(rival, rows, metric)
    if len(unseen := found.classes[len(rival.classes) :].tolist()) == len(rows.labels.classes):
        raise InputError(
            f"{where} knows none of these labels: its classes are {listed(rival.classes.tolist())}. "
            "Compare runs whose classes have the same names."
        )
    if unseen:
        notes.append(f"Labels that {where} never saw in training count as its errors: {listed(unseen)}.")
    return found
