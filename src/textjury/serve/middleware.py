"""The middleware that every request passes through."""

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from textjury.serve.access import Access
from textjury.serve.metrics import Metrics
from textjury.serve.responses import HttpError, send_json

type Handler = Callable[[Receive, int | None], Awaitable[Any]]  # is given the body's declared length


class Middleware:
    """Checks headers and sends errors. It also takes `posts` itself, as routing costs more than they do."""

    def __init__(self, app: ASGIApp, access: Access, posts: Mapping[str, Handler], metrics: Metrics) -> None:
        self._app, self._access, self._posts, self._metrics = app, access, posts, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        started, status = time.perf_counter(), 200
        handler = self._posts.get(path)
        try:
            self._access.check_host(headers.get(b"host", b""), *scope.get("server") or ("unknown", 0))
            if handler is None:
                return await self._app(scope, receive, send)
            if scope["method"] != "POST":
                raise HttpError(405, 'POST a body such as {"text": "..."}.', [(b"allow", b"POST")])
            self._access.check_key(headers)
            # Across sites this type needs a CORS preflight, which is never granted.
            if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
                raise HttpError(415, "Send the header 'Content-Type: application/json'.")
            length = headers.get(b"content-length", b"").lstrip(b"0")[:20]
            await send_json(send, await handler(receive, int(length) if length.isdigit() else None))
        except HttpError as error:
            await send_json(send, {"detail": error.detail}, status := error.status, error.headers)
        except ClientDisconnect:  # nobody will read this, but outer middleware expects a response
            await send_json(send, {"detail": "The connection was closed early."}, status := 400)
        if handler is not None:  # any other path could hold anything
            self._metrics.count_request(path, status, time.perf_counter() - started)
