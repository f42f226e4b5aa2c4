"""Calling a function on a Ray cluster's workers. A call whose worker dies is made again.

Functions and results travel as plain pickles: on Ray's read-only arrays, kernels would compile again.
"""

import contextlib
import contextvars
import functools
import pickle
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import Any

from textjury.cluster import ClusterError, Demand, require_same_version
from textjury.errors import InputError, TrainingError
from textjury.kernels.devices import use_device
from textjury.kernels.threads import limit_threads
from textjury.version import __version__

POLL_SECONDS = 0.25
_RETRIES = 3
_SPARE_TASKS = 16  # queued beyond two for each slot. Ray's waiting slows down with many more
_CACHED_FUNCTIONS = 4

encoder_workers = contextvars.ContextVar["Workers | None"]("encoder workers", default=None)


class WorkerDiedError(TrainingError, ClusterError):
    """Every attempt at one call ended in the death of its worker. It fails one model, or one input file."""


class Workers:
    """The workers that meet a demand. `poll` is called while they are waited for, and may raise."""

    def __init__(self, demand: Demand, device: str, poll: Callable[[], None] = lambda: None) -> None:
        import ray

        self.demand, self.device, self._poll, self.slots = demand, device, poll, demand.slots()
        self.seconds_waited = self.seconds_worked = 0.0  # by this process, and by the calls added up
        self._task = ray.remote(max_retries=_RETRIES)(_call).options(
            num_cpus=demand.cpus, num_gpus=demand.gpus
        )
        self._put = functools.cache(put)

    def as_completed(self, function: Callable, calls: Iterable[tuple]) -> Generator[tuple[int, Any]]:
        """Each call's position and a reference for `result`. Closing the generator cancels the rest.

        A worker receives the function once, and keeps it with any model that it holds.
        """
        import ray

        # In a list, so that Ray passes on the reference and not its value.
        terms = __version__, self.demand.cpus, self.device, [self._put(function)]
        tasks = ((self._task.remote(*terms, *call), place) for place, call in enumerate(calls))
        pending: dict[Any, int] = {}
        try:
            while True:
                started = time.monotonic()
                pending.update(islice(tasks, 2 * self.slots + _SPARE_TASKS - len(pending)))
                if not pending:
                    return
                self._poll()
                finished, _ = ray.wait(list(pending), timeout=POLL_SECONDS)
                if not finished:
                    self.demand.room()  # the only node that was large enough may have left
                self.seconds_waited += time.monotonic() - started
                for each in finished:
                    yield pending.pop(each), each
        finally:
            for each in pending:
                ray.cancel(each, force=True)

    def result(self, reference: Any) -> Any:
        """What a finished call returned. What it raised is raised here."""
        import ray

        try:
            result, seconds = pickle.loads(ray.get(reference))
        except ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError:
            raise WorkerDiedError("Ray's workers kept dying, perhaps for lack of memory") from None
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:
            raise ClusterError(f"The Ray cluster lost a task ({error}). Repeat the command.") from None
        self.seconds_worked += seconds
        if isinstance(result, Exception):
            raise result
        return result

    def results(self, function: Callable, calls: Iterable[tuple]) -> Iterator[tuple[int, Any]]:
        """Each call's position and result, as it finishes. An error cancels the other calls."""
        with contextlib.closing(self.as_completed(function, calls)) as finished:
            for place, reference in finished:
                yield place, self.result(reference)

    @contextlib.contextmanager
    def encoding(self) -> Iterator[None]:
        """Inside the block, pretrained encoders embed their texts on these workers."""
        token = encoder_workers.set(self)
        try:
            yield
        finally:
            encoder_workers.reset(token)


def put(value: Any) -> Any:
    """A reference to the value's pickle in Ray's object store."""
    import ray

    return ray.put(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


@functools.lru_cache(_CACHED_FUNCTIONS)
def _function(reference: Any) -> Callable:
    import ray

    return pickle.loads(ray.get(reference))


def _call(version: str, threads: int, device: str, function: list[Any], *arguments: Any) -> bytes:
    """On a worker: the pickle of the result, or of an error that is no bug, and of the seconds taken."""
    started = time.monotonic()
    try:
        require_same_version(version, __version__)  # a node may have joined since the start
        with limit_threads(threads), use_device(device):
            result = _function(*function)(*arguments)
    except (InputError, TrainingError) as error:
        result = error
    return pickle.dumps((result, time.monotonic() - started), pickle.HIGHEST_PROTOCOL)
