"""The training loop for torch modules, and torch's devices, threads and seeds."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from textjury.errors import InputError
from textjury.kernels.devices import require_device_name
from textjury.kernels.threads import thread_count
from textjury.nn.adam import Adam  # before torch, so that its absence gets the install command
from textjury.training_loop import History, Interrupted, Recipe, run_epochs

# isort: split
import torch
from torch import Tensor

__all__ = ["History", "Interrupted", "Recipe", "resolve_device", "seeded", "torch_threads", "train"]


def train[Batch](
    network: torch.nn.Module,
    batches: Callable[[], Sequence[Batch]],
    loss: Callable[[Batch], Tensor],
    validate: Callable[[], float],
    recipe: Recipe,
    deadline: float = math.inf,
    progress: Callable[[float, str], None] = lambda done, detail: None,
) -> History:
    """Train `network` in place, and leave it in evaluation mode with its best weights.

    `batches` is called once an epoch; `validate` returns a loss. A `deadline` on time.monotonic's clock
    squeezes the schedule, so that a run that is short of time still ends at a low learning rate.
    """
    optimiser = Adam(network.parameters(), recipe.weight_decay, recipe.clip, recipe.sparse_rate)

    def epoch() -> Sequence[Batch]:
        network.train()
        return batches()

    def step(batch: Batch, learning_rate: float) -> Tensor:
        value = loss(batch)
        value.backward()
        optimiser.step(learning_rate)
        return value.detach().float()

    @torch.no_grad()
    def evaluate() -> float:
        network.eval()
        return validate()

    def checkpoint() -> Callable[[], object]:
        weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        return lambda: network.load_state_dict(weights)

    try:
        return run_epochs(epoch, step, evaluate, checkpoint, recipe, deadline, progress)
    finally:
        network.eval()


def resolve_device(name: str) -> torch.device:
    require_device_name(name)
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
        "cpu": lambda: True,
    }
    if name == "auto":
        name = next(kind for kind, present in available.items() if present())
    if not available[name]():
        raise InputError(f"PyTorch {torch.__version__} sees no {name} device. Use --device cpu or auto.")
    return torch.device(name)


@contextlib.contextmanager
def torch_threads() -> Iterator[None]:
    """Give torch our thread count inside the block, and the caller's own back after it."""
    theirs, ours = torch.get_num_threads(), thread_count()
    if theirs == ours:
        yield
        return
    torch.set_num_threads(ours)
    try:
        yield
    finally:
        torch.set_num_threads(theirs)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch inside the block, without disturbing the caller's random numbers."""
    gpus = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(gpus, device_type=device.type), torch_threads():
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.get_device_module(device).manual_seed(seed)
        yield
