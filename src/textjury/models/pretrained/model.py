"""What the families with a pretrained encoder share."""

from typing import Annotated, Any

import msgspec
import numpy as np

from textjury.models.base import Count, Model, NonNegative, Positive, Settings, Share, Task
from textjury.models.pretrained.encoder import Encoder
from textjury.models.pretrained.engine import Pooling
from textjury.serialisation import Saved
from textjury.text import Corpus


class EncoderSettings(Settings, frozen=True):
    encoder: str  # NAME[@REVISION] on the Hugging Face hub, or a folder
    max_length: Annotated[int, msgspec.Meta(ge=8)] = 256
    pooling: Pooling | None = None  # None keeps the encoder's own
    prefix: str | None = None


class FinetuneSettings(EncoderSettings, frozen=True):
    epochs: Count = 3
    patience: Count = 2
    batch_size: Count = 32  # texts; fewer where they are long
    learning_rate: Positive = 1e-4
    weight_decay: NonNegative = 0.01
    dropout: Share = 0.1


def fetch_encoder(task: Task, name: str, settings: EncoderSettings) -> Encoder:
    """The encoder of that name, reading texts as the settings say, on the task's device."""
    task.progress(0.0, f"loading {name}")
    return Encoder.fetch(
        name, settings.max_length, settings.pooling, settings.prefix, task.device, task.progress
    )


class Pretrained(Model):
    """An encoder and a linear head."""

    def __init__(self, saved: Saved) -> None:
        self.encoder = Encoder.restore(saved)
        self.max_length = self.encoder.spec.max_length
        self.biases = saved.array("biases", np.float32, None)
        self.weights = saved.array("weights", np.float32, self.encoder.width, len(self.biases))

    def logits(self, corpus: Corpus) -> np.ndarray:
        vectors = self.encoder.embed(corpus.texts.to_pylist())[:, 0]
        return vectors @ self.weights + self.biases

    def vocabulary_words(self) -> list[str]:
        return self.encoder.vocabulary_words()

    def to_onnx(self, inputs: Any) -> str:
        from textjury.models.pretrained.onnx import encoder_logits

        return encoder_logits(inputs, self)
