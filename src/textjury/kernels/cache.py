"""Kernels' machine code on disk, keyed by source, signature and processor."""

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import _Intrinsic

from textjury.folders import cache_folder

_COMPILER_MODULES = ("textjury.kernels.jit", "textjury.kernels.pipeline", __name__)
_LOCK_TIMEOUT = 60.0  # seconds, in case the process that holds the lock is suspended


class KernelCache(NullCache):
    """One checksummed file a signature. Numba's own cache crashes on a damaged index or data file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = function.__module__, function.__qualname__
        self.directory = _get_cache_directory(function.__module__)

    def get_path(self, signature: Any, codegen: Any) -> Path:
        key = self.name, signature, codegen.magic_tuple(), numba.__version__, sys.implementation.cache_tag
        return self.directory / hashlib.sha256(repr(key).encode()).hexdigest()[:24]

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # not context.refresh(), which imports all that compiling would need
        try:
            content = self.get_path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        if hashlib.sha256(content[32:]).digest() != content[:32]:
            return None
        callees, reduced = pickle.loads(content[32:])
        for callee in callees:
            context.codegen().unserialize_library(callee)
        compiled = CompileResult._rebuild(context, *reduced)
        _link_by_name(compiled.library, [*callees, reduced[0]])
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses in this process
            return
        callees = list(dict.fromkeys(_list_callee_objects(compiled.library)))
        reduced = compiled._reduce()
        payload = dumps((callees, reduced))
        _link_by_name(compiled.library, [*callees, reduced[0]])
        with contextlib.suppress(OSError):  # nowhere is writable: compile in every process
            self.directory.mkdir(parents=True, exist_ok=True)
            self.get_path(signature, compiled.codegen).write_bytes(hashlib.sha256(payload).digest() + payload)


@contextlib.contextmanager
def lock_entry(path: Path) -> Iterator[None]:
    """Wait for any process that is compiling this cache entry, and keep others waiting during the block.

    Callers lock before their callees, so processes cannot deadlock. Without the lock, work is only repeated.
    """
    import filelock

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):  # a timeout is an OSError
            lock = filelock.FileLock(cache_folder() / "locks" / path.name, timeout=_LOCK_TIMEOUT)
            stack.enter_context(lock)
        yield


def _link_by_name(library: Any, objects: list[Any]) -> None:
    """Let other kernels call this one's machine code. Numba would give each a copy to optimise again."""
    library._shared_module = llvmlite.binding.parse_assembly(str(library.codegen._create_empty_module("")))
    library.objects = objects


def _list_callee_objects(library: Any) -> Iterator[Any]:
    """The machine code of the kernels that a library calls, in the order in which to load it."""
    for callee in dict.fromkeys(library._linking_libraries):
        yield from getattr(callee, "objects", None) or _list_callee_objects(callee)


@functools.cache
def _get_cache_directory(module: str) -> Path:
    """Named after the contents of the module and of those that define its subroutines."""
    sources = sorted(_find_compiled_modules(module, set(_COMPILER_MODULES)))
    digest = hashlib.sha256(b"".join(Path(str(sys.modules[name].__file__)).read_bytes() for name in sources))
    return cache_folder() / "kernels" / digest.hexdigest()[:16]


def _find_compiled_modules(module: str, modules: set[str]) -> set[str]:
    modules.add(module)
    for value in list(vars(sys.modules[module]).values()):
        if isinstance(value, Dispatcher | _Intrinsic):
            origin = value.__wrapped__.__module__
            if origin.startswith("textjury.") and origin not in modules:
                _find_compiled_modules(origin, modules)
    return modules
