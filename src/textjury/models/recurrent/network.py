"""A recurrent classifier: an embedding, one recurrent layer and a small head. Its weights, and prediction."""

from typing import Annotated, Literal

import msgspec
import numpy as np

from textjury.kernels import cells
from textjury.kernels.inference import PackedLinear, PackedRecurrent
from textjury.kernels.pooling import pool
from textjury.kernels.threads import parallel_map, share_rows
from textjury.models.base import Count, Share
from textjury.models.ensemble import NetworkSettings, Weights
from textjury.models.members import EMBEDDING
from textjury.text import Ragged
from textjury.text.ragged import offsets_of

_FEW_STEPS, _STEPS_AT_ONCE = 2**9, 2**14


class RecurrentSettings(NetworkSettings, frozen=True):
    cell: Literal["rnn", "gru", "lstm"] = "gru"
    units: Count = 32
    bidirectional: bool = False
    input_dropout: Share = 0.2  # one mask a text, shared by the gates
    pool: bool = False  # the maximum and mean over time, instead of the final state
    dense: Annotated[int, msgspec.Meta(ge=0)] = 0  # units of a ReLU layer before the output

    @property
    def mode(self) -> str:
        return "RNN_TANH" if self.cell == "rnn" else self.cell.upper()

    @property
    def layer_names(self) -> list[list[str]]:
        """Of each direction's weights."""
        kinds, suffixes = ("weight_ih", "weight_hh", "bias_ih", "bias_hh"), ("l0", "l0_reverse")
        return [[f"layer.{kind}_{suffix}" for kind in kinds] for suffix in suffixes[: 1 + self.bidirectional]]

    @property
    def head_names(self) -> list[tuple[str, str]]:
        """Of each linear layer's weight and bias. Dropout comes before the last, and ReLU before that."""
        return [(f"head.{place}.weight", f"head.{place}.bias") for place in ((0, 3) if self.dense else (1,))]


def weight_shapes(settings: RecurrentSettings, outputs: int) -> dict[str, tuple[int, ...]]:
    """All but the embedding's: the layer's, and then the head's."""
    gates, shapes = cells.GATES[cells.CODES[settings.mode]] * settings.units, dict[str, tuple[int, ...]]()
    for names in settings.layer_names:
        shapes.update(
            zip(
                names, [(gates, settings.embedding), (gates, settings.units), (gates,), (gates,)], strict=True
            )
        )
    inputs = settings.units * (1 + settings.bidirectional) * (1 + settings.pool)
    for (weight, bias), width in zip(
        settings.head_names, filter(None, (settings.dense, outputs)), strict=True
    ):
        shapes[weight], shapes[bias], inputs = (width, inputs), (width,), width
    return shapes


def initial_weights(settings: RecurrentSettings, outputs: int, random: np.random.Generator) -> Weights:
    """All but the embedding: Glorot uniform, with orthogonal recurrent weights and biases of zero."""
    weights = {name: np.zeros(shape, np.float32) for name, shape in weight_shapes(settings, outputs).items()}
    for name, array in weights.items():
        if "weight_hh" in name:
            q, r = np.linalg.qr(random.standard_normal(array.shape))
            array[:] = q * np.sign(r.diagonal())
        elif "weight" in name:
            array[:] = random.uniform(-1, 1, array.shape) * (6 / sum(array.shape)) ** 0.5
        elif "bias_ih" in name and settings.cell == "lstm":
            array[settings.units : 2 * settings.units] = 1  # the forget gate starts open
    return weights


def is_trained(name: str, settings: RecurrentSettings) -> bool:
    """Only the GRU's reset gate tells the layer's two biases apart."""
    return settings.cell == "gru" or "bias_hh" not in name


class Network:
    """Packed for prediction. It keeps no state, so threads can share it."""

    def __init__(self, settings: RecurrentSettings, weights: Weights) -> None:
        self.settings, self.weights, self.vectors = settings, weights, weights[EMBEDDING]
        self.layer = PackedRecurrent(
            settings.mode, [[weights[n] for n in names] for names in settings.layer_names]
        )
        self.head = [PackedLinear(weights[weight], weights[bias]) for weight, bias in settings.head_names]

    def logits(self, texts: Ragged) -> np.ndarray:
        if len(texts.ids) <= _FEW_STEPS:
            projected = self.layer.project(self.vectors.take(texts.ids, axis=0))
            return self._forward(projected, texts.offsets, None)
        # Each distinct word is projected once, and texts of similar length run together.
        used, order = texts.counts(len(self.vectors)) > 0, np.argsort(-texts.lengths, kind="stable")
        projected, row_of_id = self.layer.project(self.vectors[used]), used.cumsum() - 1

        def read(span: tuple[int, int]) -> np.ndarray:
            some = texts.take(order[span[0] : span[1]])
            return self._forward(projected, some.offsets, row_of_id[some.ids])

        spans = share_rows(offsets_of(texts.lengths[order]), _STEPS_AT_ONCE // 8, _STEPS_AT_ONCE)
        return np.concatenate(parallel_map(read, spans))[np.argsort(order)]

    def _forward(self, projected: np.ndarray, offsets: np.ndarray, reads: np.ndarray | None) -> np.ndarray:
        output, final = self.layer.run(projected, offsets, reads, output=self.settings.pool)
        x = (
            pool(output, offsets, self.layer.units)[0]
            if self.settings.pool
            else np.concatenate(final, axis=1)
        )
        for hidden in self.head[:-1]:
            x = np.maximum(hidden(x), 0)
        return self.head[-1](x)
