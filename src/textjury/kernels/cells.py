"""One step of each recurrent cell, and its derivative, in PyTorch's equations and gate order.

Axes: `row` is a sequence of the tile, `u` a vector of units, and H the number of units.
`from_input` is W_ih x + b_ih and `from_state` is W_hh h + b_hh, both (rows, gates * H).
A step updates h (and c) in place and leaves on `tape` what its derivative needs, the previous h first.
A derivative turns d_h (and d_c) into the part that reaches the previous state without passing W_hh.
"""

from typing import Any

import numpy as np

from textjury.kernels.jit import inlined, subroutine
from textjury.kernels.simd import LANES, load, store, where_greater

RNN_TANH, RNN_RELU, GRU, LSTM = range(4)
CODES = {"RNN_TANH": RNN_TANH, "RNN_RELU": RNN_RELU, "GRU": GRU, "LSTM": LSTM}
GATES = {RNN_TANH: 1, RNN_RELU: 1, GRU: 3, LSTM: 4}
TAPE_FIELDS = {RNN_TANH: 2, RNN_RELU: 2, GRU: 5, LSTM: 7}


@inlined
def _scaled_tanh(x: Any, k: float) -> Any:
    """k tanh(k x), for a constant k that folds into the coefficients.

    tanh is a minimax rational fit on [-9, 9], within 4e-7. Beyond that it is exactly 1 or -1; NaN stays NaN.
    """
    s, k2 = x * x, k * k
    k4, k6, k8 = k2 * k2, k2 * k2 * k2, k2 * k2 * k2 * k2
    s = where_greater(81 / k2, s, s, 81 / k2)
    p = k2 + s * (0.12841461 * k4 + s * (0.00286104065 * k6 + s * (1.0476307e-05 * k8)))
    q = 1.0 + s * (
        0.461746019 * k2 + s * (0.0234459439 * k4 + s * (2.26053573e-04 * k6 + s * (2.16031042e-07 * k8)))
    )
    y = x * p / q
    y = where_greater(y, k, k, y)
    return where_greater(-k, y, -k, y)


@inlined
def _tanh(x: Any) -> Any:
    return _scaled_tanh(x, 1.0)


@inlined
def _sigmoid(x: Any) -> Any:
    return 0.5 + _scaled_tanh(x, 0.5)


@subroutine
def _first_two_gates(from_input: np.ndarray, from_state: np.ndarray, tape: np.ndarray, H: int) -> None:
    """A pass of their own: short independent chains overlap better than one long one."""
    for row in range(len(tape)):
        for u in range(0, 2 * H, LANES):
            store(tape, row, H + u, _sigmoid(load(from_input, row, u) + load(from_state, row, u)))


@subroutine
def gru_step(from_input: np.ndarray, from_state: np.ndarray, h: np.ndarray, tape: np.ndarray) -> None:
    H = h.shape[1]  # tape: previous h, r, z, n, W_hn h + b_hn
    _first_two_gates(from_input, from_state, tape, H)
    for row in range(len(tape)):
        for u in range(0, H, LANES):
            previous, r, z = load(h, row, u), load(tape, row, H + u), load(tape, row, 2 * H + u)
            recalled = load(from_state, row, 2 * H + u)
            n = _tanh(load(from_input, row, 2 * H + u) + r * recalled)
            store(h, row, u, n + z * (previous - n))
            store(tape, row, u, previous)
            store(tape, row, 3 * H + u, n)
            store(tape, row, 4 * H + u, recalled)


@subroutine
def gru_derivative(
    tape: np.ndarray, d_h: np.ndarray, d_from_input: np.ndarray, d_from_state: np.ndarray
) -> None:
    H = d_h.shape[1]
    for row in range(len(tape)):
        for u in range(0, H, LANES):
            previous, r, z = load(tape, row, u), load(tape, row, H + u), load(tape, row, 2 * H + u)
            n, recalled = load(tape, row, 3 * H + u), load(tape, row, 4 * H + u)
            d = load(d_h, row, u)
            d_n = d * (1.0 - z) * (1.0 - n * n)
            d_z = d * (1.0 - z) * z * (previous - n)
            d_r = d_n * r * (1.0 - r) * recalled
            store(d_from_input, row, u, d_r)
            store(d_from_input, row, H + u, d_z)
            store(d_from_input, row, 2 * H + u, d_n)
            store(d_from_state, row, u, d_r)
            store(d_from_state, row, H + u, d_z)
            store(d_from_state, row, 2 * H + u, d_n * r)
            store(d_h, row, u, d * z)


@subroutine
def lstm_step(
    from_input: np.ndarray, from_state: np.ndarray, h: np.ndarray, c: np.ndarray, tape: np.ndarray
) -> None:
    H = h.shape[1]  # tape: previous h, i, f, g, o, previous c, tanh(c)
    _first_two_gates(from_input, from_state, tape, H)
    for row in range(len(tape)):
        for u in range(0, H, LANES):
            g = _tanh(load(from_input, row, 2 * H + u) + load(from_state, row, 2 * H + u))
            previous = load(c, row, u)
            store(c, row, u, load(tape, row, 2 * H + u) * previous + load(tape, row, H + u) * g)
            store(tape, row, 3 * H + u, g)
            store(tape, row, 5 * H + u, previous)
    for row in range(len(tape)):
        for u in range(0, H, LANES):
            o = _sigmoid(load(from_input, row, 3 * H + u) + load(from_state, row, 3 * H + u))
            squashed = _tanh(load(c, row, u))
            store(tape, row, u, load(h, row, u))
            store(tape, row, 4 * H + u, o)
            store(tape, row, 6 * H + u, squashed)
            store(h, row, u, o * squashed)


@subroutine
def lstm_derivative(tape: np.ndarray, d_h: np.ndarray, d_c: np.ndarray, d_gates: np.ndarray) -> None:
    H = d_h.shape[1]
    for row in range(len(tape)):
        for u in range(0, H, LANES):
            i, f = load(tape, row, H + u), load(tape, row, 2 * H + u)
            g, o = load(tape, row, 3 * H + u), load(tape, row, 4 * H + u)
            previous, squashed = load(tape, row, 5 * H + u), load(tape, row, 6 * H + u)
            d = load(d_h, row, u)
            d_cell = load(d_c, row, u) + d * o * (1.0 - squashed * squashed)
            store(d_gates, row, u, d_cell * g * i * (1.0 - i))
            store(d_gates, row, H + u, d_cell * previous * f * (1.0 - f))
            store(d_gates, row, 2 * H + u, d_cell * i * (1.0 - g * g))
            store(d_gates, row, 3 * H + u, d * squashed * o * (1.0 - o))
            store(d_c, row, u, d_cell * f)
            store(d_h, row, u, 0.0)


@subroutine
def rnn_step(
    relu: bool, from_input: np.ndarray, from_state: np.ndarray, h: np.ndarray, tape: np.ndarray
) -> None:
    H = h.shape[1]  # tape: previous h, h
    for row in range(len(tape)):
        for u in range(0, H, LANES):
            total = load(from_input, row, u) + load(from_state, row, u)
            new = where_greater(0.0, total, 0.0, total) if relu else _tanh(total)
            store(tape, row, u, load(h, row, u))
            store(tape, row, H + u, new)
            store(h, row, u, new)


@subroutine
def rnn_derivative(relu: bool, tape: np.ndarray, d_h: np.ndarray, d_gates: np.ndarray) -> None:
    H = d_h.shape[1]
    for row in range(len(tape)):
        for u in range(0, H, LANES):
            new, d = load(tape, row, H + u), load(d_h, row, u)
            store(d_gates, row, u, where_greater(new, 0.0, d, 0.0) if relu else d * (1.0 - new * new))
            store(d_h, row, u, 0.0)
