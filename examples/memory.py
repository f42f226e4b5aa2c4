"""Why gates remember: one plain unit and one gated unit read the same input."""

import numpy as np
from common import arguments, panels, save, show
from scipy.special import expit as sigmoid

options = arguments(__doc__)

# Something happens at step 1, then nothing, then its opposite at step 16.
steps = np.arange(1, 31)
inputs = 1.0 * (steps == 1) - 1.0 * (steps == 16)


def plain_unit(x, h):
    """Rewrites its state at every step, whether or not the input says anything."""
    return np.tanh(2 * x + 0.5 * h)


def gate(x):
    """The share of the old state to keep: nearly all on silence, nearly none on news."""
    return sigmoid(4 - 8 * abs(x))


def gated_unit(x, h):
    z = gate(x)
    return z * h + (1 - z) * np.tanh(2 * x)


def states(unit):
    h = 0.0
    return {step: (h := unit(x, h)) for step, x in zip(steps, inputs, strict=True)}


plain, gated = states(plain_unit), states(gated_unit)
show(
    "Each unit's state",
    ["Step", "Input", "Plain", "Gate", "Gated"],
    [
        (step, f"{x:g}", f"{plain[step]:.2g}", f"{gate(x):.3f}", f"{gated[step]:.2g}")
        for step, x in zip(steps, inputs, strict=True)
        if step in (1, 2, 5, 10, 15, 16, 30)
    ],
)
for name, state in (("plain", plain), ("gated", gated)):
    print(
        f"At step 15 the {name} unit holds {state[15] / state[1]:.3%} of what it stored, "
        f"and a silent step keeps {state[15] / state[14]:.1%}."
    )

figure, axes = panels()
axes.bar(steps, inputs, color="0.85", label="input")
axes.plot(steps, list(plain.values()), ".-", label="plain unit")
axes.plot(steps, list(gated.values()), ".-", label="gated unit")
axes.set(xlabel="Step", ylabel="State")
axes.legend()
save(figure, options.plots, "memory")
