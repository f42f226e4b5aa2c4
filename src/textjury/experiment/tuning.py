"""Other thresholds or another winner for a finished run, from the validation logits that it keeps."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from textjury.data.labels import position_of
from textjury.errors import InputError
from textjury.experiment.plan import Plan
from textjury.experiment.results import score_candidates
from textjury.experiment.selection import Assessed, Selection, Selector, goal_of
from textjury.experiment.verdict import verdict
from textjury.metrics.scores import Outcome, operating_point
from textjury.run.record import VALIDATION, sketch_of, validation_of
from textjury.run.results import Options, Results, SizeLimit
from textjury.run.run import Run
from textjury.run.sketch import SKETCH
from textjury.run.store import MANIFEST, run_files
from textjury.run.variant import attach_variant, variant_of
from textjury.serialisation import to_json
from textjury.wording import size_in_words

_THRESHOLD_OPTIONS = ("min_precision", "min_recall", "threshold")


def tune(
    run: Run, model: str | None = None, at_least_one: bool = False, **asked: Any
) -> tuple[Run, dict[str, float | None]]:
    """A new run, and the precision, recall and share answered that its winner reaches on validation rows.

    `asked` are options of training. One that sets thresholds replaces the earlier ones; the others stay.
    """
    asked = {name: value for name, value in asked.items() if value is not None}
    if at_least_one and not (run.multilabel and "threshold" in asked):
        raise InputError("--at-least-one goes with --threshold, on a run with several labels a row.")
    results, run = Results.from_json(to_json(run.results)), run.choose(model)
    options = _options(run, asked)
    kept_rule = run.candidate.decision.at_least_one and not asked.keys() & _THRESHOLD_OPTIONS
    selector, assessed = _assess(
        run, options, run.candidates if asked else [run.chosen], at_least_one or kept_rule
    )
    truth, goal = selector.truth, selector.goal
    selection, candidates = Selection(assessed, run.chosen), run.candidates
    outcomes = {name: each.take(truth.sample) for name, each in selection.valid.items()}
    if asked:
        # The test scores were those of other thresholds.
        candidates, results.judged_on, results.test_without_overlap = selection.candidates, "valid", None
        shares = _counts(run) / max(results.audit.rows, 1)
        results.guessing, scored = score_candidates(selection, outcomes, False, run.classes, shares, goal)
        results.models = {
            name: copy.replace(each, **scored[name], seeds=None) for name, each in results.models.items()
        }
        results.data = copy.replace(
            results.data,
            rows=copy.replace(results.data.rows, valid=len(truth.sample), test=0),
            distinct_rows=len(np.unique(truth.duplicates[truth.sample])),
            only_picked=truth.picked is not None and bool(truth.picked.all()),
            positive=None if goal.positive is None else str(run.classes[goal.positive]),
            testing=None,
            unseen_classes=[],
        )
    results.tuned_from = results.tuned_from or results.winner
    results.winner, results.plan = run.chosen, Options(**msgspec.structs.asdict(options))
    results.breakdown, results.verdict = results.winning.breakdown or results.breakdown, verdict(results)
    # A report describes the run that it was made for.
    kept = {
        name: content for name, content in run.attachments.items() if not name.endswith((".html", ".csv"))
    }
    tuned = replace(run, candidates=candidates, results=Results.from_json(to_json(results)), attachments=kept)
    if tuned.results.size_limit and "reject_unfamiliar" in asked:
        _count_sketch(tuned, tuned.results.size_limit)
    if variant := variant_of(run):
        attach_variant(tuned, tune(variant, None, at_least_one, **asked)[0])
    return tuned, operating_point(outcomes[run.chosen], goal.positive)


def tuned_outcome(run: Run, **asked: Any) -> Outcome:
    """The winner's answers on validation rows, from which `tune` with these options takes its figures."""
    selector, assessed = _assess(run, _options(run, asked), [run.chosen])
    return assessed[run.chosen].valid.take(selector.truth.sample)


def _options(run: Run, asked: dict[str, Any]) -> Options:
    # With many classes and none singled out, the threshold is the probability below which it abstains.
    abstains = run.target.softmax and run.results.plan.positive is None
    if asked.keys() & {*_THRESHOLD_OPTIONS, *["abstain_below"] * abstains}:
        asked = dict.fromkeys(_THRESHOLD_OPTIONS) | asked
    options = copy.replace(run.results.plan, **asked)
    Plan.check_decisions(options)
    if options.reject_unfamiliar:
        sketch_of(run, "rejecting unfamiliar texts")
    return options


def _count_sketch(run: Run, cost: SizeLimit) -> None:
    """A size limit covers the sketch whenever predicting needs it."""
    files = run_files(run)
    needed = [f"{name}.safetensors" for name in run.saved] + [SKETCH] * bool(
        run.results.plan.reject_unfamiliar
    )
    cost.bytes = sum(len(files[name]) for name in needed)
    if cost.bytes + len(files[MANIFEST]) > cost.limit:
        raise InputError(
            f"Rejecting unfamiliar texts needs {SKETCH}, which would take this run over its limit of "
            f"{size_in_words(cost.limit)}. Train with --max-size and --reject-unfamiliar, to share the room."
        )


def _counts(run: Run) -> np.ndarray:
    return np.array([run.results.audit.classes.get(str(name), 0) for name in run.classes])


def _assess(
    run: Run, options: Options, names: Iterable[str], at_least_one: bool = False
) -> tuple[Selector, dict[str, Assessed]]:
    if (recalled := validation_of(run)) is None:
        raise InputError(
            f"This run has no {VALIDATION}, which tuning needs: an earlier textjury saved it, or it is an "
            "export. Train it again, or pass --model to the command that uses it."
        )
    (truth, logits), options = recalled, copy.replace(options, metric=run.results.metric)
    goal = replace(goal_of(options, run.classes, run.target, _counts(run)), at_least_one=at_least_one)
    if run.target.binary and options.positive is None:  # training told it from other counts
        goal = replace(goal, positive=position_of(run.results.data.positive, run.classes))
    selector, candidates = Selector(truth, goal, options.seed, blend=False), run.candidates
    return selector, {
        name: selector.assess(
            {part: logits[part] for part in candidates[name].parts}, candidates[name].calibration
        )
        for name in names
    }
