"""Where the winner goes wrong: its errors, and every model's score by length of text."""

import time
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textjury import arrays
from textjury.analysis.attribution import attribute
from textjury.analysis.explanation import Explanation
from textjury.data.corrections import MOST_CHARACTERS
from textjury.data.labels import label_names
from textjury.experiment.diagnosis.suspects import most_disputed
from textjury.experiment.trial import Trial
from textjury.metrics.scores import commonest_mistakes, score
from textjury.run.results import Breakdown

_PAIRS = 12
_MOST_CONFIDENT, _EACH_PAIR = 10, 5  # errors that are explained
_TOKENS_TO_READ = (2_500, 40_000)  # the least and most, by each network for each error
_SECONDS_EACH, _SECONDS_IN_ALL = 0.1, 4.0  # to explain them, which only pretrained models reach
_LENGTH_GROUPS = 5
_MIN_GROUP_ROWS = 30


@dataclass(frozen=True)
class Mistake:
    file: str
    row: int
    truth: list[str]
    predicted: list[str]
    disputed: str  # the class that the evidence is about
    probability: float  # of that class
    declined: bool
    text: str
    evidence: Explanation | None  # None if the deadline left no time


@dataclass(frozen=True)
class Errors:
    table: pa.Table  # all of them, the most confident first
    confident: list[Mistake]
    by_pair: dict[tuple[int, int], list[Mistake]]  # examples of each of the commonest confusions

    @property
    def all_explained(self) -> bool:
        return all(each.evidence for cases in (self.confident, *self.by_pair.values()) for each in cases)


@dataclass(frozen=True)
class LengthGroup:
    shortest: int  # tokens
    longest: int
    rows: int
    scores: dict[str, float | None]
    truncated: dict[str, int]  # rows, for each model that has a limit


def confused_pairs(breakdown: Breakdown) -> list[list[int]]:
    return commonest_mistakes(breakdown.confusions or breakdown.swaps or [], _PAIRS)


def find_errors(trial: Trial, deadline: float) -> Errors:
    judged = trial.judged
    run, rows, outcome = trial.run, judged.rows, judged.outcomes[trial.run.chosen]
    classes, known = np.array(run.results.breakdown.classes, object), len(run.classes)
    wrong = np.flatnonzero(~outcome.correct)
    found = outcome.take(wrong)
    if run.multilabel:  # only labels that were decided wrongly are in dispute
        in_dispute = np.where(found.truth == found.predicted, found.truth, found.probabilities)
        disputed, confidence = most_disputed(found.truth[:, :known], in_dispute[:, :known])
    else:
        disputed, confidence = found.predicted, found.probabilities[np.arange(len(wrong)), found.predicted]
    order = np.argsort(-confidence, kind="stable")
    wrong, disputed, found = wrong[order], disputed[order], found.take(order)
    files = [rows.source] * len(wrong) if rows.files is None else rows.files[wrong]
    texts = pc.utf8_slice_codeunits(arrays.take(rows.texts, wrong), 0, MOST_CHARACTERS)
    declined = np.zeros(len(wrong), bool) if found.abstained is None else found.abstained
    columns = {
        "file": arrays.strings(files),
        "row": arrays.from_numpy(rows.row_numbers[wrong]),
        "label": arrays.strings(label_names(classes, each) for each in found.truth),
        "predicted": arrays.strings(label_names(classes, each) for each in found.predicted),
        **({"disputed": arrays.strings(classes[disputed])} if run.multilabel else {}),
        "probability": arrays.from_numpy(found.probabilities[np.arange(len(wrong)), disputed].round(4)),
        **({"declined": arrays.strings(np.where(declined, "yes", "no"))} if declined.any() else {}),
        "text": texts,
    }
    speed = (run.results.winning.texts_per_second or 0) * judged.corpus.tokens.lengths.mean()  # in tokens
    tokens = int(np.clip(speed * _SECONDS_EACH, *_TOKENS_TO_READ))
    deadline = min(deadline, time.monotonic() + _SECONDS_IN_ALL)

    @cache
    def mistake(place: int, target: int) -> Mistake:
        text, truth = texts[place].as_py(), found.truth[place]
        rival = None if run.multilabel or truth >= known else int(truth)
        return Mistake(
            str(files[place]),
            int(rows.row_numbers[wrong[place]]),
            list(np.atleast_1d(classes[truth])),
            list(np.atleast_1d(classes[found.predicted[place]])),
            classes[target],
            float(found.probabilities[place, target]),
            bool(declined[place]),
            text,
            attribute(run, text, target, rival, tokens) if time.monotonic() < deadline else None,
        )

    confident = [mistake(place, int(target)) for place, target in enumerate(disputed[:_MOST_CONFIDENT])]
    true, given = map(found.target.one_hot, (found.truth, found.predicted))
    missed, added = true & ~given, given & ~true
    pairs = {
        (first, second): np.flatnonzero(missed[:, first] & added[:, second])[:_EACH_PAIR].tolist()
        for first, second, _ in confused_pairs(run.results.breakdown)
    }
    by_pair: dict[tuple[int, int], list[Mistake]] = {pair: [] for pair in pairs}
    for places in zip_longest(*pairs.values()):  # in turns, so that a deadline leaves each pair some words
        for pair, place in zip(pairs, places, strict=True):
            if place is not None:
                by_pair[pair].append(mistake(place, pair[1]))
    return Errors(pa.Table.from_pydict(columns), confident, by_pair)


def by_length(trial: Trial) -> list[LengthGroup]:
    """Groups of about equal size, from the shortest texts to the longest."""
    judged = trial.judged
    lengths, metric = judged.corpus.tokens.lengths, trial.selector.goal.metric
    models = {name: trial.run.model(name) for name in trial.run.saved}
    windows = {name: model.window(judged.corpus) for name, model in models.items() if model.max_length}
    cut = {name: stops - firsts < lengths for name, (firsts, stops) in windows.items()}
    count = int(np.clip(len(lengths) // _MIN_GROUP_ROWS, 1, _LENGTH_GROUPS))
    edges = np.unique([-1, *np.quantile(lengths, np.arange(1, count + 1) / count, method="lower")])
    groups = []
    for above, up_to in pairwise(edges):
        rows = np.flatnonzero((lengths > above) & (lengths <= up_to))
        scores = {name: score(outcome.take(rows), metric) for name, outcome in judged.outcomes.items()}
        truncated = {name: int(each[rows].sum()) for name, each in cut.items()}
        groups.append(LengthGroup(int(lengths[rows].min()), int(up_to), len(rows), scores, truncated))
    return groups
