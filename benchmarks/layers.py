"""`textjury.nn`'s recurrent layers beside tuned PyTorch's, on a sample of shapes.

python benchmarks/layers.py [--seed N] [--shapes N] [--only WORD ...], as in `--only LSTM 2t`.
"""

import argparse
import itertools

from harness import TUNED_ALLOCATOR, fastest, heading, in_process, ratio

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
MOST_PRODUCTS, MOST_STATES = 4e9, 2e7  # multiply-adds and units of a forward pass; a longer shape is cut
SHAPES_A_PROCESS = 16  # the contenders take turns, so that a slow minute slows both
CORNERS = [
    (cell, units, units, batch, steps, 1, False, threads)
    for cell in GATES
    for units, batch, steps, threads in (
        (16, 1, 10, 1),
        (16, 1, 2000, 2),
        (16, 512, 10, 2),
        (16, 512, 2000, 1),
        (512, 1, 10, 2),
        (512, 1, 2000, 1),
        (512, 512, 10, 2),
    )
]
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def sample(count, seed):
    """A Latin hypercube, even in the logarithm of each size. Half of the widths are powers of two."""
    from scipy.stats import qmc

    shapes = []
    for point in qmc.LatinHypercube(9, rng=seed).random(count).tolist():
        cell = list(GATES)[int(3 * point[0])]
        exponents = 4 + 5 * point[1], 4 + 5 * min(max(point[1] + 0.8 * (point[2] - 0.5), 0), 1)
        units, inputs = (round(2 ** (round(power) if point[3] < 0.5 else power)) for power in exponents)
        batch, steps = round(512 ** point[4]), round(10 * 200 ** point[5])
        layers, bidirectional, threads = (
            1 + (point[6] > 0.6) + (point[6] > 0.9),
            point[7] > 0.6,
            point[8] > 0.5,
        )
        states = batch * units * layers * (1 + bidirectional)
        steps = min(steps, MOST_STATES / states, MOST_PRODUCTS / (states * GATES[cell] * (units + inputs)))
        shapes.append((cell, inputs, units, batch, max(10, int(steps)), layers, bidirectional, 1 + threads))
    return shapes


def describe(shape):
    cell, inputs, units, batch, steps, layers, bidirectional, threads = shape
    return f"{cell} {inputs}>{units} b{batch} T{steps} x{layers}{' bi' * bidirectional} {threads}t"


def measure(ours, shapes):
    """For each shape, the seconds of inference, and of a forward and a backward pass."""
    import torch

    import textjury.nn

    torch.set_flush_denormal(True)

    def both(cell, inputs, units, batch, steps, layers, bidirectional, threads):
        torch.set_num_threads(threads)
        layer = getattr(textjury.nn if ours else torch.nn, cell)(
            inputs, units, layers, bidirectional=bidirectional
        )
        x = torch.randn(steps, batch, inputs, requires_grad=True)
        pull = torch.randn(steps, batch, units * (1 + bidirectional))

        def train():
            x.grad = None
            layer.zero_grad()
            layer(x)[0].backward(pull)

        with torch.inference_mode():
            inference = fastest(lambda: layer(x), seconds=0.1)
        return inference, fastest(train, seconds=0.1)

    return [both(*shape) for shape in shapes]


def compare(title, shapes, env):
    heading(title)
    print(f"{'inputs>units, batch, steps, layers, threads':<46}{'inference, ms':>30}{'and backward':>30}")
    results = {"inference": [], "training": []}
    for some in itertools.batched(shapes, SHAPES_A_PROCESS, strict=False):
        times = (
            in_process(measure, True, some, env=env),
            in_process(measure, False, some, env=env | TUNED_ALLOCATOR),
        )
        for shape, mine, theirs in zip(some, *times, strict=True):
            pairs = list(zip(mine, theirs, strict=True))
            for rows, (ours, peer) in zip(results.values(), pairs, strict=True):
                rows.append((peer / ours, describe(shape), 1e3 * ours, 1e3 * peer))
            cells = "".join(
                f"{1e3 * ours:>11.3f}{1e3 * peer:>11.3f}{peer / ours:>7.2f}x" for ours, peer in pairs
            )
            print(f"{describe(shape):<46}{cells}", flush=True)
    for work, rows in results.items():
        rows.sort()
        print(f"\n{work.capitalize()}: the worst shape and the median")
        for _, name, ours, peer in (rows[0], rows[len(rows) // 2]):
            ratio(f"{work}: {name}", ours, peer, at_least=1, unit="ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=43, help="how many to draw, beside the corners")
    parser.add_argument("--only", nargs="+", default=[], help="words that a shape's name must all hold")
    options = parser.parse_args()
    shapes = CORNERS + sample(options.shapes, options.seed)
    shapes = [shape for shape in shapes if set(options.only) <= set(describe(shape).split())]
    if not shapes:
        parser.error("no shape's name holds all those words")
    compare("Recurrent layers, beside tuned PyTorch", shapes, {})
    if in_process(has_avx512):
        compare("The same, with both restricted to AVX2", shapes, AVX2)


def has_avx512():
    from textjury.kernels.simd import REGISTERS

    return REGISTERS == 32


if __name__ == "__main__":
    main()
