import pytest
import torch

from textjury import InputError
from textjury.models.neural.transformer import TransformerNetwork, TransformerSettings
from textjury.nn.transformer import Block, Cache, Transformer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def stack(causal):
    torch.manual_seed(0)
    return Transformer(32, 4, 2, causal=causal).eval()


@pytest.mark.parametrize("place", [1, 5, 11])
def test_only_the_mask_keeps_a_later_token_from_earlier_outputs(place):
    decoder, encoder = stack(causal=True), stack(causal=False)
    encoder.load_state_dict(decoder.state_dict())
    x = torch.randn(3, 12, 32)
    changed = x.clone()
    changed[:, place] = torch.randn(3, 32)
    assert torch.equal(decoder(x)[:, :place], decoder(changed)[:, :place])
    assert (decoder(x) != decoder(changed)).any(dim=2)[:, place:].all()
    assert (encoder(x) != encoder(changed)).any(dim=2).all()
    assert (encoder(x) - encoder(changed))[:, place - 1].abs().max() > 0.01


def test_a_block_agrees_with_torch_when_nothing_is_turned():
    torch.manual_seed(0)
    ours = Block(32, 4)
    theirs = torch.nn.TransformerEncoderLayer(32, 4, 128, 0.0, "gelu", batch_first=True, norm_first=True)
    theirs.norm1, theirs.norm2 = ours.before_attention, ours.before_feed
    theirs.linear1, theirs.linear2, theirs.self_attn.out_proj = ours.widen, ours.narrow, ours.merge
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.project.weight, ours.project.bias
    x, unturned = torch.randn(2, 7, 32), torch.stack([torch.ones(7, 8), torch.zeros(7, 8)])
    torch.testing.assert_close(ours(x, unturned, None), theirs(x))


def test_order_matters_but_the_place_of_the_whole_text_does_not():
    encoder, x = stack(causal=False), torch.randn(1, 6, 32)
    assert (encoder(x.flip(1)).flip(1) - encoder(x)).abs().max() > 0.1
    moved, real = torch.cat([torch.randn(1, 9, 32), x], dim=1), (torch.arange(15) >= 9)[None]
    torch.testing.assert_close(encoder(moved, real)[:, 9:], encoder(x))


@pytest.mark.parametrize("causal", [False, True])
def test_padding_changes_nothing(causal):
    network, x = stack(causal), torch.randn(2, 9, 32)
    padded = network(x, torch.arange(9) < torch.tensor([[9], [4]]))
    torch.testing.assert_close(padded[1, :4], network(x[1:, :4])[0])


@pytest.mark.parametrize("parts", [[1] * 12, [5, 1, 6], [2, 10]])
def test_reading_through_a_cache_equals_reading_at_once(parts):
    decoder, x, cache = stack(causal=True), torch.randn(2, 12, 32), Cache()
    with torch.no_grad():
        pieces = [decoder(part, cache=cache) for part in x.split(parts, dim=1)]
        torch.testing.assert_close(torch.cat(pieces, dim=1), decoder(x))


def test_impossible_requests_are_refused():
    with pytest.raises(ValueError, match="encoder cannot use a cache"):
        stack(causal=False)(torch.randn(1, 2, 32), cache=Cache())
    with pytest.raises(InputError, match="30 is not a multiple of 8"):
        Transformer(30, 4, 1)


def test_the_classifier_scores_texts_of_very_unequal_length_as_it_does_alone():
    torch.manual_seed(0)
    network = TransformerNetwork(TransformerSettings(), 50, 3).eval()
    texts = [torch.randint(50, (length,)) for length in [2, 250, 1, 90, 3, 3, 200, 7, 1, 30, 2, 2]]

    def logits(batch):
        return network(torch.cat(batch), torch.tensor([0, *map(len, batch)]).cumsum(0))

    torch.testing.assert_close(logits(texts), torch.cat([logits([text]) for text in texts]))


@needs_gpu
@pytest.mark.parametrize("causal", [False, True])
def test_a_gpu_predicts_in_full_precision_and_trains_close_to_it(causal):
    network, x, real = stack(causal), torch.randn(2, 9, 32), torch.arange(9) < torch.tensor([[9], [4]])
    expected, x, real = network(x, real), x.cuda(), real.cuda()
    torch.testing.assert_close(network.cuda()(x, real).cpu(), expected, atol=1e-4, rtol=1e-4)
    mixed = network.train()(x, real)
    assert mixed.dtype == torch.float32
    torch.testing.assert_close(mixed.cpu(), expected, atol=0.06, rtol=0)
    mixed[:, :, 0].sum().backward()
    assert all(weights.grad.isfinite().all() for weights in network.parameters())
