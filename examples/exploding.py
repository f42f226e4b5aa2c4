"""An exploding gradient: where it comes from, and the same training with and without clipping."""

import math

import numpy as np
import torch
from common import arguments, panels, save, show

from textjury.nn import RNN

UNITS, LENGTH, BATCH = 32, 40, 48
options = arguments(__doc__, updates=500, seeds=5, rate=0.02, clip=1.0)


class Summer(torch.nn.Module):
    """A ReLU RNN that is to add up its inputs. Each step stretches its state by at most `gain`."""

    def __init__(self, seed, gain=1.0):
        super().__init__()
        torch.manual_seed(seed)  # also decides the batches that follow
        self.layer, self.head = RNN(1, UNITS, nonlinearity="relu"), torch.nn.Linear(UNITS, 1)
        torch.nn.init.orthogonal_(self.layer.weight_hh_l0, gain)

    def learn(self, clip):
        """Take a new batch's gradient, cut to a norm of `clip`. Gives the loss and the uncut norm."""
        inputs = torch.randn(LENGTH, BATCH, 1)
        total = inputs.sum(0) / math.sqrt(LENGTH)  # its variance is 1, so answering 0 has a loss of 1
        states, _ = self.layer(inputs)
        loss = (self.head(states[-1]) - total).square().mean()
        self.zero_grad()
        loss.backward()
        return loss.item(), torch.nn.utils.clip_grad_norm_(self.parameters(), clip).item()


# 1. Whatever a step does to the gradient happens 40 times, so slightly larger weights are a cliff.
cliff = {gain: Summer(0, gain).learn(math.inf)[1] for gain in (0.5, 1.0, 1.25, 1.5, 1.75, 2.0)}
show(
    f"The gradient's norm through {LENGTH} steps, by the size of the recurrent weights",
    ["Gain", *map(str, cliff)],
    [("Norm", *(f"{norm:.2g}" for norm in cliff.values()))],
)


# 2. Remembering needs weights at the cliff's edge, so training walks along it. This is plain gradient
# descent, where a gradient 100 times as large is a step 100 times as long. Adam would soften that.
def descend(seed, clip):
    """(updates, 2): the loss and the gradient's norm at each update."""
    network, record = Summer(seed), []
    for _ in range(options.updates):
        record.append(network.learn(clip))
        with torch.no_grad():
            for weights in network.parameters():
                weights -= options.rate * weights.grad
    return np.array(record)


runs = {  # (seeds, updates, 2); both start from the same weights and see the same batches
    name: np.array([descend(seed, clip) for seed in range(options.seeds)])
    for name, clip in (("unclipped", math.inf), ("clipped", options.clip))
}
final = {name: run[:, -50:, 0].mean(1) for name, run in runs.items()}
largest = {name: np.nanmax(run[..., 1], axis=1) for name, run in runs.items()}
show(
    "The mean loss of the last 50 updates, and the largest gradient met",
    ["Seed", *(f"{what}, {name}" for name in runs for what in ("Loss", "Gradient"))],
    [
        (seed, *(f"{values[name][seed]:.3g}" for name in runs for values in (final, largest)))
        for seed in range(options.seeds)
    ],
)
learned = {name: int((losses < 0.5).sum()) for name, losses in final.items()}
for name, count in learned.items():
    print(
        f"{name.capitalize()}, {count} of {options.seeds} runs halve the loss of answering 0, "
        f"and {np.isnan(final[name]).sum()} end in NaN."
    )

# Plot the seed with the largest finite gradient.
seed = np.nan_to_num(largest["unclipped"], posinf=0).argmax()
figure, (left, right) = panels(2)
for name, run in runs.items():
    left.semilogy(run[seed, :, 1], label=name, linewidth=0.8)
    right.semilogy(run[seed, :, 0], label=name, linewidth=0.8)
left.axhline(options.clip, color="k", linestyle=":", label="the limit")
left.set(xlabel="Update", ylabel="The gradient's norm, before clipping")
right.set(xlabel="Update", ylabel="Loss")
left.legend()
figure.suptitle(f"Seed {seed}")
save(figure, options.plots, "exploding")
