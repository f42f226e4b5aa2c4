"""The report's charts, from results and outcomes."""

from collections.abc import Mapping

import numpy as np

from textjury.experiment.diagnosis.refits import LINEAR, LearningCurve
from textjury.metrics import curves
from textjury.metrics.scores import TITLES, Outcome
from textjury.report.charts import Axis, Chart, Series
from textjury.run.results import Results

GREY = -1
_UNIT = (0.0, 1.0)


def _score_axis(metric: str, part: str) -> Axis:
    return Axis(f"{part.capitalize()} {TITLES[metric]}", percent=metric == "accuracy")


def cost_charts(results: Results) -> list[Chart]:
    models, title = results.models, TITLES[results.metric]
    scores = _score_axis(results.metric, results.judged_part)
    costs: dict[tuple[str, str], dict[str, float | None]] = {
        ("speed", "Texts a second"): {name: model.texts_per_second for name, model in models.items()},
        ("size", "Megabytes"): {name: model.bytes / 1e6 for name, model in models.items()},
        ("training time", "Seconds"): {name: model.train_seconds for name, model in models.items()},
    }
    charts = []
    for (kind, unit), cost in costs.items():
        series = [
            Series(name, [amount], [value], colour, "named", [model.interval])
            for colour, (name, model) in enumerate(models.items())
            if (amount := cost[name]) and (value := results.score(name)) is not None
        ]
        if len(series) > 1:
            heading = f"{title[0].upper()}{title[1:]} against {kind}"
            charts.append(Chart(heading, Axis(unit, log=True), scores, series, legend=False))
    return charts


def training_charts(results: Results) -> list[Chart]:
    """Each network's losses by epoch, and each linear model's search for its penalty."""
    charts = []
    for colour, (name, model) in enumerate(results.models.items()):
        if losses := model.valid_loss:
            epochs = np.arange(1, len(losses) + 1)
            series = [Series("validation", epochs, losses, colour, "joined" if len(losses) < 20 else "line")]
            if trained := model.train_loss:
                series.append(Series("training", epochs, trained, colour, "dashed"))
            if best := model.best_epoch:
                series.append(Series("kept", [best], [losses[best - 1]], GREY, "points"))
            charts.append(Chart(f"{name}: learning curve", Axis("Epoch", integer=True), Axis("Loss"), series))
        path = [step for step in model.path or () if step.get("auc") is not None and step.get("words")]
        if path:
            words, aucs = [step["words"] for step in path], [step["auc"] for step in path]
            series = [Series("path", words, aucs, colour)]
            series += [
                Series("kept", [step["words"]], [step["auc"]], GREY, "points")
                for step in path
                if step["penalty"] == model.penalty
            ]
            axes = Axis("Weights that are not zero", log=True), Axis("Validation AUC")
            charts.append(Chart(f"{name}: penalty path", *axes, series))
        if model.penalty and (tried := {step["penalty"]: step["log_loss"] for step in model.penalties or ()}):
            series = [Series("tried", list(tried), list(tried.values()), colour, "joined")]
            series.append(Series("kept", [model.penalty], [tried[model.penalty]], GREY, "points"))
            axes = Axis("Penalty", log=True), Axis("Validation loss")
            charts.append(Chart(f"{name}: choice of penalty", *axes, series))
    return charts


def probability_charts(outcomes: Mapping[str, Outcome], positive: int | None) -> list[Chart]:
    roc, precision, calibration = [], [], []
    for colour, (name, outcome) in enumerate(outcomes.items()):
        if ranking := curves.ranking_curves(*curves.one_vs_rest(outcome, positive)):
            roc.append(Series(name, *ranking[0], colour=colour))
            precision.append(Series(name, *ranking[1], colour=colour))
        if len((reliability := curves.reliability(outcome, positive)).x):
            calibration.append(Series(name, *reliability, colour=colour, style="joined"))

    def chart(title: str, x: str, y: str, series: list[Series], diagonal: str = "") -> list[Chart]:
        guide = [Series(diagonal, _UNIT, _UNIT, GREY, "dashed")] if diagonal else []
        return [Chart(title, Axis(x, _UNIT), Axis(y, _UNIT), [*series, *guide])] if series else []

    return [
        *chart("ROC", "False positive rate", "True positive rate", roc, "chance"),
        *chart("Precision and recall", "Recall", "Precision", precision),
        *chart("Calibration", "Stated probability", "How often it came true", calibration, "ideal"),
    ]


def data_chart(results: Results, curve: LearningCurve) -> Chart:
    series = Series(LINEAR, curve.rows, curve.scores, 0, "joined", curve.intervals)
    axes = Axis("Training rows", log=True), _score_axis(results.metric, "validation")
    return Chart("The linear model on part of the data", *axes, [series], legend=False)
