"""Results to HTML. Every value is escaped, so users' text stays text."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup, escape

from textjury.commands import free_sibling, shell_line
from textjury.experiment.diagnosis.mistakes import confused_pairs
from textjury.experiment.diagnosis.refits import LearningCurve
from textjury.experiment.verdict import cheaper_choice, cost_of_size_limit, placed_verdict
from textjury.metrics.formatting import MEANINGS, format_score, points
from textjury.metrics.scores import TITLES
from textjury.report import charts, figures
from textjury.report.evidence import Evidence
from textjury.report.findings import findings
from textjury.run.results import Breakdown, Options, Results
from textjury.wording import counted, size_in_words

ERRORS, SUSPECTS = "errors.csv", "suspect-labels.csv"
_MAX_MATRIX_CLASSES = 10


def report_page(results: Results, evidence: Evidence | None, folder: Path, command: Sequence[str]) -> str:
    """The whole report or, without evidence, what results.json alone can tell."""
    script = files(__package__).joinpath("templates", "slider.js").read_text("utf-8")
    curve = evidence.refits.curve if evidence else None
    prose, switch = placed_verdict(results, folder)
    again = shell_line(*command, "-o", free_sibling(folder, "again")) if command else _python_call(results)
    template = _templates().get_template("report.html")
    return template.render(
        _shared_context(results),
        prose=prose,
        switch=switch,
        name=_short_name(results.data.source),
        evidence=evidence,
        findings=findings(results, evidence),
        cost_charts=figures.cost_charts(results),
        training_charts=figures.training_charts(results),
        data_chart=figures.data_chart(results, curve) if isinstance(curve, LearningCurve) else None,
        warnings=results.audit.warnings() if results.audit.rows else [],
        command=again,
        settings=[_toml(name, model.settings) for name, model in results.models.items() if model.settings],
        errors_file=ERRORS,
        suspects_file=SUSPECTS,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        pairs=confused_pairs(results.breakdown),
        matrix=_matrix(results.breakdown),
    )


def summary(results: Results) -> str:
    """The verdict and the table, as a fragment for a notebook."""
    return _templates().get_template("notebook.html").render(_shared_context(results))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cost_of_size_limit": cost_of_size_limit,
        "score": format_score,
        "points": points,
        "compact": charts.compact,
        "counted": counted,
        "probability": _probability,
        "file_name": lambda source: "/".join(parts[-2:]) if (parts := PurePath(source).parts)[2:] else source,
        "breakable": _breakable,
        "commas": "{:,}".format,
        "percent": charts.percent,
        "size": size_in_words,
    }
    environment.globals |= {"TITLES": TITLES, "MEANINGS": MEANINGS, "frame": charts, "zip": zip}
    return environment


def _short_name(source: str) -> str:
    """A file's name, with its folder where that says more, as in reviews/train.csv."""
    path = PurePath(source)
    return "/".join(path.parts[-2:]) if path.name.startswith("train") else path.name or source


def _probability(value: float) -> str:
    return ">99.9%" if value > 0.999 else "<0.1%" if value < 0.001 else f"{value:.1%}"


def _breakable(label: str) -> Markup:
    """Lets a name such as card_not_working wrap at its joints."""
    return escape(label).replace("_", Markup("_<wbr>"))


def _shared_context(results: Results) -> dict[str, Any]:
    return {
        "r": results,
        "metric": results.metric,
        "part": results.judged_part,
        "models": results.models,
        "cheaper": cheaper_choice(results) if "`textjury tune" in results.verdict else None,
        "speeds": {name: speed for name, each in results.models.items() if (speed := each.texts_per_second)},
    }


def _matrix(breakdown: Breakdown) -> list[list[int]]:
    """The confusion matrix, if classes are few."""
    if breakdown.confusions is None or (count := len(breakdown.classes)) > _MAX_MATRIX_CLASSES:
        return []
    rows = {(true, predicted): number for true, predicted, number in breakdown.confusions}
    return [[rows.get((i, j), 0) for j in range(count)] for i in range(count)]


def _python_call(results: Results) -> str:
    defaults = msgspec.structs.asdict(Options())
    given = [
        f"{name}={value!r}"
        for name, value in msgspec.structs.asdict(results.plan).items()
        if value != defaults[name]
    ]
    tuning = f".tune({results.winner!r})" if results.tuned_from else ""
    return f"TextClassifier({', '.join(given)}).fit(texts, labels){tuning}"


def _toml(name: str, settings: Mapping[str, Any]) -> str:
    """A model's settings as a table for --config. TOML has no null, and writes the rest as JSON does."""
    given = {key: value for key, value in settings.items() if value is not None}
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in given.items()]
    return "\n".join([f"[{name}]", *lines])
