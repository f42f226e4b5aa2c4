"""Watching a run's folder, and serving the run that replaces it."""

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

from textjury.errors import InputError
from textjury.markers import RUN
from textjury.output_folder import revision
from textjury.run.run import Run
from textjury.serve.service import Service

_log = logging.getLogger("textjury.serve")
_POLL_SECONDS = 0.5


def folder_state(folder: Path) -> object:
    """Changes with any save, and with any file that is copied in. None during a save."""
    try:
        files = sorted(
            (each.name, each.stat().st_size, each.stat().st_mtime_ns)
            for each in folder.iterdir()
            if each.suffix in (".json", ".safetensors", ".bin")
        )
    except OSError:
        files = []
    return None if (saved := revision(folder, RUN)) is None else (saved, files)


def watch_folder(service: Service, folder: Path, state: object, load: Callable[[], Run]) -> None:
    """Poll for as long as the service lives. `state` is the folder's from before the first load."""
    alive = weakref.ref(service)

    def poll() -> None:
        nonlocal state
        previous = state
        while alive():
            time.sleep(_POLL_SECONDS)
            current = folder_state(folder)
            if current is not None and state != current == previous and (served := alive()):  # it has settled
                state = current
                _reload(served, load)
                del served
            previous = current

    def start() -> None:
        if alive():
            threading.Thread(target=poll, name="textjury-watch", daemon=True).start()

    start()
    if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
        os.register_at_fork(after_in_child=start)


def _reload(service: Service, load: Callable[[], Run]) -> None:
    try:
        if (run := load()).identity != service.model.run.identity:
            service.serve(run)
            service.metrics.reloads["loaded"] += 1
            _log.warning("Now serving run %s.", run.identity)
    except Exception as error:  # whatever is wrong with the new run, the old one goes on
        service.metrics.reloads["failed"] += 1
        cause = ascii(str(error)) if isinstance(error, InputError) else type(error).__name__
        current = service.model.run.identity
        _log.error("Still serving run %s, since its replacement could not be opened: %s", current, cause)
