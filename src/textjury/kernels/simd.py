"""A vector of 16 floats for Numba, so that kernels read as arithmetic and LLVM picks the instructions.

One vector is one AVX-512 register, two AVX2 registers or four NEON registers. Nothing here checks bounds.
"""

import contextlib
import itertools
import operator
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")


def _vector_registers() -> int:
    """How many whole vectors the processor that Numba compiles for can hold."""
    if not IS_X86:
        return 8
    features = numba.config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    return 32 if "+avx512f" in enabled else 8 if "+avx" in enabled else 4


REGISTERS = _vector_registers()


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("textjury.Vector")


vector = Vector()


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _spread(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == vector:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


def _get_array_field(context: Any, builder: Any, array_type: Any, array: Any, name: str) -> Any:
    """Numba's `make_array` would first copy the whole struct to the stack, which LLVM must then undo."""
    return context.data_model_manager[array_type].get(builder, array, name)


def get_item_address(context: Any, builder: Any, array_type: Any, array: Any, index: Sequence[Any]) -> Any:
    """Emit the address of array[index], for indices that are intp and not negative."""
    data, shape, strides = (
        _get_array_field(context, builder, array_type, array, name) for name in ("data", "shape", "strides")
    )
    shape = cgutils.unpack_tuple(builder, shape)
    strides = cgutils.unpack_tuple(builder, strides) if array_type.layout == "A" else None
    return cgutils.get_item_pointer2(context, builder, data, shape, strides, array_type.layout, index)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Where array[row, column] lies, from a call's first three arguments."""
    index = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    return get_item_address(context, builder, signature.args[0], arguments[0], index)


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + LANES]"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return vector(array, row, column), emit


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """array[row, column : column + LANES] = value"""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), _VECTOR.as_pointer())
        builder.store(_spread(context, builder, arguments[3], value), address, align=4)

    return types.void(array, row, column, value), emit


def _if_whole(context: Any, builder: Any, count: Any, count_type: Any) -> tuple[Any, Any]:
    """Branches for a whole vector and for part of one, and the mask of the first `count` lanes."""
    count, numbers = context.cast(builder, count, count_type, types.int32), ir.VectorType(_INT, LANES)
    first = builder.insert_element(numbers(ir.Undefined), count, _INT(0))
    limit = builder.shuffle_vector(first, first, numbers(None))
    mask = builder.icmp_signed("<", numbers(list(range(LANES))), limit)
    return builder.if_else(builder.icmp_signed(">=", count, _INT(LANES)), likely=True), mask


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def load_upto(typing: Any, array: Any, row: Any, column: Any, count: Any) -> Any:
    """As `load`, but lanes from `count` on are zero, and their memory is not touched."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), _VECTOR.as_pointer())
        value, name = cgutils.alloca_once(builder, _VECTOR), f"llvm.masked.load.v{LANES}f32.p0"
        branches, mask = _if_whole(context, builder, arguments[3], count)
        with branches as (whole, partial):
            with whole:
                builder.store(builder.load(address, align=4), value)
            with partial:
                builder.store(_call(builder, name, _VECTOR, address, _INT(4), mask, _VECTOR(None)), value)
        return builder.load(value)

    return vector(array, row, column, count), emit


@intrinsic
def store_upto(typing: Any, array: Any, row: Any, column: Any, count: Any, value: Any) -> Any:
    """As `store`, for the first `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), _VECTOR.as_pointer())
        lanes, name = _spread(context, builder, arguments[4], value), f"llvm.masked.store.v{LANES}f32.p0"
        branches, mask = _if_whole(context, builder, arguments[3], count)
        with branches as (whole, partial):
            with whole:
                builder.store(lanes, address, align=4)
            with partial:
                _call(builder, name, ir.VoidType(), lanes, address, _INT(4), mask)

    return types.void(array, row, column, count, value), emit


@intrinsic
def transpose(typing: Any, array: Any, row: Any) -> Any:
    """Transpose array[row : row + LANES] of a contiguous (rows, LANES) array, in place."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        start = context.cast(builder, arguments[1], signature.args[1], types.intp)
        first = builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [start])
        places = [builder.gep(first, [_INT(i)]) for i in range(LANES)]
        rows, picks = [builder.load(place, align=4) for place in places], ir.VectorType(_INT, LANES)
        for size in (8, 4, 2, 1):  # swap the off-diagonal blocks of each size
            upper = [j + LANES - size if j & size else j for j in range(LANES)]
            halves = picks(upper), picks([j + size for j in upper])
            rows = [
                builder.shuffle_vector(rows[i & ~size], rows[i | size], halves[bool(i & size)])
                for i in range(LANES)
            ]
        for value, place in zip(rows, places, strict=True):
            builder.store(value, place, align=4)

    return types.void(array, row), emit


@intrinsic
def element(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column], without the cost of allowing negative indices."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments))

    return array.dtype(array, row, column), emit


def _prefetch(builder: Any, address: Any) -> None:
    options = map(_INT, (0, 3, 1))  # read, keep close, data
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(address, cgutils.voidptr_t), *options)


@intrinsic
def prefetch(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Start fetching array[row, column] into the cache."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _prefetch(builder, _address(context, builder, signature, arguments))

    return types.void(array, row, column), emit


@intrinsic
def reshaped(typing: Any, array: Any, shape: Any) -> Any:
    """The first items of a contiguous array, in another shape. It compiles far sooner than `reshape`."""
    array_type = types.Array(array.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view, sizes = (
            context.make_array(array_type)(context, builder),
            cgutils.unpack_tuple(builder, arguments[1]),
        )
        item_size = cgutils.intp_t(array.dtype.bitwidth // 8)
        strides = list(itertools.accumulate(sizes[:0:-1], builder.mul, initial=item_size))[::-1]
        data = context.make_array(array)(context, builder, arguments[0]).data
        context.populate_array(
            view, data=data, shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return view._getvalue()

    return array_type(array, types.UniTuple(types.intp, len(shape))), emit


@intrinsic
def broadcast(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(context, builder, arguments[0], value)

    return vector(value), emit


@intrinsic
def largest(typing: Any, value: Any) -> Any:
    """The largest lane of a vector, or a scalar itself."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value != vector:
            return arguments[0]
        kind, name = ir.FunctionType(_FLOAT, [_VECTOR]), f"llvm.vector.reduce.fmax.v{LANES}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, name), arguments, fastmath=("nnan",)
        )

    return types.float32(vector if value == vector else types.float32), emit


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{LANES}f32", _VECTOR, arguments[0])

    return vector(vector), emit


@intrinsic
def where_greater(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then if left > right else otherwise`, lane by lane. Any or all of the arguments may be scalars."""
    operands = left, right, then, otherwise

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if vector in operands:
            arguments = [_spread(context, builder, *pair) for pair in zip(arguments, operands, strict=True)]
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return vector(*operands) if vector in operands else types.float32(*[types.float32] * 4), emit


class Emitter:
    """Vector instructions for intrinsics that unroll in Python. An array is (its type, its value)."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def _at(self, array: tuple[Any, Any], *index: Any) -> Any:
        return get_item_address(self.context, self.builder, *array, index)

    def length(self, array: tuple[Any, Any], axis: int) -> Any:
        return self.builder.extract_value(_get_array_field(self.context, self.builder, *array, "shape"), axis)

    def vector_at(self, array: tuple[Any, Any], *index: Any) -> Any:
        return self.builder.bitcast(self._at(array, *index), _VECTOR.as_pointer())

    def load(self, array: tuple[Any, Any], *index: Any) -> Any:
        return self.builder.load(self.vector_at(array, *index), align=4)

    def prefetch(self, array: tuple[Any, Any], *index: Any) -> None:
        _prefetch(self.builder, self._at(array, *index))

    def broadcast(self, array: tuple[Any, Any], *index: Any) -> Any:
        return _spread(self.context, self.builder, self.builder.load(self._at(array, *index)), types.float32)

    @contextlib.contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        """A loop that LLVM leaves rolled: unrolling would put additions to one sum back to back."""
        with cgutils.for_range(self.builder, count) as loop:
            yield loop.index
            last = self.builder.block
        module = self.builder.module
        hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
        node = ir.MDValue(module, [], name=str(len(module.metadata)))
        node.operands = (node, hint)  # a loop's metadata opens with itself
        last.terminator.set_metadata("llvm.loop", node)

    def zero(self) -> Any:
        return cgutils.alloca_once_value(self.builder, _VECTOR(None))

    def add(self, total: Any, value: Any) -> None:
        self.builder.store(self.builder.fadd(self.builder.load(total), value, flags=("contract",)), total)


def _define(operators: tuple[Callable[..., Any], ...], instruction: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (_spread(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True))
        return getattr(builder, instruction)(a, b, flags=("contract",))  # allows fused multiply-add

    # Lowered directly: an @overload would compile a function for each pair of operand types.
    for function in operators:
        numba.extending.type_callable(function)(
            lambda context: lambda left, right: vector if vector in (left, right) else None
        )
        for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            numba.extending.lower_builtin(function, *operands)(emit)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


def _call_with_control_word(builder: Any, name: str, slot: Any) -> None:
    _call(builder, f"llvm.x86.sse.{name}", ir.VoidType(), builder.bitcast(slot, cgutils.voidptr_t))


@intrinsic
def flush_denormals(typing: Any) -> Any:
    """Treat tiny floats as zero on this thread, and return the mode to restore.

    Vanishing gradients pass through the denormal range, where x86 processors slow down many times over.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot = cgutils.alloca_once_value(builder, _INT(0))
        if not IS_X86:
            return _INT(0)
        _call_with_control_word(builder, "stmxcsr", slot)
        mode = builder.load(slot)
        builder.store(builder.or_(mode, _INT(0x8040)), slot)  # flush-to-zero and denormals-are-zero
        _call_with_control_word(builder, "ldmxcsr", slot)
        return mode

    return types.int32(), emit


@intrinsic
def restore_denormals(typing: Any, mode: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if IS_X86:
            _call_with_control_word(builder, "ldmxcsr", cgutils.alloca_once_value(builder, arguments[0]))

    return types.void(types.int32), emit
