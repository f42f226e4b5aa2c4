"""A pretrained sentence encoder, from raw texts to vectors. It needs no torch where the engine runs it."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from textjury import hub
from textjury.cluster.workers import Workers, encoder_workers
from textjury.hub import loading
from textjury.kernels import precompile
from textjury.kernels.devices import wanted_device
from textjury.kernels.threads import limit_threads, share_rows
from textjury.models import COMPILE_ENCODER
from textjury.models.embeddings import unit
from textjury.models.pretrained.engine import Pooling
from textjury.models.pretrained.network import (
    Arrays,
    Network,
    dimensions,
    halved,
    read_weights,
    require_encoder,
)
from textjury.models.pretrained.spec import EncoderSpec, read_spec
from textjury.serialisation import Saved
from textjury.text import Ragged
from textjury.text.tokenizer import load_tokenizer, token_ids

_TEXTS_AT_ONCE = 2_000  # that are tokenised
_CACHED_ENCODERS = 4
# On a cluster. A smaller task would not repay sending it, and several a worker even out their speeds.
_FEWEST_TASK_TOKENS, _MOST_TASK_TOKENS, _TASKS_A_WORKER = 512, 65_536, 4
# What the names of saved weights start with: the engine's arrays, or floats under transformers' names.
_QUANTISED, _FLOAT = "engine.", "model."


@dataclass(frozen=True, eq=False)
class Encoder:
    network: Network
    tokenizer_json: bytes
    spec: EncoderSpec
    dense: dict[int, np.ndarray]  # position in spec.modules -> (inputs + 1, outputs), the last row the bias
    device: str = "cpu"
    commit: str | None = None  # None for a local folder

    @classmethod
    def fetch(
        cls,
        name: str | Path,
        max_length: int = 256,
        pooling: Pooling | None = None,
        prefix: str | None = None,
        device: str = "cpu",
        progress: hub.Progress | None = None,
    ) -> Encoder:
        """Open a folder, or `NAME[@REVISION]` on the hub. None keeps the model's own pooling or prefix.

        Raises HubUnreachableError within seconds if files are needed and the hub does not answer.
        """
        model = hub.locate(name, hub.SHORT_TIMEOUT)
        require_encoder(model)
        if not all((model.folder / file).is_file() for file in model.weight_files()):
            precompile.schedule_tasks([COMPILE_ENCODER])  # to run during the download
            precompile.start_tasks()
        spec, dense_files = read_spec(model, max_length, pooling, prefix)
        model.fetch_model(progress, dense_files)
        # A folder's files may be rewritten while the process lives.
        stats = [path.stat() for path in sorted(model.folder.iterdir()) if path.is_file()]
        version = tuple((each.st_size, each.st_mtime_ns) for each in stats)
        network, tokenizer = _load(model.name, model.folder.absolute(), version)
        places = [place for place, module in enumerate(spec.modules) if module != "normalize"]
        dense = {place: _read_dense(model, file) for place, file in zip(places, dense_files, strict=True)}
        encoder = cls(network, tokenizer, spec, dense, network.device(device), model.commit)
        try:
            encoder.embed([""])  # files that do not fit together should fail here, not later
        except (ValueError, KeyError) as error:
            raise model.damaged(error) from error
        return encoder

    @classmethod
    def restore(cls, saved: Saved, key: str = "") -> Encoder:
        """The encoder that `to_saved(key)` stored, on the device that `use_device` asks for."""

        def arrays(start: str) -> dict[str, np.ndarray]:
            start = key + start
            return {
                name.removeprefix(start): each
                for name, each in saved.arrays.items()
                if name.startswith(start)
            }

        config, quantised = saved.meta[f"{key}config"], arrays(_QUANTISED)
        network = (
            Network(config, quantised, True) if quantised else Network.from_floats(config, arrays(_FLOAT))
        )
        return cls(
            network,
            saved.arrays[f"{key}tokenizer"].tobytes(),
            msgspec.convert(saved.meta[f"{key}reading"], EncoderSpec),
            {int(place): each for place, each in arrays("dense.").items()},
            network.device(wanted_device.get()),
            saved.meta.get(f"{key}commit"),
        )

    def to_saved(self, key: str = "", half: bool = False) -> Saved:
        """All that `restore` needs, with every name starting with `key`, so that one Saved can hold several.

        With `half`, weights are float16 even where the engine's arrays would be smaller.
        """
        quantised = self.network.quantised and not half
        weights = self.network.arrays if quantised else halved(self.network.float_weights())
        arrays = {(_QUANTISED if quantised else _FLOAT) + name: each for name, each in weights.items()}
        arrays |= {f"dense.{place}": each for place, each in self.dense.items()}
        arrays["tokenizer"] = np.frombuffer(self.tokenizer_json, np.uint8)
        meta = {"config": self.network.config, "reading": msgspec.to_builtins(self.spec)} | self.record
        return Saved(*({key + name: each for name, each in part.items()} for part in (meta, arrays)))

    def with_weights(self, weights: Arrays) -> Encoder:
        """A copy with fine-tuned weights. Its new head takes the place of the modules after pooling."""
        network = Network.from_floats(self.network.config, weights)
        return replace(self, network=network, spec=copy.replace(self.spec, modules=()), dense={})

    @functools.cached_property
    def tokenizer(self) -> Any:
        return _tokenizer(self.tokenizer_json)[0]

    @property
    def width(self) -> int:
        """The length of the vectors that `embed` gives."""
        return self.dense[max(self.dense)].shape[1] if self.dense else self.network.on(self.device).width

    @property
    def layers(self) -> int:
        return dimensions(self.network.config)[1]

    @property
    def parameters(self) -> int:
        return sum(each.size for each in (*self.network.arrays.values(), *self.dense.values()))

    @property
    def record(self) -> dict[str, Any]:
        """What a fit's record says of the encoder."""
        return {"commit": self.commit} if self.commit else {}

    def tokenise(self, texts: Sequence[str]) -> Ragged:
        """Token ids. A text over the limit keeps its opening and its close, which tend to say most."""
        rows: list[list[int]] = []
        for batch in batched(texts, _TEXTS_AT_ONCE, strict=False):
            plain = [self.spec.prepared(text) for text in batch]
            rows += (self.spec.cut(ids or [0]) for ids in token_ids(self.tokenizer, plain))
        return Ragged.from_lists(rows)

    def embed(
        self,
        texts: Sequence[str],
        layers: Sequence[int] = (-1,),
        progress: Callable[[float], None] = lambda done: None,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """(texts, len(layers), width) float32. Each distinct text is embedded once.

        `layers` index the hidden states: 0 is the embedding layer, and -1 the last. Each is pooled, and
        passed through the model's own Dense and Normalize modules, if it has any. A row of `weights`,
        (len(layers), max_length), that is not all zeros replaces the pooling by a mean weighted by position.
        """
        places: dict[str, int] = {}
        rows = np.array([places.setdefault(text, len(places)) for text in texts], np.int64)
        ids = self.tokenise(list(places))
        if (workers := encoder_workers.get()) and len(ids.ids) >= 2 * _FEWEST_TASK_TOKENS:
            vectors = self._embed_on(workers, ids, layers, progress, weights)
        else:
            vectors = self.network.on(self.device).embed(ids, layers, self.spec.pooling, progress, weights)
        for place, module in enumerate(self.spec.modules):
            if module == "normalize":
                vectors = unit(vectors)
            else:
                vectors = vectors @ self.dense[place][:-1] + self.dense[place][-1]
                vectors = np.tanh(vectors) if module == "tanh" else vectors
        return vectors if len(places) == len(rows) else vectors[rows]

    def _embed_on(
        self,
        workers: Workers,
        ids: Ragged,
        layers: Sequence[int],
        progress: Callable[[float], None],
        weights: np.ndarray | None,
    ) -> np.ndarray:
        """The pooled layers, from a task for each chunk of texts. In the engine, chunks change no bit."""
        with limit_threads(_TASKS_A_WORKER * workers.slots):
            chunks = share_rows(ids.offsets, _FEWEST_TASK_TOKENS, _MOST_TASK_TOKENS)
        calls, parts = ((ids.slice(*chunk), layers, weights) for chunk in chunks), {}
        for place, part in workers.results(self._embed_chunk, calls):
            parts[place] = part
            progress(len(parts) / len(chunks))
        return np.concatenate([parts[place] for place in range(len(chunks))])

    @functools.cached_property
    def _embed_chunk(self) -> Callable[..., np.ndarray]:
        """What workers are sent: the weights, without the tokenizer or this process's back ends."""
        network = Network(self.network.config, self.network.arrays, self.network.quantised)
        return functools.partial(_pooled, network, self.spec.pooling)

    def vocabulary_words(self) -> list[str]:
        """The tokens that are whole words or numbers, in the vocabulary's order."""
        spelled = (self.tokenizer.decode([each]) for each in range(self.tokenizer.get_vocab_size()))
        return [word.strip() for word in spelled if word.strip().isalnum()]


def _pooled(
    network: Network, pooling: Pooling, ids: Ragged, layers: Sequence[int], weights: np.ndarray | None
) -> np.ndarray:
    return network.on(network.device(wanted_device.get())).embed(ids, layers, pooling, weights=weights)


@functools.lru_cache(_CACHED_ENCODERS)
def _load(name: str, folder: Path, version: object) -> tuple[Network, bytes]:
    """The weights, and the text of tokenizer.json."""
    model = hub.Snapshot(name, folder)
    if not (spec := model.json("tokenizer.json")):
        spec = msgspec.json.decode(loading.load_tokenizer(model).backend_tokenizer.to_str())
    lower, normalizer = model.json("tokenizer_config.json").get("do_lower_case"), spec.get("normalizer") or {}
    if normalizer.get("type") == "BertNormalizer" and isinstance(lower, bool):
        normalizer["lowercase"] = lower  # where the two files differ, transformers follows this one
    return Network.load(model), msgspec.json.encode(spec)


@functools.lru_cache(_CACHED_ENCODERS)
def _tokenizer(content: bytes) -> list[Any]:
    """A list that starts with the tokenizer, which is parsed once for all the encoders that share it."""
    try:
        holder = [load_tokenizer(content)]
    except Exception as error:  # the library raises no narrower class
        raise ValueError(f"tokenizer.json: {error}") from error
    # A cycle is not freed as a command exits, which spares 0.2 s for a large vocabulary.
    holder.append(holder)
    return holder


def _read_dense(model: hub.Snapshot, file: str) -> np.ndarray:
    arrays = read_weights(model, file)
    if (weight := arrays.get("linear.weight")) is None:
        raise model.damaged(f"{file} lacks linear.weight")
    return np.vstack([weight.T, arrays.get("linear.bias", np.zeros(len(weight)))]).astype(np.float32)
