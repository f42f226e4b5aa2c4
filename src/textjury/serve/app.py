"""The FastAPI application: its routes and its page."""

import os
from collections.abc import Collection
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.routing import Route

from textjury import hub
from textjury.errors import InputError
from textjury.folders import with_home
from textjury.kernels.devices import use_device
from textjury.kernels.threads import limit_threads
from textjury.run.run import Run
from textjury.run.store import load_run
from textjury.serve.access import KEY_VARIABLE, Access
from textjury.serve.limits import Limits
from textjury.serve.metrics import MEDIA_TYPE
from textjury.serve.middleware import Middleware
from textjury.serve.openapi import document
from textjury.serve.reloading import folder_state, watch_folder
from textjury.serve.service import Service

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def create_app(
    run: str | os.PathLike[str],
    model: str | None = None,
    *,
    api_key: str | None = None,
    allowed_hosts: Collection[str] | None = None,
    limits: Limits | None = None,
    threads: int | None = None,
    device: str = "auto",
    watch: bool = False,
) -> FastAPI:
    """Open a run and warm its model. The application needs no lifespan events, so it can be mounted.

    `api_key` defaults to $TEXTJURY_API_KEY. With no key, requests that do not come over loopback are refused.
    `allowed_hosts` are accepted in the Host header beside loopback's names; by default, any with a key.
    With `watch`, a run that replaces this one is loaded and served.
    """
    access = Access(api_key or os.environ.get(KEY_VARIABLE) or None, allowed_hosts)
    limits, address = limits or Limits(), run if isinstance(run, str) else Path(run)

    def load() -> Run:
        with limit_threads(threads), use_device(device):
            return load_run(address, model)

    if watch and str(address).startswith(hub.SCHEME):
        raise InputError("Only a folder can be watched, not a run on the hub. Leave --watch out.")
    state = folder_state(with_home(address)) if watch else None
    service = Service(load(), limits, threads)
    if watch:
        watch_folder(service, with_home(address), state, load)

    app = FastAPI(
        routes=[
            _file("/", "page.html", "text/html"),
            _file("/page.css", "page.css", "text/css"),
            _file("/page.js", "page.js", "text/javascript"),
        ],
        docs_url=None,  # these two would run a third party's scripts beside the key and the texts
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it would record queries
    )
    posts = {"/predict": service.predict, "/explain": service.explain}
    app.add_middleware(Middleware, access=access, posts=posts, metrics=service.metrics)
    app.openapi = lambda: document(service.model.run, limits, keyed=access.key is not None)  # type: ignore[method-assign]

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> dict[str, Any]:
        return {"status": "ready", "queued": {name: each.requests for name, each in service.queues.items()}}

    @app.get("/model")
    async def describe(request: Request) -> dict[str, Any]:
        access.check_key(dict(request.scope["headers"]))
        loaded = service.model.run
        return {
            "run": loaded.identity,
            "model": loaded.chosen,
            "classes": loaded.classes.tolist(),
            "multilabel": loaded.multilabel,
            "thresholds": loaded.candidate.decision.thresholds.tolist(),
            "abstain_below": loaded.candidate.decision.abstain_below,
            "limits": asdict(limits),
        }

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        access.check_key(dict(request.scope["headers"]))
        return Response(service.metrics.render(), media_type=MEDIA_TYPE)

    @app.get("/docs")
    async def docs() -> Response:
        return RedirectResponse("./#api")

    return app


def _file(path: str, name: str, media_type: str) -> Route:
    content = files("textjury.serve").joinpath("templates", name).read_bytes()

    async def send(request: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return Route(path, send)
