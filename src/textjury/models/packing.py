"""A saved model in fewer bytes: numbers on a coarse grid, which then compress well."""

import math
import zlib
from typing import Annotated

import msgspec
import numpy as np

from textjury.serialisation import Saved

_LAYOUT = "packed"  # in a packed model's JSON: each array's type and shape


def quantise(values: np.ndarray, steps: float) -> np.ndarray:
    """Rounded to a grid of about `steps` steps to their root mean square. Its step is a power of two."""
    wide = values.astype(np.float32)
    if not wide.any():
        return values
    step = np.float32(2.0 ** round(math.log2(np.sqrt(np.mean(wide[wide != 0] ** 2.0, dtype=float)) / steps)))
    return (np.round(wide / step) * step + np.float32(0)).astype(values.dtype)  # adding 0 turns -0 into 0


def is_packed(saved: Saved) -> bool:
    return _LAYOUT in saved.meta


def packed(saved: Saved) -> Saved:
    """Losslessly. To put like bytes together, numbers go column by column, with all first bytes first."""
    layout, streams = {}, []
    for name, array in saved.arrays.items():
        layout[name] = [array.dtype.str, array.shape]
        streams.append(array.ravel("F").view(np.uint8).reshape(-1, array.itemsize).T.tobytes())
    content = np.frombuffer(zlib.compress(b"".join(streams), 4), np.uint8)
    return Saved(saved.meta | {_LAYOUT: layout}, {"content": content})


def unpacked(saved: Saved) -> Saved:
    if not is_packed(saved):
        return saved
    meta, arrays = dict(saved.meta), {}
    decompressor, rest = zlib.decompressobj(), saved.array("content", np.uint8, None).tobytes()
    layout = msgspec.convert(
        meta.pop(_LAYOUT), dict[str, tuple[str, list[Annotated[int, msgspec.Meta(ge=0)]]]]
    )
    for name, (code, shape) in layout.items():
        dtype = np.dtype(code)
        size = dtype.itemsize * math.prod(shape)
        try:
            planes = np.frombuffer(decompressor.decompress(rest, size) if size else b"", np.uint8)
        except (zlib.error, OverflowError) as error:
            raise ValueError(str(error)) from None
        rest = decompressor.unconsumed_tail if size else rest
        flat = planes.reshape(dtype.itemsize, -1).T.copy().view(dtype)
        arrays[name] = flat.reshape(shape, order="F").copy()
    return Saved(meta, arrays)
