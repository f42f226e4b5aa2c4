"""Tasks for `precompile`: each compiles large kernels, for arguments of the types that jobs pass."""

from typing import Any

import numpy as np
from numba import typeof

from textjury.kernels import classifier, encoder, timeloop
from textjury.kernels.inference import PackedRecurrent
from textjury.kernels.pooling import pool
from textjury.kernels.tiles import WEIGHT_GROUP
from textjury.kernels.workers import SERIAL


def _make_array(ndim: int, dtype: Any = np.float32) -> np.ndarray:
    return np.empty((0,) * ndim, dtype)


_FLOAT_1D, _FLOAT_2D, _FLOAT_3D, _FLOAT_4D = map(_make_array, (1, 2, 3, 4))
_INT_1D = _make_array(1, np.int64)
_INT_2D = _make_array(2, np.int64)
_IDS = _make_array(1, np.int32)

_WORK = timeloop.Work(*[_FLOAT_3D] * 6)
_PARAMETERS = classifier.Parameters(*[_FLOAT_2D] * 8)
_BATCH = classifier.Batch(
    serial=SERIAL,
    kind=0,
    **dict.fromkeys(("counting", "offsets", "reads", "words"), _INT_1D),
    **dict.fromkeys(
        ("panels", "input_mask", "head_mask", "argmax", "projected", "output", "logits"), _FLOAT_2D
    ),
    **dict.fromkeys(("x", "features", "hidden", "tape", "states"), _FLOAT_3D),
)


def _compile_kernel(kernel: Any, *arguments: Any) -> None:
    kernel.compile(tuple(map(typeof, arguments)))


def compile_encoder() -> None:
    words = _make_array(2, np.int8)
    words.flags.writeable = False
    _compile_kernel(
        encoder.forward,
        (_INT_2D, 0),
        encoder.Model(words, _FLOAT_1D, _FLOAT_2D, 0, _FLOAT_3D, 0.0, 0, _FLOAT_2D),
        encoder.Linears(_INT_2D, _make_array(2, WEIGHT_GROUP), _FLOAT_2D, _FLOAT_2D),
        encoder.Work(*[_FLOAT_2D] * 7)._replace(activations=_make_array(2, np.int32)),
        encoder.Scratch(*[_FLOAT_2D] * 5),
        encoder.Request(_INT_1D, _INT_1D, _FLOAT_2D, 0),
        *(_IDS, _INT_1D, 0, _FLOAT_2D),
    )


def compile_recurrent_inference() -> None:
    """Run a layer of one unit on one step."""
    weight = np.zeros((1, 1), np.float32)
    layer = PackedRecurrent("RNN_TANH", [[weight, weight, weight[0], weight[0]]])
    offsets = np.arange(2)
    output, _ = layer.run(layer.project(weight), offsets, None, output=True)
    pool(output, offsets, layer.units)


def compile_forward_pass() -> None:
    texts = _IDS, _INT_1D
    dropout = 0, 0, 0, 0.0, 0.0, 0.0
    _compile_kernel(
        classifier.forward_pass, texts, _INT_1D, dropout, _IDS, _FLOAT_2D, _PARAMETERS, _BATCH, _WORK
    )


def compile_backward_pass() -> None:
    pending = timeloop.Pending(_INT_2D, _INT_2D, _FLOAT_4D, _FLOAT_4D)
    _compile_kernel(classifier.backward_pass, 0, 0, _PARAMETERS, _PARAMETERS, _BATCH, _WORK, pending)
