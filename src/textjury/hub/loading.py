"""Opening a fetched model with transformers: local files only, safetensors only, and never remote code."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from textjury.errors import InputError
from textjury.extras import require
from textjury.hub.files import Snapshot

_CODE_KEYS = re.compile(r"^_|implementation|auto_map|quantization|custom|kernel_config|transformers_weights")
_LOCAL_ONLY = {"trust_remote_code": False, "local_files_only": True}
# By default transformers fetches and runs compiled kernels from the hub, and a model can name more.
_NO_HUB_KERNELS = {"use_kernels": False, "attn_implementation": None}


def load_config(model: Snapshot) -> Any:
    model.config()
    with _loading(model) as transformers:
        return transformers.AutoConfig.from_pretrained(model.folder, **_LOCAL_ONLY)


def load_tokenizer(model: Snapshot) -> Any:
    with _loading(model) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model.folder, **_LOCAL_ONLY)
    # Without its files, a tokenizer is built all the same, and reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{model.name} has no tokenizer files. Save the tokenizer in the same folder.")
    return tokenizer


def load_weights(model: Snapshot, auto_class: str = "AutoModel") -> Any:
    """The torch module, in float32 and evaluation mode."""
    if model.has("adapter_config.json") or "transformers_weights" in model.config():
        raise InputError(
            f"{model.name} takes weights from another file or repository. Merge them, and give that folder."
        )
    with _loading(model) as transformers:
        module, report = getattr(transformers, auto_class).from_pretrained(
            model.folder,
            use_safetensors=True,
            dtype="float32",
            output_loading_info=True,
            **_LOCAL_ONLY,
            **_NO_HUB_KERNELS,
        )
    if missing := _missing_weights(report):
        raise InputError(
            f"{model.name} was saved without weights that this task needs, such as {missing[0]}, "
            "so its answers would be random. Choose a model that was trained for the task."
        )
    return module.eval()


def rebuild(config: Mapping[str, Any], weights: Mapping[str, Any]) -> Any:
    """An encoder from what a run saved. Settings that could name code to fetch are dropped."""
    transformers = require("transformers", "pretrained")
    plain = {key: value for key, value in config.items() if not _CODE_KEYS.search(key)}
    with quiet(transformers):
        settings = transformers.AutoConfig.for_model(**plain)
        kind = transformers.MODEL_MAPPING[type(settings)]
        model, report = kind.from_pretrained(
            None,
            config=settings,
            state_dict=weights,
            dtype="float32",
            output_loading_info=True,
            **_NO_HUB_KERNELS,
        )
    if missing := _missing_weights(report):
        raise ValueError(f"the encoder lacks {missing[0]}")
    return model.eval()


def _missing_weights(report: Mapping[str, Any]) -> list[str]:
    """The weights that loading did not find. A pooler is never used, so it may be missing."""
    return sorted(key for key in report["missing_keys"] if "pooler." not in key)


def length_limit(config: Mapping[str, Any], *limits: float | None) -> int:
    """The most tokens, special ones included, that both the model's positions and the `limits` allow."""
    positions = config.get("max_position_embeddings") or config.get("n_positions") or 0
    if "roberta" in (kind := config["model_type"]) or kind in ("camembert", "mpnet"):
        positions -= 2  # these number their positions from the padding id up
    return int(min(limit for limit in (positions, *limits) if limit and limit > 0))


@contextlib.contextmanager
def quiet(transformers: Any) -> Iterator[None]:
    """Keep the library's reports and progress bars off the terminal."""
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(
        lambda bar, arguments, options: bar(*arguments, **options | {"disable": True})
    )
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


@contextlib.contextmanager
def _loading(model: Snapshot) -> Iterator[Any]:
    """Turn the library's failures into their cause and remedy."""
    transformers = require("transformers", "pretrained")
    from safetensors import SafetensorError

    try:
        with quiet(transformers):
            yield transformers
    except (OSError, ValueError, RuntimeError, KeyError, ImportError, SafetensorError) as error:
        if "trust_remote_code" not in str(error):
            raise model.damaged(error) from error
        raise InputError(
            f"{model.name} needs its own Python code to load, which textjury never runs. "
            "Choose another model."
        ) from error
