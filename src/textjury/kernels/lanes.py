"""Arrays whose every item is a few floats, read as one vector. Narrow items keep more rows in the cache."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from textjury.kernels.simd import LANES, vector

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


def line_aligned(size: int, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """(size,) floats that start on a cache line."""
    memory = allocate(size + LANES, np.float32)
    return memory[-memory.ctypes.data // 4 % LANES :][:size]


def lane_array(rows: int, lanes: int) -> np.ndarray:
    """(rows,) items of zeros, each with room for `lanes` floats and within one cache line."""
    width = next(width for width in (1, 4, 8, LANES) if width >= lanes)
    aligned = line_aligned(rows * width, np.zeros)
    return aligned if width == 1 else aligned.view([("lanes", np.float32, width)])


def as_floats(array: np.ndarray) -> np.ndarray:
    """A (rows, width) view."""
    return array.view(np.float32).reshape(len(array), array.itemsize // 4)


def _item(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, int]:
    """The address of array[row], and its width."""
    array_type = signature.args[0]
    width = getattr(array_type.dtype, "size", 4) // 4
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    first = builder.bitcast(data, (_FLOAT if width == 1 else ir.VectorType(_FLOAT, width)).as_pointer())
    return builder.gep(first, [context.cast(builder, arguments[1], signature.args[1], types.intp)]), width


def _resized(builder: Any, value: Any, width: int) -> Any:
    """Cut, or filled up with zeros."""
    picks = [min(lane, value.type.count) for lane in range(width)]
    return builder.shuffle_vector(value, value.type(None), ir.VectorType(_INT, width)(picks))


def _value_type(array: Any) -> Any:
    return types.float32 if array.dtype == types.float32 else vector


@intrinsic
def lanes(typing: Any, array: Any, row: Any) -> Any:
    """array[row] as a vector whose spare lanes are zero, or as a scalar if it has one lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, width = _item(context, builder, signature, arguments)
        value = builder.load(address, align=4)
        return value if width == 1 else _resized(builder, value, LANES)

    return _value_type(array)(array, row), emit


@intrinsic
def set_lanes(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, width = _item(context, builder, signature, arguments)
        builder.store(
            arguments[2] if width == 1 else _resized(builder, arguments[2], width), address, align=4
        )

    return types.void(array, row, _value_type(array)), emit
