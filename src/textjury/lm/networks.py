"""The networks: recurrent, causal transformer and masked transformer.

Axes: B windows, T tokens in each, V tokens that can be predicted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, embedding, linear, pad

from textjury.kernels.scan import Layout
from textjury.lm.settings import LanguageSettings
from textjury.lm.stepping import Stepper
from textjury.nn import GRU, LSTM, RNN
from textjury.nn.autograd import CellWeights, runs_on_kernels, scan
from textjury.nn.transformer import Cache, SharedDropout, Transformer
from textjury.training import torch_threads

_EMBEDDING_SCALE = 8.0  # vectors that suit the output layer would be drowned by what the first block adds

type Step = Callable[[list[int]], np.ndarray]  # reads more ids, and gives the next token's logits (V,)


class Network(torch.nn.Module):
    vocab_size: int  # V
    context: int  # the most tokens in a window
    mask: int | None = None  # the mask's id, in a masked model

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def step(self, ids: Tensor, state: Any) -> tuple[Tensor, Any]:
        """Continue one text (1, T) from a state or None. Gives the last logits (V,) and the state."""
        raise NotImplementedError

    def step_function(self, cache: bool) -> Step:
        """Incremental decoding. A full window restarts from its later half, so a cache stays of use."""
        window: list[int] = []
        state = None

        def step(ids: list[int]) -> np.ndarray:
            nonlocal window, state
            window += ids
            if len(window) > self.context and not isinstance(self, RecurrentNetwork):
                window, state = window[-(self.context if state is None else self.context // 2) :], None
            if state is None or not cache:
                ids, state = window, None
            with torch.inference_mode(), torch_threads():
                logits, state = self.step(torch.tensor([ids], device=self.device), state)
            return logits.float().cpu().numpy()

        return step


class RecurrentNetwork(Network):
    def __init__(self, settings: LanguageSettings, vocab_size: int) -> None:
        super().__init__()
        self.vocab_size, self.context = vocab_size, settings.context
        self.words = torch.nn.Embedding(vocab_size, settings.embedding)
        self.layers = {"lstm": LSTM, "gru": GRU, "rnn": RNN}[settings.model](
            settings.embedding, settings.width, settings.layers, batch_first=True
        )
        self.dropout = SharedDropout(settings.dropout)
        self.output = torch.nn.Linear(settings.width, vocab_size)

    @property
    def bias(self) -> Tensor:
        return self.output.bias

    def embeddings(self) -> Tensor:
        return pad(self.words.weight, (0, 0, 0, 1))  # the unknown token reads as zeros

    def forward(self, ids: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """(B, T) -> logits (B, T, V), and the state to go on from."""
        vectors, few = self.embeddings(), 2 * self.vocab_size < ids.numel()
        if few:  # dropped in the table, which is then smaller than the batch
            vectors = dropout(vectors, self.dropout.p, self.training)
        if few and self.layers.num_layers == 1 and runs_on_kernels(vectors):
            hidden, state = self._from_table(ids, vectors, state)
        else:
            x = embedding(ids, vectors)
            hidden, state = self.layers(x if few else self.dropout(x), state)
        return self.output(self.dropout(hidden)), state

    def _from_table(self, ids: Tensor, vectors: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The same as the layer gives, but each token is projected once, not at each use."""
        mode, steps = self.layers.mode, np.arange(ids.numel())
        layout = Layout(np.arange(len(ids) + 1) * ids.shape[1], ids.numpy().ravel(), steps, len(steps))
        states = () if state is None else state if mode == "LSTM" else (state,)
        hidden, h, c = scan(mode, [CellWeights(*self.layers.all_weights[0])], vectors, layout, *states)
        return hidden.unflatten(0, ids.shape), (h, c) if mode == "LSTM" else h

    def step(self, ids: Tensor, state: Any) -> tuple[Tensor, Any]:
        logits, state = self(ids, state)
        return logits[0, -1], state

    def step_function(self, cache: bool) -> Step:
        if cache and runs_on_kernels(self.words.weight):
            return Stepper(self.embeddings(), self.layers, self.output).step
        return super().step_function(cache)


class TransformerNetwork(Network):
    def __init__(self, settings: LanguageSettings, vocab_size: int) -> None:
        super().__init__()
        masked = settings.model == "masked"
        self.vocab_size, self.context = vocab_size, settings.context
        self.mask = vocab_size + 1 if masked else None
        rows = vocab_size + (2 if masked else 1)  # with the unknown token, and any mask
        self.words = torch.nn.Embedding(rows, settings.width)  # the output layer's weights too
        torch.nn.init.normal_(self.words.weight, std=0.05)
        self.dropout = SharedDropout(settings.dropout)
        self.layers = Transformer(
            settings.width, settings.heads, settings.layers, settings.dropout, not masked
        )
        self.bias = torch.nn.Parameter(torch.zeros(vocab_size))

    def forward(self, ids: Tensor, selected: Tensor) -> Tensor:
        """Both (B, T) -> logits (selected, V): for the next token, or in a masked model for this one."""
        return self._logits(self.layers(self.dropout(self.words(ids) * _EMBEDDING_SCALE))[selected])

    def step(self, ids: Tensor, state: Cache | None) -> tuple[Tensor, Cache]:
        state = state or Cache()
        return self._logits(self.layers(self.words(ids) * _EMBEDDING_SCALE, cache=state)[0, -1]), state

    def _logits(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.words.weight[: self.vocab_size], self.bias)


def build(settings: LanguageSettings, vocab_size: int) -> RecurrentNetwork | TransformerNetwork:
    return (RecurrentNetwork if settings.recurrent else TransformerNetwork)(settings, vocab_size)
