"""`rnn`, `gru`, `lstm` and `bigru`. They need torch only to train on a GPU."""

from typing import Any

import msgspec
import numpy as np

from textjury.kernels.memory import whole_vectors
from textjury.kernels.scan import Layout, Scan
from textjury.models.base import Count, Task
from textjury.models.ensemble import (
    FoldData,
    FoldEnsemble,
    Weights,
    encode,
    ids_per_word,
    modern_recipe,
)
from textjury.models.members import EMBEDDING
from textjury.models.recurrent.network import Network, RecurrentSettings, weight_shapes
from textjury.models.recurrent.training import fit_on_kernels
from textjury.serialisation import Saved
from textjury.text import Corpus, Ragged
from textjury.training_loop import History

# Where the tape keeps each gate. The previous state comes first.
_GATES = {"rnn": {}, "gru": {"reset": 1, "update": 2}, "lstm": {"input": 1, "forget": 2, "output": 4}}


class Recurrent(FoldEnsemble):
    settings_type = RecurrentSettings

    @staticmethod
    def defaults(name: str, task: Task) -> RecurrentSettings:
        cell: Any = name.removeprefix("bi")
        if task.classic and name == "bigru":
            return RecurrentSettings(embedding=128, units=64, bidirectional=True, dense=64, dropout=0.3)
        if task.classic:
            return RecurrentSettings(cell=cell)
        recipe = modern_recipe(task)
        units = min(recipe["embedding"], 64 if task.mean_length < 50 else 48) * (2 if name == "bigru" else 1)
        return RecurrentSettings(
            **recipe, cell=cell, units=units, bidirectional=True, input_dropout=0.0, pool=True
        )

    @staticmethod
    def thread_safe(task: Task) -> bool:
        return task.device in ("auto", "cpu")

    @classmethod
    def train(cls, data: FoldData) -> tuple[Weights, np.ndarray, int, History]:
        if cls.thread_safe(data.task):
            return fit_on_kernels(data)
        from textjury.models.neural.network import fit_network
        from textjury.models.recurrent.gpu import TorchNetwork

        return fit_network(TorchNetwork, data)

    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        shapes = weight_shapes(self.settings, msgspec.convert(saved.meta["outputs"], Count))
        self.networks = []
        for member, vocabulary in enumerate(self.vocabularies):
            shapes[EMBEDDING] = len(vocabulary), self.settings.embedding
            weights = {name: saved.array(f"{member}.{name}", np.float32, *shapes[name]) for name in shapes}
            self.networks.append(Network(self.settings, weights))

    def logits(self, corpus: Corpus) -> np.ndarray:
        members = zip(self.vocabularies, self.networks, strict=True)
        parts = [network.logits(encode(corpus, words, self.settings)) for words, network in members]
        return sum(parts[1:], parts[0]) / len(parts)

    def gate_activity(self, text: Corpus) -> dict[str, list[float | None]]:
        """In the first member, with the change of its state."""
        settings, vocabulary, weights = self.settings, self.vocabularies[0], self.networks[0].weights
        # The place in the text of each id that the network reads, with -1 for the start token.
        known = np.repeat(np.arange(len(text.tokens.ids)), ids_per_word(vocabulary, text)[text.tokens.ids])
        places = Ragged.from_lists([[-1, *known]]).truncate(settings.max_length, settings.truncation).ids
        x, steps = weights[EMBEDDING][encode(text, vocabulary, settings).ids], np.arange(len(places))
        layer = [weights[name].copy() for direction in settings.layer_names for name in direction]
        layout = Layout(np.array([0, len(steps)]), steps, steps, len(steps))
        output, _, _, tapes = Scan(settings.mode, layout, layer).forward(x, layer, record=True)

        activity: dict[str, list[float | None]] = {}
        for backward, (tape, states) in enumerate(zip(tapes, np.hsplit(output, len(tapes)), strict=True)):
            fields = tape.reshape(len(steps), -1, whole_vectors(settings.units))[:, :, : settings.units]
            fields = fields[::-1] if backward else fields
            series = {gate: fields[:, field] for gate, field in _GATES[settings.cell].items()}
            for name, values in (series | {"change": np.abs(states - fields[:, 0])}).items():
                at_place = dict(zip(places.tolist(), values.mean(axis=1).tolist(), strict=True))
                activity["backward " * backward + name] = [
                    at_place.get(i) for i in range(len(text.tokens.ids))
                ]
        return activity

    def to_onnx(self, inputs: Any) -> str:
        from textjury.models.recurrent.onnx import network_logits

        members = zip(self.onnx_rows(inputs), self.networks, strict=True)
        return inputs.graph.to_float64(
            inputs.graph.Mean(*(network_logits(inputs.graph, *each) for each in members))
        )
