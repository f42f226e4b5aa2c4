"""Numba's compiler pipeline, less the work that kernels do not need.

Numba optimises each function three times and emits its machine code, and then repeats all that in every
caller. Here LLVM's full pipeline runs once, on a kernel together with its subroutines.
"""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, CompileResult, DefaultPassBuilder
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

# They serve array expressions, closures and comprehensions, none of which can occur without allocation.
_UNUSED_PASSES = (InlineClosureLikes, NopythonRewrites)


class _KernelLibrary(JITCodeLibrary):
    transforms_loops = True  # whether LLVM vectorises and unrolls them

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Skip the preliminary pass, which only prepares for removing reference counts."""
        options = llvmlite.binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = options.loop_unrolling = self.transforms_loops
        options.slp_vectorization = False
        builder = llvmlite.binding.create_pass_builder(self.codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _SimdKernelLibrary(_KernelLibrary):
    transforms_loops = False


class _SubroutineLibrary(_KernelLibrary):
    """LLVM IR for callers to link. It never becomes machine code by itself."""

    def _optimize_final_module(self) -> None:
        """Only shrink the IR, since each caller optimises its own copy."""
        manager = llvmlite.binding.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_simplify_cfg_pass()
        manager.run(self._final_module, self.codegen._pass_builder())

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(CompilerBase):
    library_class = _KernelLibrary

    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [entry for entry in manager.passes if entry[0] not in _UNUSED_PASSES]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Callable[..., Any]) -> CompileResult:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class SimdKernelCompiler(KernelCompiler):
    library_class = _SimdKernelLibrary


class SubroutineCompiler(KernelCompiler):
    library_class = _SubroutineLibrary

    def compile_extra(self, function: Callable[..., Any]) -> CompileResult:
        self.state.flags.no_compile = True
        # Numba identifies a compiled function by its entry point, which must be a distinct built-in method.
        result = super().compile_extra(function)._replace(entry_point=object().__sizeof__)
        result.target_context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result
