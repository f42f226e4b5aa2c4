"""Optional dependencies."""

import contextlib
import importlib
import os
import sys
from typing import Any

from textjury.errors import InputError


class MissingExtraError(InputError, ModuleNotFoundError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> Any:
    """Import a module that comes with one of the package's extras."""
    with contextlib.ExitStack() as afterwards:
        # Torch's idle threads spin for milliseconds, ruinous on a busy machine. It reads this once.
        if module == "torch" and "GOMP_SPINCOUNT" not in os.environ:
            os.environ["GOMP_SPINCOUNT"] = "30000"
            afterwards.callback(os.environ.pop, "GOMP_SPINCOUNT", None)
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            lacks_wheels = extra in ("onnx", "ray") and sys.version_info >= (3, 15)
            raise MissingExtraError(
                f"This needs {error.name or module}, which is not installed. "
                + f"The {extra} extra has wheels only for Python 3.14, so switch to that. " * lacks_wheels
                + f'In your clone of textjury, run: pip install ".[{extra}]"'
            ) from None
