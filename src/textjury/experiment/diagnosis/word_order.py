"""Whether each model relies on word order."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from textjury import arrays
from textjury.data.rows import take
from textjury.experiment.trial import Trial
from textjury.metrics.bootstrap import paired_change
from textjury.metrics.scores import Outcome, Truth, score
from textjury.models import family
from textjury.models.base import Model
from textjury.text import Corpus

_MIN_ROWS, _MAX_ROWS, _MAX_TOKENS = 200, 5_000, 800_000
_SECONDS_TO_SHUFFLE = 2.0  # a slower model gets fewer rows


@dataclass(frozen=True)
class WordOrder:
    rows: int
    intact: float
    shuffled: float
    change: float  # shuffled - intact
    interval: list[float]


def word_order(trial: Trial, deadline: float) -> dict[str, WordOrder | None]:
    """Each model's score with the words of each text shuffled. None where the deadline left no time."""
    found: dict[str, WordOrder | None] = {}
    judged, metric = trial.judged, trial.selector.goal.metric
    order = np.random.default_rng(0).permutation(len(judged.rows))
    for name in trial.run.saved:
        if not family(name).reads_order or family(name).distils:  # no loss, or the same kind as ngram's
            continue
        speed = trial.run.results.models[name].texts_per_second or 1.0
        affordable = min(speed * _SECONDS_TO_SHUFFLE, _MAX_TOKENS / (judged.corpus.tokens.lengths.mean() + 1))
        rows = order[: int(np.clip(affordable, _MIN_ROWS, _MAX_ROWS))]
        if time.monotonic() + 0.1 + 3 * len(rows) / speed > deadline:
            found[name] = None
            continue
        nested = judged.part == "test" and not trial.split.test
        intact, shuffled = _refitted(trial, name, len(rows)) if nested else _saved(trial, name, rows)
        before, after = score(intact, metric), score(shuffled, metric)
        change = paired_change(intact, shuffled, metric)
        if before is not None and after is not None and change and change.interval:
            found[name] = WordOrder(len(intact.truth), before, after, after - before, change.interval)
    return found


def _saved(trial: Trial, name: str, rows: np.ndarray) -> tuple[Outcome, Outcome]:
    """The saved model's outcomes on intact and on shuffled texts."""
    run, judged, sample = trial.run.choose(name), trial.judged, take(trial.judged.rows, rows)
    # Out-of-fold outcomes come from other fits than the saved model, so they cannot serve as the intact ones.
    intact = judged.outcomes[name].take(rows) if trial.split.test else run.outcome(sample)[0]
    texts = arrays.strings(_shuffled(run.model(name), judged.corpus.take(rows)))
    return intact, replace(run.outcome(replace(sample, texts=texts))[0], units=intact.units)


def _refitted(trial: Trial, name: str, wanted: int) -> tuple[Outcome, Outcome]:
    """The same of models fitted again without those rows. The saved one has memorised them."""
    run, task, stop = trial.run.choose(name), trial.line_up.task, time.monotonic() + _SECONDS_TO_SHUFFLE
    model, settings, logits = family(name).model, trial.line_up.settings_used(name), []
    rows: list[np.ndarray] = []
    for fold in task.folds:
        own = replace(task, folds=[fold], pool=None, refit=False, deadline=math.inf, progress=lambda *_: None)
        fit = model.fit(own, settings)
        fitted = model(fit.saved)
        rows.extend(fold.valid)
        texts = _shuffled(fitted, task.corpus.take(fold.valid))
        logits.append([fit.valid_logits, fitted.text_logits(texts)])
        if len(rows) >= wanted or time.monotonic() > stop:
            break
    truth, candidate = Truth.of(trial.split.development).take(np.array(rows)), run.candidate

    def outcome(parts: tuple[np.ndarray, ...]) -> Outcome:
        found = run.target.probabilities(candidate.calibration.apply([np.concatenate(parts)]))
        return truth.against(candidate.decision.apply(found), found, candidate.decision.unsure(found))

    intact, shuffled = map(outcome, zip(*logits, strict=True))
    return intact, shuffled


def _shuffled(model: Model, corpus: Corpus) -> list[str]:
    """Only what the model reads is shuffled, or it would see other words as well as another order."""
    words, random = np.array(corpus.words, object)[corpus.tokens.ids], np.random.default_rng(0)
    read = zip(*model.window(corpus), strict=True)
    return [" ".join(random.permutation(words[first:stop]).tolist()) for first, stop in read]
