"""Dynamic batching without a timer: whatever arrives during one batch makes up the next."""

import asyncio
import functools
import logging
import os
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from textjury.serve.responses import HttpError

_log = logging.getLogger("textjury.serve")
_MOST_TURNS = 4


class DynamicBatcher:
    """Runs `work` on batches of jobs, one batch at a time, on a thread of its own or on the event loop.

    A batch's sizes add up to `capacity` at most, unless it is a single job.
    """

    def __init__(self, work: Callable[[list[Any]], list[Any]], capacity: int, threaded: bool = True) -> None:
        self._work, self.capacity = work, capacity
        # One for each process, since a forked child has none of its parent's threads.
        self._thread = functools.cache(lambda pid: ThreadPoolExecutor(1, "textjury")) if threaded else None
        self._waiting: dict[asyncio.Future[Any], tuple[Any, int]] = {}
        self._waiting_size = 0
        self._draining: asyncio.Task[None] | None = None

    def is_immediate(self, size: int) -> bool:
        """Whether such a job would be in the event loop's next batch."""
        return self._thread is None and self._waiting_size + size <= self.capacity

    async def submit(self, job: Any, size: int) -> Any:
        """A job that is cancelled while it waits is never run."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting[future] = job, size
        self._waiting_size += size
        if self._draining is None or self._draining.done():
            self._draining = loop.create_task(self._drain())
        try:
            result = await future
        finally:
            if future in self._waiting:
                self._take(future)
        if result is None:
            raise HttpError(500, "The model failed on this request. The server's log says where.")
        return result

    def _take(self, future: asyncio.Future[Any]) -> Any:
        job, size = self._waiting.pop(future)
        self._waiting_size -= size
        return job

    async def _drain(self) -> None:
        while self._waiting:
            await self._gather()
            futures, room = list[asyncio.Future[Any]](), self.capacity
            for future, (_, size) in self._waiting.items():
                if (room := room - size) < 0 and futures:
                    break
                futures.append(future)
            if not (jobs := [self._take(future) for future in futures]):
                break
            if self._thread is None:
                results = self._attempt(jobs)
            else:
                results = await asyncio.wrap_future(self._thread(os.getpid()).submit(self._attempt, jobs))
            for future, result in zip(futures, results, strict=True):
                if not future.done():
                    future.set_result(result)

    async def _gather(self) -> None:
        """Give the event loop a turn, and more for as long as each brings another job."""
        for _ in range(_MOST_TURNS):
            before = len(self._waiting)
            await asyncio.sleep(0)
            if len(self._waiting) <= before or self._waiting_size >= self.capacity:
                break

    def _attempt(self, jobs: list[Any]) -> list[Any]:
        """None for each job that fails by itself."""
        try:
            return self._work(jobs)
        except Exception as error:
            if len(jobs) == 1:  # the exception's message could quote the text, so it is left out
                frames = "".join(traceback.format_tb(error.__traceback__))
                _log.error("A request failed with %s:\n%s", type(error).__name__, frames)
                return [None]
        return [result for job in jobs for result in self._attempt([job])]
