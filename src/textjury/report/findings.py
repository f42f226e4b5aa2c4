"""The answers that the report gives in words."""

from collections.abc import Mapping
from dataclasses import dataclass

from textjury.experiment.diagnosis.refits import LINEAR, LearningCurve
from textjury.experiment.diagnosis.suspects import LIKELY, Suspects
from textjury.experiment.diagnosis.word_order import WordOrder
from textjury.metrics.formatting import amount, points
from textjury.metrics.scores import merit
from textjury.report.evidence import Evidence
from textjury.run.results import Results
from textjury.wording import counted

_NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class Finding:
    question: str
    answer: str
    reason: str


def findings(results: Results, evidence: Evidence | None) -> dict[str, Finding]:
    """By the id of the section that backs each."""
    found, metric = {}, results.metric
    if results.data.pool and results.data.folds:
        found["pool"] = Finding("Did unlabelled texts help?", *_pool(results))
    if evidence is None:
        return found
    refits = evidence.refits
    shuffled = {name: each for name, each in evidence.word_order.items() if each}
    if shuffled and results.judged_on == "test":  # texts that a model learned from cannot settle it
        found["order"] = Finding("Does word order pay?", *_word_order(shuffled, metric))
    if isinstance(refits.curve, LearningCurve):
        found["more"] = Finding("Would more labels help?", *_more_labels(refits.curve, metric))
    if isinstance(refits.suspects, Suspects):
        found["labels"] = Finding("Are any labels wrong?", *_wrong_labels(refits.suspects))
    return found


def _pool(results: Results) -> tuple[str, str]:
    gain, metric, texts = results.winning.pool_gain, results.metric, counted(results.data.pool, "text")
    if gain is None:
        return "Not used", f"{results.winner} does without the {texts}."
    if gain.difference is None or not gain.interval:
        return "Cannot tell", f"{results.winner} learned from {texts}, and has no rival that did not."
    low, high = sorted(merit(end, metric) for end in gain.interval)
    change = amount(gain.difference, gain.interval, metric, "+")
    answer = "Yes" if low > 0 else "No" if high < _NEGLIGIBLE else "Cannot tell"
    return answer, f"With {texts}, {results.winner} differs from the best model without them by {change}."


def _word_order(shuffled: Mapping[str, WordOrder], metric: str) -> tuple[str, str]:
    """The networks answer, if there are any: n-grams see only the order of neighbours."""
    losses = {name: sorted(-merit(end, metric) for end in each.interval) for name, each in shuffled.items()}
    name = max(losses, key=lambda name: (name != LINEAR, losses[name]))
    loss, (low, high) = -merit(shuffled[name].change, metric), losses[name]
    reason = f"Shuffling the words of each text costs {name} {amount(loss, [low, high], metric)}"
    if low > 0:
        return "Yes" if loss >= 2 * _NEGLIGIBLE else "A little", f"{reason}."
    if LINEAR in losses and losses[LINEAR][0] > 0:
        local = points(-merit(shuffled[LINEAR].change, metric), metric)
        return "In short phrases", f"{reason}, but {LINEAR} {local}."
    return "No" if high < 2 * _NEGLIGIBLE else "Cannot tell", f"{reason}."


def _more_labels(curve: LearningCurve, metric: str) -> tuple[str, str]:
    gain, ends = merit(curve.last_gain, metric), [merit(end, metric) for end in curve.last_gain_interval]
    if min(ends) > 0:
        answer = "Yes" if gain >= _NEGLIGIBLE else "A little"
    else:
        answer = "Hardly" if max(ends) < _NEGLIGIBLE else "Cannot tell"
    doubling = f"Going from {curve.rows[-2]:,} to {curve.rows[-1]:,} rows"
    change = amount(curve.last_gain, curve.last_gain_interval, metric, "+")
    return answer, f"{doubling} moved the linear model by {change}."


def _wrong_labels(suspects: Suspects) -> tuple[str, str]:
    disputed, checked = suspects.table.num_rows, counted(suspects.checked, "training row")
    if not disputed:
        return "None found", f"A model that had not seen them agrees with the labels of all {checked}."
    reason = f"Of {checked}, a model that had not seen them disputes {disputed:,}"
    if not suspects.likely:
        return "None stands out", f"{reason}, but none with a probability of {LIKELY:.0%}."
    return (
        f"Check {counted(suspects.likely, 'row')}",
        f"{reason}, and {suspects.likely:,} with a probability of {LIKELY:.0%} or more.",
    )
