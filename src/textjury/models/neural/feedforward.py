"""`mlp` and `cnn`: networks that pool over words, or over windows of words."""

import torch
from torch import Tensor

from textjury.models.base import Count, Task
from textjury.models.ensemble import NetworkSettings, modern_recipe
from textjury.models.neural.network import NetworkModel, TextNetwork, dense
from textjury.nn.sequences import max_and_mean


class MlpSettings(NetworkSettings, frozen=True):
    units: Count = 64


class MlpNetwork(TextNetwork):
    def __init__(self, settings: MlpSettings, words: int, outputs: int) -> None:
        super().__init__(settings, words)
        self.head = torch.nn.Sequential(
            dense(2 * settings.embedding, settings.units),
            torch.nn.ReLU(),
            torch.nn.Dropout(settings.dropout),
            dense(settings.units, outputs),
        )

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        return self.head(max_and_mean(self.words.look_up(ids), offsets))


class CnnSettings(NetworkSettings, frozen=True):
    filters: Count = 64
    window: Count = 3


class CnnNetwork(TextNetwork):
    """A convolution over each word and those before it, then pooling over the text."""

    def __init__(self, settings: CnnSettings, words: int, outputs: int) -> None:
        super().__init__(settings, words)
        self.window = settings.window
        self.filters = dense(settings.window * settings.embedding, settings.filters)
        self.head = torch.nn.Sequential(
            torch.nn.Dropout(settings.dropout), dense(2 * settings.filters, outputs)
        )

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        vectors, reads = self.words.unique_rows(ids)
        opens = torch.zeros_like(ids).scatter(0, offsets[:-1], 1)
        first = offsets[opens.cumsum(0) - 1]  # (steps,) where each one's text opens
        steps = torch.arange(ids.shape[0])[:, None] - torch.arange(self.window)
        # A window stops at its text's first token.
        steps = torch.maximum(steps, first[:, None]).to(reads.device)
        windows = vectors.index_select(0, reads[steps].flatten()).view(-1, self.filters.in_features)
        return self.head(max_and_mean(self.filters(windows).relu(), offsets))


class Mlp(NetworkModel):
    settings_type = MlpSettings
    network_type = MlpNetwork

    @staticmethod
    def defaults(name: str, task: Task) -> MlpSettings:
        return MlpSettings() if task.classic else MlpSettings(**modern_recipe(task))


class Cnn(NetworkModel):
    settings_type = CnnSettings
    network_type = CnnNetwork

    @staticmethod
    def defaults(name: str, task: Task) -> CnnSettings:
        if task.classic:
            return CnnSettings()
        recipe = modern_recipe(task)
        return CnnSettings(**recipe, filters=recipe["embedding"] * (2 if task.mean_length < 50 else 1))
