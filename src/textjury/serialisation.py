"""Values as JSON, and a model's arrays as safetensors. Nothing is pickled."""

from dataclasses import dataclass, is_dataclass
from typing import Any, get_type_hints

import msgspec
import numpy as np
import safetensors.numpy

# Marks on a field, for `publishable`. The second publishes a mapping's keys and numbers, but no string in it.
PUBLIC, NUMBERS_ONLY = (msgspec.Meta(extra={"publish": what}) for what in ("all", "numbers"))
WITHHELD = "(withheld)"
_META = "meta.json"  # a model's JSON, kept as bytes among its arrays so that one file holds it all


@dataclass(frozen=True)
class Saved:
    """A fitted model as plain data."""

    meta: dict[str, Any]  # JSON
    arrays: dict[str, np.ndarray]

    def array(self, name: str, dtype: type, *shape: int | None) -> np.ndarray:
        """An array that is checked first, because kernels trust their indices. None allows any length."""
        array = self.arrays[name]
        if array.dtype != dtype or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
            raise ValueError(f"{name} is {array.dtype} of shape {array.shape}")
        return array


def to_json(value: Any) -> bytes:
    """Indented JSON."""
    encoded = msgspec.json.encode(
        value, enc_hook=lambda other: other.tolist() if hasattr(other, "tolist") else str(other)
    )
    return msgspec.json.format(encoded) + b"\n"


def to_bytes(saved: Saved) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in saved.arrays.items()}
    return safetensors.numpy.save(arrays | {_META: np.frombuffer(to_json(saved.meta), np.uint8)})


def from_bytes(content: bytes) -> Saved:
    arrays = safetensors.numpy.load(content)
    return Saved(msgspec.json.decode(arrays.pop(_META).tobytes()), arrays)


def publishable(value: Any, mark: msgspec.Meta | None = None) -> Any:
    """A struct without the text of any field that is not marked PUBLIC, so a new field starts out private."""
    if isinstance(value, msgspec.Struct) or is_dataclass(value):
        hints = get_type_hints(type(value), include_extras=True)
        marks = {name: next(iter(getattr(hint, "__metadata__", ())), None) for name, hint in hints.items()}
        kind: Any = type(value)
        return kind(**{name: publishable(getattr(value, name), marks[name]) for name in hints})
    if isinstance(value, str):
        return value if mark == PUBLIC or not value else WITHHELD
    if isinstance(value, dict):
        return {key: publishable(each, mark) for key, each in value.items()} if mark else {}
    if isinstance(value, list | tuple):
        kept = [publishable(each, mark) for each in value]
        return kept if mark or kept == list(value) else []
    return value
