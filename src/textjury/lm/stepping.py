"""A recurrent model run a token at a time on the kernels, where torch's calls would outweigh the work."""

import numpy as np
import torch
from torch import Tensor

from textjury.kernels import cells
from textjury.kernels.cells import gru_step, lstm_step, rnn_step
from textjury.kernels.inference import PackedLinear
from textjury.kernels.jit import kernel
from textjury.kernels.matmul import ADD_BIAS, LAST_PANEL_FIRST, multiply, pack
from textjury.kernels.memory import whole_vectors, zeros
from textjury.kernels.workers import SERIAL, Workers
from textjury.nn import GRU, LSTM, RNN

_GRU, _LSTM = cells.GRU, cells.LSTM


class Stepper:
    """Incremental decoding of one text, whose hidden state it holds."""

    def __init__(self, vectors: Tensor, layers: GRU | LSTM | RNN, output: torch.nn.Linear) -> None:
        self.cell, self.turn = cells.CODES[layers.mode], 0
        gates, units = cells.GATES[self.cell], whole_vectors(layers.hidden_size)
        self.vectors = vectors.numpy(force=True)[:, None]  # (ids, 1, embedding)
        self.layers = []
        for weights in layers.all_weights:
            w_input, w_state, b_input, b_state = (tensor.numpy(force=True) for tensor in weights)
            self.layers.append((
                pack(w_input, b_input, gates),
                pack(w_state, b_state, gates),
                zeros(2, gates * units),
                zeros(1, cells.TAPE_FIELDS[self.cell] * units),
                zeros(1, units),
                zeros(1, units),
            ))  # fmt: skip
        self.output = PackedLinear(output.weight.numpy(force=True), output.bias.numpy(force=True))

    def step(self, ids: list[int]) -> np.ndarray:
        for token in ids:
            x, self.turn = self.vectors[token], 1 - self.turn
            for layer in self.layers:
                _step(SERIAL, self.cell, self.turn, x, *layer)
                x = layer[-1]
        return self.output(x)[0]


@kernel
def _step(
    workers: Workers,
    cell: int,
    turn: int,
    x: np.ndarray,
    w_input: np.ndarray,
    w_state: np.ndarray,
    work: np.ndarray,
    tape: np.ndarray,
    c: np.ndarray,
    h: np.ndarray,
) -> None:
    from_input, from_state, how = work[:1], work[1:], ADD_BIAS | turn * LAST_PANEL_FIRST
    multiply(np.int64(0), workers, x, w_input, from_input, len(x), x.shape[1], how, x[:0])
    multiply(np.int64(0), workers, h, w_state, from_state, len(h), h.shape[1], how, x[:0])
    if cell == _GRU:
        gru_step(from_input, from_state, h, tape)
    elif cell == _LSTM:
        lstm_step(from_input, from_state, h, c, tape)
    else:
        rnn_step(False, from_input, from_state, h, tape)
