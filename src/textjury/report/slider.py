"""The threshold slider: at each stop, a `tune` command and the figures that it prints."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from textjury.commands import tune_command
from textjury.experiment.trial import Trial
from textjury.experiment.tuning import tuned_outcome
from textjury.metrics.curves import sweep
from textjury.metrics.scores import operating_point
from textjury.report.charts import Axis, Chart, Series, percent

_CUTS = np.arange(1, 100) / 100


@dataclass(frozen=True)
class Slider:
    chart: Chart
    stops: list[dict[str, str]]  # the text of each readout
    start: int  # the stop nearest to the run's own cut
    abstaining: bool
    at_least_one: bool
    rows: int
    saved: dict[str, float | None]  # the run's own operating point


def slider(trial: Trial, folder: Path) -> Slider | None:
    """None without validation rows, or where one of many classes has a guarantee: that is no single cut."""
    run, positive, decision = trial.run, trial.selector.goal.positive, trial.run.candidate.decision
    abstaining, extra = run.target.softmax, ["--at-least-one"] * decision.at_least_one
    if not trial.split.folds or (abstaining and positive is not None):
        return None
    if abstaining:
        flag, own = "--abstain-below", decision.abstain_below or 0.5
        outcome = tuned_outcome(run, abstain_below=_CUTS[0])
    else:
        flag, own = "--threshold", np.median(decision.thresholds[... if positive is None else positive])
        name = None if positive is None else str(run.classes[positive])
        outcome = tuned_outcome(run, threshold=_CUTS[0], positive=name)
        extra += [] if name is None else ["--positive", name]
    swept = sweep(outcome, positive, _CUTS, decision.at_least_one)
    stops = [
        {
            "value": f"{cut:.2f}",
            "precision": percent(precision),
            "recall": percent(recall),
            "share": f"{share:.2f}" if run.multilabel else percent(share),
            "command": tune_command(folder, f"{cut:.2f}", flag, f"{cut:.2f}", *extra),
        }
        for cut, precision, recall, share in zip(_CUTS, *swept, strict=True)
    ]
    chart = Chart(
        "Validation precision and recall",
        Axis("Least probability to answer" if abstaining else "Threshold", (0, 1)),
        Axis("", (0, 1), percent=True),
        [Series("precision", _CUTS, swept.precision, 0), Series("recall", _CUTS, swept.recall, 1)],
    )
    predicted, unsure = decision.apply(outcome.probabilities), decision.unsure(outcome.probabilities)
    as_saved = replace(outcome, predicted=predicted, abstained=unsure | outcome.abstained)
    saved = operating_point(as_saved, positive)
    start = int(np.abs(_CUTS - own).argmin())
    return Slider(chart, stops, start, abstaining, decision.at_least_one, len(outcome.truth), saved)
