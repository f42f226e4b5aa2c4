"""`embed`: frozen pretrained encoders, read at several layers, with a linear probe."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from textjury.cluster.workers import encoder_workers
from textjury.errors import TooCostlyError
from textjury.models.base import Fit, Model, Positive, Task
from textjury.models.embeddings import unit
from textjury.models.pretrained import costs
from textjury.models.pretrained.encoder import Encoder
from textjury.models.pretrained.model import EncoderSettings, fetch_encoder
from textjury.models.pretrained.probe import PENALTY, ProbeLearner, fit_probe
from textjury.models.pretrained.semi_supervised import Pool, fit_semi_supervised
from textjury.serialisation import Saved
from textjury.text import Corpus, tokenise

_SHARE, _POOL_SHARE = 0.35, 0.2  # of the allowance
_FEWEST_IN_POOL, _POOL_CHUNKS = 20, 16
_MOST_ROWS_FOR_INNER_LAYERS = 50_000  # they take four times the memory
# Each block's depth as a share of the layers, whether it reads only the opening tokens, and its prior weight.
# Topics show best in the last layer, sentiment a little earlier, and the kind of sentence in its opening.
_BLOCKS = ((1.0, False, 1.0), (0.84, False, 0.5), (0.75, True, 0.15), (0.0, False, 0.15))
_OPENING = 0.7 ** np.arange(24, dtype=np.float32)  # the weight of each of a text's first tokens


class EmbedSettings(EncoderSettings, frozen=True):
    encoder: str | Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]  # type: ignore[assignment]
    penalty: Positive | None = None  # None chooses it on validation rows, if there are enough
    inner_layers: bool = False
    class_names: bool = False
    keep_encoders: bool = False  # even one that the head has no use for, to measure familiarity
    pool_texts: Annotated[int, msgspec.Meta(ge=0)] | None = None  # to embed; None is as many as time allows


class _Source:
    """An encoder with the blocks to read from it, and their vectors for the texts that it has seen."""

    def __init__(self, task: Task, name: str, settings: EmbedSettings) -> None:
        self.name, self.encoder = name, fetch_encoder(task, name, settings)
        self.priors: dict[tuple[int, bool], float] = {}  # by layer and opening
        for depth, opening, prior in _BLOCKS[: None if settings.inner_layers else 1]:
            self.priors.setdefault((int(depth * self.encoder.layers), opening), prior)
        self.layers = [layer for layer, _ in self.priors]
        length = self.encoder.spec.max_length
        first = len(self.encoder.tokenise([""])[0]) - 1  # after any prefix
        opening_weights = np.pad(_OPENING, (first, length))[:length]
        self.positions = np.stack([opening_weights * opening for _, opening in self.priors])
        self.seen: dict[str, np.ndarray] = {}

    def embed(
        self, texts: Sequence[str], progress: Callable[[float], None] = lambda done: None
    ) -> np.ndarray:
        """(blocks, texts, width) unit vectors."""
        return unit(self.encoder.embed(texts, self.layers, progress, self.positions)).swapaxes(0, 1)

    def blocks(
        self, texts: Sequence[str], progress: Callable[[float], None] = lambda done: None
    ) -> list[np.ndarray]:
        """The same for each block, kept for later calls."""
        if new := [text for text in texts if text not in self.seen]:
            self.seen.update(zip(new, self.embed(new, progress).swapaxes(0, 1), strict=True))
        return list(np.stack([self.seen[text] for text in texts], axis=1))


@dataclass
class _Part:
    """One encoder's term in the logits."""

    encoder: Encoder
    layers: list[int]
    positions: np.ndarray | None  # (layers, max_length) pooling weights
    centres: np.ndarray  # (layers, width)
    weights: np.ndarray  # (layers * width, outputs)
    mean: np.ndarray  # (width,) of the last layer
    source: _Source | None = None  # within a trial, which has encoded most texts already

    @classmethod
    def restore(cls, saved: Saved, key: str, outputs: int) -> _Part:
        """Runs before format 3 have the last layer alone, of one encoder whose key is empty."""
        encoder, layers = Encoder.restore(saved, key), saved.meta.get(f"{key}layers", [-1])
        size, length = len(layers) * encoder.width, encoder.spec.max_length
        centres = saved.array(f"{key}centre", np.float32, size)
        return cls(
            encoder,
            layers,
            saved.array(f"{key}positions", np.float32, len(layers), length) if key else None,
            centres.reshape(len(layers), -1),
            saved.array(f"{key}weights", np.float32, size, outputs),
            saved.array(f"{key}mean", np.float32, encoder.width) if key else centres,
        )

    def blocks(self, texts: list[str]) -> np.ndarray:
        """(texts, 1 + layers, width) unit vectors: the encoder's own, then those that the head reads."""
        if self.source and self.positions is not None:
            known = dict(zip(self.source.priors, self.source.blocks(texts), strict=True))
            weighted = [bool(each.any()) for each in self.positions]
            keys = [next(iter(known)), *zip(self.layers, weighted, strict=True)]
            return np.stack([known[key] for key in keys], 1)
        positions = None if self.positions is None else np.pad(self.positions, ((1, 0), (0, 0)))
        return unit(self.encoder.embed(texts, [-1, *self.layers], weights=positions))

    def logits(self, blocks: np.ndarray) -> np.ndarray:
        return unit(blocks[:, 1:] - self.centres).reshape(len(blocks), len(self.weights)) @ self.weights


class Embed(Model):
    @staticmethod
    def defaults(name: str, task: Task) -> EmbedSettings:
        # Without labelled rows, the pool or the names show the language.
        shown = task.corpus if task.folds else tokenise(task.labels.phrases())
        if task.pool and not task.folds:
            shown = task.pool.take(np.arange(min(len(task.pool), 200)))
        encoders = costs.encoders_to_embed(replace(task, corpus=shown), _SHARE)
        return EmbedSettings(
            encoder=encoders,
            inner_layers=len(task.corpus) <= _MOST_ROWS_FOR_INNER_LAYERS,
            class_names=True,
            keep_encoders=task.rejects_unfamiliar,
        )

    @staticmethod
    def vary(settings: EmbedSettings, random: np.random.Generator) -> EmbedSettings:
        penalty = (settings.penalty or PENALTY) * 2 ** random.uniform(-2, 2)
        return copy.replace(settings, penalty=penalty)

    @classmethod
    def fit(cls, task: Task, settings: EmbedSettings) -> Fit:
        sources, texts = _sources(task, settings), task.corpus.texts.to_pylist()
        names = task.labels.phrases() if settings.class_names else []
        blocks: list[np.ndarray] = []
        for place, source in enumerate(sources):

            def progress(done: float, place: int = place) -> None:
                task.progress((place + done) / len(sources), "embedding")
                if done < 1 and task.out_of_time:
                    raise TooCostlyError("the budget ran out before every text was embedded")

            blocks += source.blocks(texts + names, progress)
        owners = np.repeat(np.arange(len(sources)), [len(source.layers) for source in sources])
        priors = np.array([prior for source in sources for prior in source.priors.values()])
        named = [block[len(texts) :] for block in blocks] if names else None
        learner = ProbeLearner(task, [block[: len(texts)] for block in blocks], priors, owners, named)
        pool = _pool(task, sources, settings.pool_texts)
        if pool or not task.folds or task.labels.without_rows().any():
            probe = fit_semi_supervised(learner, pool, settings.penalty)
        else:
            probe = fit_probe(learner, settings.penalty)

        saved, parameters, used = Saved({"keys": []}, {"biases": probe.biases}), probe.biases.size, []
        for place, source in enumerate(sources):
            own = np.flatnonzero(owners == place)
            if not (kept := np.flatnonzero(probe.shares[own]).tolist() or [0] * settings.keep_encoders):
                continue
            key = f"{place}."
            encoder = source.encoder.to_saved(key)
            arrays = {
                "positions": source.positions[kept],
                "centre": np.concatenate([probe.centres[block] for block in own[kept]]),
                "weights": np.vstack([probe.weights[block] for block in own[kept]]),
                "mean": probe.centres[own[0]],
            }
            saved.arrays.update(encoder.arrays | {key + name: each for name, each in arrays.items()})
            saved.meta.update(encoder.meta | {f"{key}layers": [source.layers[block] for block in kept]})
            saved.meta["keys"].append(key)
            parameters += source.encoder.parameters + arrays["weights"].size
            shares = [
                {"layer": layer, "opening": opening, "share": share}
                for (layer, opening), share in zip(source.priors, probe.shares[own].tolist(), strict=True)
                if share
            ]
            used.append({"encoder": source.name, "blocks": shares} | source.encoder.record)
        last_layers = [blocks[np.argmax(owners == int(key[:-1]))][: len(texts)] for key in saved.meta["keys"]]
        record, encodings = probe.record | {"encoders": used}, tuple(map(_in_bytes, last_layers))
        return Fit(
            saved,
            probe.valid_logits,
            parameters,
            record,
            encodings=encodings,
            pool_logits=probe.pool_logits,
            supervised_logits=probe.supervised_logits,
        )

    def __init__(self, saved: Saved) -> None:
        self.biases = saved.array("biases", np.float32, None)
        self.keys = saved.meta.get("keys", [""])  # "N." for the Nth encoder in the settings
        self.parts = [_Part.restore(saved, key, len(self.biases)) for key in self.keys]
        self.max_length = max(part.encoder.spec.max_length for part in self.parts)
        self._encoded = WeakKeyDictionary[Corpus, list[np.ndarray]]()  # for as long as a corpus lives

    def use_cache(self, task: Task, settings: EmbedSettings) -> None:
        sources = _sources(task, settings)
        for key, part in zip(self.keys, self.parts, strict=True):
            part.source = sources[int(key[:-1])]

    def logits(self, corpus: Corpus) -> np.ndarray:
        texts, logits, own = corpus.texts.to_pylist(), self.biases, []
        for part in self.parts:
            blocks = part.blocks(texts)
            logits = logits + part.logits(blocks)
            own.append(blocks[:, 0].copy())
        self._encoded[corpus] = own
        return logits

    def _own_vectors(self, corpus: Corpus) -> list[np.ndarray]:
        if corpus not in self._encoded:
            self.logits(corpus)
        return self._encoded[corpus]

    def encodings(self, corpus: Corpus) -> list[np.ndarray]:
        return list(map(_in_bytes, self._own_vectors(corpus)))

    def vectors(self, corpus: Corpus) -> np.ndarray:
        pairs = zip(self._own_vectors(corpus), self.parts, strict=True)
        return unit(np.hstack([unit(own - part.mean) for own, part in pairs]))

    def vocabulary_words(self) -> list[str]:
        return self.parts[0].encoder.vocabulary_words()

    def to_onnx(self, inputs: Any) -> str:
        from textjury.models.pretrained import onnx

        graph, logits = inputs.graph, self.biases
        for part in self.parts:
            blocks = onnx.unit(graph, onnx.embeddings(inputs, part.encoder, part.layers, part.positions))
            blocks = onnx.unit(graph, graph.Sub(blocks, part.centres))
            logits = graph.Gemm(graph.Flatten(blocks), part.weights, logits)
        return graph.to_float64(logits)


def _in_bytes(vectors: np.ndarray) -> np.ndarray:
    """The same directions in int8."""
    return np.rint(vectors * (127 / (np.abs(vectors).max(axis=1, keepdims=True) + 1e-12))).astype(np.int8)


def _pool(task: Task, sources: list[_Source], most: int | None) -> Pool | None:
    """The pool's first texts, embedded once for a trial. They get half of the time left at most."""
    if (key := (Pool, *sources)) in task.cache or not task.pool:
        return task.cache.get(key)
    if most is None:
        most = costs.affordable_pool(task, task.pool, [source.name for source in sources], _POOL_SHARE)
    texts, stop, chunks = task.pool.texts[:most].to_pylist(), (time.monotonic() + task.deadline) / 2, []
    if len(texts) < max(_FEWEST_IN_POOL, len(task.corpus) / 10):
        return task.cache.setdefault(key, None)
    workers = encoder_workers.get()
    step = (_FEWEST_IN_POOL + len(texts) // _POOL_CHUNKS) * (workers.slots if workers else 1)
    for first in range(0, len(texts), step):
        task.progress(first / len(texts), "embedding unlabelled texts")
        chunks.append([block for source in sources for block in source.embed(texts[first : first + step])])
        if time.monotonic() > stop:
            break
    last_layers = np.cumsum([0, *(len(source.layers) for source in sources[:-1])])
    blocks = [np.vstack(parts) for parts in zip(*chunks, strict=True)]
    return task.cache.setdefault(key, Pool.of(task, blocks, last_layers))


def _sources(task: Task, settings: EmbedSettings) -> list[_Source]:
    """The trial's encoders for these settings. They are fetched only if the task can afford them."""
    names = (settings.encoder,) if isinstance(settings.encoder, str) else settings.encoder
    options = settings.max_length, settings.pooling, settings.prefix, settings.inner_layers
    keys = {name: (_Source, name, *options) for name in names}
    if new := [name for name, key in keys.items() if key not in task.cache]:
        costs.require_affordable(task, new, settings.max_length, costs.EMBEDDING_PASSES, _SHARE)
        task.cache.update({keys[name]: _Source(task, name, settings) for name in new})
    return [task.cache[key] for key in keys.values()]
