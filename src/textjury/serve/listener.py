"""The process behind `textjury serve`: its socket, its connections and its signals."""

import contextlib
import errno
import functools
import gc
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from textjury.errors import InputError
from textjury.serve.access import KEY_VARIABLE, is_loopback
from textjury.serve.limits import HEADER_BYTES, Limits


@contextlib.contextmanager
def _socket_errors(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(
                f"Port {port} is in use. Stop what holds it, or choose another --port."
            ) from None
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Check --host and --port.") from None


def bind(host: str, port: int, keyed: bool) -> socket.socket:
    """A socket that holds its port but does not listen yet, so that nothing takes the server for ready."""
    with _socket_errors(host, port):
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])  # IPv4 first
        if not keyed and not is_loopback(str(address[0])):
            raise InputError(
                f"Other machines can reach {address[0]}, so it needs an API key. Set {KEY_VARIABLE} to a "
                "long random string, such as `openssl rand -hex 24` prints, or leave --host out."
            )
        bound = socket.socket(family, kind, protocol)
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(bound)
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
            bound.bind(address)
            on_failure.pop_all()
    return bound


def listen(app: ASGIApp, bound: socket.socket, limits: Limits, ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT, and then until the requests in flight are answered."""
    connection: Any = functools.partial(_Connection, idle_timeout=limits.seconds_to_send)
    config = uvicorn.Config(
        app,
        http=connection,
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,  # a path or a query can hold anything
        proxy_headers=False,
        server_header=False,
    )
    server = _Server(config)
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has stopped
        signal.signal(number, server.handle_exit)
    gc.freeze()  # a full collection would walk all of torch and Numba in the middle of a request
    sys.setswitchinterval(0.0002)  # each kernel gives up the GIL, and an explanation would keep it for 5 ms
    host, port = bound.getsockname()[:2]
    with _socket_errors(host, port):
        bound.listen(config.backlog)
    ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    # uvloop accepts one connection a turn from each descriptor. With only one, a crowd would wait unseen in
    # the system's backlog, health checks among them, and get neither an answer nor a 429.
    server.run([bound, *(bound.dup() for _ in range(31))])


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: Any) -> None:
        super().handle_exit(sig, frame)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C must not wait for a busy thread


class _Connection(HttpToolsProtocol):
    """Bounds what the application never sees: headers, the rest of a refused body, and unread answers."""

    def __init__(self, *arguments: Any, idle_timeout: float, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self._timeout, self._header_bytes = idle_timeout, 0
        self._idle_since = self.loop.time()
        self._timer = self.loop.call_later(idle_timeout, self._drop_if_stalled)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {HEADER_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        super().on_response_complete()

    def _drop_if_stalled(self) -> None:
        answering = self.cycle is not None and not self.cycle.response_complete and not self.flow.write_paused
        left = self._timeout if answering else self._idle_since + self._timeout - self.loop.time()
        if left > 0:
            self._timer = self.loop.call_later(max(left, 0.01), self._drop_if_stalled)
        else:
            self.transport.abort()
