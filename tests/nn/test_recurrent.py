"""The fused layers against torch.nn's own, run in float64 one sequence at a time."""

import copy
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, functional
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import textjury.nn

CELLS = [("GRU", {}), ("LSTM", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]
every_cell = pytest.mark.parametrize(("name", "options"), CELLS)
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def layers(name, *sizes, **options):
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*sizes, **options)
    ours = getattr(textjury.nn, name)(*sizes, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs.double()


def assert_close(actual, expected):
    """Within 1e-4 of the largest expected value."""
    assert actual.shape == expected.shape
    assert (actual.cpu() - expected).abs().max() <= 1e-4 * expected.abs().max()


def as_list(hx):
    return list(hx) if isinstance(hx, tuple) else [hx]


def as_hx(states):
    return tuple(states) if len(states) == 2 else states[0]


def one_at_a_time(layer, x, states, lengths):
    """x is (steps, batch, inputs)."""
    output = x.new_zeros(len(x), len(lengths), layer.hidden_size * (1 + layer.bidirectional))
    finals = []
    for row, length in enumerate(lengths):
        final = [state[:, row] for state in states]
        if length:
            output[:length, row], hx = layer(x[:length, row], as_hx(final))
            final = as_list(hx)
        finals.append(final)
    return output, [torch.stack(state, dim=1) for state in zip(*finals, strict=True)]


def check_against_torch(
    name, inputs, units, lengths, scale=1.0, device="cpu", dtype=torch.float32, **options
):
    ours, theirs = layers(name, inputs, units, **options)
    ours.to(device, dtype)
    depth = ours.num_layers * (1 + ours.bidirectional)
    given = [torch.randn(max(*lengths, 1), len(lengths), inputs) * scale]
    given += [torch.randn(depth, len(lengths), units) for _ in range(2 if name == "LSTM" else 1)]
    mine = [tensor.clone().to(device, dtype).requires_grad_() for tensor in given]
    exact = [tensor.double().requires_grad_() for tensor in given]

    x = mine[0].transpose(0, 1) if ours.batch_first else mine[0]
    output, hx = ours(x, as_hx(mine[1:]), lengths=lengths)
    actual = [output.transpose(0, 1) if ours.batch_first else output, *as_list(hx)]
    output, states = one_at_a_time(theirs, exact[0], exact[1:], lengths)
    expected = [output, *states]

    pulls = [torch.randn_like(tensor) for tensor in expected]
    actual += torch.autograd.grad(
        actual, [*mine, *ours.parameters()], [pull.to(device, dtype) for pull in pulls]
    )
    expected += torch.autograd.grad(expected, [*exact, *theirs.parameters()], pulls)
    for result, reference in zip(actual, expected, strict=True):
        assert reference.abs().max() > 0
        assert_close(result, reference)


@every_cell
@pytest.mark.parametrize(
    ("inputs", "units", "lengths"),
    [
        (1, 1, [3, 2]),
        (5, 7, [1]),
        (32, 32, [9, 0, 1, 4]),
        (17, 33, [0, 6, 6, 1, 0, 3, 5]),
        (48, 16, list(range(40))),  # several tiles
        (150, 17, [30] * 7),  # torch multiplies the inputs
        (20, 130, [12] * 9),
        (8, 24, [600, 250]),
    ],
)
def test_outputs_and_gradients_match_torch(name, options, inputs, units, lengths):
    if units == 1 and options:
        units = 3  # a lone ReLU may be dead, leaving nothing to compare
    check_against_torch(name, inputs, units, lengths, bidirectional=units == 17, **options)


@every_cell
@pytest.mark.parametrize("seed", range(6))
def test_random_shapes_and_options_match_torch(name, options, seed):
    random = np.random.default_rng(seed)
    options = options | {flag: bool(random.integers(2)) for flag in ("bias", "batch_first", "bidirectional")}
    inputs, units = random.integers(3, 50, 2).tolist()
    lengths = [5, *random.integers(0, 30, random.integers(0, 20)).tolist()]
    check_against_torch(name, inputs, units, lengths, num_layers=1 + seed % 3, **options)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("name", "units", "lengths"),
    [
        ("LSTM", 190, [7, 2, 6]),  # threads divide each product
        ("GRU", 256, [9]),
        ("GRU", 100, [0, 30, 1]),  # they divide the sequences, and one gets no steps
        ("RNN", 330, [2, 3] * 20),
    ],
)
def test_wide_layers_on_three_threads_match_torch(name, units, lengths, threads):
    threads(3)
    check_against_torch(name, 37, units, lengths, bidirectional=True)


def test_an_output_depends_neither_on_its_batch_nor_on_the_threads(threads):
    layer, _ = layers("LSTM", 20, 200)
    x = torch.randn(4, 31, 20)
    threads(1)
    whole = layer(x)[0]
    for batch in (1, 2, 3, 5, 7, 8, 25):
        threads(1 + batch % 3)
        assert torch.equal(layer(x[:, :batch])[0], whole[:, :batch])


@every_cell
def test_saturated_gates_match_torch(name, options):
    check_against_torch(name, 16, 20, [30, 11, 25], scale=30.0, **options)


@every_cell
@pytest.mark.parametrize("device", DEVICES)
def test_lengths_work_on_pytorchs_own_path(name, options, device):
    check_against_torch(
        name,
        6,
        9,
        [4, 0, 1, 7],
        device=device,
        dtype=torch.float64,
        bidirectional=True,
        num_layers=2,
        **options,
    )


@every_cell
@pytest.mark.parametrize("lengths", [[6, 4, 4, 1], [2, 6, 1, 4]])
def test_packed_input_matches_torch(name, options, lengths):
    ours, theirs = layers(name, 5, 11, bidirectional=True, num_layers=2, **options)
    x = torch.randn(6, 4, 5)
    states = [torch.randn(4, 4, 11) for _ in range(2 if name == "LSTM" else 1)]
    results = []
    for layer, dtype in ((ours, torch.float32), (theirs, torch.float64)):
        leaf = x.clone().to(dtype).requires_grad_()
        packed = pack_padded_sequence(leaf, lengths, enforce_sorted=lengths[0] == 6)
        output, hx = layer(packed, as_hx([state.to(dtype) for state in states]))
        output = pad_packed_sequence(output)[0]
        (output.square().sum() + as_list(hx)[-1].sum()).backward()
        results.append([output, *as_list(hx), leaf.grad, layer.weight_hh_l0_reverse.grad])
    for result, reference in zip(*results, strict=True):
        assert_close(result, reference)


@every_cell
@pytest.mark.parametrize("shape", [(7, 5), (7, 3, 5)])
def test_plain_calls_match_torch_and_run_fused(name, options, shape, monkeypatch):
    ours, theirs = layers(name, 5, 8, **options)
    x = torch.randn(shape)
    expected, expected_hx = theirs(x.double())
    monkeypatch.delattr(getattr(torch.nn, name), "forward")
    with torch.no_grad():
        output, hx = ours(x)
    for result, reference in zip([output, *as_list(hx)], [expected, *as_list(expected_hx)], strict=True):
        assert_close(result, reference)


@every_cell
def test_gradients_from_a_zero_state_match_torch(name, options):
    ours, theirs = layers(name, 5, 18, num_layers=2, bidirectional=True, **options)
    x = torch.randn(4, 3, 5)
    for layer, dtype in ((ours, torch.float32), (theirs, torch.float64)):
        layer(x.to(dtype))[0].square().sum().backward()
    for mine, exact in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_close(mine.grad, exact.grad)


def test_changed_and_replaced_weights_are_used_at_once():
    ours, theirs = layers("GRU", 4, 6)
    x, replacement = torch.randn(5, 3, 4), torch.randn(18, 4)
    with torch.no_grad():
        ours(x)
        for layer in (ours, theirs):
            layer.weight_hh_l0.data.mul_(-2)
            layer.weight_ih_l0 = torch.nn.Parameter(replacement.to(layer.weight_hh_l0.dtype))
            torch.nn.utils.parametrize.register_parametrization(layer, "bias_hh_l0", torch.nn.Softplus())
        assert_close(ours(x)[0], theirs(x.double())[0])


def test_large_results_keep_their_values_while_a_view_lives():
    layer, _ = layers("RNN", 4, 64)
    x = torch.randn(40, 30, 4)
    with torch.no_grad():
        view = layer(x)[0].numpy()[3:]
        before = view.copy()
        layer(-x)
    assert np.array_equal(view, before)


def test_an_empty_batch_is_safe():
    layer, _ = layers("GRU", 4, 6)
    layer(torch.randn(5, 0, 4))[0].sum().backward()
    assert not layer.weight_hh_l0.grad.any()


def dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


DERIVATIVES = {
    "jvp": lambda f, x: functional.jvp(f, x, x.cos())[1],
    "hvp": lambda f, x: functional.hvp(f, x, x.cos())[1],
    "hessian": functional.hessian,
    "vectorised hessian": partial(functional.hessian, vectorize=True),
    "vectorised jacobian": partial(functional.jacobian, vectorize=True),
    "forward mode": dual,
    "func.jvp": lambda f, x: torch.func.jvp(f, (x,), (x.cos(),))[1],
    "func.grad twice": lambda f, x: torch.func.grad(lambda x: torch.func.grad(f)(x).square().sum())(x),
}


@pytest.mark.parametrize("name", ["GRU", "LSTM", "RNN"])
@pytest.mark.parametrize("derivative", DERIVATIVES)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_other_derivatives_are_pytorchs(name, derivative):
    ours, theirs = layers(name, 2, 5, bidirectional=True, num_layers=2)
    x, take = torch.randn(3, 2, 2), DERIVATIVES[derivative]
    expected = take(lambda x: theirs(x)[0].square().sum(), x.double())
    assert expected.any()
    assert_close(take(lambda x: ours(x)[0].square().sum(), x), expected)
    assert_close(take(lambda x: ours(x, lengths=torch.tensor([3, 3]))[0].square().sum(), x), expected)


@every_cell
@pytest.mark.parametrize(("inputs", "lengths"), [(5, [4, 0, 1, 6]), (150, [30] * 7)])
def test_a_gradient_penalty_is_pytorchs(name, options, inputs, lengths):
    ours, theirs = layers(name, inputs, 17, bidirectional=True, bias=inputs == 5, **options)
    given, results = [torch.randn(max(lengths), len(lengths), inputs), torch.randn(2, len(lengths), 17)], []
    for layer, run in (
        (ours, lambda x, states: ours(x, as_hx(states), lengths=lengths)),
        (theirs, lambda x, states: one_at_a_time(theirs, x, states, lengths)),
    ):
        x, h = (each.to(layer.weight_hh_l0.dtype).detach().requires_grad_() for each in given)
        output, states = run(x, [h, h] if name == "LSTM" else [h])  # one tensor, given twice
        total = output.square().sum() + sum(state.square().sum() for state in states)
        penalty = sum(each.square().sum() for each in torch.autograd.grad(total, [x, h], create_graph=True))
        results.append(torch.autograd.grad(penalty, [x, h, *layer.parameters()]))
    for result, reference in zip(*results, strict=True):
        assert_close(result, reference)


@pytest.mark.parametrize("name", ["GRU", "LSTM", "RNN"])
@pytest.mark.parametrize("units", [5, 16])
def test_an_infinite_input_saturates_the_gates_as_in_pytorch(name, units):
    ours, theirs = layers(name, 3, units)
    x, results = torch.randn(4, 2, 3), []
    x[1, 0, 2] = torch.inf
    for layer in (ours, theirs):
        leaf = x.to(layer.weight_hh_l0.dtype).detach().requires_grad_()
        output = layer(leaf)[0]
        results.append([output, *torch.autograd.grad(output.sum(), [leaf, *layer.parameters()])])
    for result, reference in zip(*results, strict=True):
        torch.testing.assert_close(result, reference.float(), equal_nan=True, atol=1e-5, rtol=1e-4)


def test_an_lstm_with_a_projection_takes_lengths():
    ours, theirs = layers("LSTM", 4, 6, proj_size=3)
    x = torch.randn(5, 2, 4)
    assert_close(ours(x, lengths=[5, 2])[1][0][:, 1], theirs(x[:2, 1].double())[1][0])


def test_a_closed_gate_remembers_exactly():
    layer = textjury.nn.GRU(1, 4)
    with torch.no_grad():
        layer.bias_ih_l0[4:8] = 40.0
    h = torch.rand(1, 1, 4)
    assert torch.allclose(layer(torch.zeros(5000, 1, 1), h)[1], h, rtol=0, atol=1e-6)


@every_cell
def test_nan_spreads_from_real_steps_and_never_from_padding(name, options):
    layer, _ = layers(name, 3, 5, **options)
    x = torch.randn(4, 2, 3)
    x[2] = torch.nan
    output, _ = layer(x, lengths=[4, 2])
    assert output[2:, 0].isnan().all()
    assert output[:, 1].isfinite().all()


def test_dropout_between_layers_acts_only_in_training():
    ours, theirs = layers("GRU", 4, 6, num_layers=2, dropout=0.5)
    x = torch.randn(5, 3, 4)
    assert not torch.equal(ours(x)[0], ours(x)[0])
    assert_close(ours.eval()(x)[0], theirs.eval()(x.double())[0])


def test_graphs_that_are_alive_together_keep_their_own_tapes():
    ours, theirs = layers("LSTM", 4, 6)
    batches = torch.randn(7, 5, 3, 4)
    for layer, dtype in ((ours, torch.float32), (theirs, torch.float64)):
        loss = sum(layer(x.to(dtype))[0].sum() for x in batches)
        loss.backward(retain_graph=True)
        layer(batches[0].to(dtype) * 2)
        loss.backward()
    assert_close(ours.weight_hh_l0.grad, theirs.weight_hh_l0.grad)


def test_layers_copy_pickle_and_work_under_function_transforms():
    layer, _ = layers("GRU", 4, 6)
    x = torch.randn(5, 3, 4, requires_grad=True)
    output = layer(x)[0]
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.equal(other(x)[0], output)
    (expected,) = torch.autograd.grad(output.sum(), x)
    assert_close(torch.func.grad(lambda x: layer(x)[0].sum())(x), expected)
    packed = pack_padded_sequence(x.detach(), [5, 5, 5])
    found = torch.func.grad(lambda data: layer(PackedSequence(data, packed.batch_sizes))[0].data.sum())
    assert_close(found(packed.data), expected.flatten(0, 1))


@pytest.mark.parametrize("lengths", [[1], [6, 1], [-1, 1], [1.5, 1.0]])
def test_bad_lengths_are_refused(lengths):
    with pytest.raises(ValueError, match="lengths must"):
        textjury.nn.GRU(3, 4)(torch.randn(5, 2, 3), lengths=lengths)


def test_wrong_shapes_are_refused():
    layer = textjury.nn.GRU(3, 4)
    with pytest.raises(RuntimeError, match="input_size"):
        layer(torch.randn(5, 2, 4))
    with pytest.raises(RuntimeError, match="hidden size"):
        layer(torch.randn(5, 2, 3), torch.randn(1, 3, 4))


def test_the_callers_threads_and_float_mode_are_left_alone():
    threads = torch.get_num_threads()
    textjury.nn.GRU(32, 32)(torch.randn(50, 32, 32))[0].sum().backward()
    assert torch.get_num_threads() == threads
    assert np.float32(1e-38) * np.float32(0.01) > 0


@pytest.mark.parametrize("name", ["weight_ih_l0", "bias_hh_l0", "weight_hh_l0_reverse"])
def test_a_weight_of_the_wrong_shape_is_refused(name):
    layer = textjury.nn.GRU(20, 32, bidirectional=True)
    setattr(layer, name, torch.nn.Parameter(getattr(layer, name)[..., :3].clone()))
    with pytest.raises(RuntimeError, match="shape"):
        layer(torch.randn(30, 4, 20))


def test_a_process_is_left_as_it_was_found_until_its_very_exit():
    """Torch's threads keep their denormals, and a loaded model its weights."""
    code = """
import atexit, sys
atexit.register(lambda: print((model.predict_proba(texts) == before).all()))
import numpy, torch, textjury, textjury.nn
from textjury.kernels import memory
torch.set_num_threads(2)
textjury.nn.GRU(64, 64)(torch.randn(100, 1, 64))
print((torch.from_numpy(numpy.full(10**6, 1e-310)) * 1.0).numpy().all())
memory._WORTH_KEEPING = 1
model, texts = textjury.load(sys.argv[1], "bigru"), ["cue0x1 filler2 " * size for size in range(40)]
before = model.predict_proba(texts)
"""
    run = Path(__file__).parents[1] / "saved" / "format1" / "classes"
    done = subprocess.run([sys.executable, "-c", code, run], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["True", "True"]
