"""Training a recurrent classifier on the kernels.

Every axis is padded to whole SIMD vectors. The extra weights are zero, get no gradient, and so stay zero.
"""

import math
from collections.abc import Callable

import numpy as np

from textjury.kernels import cells
from textjury.kernels.adam import Adam, Gradient
from textjury.kernels.classifier import Batch, Parameters, backward_pass, forward_pass
from textjury.kernels.embedding import add_rows, unique_ids
from textjury.kernels.memory import aligned, real_lanes, whole_vectors, zeros
from textjury.kernels.scratch import backward_work, forward_work
from textjury.kernels.threads import parallel_map, thread_count
from textjury.kernels.timeloop import CHUNK
from textjury.kernels.workers import SERIAL
from textjury.models.ensemble import FoldData, Weights
from textjury.models.members import EMBEDDING
from textjury.models.recurrent.network import Network, initial_weights, is_trained
from textjury.text import START, UNKNOWN
from textjury.training_loop import History, run_epochs

_WORK_WORTH_A_THREAD = 14_000_000  # multiply-adds of a forward pass


class Trainer:
    def __init__(self, data: FoldData) -> None:
        settings, outputs, self.data = data.settings, data.task.outputs, data
        self.kind, directions = cells.CODES[settings.mode], 1 + settings.bidirectional
        gates, units = cells.GATES[self.kind], whole_vectors(settings.units)
        inputs, dense = whole_vectors(settings.embedding), whole_vectors(settings.dense)
        rows, features, wide = gates * units, directions * (1 + settings.pool) * units, whole_vectors(outputs)
        self.shapes = [(directions * rows, inputs), (directions * rows, units), *[(directions, rows)] * 2]
        self.shapes += [(dense, features), (1, dense), (wide, dense or features), (1, wide)]
        # All weights but the embedding are views of one array, which the optimiser updates in one call.
        self.flat = zeros(sum(map(math.prod, self.shapes)))
        self.parameters, self.places = self.views(self.flat), self._places()
        for name, values in initial_weights(settings, outputs, data.random).items():
            self.flat[self.places[name]] = values
        self.embedding = zeros(len(data.embedding), inputs)
        self.embedding[:, : settings.embedding] = data.embedding
        self.arrays = self.embedding, self.flat
        self.optimiser = Adam(self.arrays, settings.weight_decay, settings.clip, settings.sparse_rate)
        work = settings.batch_size * data.texts.lengths.mean() * directions * rows * (inputs + units)
        threads = min(thread_count(), settings.batch_size, int(work // _WORK_WORTH_A_THREAD))
        # Several folds take a thread each instead, on a cluster too, so that it gives the same models.
        self.shards = [_Shard(self) for _ in range(max(threads, 1) if len(data.task.folds) == 1 else 1)]

    def views(self, flat: np.ndarray) -> Parameters:
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self.shapes[:-1]]))
        return Parameters(*map(np.reshape, parts, self.shapes, strict=True))

    def _places(self) -> Weights:
        """Where each saved weight's entries lie in `flat`."""
        settings, at, places = self.data.settings, self.views(np.arange(len(self.flat))), {}
        directions, units = len(at.b_state), settings.units
        gates = real_lanes(directions * cells.GATES[self.kind], units).reshape(directions, -1)
        for names, real in zip(settings.layer_names, gates, strict=True):
            places[names[0]], places[names[2]] = at.w_input[real, : settings.embedding], at.b_input.flat[real]
            places[names[1]], places[names[3]] = at.w_state[real, :units], at.b_state.flat[real]
        inputs = real_lanes(directions * (1 + settings.pool), units)
        head = [(at.w_dense, at.b_dense, settings.dense), (at.w_output, at.b_output, self.data.task.outputs)]
        for names, (weight, bias, width) in zip(settings.head_names, head[not settings.dense :], strict=True):
            places[names[0]], places[names[1]] = weight[:width, inputs], bias[0, :width]
            inputs = np.arange(width)
        return places

    def weights(self) -> Weights:
        embedding = np.ascontiguousarray(self.embedding[:, : self.data.settings.embedding])
        return {EMBEDDING: embedding} | {name: self.flat[places] for name, places in self.places.items()}

    def step(self, rows: np.ndarray, learning_rate: float) -> float:
        loss, gradients = self.gradients(rows)
        self.optimiser.step(gradients, learning_rate)
        return loss

    def gradients(self, rows: np.ndarray) -> tuple[float, list[Gradient]]:
        """A batch's mean loss, and its gradients by the embedding and by `flat`."""
        shards, sparse = self.shards[: len(rows)], self.data.settings.sparse_updates
        # Data parallelism. The shards are summed in order, so that a run can be repeated exactly.
        shares = [(shard, rows[first :: len(shards)].copy()) for first, shard in enumerate(shards)]
        loss = sum(parallel_map(lambda share: _Shard.run(*share, len(rows)), shares))
        d_flat = Gradient(1, sum((each.d_flat for each in shards[1:]), shards[0].d_flat))
        if sparse and len(shards) == 1:
            return loss, [Gradient(0, shards[0].d_words, shards[0].words), d_flat]
        named, places = None, np.concatenate([each.words for each in shards])
        if sparse:
            named, places = unique_ids(places, len(self.embedding))
        total = zeros(len(self.embedding if named is None else named), self.embedding.shape[1])
        for each in shards:
            add_rows(total, places, each.d_words)
            places = places[len(each.words) :]
        return loss, [Gradient(0, total, named), d_flat]

    def checkpoint(self) -> Callable[[], object]:
        copies = [each.copy() for each in self.arrays]
        return lambda: list(map(np.copyto, self.arrays, copies, strict=True))


class _Shard:
    """One thread's share of each batch."""

    def __init__(self, trainer: Trainer) -> None:
        self.data, self.kind, self.embedding = trainer.data, trainer.kind, trainer.embedding
        self.weights, self.d_flat = trainer.parameters, zeros(len(trainer.flat))
        self.d_weights, self.seed = trainer.views(self.d_flat), int(self.data.random.integers(2**62))
        self.lengths, self.seen = self.data.texts.lengths, np.zeros(len(self.embedding), np.int32)
        self.batch = self._allocate(0, 0)

    def _allocate(self, texts: int, steps: int) -> Batch:
        weights, settings, words = self.weights, self.data.settings, min(steps, len(self.embedding))
        directions, units, inputs = len(weights.b_state), weights.w_state.shape[1], weights.w_input.shape[1]
        features, masked = aligned(2, texts, weights.w_dense.shape[1]), settings.input_dropout > 0
        largest = max((len(each) + CHUNK + 1) * (each.shape[1] + 1) for each in weights)
        return Batch(
            serial=SERIAL,
            kind=self.kind,
            counting=np.arange(steps),
            offsets=np.zeros(texts + 1, np.int64),
            reads=np.empty(steps, np.int64),
            words=np.empty(steps, np.int64),
            panels=aligned(2, whole_vectors(largest)),
            input_mask=aligned(texts * masked, inputs),
            head_mask=aligned(texts, weights.w_output.shape[1]),
            x=aligned(2, words, inputs),
            features=features,
            hidden=aligned(2, texts, len(weights.w_dense)) if settings.dense else features,
            tape=aligned(directions, steps, cells.TAPE_FIELDS[self.kind] * units),
            argmax=aligned(texts, directions * units),
            projected=aligned(0 if masked else words, len(weights.w_input)),
            states=aligned(2 * directions, texts, units),
            output=aligned(steps * settings.pool, directions * units),
            logits=aligned(texts, len(weights.w_output)),
        )

    def run(self, rows: np.ndarray, batch_size: int) -> float:
        """Its share of the mean loss. It leaves that share's gradients in `d_words` and `d_flat`."""
        settings, weights, batch = self.data.settings, self.weights, self.batch
        steps = self.lengths[rows].sum()
        if steps > len(batch.reads) or len(rows) > len(batch.logits):
            room = max(int(steps) * 5 // 4, len(batch.reads))
            batch = self.batch = self._allocate(max(len(rows), len(batch.logits)), room)
        self.seed += 2**32
        rates = float(settings.word_dropout), float(settings.input_dropout), float(settings.dropout)
        inputs = 0 if len(batch.projected) else weights.w_input.shape[1]
        shape = self.kind, 1, inputs, weights.w_state.shape[1]
        given = self.data.texts.arrays, rows, (self.seed, START, UNKNOWN, *rates), self.seen, self.embedding
        words = forward_pass(*given, weights, batch, forward_work(*shape))
        logits = batch.logits[: len(rows), : self.data.task.outputs]
        with np.errstate(all="ignore"):  # the loop reports divergence
            losses, d_logits = self.data.objective(logits, rows)
        np.divide(d_logits, batch_size, out=logits)
        backward_pass(len(rows), words, weights, self.d_weights, batch, *backward_work(*shape))
        if not is_trained("bias_hh", settings):
            self.d_weights.b_state.fill(0)
        self.words, self.d_words = batch.words[:words], batch.x[1, :words]
        return float(losses.sum()) / batch_size


def fit_on_kernels(data: FoldData) -> tuple[Weights, np.ndarray, int, History]:
    trainer, task, logits = Trainer(data), data.task, []

    def validate() -> float:
        logits.append(Network(data.settings, trainer.weights()).logits(data.valid_texts))
        return data.validation_loss(logits[-1])

    hooks = data.batches, trainer.step, validate, trainer.checkpoint
    with np.errstate(all="ignore"):
        history = run_epochs(*hooks, data.recipe, task.deadline, task.progress)
    weights = trainer.weights()
    parameters = sum(array.size for name, array in weights.items() if is_trained(name, data.settings))
    return weights, logits[history.best_epoch - 1], parameters, history
