"""Plain threads for kernels that release the GIL. Numba's own pools clash with PyTorch's and with fork."""

import contextlib
import contextvars
import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from textjury.errors import InputError

_MAX_DEFAULT_THREADS = 8  # a batch has too little work for more
_TIME_SLICE = 0.05  # seconds
_limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


def thread_count() -> int:
    if limit := _limit.get():
        return limit
    return _default_count()


@functools.cache
def _default_count() -> int:
    # joblib and Ray set OMP_NUM_THREADS in their workers, which must not each take every core.
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    from joblib import cpu_count  # knows of affinity and of containers' quotas

    return min(cpu_count(), _MAX_DEFAULT_THREADS)


@contextlib.contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Use this many threads inside the block. None keeps the current number."""
    if threads is not None and threads < 1:
        raise InputError(f"The number of threads must be at least 1, not {threads}.")
    token = _limit.set(threads or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """Its threads start on demand, and sleep when they are idle."""
    return ThreadPoolExecutor(1024, "textjury")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Results in the order of `items`. Calls see the caller's context, and nested ones run on one thread.

    The caller works too, so it never waits for a thread that a busy machine has not yet started.
    """
    pending = deque(enumerate(items))
    if len(pending) <= 1 or thread_count() == 1:
        return [function(item) for _, item in pending]
    results: list[Any] = [None] * len(pending)

    def work() -> None:
        try:
            while True:
                try:
                    place, item = pending.popleft()
                except IndexError:
                    return
                results[place] = function(item)
        finally:
            pending.clear()  # after an error, no further item starts

    context = contextvars.copy_context()
    context.run(_limit.set, 1)
    helpers = [_pool().submit(context.copy().run, work) for _ in range(min(thread_count(), len(results)) - 1)]
    try:
        context.run(work)
    finally:
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error
    return results


class RoundRobin:
    """A context that only so many threads are inside at once. They take turns, at their calls of `pause`."""

    def __init__(self, places: int) -> None:
        self._lock, self._free, self._waiting = threading.Lock(), places, deque[threading.Event]()
        self._own = threading.local()

    def __enter__(self) -> None:
        with self._lock:
            self._waiting.append(turn := threading.Event())
            self._admit()
        turn.wait()
        self._own.until = time.monotonic() + _TIME_SLICE

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._free += 1
            self._admit()

    def _admit(self) -> None:
        while self._free > 0 and self._waiting:
            self._free -= 1
            self._waiting.popleft().set()

    def pause(self) -> None:
        if self._waiting and time.monotonic() > self._own.until:
            self.__exit__()
            self.__enter__()


def parallel_stream[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], ahead: int = 2
) -> Iterator[Result]:
    """`parallel_map` for large results: each thread works at most `ahead` items in advance of the reader."""
    workers = min(thread_count(), len(items)) if len(items) > 1 else 1
    if workers <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, initializer=_limit.set, initargs=(1,))
    try:
        yield from pool.map(function, items, buffersize=ahead * workers)
    finally:
        pool.shutdown(cancel_futures=True)


def share_rows(
    offsets: np.ndarray, least_work: int = 50_000, most_work: int = 2**62
) -> list[tuple[int, int]]:
    """Cut ragged rows into (first, stop) ranges of about equal work: one a thread, or more if large."""
    rows, work = len(offsets) - 1, offsets.item(-1) - offsets.item(0)
    if work < 2 * least_work:
        return [(0, rows)]
    parts = max(min(thread_count(), work // least_work), work // most_work)
    cuts = [0, *np.searchsorted(offsets, offsets[0] + work * np.arange(1, parts) // parts).tolist(), rows]
    return [(first, stop) for first, stop in pairwise(cuts) if first < stop]
