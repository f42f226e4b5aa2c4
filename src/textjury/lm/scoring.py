"""Perplexity, and the baselines that give it meaning."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from textjury.errors import InputError
from textjury.lm.networks import Network, RecurrentNetwork

PASSES = 7  # a masked model sees every seventh token masked at once, about the share it was trained on
_BATCH_LOGITS, _BATCH_TOKENS = 2**25, 2**12


@dataclass(frozen=True)
class Score:
    """Perplexities are per token, so they compare only between models with the same tokens."""

    perplexity: float
    loss: float  # nats a token
    bits_per_character: float  # compares across kinds of token, as long as none is unknown
    tokens: int  # those scored
    unknown: int  # those outside the vocabulary, which are read but not scored
    uniform: float  # the perplexity of guessing blindly
    unigram: float | None  # and of guessing by frequency in the training text, where that is known


def score(
    network: Network,
    ids: np.ndarray,
    unknown: int | None,
    characters: int,
    frequencies: np.ndarray | None,
    passes: int = PASSES,
) -> Score:
    """With fewer `passes`, a masked model is scored on a part of the tokens."""
    text = torch.from_numpy(ids).to(network.device)
    total, scored = 0.0, np.zeros(len(ids), bool)
    with torch.no_grad():
        for places, logits in _predictions(network, text, passes) if len(ids) > 1 else ():
            ignored = -1 if unknown is None else unknown
            total += cross_entropy(logits, text[places], ignore_index=ignored, reduction="sum").item()
            scored[places.cpu().numpy()] = True
    known = ids[scored & (ids != unknown)]
    if not len(known):
        raise InputError("The text has too few tokens that the model knows to be scored. Give a longer one.")
    loss = total / len(known)
    with np.errstate(over="ignore"):  # a model that has diverged is infinitely perplexed
        perplexity = float(np.exp(loss))
    unigram = None if frequencies is None else math.exp(-np.log(frequencies[known]).mean())
    bits = loss / math.log(2) * len(ids) / characters
    return Score(perplexity, loss, bits, len(known), int((ids == unknown).sum()), network.vocab_size, unigram)


def _predictions(network: Network, text: Tensor, passes: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Places, with their logits: given the tokens before, or in a masked model those around."""
    batch_tokens = max(min(_BATCH_LOGITS // network.vocab_size, _BATCH_TOKENS), 1)
    if isinstance(network, RecurrentNetwork):
        state = None
        for places in torch.arange(len(text) - 1, device=text.device).split(batch_tokens):
            logits, state = network(text[places][None], state)
            yield places + 1, logits[0]
    elif network.mask is None:
        # Windows overlap by half, so that no token but the first few is predicted from little context.
        stride = network.context // 2
        for places, new in _windows(len(text) - 1, network.context, stride, batch_tokens, text.device):
            yield places[new] + 1, network(text[places], new)
    else:
        for places, new in _windows(len(text), network.context, network.context, batch_tokens, text.device):
            for turn in range(min(passes, len(text))):
                masked = new & (places % PASSES == turn)
                yield places[masked], network(text[places].masked_fill(masked, network.mask), masked)


def _windows(
    length: int, width: int, stride: int, batch_tokens: int, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches (windows, width) of places, and which of them no earlier window held."""
    width = min(width, length)
    starts = torch.tensor([*range(0, length - width, stride), length - width], device=device)
    covered = torch.cat([starts[:1], starts[:-1] + width])
    rows = max(batch_tokens // width, 1)
    for first, done in zip(starts.split(rows), covered.split(rows), strict=True):
        places = first[:, None] + torch.arange(width, device=device)
        yield places, places >= done[:, None]
