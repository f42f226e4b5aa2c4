import timeit

import numpy as np
import pytest


def test_the_gated_unit_remembers_and_the_plain_one_forgets(example):
    found = example("memory")
    assert (f"{found.plain[15]:.1e}", f"{found.gated[15]:.2f}") == ("5.3e-05", "0.73")
    assert found.gated[16] < -0.9  # it can still be overwritten
    assert "a silent step keeps 98.2%" in found.printed


def test_gradients_vanish_unless_a_gate_keeps_them(example):
    found = example("vanishing")
    for figure in ("8.88e-16", "7.89e-31", "3.05e-151"):
        assert figure in found.printed
    assert found.last_above_zero == {"float64": 1074, "float32": 149}

    kept = found.kept
    assert kept["RNN"] < 0.5 < min(kept["LSTM"], kept["GRU"]) <= max(kept["LSTM"], kept["GRU"]) < 0.7
    assert min(kept["LSTM, gate bias +4"], kept["GRU, gate bias +4"]) > 0.95
    for name, size in found.sizes.items():
        assert size.all()
        held = size > 1e-30  # the float32 kernels agree for as long as float32 can hold the answer
        np.testing.assert_allclose(found.sizes32[name][held], size[held], rtol=1e-2)
    assert found.sizes32["RNN"][-1] == 0


def test_clipping_rescues_training(example):
    found = example("exploding", seeds=3, updates=300)
    assert found.cliff[2.0] > 1e9 * found.cliff[1.0]
    assert found.learned["clipped"] >= 2 > found.learned["unclipped"]
    assert found.largest["unclipped"].max() > 3 * found.largest["clipped"].max()
    np.testing.assert_array_equal(found.runs["clipped"][:, 0], found.runs["unclipped"][:, 0])


def test_powers_and_crossings_are_read_from_the_times(example, monkeypatch):
    """The layers run, but the clock is made up: attention overtakes the GRU, and never PyTorch's GRU."""
    lengths = np.array([16, 32, 64, 128])
    seconds = iter(np.concatenate([50 * lengths, 100 * lengths, 500 * lengths, lengths**2]) / 1000)

    def clock(work, **_):
        work()
        return [next(seconds)]

    monkeypatch.setattr(timeit, "repeat", clock)
    found = example("lengths", longest=128, width=8, batch=2)
    assert [found.power(times) for times in found.times.values()] == pytest.approx([1, 1, 1, 2])
    assert "slower than the textjury GRU from a length of 64." in found.printed
    assert "slower than the textjury LSTM from a length of 128." in found.printed
    assert "still no slower than the PyTorch GRU at a length of 128." in found.printed
    assert all(weights.grad.any() for layer in found.layers.values() for weights in layer.parameters())
