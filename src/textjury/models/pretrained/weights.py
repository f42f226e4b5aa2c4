"""The saved form of a BERT-style encoder: about one byte a weight, and the same on every processor.

A linear layer y = W x + b is saved for the input H (s * x), where s is a smoothing factor for each input
(as in SmoothQuant) with a random sign, and H is a block Hadamard matrix (as in QuaRot). Rounding then loses
about a tenth as much, since no single input dominates a token. Each output and each word has its own scale.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from textjury.errors import InputError
from textjury.kernels.encoder import rotate
from textjury.kernels.tiles import BLOCK, MOST_SHORT_SUM

type Config = Mapping[str, Any]
type Arrays = Mapping[str, np.ndarray]

WORDS, POSITIONS = "embeddings.word_embeddings", "embeddings.position_embeddings.weight"
TOKEN_TYPES, RELATIVE_BIAS = (
    "embeddings.token_type_embeddings.weight",
    "encoder.relative_attention_bias.weight",
)
BUCKETS = 32  # of MPNet's relative positions
_SIZES = "hidden_size", "intermediate_size", "num_attention_heads", "max_position_embeddings", "vocab_size"
_MAX_INPUTS = 8192  # more could overflow a sum
_MAX_SMOOTHING = 8.0


class Linear(NamedTuple):
    name: str  # in the saved form
    modules: list[str]  # Hugging Face's, whose outputs it joins
    outputs: int
    inputs: int


def supports(config: Config) -> bool:
    """Whether the engine can run the model that this config.json describes."""
    sizes = [config.get(name) for name in (*_SIZES, "num_hidden_layers")]
    return (
        config.get("model_type") in ("bert", "mpnet", "roberta", "xlm-roberta")
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type") in ("absolute", None)
        and config.get("relative_attention_num_buckets", BUCKETS) == BUCKETS
        and isinstance(config.get("layer_norm_eps", 0.0), int | float)
        and not config.get("is_decoder")
        and all(isinstance(size, int) and size > 0 for size in sizes)
        and config["hidden_size"] % config["num_attention_heads"] == 0
        and max(config["hidden_size"], config["intermediate_size"]) <= _MAX_INPUTS
        and isinstance(padding_id(config), int)
        and -1 <= padding_id(config) < config["max_position_embeddings"] - 1
    )


def padding_id(config: Config) -> int:
    """The id that positions count on from."""
    own: int = config.get("pad_token_id", 1)
    return {"bert": -1, "mpnet": 1}.get(config["model_type"], own)


def whole_blocks(size: int) -> int:
    return size + -size % BLOCK


def linears(config: Config) -> Iterator[Linear]:
    """Query-key-value, output, up and down, for each layer in turn."""
    width, wide = config["hidden_size"], config["intermediate_size"]
    mpnet = config["model_type"] == "mpnet"
    qkv = ["attn.q", "attn.k", "attn.v"] if mpnet else ["self.query", "self.key", "self.value"]
    for layer in range(config["num_hidden_layers"]):
        at = f"encoder.layer.{layer}"
        yield Linear(f"{at}.qkv", [f"{at}.attention.{part}" for part in qkv], 3 * width, width)
        yield Linear(
            f"{at}.output", [f"{at}.attention.{'attn.o' if mpnet else 'output.dense'}"], width, width
        )
        yield Linear(f"{at}.up", [f"{at}.intermediate.dense"], wide, width)
        yield Linear(f"{at}.down", [f"{at}.output.dense"], width, wide)


def layer_norms(config: Config) -> Iterator[str]:
    yield "embeddings.LayerNorm"
    attention = "attention" if config["model_type"] == "mpnet" else "attention.output"
    for layer in range(config["num_hidden_layers"]):
        yield f"encoder.layer.{layer}.{attention}.LayerNorm"
        yield f"encoder.layer.{layer}.output.LayerNorm"


def _float_shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The tensors that stay floats, under their own names."""
    width = config["hidden_size"]
    yield POSITIONS, (config["max_position_embeddings"], width)
    if config["model_type"] == "mpnet":
        yield RELATIVE_BIAS, (BUCKETS, config["num_attention_heads"])
    else:
        yield TOKEN_TYPES, (config.get("type_vocab_size", 2) or 1, width)
    for norm in layer_norms(config):
        yield f"{norm}.weight", (width,)
        yield f"{norm}.bias", (width,)


def _tensor(arrays: Arrays, name: str, shape: tuple[int, ...], integer: bool = False) -> np.ndarray:
    if name not in arrays:
        raise InputError(f"The encoder's weights lack the tensor {name}. Fetch or copy them again.")
    array = arrays[name]
    if array.shape != shape or not (array.dtype == np.int8 if integer else array.dtype.kind == "f"):
        raise InputError(
            f"The encoder's tensor {name} is {array.dtype} {array.shape}, but its configuration needs "
            f"{'int8' if integer else 'float'} {shape}. Fetch or copy both again."
        )
    if not integer and not np.isfinite(array).all():
        raise InputError(f"The encoder's tensor {name} holds NaN or infinity. Fetch or copy it again.")
    return array


def _require_supported(config: Config) -> None:
    if not supports(config):
        raise InputError("The encoder's configuration is not that of a BERT, MPNet or RoBERTa encoder.")


def check_saved(config: Config, arrays: Arrays) -> None:
    """Raise an InputError unless the arrays are a whole saved form for this configuration."""
    _require_supported(config)
    words = config["vocab_size"]
    _tensor(arrays, f"{WORDS}.int8", (words, config["hidden_size"]), integer=True)
    floats = [(f"{WORDS}.scale", (words,))]
    for name, _, outputs, inputs in linears(config):
        _tensor(arrays, f"{name}.int8", (outputs, whole_blocks(inputs)), integer=True)
        floats += [
            (f"{name}.scale", (outputs,)),
            (f"{name}.bias", (outputs,)),
            (f"{name}.smoothing", (inputs,)),
        ]
    for name, shape in (*floats, *_float_shapes(config)):
        _tensor(arrays, name, shape)


def _short_sum(rows: np.ndarray) -> np.ndarray:
    """Each row's largest sum of weights of one sign, among four whose products AVX2 adds in 16 bits."""
    eights = rows.reshape(len(rows), -1, 8)
    a, b, c, d = (
        eights[:, :, first::2][:, :, pick] for first in (0, 1) for pick in (slice(0, 2), slice(2, 4))
    )
    return (np.abs(a + b + c + d) + np.abs(a) + np.abs(b) + np.abs(c) + np.abs(d)).max(axis=(1, 2)) / 2


def _rounded(name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    rounded, scale = np.empty(rows.shape, np.int8), np.empty(len(rows), np.float32)
    for first in range(0, len(rows), 256):  # a part stays in the cache, and a word table is never copied
        part = slice(first, first + 256)
        values = rows[part].astype(np.float32, copy=False)
        scale[part] = np.maximum(np.abs(values).max(axis=1), 1e-20) / np.float32(127)
        if name != WORDS:  # rounding adds at most 2
            scale[part] = np.maximum(scale[part], _short_sum(values) / np.float32(MOST_SHORT_SUM - 2))
        rounded[part] = np.rint(values / scale[part, None])
    return {f"{name}.int8": rounded, f"{name}.scale": scale}


def _smoothing(weight_size: np.ndarray, input_size: np.ndarray) -> np.ndarray:
    """Factors that make each input as large as its weights, which minimises the rounding error."""
    factors = np.sqrt((weight_size + 1e-12) / (input_size + 1e-12))
    factors = np.clip(factors / np.median(factors), 1 / _MAX_SMOOTHING, _MAX_SMOOTHING)
    # Without signs, the transform would gather the mean of the inputs into one outlier.
    return (factors * np.random.RandomState(0).choice([-1, 1], len(factors))).astype(np.float16)


def quantise_weights(config: Config, weights: Arrays) -> dict[str, np.ndarray]:
    """Convert tensors under Hugging Face's names, with or without a model's prefix, to the saved form."""
    _require_supported(config)
    table = f"{WORDS}.weight"
    prefix = next((name.removesuffix(table) for name in weights if name.endswith(table)), "")
    weights = {name.removeprefix(prefix): array for name, array in weights.items()}
    arrays = _rounded(WORDS, _tensor(weights, table, (config["vocab_size"], config["hidden_size"])))
    for name, shape in _float_shapes(config):
        arrays[name] = _tensor(weights, name, shape).astype(np.float16 if name == POSITIONS else np.float32)

    norms = layer_norms(config)
    for index, (name, modules, outputs, inputs) in enumerate(linears(config)):
        each = outputs // len(modules)
        weight = np.concatenate(
            [_tensor(weights, f"{m}.weight", (each, inputs)) for m in modules], dtype=np.float32
        )
        bias = np.concatenate([_tensor(weights, f"{m}.bias", (each,)) for m in modules], dtype=np.float32)
        # The mean square of each input is estimated from the weights before it, so no texts are needed.
        if index % 2 == 0:
            norm = next(norms)
            power = arrays[f"{norm}.weight"] ** 2 + arrays[f"{norm}.bias"] ** 2
        squares = weight**2
        smoothing = _smoothing(np.sqrt(squares.mean(axis=0)), np.sqrt(power[-inputs:]))
        if index % 2 == 0:
            power = (squares * power).sum(axis=1) + bias**2  # ends with the values, or is the hidden units'
        rows = np.zeros((outputs, whole_blocks(inputs)), np.float32)
        np.divide(weight, BLOCK * smoothing.astype(np.float32), out=rows[:, :inputs])
        rotate(rows)
        arrays |= _rounded(name, rows) | {f"{name}.bias": bias, f"{name}.smoothing": smoothing}
    check_saved(config, arrays)
    return arrays


def float_weights(config: Config, arrays: Arrays) -> dict[str, np.ndarray]:
    """Convert the saved form back to float32 tensors under Hugging Face's names."""
    check_saved(config, arrays)

    def scaled(name: str) -> np.ndarray:
        return np.multiply(
            arrays[f"{name}.int8"], arrays[f"{name}.scale"][:, None], dtype=np.float32, order="C"
        )

    weights = {name: arrays[name].astype(np.float32) for name, _ in _float_shapes(config)}
    weights[f"{WORDS}.weight"] = scaled(WORDS)
    for name, modules, _, inputs in linears(config):
        rotate(rows := scaled(name))
        joined = {"weight": rows[:, :inputs] * arrays[f"{name}.smoothing"], "bias": arrays[f"{name}.bias"]}
        for kind, values in joined.items():
            for module, part in zip(modules, np.split(values, len(modules)), strict=True):
                weights[f"{module}.{kind}"] = part.astype(np.float32)
    return weights
