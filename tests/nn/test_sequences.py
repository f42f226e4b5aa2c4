"""The ragged layers' kernels against PyTorch's own path, which float64 takes."""

import copy

import pytest
import torch

from textjury.nn.adam import Adam
from textjury.nn.sequences import SparseEmbedding, max_and_mean

OFFSETS = torch.tensor([0, 1, 40, 47, 300, 302, 900])
on_kernels_or_not = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@pytest.mark.parametrize("width", [5, 16, 80])
def test_pooling_matches_a_loop(width):
    values = torch.randn(900, width, generator=torch.manual_seed(0), requires_grad=True)
    expected = torch.stack(
        [torch.cat([text.amax(0), text.mean(0)]) for text in values.split(OFFSETS.diff().tolist())]
    )
    pull = torch.randn_like(expected)
    for pooled in (max_and_mean(values, OFFSETS), max_and_mean(values.double(), OFFSETS).float()):
        torch.testing.assert_close(pooled, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(each, values, pull, retain_graph=True)[0] for each in (pooled, expected))
        )


def test_pooling_has_second_derivatives():
    values = torch.randn(900, 5, generator=torch.manual_seed(0))
    ours, plain = (
        torch.autograd.functional.hvp(lambda x: max_and_mean(x, OFFSETS).pow(3).sum(), each, each.cos())[1]
        for each in (values, values.double())
    )
    assert plain.any()
    torch.testing.assert_close(ours, plain.float())


@on_kernels_or_not
def test_adam_matches_torchs_with_clipping(dtype):
    torch.manual_seed(0)
    ours = torch.nn.Linear(21, 3, dtype=dtype)
    theirs = copy.deepcopy(ours)
    adam, peer = (
        Adam(ours.parameters(), weight_decay=0.1, clip=0.5),
        torch.optim.AdamW(theirs.parameters(), 0.05, weight_decay=0.1),
    )
    for scale in (10.0, 0.01, 3.0):
        x = torch.randn(5, 21, dtype=dtype)
        for layer in (ours, theirs):
            (scale * layer(x).square().mean()).backward()
        adam.step(0.05)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        peer.step()
        peer.zero_grad()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-5, atol=1e-6)


@on_kernels_or_not
def test_sparse_updates_match_torchs_and_leave_other_words_alone(dtype):
    torch.manual_seed(0)
    ours = SparseEmbedding(10, 16, sparse=True, dtype=dtype)
    theirs, before = copy.deepcopy(ours), ours.weight.detach().clone()
    adam, peer = Adam(ours.parameters()), torch.optim.SparseAdam(theirs.parameters(), 0.05)
    for ids in torch.tensor([[3, 1, 3, 5], [5, 5, 2, 1], [3, 0, 0, 3]]):
        ours.look_up(ids).square().sum().backward()
        theirs(ids).square().sum().backward()
        adam.step(0.05)
        peer.step()
        peer.zero_grad()
    torch.testing.assert_close(ours.weight, theirs.weight, rtol=1.3e-6, atol=1e-5)
    assert torch.equal(ours.weight[6:], before[6:])
