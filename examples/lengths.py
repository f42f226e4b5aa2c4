"""Time against sequence length: recurrence takes a step a token, and attention compares every pair."""

import timeit

import numpy as np
import torch
from common import arguments, panels, save, show

from textjury.nn import GRU, LSTM

HEADS, SHORTEST = 4, 16
options = arguments(__doc__, longest=4096, width=64, batch=8, repeats=3)
if options.longest < 4 * SHORTEST:
    raise SystemExit(f"A slope needs three lengths: give --longest {4 * SHORTEST} or more.")
lengths = 2 ** np.arange(SHORTEST.bit_length() - 1, options.longest.bit_length())
width = options.width


class SelfAttention(torch.nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, need_weights=False)  # without the weights, the fast kernel runs


# PyTorch's own GRU is here to tell the shape of the cost from the speed of one implementation.
layers = {
    "textjury GRU": GRU(width, width, batch_first=True),
    "textjury LSTM": LSTM(width, width, batch_first=True),
    "PyTorch GRU": torch.nn.GRU(width, width, batch_first=True),
    "Attention": SelfAttention(width, HEADS, batch_first=True),
}


def milliseconds(layer, length):
    """The fastest pass forward and back. One extra pass warms the caches and compiles the kernels."""
    x = torch.randn(options.batch, length, width, requires_grad=True)
    return 1000 * min(
        timeit.repeat(lambda: layer(x)[0].sum().backward(), number=1, repeat=1 + options.repeats)
    )


def power(times):
    """If time is length to some power, that is its slope on log-log axes. Overheads hide it at first."""
    return np.polyfit(np.log(lengths[-3:]), np.log(times[-3:]), 1)[0]


def slower_from(times, others):
    """The length from which `times` stays above `others`, or None."""
    return next((length for at, length in enumerate(lengths) if (times[at:] > others[at:]).all()), None)


times = {
    name: np.array([milliseconds(layer, length) for length in lengths]) for name, layer in layers.items()
}
show(
    f"Milliseconds forward and back, for {options.batch} sequences of width {width} "
    f"on {torch.get_num_threads()} threads",
    ["Length", *times],
    [
        *((length, *(f"{each[at]:.2f}" for each in times.values())) for at, length in enumerate(lengths)),
        ("Power of length", *(f"{power(each):.2f}" for each in times.values())),
    ],
)
*recurrent, attention = times
for name in recurrent:
    length = slower_from(times[attention], times[name])
    print(
        f"Attention is slower than the {name} from a length of {length:,}."
        if length
        else f"Attention is still no slower than the {name} at a length of {lengths[-1]:,}."
    )

figure, axes = panels()
for name, each in times.items():
    axes.loglog(lengths, each, ".-", label=f"{name}: power {power(each):.1f}")
axes.set(xlabel="Sequence length", ylabel="Milliseconds, forward and back")
axes.legend()
save(figure, options.plots, "lengths")
