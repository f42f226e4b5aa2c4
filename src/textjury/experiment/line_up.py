"""Training each model of the line-up, in order and within the budget."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from textjury.errors import HubUnreachableError, InputError, ResumableError, TooCostlyError, TrainingError
from textjury.experiment.budget import MIN_SECONDS, Budget
from textjury.experiment.checkpoint import Checkpoint, Entry
from textjury.experiment.executor import Executor
from textjury.experiment.plan import Plan
from textjury.models import family
from textjury.models.base import Fit, Task

type Progress = Callable[[str, float, str], None]  # what is training, how far it is, and a detail


def taught(task: Task, name: str, fits: Mapping[str, Fit]) -> Task:
    """The task for one family. Only one that distils is given the other models."""
    teachers = [fit for fit in fits.values() if fit.pool_logits is not None]
    return replace(task, teachers=teachers) if family(name).distils else task


@dataclass
class LineUp:
    """One seed's models."""

    task: Task  # its deadline is the whole line-up's
    budget: Budget
    executor: Executor
    checkpoint: Checkpoint
    progress: Progress
    entries: dict[str, Entry] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # name -> why
    interrupted: bool = False
    resumed: set[str] = field(default_factory=set)  # the models that came from the checkpoint

    @property
    def plan(self) -> Plan:
        return self.budget.plan

    @property
    def fits(self) -> dict[str, Fit]:
        return {name: entry.fit for name, entry in self.entries.copy().items()}

    @property
    def seconds_left(self) -> float:
        return self.task.deadline - time.monotonic()

    @property
    def concurrent_seeds(self) -> int:
        return self.plan.seeds if self.executor.remote else 1

    def train(self, then: Callable[[LineUp], None]) -> None:
        """Train every model, and call `then`. Ctrl-C in either keeps the models that are finished."""
        names = self.plan.families
        try:
            for distils in (False, True):  # a student waits for its teachers
                list(self.executor.each(self._enter, [n for n in names if family(n).distils == distils]))
            then(self)
        except KeyboardInterrupt:
            if not self.entries:
                raise
            self.interrupted = True
            self.left_out = {
                name: "interrupted" for name in names if name not in self.entries
            } | self.left_out
        # On a cluster they finish in any order.
        self.entries = {name: self.entries[name] for name in names if name in self.entries}
        self.left_out = {name: self.left_out[name] for name in names if name in self.left_out}
        if not self.entries:
            causes = "; ".join(f"{name} {why}" for name, why in self.left_out.items())
            raise InputError(f"No model could be trained: {causes}.")

    def _enter(self, name: str) -> None:
        if entry := self.checkpoint.load(name, self.task.seed):
            self.entries[name] = entry
            self.resumed.add(name)
            return
        remote = self.executor.remote
        # Without one model there is nothing to ship, so it gets its time whatever the budget.
        vital = name == self.plan.families[0] if remote else not self.entries
        try:
            if not vital and self.seconds_left < MIN_SECONDS:
                raise TooCostlyError("the budget had no time for it")
            share = self.budget.share(name, remote)
            self.keep(name, self.fit(name, self.settings(name), share, name, MIN_SECONDS * vital))
        except TooCostlyError as failure:
            self.left_out[name] = f"skipped: {failure}"
        except HubUnreachableError as failure:
            if self.plan.encoder or "encoder" in self.plan.config.get(name, {}):
                raise ResumableError(str(failure)) from failure
            if self.task.cache.setdefault(HubUnreachableError, failure) is failure:  # once in a trial
                logging.getLogger("textjury").warning("Going on without %s: %s", name, failure)
            self.left_out[name] = (
                "skipped: its encoder could not be fetched, "
                "which on a few hundred labels often costs 10 to 20 points of accuracy"
            )
        except TrainingError as failure:
            self.left_out[name] = f"failed: {failure}"

    def settings(self, name: str) -> Any:
        if family(name).pretrained:  # sized by the device that will train it
            return self.executor.ask(name, self.task, partial(self.plan.settings, name))
        return self.plan.settings(name, self.task)

    def settings_used(self, name: str) -> Any:
        """Those of a finished model. This needs no cluster, so it works once the connection is closed."""
        kind = type(self.plan.settings(name, replace(self.task, device="cpu")))
        return msgspec.convert(self.entries[name].settings, kind)

    def fit(self, name: str, settings: Any, share: float, title: str, least: float = 0.0) -> Entry:
        allowance, progress = self.plan.allowance(name), partial(self.progress, title)
        task = replace(taught(self.task, name, self.fits), allowance=allowance, progress=progress)
        fit, seconds = self.executor.fit(name, task, settings, share / self.concurrent_seeds, least)
        if not np.isfinite(fit.valid_logits).all():
            raise TrainingError(
                "its logits are NaN or infinite; lower its learning_rate, or raise its penalty"
            )
        return Entry(family(name).model.mark_rare(task, fit), msgspec.to_builtins(settings), seconds)

    def keep(self, name: str, entry: Entry) -> None:
        self.entries[name] = entry
        self.checkpoint.save(name, self.task.seed, entry)
