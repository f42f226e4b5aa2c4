"""Layers over a batch of texts that lie end to end, so that no time or memory goes to padding."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from textjury.kernels.embedding import unique_ids
from textjury.nn.autograd import MaxAndMean, runs_on_kernels


class SparseEmbedding(torch.nn.Embedding):
    """An embedding whose sparse gradient names each row once, which spares the optimiser a sort."""

    def unique_rows(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors (words, width), and the row of them that each id reads. `ids` are on the CPU."""
        if not self.sparse or torch.compiler.is_exporting():
            return self.weight, ids.to(self.weight.device)
        used, reads = (
            torch.from_numpy(each).to(self.weight.device)
            for each in unique_ids(ids.numpy(), self.num_embeddings)
        )
        self.weight.grad_is_coalesced = True  # type: ignore[attr-defined]
        return embedding(used, self.weight, sparse=True), reads

    def look_up(self, ids: Tensor) -> Tensor:
        """(steps,) -> (steps, width)"""
        vectors, reads = self.unique_rows(ids)
        return vectors.index_select(0, reads)


def positions(offsets: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """(texts, longest): the step at each place of a padded batch, and whether the place is real."""
    starts, stops = offsets[:-1, None], offsets[1:, None]
    steps = starts + torch.arange((stops - starts).max())  # type: ignore[call-overload]
    return torch.minimum(steps, stops - 1).to(device), (steps < stops).to(device)


def max_and_mean(values: Tensor, offsets: Tensor) -> Tensor:
    """(steps, width) -> (texts, 2 * width)"""
    if runs_on_kernels(values):
        return MaxAndMean.apply(values, offsets.numpy())
    steps, real = positions(offsets, values.device)
    padded = embedding(steps, values)  # padding repeats the last step, which a maximum ignores
    real = real[:, :, None]
    return torch.cat([padded.amax(dim=1), (padded * real).sum(dim=1) / real.sum(dim=1)], dim=1)
