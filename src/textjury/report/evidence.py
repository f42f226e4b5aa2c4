"""What the report draws from a trial, beyond results.json."""

from dataclasses import dataclass
from pathlib import Path

from textjury.experiment.diagnosis.mistakes import Errors, LengthGroup, by_length, find_errors
from textjury.experiment.diagnosis.refits import Refits, refit
from textjury.experiment.diagnosis.word_order import WordOrder, word_order
from textjury.experiment.trial import Trial
from textjury.metrics.curves import surest_claims
from textjury.report import figures
from textjury.report.charts import Chart
from textjury.report.slider import Slider, slider


@dataclass(frozen=True)
class Evidence:
    probability_charts: list[Chart]
    surest_claims: tuple[int, float, float] | None
    slider: Slider | None
    lengths: list[LengthGroup]
    max_lengths: dict[str, int | None]  # a pretrained encoder's own limit may be below the setting
    errors: Errors
    word_order: dict[str, WordOrder | None]
    refits: Refits


def gather(trial: Trial, folder: Path, deadline: float) -> Evidence:
    """The cheap parts come first, so that a deadline costs only the costly ones."""
    judged, positive = trial.judged, trial.selector.goal.positive if trial.run.target.binary else None
    return Evidence(
        figures.probability_charts(judged.outcomes, positive),
        surest_claims(judged.outcomes[trial.run.chosen]),
        slider(trial, folder),
        by_length(trial),
        {name: trial.run.model(name).max_length for name in trial.run.saved},
        find_errors(trial, deadline),
        word_order(trial, deadline),
        refit(trial, deadline),
    )
