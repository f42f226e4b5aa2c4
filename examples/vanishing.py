"""The vanishing gradient: in a chain of one weight, then measured in real RNN, LSTM and GRU layers."""

import copy

import numpy as np
import torch
from common import arguments, panels, save, show

from textjury.nn import GRU, LSTM, RNN

UNITS, SEQUENCES, FARTHEST = 32, 32, 300
options = arguments(__doc__, seed=0)
torch.manual_seed(options.seed)

# 1. If each step multiplies the state by 0.5, the chain rule multiplies the gradient by 0.5 too.
# In time the product is too small for a float. Entry T is the gradient through T steps.
chain = {kind: np.cumprod([1] + [0.5] * 1200, dtype=kind) for kind in ("float64", "float32")}
show(
    "The gradient through T steps at weight 0.5",
    ["T", *chain],
    [(T, *(f"{values[T]:.2e}" for values in chain.values())) for T in (10, 50, 100, 500, 1074, 1075)],
)
last_above_zero = {kind: np.flatnonzero(values)[-1] for kind, values in chain.items()}
for kind, last in last_above_zero.items():
    print(f"In {kind} it is zero only past {last:,} steps.")


# 2. In a real layer, ask how much the last state changes with the input at each earlier step.
def gradient_sizes(layer, inputs):
    """The gradient's norm at distances 0, 1, 2... from the end, as a share of that at distance 0."""
    inputs = inputs.clone().requires_grad_()  # (steps, sequences, features)
    states, _ = copy.deepcopy(layer).to(inputs.dtype)(inputs)
    states[-1].sum().backward()
    # A norm squares its entries, which in float32 would underflow long before they do.
    sizes = inputs.grad.double().norm(dim=(1, 2)).flip(0)
    return (sizes / sizes[0]).numpy()


def keeping(layer):
    """Add 4 to the bias of the gate that keeps the state: the second gate in both the LSTM and the GRU."""
    layer = copy.deepcopy(layer)
    with torch.no_grad():
        layer.bias_ih_l0[UNITS : 2 * UNITS] += 4
    return layer


layers = {kind.__name__: kind(UNITS, UNITS) for kind in (RNN, LSTM, GRU)}  # untrained, as PyTorch starts them
layers |= {f"{name}, gate bias +4": keeping(layers[name]) for name in ("LSTM", "GRU")}
inputs = torch.randn(FARTHEST + 1, SEQUENCES, UNITS)

# Measure in float64. Training uses float32, whose kernels flush anything under 1.2e-38 to zero.
sizes = {name: gradient_sizes(layer, inputs.double()) for name, layer in layers.items()}
sizes32 = {name: gradient_sizes(layer, inputs) for name, layer in layers.items()}
kept = {name: (size[100] / size[50]) ** (1 / 50) for name, size in sizes.items()}
distances = (10, 50, 100, FARTHEST)
show(
    "The gradient's size by distance, as a share of that at the last step",
    ["Layer", *map(str, distances), "Kept a step", "Zero in float32"],
    [
        (
            name,
            *(f"{sizes[name][distance]:.1e}" for distance in distances),
            f"{kept[name]:.2f}",
            "never" if sizes32[name].all() else f"from {sizes32[name].argmin()}",
        )
        for name in layers
    ],
)
for name in ("LSTM", "GRU"):
    print(
        f"The {name} keeps {kept[name]:.0%} of its gradient a step as it starts, against the RNN's "
        f"{kept['RNN']:.0%}, and {kept[f'{name}, gate bias +4']:.0%} with its gate set to keep."
    )

figure, axes = panels()
for name, size in sizes.items():
    (line,) = axes.semilogy(size, label=name)
    if not sizes32[name].all():
        axes.plot(sizes32[name].argmin(), size[sizes32[name].argmin()], "x", color=line.get_color())
axes.plot([], [], "kx", label="float32 reaches zero")
axes.set(xlabel="Steps before the end", ylabel="Relative size of the gradient")
axes.legend()
save(figure, options.plots, "vanishing")
