"""Scores and the verdict, for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from textjury.analysis.against import Comparison
from textjury.analysis.evaluation import Slice
from textjury.cli.console import show, tell
from textjury.cli.display import number, show_table
from textjury.experiment.verdict import cost_of_size_limit, placed_verdict
from textjury.metrics.bootstrap import Difference
from textjury.metrics.formatting import MEANINGS
from textjury.metrics.scores import TITLES, commonest_mistakes
from textjury.run.results import Breakdown, Results
from textjury.wording import listed

_MOST_IN_MATRIX = 8  # classes; beyond that, the weakest classes and commonest confusions say more
_MOST_LISTED = 15
_MOST_MISTAKES = 8
_WIDEST_HEADERS = 28  # characters of class names that fit above a matrix; more are numbered


def warn_of_unseen(names: Sequence[object]) -> None:
    if names:
        tell(f"Labels never seen in training count as errors: {listed(names, 10)}.")


def warn_of_results(found: Results) -> None:
    warn_of_unseen(found.data.unseen_classes)
    for note in found.data.validation_notes:
        tell(note)
    for name, why in found.left_out.items():
        tell(f"{name} {why}.")


def show_results(found: Results, folder: Path) -> None:
    metric, part, winner, models = found.metric, found.judged_on, found.winner, found.models
    if not found.judged_rows:
        show(found.verdict, wrap=True)
        return
    shown = list(dict.fromkeys([metric, "accuracy", "auc"]))
    rows = [
        [
            f"{name} *" if name == winner else name,
            f"{model.parameters:,}",
            f"{model.train_seconds:.1f}",
            number(model.valid[metric]),
            *(number(model.on(part)[each]) for each in shown),
            "baseline" if name == found.baseline else _difference(model.against_baseline),
        ]
        for name, model in models.items()
    ]
    titles = [TITLES[each] for each in shown]
    headers = ["model", "parameters", "seconds", "valid", *titles, "gain (95% interval)"]
    title = f"Scores on {found.judged_rows:,} {found.judged_texts}s (* chosen by validation {TITLES[metric]})"
    show_table(headers, rows, title)
    if metric in MEANINGS:
        show(MEANINGS[metric], wrap=True)
    if models[winner].seeds:
        spreads = {name: model.seeds[part] for name, model in models.items() if model.seeds}
        rows = [
            [name, number(each.mean), number(each.deviation), " ".join(map(number, each.scores))]
            for name, each in spreads.items()
        ]
        show_table(
            ["model", "mean", "deviation", "each seed"], rows, f"Spread of {TITLES[metric]} between seeds"
        )
    show_breakdown(found.breakdown, winner)
    for name, model in models.items():
        if model.strongest and len(model.strongest) <= _MOST_IN_MATRIX:
            words = (" ".join(word for word, _ in strongest[:8]) for strongest in model.strongest)
            by_class = zip(found.breakdown.classes, words, strict=False)
            show_table(["class", "words"], by_class, f"Strongest words of {name}", names=2)
    show("")
    for line in _remarks(found):
        show(line, wrap=True)
    show_verdict(found, folder)


def show_verdict(found: Results, folder: Path) -> None:
    prose, command = placed_verdict(found, folder)
    show(prose, wrap=True)
    if command:  # never broken across lines, so that it can be pasted
        show(f"  {command}")


def _difference(gain: Difference | Comparison | None) -> str:
    if not gain or not gain.interval or gain.difference is None:
        return "-"
    return "{:+.3f} ({:+.3f}, {:+.3f})".format(gain.difference, *gain.interval)


def _remarks(found: Results) -> Iterator[str]:
    metric, model = found.metric, found.models[found.winner]
    scores = model.on(found.judged_on)
    if cost := cost_of_size_limit(found):
        yield cost
    if (fresh := found.test_without_overlap) and fresh.rows == found.judged_rows:
        yield (
            f"{scores['seen_rows']:,.0f} test rows match a text that was trained or validated on, and are "
            f"not scored."
        )
    elif fresh:
        yield (
            f"Test {TITLES[metric]} is {number(scores[metric])} on all rows, "
            f"and {number(fresh.scores[metric])} "
            f"on the {fresh.rows:,} whose text is not in the training data."
        )
    if (positive := found.data.positive) is not None:
        cut = model.thresholds[found.breakdown.classes.index(positive)]
        if cut != 0.5 and len(model.thresholds) == 2:
            yield f"{positive} is predicted from a probability of {cut:.3f} up."
    if model.promise:
        yield f"On {found.judged_texts}s: {describe_operating_point(model.promise.observed)}."
    if "answered" in scores:
        least = min(model.abstain_below, 1)
        rules = [f"abstains below a probability of {least:.3f}"] if least else []
        rules += ["declines unfamiliar texts"] * bool(found.plan.reject_unfamiliar)
        yield (
            f"It {' and '.join(rules) or 'may abstain'}, and so answers {scores['answered']:.1%} of rows, "
            f"with accuracy {number(scores['accuracy_when_answered'])}."
        )


def show_scores(name: str, scores: Mapping[str, float | None]) -> None:
    rows = [
        [TITLES.get(key, key.replace("_", " ")), f"{value:,}" if isinstance(value, int) else number(value)]
        for key, value in scores.items()
    ]
    show_table(["score", "value"], rows, f"Scores of {name}")


def show_slices(slices: Sequence[Slice], metric: str) -> None:
    rows = [
        [
            each.value or "(empty)",
            f"{each.rows:,}",
            number(each.score),
            " to ".join(map(number, each.interval or ())),
        ]
        for each in slices
    ]
    if rows:
        show_table(["value", "rows", TITLES[metric], "95% interval"], rows, "Scores by value, worst first")


def describe_operating_point(point: Mapping[str, float | None]) -> str:
    return ", ".join(
        f"{name} {'undefined' if value is None else f'{value:.1%}'}" for name, value in point.items()
    )


def show_comparison(name: str, scores: Mapping[str, float | None], other: Comparison) -> None:
    rows = []
    for metric, theirs in other.scores.items():
        gap = _difference(other) if metric == other.metric else ""
        rows.append([TITLES[metric], number(scores[metric]), number(theirs), gap])
    alone = f"{other.only_this_right:,}", f"{other.only_other_right:,}"
    rows.append(["texts it alone gets right", *alone, ""])
    headers = ["score", "this run", "other", "difference (95% interval)"]
    show_table(headers, rows, f"{name} against {other.name}")
    show(f"\n{other.verdict}", wrap=True)


def show_breakdown(breakdown: Breakdown, name: str = "the model") -> None:
    classes, cells = breakdown.classes, breakdown.confusions
    scores = [
        [f"{each[i]:.3f}" for each in (breakdown.precision, breakdown.recall, breakdown.f1)]
        for i in range(len(classes))
    ]
    if cells is not None and len(classes) <= _MOST_IN_MATRIX:
        counts = {(true, predicted): count for true, predicted, count in cells}
        headers = names = classes
        if sum(map(len, classes)) > _WIDEST_HEADERS:
            headers = [str(place + 1) for place in range(len(classes))]
            names = [f"{header} {label}" for header, label in zip(headers, classes, strict=True)]
        rows = [
            [label, *(f"{counts.get((i, j), 0):,}" for j in range(len(classes))), *scores[i]]
            for i, label in enumerate(names)
        ]
        show_table(
            ["true \\ predicted", *headers, "precision", "recall", "F1"], rows, f"Confusion matrix of {name}"
        )
        return
    weakest = breakdown.weakest_first()[:_MOST_LISTED]
    rows = [[classes[i], f"{breakdown.rows[i]:,}", *scores[i]] for i in weakest]
    title = f"Weakest {len(weakest)} of {len(classes)} classes for {name}"
    show_table(["class", "rows", "precision", "recall", "F1"], rows, title)
    if mistakes := commonest_mistakes(cells or [], _MOST_MISTAKES):
        rows = [[classes[true], classes[predicted], f"{count:,}"] for true, predicted, count in mistakes]
        show_table(["true", "predicted", "rows"], rows, "Commonest confusions", names=2)
