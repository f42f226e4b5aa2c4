"""Calibrating the hub variant, whose models lack their rare entries, and its logits for held-out rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from textjury.experiment.selection import Selection, Selector
from textjury.models.base import Fit
from textjury.models.packing import unpacked
from textjury.run.run import Run
from textjury.text import Corpus


def public_logits(fits: Mapping[str, Fit]) -> dict[str, np.ndarray]:
    """Each model's validation logits in the variant."""
    return {
        name: fit.valid_logits if fit.public_logits is None else fit.public_logits
        for name, fit in fits.items()
    }


def select_variant(selector: Selector, fits: Mapping[str, Fit], own: Selection) -> Selection:
    """The winner stays the run's, since that is the candidate which is exported."""
    if all(fit.public_logits is None for fit in fits.values()):
        return own
    return replace(selector.select(public_logits(fits)), winner=own.winner)


def both_logits(run: Run, corpus: Corpus) -> list[dict[str, np.ndarray]]:
    """Each model's logits in the run, and then in the variant."""
    pairs = {
        name: run.model(name).logits_and_public(unpacked(saved), corpus) for name, saved in run.saved.items()
    }
    shared: dict[str, np.ndarray] = {}
    if run.candidate.decision.familiarity:  # now, while the encoders' vectors are at hand
        run.similarities(corpus, run.saved, shared)
    return [shared | {name: pair[place] for name, pair in pairs.items()} for place in (0, 1)]
