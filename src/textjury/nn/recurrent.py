"""Drop-in replacements for torch.nn's recurrent layers, with `lengths=`."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from textjury.kernels.scan import Layout
from textjury.nn.autograd import CellWeights, can_scan, scan

type Lengths = Tensor | np.ndarray | Sequence[int]


class _Fused(torch.nn.RNNBase):
    def forward(
        self, input: Tensor | PackedSequence, hx: Any = None, *, lengths: Lengths | None = None
    ) -> Any:
        """As torch.nn's. `lengths` gives each sequence's real steps, which come before its padding.

        Outputs past a sequence's length are zero, and its final state is that of its last real step.
        """
        packed = isinstance(input, PackedSequence)
        data = input.data if isinstance(input, PackedSequence) else input
        if lengths is not None and packed:
            raise ValueError("A PackedSequence knows its lengths: pass it without lengths=.")
        if data.dim() not in (2, 3):
            raise ValueError(f"{self.mode}: Expected input to be 2D or 3D, got {data.dim()}D instead")
        known: Any = self._parameters  # much quicker than getattr, which a reparametrised weight needs
        weights = [known[name] if name in known else getattr(self, name) for name in self._flat_weights_names]
        if weights[0] is not self._flat_weights[0]:  # torch's checks look at this one
            self._update_flat_weights()
        given = () if hx is None else tuple(hx) if self.mode == "LSTM" else (hx,)
        fused = not self.proj_size and can_scan(data, *given, *weights)
        if not fused and lengths is None:
            return super().forward(input, hx)

        if isinstance(input, PackedSequence):
            self._check(data, given, input.batch_sizes)
            rows, states = self._run_layers(weights, data, _packed_layout(input), given)
            return PackedSequence(rows, *input[1:]), self._as_hx(states)

        batch_axis, unbatched = 0 if self.batch_first else 1, data.dim() == 2
        if unbatched:
            data, given = data.unsqueeze(batch_axis), tuple(state.unsqueeze(1) for state in given)
        self._check(data, given, None)
        shape = data.shape
        batch, steps = shape[batch_axis], shape[1 - batch_axis]
        if steps == 0:
            raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
        counts = None if lengths is None else _checked_lengths(lengths, batch, steps)
        if fused:
            layout = _padded_layout(counts, batch, steps, self.batch_first)
            output, states = self._run_layers(weights, data, layout, given)
        else:
            output, states = self._run_torch(data, torch.from_numpy(counts), given)
        if unbatched:
            output, states = output.squeeze(batch_axis), [state.squeeze(1) for state in states]
        return output, self._as_hx(states)

    def _as_hx(self, states: Sequence[Tensor]) -> Any:
        return tuple(states) if self.mode == "LSTM" else states[0]

    def _check(self, data: Tensor, given: Sequence[Tensor], batch_sizes: Tensor | None) -> None:
        if given:
            self.check_forward_args(data, self._as_hx(given), batch_sizes)
        else:
            self.check_input(data, batch_sizes)

    def _run_layers(
        self, flat: list[Any], rows: Tensor, layout: Layout, given: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        directions, each = 1 + self.bidirectional, 4 if self.bias else 2
        weights = [CellWeights(*tensors) for tensors in batched(flat, each, strict=True)]
        finals = []
        for first in range(0, len(weights), directions):
            if first and self.dropout:
                rows = dropout(rows, self.dropout, self.training)
            states = [state[first : first + directions] for state in given]
            rows, *final = scan(self.mode, weights[first : first + directions], rows, layout, *states)
            finals.append(final if self.mode == "LSTM" else final[:1])
        return rows, finals[0] if len(finals) == 1 else [
            torch.cat(state) for state in zip(*finals, strict=True)
        ]

    def _run_torch(
        self, data: Tensor, lengths: Tensor, given: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """PyTorch cannot pack an empty sequence, so those take one step of zeros that is then undone."""
        steps, shape = data.shape[1 if self.batch_first else 0], self.get_expected_hidden_size(data, None)
        shapes = [shape, (*shape[:2], self.hidden_size)] if self.mode == "LSTM" else [shape]
        states = given or [data.new_zeros(shape) for shape in shapes]
        real = (lengths > 0).to(data.device)[:, None]  # (batch, 1)
        real_rows = real[:, None] if self.batch_first else real
        packed = pack_padded_sequence(
            torch.where(real_rows, data, 0), lengths.clamp(min=1), self.batch_first, enforce_sorted=False
        )
        output, hx = super().forward(packed, self._as_hx(states))
        output, _ = pad_packed_sequence(output, self.batch_first, total_length=steps)
        finals = hx if self.mode == "LSTM" else (hx,)
        kept = [torch.where(real, final, state) for final, state in zip(finals, states, strict=True)]
        return torch.where(real_rows, output, 0), kept


def _checked_lengths(lengths: Lengths, batch: int, steps: int) -> np.ndarray:
    counts = np.atleast_1d(lengths.tolist() if isinstance(lengths, Tensor) else lengths)
    if counts.shape != (batch,) or (batch and counts.dtype.kind not in "iu"):
        raise ValueError(
            f"lengths must be {batch} whole numbers, not {counts.dtype} of shape {counts.shape}."
        )
    if ((counts < 0) | (counts > steps)).any():
        raise ValueError(f"lengths must lie between 0 and the input's {steps} steps.")
    return counts.astype(np.int64)


def _padded_layout(lengths: np.ndarray | None, batch: int, steps: int, batch_first: bool) -> Layout:
    rows = np.arange(batch * steps)
    if not batch_first:
        rows = rows.reshape(steps, batch).T.ravel()
    if lengths is None:
        return Layout(np.arange(0, len(rows) + 1, steps), rows, rows, len(rows))
    rows = rows[(np.arange(steps) < lengths[:, None]).ravel()]
    return Layout(np.append(0, lengths.cumsum()), rows, rows, batch * steps)


def _packed_layout(packed: PackedSequence) -> Layout:
    sizes = np.array(packed.batch_sizes.tolist())  # under torch.func, .numpy() fails
    if sizes.sum() != len(packed.data) or (np.diff(sizes) > 0).any():
        raise ValueError("The PackedSequence's batch_sizes do not describe its data.")
    rank = (
        np.arange(sizes[0]) if packed.unsorted_indices is None else np.array(packed.unsorted_indices.tolist())
    )
    lengths = np.searchsorted(-sizes, -rank)
    offsets = np.append(0, lengths.cumsum())
    time = np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)
    rows = (sizes.cumsum() - sizes)[time] + rank.repeat(lengths)
    return Layout(offsets, rows, rows, len(rows))


class RNN(_Fused, torch.nn.RNN):
    """torch.nn.RNN, on fused kernels for float32 on a CPU."""


class GRU(_Fused, torch.nn.GRU):
    """torch.nn.GRU, on fused kernels for float32 on a CPU."""


class LSTM(_Fused, torch.nn.LSTM):
    """torch.nn.LSTM, on fused kernels for float32 on a CPU."""
