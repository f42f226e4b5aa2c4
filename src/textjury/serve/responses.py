"""JSON responses, written straight to ASGI: a framework's response costs more than a batched prediction."""

from collections.abc import Sequence
from typing import Any

import msgspec
from starlette.types import Send

Headers = Sequence[tuple[bytes, bytes]]


class HttpError(Exception):
    """A request that will not be answered. `detail` gives cause and remedy, and never quotes the request."""

    def __init__(self, status: int, detail: str, headers: Headers = ()) -> None:
        self.status, self.detail, self.headers = status, detail, headers


async def send_json(send: Send, content: Any, status: int = 200, headers: Headers = ()) -> None:
    body = msgspec.json.encode(content)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
