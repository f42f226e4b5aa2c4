"""Whether unlabelled texts differ from a run's validation rows by enough to train again.

A change counts only if it is surely larger than a margin. So a huge file with a trivial shift is no alarm,
and nor does the gap between out-of-fold predictions and those of the model that was refitted on all rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textjury import arrays
from textjury.analysis.novelty import Group, NewWord, groups_of, new_words
from textjury.data.duplicates import matching
from textjury.errors import InputError
from textjury.metrics.familiarity import Familiarity
from textjury.metrics.scores import TITLES, Truth, score
from textjury.run.record import fingerprints_of, sketch_of, validation_of
from textjury.run.run import Run
from textjury.text import tokenise
from textjury.text.fingerprints import fingerprint

_MOST_TEXTS, _MOST_TO_ENCODE, _FEW = 5_000, 2_000, 50
_UNFAMILIAR = 0.05  # of validation rows, by definition
_FALSE_ALARM = 0.01  # of each of the four tests
_CONFIDENCE_MARGIN, _UNFAMILIAR_MARGIN, _MIX_MARGIN, _CLASS_MARGIN = 0.02, 0.02, 0.1, 0.02
_REFIT_GAP = 0.5  # in confidence, times the root of the number of rows
_Z, _Z_95 = NormalDist().inv_cdf(1 - _FALSE_ALARM), NormalDist().inv_cdf(0.975)


class Change(msgspec.Struct):
    training: float
    now: float
    alarm: bool


class MixChange(msgspec.Struct):
    distance: float  # in total variation
    chance: float  # the most that sampling explains
    alarm: bool


class Estimate(msgspec.Struct):
    metric: str
    training: float
    now: float
    interval: tuple[float, float]


class Drift(msgspec.Struct, kw_only=True):
    """What `textjury drift --json` prints."""

    model: str
    rows: int  # that are not blank
    sampled: int
    train_again: bool
    advice: str
    estimate: Estimate
    confidence: Change
    unfamiliar: Change
    class_mix: MixChange
    classes: dict[str, Change]  # each one's share of the texts, the greatest change first
    new_words: list[NewWord]
    groups: list[Group]
    notes: list[str]


@dataclass(frozen=True)
class _Profile:
    """What a model makes of some texts."""

    counts: np.ndarray  # (classes,) predictions
    confidence: np.ndarray  # (texts,) the F1 that it expects: with one label, the prediction's probability
    familiarity: np.ndarray  # (texts,)
    size: float  # the effective sample size

    @classmethod
    def of(cls, run: Run, probabilities: np.ndarray, familiarity: np.ndarray, size: float) -> Self:
        chosen = run.target.one_hot(run.candidate.decision.apply(probabilities))
        hits, sizes = (probabilities * chosen).sum(axis=1), chosen.sum(axis=1) + probabilities.sum(axis=1)
        return cls(chosen.sum(axis=0), 2 * hits / max(sizes.mean(), 1e-12), familiarity, size)

    @property
    def shares(self) -> np.ndarray:
        return self.counts / len(self.confidence)


def drift(run: Run, batches: Iterable[pa.LargeStringArray]) -> Drift:
    """Compare a random sample of the texts with the run's validation rows."""
    sketch, recalled = sketch_of(run, "drift"), validation_of(run)
    if recalled is None or recalled[0].similarities is None:
        raise InputError("This run keeps no validation rows to compare with. Train it again, with labels.")
    (truth, logits), parts = recalled, run.candidate.parts
    most = _MOST_TO_ENCODE if run.encodes else _MOST_TEXTS
    texts, numbers, rows = _sample(batches, min(most, max(500, 8 * run.batch_rows)))

    validated = run.candidate.calibration.apply([logits[name][truth.sample] for name in parts])
    truth, validated = truth.take(truth.sample), run.target.probabilities(validated)
    held_out = truth.similarities_for(parts)
    measure = Familiarity.fit(held_out, validated, run.target, _UNFAMILIAR)
    size = len(truth) ** 2 / (np.bincount(truth.duplicates) ** 2).sum()
    before = _Profile.of(run, validated, measure.scores(held_out, validated), size)
    corpus = tokenise(texts)
    probabilities = run.target.probabilities(run.logits(corpus))
    similarities = run.similarities(corpus, held_out)
    now = _Profile.of(run, probabilities, measure.scores(similarities, probabilities), len(texts))

    unfamiliar = now.familiarity < measure.least
    rate = Change(_UNFAMILIAR, float(unfamiliar.mean()), False)
    rate.alarm = bool(_surely_above(rate.now, now.size, _UNFAMILIAR + _UNFAMILIAR_MARGIN, size, _Z))
    confidence, mix, classes = _confidence(before, now), _class_mix(before, now), _classes(run, before, now)
    estimate = _estimate(run, truth, validated, before, now)
    reasons = _reasons(rate, confidence, mix, classes)
    return Drift(
        model=run.chosen,
        rows=rows,
        sampled=len(texts),
        train_again=bool(reasons),
        advice=_advice(reasons, estimate),
        estimate=estimate,
        confidence=confidence,
        unfamiliar=rate,
        class_mix=mix,
        classes=classes,
        new_words=new_words(corpus, sketch, run.results.audit.rows),
        groups=groups_of(corpus, np.flatnonzero(unfamiliar), numbers, sketch),
        notes=_notes(run, texts, size),
    )


def _sample(batches: Iterable[pa.LargeStringArray], most: int) -> tuple[pa.Array, np.ndarray, int]:
    """A reservoir sample of the texts that are not blank, their row numbers, and how many there were."""
    random, chunks = np.random.default_rng(0), list[pa.LargeStringArray]()
    keys, numbers, read, filled, cutoff = np.empty(0), np.empty(0, np.int64), 0, 0, 1.0

    def thinned() -> tuple[list[pa.LargeStringArray], np.ndarray, np.ndarray]:
        least = np.sort(np.argsort(keys)[:most])
        return [arrays.take(arrays.joined(chunks), least)], keys[least], numbers[least]

    for batch in batches:
        rows = np.flatnonzero(arrays.to_numpy(pc.match_substring_regex(batch, r"\S")))
        drawn, filled = random.random(len(rows)), filled + len(rows)
        wanted = np.flatnonzero(drawn < cutoff)
        wanted = np.sort(wanted[np.argsort(drawn[wanted])[:most]])
        keys, numbers = np.append(keys, drawn[wanted]), np.append(numbers, read + 1 + rows[wanted])
        chunks.append(arrays.take(batch, rows[wanted]))
        read += len(batch)
        if len(keys) >= 1.5 * most:  # not after every batch, since it copies the whole sample
            chunks, keys, numbers = thinned()
            cutoff = keys.max()
    if not filled:
        raise InputError("There are no texts to compare with the training texts. Give some recent ones.")
    (kept,), _, numbers = thinned()
    return kept, numbers, filled


def _surely_above(
    share: np.ndarray | float, rows: float, other: np.ndarray | float, others: float, z: float
) -> np.ndarray:
    """A one-sided test of two proportions, on the arcsine scale where their variance is constant."""
    gap = np.arcsin(np.sqrt(share)) - np.arcsin(np.sqrt(np.minimum(other, 1)))
    return 2 * gap > z * np.sqrt(1 / rows + 1 / others)


def _confidence(before: _Profile, now: _Profile) -> Change:
    earlier, later = float(before.confidence.mean()), float(now.confidence.mean())
    error = np.concatenate([before.confidence, now.confidence]).std() * np.sqrt(
        1 / before.size + 1 / now.size
    )
    margin = _CONFIDENCE_MARGIN + _REFIT_GAP / np.sqrt(before.size)
    return Change(earlier, later, bool(earlier - later > margin + _Z * error))


def _class_mix(before: _Profile, now: _Profile) -> MixChange:
    """A permutation test of the total variation distance."""
    pooled, total = before.counts + now.counts, now.counts.sum()

    def distance(counts: np.ndarray) -> np.ndarray:
        gaps = counts / max(total, 1) - (pooled - counts) / max(before.counts.sum(), 1)
        return np.abs(gaps).sum(axis=-1) / 2

    shuffled = np.random.default_rng(0).multivariate_hypergeometric(pooled, total, size=500)
    chance, found = float(np.quantile(distance(shuffled), 1 - _FALSE_ALARM)), float(distance(now.counts))
    return MixChange(found, chance, found > chance + _MIX_MARGIN)


def _classes(run: Run, before: _Profile, now: _Profile) -> dict[str, Change]:
    """A class that has more than doubled is an alarm, since a rare one hardly moves the whole mix."""
    z, earlier, later = NormalDist().inv_cdf(1 - _FALSE_ALARM / len(run.classes)), before.shares, now.shares
    grown = _surely_above(later, now.size, 2 * earlier + _CLASS_MARGIN, before.size / 2, z)
    return {
        str(run.classes[place]): Change(float(earlier[place]), float(later[place]), bool(grown[place]))
        for place in np.lexsort((-np.abs(later - earlier), ~grown))
    }


def _estimate(run: Run, truth: Truth, validated: np.ndarray, before: _Profile, now: _Profile) -> Estimate:
    """The validation score, moved by the difference of confidences.

    That holds for texts like the training texts. Those of another kind may be answered as well, or all
    wrongly, and only labels can tell: the interval spans both.
    """
    metric = "micro_f1" if run.multilabel else "accuracy"
    decided = run.candidate.decision.apply(validated)
    outcome = truth.against(decided, validated, np.zeros(len(truth), bool))
    earlier = score(replace(outcome, weights=None), metric) or 0.0
    best = float(np.clip(earlier + now.confidence.mean() - before.confidence.mean(), 0, 1))
    # Their share shows as a shortage of texts above a quantile of familiarity, less its standard error.
    noise, novel = 1 / before.size + 1 / now.size, 0.0
    for level in (_UNFAMILIAR, 0.25, 0.5):
        cut = np.quantile(before.familiarity, level)
        usual, found = (np.mean(each.familiarity >= cut) for each in (before, now))
        novel = max(novel, float(1 - found / usual - np.sqrt(noise * found * (1 - found)) / usual))
    worst, smoothed = best * (1 - novel), (earlier * before.size + 2) / (before.size + 4)
    error = _Z_95 * np.sqrt(smoothed * (1 - smoothed) * noise) + _REFIT_GAP / np.sqrt(before.size) / 2
    moved = abs(best - earlier)  # a shift upsets calibration, mostly towards overconfidence
    interval = (
        max(0.0, float(worst - error - moved / 2)),
        min(1.0, float(best + error + moved / 4)),
    )
    # On texts of another kind, confidence falls less far than accuracy does.
    return Estimate(metric, earlier, max(worst, best - max(earlier - best, 0) / 2), interval)


def _reasons(unfamiliar: Change, confidence: Change, mix: MixChange, classes: dict[str, Change]) -> list[str]:
    reasons = []
    if unfamiliar.alarm:
        reasons.append(f"{unfamiliar.now:.0%} of the texts are unfamiliar, against {unfamiliar.training:.0%}")
    if confidence.alarm:
        reasons.append(f"mean confidence fell from {confidence.training:.0%} to {confidence.now:.0%}")
    name, most = next(iter(classes.items()))
    if mix.alarm or most.alarm:
        reasons.append(
            f"the class mix has changed, with {name} going from {most.training:.0%} to {most.now:.0%}"
        )
    return reasons


def _advice(reasons: list[str], estimate: Estimate) -> str:
    (low, high), title = estimate.interval, TITLES[estimate.metric]
    opening = f"Label some of these texts and train again: {'; '.join(reasons)}."
    return (
        f"{opening if reasons else 'No need to train again: nothing has surely changed by much.'} "
        f"Estimated {title} is {estimate.now:.0%} ({low:.0%} to {high:.0%}), against {estimate.training:.0%} "
        "in validation. Only new labels can show a change in what the classes mean."
    )


def _notes(run: Run, texts: pa.LargeStringArray, validated: float) -> list[str]:
    notes, known = [], fingerprints_of(run)
    if min(len(texts), validated) < _FEW:
        few = "texts" if len(texts) < _FEW else "validation rows"
        notes.append(f"With fewer than {_FEW} {few}, only a very large change can show.")
    if known and (seen := matching(fingerprint(texts), known).mean()) > 0.25:
        notes.append(f"{seen:.0%} of these are training texts, so the figures say little about new ones.")
    return notes
