"""Fitting models as Ray tasks: one for each fold of a network, and one for most other models.

A head on a frozen encoder is fitted in this process, and its texts are embedded by many tasks.
Only this process submits tasks, from a thread for each model, so no task ever waits for another.
"""

import contextvars
import math
import pickle
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ray.experimental import internal_kv
from threadpoolctl import threadpool_limits

from textjury.cluster import Demand, require_installed
from textjury.cluster.workers import POLL_SECONDS, Workers, put
from textjury.errors import TooCostlyError
from textjury.experiment.executor import Executor
from textjury.models import family
from textjury.models.base import Fit, Task

# Set once this thread's tasks are queued.
_sent: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("sent")


@dataclass(frozen=True)
class _Board:
    """Where one model's tasks say how far they are, and read how much time is left.

    It lies in Ray's key-value store. An actor would cost a process, and a task that waits for an actor's
    answer gives up its CPUs to another.
    """

    name: str

    def post(self, topic: object, news: Any) -> None:
        internal_kv._internal_kv_put(f"{self.name}/{topic}", pickle.dumps(news))

    def read(self, topic: object) -> Any:
        news = internal_kv._internal_kv_get(f"{self.name}/{topic}")
        return news and pickle.loads(news)

    def clear(self) -> None:
        internal_kv._internal_kv_del(self.name, del_by_prefix=True)


@dataclass(frozen=True)
class _Timing:
    """One task's share of the budget."""

    seconds: float  # from its start, which may follow a wait in the queue
    least: float
    turns: int  # that share the time left: its own, and those of the tasks behind it


def _work(data: bytes, model: bytes, arguments: tuple, timing: _Timing, board: _Board, place: int) -> Any:
    """On a worker. `data` is the trial's Task, and `model` a function with its own fields of it."""
    posted = -math.inf

    def progress(done: float, detail: str) -> None:
        nonlocal posted
        if time.monotonic() - posted > POLL_SECONDS:
            posted = time.monotonic()
            board.post(place, (done, detail))

    progress(0.0, "")
    function, fields = pickle.loads(model)
    task = replace(pickle.loads(data), **fields, progress=progress)
    # Machines' clocks differ, so only lengths of time pass between them.
    left = board.read("seconds left") or 0.0
    task = task.within(max(min(timing.seconds, left / timing.turns), timing.least))
    with threadpool_limits(1, user_api="blas"):
        return function(task, *arguments)


class RayExecutor(Executor):
    """For one trial: its Tasks share a corpus, labels and folds."""

    remote = True

    def __init__(self, threads: int | None, device: str) -> None:
        self._demand = Demand.of(threads, device)
        # Chunks of texts share out better than threads.
        self._encoding = Demand(threads or 1, self._demand.gpus)
        self.threads, self.slots = self._demand.cpus, self._demand.slots()
        require_installed(Demand(self._encoding.cpus))
        self._data: Any = None
        self._sending, self._fitting = threading.Lock(), threading.Lock()
        self._stopping = threading.Event()
        self._running: list[_Board] = []

    def close(self) -> None:
        self._data = None

    def each[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """All at once, but queued in order, so that the baseline waits for nothing.

        Ctrl-C, or an error in one call, reaches the others as a KeyboardInterrupt.
        """

        def call(item: Item, turn: threading.Event, sent: threading.Event) -> Result:
            turn.wait()
            _sent.set(sent)
            try:
                return function(item)
            except BaseException:
                self._stopping.set()
                raise
            finally:
                sent.set()

        items, calls = list(items), []
        # Each call opens the next one's gate.
        gates = [*(threading.Event() for _ in items), _sent.get(threading.Event())]
        with ThreadPoolExecutor(max(1, len(items))) as pool:
            try:
                for place, item in enumerate(items):
                    own = partial(call, item, gates[place], gates[place + 1])
                    calls.append(pool.submit(contextvars.copy_context().run, own))
                gates[0].set()
                # In short waits: once Polars is imported, Ctrl-C no longer ends a long one.
                while wait(calls, POLL_SECONDS).not_done:
                    pass
            except KeyboardInterrupt:
                self._stopping.set()
                gates[0].set()
        for each in calls:
            if isinstance(error := each.exception(), Exception):
                raise error
        if len(calls) < len(items):
            raise KeyboardInterrupt
        return [each.result() for each in calls]

    def ask[Result](self, name: str, task: Task, function: Callable[[Task], Result]) -> Result:
        return self._run(name, task, function, [()], 1.0, math.inf)[0][0]

    def fit(self, name: str, task: Task, settings: Any, share: float, least: float) -> tuple[Fit, float]:
        """The seconds are those of its tasks added up, as if they had run in turn, with no waiting."""
        model = family(name).model
        if family(name).frozen_encoder:
            return self._fit_head(name, task, settings, share, least)
        if not family(name).maps_folds:
            (fit,), workers = self._run(name, task, partial(model.fit, settings=settings), [()], share, least)
            return fit, workers.seconds_worked
        correction = 0.0

        def spread(task: Task, function: Callable[[Task, int], Any]) -> list[Any]:
            nonlocal correction
            sent, members = time.monotonic(), [(member,) for member in range(len(task.folds))]
            results, workers = self._run(name, task, function, members, share, least)
            correction += workers.seconds_worked - (time.monotonic() - sent)
            return results

        # What comes before the folds runs here, where files such as word vectors are.
        started = time.monotonic()
        fit = model.fit(replace(task, spread=spread), settings)
        return fit, time.monotonic() - started + correction

    def _fit_head(
        self, name: str, task: Task, settings: Any, share: float, least: float
    ) -> tuple[Fit, float]:
        """Fit in this process, whose cache then has the vectors for other seeds, searches and folds."""

        def progress(done: float, detail: str) -> None:
            self._stop_if_asked()
            if not self._running:
                task.progress(done, detail)

        def poll() -> None:
            self._stop_if_asked()
            if task.out_of_time and not least:
                raise TooCostlyError("the budget ran out while it waited for its workers")

        workers, here = (
            Workers(self._encoding, task.device, poll),
            replace(task, device="cpu", progress=progress),
        )
        with self._fitting, workers.encoding():  # one at a time, so that no text is embedded twice
            fit, seconds = super().fit(name, here, settings, min(share * self.slots, 1.0), least)
        return fit, seconds + workers.seconds_worked - workers.seconds_waited

    def _stop_if_asked(self) -> None:
        if self._stopping.is_set():
            raise KeyboardInterrupt

    def _run[Result](
        self,
        name: str,
        task: Task,
        function: Callable[..., Result],
        calls: Sequence[tuple],
        share: float,
        least: float,
    ) -> tuple[list[Result], Workers]:
        """The calls' results and workers. With `least` seconds promised, they run past the deadline."""
        # The model's share of the cluster decides how many turns its tasks take, and so the time for each.
        room = share * self.slots
        abreast = max(1, int(room))
        turns = math.ceil(len(calls) / abreast)
        seconds = min(room, 1.0) * (task.deadline - time.monotonic()) / turns
        with self._sending:
            if self._data is None:
                self._data = put(task.detached())
        model = put((function, {"seed": task.seed, "allowance": task.allowance, "teachers": task.teachers}))
        board, results = _Board(f"textjury-{secrets.token_hex(8)}"), dict[int, Result]()
        tasks = [
            (self._data, model, call, _Timing(seconds, least / turns, turns - place // abreast), board, place)
            for place, call in enumerate(calls)
        ]

        def poll() -> None:
            _sent.get(threading.Event()).set()
            board.post("seconds left", task.deadline - time.monotonic())
            news = [(1.0, "") if place in results else board.read(place) for place in range(len(calls))]
            if self._running[0] == board:  # there is one bar, so it follows the model that was sent first
                task.progress(*_summed(news))
            self._stop_if_asked()
            if task.out_of_time and not least and None in news:
                raise TooCostlyError("the budget ran out while it waited for a worker")

        on_gpu = family(name).uses_gpu and not (family(name).prefers_cpu and task.device == "auto")
        workers = Workers(self._demand if on_gpu else Demand(self._demand.cpus), task.device, poll)
        board.post("seconds left", task.deadline - time.monotonic())
        self._running.append(board)
        try:
            results.update(workers.results(_work, tasks))
        finally:
            self._running.remove(board)
            board.clear()
        return [results[place] for place in range(len(calls))], workers


def _summed(news: list[tuple[float, str] | None]) -> tuple[float, str]:
    """The progress of several tasks as one. None stands for a task that has not started."""
    begun = [each for each in news if each is not None]
    detail = next((detail for done, detail in begun if done < 1), "") if begun else "waiting for a worker"
    return sum(done for done, _ in begun) / len(news), detail
