"""What the networks in torch share: the embedding, training and prediction."""

from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from textjury.models.ensemble import FoldData, FoldEnsemble, NetworkSettings, Weights, encode
from textjury.nn.sequences import SparseEmbedding
from textjury.serialisation import Saved
from textjury.text import START, UNKNOWN, Corpus, Ragged
from textjury.training import History, resolve_device, seeded, torch_threads, train


class TextNetwork(torch.nn.Module):
    """Ids (steps,) and offsets (texts + 1,) -> logits (texts, outputs)."""

    steps_at_once = 2**15  # tokens in a batch when predicting; more would fall out of the cache

    def __init__(self, settings: NetworkSettings, words: int) -> None:
        super().__init__()
        vectors = torch.empty(words, settings.embedding).uniform_(-0.05, 0.05)
        self.words = SparseEmbedding(
            words, settings.embedding, sparse=settings.sparse_updates, _weight=vectors
        )


def dense(inputs: int, outputs: int) -> torch.nn.Linear:
    layer = torch.nn.Linear(inputs, outputs)
    torch.nn.init.xavier_uniform_(layer.weight)
    torch.nn.init.zeros_(layer.bias)
    return layer


def forward(network: torch.nn.Module, texts: Ragged) -> Tensor:
    return network(torch.from_numpy(texts.ids.astype(np.int64)), torch.from_numpy(texts.offsets))


def predict(network: TextNetwork, texts: Ragged) -> np.ndarray:
    """Logits for any number of texts, a bounded number of tokens at a time."""
    cuts = np.unique(np.searchsorted(texts.offsets, np.arange(0, len(texts.ids), network.steps_at_once)))
    with torch.no_grad():
        parts = [forward(network, texts.slice(a, b)) for a, b in pairwise([*cuts, len(texts)]) if a < b]
    return torch.cat(parts).float().cpu().numpy()


def fit_network(network_type: Any, data: FoldData) -> tuple[Weights, np.ndarray, int, History]:
    task, device = data.task, resolve_device(data.task.device)

    def loss(rows: np.ndarray) -> Tensor:
        batch = data.texts.take(rows)
        dropped = data.random.random(len(batch.ids), np.float32) < data.settings.word_dropout
        batch.ids[dropped & (batch.ids != START)] = UNKNOWN
        return data.objective.in_torch(forward(network, batch), rows)

    with seeded(int(data.random.integers(2**63)), device):
        network = network_type(data.settings, len(data.embedding), task.outputs)
        network.words.weight.data.copy_(torch.from_numpy(data.embedding))
        history = train(
            network.to(device),
            lambda: data.batches(padded=device.type != "cpu"),
            loss,
            lambda: data.validation_loss(predict(network, data.valid_texts)),
            data.recipe,
            task.deadline,
            task.progress,
        )
        logits = predict(network, data.valid_texts)
    weights = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    return weights, logits, sum(each.numel() for each in network.parameters() if each.requires_grad), history


class NetworkModel(FoldEnsemble):
    """A family names its settings and its torch module."""

    network_type: ClassVar[Any]  # called with (settings, words, outputs)

    @classmethod
    def train(cls, data: FoldData) -> tuple[Weights, np.ndarray, int, History]:
        return fit_network(cls.network_type, data)

    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self.networks: list[TextNetwork] = []
        for member, vocabulary in enumerate(self.vocabularies):
            with torch.random.fork_rng([]):
                network = self.network_type(self.settings, len(vocabulary), saved.meta["outputs"])
            network.load_state_dict(
                {name: torch.tensor(saved.arrays[f"{member}.{name}"]) for name in network.state_dict()}
            )
            self.networks.append(network.eval())

    def logits(self, corpus: Corpus) -> np.ndarray:
        members = zip(self.vocabularies, self.networks, strict=True)
        with torch_threads():
            parts = [predict(network, encode(corpus, words, self.settings)) for words, network in members]
        return np.mean(parts, axis=0)

    def to_onnx(self, inputs: Any) -> str:
        from textjury.models.neural.onnx import network_logits

        return network_logits(inputs.graph, self.onnx_rows(inputs), self.networks)
