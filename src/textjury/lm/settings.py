"""A language model's settings, and the defaults that suit a text's size."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args, get_type_hints

import msgspec

from textjury.errors import InputError
from textjury.models.base import Count, NonNegative, Positive, Settings, Share
from textjury.nn.transformer import heads_for

_HEAD_WIDTH = 32


class LanguageSettings(Settings, frozen=True):
    model: Literal["lstm", "gru", "rnn", "transformer", "masked"] = "lstm"
    tokens: Literal["characters", "words", "bpe", "wordpiece", "unigram"] = "characters"
    vocabulary: Annotated[int, msgspec.Meta(ge=2)] = 10_000  # at most
    lowercase: bool = False
    collapse_spaces: bool = False
    embedding: Count = 48  # of a recurrent model; a transformer's is its width
    width: Count = 192
    layers: Count = 1
    heads: Count = 4
    context: Annotated[int, msgspec.Meta(ge=2)] = 64  # tokens in a training window
    dropout: Share = 0.1
    batch_size: Count = 24
    epochs: Count = 20
    patience: Count = 10
    learning_rate: Positive = 1e-2
    weight_decay: NonNegative = 0.1

    @property
    def recurrent(self) -> bool:
        return self.model not in ("transformer", "masked")


def choose_settings(characters: int, overrides: Mapping[str, Any]) -> LanguageSettings:
    """Defaults for a text of this length, overridden by the user's settings."""
    given = _checked(overrides)
    chosen: dict[str, Any] = {"tokens": overrides.get("tokens", "characters" if given.recurrent else "bpe")}
    by_character = chosen["tokens"] == "characters"
    tokens = characters if by_character else characters / 3.5
    if not by_character:
        share = 100 if chosen["tokens"] == "words" else 500
        chosen["vocabulary"] = min(max(characters // share, 500), 16_000)
    if given.recurrent and not by_character:
        chosen |= {"embedding": 128, "context": 32, "dropout": 0.3}
    if not given.recurrent:
        width = overrides.get("width", 128)
        heads = heads_for(width, width // _HEAD_WIDTH)
        chosen |= {"width": width, "heads": heads, "layers": 2, "batch_size": 16, "learning_rate": 3e-3}
        if given.model == "masked":
            chosen["dropout"] = 0.0
    # A longer text needs fewer passes: 20 over 120,000 tokens, and 3 over ten million.
    chosen["epochs"] = min(math.ceil(6900 / math.sqrt(tokens + 1)), 30)
    return _checked(chosen | dict(overrides))


def _checked(values: Mapping[str, Any]) -> LanguageSettings:
    kinds = get_type_hints(LanguageSettings)
    for name, value in values.items():
        if name not in kinds:
            raise InputError(
                f"A language model has no setting {name!r}. Its settings are: {', '.join(kinds)}."
            )
        if (choices := get_args(kinds[name])) and value not in choices:
            raise InputError(f"{name} cannot be {value!r}. Choose from: {', '.join(choices)}.")
    try:
        plain = {name: value.item() if hasattr(value, "item") else value for name, value in values.items()}
        return msgspec.convert(plain, LanguageSettings)
    except msgspec.ValidationError as error:
        raise InputError(f"A setting is wrong: {error}.") from None
