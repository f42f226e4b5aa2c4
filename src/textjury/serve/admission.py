"""Admission control: bounded queues, and bodies read within limits of size and time."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from textjury.serve.limits import Limits
from textjury.serve.responses import HttpError


class Queue:
    """Counts the requests that are being read, are waiting or are being answered, and their bytes."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.requests, self.bytes = limits, 0, 0


class Slot:
    """One request's share of a queue, held inside a `with` block."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._limits, self._bytes = queue, queue.limits, 0

    def __enter__(self) -> Slot:
        if self._queue.requests >= self._limits.queued_requests:
            raise _busy()
        self._queue.requests += 1
        return self

    def __exit__(self, *error: object) -> None:
        self._queue.requests -= 1
        self._queue.bytes -= self._bytes

    async def read(self, receive: Receive, declared: int) -> bytes:
        """Declared bytes are counted before any is read, and further ones as they come."""
        self._grow(declared)
        body = bytearray()
        try:
            async with asyncio.timeout(self._limits.seconds_to_send):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    body += message.get("body", b"")
                    if len(body) > self._bytes:
                        self._grow(len(body))
                    if not message.get("more_body"):
                        return bytes(body)
        except TimeoutError:
            detail = f"The body did not arrive within {self._limits.seconds_to_send:g} s. Send less at once."
            raise HttpError(408, detail, [(b"connection", b"close")]) from None

    def _grow(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise HttpError(
                413, f"The body is over the limit of {self._limits.body_bytes:,} bytes. Send less at once."
            )
        if self._queue.bytes + size - self._bytes > self._limits.queued_bytes:
            raise _busy()
        self._queue.bytes += size - self._bytes
        self._bytes = size


def _busy() -> HttpError:
    return HttpError(429, "The queue is full. Try again shortly.", [(b"retry-after", b"1")])
