"""Compiling a job's largest kernels in subprocesses, while the job itself compiles the others.

Numba compiles one function at a time in a process. A job therefore schedules tasks: functions, named as
"module:function", that compile kernels into the cache. They start only at a cache miss or a download, so a
warm job starts no process. Nothing depends on them: a kernel that is missing is compiled on first use.
"""

import atexit
import contextlib
import contextvars
import functools
import gc
import logging
import os
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from textjury.folders import cache_folder, can_be_made
from textjury.kernels.threads import thread_count

logger = logging.getLogger("textjury.kernels")

# The job has the longest serial work, so it keeps a core. A higher value would starve what it waits for.
_NICENESS = 3

_lock = threading.Lock()
# Each task's context holds the thread limit of the job that scheduled it. None once the task has started.
_tasks: dict[str, contextvars.Context | None] = {}


def schedule_tasks(tasks: Iterable[str]) -> None:
    """Have `start_tasks` run these, in this order. A task runs at most once in a process."""
    for task in tasks:
        _tasks.setdefault(task, contextvars.copy_context())


def report_cache_miss() -> None:
    _log_compiling()
    start_tasks()


def start_tasks() -> None:
    """Divide the scheduled tasks among at most one subprocess a thread."""
    with _lock:
        pending = {task: context for task, context in _tasks.copy().items() if context is not None}
        _tasks.update(dict.fromkeys(pending))
    # In a frozen or embedding program, sys.executable is not an interpreter.
    is_interpreter = Path(sys.executable or "").name.lower().startswith("python")
    if not pending or not is_interpreter or not _is_cache_writable():
        return
    max_processes = min(context.run(thread_count) for context in pending.values())
    if max_processes > 1:
        for index in range(min(max_processes, len(pending))):
            _start_process(list(pending)[index::max_processes])


def _start_process(tasks: list[str]) -> None:
    # Not through PYTHONPATH, which would also run any sitecustomize.py in the working directory.
    search_path = list(map(str, sys.path))
    code = f"import sys; sys.path[:] = {search_path!r}; import {__name__} as m; m.run_tasks({tasks!r})"
    with contextlib.suppress(OSError):
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        threading.Thread(target=process.wait, name="textjury-precompile", daemon=True).start()  # reaps it
        atexit.register(process.kill)


def run_tasks(tasks: Iterable[str]) -> None:
    """The body of a subprocess."""
    gc.disable()  # compiling allocates many objects, and this process is short-lived
    # Numba would spend 0.2 s on importing SciPy's BLAS, which kernels never call.
    sys.modules["scipy"] = None  # type: ignore[assignment]
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    for task in tasks:
        pkgutil.resolve_name(task)()


def _is_cache_writable() -> bool:
    return can_be_made(cache_folder() / "kernels" / "entry")


@functools.cache
def _log_compiling() -> None:
    if _is_cache_writable():
        logger.warning("Compiling kernels for this processor. Later runs load them from %s.", cache_folder())
    else:
        logger.warning(
            "Compiling kernels for this processor. %s is not writable, so every run repeats that: "
            "set TEXTJURY_CACHE to a writable directory.",
            cache_folder(),
        )
