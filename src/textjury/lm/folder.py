"""A language model's folder: a manifest, one checksummed safetensors file, and the results."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from textjury.lm.networks import Network, build
from textjury.lm.settings import LanguageSettings
from textjury.lm.tokeniser import LearnedTokeniser
from textjury.markers import LANGUAGE_MODEL
from textjury.run.store import RESULTS, read_checked, read_versioned, reading
from textjury.serialisation import Saved, to_bytes, to_json

FORMAT = 1
MANIFEST, WEIGHTS = LANGUAGE_MODEL.marker, "lm.safetensors"


def folder_files(
    tokeniser: LearnedTokeniser, network: Network, frequencies: np.ndarray, results: dict[str, Any]
) -> dict[str, bytes]:
    arrays = {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}
    arrays |= {"tokens": tokeniser.to_array(), "frequencies": frequencies}
    weights = to_bytes(Saved({"settings": tokeniser.settings}, arrays))
    manifest = {"format": FORMAT, "checksum": hashlib.sha256(weights).hexdigest()}
    return {WEIGHTS: weights, MANIFEST: to_json(manifest), RESULTS: to_json(results)}


def read_folder(path: Path) -> tuple[LearnedTokeniser, Network, np.ndarray, dict[str, Any]]:
    with reading(path):
        manifest = msgspec.json.decode(read_versioned(path, MANIFEST, "language model", FORMAT))
        saved = read_checked(path / WEIGHTS, manifest["checksum"])
        settings = msgspec.convert(saved.meta["settings"], LanguageSettings)
        tokeniser = LearnedTokeniser.from_array(saved.array("tokens", np.uint8, None), settings)
        with torch.random.fork_rng([]):
            network = build(settings, len(tokeniser))
        network.load_state_dict({name: torch.tensor(saved.arrays[name]) for name in network.state_dict()})
        frequencies = saved.array("frequencies", np.float64, len(tokeniser))
        return tokeniser, network.eval(), frequencies, msgspec.json.decode((path / RESULTS).read_bytes())
