"""Torch modules. `GRU`, `LSTM` and `RNN` replace `torch.nn`'s, and run fused kernels on a CPU."""

from textjury.extras import require

require("torch", "torch")

from textjury.nn.recurrent import GRU, LSTM, RNN  # noqa: E402

__all__ = ["GRU", "LSTM", "RNN"]
