"""An encoder's configuration and weights, and the back end that runs them on each device."""

import importlib.util
import math
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import safetensors

from textjury.errors import InputError
from textjury.extras import require
from textjury.hub import Snapshot, loading
from textjury.kernels.devices import expected_bytes
from textjury.kernels.threads import thread_count
from textjury.models.pretrained.engine import Engine
from textjury.models.pretrained.weights import Arrays, Config, float_weights, quantise_weights, supports

if TYPE_CHECKING:
    from textjury.models.pretrained.torch_encoder import TorchEncoder


# Parameters times bytes of text that one thread encodes while torch, transformers and CUDA would start.
_WORK_WORTH_A_GPU = 4e12


def encoder_device(name: str, parameters: float) -> str:
    """Resolve a device's name for inference with an encoder whose layers have so many parameters.

    `auto` imports torch only for a large job, and where a GPU's driver is installed.
    """
    if name == "auto" and parameters * expected_bytes.get() < _WORK_WORTH_A_GPU * thread_count():
        return "cpu"
    if name == "auto":
        driver = shutil.which("nvidia-smi") or Path("/dev/kfd").exists()  # CUDA or ROCm
        name = name if driver and all(map(importlib.util.find_spec, ("torch", "transformers"))) else "cpu"
    if name == "cpu":
        return name
    require("torch", "pretrained")
    from textjury.training import resolve_device

    return resolve_device(name).type


class Network:
    """`arrays` are the engine's if `quantised`, and otherwise floats under transformers' names."""

    def __init__(self, config: dict[str, Any], arrays: Arrays, quantised: bool) -> None:
        self.config, self.arrays, self.quantised = config, arrays, quantised
        self._back_ends: dict[str, Any] = {}

    @classmethod
    def from_floats(cls, config: dict[str, Any], weights: Arrays) -> Network:
        """Round the weights to what a run saves: 8 bits for the engine, or else half precision."""
        if supports(config):
            return cls(config, quantise_weights(config, weights), quantised=True)
        return cls(config, halved(weights), quantised=False)

    @classmethod
    def load(cls, model: Snapshot) -> Network:
        config = model.config()
        if _needs_transformers(config):
            module = loading.load_weights(model)
            module.pooler = None
            config = msgspec.json.decode(module.config.to_json_string(use_diff=False))
            weights = {name: tensor.numpy() for name, tensor in module.state_dict().items()}
        else:
            weights = {}
            for file in model.weight_files():
                weights |= read_weights(model, file)
        config.pop("_name_or_path", None)
        try:
            return cls.from_floats(config, weights)
        except (ValueError, KeyError, TypeError) as error:
            raise model.damaged(error) from error

    def float_weights(self) -> Arrays:
        return float_weights(self.config, self.arrays) if self.quantised else self.arrays

    def module(self) -> TorchEncoder:
        """A new torch module with these weights in float32."""
        require("transformers", "pretrained")
        from textjury.models.pretrained.torch_encoder import TorchEncoder

        return TorchEncoder.rebuild(self.config, self.float_weights())

    def device(self, name: str) -> str:
        return encoder_device(name, layer_parameters(self.config) or math.inf)

    def on(self, device: str) -> Engine | TorchEncoder:
        """The back end for a resolved device, which is built once."""
        if device not in self._back_ends:
            own = self.quantised and device == "cpu"
            self._back_ends[device] = Engine(self.config, self.arrays) if own else self.module().to(device)
        return self._back_ends[device]


def _needs_transformers(config: Config) -> bool:
    return bool(config.get("auto_map")) or not supports(config)


def dimensions(config: Config) -> tuple[int, int]:
    """The width and the number of layers, which architectures name differently."""
    names = ("hidden_size", "dim", "n_embd", "d_model"), ("num_hidden_layers", "n_layers", "n_layer")
    width, layers = (next((config[name] for name in each if name in config), 0) for each in names)
    return width, layers


def layer_parameters(config: Config) -> float:
    """About how many parameters the layers have, which sets the cost of a token."""
    width, layers = dimensions(config)
    return 12.0 * width**2 * layers


def halved(weights: Arrays) -> Arrays:
    return {
        name: each.astype(np.float16) if each.dtype.kind == "f" else each for name, each in weights.items()
    }


def read_weights(model: Snapshot, file: str) -> dict[str, np.ndarray]:
    """The tensors in a safetensors file. NumPy has no bfloat16, so those are widened to float32."""
    try:
        with safetensors.safe_open(model.folder / file, "numpy") as tensors:
            types = {name: tensors.get_slice(name).get_dtype() for name in tensors.keys()}  # noqa: SIM118
            arrays = {name: tensors.get_tensor(name) for name, kind in types.items() if kind != "BF16"}
        if len(arrays) < len(types):
            for name, raw in safetensors.deserialize((model.folder / file).read_bytes()):
                if name not in arrays:
                    wide = np.frombuffer(raw["data"], "<u2").astype(np.uint32) << 16
                    arrays[name] = wide.view(np.float32).reshape(raw["shape"])
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise model.damaged(error) from error
    return arrays


def require_encoder(model: Snapshot) -> None:
    """Refuse, before its weights are fetched, a model that cannot serve as an encoder."""
    config = model.config()
    if "model_type" not in config:
        raise model.damaged("its config.json names no model_type")
    if _needs_transformers(config) and loading.load_config(model).is_encoder_decoder:
        raise InputError(
            f"{model.name} is an encoder-decoder model. Choose an encoder, such as one of the BERT family."
        )
