"""The decorators that compile kernels, with the settings that all of them share."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from textjury.kernels import precompile
from textjury.kernels.cache import KernelCache, lock_entry
from textjury.kernels.pipeline import KernelCompiler, SimdKernelCompiler, SubroutineCompiler

# Kernels never allocate, so reference counting (_nrt) would only add atomic operations and compile time.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_SUBROUTINE_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": SubroutineCompiler}


class _CachedDispatcher(CPUDispatcher):
    """A function whose machine code is compiled by one process, and loaded by the others."""

    def __init__(
        self, function: Callable[..., Any], compiler: type = KernelCompiler, **options: bool
    ) -> None:
        target_options = _OPTIONS | {"nopython": True} | options
        super().__init__(function, targetoptions=target_options, pipeline_class=compiler)
        self._cache = KernelCache(function)

    @global_compiler_lock
    def compile(self, signature: tuple[Any, ...]) -> Any:
        if signature in self.overloads:
            return super().compile(signature)
        path = self._cache.get_path(signature, self.targetctx.codegen())
        if path.exists():
            return super().compile(signature)
        precompile.report_cache_miss()
        with lock_entry(path):
            return super().compile(signature)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on first use, and keep the machine code between processes."""
    return _CachedDispatcher(function, nogil=True)


def brief_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that keeps the GIL, because it is over before another thread could wake to take it."""
    return _CachedDispatcher(function)


def simd_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose loops use `simd` vectors. LLVM's vectoriser and unroller would only slow compiling."""
    return _CachedDispatcher(function, SimdKernelCompiler, nogil=True)


def internal_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that only other kernels call. Unlike a subroutine, it is optimised once for all callers."""
    return _CachedDispatcher(function, no_cpython_wrapper=True)


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(**_SUBROUTINE_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A subroutine that is merged into its callers, so that vectors stay in registers."""
    return numba.njit(**_SUBROUTINE_OPTIONS, forceinline=True)(function)


def expanded(function: Callable[..., Any]) -> Any:
    """Merged into its callers before it is compiled: it may return a view, and links no callee twice."""
    return numba.njit(inline="always")(function)
