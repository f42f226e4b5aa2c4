"""Fine-tuning an encoder and a linear head in torch."""

import copy
import time
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor

from textjury import hub
from textjury.hub.loading import load_weights
from textjury.kernels.devices import use_device
from textjury.models.base import Fit, Task
from textjury.models.neural.network import dense
from textjury.models.pretrained.encoder import Encoder
from textjury.models.pretrained.model import FinetuneSettings, Pretrained
from textjury.models.pretrained.torch_encoder import TorchEncoder
from textjury.models.supervision import Objective, bucket_by_length, oversample
from textjury.nn.precision import mixed_precision
from textjury.serialisation import Saved
from textjury.training import Recipe, resolve_device, seeded, train

_MAX_BATCH_TOKENS = 4_096
_HEAD_GAIN = 8.0  # a new head must move far faster than the encoder's learning rate allows


class _Classifier(torch.nn.Module):
    def __init__(self, encoder: TorchEncoder, outputs: int, dropout: float, scale: float) -> None:
        super().__init__()
        self.encoder, self.scale = encoder, scale
        self.dropout = torch.nn.Dropout(dropout)
        self.head = dense(encoder.width, outputs)
        torch.nn.init.zeros_(self.head.weight)  # a random head would wreck the encoder in the first steps

    def forward(self, vectors: Tensor) -> Tensor:
        return self.head(self.dropout(vectors) * self.scale)


def fine_tune(task: Task, encoder: Encoder, settings: FinetuneSettings) -> Fit:
    """Only the first fold's encoder is kept: an average of several would multiply size and time."""
    device, fits = resolve_device(task.device), []
    with seeded(task.seed, device):
        pretrained = TorchEncoder(load_weights(hub.locate(settings.encoder, hub.SHORT_TIMEOUT)))
    for member in range(len(task.folds)):
        random = np.random.default_rng([task.seed, member])
        with seeded(int(random.integers(2**63)), device):
            module = pretrained if member == len(task.folds) - 1 else copy.deepcopy(pretrained)
            fit = _tune(task, member, encoder, module.to(device), settings, random)
        fits.append(fit if member == 0 else Fit(Saved({}, {}), fit.valid_logits, 0))
    return replace(fits[0], valid_logits=np.concatenate([fit.valid_logits for fit in fits]))


def _tune(
    task: Task,
    member: int,
    encoder: Encoder,
    module: TorchEncoder,
    settings: FinetuneSettings,
    random: np.random.Generator,
) -> Fit:
    fold, targets, device = task.folds[member], task.labels.targets, module.model.device
    texts, pooling = encoder.tokenise(task.corpus.texts.to_pylist()), encoder.spec.pooling
    valid_texts, train_rows = texts.take(fold.valid), oversample(fold.train, targets)
    # The word table is half the weights, and there are few rows to learn it from.
    module.model.get_input_embeddings().requires_grad_(False)
    rms = float(np.sqrt(np.mean(module.embed(texts.take(fold.train[:64]), pooling=pooling) ** 2)))
    network = _Classifier(module, task.outputs, settings.dropout, _HEAD_GAIN / rms).to(device)

    def loss(rows: np.ndarray) -> Tensor:
        with mixed_precision(device):
            vectors = module(*module.padded(texts.take(rows)), pooling=pooling)[:, 0]
        return Objective(task).in_torch(network(vectors), rows)

    def validation() -> float:
        vectors = torch.from_numpy(module.embed(valid_texts, pooling=pooling)[:, 0])
        return Objective(task).validation_loss(network(vectors.to(device)).cpu().numpy(), fold.valid)

    now = time.monotonic()
    history = train(
        network,
        lambda: bucket_by_length(train_rows, texts.lengths, settings.batch_size, _MAX_BATCH_TOKENS, random),
        loss,
        validation,
        Recipe(
            settings.epochs,
            settings.learning_rate,
            settings.patience,
            weight_decay=settings.weight_decay,
            schedule="linear",
        ),
        deadline=now + 0.93 * (task.deadline - now) / (len(task.folds) - member),
        progress=lambda done, detail: task.progress((member + done) / len(task.folds), detail),
    )
    saved, head = encoder.with_weights(module.weights()).to_saved(), network.head.requires_grad_(False).cpu()
    saved.arrays.update(weights=(head.weight.T * network.scale).numpy(), biases=head.bias.numpy())
    with use_device(task.device):  # the logits of what is saved, which is quantised
        logits = Pretrained(saved).logits(task.corpus.take(fold.valid))
    parameters = sum(each.numel() for each in network.parameters())
    return Fit(saved, logits, parameters, asdict(history) | encoder.record)
