"""Runs the parts of one kernel call side by side: on a given OpenMP runtime, or else on plain threads.

After each of torch's parallel operations its OpenMP threads spin for a while, which takes cores from any
other pool. `textjury.nn` therefore lends those threads to the kernels.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from textjury.kernels.threads import parallel_map

# Parts, threads, and the addresses of GOMP_parallel, omp_get_thread_num and omp_get_num_threads, or zeros.
type Workers = tuple[int, int, int, int, int]
EVERY_PART = -1
SERIAL: Workers = (1, 1, 0, 0, 0)


def at_most(parts: int, workers: Workers) -> Workers:
    """The same threads, with the work cut into no more than `parts`."""
    return SERIAL if min(parts, workers[0]) <= 1 else (min(parts, workers[0]), *workers[1:])


def launch(kernel: Any, workers: Workers, *arguments: Any) -> None:
    """Call kernel(part, workers, *arguments) for each part.

    The kernel must open with `if part == EVERY_PART: return fork_join(workers)`.
    """
    if workers[0] == 1:
        kernel(0, workers, *arguments)
    elif workers[2]:
        kernel(EVERY_PART, workers, *arguments)
    else:
        parallel_map(lambda part: kernel(part, workers, *arguments), range(workers[0]))


@intrinsic
def fork_join(typing: Any, workers: Any) -> Any:
    """Call the calling kernel again for each part, on OpenMP's threads. A part always gets the same one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kernel, number = builder.function, ir.IntType(32)
        shared = cgutils.alloca_once_value(
            builder, cgutils.make_anonymous_struct(builder, [values[0], *kernel.args])
        )
        kind = ir.FunctionType(ir.VoidType(), [shared.type])
        worker = ir.Function(builder.module, kind, builder.module.get_unique_name("worker"))
        worker.linkage = "internal"

        inner = ir.IRBuilder(worker.append_basic_block())
        given, result, failure, _, *rest = cgutils.unpack_tuple(
            inner, inner.load(worker.args[0]), 1 + len(kernel.args)
        )
        parts, _, _, *queries = cgutils.unpack_tuple(inner, given)
        query = ir.FunctionType(number, []).as_pointer()
        thread, threads = (
            inner.sext(inner.call(inner.inttoptr(at, query), []), parts.type) for at in queries
        )
        with cgutils.for_range_slice(inner, thread, parts, threads) as (part, _):
            inner.call(kernel, [result, failure, part, *rest])
        inner.ret_void()

        _, wanted, address, *_ = cgutils.unpack_tuple(builder, values[0])
        parallel = ir.FunctionType(ir.VoidType(), [worker.type, shared.type, number, number]).as_pointer()
        builder.call(
            builder.inttoptr(address, parallel), [worker, shared, builder.trunc(wanted, number), number(0)]
        )

    return types.void(workers), emit
