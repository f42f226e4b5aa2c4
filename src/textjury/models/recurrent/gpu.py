"""A recurrent classifier as a torch module, to train on a GPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, embedding

from textjury.models.neural.network import TextNetwork
from textjury.models.recurrent.network import RecurrentSettings, initial_weights, is_trained
from textjury.nn.sequences import max_and_mean, positions


class TorchNetwork(TextNetwork):
    def __init__(self, settings: RecurrentSettings, words: int, outputs: int) -> None:
        super().__init__(settings, words)
        self.settings = settings
        self.layer = getattr(torch.nn, settings.cell.upper())(
            settings.embedding, settings.units, batch_first=True, bidirectional=settings.bidirectional
        )
        width = settings.units * (1 + settings.bidirectional) * (1 + settings.pool)
        hidden = [torch.nn.Linear(width, settings.dense), torch.nn.ReLU()] if settings.dense else []
        self.head = torch.nn.Sequential(
            *hidden, torch.nn.Dropout(settings.dropout), torch.nn.Linear(settings.dense or width, outputs)
        )
        random = np.random.default_rng(torch.initial_seed())
        for name, array in initial_weights(settings, outputs, random).items():
            self.get_parameter(name).requires_grad_(is_trained(name, settings)).data.copy_(
                torch.tensor(array)
            )

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """Each direction gets its own copy of the batch, padded at the end that it reads last.

        Packing would cost a GPU several copies at every step.
        """
        (vectors, reads), settings = self.words.unique_rows(ids), self.settings
        directions, units = 1 + settings.bidirectional, settings.units
        steps, real = positions(offsets, vectors.device)  # (texts, longest)
        shifted = torch.arange(steps.shape[1], device=steps.device) - (~real).sum(dim=1, keepdim=True)
        x = embedding(reads[torch.cat([steps, steps.gather(1, shifted.clamp(min=0))][:directions])], vectors)
        mask = dropout(x.new_ones(len(steps), 1, x.shape[2]), settings.input_dropout, self.training)
        features = []
        for backward, copy in enumerate(self.layer(x * mask.repeat(directions, 1, 1))[0].chunk(directions)):
            states = copy[:, :, backward * units : (backward + 1) * units][real.flip(1) if backward else real]
            last_read = (offsets[:-1] if backward else offsets[1:] - 1).to(states.device)
            features.append(max_and_mean(states, offsets) if settings.pool else states[last_read])
        return self.head(torch.cat(features, dim=1))
