"""Putting a trial's results together."""

import importlib.metadata
import platform
import sys
import time
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa

from textjury import arrays
from textjury.analysis.evaluation import breakdown, scores_of
from textjury.data.audit import Audit
from textjury.data.dataset import Dataset, ReadOptions
from textjury.data.rows import take
from textjury.experiment.checkpoint import Entry
from textjury.experiment.line_up import LineUp
from textjury.experiment.selection import Assessed, Selection, Selector
from textjury.experiment.split import Split
from textjury.experiment.verdict import verdict
from textjury.kernels.threads import thread_count
from textjury.metrics.bootstrap import Difference, Estimate, intervals, paired_change
from textjury.metrics.guessing import guessing
from textjury.metrics.scores import METRICS, Outcome, Truth, all_scores, merit, operating_point, score
from textjury.metrics.thresholds import Goal
from textjury.models import family
from textjury.run.results import (
    Data,
    ModelResult,
    Part,
    Promise,
    Results,
    Rows,
    SizeLimit,
    Spread,
    WithoutOverlap,
)
from textjury.run.run import Candidate, Run
from textjury.serialisation import to_json
from textjury.text import Corpus, tokenise
from textjury.version import __version__

_SECONDS_TO_TIME = 0.03


@dataclass(frozen=True)
class Round:
    """What came of one seed."""

    line_up: LineUp
    selector: Selector
    selection: Selection
    run: Run

    @classmethod
    def of(
        cls, line_up: LineUp, selector: Selector, columns: ReadOptions, selection: Selection | None = None
    ) -> Self:
        fits, labels = line_up.fits, line_up.task.labels
        selection = selection or selector.select({name: fit.valid_logits for name, fit in fits.items()})
        saved = {name: fit.saved for name, fit in fits.items()}
        run = Run(
            labels.classes,
            labels.multilabel,
            columns,
            saved,
            selection.candidates,
            selection.winner,
            as_matrix=labels.as_matrix,
            sketch=selector.sketch,
        )
        return cls(line_up, selector, selection, run)


@dataclass(frozen=True)
class Judged:
    """The rows that the claims rest on, and each candidate's outcome there."""

    part: Part
    rows: Dataset
    outcomes: Mapping[str, Outcome]
    classes: np.ndarray  # the run's, then any that only test rows have

    @classmethod
    def by_testing(
        cls, run: Run, test: Dataset, corpus: Corpus, logits: dict[str, np.ndarray] | None = None
    ) -> Self:
        outcomes, logits = {}, logits or {}
        for name in run.candidates:
            candidate = run.choose(name)
            outcomes[name], classes = candidate.compare(candidate.predict_corpus(corpus, logits), test)
        judged = cls("test", test, outcomes, classes)
        vars(judged)["corpus"] = corpus
        return judged

    def on_sample(self) -> Self:
        """Without the rows that `suggest` picked, unless there are no others."""
        if self.rows.picked is None:
            return self
        rows = Truth.of(self.rows).sample
        outcomes = {name: each.take(rows) for name, each in self.outcomes.items()}
        return replace(self, rows=take(self.rows, rows), outcomes=outcomes)

    @cached_property
    def corpus(self) -> Corpus:
        return tokenise(self.rows.texts)


def assemble(
    rounds: Sequence[Round],
    split: Split,
    judged: Judged,
    audit: Audit,
    size_limit: SizeLimit | None,
    speeds: Mapping[str, float],
) -> Results:
    """The first round's results. Further rounds only measure the spread."""
    first = rounds[0]
    run, line_up, selection, goal = first.run, first.line_up, first.selection, first.selector.goal
    development, overlap, tested = split.development, split.overlap, judged.part == "test"
    counts = development.labels.counts()
    shares = counts / len(development) if counts.any() else np.full(len(counts), 1 / len(counts))
    guessed, scored = score_candidates(selection, judged.outcomes, tested, judged.classes, shares, goal)
    models, gains = {}, _pool_gains(first)
    for name, candidate in run.candidates.items():
        fields: dict[str, Any] = (
            _describe(name, candidate, line_up.entries)
            | scored[name]
            | {
                "pool_gain": gains.get(name),
                "texts_per_second": 1 / sum(1 / speeds[part] for part in candidate.parts),
            }
        )
        if overlap:
            fields["test"] |= overlap.counts
        models[name] = msgspec.json.decode(to_json(fields), type=ModelResult)
    if len(rounds) > 1:
        tests = [
            Judged.by_testing(each.run, judged.rows, judged.corpus).outcomes for each in rounds[1:] if tested
        ]
        parts: dict[str, Any] = {
            "valid": [each.selection.valid for each in rounds],
            "test": [judged.outcomes] * tested + tests,
        }
        for name, model in models.items():
            model.seeds = {
                part: _spread([score(each[name], goal.metric) for each in found if name in each])
                for part, found in parts.items()
            }
    without_overlap = None
    if overlap and overlap.seen.any():
        fresh = judged.outcomes[run.chosen].take(np.flatnonzero(~overlap.seen[overlap.scored]))
        without_overlap = WithoutOverlap(len(fresh.truth), all_scores(fresh))
    data = Data(
        source=development.source,
        description=development.description,
        notes=[*development.notes, *split.notes],
        validation_notes=split.notes,
        multilabel=run.multilabel,
        positive=None if goal.positive is None else str(run.classes[goal.positive]),
        unseen_classes=[str(name) for name in judged.classes[len(run.classes) :]],
        rows=Rows(
            train=len(split.folds[0].train if len(split.folds) == 1 else development),
            valid=len(line_up.task.valid_rows if tested else judged.rows),
            test=len(judged.rows) * tested,
        ),
        distinct_rows=int(judged.rows.duplicates.max(initial=-1)) + 1,
        picked=0 if development.picked is None else int(development.picked.sum()),
        only_picked=judged.rows.picked is not None and bool(judged.rows.picked.all()),
        validation=split.validation,
        testing=None if not tested else "given" if overlap else "held out" if split.test else "nested",
        folds=len(split.folds),
        unlabelled=len(development.pool or ()),
        pool=len(split.pool or ()),
        classes_without_rows=[str(name) for name in run.classes[development.labels.without_rows()]],
        mean_tokens=line_up.task.mean_length,
    )
    results = Results(
        winner=run.chosen,
        baseline=next(iter(run.candidates)),
        metric=goal.metric,
        judged_on=judged.part,
        models=models,
        left_out=line_up.left_out,
        interrupted=line_up.interrupted,
        size_limit=size_limit,
        guessing=guessed,
        breakdown=scored[run.chosen]["breakdown"],
        test_without_overlap=without_overlap,
        data=data,
        environment=environment(),
        audit=audit,
        plan=line_up.plan.recorded,
    )
    results.verdict = verdict(results)
    return Results.from_json(to_json(results))  # as it will be loaded


def prediction_speeds(run: Run, texts: pa.LargeStringArray) -> dict[str, float]:
    """Each model's texts a second, from raw text."""
    texts, speeds = arrays.take(texts, np.random.default_rng(0).permutation(len(texts))[:2048]), {}
    for name in run.saved:
        model = run.model(name)
        model.logits(tokenise(texts[:1]))  # loads its kernels
        for count in (8, 32, 128, 512, 2048):
            started = time.perf_counter()
            answers = model.logits(tokenise(texts[:count]))
            if (elapsed := time.perf_counter() - started) > _SECONDS_TO_TIME or count >= len(texts):
                break
        speeds[name] = len(answers) / elapsed
    return speeds


def _pool_gains(found: Round) -> dict[str, Difference]:
    """Each candidate that learned from the pool, against the one that would have won without it."""
    fits, selection = found.line_up.fits, found.selection
    plain = {
        name: fit.valid_logits if fit.supervised_logits is None else fit.supervised_logits
        for name, fit in fits.items()
        if not family(name).distils
    }
    users = {name for name, fit in fits.items() if plain.get(name) is not fit.valid_logits}
    if not (users and found.line_up.task.pool):
        return {}
    # Only models that read names may win when a class has no rows.
    rivals = [name for name in plain if family(name).reads_names or not found.selector.without_rows.any()]
    before = found.selector.select(plain).best.valid if rivals and len(found.selector.truth) else None
    return {
        name: (before and paired_change(before, each.valid, found.selector.goal.metric))
        or Difference(None, None)
        for name, each in selection.assessed.items()
        if users.intersection(each.candidate.parts)
    }


def score_candidates(
    selection: Selection,
    outcomes: Mapping[str, Outcome],
    tested: bool,
    classes: np.ndarray,
    shares: np.ndarray,
    goal: Goal,
) -> tuple[dict[str, float | None], dict[str, dict[str, Any]]]:
    """The scores of ignoring the text, and the fields of each ModelResult that depend on its decisions."""
    baseline, guessed = next(iter(outcomes)), dict[str, Any].fromkeys(METRICS)
    estimates = worst = dict.fromkeys(outcomes, Estimate(None, None, {}))
    # A constant guess is well calibrated, so calibration error cannot show that a model reads the text.
    metric = "log_loss" if goal.metric == "ece" else goal.metric
    if rows := len(outcomes[baseline].truth):
        guessed, estimates = guessing(shares, outcomes[selection.winner]), intervals(outcomes, goal.metric)
        worst = estimates if metric == goal.metric else intervals(outcomes, metric)
    beats = {name: merit(each.worst, metric) > merit(guessed[metric], metric) for name, each in worst.items()}
    return guessed, {
        name: {
            "thresholds": each.candidate.decision.thresholds.tolist(),
            "abstain_below": each.candidate.decision.abstain_below,
            "valid": scores_of(each.valid if tested else outcomes[name], each.candidate.decision),
            "test": scores_of(outcomes[name], each.candidate.decision) if tested else None,
            "interval": estimates[name].interval,
            "against_baseline": estimates[name].against.get(baseline),
            "against": estimates[name].against,
            "beats_guessing": beats[name] if rows else None,
            "breakdown": breakdown(outcomes[name], classes),
            "promise": _promise(each, outcomes[name], goal),
        }
        for name, each in selection.assessed.items()
    }


def _promise(assessed: Assessed, outcome: Outcome, goal: Goal) -> Promise | None:
    if not (found := assessed.guarantees):
        return None
    clashes = [each.precision_at_recall for each in found if each.precision_at_recall is not None]
    return Promise(
        met=all(each.met for each in found),
        precision=min(each.precision for each in found),
        recall=min(each.recall for each in found),
        precision_at_recall=min(clashes, default=None),
        short=[place for place, each in enumerate(found) if not each.met] if outcome.multilabel else [],
        observed=operating_point(outcome, goal.positive),
    )


def _describe(name: str, candidate: Candidate, entries: Mapping[str, Entry]) -> dict[str, Any]:
    """What a candidate is and what it cost. A blend has no entry of its own, and costs what its parts do."""
    parts = [entries[part] for part in candidate.parts]
    description: dict[str, Any] = {
        "parameters": sum(part.fit.parameters for part in parts),
        "train_seconds": sum(part.seconds for part in parts),
        "epoch_seconds": [],
        "bytes": sum(array.nbytes for part in parts for array in part.fit.saved.arrays.values()),
    }
    if (entry := entries.get(name)) is None:
        return description | {
            "weights": dict(zip(candidate.parts, candidate.calibration.weights, strict=True))
        }
    record = entry.fit.record
    details = {key: value for key, value in record.items() if key not in ModelResult.__struct_fields__}
    return (
        description
        | record
        | {"details": details or None, "settings": entry.settings, "searches": entry.searches}
    )


def _spread(values: list[float | None]) -> Spread:
    known = [value for value in values if value is not None]
    return Spread(
        values,
        float(np.mean(known)) if known else None,
        float(np.std(known, ddof=1)) if len(known) > 1 else None,
    )


def environment() -> dict[str, Any]:
    versions = {"textjury": __version__, "python": platform.python_version()}
    versions["unicode"] = unicodedata.unidata_version  # its character properties determine the tokens
    versions |= {
        name: importlib.metadata.version(name) for name in ("numpy", "numba", "torch") if name in sys.modules
    }
    return versions | {"machine": f"{platform.system()} {platform.machine()}", "threads": thread_count()}
