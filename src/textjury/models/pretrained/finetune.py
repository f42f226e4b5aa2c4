"""`finetune`: a pretrained encoder that is trained with its head."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from textjury.models.base import Fit, Model, Shrink, Task
from textjury.models.packing import packed, quantise
from textjury.models.pretrained import costs
from textjury.models.pretrained.encoder import Encoder
from textjury.models.pretrained.model import FinetuneSettings, Pretrained, fetch_encoder
from textjury.models.shrinking import file_size, is_matrix

_SHARE = 0.5  # of the allowance
_ALLOWANCE_ON_FEW_ROWS = 280.0  # seconds
_MIN_EPOCHS = 3  # that an encoder must afford, or a cheaper one is taken


class Finetune(Pretrained):
    @staticmethod
    def defaults(name: str, task: Task) -> FinetuneSettings:
        rows = len(task.folds[0].train)
        batch_size = 32 if rows > 2_000 else 16 if rows > 200 else 8
        epochs = int(np.clip(round(150 * batch_size / rows), 3, 10))
        if len(task.folds) > 1:  # on so few rows it adds only a point or two to `embed`
            task = replace(task, allowance=min(task.allowance, _ALLOWANCE_ON_FEW_ROWS))
        passes = costs.tuning_passes(task, min(epochs, _MIN_EPOCHS))
        encoder, max_length = costs.best_affordable(task, passes, _SHARE)
        size, allowed = costs.size_of(encoder), task.allowance * _SHARE

        def seconds(epochs: int) -> float:
            return costs.seconds(task, size, max_length, costs.tuning_passes(task, epochs))

        while epochs > 1 and seconds(epochs) > allowed:
            epochs -= 1
        rate = 4e-5 if size > 50e6 else 1.2e-4  # wide encoders need smaller steps
        return FinetuneSettings(
            encoder=encoder, max_length=max_length, epochs=epochs, batch_size=batch_size, learning_rate=rate
        )

    @staticmethod
    def vary(settings: FinetuneSettings, random: np.random.Generator) -> FinetuneSettings:
        return copy.replace(settings, learning_rate=settings.learning_rate * 2 ** random.uniform(-1.5, 1))

    @classmethod
    def fit(cls, task: Task, settings: FinetuneSettings) -> Fit:
        passes = costs.tuning_passes(task, settings.epochs)
        costs.require_affordable(task, [settings.encoder], settings.max_length, passes, _SHARE)
        encoder = fetch_encoder(task, settings.encoder, settings)
        from textjury.models.pretrained.tuning import fine_tune  # predicting needs no torch

        return fine_tune(task, encoder, settings)

    def to_transformers(self, *arguments: Any) -> Any:
        from textjury.models.pretrained import pipeline

        return pipeline.save(self, *arguments)

    @classmethod
    def shrinker(cls, task: Task, fit: Fit, settings: dict[str, Any]) -> Shrink:
        return partial(_shrink, cls, task, fit)


def _shrink(model: type[Model], task: Task, fit: Fit, room: int) -> Fit | None:
    if len(task.folds) > 1 or fit.parameters > 4 * room:  # no rows to validate on; under two bits a weight
        return None
    floats = Encoder.restore(fit.saved).to_saved(half=True).arrays
    floats |= {key: fit.saved.arrays[key] for key in ("weights", "biases")}
    for steps in (16, 8, 4, 2):
        arrays = {key: quantise(each, steps) if is_matrix(each) else each for key, each in floats.items()}
        saved = replace(fit.saved, arrays=arrays)
        if file_size(smaller := packed(saved)) <= room:
            logits = model(saved).logits(task.corpus.take(task.valid_rows))
            return replace(fit, saved=smaller, valid_logits=logits)
    return None
