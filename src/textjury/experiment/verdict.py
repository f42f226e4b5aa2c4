"""Plain sentences: what to ship, whether it earns its cost, and what unlabelled texts gave."""

import math
from pathlib import Path

from msgspec.structs import replace

from textjury.commands import tune_command
from textjury.metrics.formatting import format_score
from textjury.metrics.scores import TITLES, merit
from textjury.models import BLEND, family
from textjury.run.results import Promise, Results
from textjury.wording import counted, listed, size_in_words

FEW_ROWS = 100
_NEARLY_PERFECT = 0.99
_NOTHING = "Nothing to ship yet"
_TOO_FEW = "That is too few texts for an exact score or to tell models apart, so label more."
_SWITCH = "textjury tune RUN -o NEW_RUN --model "  # results may be moved or published, so they name no folder
_NEGLIGIBLE = 0.01  # a loss that is worth a saving
_MIN_SAVING, _ABOUT_EQUAL = 2.0, 0.8  # ratios of cost: of size times speed, and of either alone


def verdict(results: Results) -> str:
    data = results.data
    if not results.judged_rows:
        others = {"labelled text": data.rows.train, "unlabelled text": data.pool}
        more = "".join(f" and {counted(count, kind)}" for kind, count in others.items() if count)
        return (
            f"No accuracy is claimed for {results.winner}: it learned from the class names{more}, "
            "with too few labels to score it on. To get a score, label the sheet that `textjury suggest` "
            "writes and train again with it, or give labelled texts to `textjury evaluate`."
        )
    advice, remarks = _recommendation(results), []
    if data.unlabelled and data.folds:
        remarks.append(_pool_effect(results))
    if data.classes_without_rows and data.folds:
        knows = _reads_names(results.winner)
        how = "predicts by name alone, so label some" if knows else "cannot predict; embed and student can"
        remarks.append(f"No training row has {listed(data.classes_without_rows)}, which it {how}.")
    if _SWITCH in advice:  # the command stays last
        return advice.replace(". ", " ".join([".", *remarks, ""]), 1)
    return " ".join([advice, *remarks])


def _switched(results: Results) -> bool:
    """Whether `tune` put another candidate in the place of the winner."""
    return results.tuned_from not in (None, results.winner)


def _reads_names(name: str) -> bool:
    return name != BLEND and family(name).reads_names


def _pool_effect(results: Results) -> str:
    data, gain = results.data, results.winning.pool_gain
    texts = f"The {counted(data.unlabelled, 'unlabelled text')}"
    if not data.pool:
        return f"{texts} went unused: too few distinct new ones to learn from."
    if data.pool < data.unlabelled:
        texts = f"{data.pool:,} of the {data.unlabelled:,} unlabelled texts"
    if gain is None:
        tried = any(model.pool_gain or (model.details or {}).get("pool") for model in results.models.values())
        why = "only embed and student learn from them"
        if tried and not _switched(results):
            why = "validation showed no gain from them"
        return f"{results.winner} does not use the {counted(data.unlabelled, 'unlabelled text')}: {why}."
    if gain.difference is None or not gain.interval:
        return f"{texts} taught it."
    return (
        f"{texts} changed validation {TITLES[results.metric]} by {_points(gain.difference, *gain.interval)}."
    )


def _recommendation(results: Results) -> str:
    model, plan, data = results.winning, results.plan, results.data
    if data.only_picked:
        return (
            f"No score is claimed for {results.winner}: every text that it could be scored on was picked by "
            "suggest, and those are not a random sample. Label the rows that are marked random too."
        )
    if model.beats_guessing is False:
        guess = format_score(results.guessing[results.metric], results.metric)
        remedy = (
            "That is too few texts to tell, so label more."
            if _distinct_rows(results) < FEW_ROWS
            else "Check the labels and the choice of text column, and then label more texts."
        )
        return (
            f"{_NOTHING}: {results.winner} {_claim(results)}, which is not surely better than ignoring the "
            f"text, at {guess}. {remedy}"
        )
    if model.promise and (shortfall := _shortfall(results, model.promise)):
        return f"{_NOTHING}: {shortfall}"
    if cheaper := cheaper_choice(results):
        return _cheaper_advice(results, cheaper)
    if plan.prefer == "speed" and data.folds and len(results.models) > 1 and not _switched(results):
        caution = f" {_TOO_FEW}" * (_distinct_rows(results) < FEW_ROWS)
        return f"Ship {results.winner}: it {_claim(results)}.{caution} {_speed_trade_off(results)}"
    reasons = _baseline_comparison(results)
    untried = plan.preset in ("default", "offline") and plan.models is None
    errs = (model.on(results.judged_on)["accuracy"] or 0.0) < _NEARLY_PERFECT
    if untried and errs and (data.mean_tokens < 50 or data.rows.train < 5_000):
        reasons = f"{reasons[:-1]}; on short or few texts like these, --preset best often does better still."
    return f"Ship {results.winner}: it {_claim(results)}. {reasons}"


def placed_verdict(results: Results, folder: Path) -> tuple[str, str]:
    """The verdict up to its command, and that command for the run in `folder`. Most verdicts have none."""
    prose, found, rest = results.verdict.partition(f" `{_SWITCH}")
    name = rest.partition("`")[0]
    return prose, found and tune_command(folder, name, "--model", name)


def cheaper_choice(results: Results) -> str | None:
    """The cheapest candidate, by size and speed, that is not surely worse than the winner."""
    if results.interrupted or _switched(results):
        return None
    if _distinct_rows(results) < FEW_ROWS or results.plan.prefer == "speed":
        return None
    savings = {
        name: math.prod(ratios)
        for name, model in results.models.items()
        if (lead := _lead(results, results.winner, name))
        and lead[1] <= 0
        and min(ratios := _savings(results, name).values()) >= _ABOUT_EQUAL
        and model.beats_guessing is not False
        and (_reads_names(name) or not results.data.classes_without_rows)
        and not (model.promise and _shortfall(replace(results, winner=name), model.promise))
    }
    name = max(savings, key=savings.__getitem__, default=None)
    return name if name and savings[name] >= _MIN_SAVING else None


def cost_of_size_limit(results: Results) -> str:
    """A sentence or three, or none if the run had no limit."""
    if not (found := results.size_limit):
        return ""
    metric, before, change = results.metric, found.unlimited, found.change
    amount = "unknown"
    if change and change.interval and change.difference is not None:
        amount = _points(change.difference, *change.interval)
    sentences = [
        f"To fit in {size_in_words(found.limit)}, the saved models take {size_in_words(found.bytes)} "
        f"and score {format_score(found.valid, metric)} in {TITLES[metric]} on validation texts, "
        f"against {format_score(before.valid, metric)} for {before.winner} "
        f"at {size_in_words(before.bytes)}: a change of {amount}."
    ]
    if found.members_dropped:
        sentences.append(
            f"The true cost is higher: {counted(found.members_dropped, 'network member')} had to go, "
            "and validation texts cannot show what averaging them was worth."
        )
    if before.test is not None and results.judged_on == "test":
        ours, theirs = (format_score(each, metric) for each in (results.score(results.winner), before.test))
        sentences.append(f"On test texts it is {ours} against {theirs}.")
    return " ".join(sentences)


def _distinct_rows(results: Results) -> int:
    return results.data.distinct_rows or results.judged_rows


def _claim(results: Results) -> str:
    """The winner's score, its rows and its interval, as a clause."""
    metric, model, rows, testing = results.metric, results.winning, results.judged_rows, results.data.testing
    nouns: dict[str | None, str] = {"nested": "text", "held out": "held-out test text"}
    value = format_score(results.score(results.winner), metric)
    texts = counted(rows, nouns.get(testing, results.judged_texts))
    claim = (
        f"labels {value} of {texts} correctly"
        if metric == "accuracy"
        else f"scores {value} in {TITLES[metric]} on {texts}"
    )
    if testing == "nested":
        claim += ", by a nested out-of-fold estimate"
    if model.interval:
        low, high = (format_score(end, metric) for end in model.interval)
        claim += f" (95% sure: {low} to {high})"
    seen = model.on(results.judged_on).get("seen_rows")
    if seen and results.audit.test and rows < results.audit.test.rows:
        claim += f", leaving out {seen:,.0f} that it had seen"
    if (picked := results.data.picked) and testing != "given":
        claim += f", not counting {picked:,} that suggest picked"
    return claim


def _shortfall(results: Results, promise: Promise) -> str:
    """Two sentences if a precision or recall that was asked for is not reached."""
    asked = {"precision": results.plan.min_precision, "recall": results.plan.min_recall}
    wanted = {name: value for name, value in asked.items() if value}
    if not promise.met:
        goal = " with ".join(f"a {name} of {value:.1%}" for name, value in wanted.items())
        best = f"is a precision of {promise.precision:.1%} with a recall of {promise.recall:.1%}"
        kept = "that" if promise.precision_at_recall is None else "the first"
        if promise.short:
            goal += f" for {len(promise.short):,} of its {len(results.winning.thresholds):,} labels"
            best = f"for the weakest {best}"
        if promise.precision_at_recall is not None:
            best += f", or {promise.precision_at_recall:.1%} precision at the recall asked for"
        return (
            f"the validation texts cannot guarantee {results.winner} {goal}. The best that is reachable "
            f"{best}, and its thresholds are set for {kept}, so ask for less or label more texts."
        )
    for name, value in wanted.items():
        observed = promise.observed[name]
        if results.judged_on == "test" and observed is not None and observed < value:
            return (
                f"the {name} of {results.winner} on {results.judged_texts}s is {observed:.1%}, which misses "
                f"the {value:.1%} asked for. It held on validation texts, so check whether the two differ, "
                "or ask for more to leave a margin."
            )
    return ""


def _lead(results: Results, name: str, other: str) -> tuple[float, float, float] | None:
    """How much better one candidate is than another, with the ends of the 95% interval."""
    gap = results.models[name].against.get(other)
    if not gap or not gap.interval or gap.difference is None:
        return None
    low, high = sorted(merit(end, results.metric) for end in gap.interval)
    return merit(gap.difference, results.metric), low, high


def _savings(results: Results, name: str) -> dict[str, float]:
    """How many times as small and as quick as the winner a candidate is."""
    own, winner = results.models[name], results.winning
    ratios = {"small": winner.bytes / max(own.bytes, 1)}
    if own.texts_per_second and winner.texts_per_second:
        ratios["quick"] = own.texts_per_second / winner.texts_per_second
    return ratios


def _savings_in_words(results: Results, name: str) -> str:
    ratios = {how: ratio for how, ratio in _savings(results, name).items() if ratio * _ABOUT_EQUAL > 1}
    return " and ".join(f"{ratio:,.{int(ratio < 3)}f} times as {how}" for how, ratio in ratios.items())


def _cheaper_advice(results: Results, cheaper: str) -> str:
    """Ends with the command that ships the cheaper candidate."""
    winner, saving = results.winner, _savings_in_words(results, cheaper)
    gain, low, high = _lead(results, winner, cheaper) or (0.0, 0.0, 0.0)
    if gain > _NEGLIGIBLE:
        return (
            f"Ship {winner}: it {_claim(results)}. But {cheaper} is {saving}, and the two cannot be told "
            f"apart at a gap of {_points(gain, low, high)}, so if cost matters more than that gap, ship "
            f"{cheaper} with: `{_SWITCH}{cheaper}`."
        )
    evidence = f"The two cannot be told apart, at a gap of {_points(gain, low, high)}"
    if gain < 0:
        ahead = f"{cheaper} leads by {_points(-gain, -high, -low)}"
        evidence = f"Here {ahead}" if high < 0 else f"The two cannot be told apart, though {ahead}"
    return (
        f"Ship {cheaper} rather than {winner}: it {_claim(replace(results, winner=cheaper))}. "
        f"{evidence}, and {cheaper} is {saving}. "
        f"This run predicts with {winner}, which won on validation texts, so switch with: "
        f"`{_SWITCH}{cheaper}`."
    )


def _speed_trade_off(results: Results) -> str:
    metric = results.metric
    best = max(results.models, key=lambda name: merit(results.models[name].valid[metric], metric))
    if best == results.winner:
        return "No candidate validates better, and none that comes close is quicker."
    rival = f"{best}, which scores {format_score(results.score(best), metric)}"
    return f"It is the quickest candidate that is not surely worse than the best, {rival}."


def _baseline_comparison(results: Results) -> str:
    winner, baseline, metric = results.winner, results.baseline, results.metric
    if _distinct_rows(results) < FEW_ROWS:
        return _TOO_FEW
    leads = {name: lead for name in results.models if (lead := _lead(results, winner, name))}
    if not leads:
        others = "kept" if results.size_limit and results.left_out else "compared"
        return (
            f"Ignoring the text would score {format_score(results.guessing[metric], metric)}; no other "
            f"model was {others}."
        )
    rival = min(leads, key=leads.__getitem__)
    gain, low, high = leads[rival]
    if high < 0:
        return (
            f"On {results.judged_texts}s {rival} leads by {_points(-gain, -high, -low)}, so confirm that on "
            f"fresh data before paying for a switch."
        )
    if baseline not in leads:
        return "No costlier model did measurably better than this simple baseline, so keep it."
    gain, low, high = leads[baseline]
    if low <= 0:
        return (
            f"It cannot be told apart from the {baseline} baseline, at a gap of {_points(gain, low, high)}."
        )
    beats = f"It beats the {baseline} baseline by {_points(gain, low, high)}"
    if not (saving := _savings_in_words(results, baseline)):
        return f"{beats}, and costs little or no more to run."
    worth = "is worth paying for" if gain >= 0.005 else "pays only where every error is costly"
    return f"{beats}, which {worth}, though {baseline} is {saving}."


def _points(gain: float, low: float, high: float) -> str:
    return f"{100 * gain:z.1f} points (95% sure: {100 * low:z.1f} to {100 * high:z.1f})"
