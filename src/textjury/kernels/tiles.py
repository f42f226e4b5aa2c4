"""Matrix products a register tile at a time, in floats or in integers, and the instructions around them.

Integer products take 8-bit weights. Activations have 8 bits where the processor has a dot product of four
bytes (VNNI, Arm's sdot), 7 bits on AVX2, and 16 bits elsewhere. Every sum is exact. Nothing checks bounds.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from textjury.kernels.simd import IS_X86, LANES, REGISTERS, Emitter, get_item_address, vector


def _byte_product() -> tuple[str, int]:
    """LLVM's name for the best product of bytes on Numba's target processor, if any, and its 32-bit lanes."""
    name, features = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name(), numba.config.CPU_FEATURES
    enabled = (codegen.get_host_cpu_features() if features is None else features).split(",")
    if "+avx512vnni" in enabled and "+avx512f" in enabled:
        return "llvm.x86.avx512.vpdpbusd.512", 16
    if "+avx512bw" in enabled and "+avx512f" in enabled:
        return "llvm.x86.avx512.pmaddubs.w.512", 16
    if "+avx2" in enabled:
        return "llvm.x86.avx512.vpdpbusd.256" if "+avxvnni" in enabled else "llvm.x86.avx2.pmadd.ub.sw", 8
    # LLVM names an Arm processor, but leaves dotprod out of its features, on Linux as on macOS.
    if "+dotprod" in enabled or (name.startswith(("apple-m", "neoverse-")) and "-dotprod" not in enabled):
        return "llvm.aarch64.neon.sdot.v4i32.v16i8", 4
    return "", 4


_INSTRUCTION, _INTEGER_LANES = _byte_product()
SHORT_SUMS = "pmadd" in _INSTRUCTION  # four products are first added in 16 bits
GROUP = 4 if _INSTRUCTION else 2  # inputs that one 32-bit lane multiplies at once
PRODUCTS_AT_ONCE = GROUP * _INTEGER_LANES // (2 if SHORT_SUMS else 1)  # for the cost of one instruction
WEIGHT_GROUP = np.dtype(f"i{GROUP}")
LEVELS = 63 if SHORT_SUMS else 127 if _INSTRUCTION else 2047  # the largest activation
ZERO_POINT = LEVELS if _INSTRUCTION and IS_X86 else 0  # x86 takes unsigned bytes
# AVX2 adds inputs 0, 1, 4, 5 and 2, 3, 6, 7 of eight. Their weights of one sign may add up to this much.
MOST_SHORT_SUM = 2**15 // 126

_FLOAT, _BYTE, _SHORT, _INT = ir.FloatType(), ir.IntType(8), ir.IntType(16), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
_FLOAT_LANES = 16 if REGISTERS == 32 else 8 if IS_X86 and REGISTERS == 8 else 4


def _pick(builder: Any, value: Any, lanes: Any, second: Any = None) -> Any:
    picks = list(lanes)
    return builder.shuffle_vector(value, second or value, ir.VectorType(_INT, len(picks))(picks))


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any, of: Any) -> Any:
    """Where array[row, column] lies, as a pointer to the type `of`."""
    return builder.bitcast(get_item_address(context, builder, kind, array, [row, column]), of.as_pointer())


def _instruction(builder: Any, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, _INSTRUCTION), operands)


def _bytes(builder: Any, value: Any) -> Any:
    return builder.bitcast(value, ir.VectorType(_BYTE, 4 * value.type.count))


def _dot_of_eight(builder: Any, total: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    shorts = ir.VectorType(_SHORT, 2 * total.type.count)
    pairs = (
        _instruction(builder, shorts, _bytes(builder, x), _bytes(builder, w)) for x, w in ((a, b), (c, d))
    )
    name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[total.type.count]
    widen = cgutils.get_or_insert_function(builder.module, ir.FunctionType(total.type, [shorts] * 2), name)
    return builder.add(total, builder.call(widen, [builder.add(*pairs), shorts([1] * shorts.count)]))


def _dot_of_four(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return _instruction(builder, total.type, total, *(x if IS_X86 else _bytes(builder, x) for x in (a, b)))


def _dot_of_two(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Portable arithmetic, which LLVM turns into pmaddwd on x86 and smull on Arm."""
    size = 2 * total.type.count
    shorts, wide = ir.VectorType(_SHORT, size), ir.VectorType(_INT, size)
    b = builder.sext(builder.bitcast(b, ir.VectorType(_BYTE, size)), wide)
    products = builder.mul(builder.sext(builder.bitcast(a, shorts), wide), b)
    even, odd = (_pick(builder, products, range(first, size, 2)) for first in (0, 1))
    return builder.add(total, builder.add(even, odd))


def _multiply_add(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=("contract",)), flags=("contract",))


def _tile(rows: int, columns: int, step: Callable[..., Any], transposed: bool = False) -> Any:
    """`step` adds the product of one item of each factor to a sum, or of two if it is `_dot_of_eight`."""
    lanes, scalar = (_FLOAT_LANES, _FLOAT) if step is _multiply_add else (_INTEGER_LANES, _INT)
    sums, number, stride = ir.VectorType(scalar, lanes), cgutils.intp_t, 2 if step is _dot_of_eight else 1

    @intrinsic
    def tile(
        typing: Any, a: Any, row: Any, column: Any, b: Any, first: Any, depth: Any, out: Any, at: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            left, top, start, right, begin, count, result, place = arguments

            def left_item(r: int, k: Any) -> Any:
                down, across = (k, number(r)) if transposed else (number(r), k)
                index = builder.add(top, down), builder.add(start, across)
                value = builder.load(_address(context, builder, a, left, *index, scalar))
                return _pick(builder, builder.insert_element(sums(ir.Undefined), value, _INT(0)), [0] * lanes)

            def right_items(k: Any, c: int) -> Any:
                kind = ir.VectorType(context.get_value_type(b.dtype), lanes)
                return builder.load(
                    _address(context, builder, b, right, builder.add(begin, k), number(c), kind), align=1
                )

            vectors = range(0, columns, lanes)
            totals = {
                (r, c): cgutils.alloca_once_value(builder, sums(None)) for r in range(rows) for c in vectors
            }
            with Emitter(context, builder).loop(builder.sdiv(count, number(stride))) as turn:
                ks = [builder.add(builder.mul(turn, number(stride)), number(i)) for i in range(stride)]
                rights = {c: [right_items(k, c) for k in ks] for c in vectors}
                for r in range(rows):
                    lefts = [left_item(r, k) for k in ks]
                    for c in vectors:
                        factors = chain.from_iterable(zip(lefts, rights[c], strict=True))
                        builder.store(step(builder, builder.load(totals[r, c]), *factors), totals[r, c])
            for (r, c), total in totals.items():
                address = _address(
                    context, builder, out, result, builder.add(place, number(r)), number(c), sums
                )
                builder.store(builder.load(total), address, align=4)

        index = types.intp
        return types.void(a, index, index, b, index, index, out, index), emit

    return tile


def float_tile(rows: int, columns: int, transposed: bool = False) -> Any:
    """Make an intrinsic (a, row, column, b, first, depth, out, at) that sets out[at : at + rows, :columns].

    It multiplies a[row : row + rows, column : column + depth] by b[first : first + depth, :columns].
    With `transposed`, the left factor is a[row : row + depth, column : column + rows].T.
    """
    return _tile(rows, columns, _multiply_add, transposed)


def integer_tile(rows: int, columns: int) -> Any:
    """As `float_tile`, where an item of `a` or `b` packs GROUP inputs, and `out` gets int32 bits."""
    return _tile(
        rows, columns, _dot_of_eight if SHORT_SUMS else _dot_of_four if _INSTRUCTION else _dot_of_two
    )


@intrinsic
def integer_difference(typing: Any, left: Any, right: Any) -> Any:
    """left - right as floats, where the lanes of both hold the bits of int32s."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(builder.sub(*(builder.bitcast(each, _INTS) for each in arguments)), _FLOATS)

    return vector(vector, vector), emit


ROUNDING = 1.5 * 2**23  # adding it to a small float leaves the nearest integer in the low bits


@intrinsic
def store_activations(typing: Any, array: Any, row: Any, group: Any, value: Any) -> Any:
    """Pack the low bits of each lane into array[row, group : group + LANES // GROUP]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        narrow = ir.VectorType(ir.IntType(32 // GROUP), LANES)
        address = _address(context, builder, array, arguments[0], arguments[1], arguments[2], narrow)
        builder.store(builder.trunc(builder.bitcast(arguments[3], _INTS), narrow), address, align=4)

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def ldexp(typing: Any, value: Any, exponent: Any) -> Any:
    """value * 2**n, where `exponent` is n + ROUNDING and the result is a normal float."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits, power = (builder.bitcast(each, _INTS) for each in arguments)
        return builder.bitcast(builder.add(bits, builder.shl(power, _INTS([23] * LANES))), _FLOATS)

    return vector(vector, vector), emit


@intrinsic
def absolute(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.and_(builder.bitcast(arguments[0], _INTS), _INTS([2**31 - 1] * LANES))
        return builder.bitcast(bits, _FLOATS)

    return vector(vector), emit


@intrinsic
def sum_lanes(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = arguments[0]
        for half in (8, 4, 2, 1):
            total = builder.fadd(
                _pick(builder, total, range(half)), _pick(builder, total, range(half, 2 * half))
            )
        return builder.extract_element(total, _INT(0))

    return types.float32(vector), emit


BLOCK = 128  # the size of the Hadamard transform


@intrinsic
def hadamard(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """The Walsh-Hadamard transform of array[row, column : column + BLOCK], in place and not normalised.

    Returns the largest magnitude in each lane.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _address(context, builder, array, arguments[0], arguments[1], arguments[2], _FLOATS)
        places = [builder.gep(first, [_INT(i)]) for i in range(BLOCK // LANES)]
        parts = [builder.load(place, align=4) for place in places]
        for size in (1, 2, 4, 8):  # butterflies within a vector
            signs = _FLOATS([-1.0 if lane & size else 1.0 for lane in range(LANES)])
            partners = [lane ^ size for lane in range(LANES)]
            parts = [_multiply_add(builder, _pick(builder, each, partners), each, signs) for each in parts]
        for size in (1, 2, 4):  # and between vectors
            parts = [
                (builder.fsub if i & size else builder.fadd)(parts[i & ~size], parts[i | size])
                for i in range(len(parts))
            ]
        peak = _INTS(None)  # positive floats are ordered as their bits are
        for part, place in zip(parts, places, strict=True):
            builder.store(part, place, align=4)
            bits = builder.and_(builder.bitcast(part, _INTS), _INTS([2**31 - 1] * LANES))
            peak = builder.select(builder.icmp_signed(">", bits, peak), bits, peak)
        return builder.bitcast(peak, _FLOATS)

    return vector(array, types.intp, types.intp), emit
