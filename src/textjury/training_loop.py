"""The training loop, for any back end: a schedule, early stopping, and the best weights restored."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from textjury.errors import TrainingError
from textjury.kernels.memory import free_spare

_WARM_UP = 0.05  # share of a linear schedule over which the rate rises


@dataclass(frozen=True)
class Recipe:
    epochs: int = 15
    learning_rate: float = 1e-3
    patience: int = 2  # epochs without a lower validation loss before training stops
    clip: float = 1.0  # largest gradient norm; 0 for no clipping
    weight_decay: float = 0.0
    schedule: Literal["constant", "linear"] = "constant"
    sparse_rate: float = 1.0  # multiplies the learning rate of embeddings with sparse gradients


@dataclass
class History:
    train_loss: list[float] = field(default_factory=list)
    valid_loss: list[float] = field(default_factory=list)
    epoch_seconds: list[float] = field(default_factory=list)  # without validation; with waits for a thread
    best_epoch: int = 0  # from 1
    stopped_by: Literal["epochs", "patience", "time", "divergence", "interrupt"] = "epochs"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came after at least one epoch, and the network has its best weights."""

    def __init__(self, history: History) -> None:
        self.history = history


def run_epochs[Batch](
    batches: Callable[[], Sequence[Batch]],
    step: Callable[[Batch, float], Any],
    validate: Callable[[], float],
    checkpoint: Callable[[], Callable[[], object]],
    recipe: Recipe,
    deadline: float,
    progress: Callable[[float, str], None],
) -> History:
    """`step` takes a batch and a learning rate, and gives its loss, which may stay on a GPU.

    `checkpoint` copies the weights, and gives a function that puts them back.
    """
    history, restore_best = History(), None
    started = time.monotonic()
    try:
        for epoch in range(recipe.epochs):
            epoch_started, losses, epoch_batches = time.perf_counter(), [], batches()
            for number, batch in enumerate(epoch_batches):
                time_used = (time.monotonic() - started) / max(deadline - started, 1e-9)
                if time_used >= 1 and (epoch or number):
                    history.stopped_by = "time"
                    break
                done = max(
                    (epoch + (number + 0.5) / len(epoch_batches)) / recipe.epochs, min(time_used, 0.99)
                )
                losses.append(step(batch, recipe.learning_rate * _rate(recipe.schedule, done)))
                progress(done, f"epoch {epoch + 1}")
            if not losses:
                break
            train_loss = float(sum(losses)) / len(losses)
            history.epoch_seconds.append(time.perf_counter() - epoch_started)
            valid_loss = float(validate())
            if not math.isfinite(train_loss + valid_loss):
                history.stopped_by = "divergence"
                break
            if valid_loss < min(history.valid_loss, default=math.inf):
                restore_best, history.best_epoch = checkpoint(), epoch + 1
            history.train_loss.append(train_loss)
            history.valid_loss.append(valid_loss)
            if history.stopped_by == "time":
                break
            if epoch + 1 - history.best_epoch >= recipe.patience:
                history.stopped_by = "patience"
                break
    except KeyboardInterrupt:
        if restore_best is None:
            raise
        history.stopped_by = "interrupt"
    free_spare()
    if restore_best is None:
        raise TrainingError(
            "its loss diverged to NaN or infinity in the first epoch; lower its learning_rate"
        )
    restore_best()
    if history.stopped_by == "interrupt":
        raise Interrupted(history)
    return history


def _rate(schedule: str, done: float) -> float:
    return min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)) if schedule == "linear" else 1.0
