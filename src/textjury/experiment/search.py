"""Hyperparameter search with the time that a budget leaves: random steps from the best settings so far."""

import copy
import math
import time
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from textjury.errors import TrainingError
from textjury.experiment.checkpoint import Entry
from textjury.experiment.line_up import LineUp
from textjury.experiment.selection import Selector
from textjury.metrics.scores import score
from textjury.models import family

_MAX_TRIALS = 100


def search(selector: Selector, line_up: LineUp) -> None:
    """Models are searched side by side, as far as there are workers for that."""
    if math.isfinite(line_up.task.deadline) and line_up.task.folds:
        trained = [name for name in line_up.plan.families if name in line_up.entries]
        workers = min(len(trained), max(1, line_up.executor.slots // line_up.concurrent_seeds))
        work = partial(_search, selector, line_up, 0.9 / max(1, workers))
        list(line_up.executor.each(work, [trained[first::workers] for first in range(workers)]))


def _search(selector: Selector, line_up: LineUp, share: float, names: list[str]) -> None:
    """Log loss decides, being less noisy than a count of errors."""

    def loss(name: str, entry: Entry) -> float:
        return score(selector.assess({name: entry.fit.valid_logits}).valid, "log_loss") or 0.0

    random, entries = np.random.default_rng(line_up.task.seed), line_up.entries
    losses: dict[str, float] = {}
    spent = {name: entries[name].seconds for name in names}
    needs = {name: 1.2 * seconds for name, seconds in spent.items()}
    for attempt in range(_MAX_TRIALS):
        if not (affordable := [name for name in names if needs[name] < line_up.seconds_left]):
            return
        name = min(affordable, key=lambda name: spent[name] / family(name).cost)
        started, best = time.monotonic(), entries[name]
        if name not in losses:
            losses[name] = loss(name, best)
        try:
            base = line_up.settings(name)
            varied = family(name).model.vary(msgspec.convert(best.settings, type(base)), random)
            fixed = {key: getattr(base, key) for key in line_up.plan.config.get(name, {})}
            settings = copy.replace(varied, **fixed)
            tried = line_up.fit(name, settings, share, f"{name}, search {attempt + 1}")
            if (tried_loss := loss(name, tried)) < losses[name]:
                losses[name] = tried_loss
                line_up.keep(name, replace(tried, searches=best.searches))
        except TrainingError:
            pass  # these settings lose
        entries[name] = replace(entries[name], searches=best.searches + 1)
        needs[name] = time.monotonic() - started
        spent[name] += needs[name]
