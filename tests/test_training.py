import math
import time

import pytest
import torch

from textjury.errors import TrainingError
from textjury.nn.adam import Adam
from textjury.training import Recipe, train


def run(valid_losses, batches=3, deadline=math.inf, **recipe):
    """Train one weight upwards, with scripted validation losses. Also returns the weight after each epoch."""
    network, seen, script = torch.nn.Linear(1, 1, bias=False), [], iter(valid_losses)
    torch.nn.init.zeros_(network.weight)

    def validate():
        assert not network.training
        seen.append(network.weight.item())
        return next(script)

    recipe = Recipe(**{"epochs": len(valid_losses), "learning_rate": 0.1} | recipe)
    history = train(
        network, lambda: range(batches), lambda _: -network.weight.sum(), validate, recipe, deadline
    )
    return network.weight.item(), history, seen


def test_early_stopping_restores_the_best_weights_and_records_curves():
    weight, history, seen = run([3.0, 1.0, 2.0, 1.5, 0.1], patience=2)
    assert (history.valid_loss, history.best_epoch, history.stopped_by) == (
        [3.0, 1.0, 2.0, 1.5],
        2,
        "patience",
    )
    assert weight == seen[1] == pytest.approx(0.6, abs=1e-4)
    assert history.train_loss == pytest.approx([-0.1, -0.4, -0.7, -1.0], abs=1e-4)
    assert len(history.epoch_seconds) == 4


def test_divergence_keeps_the_best_weights_or_fails():
    weight, history, seen = run([2.0, math.nan, 1.0])
    assert (weight, history.stopped_by) == (seen[0], "divergence")
    with pytest.raises(TrainingError, match="learning_rate"):
        run([math.nan])


def test_a_linear_schedule_averages_half_the_rate():
    weight, _, seen = run([4.0, 3.0, 2.0, 1.0], batches=25, schedule="linear")
    assert weight == pytest.approx(5.0, rel=0.01)
    assert seen[3] - seen[2] < 0.2 * (seen[1] - seen[0])


def test_a_deadline_that_has_passed_still_leaves_a_model():
    _, history, _ = run([1.0, 0.5], deadline=time.monotonic() - 1)
    assert (history.stopped_by, history.best_epoch) == ("time", 1)


@pytest.mark.parametrize("kind", ["repeated rows", "single numbers"])
def test_any_sparse_gradient_moves_weights_as_a_dense_one_does(kind):
    def stepped(sparse):
        torch.manual_seed(0)
        weight = torch.nn.Parameter(torch.randn((50, 64) if kind == "repeated rows" else (100_000,)))
        if kind == "repeated rows":
            used = torch.nn.functional.embedding(torch.randint(5, (900,)), weight, sparse=sparse)
        else:
            used = weight.gather(0, torch.tensor([90_000, 5, 7, 5]), sparse_grad=sparse)
        used.square().sum().backward()
        Adam([weight], clip=1.0).step(0.01)
        return weight.detach()

    torch.testing.assert_close(stepped(True), stepped(False), atol=1e-5, rtol=0)
