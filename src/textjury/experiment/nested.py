"""Nested cross-validation: the whole procedure, choice of winner included, scored on rows it never saw."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

import numpy as np

from textjury.data.labels import require_trainable
from textjury.data.rows import take, without_empty_classes
from textjury.data.splits import Fold, cross_validation
from textjury.errors import InputError, TrainingError
from textjury.experiment.line_up import LineUp, taught
from textjury.experiment.selection import Selector, goal_of
from textjury.experiment.split import Split, validation_split
from textjury.experiment.variant import both_logits, select_variant
from textjury.kernels.threads import parallel_map
from textjury.metrics.scores import Outcome, Truth
from textjury.models import family
from textjury.models.base import Fit
from textjury.run.run import Run
from textjury.text import Corpus

_Answers = tuple[np.ndarray, np.ndarray, np.ndarray]  # as `Truth.against` takes them


def nested_outcomes(
    split: Split, line_up: LineUp, selector: Selector, winner: str
) -> list[dict[str, Outcome]]:
    """Each candidate's outcome on every row, or nothing if the rows are too few to repeat the procedure on.

    The run's outcomes come first, and then its hub variant's.
    The winner's is that of whichever candidate won in each fold, since it too was chosen on these rows.
    """
    rows, plan, started = split.development, line_up.plan, count()
    # A class with one row is held out like any other: new texts too will hold classes that training lacks.
    folds = cross_validation(rows, split.outer_folds, plan.seed + 1, keep_classes=False)
    settings = {name: line_up.settings_used(name) for name in line_up.entries}
    for name in sorted(line_up.resumed):
        if split.pool and family(name).pretrained:  # so that the folds find the pool as it was embedded
            family(name).model.fit(replace(line_up.task, allowance=plan.allowance(name)), settings[name])
    positive = None if selector.goal.positive is None else rows.labels.classes[selector.goal.positive]
    options = copy.replace(plan, metric=selector.goal.metric, positive=positive)

    def predict_fold(fold: Fold) -> list[dict[str, _Answers]]:
        line_up.progress("nested estimate", next(started) / len(folds), "")
        kept = without_empty_classes(take(rows, fold.train))
        inner, labels = validation_split(kept, plan), kept.labels
        require_trainable(kept)
        task = replace(inner.task(plan), pool=split.pool, cache=line_up.task.cache)
        fits: dict[str, Fit] = {}
        for name, each in settings.items():
            model = family(name).model
            fits[name] = model.mark_rare(task, model.fit(taught(task, name, fits), each))
        goal = goal_of(options, labels.classes, labels.target, labels.counts())
        inner_selector = replace(
            selector, truth=inner.valid_truth, goal=goal, without_rows=labels.without_rows()
        )
        if goal.reject_unfamiliar:
            inner_selector = replace(inner_selector, sketch=None).with_sketch(task, inner.development, fits)
        chosen = inner_selector.select({name: fit.valid_logits for name, fit in fits.items()})
        corpus, saved = split.corpus.take(fold.valid), {name: fit.saved for name, fit in fits.items()}
        run = Run(labels.classes, labels.multilabel, rows.columns, saved, chosen.candidates, chosen.winner)
        run.sketch = inner_selector.sketch
        for name in fits:
            run.model(name).use_cache(task, settings[name])
        variant = replace(run, candidates=select_variant(inner_selector, fits, chosen).candidates)
        own, public = both_logits(run, corpus)
        return [predict(run, corpus, own), predict(variant, corpus, public)]

    def predict(run: Run, corpus: Corpus, logits: dict[str, np.ndarray]) -> dict[str, _Answers]:
        places = np.flatnonzero(np.isin(rows.labels.classes, run.classes))  # of the fold's classes
        found = {}
        for name, candidate in run.candidates.items():
            predicted = run.choose(name).predict_corpus(corpus, logits)
            probabilities = np.zeros((len(corpus), len(rows.labels.classes)))
            probabilities[:, places] = predicted.probabilities
            decided = candidate.decision.apply(predicted.probabilities)
            declined = run.choose(name).declined(predicted)
            found[name] = decided if run.multilabel else places[decided], probabilities, declined
        return found | {winner: found[run.chosen]}

    try:
        answers = parallel_map(predict_fold, folds)
    except InputError, TrainingError:
        return []
    order, truth = np.argsort(np.concatenate([fold.valid for fold in folds])), Truth.of(rows)

    def outcome(by_fold: Iterable[_Answers]) -> Outcome:
        return truth.against(*(np.concatenate(parts)[order] for parts in zip(*by_fold, strict=True)))

    return [
        {name: outcome(each[name] for each in by_fold) for name in by_fold[0]}
        for by_fold in zip(*answers, strict=True)
    ]
