"""Inference for BERT-style encoders on the CPU, in integers and without torch."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from textjury.errors import InputError
from textjury.kernels import encoder
from textjury.kernels.encoder import BATCH_ROWS, PANEL, QUERIES, Linears, Model, Request, Scratch, Work
from textjury.kernels.lanes import line_aligned
from textjury.kernels.simd import LANES
from textjury.kernels.tasks import new_workers
from textjury.kernels.threads import parallel_map, parallel_stream, thread_count
from textjury.kernels.tiles import GROUP, PRODUCTS_AT_ONCE, SHORT_SUMS, WEIGHT_GROUP, ZERO_POINT
from textjury.models.pretrained import weights as saved
from textjury.models.pretrained.weights import Arrays, Config, whole_blocks
from textjury.text.ragged import Ragged

Pooling = Literal["mean", "cls", "max", "last"]
type Chunk = tuple[list[int], int]  # texts for one call of the kernel, and its passes

_POOLINGS = {"mean": encoder.MEAN, "max": encoder.MAX, "cls": encoder.CLS, "last": encoder.LAST}
_CHUNK_TOKENS = 2 * BATCH_ROWS  # in one call of the kernel, unless a single text has more
_MIN_PARALLEL_PRODUCTS = 4 * 10**6 * PRODUCTS_AT_ONCE  # worth waking another thread for: 0.5 ms
_MAX_THREADS = 4  # threads on one chunk
# A text this short has too few tokens to average out the error of 7-bit activations, so it takes two passes.
_TINY = 7 if SHORT_SUMS else -1


class Engine:
    """A frozen encoder, from its config.json and the arrays of `quantise_weights`. Threads may share it."""

    def __init__(self, config: Config, arrays: Arrays) -> None:
        saved.check_saved(config, arrays)
        self.width: int = config["hidden_size"]
        self.layers: int = config["num_hidden_layers"]
        self.max_length: int = config["max_position_embeddings"] - saved.padding_id(config) - 1  # tokens
        self._intermediate: int = config["intermediate_size"]
        self._model, self._linears = _model(config, arrays), _packed(config, arrays)
        self._spare: list[tuple[Work, list[Scratch]]] = []

    def embed(
        self,
        ids: Ragged,
        layers: Sequence[int] = (-1,),
        pooling: Pooling = "mean",
        progress: Callable[[float], None] = lambda done: None,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """Pooled hidden states, (texts, len(layers), width) in float32. A text with no ids gets zeros.

        `layers` index transformers' hidden_states: 0 is the embeddings, and -1 the last layer. A row of
        `weights`, (len(layers), positions), that is not all zeros replaces `pooling` by a weighted mean.
        `progress` is called on the caller's thread with the share that is done.
        """
        request, chunks = self._request(layers, pooling, weights), self._chunks(ids)
        out = np.zeros((len(ids), len(layers), self.width), np.float32)
        total = len(ids.ids) + len(ids)

        def run(chunk: Chunk, threads: int = 1) -> int:
            rows, passes = chunk
            texts = [ids[row] for row in rows]
            out[rows] = self._forward(texts, request, passes, threads)
            return sum(map(len, texts)) + len(texts)

        threads, done = min(thread_count(), _MAX_THREADS), 0
        # Where there are too few chunks to go round, the threads divide each one.
        few = len(chunks) < 2 * threads
        for count in (
            (run(each, threads) for each in chunks) if few else parallel_stream(run, chunks, ahead=8)
        ):
            progress((done := done + count) / total)
        return out

    def _request(self, layers: Sequence[int], pooling: Pooling, weights: np.ndarray | None) -> Request:
        if pooling not in _POOLINGS:
            raise InputError(f"There is no pooling called {pooling!r}. Choose from: {', '.join(_POOLINGS)}.")
        if not all(-self.layers - 1 <= layer <= self.layers for layer in layers):
            raise InputError(f"The encoder's layers are 0 to {self.layers}, not {list(layers)}.")
        wanted = [layer % (self.layers + 1) for layer in layers]
        poolings = [_POOLINGS[pooling]] * len(wanted)
        by_position = np.ones((len(wanted), self.max_length), np.float32)
        if weights is not None:
            if weights.ndim != 2 or len(weights) != len(wanted):
                raise InputError(f"Pooling weights need a row for each layer, not the shape {weights.shape}.")
            for slot in np.flatnonzero(weights.any(axis=1)):
                poolings[slot], by_position[slot] = encoder.MEAN, 0
                by_position[slot, : weights.shape[1]] = weights[slot, : self.max_length]
        return Request(
            np.array(wanted, np.int64), np.array(poolings, np.int64), by_position, int(max(wanted, default=0))
        )

    def _chunks(self, texts: Ragged) -> list[Chunk]:
        """Check the ids, which the kernel trusts, and group the texts into chunks that fit its buffers."""
        ids, offsets = texts.arrays
        if len(ids) and not 0 <= ids.min() <= ids.max() < len(self._model.words):
            raise InputError(
                f"A token id is outside the encoder's vocabulary of {len(self._model.words):,}. "
                "Use the tokeniser that belongs to the encoder."
            )
        ends = offsets.tolist()
        if ends[0] != 0 or ends[-1] != len(ids) or ends != sorted(ends):
            raise ValueError("The offsets do not divide the ids into texts.")
        chunks: list[Chunk] = []
        filling: dict[int, tuple[list[int], int]] = {}  # by passes: a chunk's texts and its tokens
        for text, (start, stop) in enumerate(pairwise(ends)):
            length, passes = stop - start, 1 + (stop - start <= _TINY)
            if length > self.max_length:
                raise InputError(f"A text has {length:,} tokens, over the encoder's {self.max_length:,}.")
            rows, tokens = filling.get(passes, ([], _CHUNK_TOKENS + 1))
            if tokens + length > _CHUNK_TOKENS:
                rows, tokens = [], 0
                chunks.append((rows, passes))
            rows.append(text)
            filling[passes] = rows, tokens + length
        return chunks

    def _forward(self, texts: list[np.ndarray], request: Request, passes: int, threads: int) -> np.ndarray:
        ids = np.concatenate(texts, dtype=np.int32)
        offsets = np.array([0, *accumulate(map(len, texts))], np.int64)
        out = np.zeros((len(texts), len(request.layers), self.width), np.float32)
        arguments = request, ids, offsets, passes, out.reshape(-1, self.width)
        products = passes * len(ids) * self._linears.panels.nbytes * request.depth // self.layers
        threads = threads if products >= _MIN_PARALLEL_PRODUCTS else 1
        try:
            work, scratch = self._spare.pop()
        except IndexError:
            work, scratch = self._buffers()
        # Finer parts even out unequal threads, but each claim moves a cache line between cores.
        workers = new_workers(threads, threads * (1 if threads == 1 or len(ids) < BATCH_ROWS // 2 else 6))

        def join(thread: int) -> None:
            encoder.forward(workers[thread], self._model, self._linears, work, scratch[thread], *arguments)

        parallel_map(join, range(threads))
        self._spare.append((work, scratch))
        return out

    def _buffers(self) -> tuple[Work, list[Scratch]]:
        # Rows an odd number of cache lines apart do not compete for the same sets.
        width, joined, wide = (
            whole_blocks(n) + LANES for n in (self.width, 3 * self.width, self._intermediate)
        )
        tokens, inputs = max(self.max_length, _CHUNK_TOKENS), max(width, wide) - LANES
        work = Work(
            states=_zeros(tokens, width),
            qkv=_zeros(tokens + QUERIES, joined),
            context=_zeros(tokens, width),
            update=_zeros(BATCH_ROWS, width),
            hidden=_zeros(BATCH_ROWS, wide),
            activations=_zeros(BATCH_ROWS, inputs // GROUP + LANES).view(np.int32),
            scales=_zeros(1, BATCH_ROWS),
        )
        head = self.width // self._model.heads
        shapes = (
            (1, inputs),
            (LANES, PANEL),
            (LANES, LANES),
            (head + LANES, QUERIES),
            (self.max_length + LANES, QUERIES),
        )
        return work, [Scratch(*(_zeros(*shape) for shape in shapes)) for _ in range(_MAX_THREADS)]


def _zeros(rows: int, columns: int) -> np.ndarray:
    return line_aligned(rows * columns, np.zeros).reshape(rows, columns)


def _padded(rows: Any) -> np.ndarray:
    padded = _zeros(len(rows), whole_blocks(len(rows[0])))
    padded[:, : len(rows[0])] = rows
    return padded


def _model(config: Config, arrays: Arrays) -> Model:
    words = np.ascontiguousarray(arrays[f"{saved.WORDS}.int8"]).view()
    words.flags.writeable = False  # a mapped file and an array then share one compiled kernel
    positions = arrays[saved.POSITIONS].astype(np.float32)
    if config["model_type"] == "mpnet":
        bias = arrays[saved.RELATIVE_BIAS][relative_buckets(len(positions) + QUERIES)].T * math.log2(math.e)
    else:
        bias, positions = np.empty((0, 0)), positions + arrays[saved.TOKEN_TYPES][0]
    norms = _padded([arrays[f"{n}.{part}"] for n in saved.layer_norms(config) for part in ("weight", "bias")])
    return Model(
        words=words,
        word_scales=arrays[f"{saved.WORDS}.scale"].astype(np.float32),
        positions=_padded(positions),
        padding_id=saved.padding_id(config),
        norms=norms.reshape(-1, 2, norms.shape[1]),
        epsilon=float(config.get("layer_norm_eps", 1e-12)),
        heads=config["num_attention_heads"],
        relative_bias=np.ascontiguousarray(bias, np.float32),
    )


def relative_buckets(reach: int) -> np.ndarray:
    """MPNet's bucket for each query - key from -reach to reach: exact up to 8, then logarithmic."""
    offsets = np.arange(-reach, reach + 1)
    edges = [*range(1, 9), 12, 16, 23, 32, 46, 64, 91]  # 8 * sqrt(2) ** n, rounded up
    return np.searchsorted(edges, np.abs(offsets), side="right") + saved.BUCKETS // 2 * (offsets < 0)


def _packed(config: Config, arrays: Arrays) -> Linears:
    """The linear layers in the order that this processor's products read them."""
    layers, width = list(saved.linears(config)), config["hidden_size"]
    head_size = width // config["num_attention_heads"]
    sizes = [(whole_blocks(each.outputs), whole_blocks(each.inputs)) for each in layers]
    starts = np.cumsum(
        [(0, 0, 0), *((n // PANEL * k // GROUP, n, k) for n, k in sizes)], axis=0, dtype=np.int64
    )
    lines, outputs, inputs = starts[-1]
    panels, columns = _zeros(lines, PANEL * GROUP // 4).view(WEIGHT_GROUP), _zeros(3, outputs)
    smoothing = _zeros(1, inputs)
    for layer, (line, column, first), (n, k) in zip(layers, starts, sizes, strict=False):
        rows = np.ascontiguousarray(arrays[f"{layer.name}.int8"])
        scale, bias, zero = columns[:, column : column + layer.outputs]
        scale[:], bias[:] = arrays[f"{layer.name}.scale"], arrays[f"{layer.name}.bias"]
        if ZERO_POINT:
            zero.view(np.int32)[:] = ZERO_POINT * rows.sum(axis=1, dtype=np.int32)
        if len(layer.modules) == 3:  # queries take the scale of attention, for a softmax in base 2
            columns[:2, column : column + width] *= math.log2(math.e) / math.sqrt(head_size)
        smoothing[0, first : first + layer.inputs] = arrays[f"{layer.name}.smoothing"]
        if n > len(rows):
            rows = np.pad(rows, ((0, n - len(rows)), (0, 0)))
        groups = rows.view(WEIGHT_GROUP).reshape(n // PANEL, PANEL, k // GROUP).swapaxes(1, 2)
        panels[line : line + groups.size // PANEL].reshape(groups.shape)[...] = groups
    return Linears(starts, panels, columns, smoothing)
