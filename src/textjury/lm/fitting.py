"""Training on plain text: the first 85% trains, the next 5% validates, and the last tenth is held out."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from textjury import training
from textjury.errors import InputError, TrainingError
from textjury.kernels.threads import limit_threads
from textjury.lm.model import LanguageModel
from textjury.lm.networks import Network, RecurrentNetwork, build
from textjury.lm.scoring import PASSES, Score, score
from textjury.lm.settings import LanguageSettings, choose_settings
from textjury.lm.tokeniser import LearnedTokeniser, checked_text, normalise

_HELD_OUT, _VALID = 0.1, 0.05
_MAX_VALID = 200_000  # characters; more would slow each epoch and pick the same one
_MIN_CHARACTERS = 200
_FEW_TOKENS = 5000  # beyond this, a part of the masks is enough to pick an epoch
_MASK_RATE = 0.2  # share of a window's tokens


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C came after at least one epoch. `model` is as it was after the best of them."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model


def train(
    text: str,
    model: str = "lstm",
    *,
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    budget: float | None = None,
    progress: Callable[[float, str], None] = lambda done, detail: None,
    **overrides: Any,
) -> LanguageModel:
    """Train an lstm, gru, rnn, transformer or masked model. `budget` is the most seconds to train for.

    Other keywords are settings, such as tokens="words" or epochs=10. The scores are in the model's `results`.
    """
    started, text = time.monotonic(), checked_text(text)
    settings = choose_settings(len(text), overrides | {"model": model})
    if seed < 0 or (budget is not None and not budget > 0):
        raise InputError("The seed must not be negative, and the budget must be more than 0 seconds.")
    torch_device = training.resolve_device(device)
    parts = _split_text(normalise(text, settings))
    tokeniser = LearnedTokeniser.fit(parts["train"], settings)
    ids = {name: tokeniser.encode(part) for name, part in parts.items()}
    if len(tokeniser) < 2 or any((part[1:] == tokeniser.unknown).all() for part in ids.values()):
        raise InputError(
            "The text has too few tokens that recur to learn from and be scored on. "
            "Give more of it, or use characters as tokens."
        )
    counts = np.bincount(ids["train"], minlength=len(tokeniser))[: len(tokeniser)] + 0.5
    frequencies = counts / counts.sum()

    with limit_threads(threads), training.seeded(seed, torch_device):
        network = build(settings, len(tokeniser))
        # Starting as the unigram baseline spares the first steps from learning it.
        network.bias.data = torch.from_numpy(np.log(frequencies)).float()
        sampler = WindowSampler(network.to(torch_device), ids["train"], settings, np.random.default_rng(seed))

        def scored(part: str, **options: int) -> Score:
            return score(network, ids[part], tokeniser.unknown, len(parts[part]), frequencies, **options)

        def validate() -> float:
            return scored("valid", passes=2 if len(ids["valid"]) > _FEW_TOKENS else PASSES).loss

        recipe = training.Recipe(
            epochs=settings.epochs,
            learning_rate=settings.learning_rate,
            patience=settings.patience,
            weight_decay=settings.weight_decay,
            schedule="linear",
        )
        deadline = started + (budget or math.inf)
        try:
            history = training.train(
                network, sampler.batches, sampler.loss, validate, recipe, deadline, progress
            )
        except TrainingError as error:
            raise InputError(f"The {model} could not be trained: {error}.") from None
        except training.Interrupted as interruption:
            history = interruption.history
        trained = LanguageModel(model, tokeniser, network, frequencies)
        trained.results = {
            "settings": msgspec.to_builtins(settings),
            "seed": seed,
            "device": torch_device.type,
            "parameters": trained.parameters,
            "vocabulary": len(tokeniser),
            "tokens": {name: len(part) for name, part in ids.items()},
            "train_seconds": time.monotonic() - started,
            **asdict(history),
            "held_out": asdict(scored("held_out")),
        }
    if history.stopped_by == "interrupt":
        raise TrainingInterrupted(trained)
    return trained


def _split_text(text: str) -> dict[str, str]:
    """In order, not at random: neighbouring passages are too alike to test each other."""
    if len(text.strip()) < _MIN_CHARACTERS:
        raise InputError(
            f"The text has {len(text.strip())} characters, and a language model needs at least "
            f"{_MIN_CHARACTERS}. Give a longer one: 100,000 is a fair start."
        )
    held_out = int(len(text) * (1 - _HELD_OUT))
    valid = held_out - min(int(len(text) * _VALID), _MAX_VALID)
    return {"train": text[:valid], "valid": text[valid:held_out], "held_out": text[held_out:]}


class WindowSampler:
    """An epoch's batches of windows, and the loss on each. Unknown tokens are read, but never asked for."""

    def __init__(
        self, network: Network, ids: np.ndarray, settings: LanguageSettings, random: np.random.Generator
    ) -> None:
        self.network, self.ids, self.random = network, torch.from_numpy(ids).to(network.device), random
        self.width = min(settings.context, len(ids) - 1)
        self.rows = min(settings.batch_size, len(ids) // self.width)
        self.state: Any = None

    def batches(self) -> list[np.ndarray]:
        """Where each window starts. The text is a ring that is cut at a new place each epoch."""
        windows = len(self.ids) // (self.width * self.rows) * self.rows
        starts = self.random.integers(len(self.ids)) + self.width * np.arange(windows)
        if isinstance(self.network, RecurrentNetwork):
            self.state = None
            return list(starts.reshape(self.rows, -1).T)  # each row goes on where its last window stopped
        return list(self.random.permutation(starts).reshape(-1, self.rows))

    def loss(self, starts: np.ndarray) -> Tensor:
        network = self.network
        windows = self.ids[torch.from_numpy((starts[:, None] + np.arange(self.width + 1)) % len(self.ids))]
        inputs, targets = windows[:, :-1], windows[:, 1:]  # (rows, width)
        if isinstance(network, RecurrentNetwork):
            logits, state = network(inputs, self.state)
            self.state = (
                tuple(part.detach() for part in state) if isinstance(state, tuple) else state.detach()
            )
            logits, targets = logits.flatten(0, 1), targets.flatten()
        elif network.mask is None:
            logits, targets = network(inputs, torch.ones_like(inputs, dtype=torch.bool)), targets.flatten()
        else:
            masked = torch.from_numpy(self.random.random(inputs.shape) < _MASK_RATE).to(inputs.device)
            logits, targets = network(inputs.masked_fill(masked, network.mask), masked), inputs[masked]
        total = cross_entropy(logits, targets, ignore_index=network.vocab_size, reduction="sum")
        return total / (targets != network.vocab_size).sum().clamp(min=1)
