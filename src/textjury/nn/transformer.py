"""One transformer block, and a stack of them. Only the mask separates an encoder from a decoder.

Axes: B texts, T new tokens, S tokens that can be attended to, H heads, D a head's width.
"""

import contextlib
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import gelu, scaled_dot_product_attention

from textjury.errors import InputError
from textjury.nn.precision import mixed_precision

_ROTARY_BASE = 10_000
_FOCUS = 2.0  # what each fast pair of features adds at first to the score of a head's own neighbour


@dataclass
class Cache:
    """The keys and values of the tokens read so far, so that a decoder reads each token once."""

    length: int = 0
    held: dict[torch.nn.Module, Tensor] = field(default_factory=dict)  # block -> (2, B, H, room, D)

    def extend(self, block: torch.nn.Module, keys_and_values: Tensor) -> Tensor:
        stop, held = self.length + keys_and_values.shape[3], self.held.get(block)
        if held is None or held.shape[3] < stop:
            larger = keys_and_values.new_empty(*keys_and_values.shape[:3], 2 * stop, keys_and_values.shape[4])
            if held is not None:
                larger[:, :, :, : self.length] = held[:, :, :, : self.length]
            held = self.held[block] = larger
        held[:, :, :, self.length : stop] = keys_and_values
        return held[:, :, :, :stop]


class Block(torch.nn.Module):
    """Attention, then a feed-forward layer. Each reads a normalised copy of x and adds to it."""

    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        if width % (2 * heads):
            raise InputError(
                f"A transformer's width must be a multiple of twice its heads, and {width} is not a "
                f"multiple of {2 * heads}. Change either."
            )
        self.heads = heads
        self.before_attention, self.before_feed = torch.nn.LayerNorm(width), torch.nn.LayerNorm(width)
        self.project, self.merge = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)
        self.widen, self.narrow = torch.nn.Linear(width, 4 * width), torch.nn.Linear(4 * width, width)
        self.dropout = SharedDropout(dropout)
        self._init_local_attention(width // heads)

    def _init_local_attention(self, head_width: int) -> None:
        """Start the heads at the tokens 1 before, 1 after, 2 before and so on, by the biases alone.

        From uniform attention, a small masked model takes many epochs to find that near tokens matter.
        """
        queries, keys, _ = self.project.bias.data.zero_().view(3, self.heads, head_width)
        queries[:, : max(head_width // 8, 1)] = (_FOCUS * head_width**0.5) ** 0.5
        distances = torch.tensor([(head // 2 + 1) * (-1) ** head for head in range(self.heads)])
        keys.copy_(_rotate(queries, _rotations(distances, head_width)))

    def forward(
        self, x: Tensor, rotations: Tensor, mask: Tensor | None, cache: Cache | None = None
    ) -> Tensor:
        """x is (B, T, width). `mask` broadcasts to (B, H, T, S), and is true where a token may look."""
        projected = self.project(self.before_attention(x)).unflatten(2, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)  # each (B, H, T, D)
        queries, keys = _rotate(queries, rotations), _rotate(keys, rotations)
        if cache is not None:
            keys, values = cache.extend(self, torch.stack([keys, values]))
        attended = scaled_dot_product_attention(queries, keys, values, mask)  # (B, H, T, D)
        x = x + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.narrow(gelu(self.widen(self.before_feed(x)))))


def heads_for(width: int, most: int) -> int:
    """The most heads that can each have an even share of the width."""
    return next((heads for heads in range(most, 1, -1) if width % (2 * heads) == 0), 1)


class SharedDropout(torch.nn.Dropout):
    """One mask for all the steps of a text. On a CPU, a mask a step costs as much as a small layer."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        return input * super().forward(input.new_ones(len(input), 1, input.shape[2]))


def _rotations(positions: Tensor, head_width: int) -> Tensor:
    """(T,) -> (2, T, D). Features i and i + D / 2 are a pair, and the first pair turns fastest."""
    frequencies = _ROTARY_BASE ** -(torch.arange(0, head_width, 2, device=positions.device) / head_width)
    angles = positions[:, None] * torch.cat([-frequencies, frequencies])
    return torch.stack([angles.cos(), angles.sin()])


def _rotate(x: Tensor, rotations: Tensor) -> Tensor:
    """Rotary positions: with each pair of features turned, a query times a key depends on distance."""
    cosines, signed_sines = rotations.to(x.dtype)  # each (T, D)
    return torch.addcmul(x * cosines, torch.cat(x.chunk(2, dim=-1)[::-1], dim=-1), signed_sines)


class Transformer(torch.nn.Module):
    """Vectors (B, T, width) -> the same shape. In a `causal` one, no token sees a later one."""

    def __init__(
        self, width: int, heads: int, layers: int, dropout: float = 0.0, causal: bool = False
    ) -> None:
        super().__init__()
        self.causal, self.head_width = causal, width // heads
        self.blocks = torch.nn.ModuleList(Block(width, heads, dropout) for _ in range(layers))
        self.after = torch.nn.LayerNorm(width)

    def forward(self, x: Tensor, real: Tensor | None = None, cache: Cache | None = None) -> Tensor:
        """`real` (B, S) is false at padding, which follows the text. x continues what `cache` has read."""
        if cache is not None and not self.causal:
            raise ValueError("An encoder cannot use a cache: each new token changes the earlier ones.")
        seen = 0 if cache is None else cache.length
        positions = torch.arange(seen + x.shape[1], device=x.device)  # (S,)
        rotations = _rotations(positions[seen:], self.head_width)
        mask = None if real is None else real[:, None, None]
        if self.causal:
            earlier = positions <= positions[seen:, None]  # (T, S)
            mask = earlier if mask is None else mask & earlier
        # Predictions stay in float32, so that they depend on neither the batch nor the device.
        with mixed_precision(x.device) if self.training else contextlib.nullcontext():
            for block in self.blocks:
                x = block(x, rotations, mask, cache)
        if cache is not None:
            cache.length += x.shape[1]
        return self.after(x)
