"""Where a trial's models are fitted. By default in this process, one after another."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from textjury.models import family
from textjury.models.base import Fit, Task


class Executor:
    remote = False
    slots = 1  # tasks that can run at once

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads

    def each[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterable[Result]:
        """Results in order, of calls that spend their time in `fit`."""
        return map(function, items)

    def ask[Result](self, name: str, task: Task, function: Callable[[Task], Result]) -> Result:
        """Call a function on a machine that could train this model."""
        return function(task)

    def fit(self, name: str, task: Task, settings: Any, share: float, least: float) -> tuple[Fit, float]:
        """A model and the seconds that it took. It gets a `share` of the time left, or `least` seconds."""
        started = time.monotonic()
        task.progress(0.0, "")
        task = task.within(max(share * (task.deadline - started), least))
        return family(name).model.fit(task, settings), time.monotonic() - started
