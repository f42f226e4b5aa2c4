"""`transformer`: an encoder trained from scratch, pooled over the text."""

import copy
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from textjury.models.base import Count, Share, Task
from textjury.models.ensemble import NetworkSettings, modern_recipe
from textjury.models.neural.network import NetworkModel, TextNetwork, dense
from textjury.nn.sequences import max_and_mean, positions
from textjury.nn.transformer import Transformer, heads_for
from textjury.text import Ragged

_MAX_PADDING_ON_CPU, _MAX_PADDING_ON_GPU = 400, 50_000  # padding that costs about as much as one more pass
_EMBEDDING_SCALE = 8.0  # the word table starts small, and would be drowned by what the first block adds


class TransformerSettings(NetworkSettings, frozen=True):
    """The encoder is as wide as the embedding."""

    layers: Count = 1
    heads: Count = 4  # at most: word vectors bring their own width
    block_dropout: Share = 0.1


class TransformerNetwork(TextNetwork):
    steps_at_once = 2**12

    def __init__(self, settings: TransformerSettings, words: int, outputs: int) -> None:
        super().__init__(settings, words)
        heads = heads_for(settings.embedding, settings.heads)
        self.encoder = Transformer(settings.embedding, heads, settings.layers, settings.block_dropout)
        self.head = torch.nn.Sequential(
            torch.nn.Dropout(settings.dropout), dense(2 * settings.embedding, outputs)
        )

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        x = self.words.look_up(ids) * _EMBEDDING_SCALE  # (steps, width)
        if torch.compiler.is_exporting():  # the caller of an exported graph groups its texts
            return self.head(self._pooled(x, offsets))
        groups = _length_buckets(
            np.diff(offsets.numpy()), _MAX_PADDING_ON_CPU if x.is_cpu else _MAX_PADDING_ON_GPU
        )
        if len(groups) < 2:
            return self.head(self._pooled(x, offsets))
        steps, pooled = Ragged(np.arange(len(x), dtype=np.int32), offsets.numpy()), []
        for group in map(steps.take, groups):
            rows = x.index_select(0, torch.from_numpy(group.ids).to(x.device))
            pooled.append(self._pooled(rows, torch.from_numpy(group.offsets)))
        return self.head(torch.cat(pooled)[torch.from_numpy(np.concatenate(groups).argsort())])

    def _pooled(self, x: Tensor, offsets: Tensor) -> Tensor:
        steps, real = positions(offsets, x.device)  # (texts, longest)
        if torch.compiler.is_exporting():
            torch._check(real.shape[1] > 1)  # trace attention's general case, which is right for one step too
        return max_and_mean(self.encoder(embedding(steps, x), real)[real], offsets)


def _length_buckets(lengths: np.ndarray, max_padding: int) -> list[np.ndarray]:
    """Groups that need little padding, so that one long text does not cost its length in every row."""
    order = np.argsort(-lengths, kind="stable")
    ordered, cuts, padding = lengths[order].tolist(), [0], 0
    for place, length in enumerate(ordered):
        padding += ordered[cuts[-1]] - length
        if padding > max_padding:
            cuts.append(place)
            padding = 0
    return [order[first:stop] for first, stop in pairwise([*cuts, len(order)])]


class TransformerModel(NetworkModel):
    settings_type = TransformerSettings
    network_type = TransformerNetwork

    @staticmethod
    def defaults(name: str, task: Task) -> TransformerSettings:
        if task.classic:
            return TransformerSettings()
        # Attention costs the square of a text's length, and needs a lower rate than recurrence does.
        recipe = modern_recipe(task)
        recipe.update(max_length=256, learning_rate=2e-3, word_dropout=0.2, head_start=0.3 / _EMBEDDING_SCALE)
        recipe.update(batch_size=min(recipe["batch_size"], 32))
        return TransformerSettings(**recipe)

    @staticmethod
    def vary(settings: NetworkSettings, random: np.random.Generator) -> NetworkSettings:
        varied = NetworkModel.vary(settings, random)
        assert isinstance(varied, TransformerSettings)
        layers = int(random.integers(1, 3))
        return copy.replace(varied, head_start=varied.head_start / _EMBEDDING_SCALE, layers=layers)
