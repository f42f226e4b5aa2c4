"""The device that was asked for, by name, so that choosing one does not import torch."""

import contextlib
import contextvars
import math
from collections.abc import Iterator

from textjury.errors import InputError
from textjury.folders import with_home

DEVICES = ("auto", "cpu", "cuda", "mps")
wanted_device = contextvars.ContextVar("device", default="auto")
expected_bytes = contextvars.ContextVar("expected_bytes", default=math.inf)


def require_device_name(name: str) -> None:
    if name not in DEVICES:
        raise InputError(f"There is no device called {name!r}. Choose from: {', '.join(DEVICES)}.")


@contextlib.contextmanager
def use_device(name: str, text_bytes: float | None = None) -> Iterator[None]:
    """Pretrained encoders that are opened inside the block run on this device.

    Where it is known how much text they will read, `auto` takes a GPU only if that repays its start.
    """
    require_device_name(name)
    device = wanted_device.set(name)
    size = expected_bytes.set(expected_bytes.get() if text_bytes is None else text_bytes)
    try:
        yield
    finally:
        wanted_device.reset(device)
        expected_bytes.reset(size)


def input_bytes(*sources: str) -> float:
    """The size of a command's files. Standard input counts as empty, and a folder or a corpus as endless."""
    paths = [with_home(source) for source in sources if source != "-"]
    return sum(path.stat().st_size if path.is_file() else math.inf for path in paths)
