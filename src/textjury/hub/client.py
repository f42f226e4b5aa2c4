"""Requests to the Hugging Face hub: anonymous where possible, and abandoned when the hub falls silent."""

import contextlib
import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import tqdm

from textjury.errors import HubUnreachableError, InputError
from textjury.hub.names import COMMIT, PINNED

_THREAD = "textjury-hub"
_HEADERS = {"user-agent": "textjury"}
# Progress is reported once a chunk, so small chunks tell a slow download from a stalled one. Xet reports less
# often still, and cannot be abandoned.
_SETTINGS = {"HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_DISABLE_XET": True, "DOWNLOAD_CHUNK_SIZE": 2**15}
_SETTINGS["HF_HUB_DISABLE_SYMLINKS_WARNING"] = True  # Windows seldom allows links, and plain files do as well
# Our own deadline is shorter. A huge value from the environment would overflow when a connection is opened.
_SETTINGS["HF_HUB_ETAG_TIMEOUT"] = 60
_REFUSALS = (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.GatedRepoError)
_LONGEST_BACKOFF = 120.0  # seconds

_lock = threading.RLock()
_failures: dict[tuple[str, float], tuple[float, str]] = {}  # (endpoint, timeout) -> (retry after, cause)

# An abandoned request would go on announcing its retries.
for _handler in logging.getLogger("huggingface_hub").handlers:
    _handler.addFilter(lambda record: record.threadName != _THREAD)


@functools.cache
def resolve(name: str, revision: str, timeout: float, kind: str = "model") -> str:
    """The commit that a branch or tag of a model or data set points to, asked once in a process."""
    with _error_messages(name, revision):
        commit = _request(lambda api, _: api.repo_info(name, revision=revision, repo_type=kind).sha, timeout)
        if not COMMIT.fullmatch(str(commit)):
            raise HubUnreachableError("its answer names no commit")
    return commit


def list_files(name: str, commit: str, timeout: float) -> dict[str, int]:
    """Each file's size in bytes."""
    with _error_messages(name, commit):
        tree = _request(lambda api, _: [*api.list_repo_tree(name, revision=commit, recursive=True)], timeout)
    return {entry.path: entry.size for entry in tree if hasattr(entry, "size")}


def download(name: str, commit: str, file: str, timeout: float, progress: Callable[[int], None]) -> None:
    """Put a file in the hub's cache. `progress` is given the bytes received so far."""

    def get(api: Any, received: Callable[[int], None]) -> str:
        class Counter(tqdm):
            def __init__(self, **options: Any) -> None:
                super().__init__(disable=True)

            def update(self, n: Any = 1) -> None:
                received(n)

        return huggingface_hub.hf_hub_download(
            name, file, revision=commit, token=api.token, headers=_HEADERS, tqdm_class=Counter
        )

    with _error_messages(name, commit):
        _request(get, timeout, progress)


@contextlib.contextmanager
def _error_messages(name: str, revision: str) -> Iterator[None]:
    """Turn a failed request into its cause and remedy."""
    try:
        yield
    except HubUnreachableError as error:
        raise HubUnreachableError(
            f"{name} could not be fetched from the Hugging Face hub ({error}). Check the name and the "
            "connection. Offline, only folders and models fetched earlier can be used."
        ) from error
    except _REFUSALS as error:
        if revision == PINNED.get(name):  # it exists, so a proxy or mirror refused it
            raise HubUnreachableError(f"The Hugging Face hub refused to serve {name}.") from error
        if isinstance(error, errors.GatedRepoError):
            message = f"{name} is gated. Accept its terms on the hub, and sign in with `hf auth login`."
        elif isinstance(error, errors.RevisionNotFoundError):
            message = f"{name} has no revision {revision!r}. Check it on the hub."
        else:
            message = (
                f"There is no folder {name}, and no such repository could be fetched from the Hugging Face "
                "hub. Check the name; if it is private, sign in with `hf auth login`."
            )
        raise InputError(message) from error


def _request(call: Callable[..., Any], timeout: float, progress: Callable[[int], None] | None = None) -> Any:
    """Raise the hub's own error if it refuses the name, and HubUnreachableError for any other failure."""
    key = constants.ENDPOINT, timeout
    with _lock, _settings():
        retry_after, cause = _failures.get(key, (-math.inf, ""))
        if time.monotonic() < retry_after:
            raise HubUnreachableError(cause)
        attempt = functools.partial(_call_with_timeout, call, timeout, progress, key)
        try:
            return attempt(token=False)
        except errors.RepositoryNotFoundError, errors.GatedRepoError:
            if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN or not huggingface_hub.get_token():
                raise
            return attempt(token=True)  # private or gated


def _call_with_timeout(
    call: Callable[..., Any], timeout: float, progress: Any, key: tuple[str, float], token: bool
) -> Any:
    """Run `call` in a daemon thread, because no timeout of the library's covers DNS or its own retries."""
    api = huggingface_hub.HfApi(token=token, headers=_HEADERS)
    huggingface_hub.get_session()  # loading certificates is not the hub's delay
    outcome: Future[Any] = Future()
    abandoned, last_activity, total = False, time.monotonic(), 0

    def received(count: int) -> None:
        nonlocal last_activity, total
        if abandoned:
            raise CancelledError
        last_activity, total = time.monotonic(), total + count

    def work() -> None:
        try:
            outcome.set_result(call(api, received))
        except Exception as error:  # the library's errors and its HTTP client's share no narrower class
            outcome.set_exception(error)

    threading.Thread(target=work, name=_THREAD, daemon=True).start()
    try:
        while not wait([outcome], 0.1).done and time.monotonic() - last_activity < timeout:
            if progress:
                progress(total)
    finally:
        abandoned = True
    error = outcome.exception() if outcome.done() else TimeoutError(f"no answer in {timeout:g} s")
    if error is None or isinstance(error, _REFUSALS):
        return outcome.result()
    cause = " ".join(str(error).split())[:120] or type(error).__name__
    # A failure that was slow is not waited for again soon, so several models cost one timeout in all.
    now = time.monotonic()
    _failures[key] = now + min(30 * (now - last_activity), _LONGEST_BACKOFF), cause
    raise HubUnreachableError(cause) from error


@contextlib.contextmanager
def _settings() -> Iterator[None]:
    """Apply _SETTINGS inside the block. The library has no argument for them."""
    previous = {name: getattr(constants, name) for name in _SETTINGS}
    vars(constants).update(_SETTINGS)
    try:
        yield
    finally:
        vars(constants).update(previous)
