"""How an encoder prepares a text and pools its states, read from sentence-transformers' files."""

import re
from typing import Any, Literal

import msgspec

from textjury.errors import InputError
from textjury.hub import Snapshot
from textjury.hub.loading import length_limit
from textjury.models.pretrained.engine import Pooling
from textjury.text.characters import normalise

Module = Literal["linear", "tanh", "normalize"]  # what follows pooling. The first two are dense layers

_POOLINGS: dict[str, Pooling] = {
    "cls": "cls",
    "cls_token": "cls",
    "max": "max",
    "max_tokens": "max",
    "mean": "mean",
    "mean_tokens": "mean",
    "lasttoken": "last",
}
_ACTIVATIONS: dict[str, Module] = {"Identity": "linear", "Tanh": "tanh"}
# The repositories that need "query: ", but say so only in their cards.
_E5 = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
_MAX_CHARACTERS_PER_TOKEN = 12  # a long text is cut before tokenising, with this much to spare


class EncoderSpec(msgspec.Struct, frozen=True):
    """The preprocessing and pooling that an encoder was trained with."""

    pooling: Pooling
    prefix: str
    max_length: int  # tokens, special ones included
    lower_case: bool = False
    modules: tuple[Module, ...] = ()

    @property
    def characters_an_end(self) -> int:
        """Of a longer text, only this many at each end are tokenised."""
        return self.max_length * _MAX_CHARACTERS_PER_TOKEN // 2

    @property
    def opening(self) -> int:
        """Of too many tokens, this many are kept from the start, and the rest from the end."""
        return (self.max_length + 1) // 2

    def prepared(self, text: str) -> str:
        if len(text) > 2 * (spare := self.characters_an_end):
            text = f"{text[:spare]} {text[-spare:]}"
        return self.prefix + normalise(text.lower() if self.lower_case else text).replace("\0", " ")

    def cut(self, ids: list[int]) -> list[int]:
        excess = len(ids) - self.max_length
        return ids if excess <= 0 else ids[: self.opening] + ids[self.opening + excess :]


class _Entry(msgspec.Struct):
    """One of modules.json."""

    type: str
    path: str = ""


class _Prompts(msgspec.Struct):
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None


class _Limits(msgspec.Struct):
    max_seq_length: int | None = None
    model_max_length: float | None = None
    do_lower_case: bool | None = False


def read_spec(
    model: Snapshot, max_length: int, pooling: Pooling | None, prefix: str | None
) -> tuple[EncoderSpec, list[str]]:
    """The spec, and the weights file of each dense layer. None keeps the model's own pooling or prefix."""
    pooling_folder, after = _entries(model)
    pooled = model.json(f"{pooling_folder}/config.json")
    prefix = _prefix(model) if prefix is None else prefix
    if prefix and pooled.get("include_prompt") is False:
        raise _unsupported(model, "leaves its prompt out of the pooling", 'Set prefix = "" to use no prompt')
    own, tokenizer = (model.json(f"{name}_config.json", _Limits) for name in ("sentence_bert", "tokenizer"))
    limit = length_limit(model.config(), max_length, own.max_seq_length, tokenizer.model_max_length)
    modules = tuple(_module(model, entry) for entry in after)
    spec = EncoderSpec(pooling or _pooling(model, pooled), prefix, limit, bool(own.do_lower_case), modules)
    return spec, [f"{entry.path}/model.safetensors" for entry in after if _kind(entry) == "Dense"]


def _kind(entry: _Entry) -> str:
    return entry.type.rpartition(".")[2] if entry.type.startswith("sentence_transformers.") else entry.type


def _entries(model: Snapshot) -> tuple[str, list[_Entry]]:
    """The pooling module's folder, and the modules after it."""
    if not model.has("modules.json"):
        return "1_Pooling", []
    entries = [entry for entry in model.json("modules.json", list[_Entry]) if _kind(entry) != "Dropout"]
    kinds = list(map(_kind, entries))
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise _unsupported(model, f"is made of the modules {', '.join(kinds)}")
    if entries[0].path or not all(re.fullmatch(r"\w[\w.-]*", entry.path) for entry in entries[1:]):
        raise _unsupported(model, "keeps a module in an unusual folder")
    if not model.has(file := f"{entries[1].path}/config.json"):
        raise model.damaged(f"it lacks {file}")
    return entries[1].path, entries[2:]


def _pooling(model: Snapshot, config: dict[str, Any]) -> Pooling:
    flags = [key for key, on in config.items() if on and key.startswith("pooling_mode_")]
    modes = config.get("pooling_mode") or [key.removeprefix("pooling_mode_") for key in flags] or "mean"
    mode = " + ".join(map(str, modes)) if isinstance(modes, list) else str(modes)
    if mode not in _POOLINGS:
        raise _unsupported(model, f"pools by {mode}", "Set pooling to mean, cls, max or last")
    return _POOLINGS[mode]


def _prefix(model: Snapshot) -> str:
    config = model.json("config_sentence_transformers.json", _Prompts)
    prompts = {task.lower(): prompt for task, prompt in (config.prompts or {}).items()}
    own = prompts.get("classification") or prompts.get(str(config.default_prompt_name).lower())
    return own or ("query: " if model.commit and _E5.fullmatch(model.name) else "")


def _module(model: Snapshot, entry: _Entry) -> Module:
    if _kind(entry) == "Normalize":
        return "normalize"
    config = model.json(f"{entry.path}/config.json")
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in _ACTIVATIONS or config.get("use_residual"):
        raise _unsupported(model, f"has a dense layer with {activation} or a residual connection")
    if not model.has(f"{entry.path}/model.safetensors"):
        raise InputError(f"{model.name} has no safetensors for {entry.path}. Convert it, or choose another.")
    return _ACTIVATIONS[activation]


def _unsupported(model: Snapshot, feature: str, remedy: str = "") -> InputError:
    remedy = f"{remedy}, or choose" if remedy else "Choose"
    return InputError(f"{model.name} {feature}, which textjury cannot reproduce. {remedy} another encoder.")
