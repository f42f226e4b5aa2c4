"""Encoders on transformers: for fine-tuning, for GPUs, and for architectures that the engine lacks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from textjury.hub import loading
from textjury.models.pretrained.engine import Pooling
from textjury.models.pretrained.weights import Arrays, Config
from textjury.text import Ragged
from textjury.training import torch_threads

_TOKENS_AT_ONCE = {"cpu": 2_048, "cuda": 32_768, "mps": 8_192}


class TorchEncoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.width: int = model.config.hidden_size
        model.pooler = None  # unused, and often saved untrained

    @classmethod
    def rebuild(cls, config: Config, weights: Arrays) -> TorchEncoder:
        with torch.random.fork_rng([]):
            tensors = {name: torch.tensor(array) for name, array in weights.items()}
            return cls(loading.rebuild(config, tensors)).requires_grad_(False).eval()

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self.model.state_dict().items()}

    def padded(self, texts: Ragged) -> tuple[Tensor, Tensor]:
        """Token ids and their attention mask, both (texts, longest)."""
        device, lengths = self.model.device, torch.from_numpy(texts.lengths)
        ids = torch.from_numpy(texts.pad(int(lengths.max()), "back")).long()
        return ids.to(device), (torch.arange(ids.shape[1]) < lengths[:, None]).to(device)

    def forward(
        self,
        ids: Tensor,
        mask: Tensor,
        layers: Sequence[int] = (-1,),
        pooling: Pooling = "mean",
        weights: np.ndarray | None = None,
    ) -> Tensor:
        """Pooled hidden states, (texts, layers, width)."""
        ids, inner = ids.masked_fill(~mask, self.model.config.pad_token_id or 0), set(layers) != {-1}
        output = self.model(input_ids=ids, attention_mask=mask.long(), output_hidden_states=inner)
        states = [output.last_hidden_state if each == -1 else output.hidden_states[each] for each in layers]
        by_position = [None] * len(layers) if weights is None else weights
        pooled = [
            _pool(each.float(), mask, pooling, own) for each, own in zip(states, by_position, strict=True)
        ]
        return torch.stack(pooled, dim=1)

    def embed(
        self,
        ids: Ragged,
        layers: Sequence[int] = (-1,),
        pooling: Pooling = "mean",
        progress: Callable[[float], None] = lambda done: None,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """As `Engine.embed`, in batches of similar length and about equal tokens."""
        vectors, done = np.empty((len(ids), len(layers), self.width), np.float32), 0
        with torch.inference_mode(), torch_threads():
            for rows in _token_batches(ids.lengths, _TOKENS_AT_ONCE[self.model.device.type]):
                batch = ids.take(rows)
                vectors[rows] = self(*self.padded(batch), layers, pooling, weights).cpu().numpy()
                done += len(batch.ids)
                progress(done / len(ids.ids))
        return vectors


def _pool(states: Tensor, mask: Tensor, pooling: Pooling, weights: np.ndarray | None) -> Tensor:
    if weights is not None and weights.any():
        shares = torch.tensor(weights, device=mask.device)[torch.arange(mask.shape[1])] * mask
        return (states * shares[:, :, None]).sum(dim=1) / shares.sum(dim=1, keepdim=True).clamp(min=1e-30)
    match pooling:
        case "cls":
            return states[:, 0]
        case "last":
            return states[torch.arange(states.shape[0], device=mask.device), mask.sum(dim=1) - 1]
        case "max":
            return states.masked_fill(~mask[:, :, None], -torch.inf).amax(dim=1)
    return (states * mask[:, :, None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


def _token_batches(lengths: np.ndarray, max_tokens: int) -> Iterator[np.ndarray]:
    rows = np.argsort(-lengths, kind="stable")
    while len(rows):
        longest = lengths[rows[0]]
        batch = rows[: max(1, max_tokens // longest)]
        # A text much shorter than the first waits for the next batch, unless that leaves this one tiny.
        size = max(np.count_nonzero(lengths[batch] >= 0.93 * longest), max_tokens // 8 // longest)
        yield rows[:size]
        rows = rows[size:]
