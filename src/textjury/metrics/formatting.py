"""Scores and their differences, in words."""

from collections.abc import Sequence

from textjury.metrics.scores import TITLES

MEANINGS = {
    "macro_f1": "F1 balances precision and recall, from 0 to 1. Macro F1 averages each class's F1, "
    "so a rare class counts as much as a common one.",
    "micro_f1": "F1 balances precision and recall, from 0 to 1. Micro F1 pools all the labels first, "
    "so common labels count most.",
    "auc": "AUC is the chance that a text of a class is ranked above a text that is not.",
    "log_loss": "Log loss punishes confident errors most, and lower is better.",
    "ece": "Calibration error is the mean gap between a probability and how often it comes true, "
    "and lower is better.",
}


def format_score(value: float | None, metric: str) -> str:
    if value is None:
        return "undefined"
    return f"{value:.1%}" if metric == "accuracy" else f"{value:.3f}"


def points(value: float, metric: str, sign: str = "") -> str:
    """In points for accuracy, which is shown as a percentage. A `sign` of "+" marks gains too."""
    shown = f"{100 * value:{sign}z.1f}" if metric == "accuracy" else f"{value:{sign}z.3f}"
    return shown.replace("-", "−")


def amount(value: float, ends: Sequence[float], metric: str, sign: str = "") -> str:
    unit = "points of accuracy" if metric == "accuracy" else f"in {TITLES[metric]}"
    low, high = (points(end, metric, sign) for end in sorted(ends))
    return f"{points(value, metric, sign)} {unit} (95% sure: {low} to {high})"
