"""The `tokenizers` library, before and after its 1.0.

Both read the older tokenizer.json, and only 1.x reads what 1.x writes. So tokenizers are built and kept as
the older JSON, never through the library's classes or `to_str`.
"""

from typing import Any

import msgspec
from tokenizers import Tokenizer

type Spec = dict[str, Any]  # tokenizer.json, or one of its components


def load_tokenizer(spec: str | bytes | Spec) -> Any:
    """A tokenizer that is ready to encode and decode, without padding or truncation."""
    content = msgspec.json.encode({"version": "1.0", **spec}) if isinstance(spec, dict) else spec
    tokenizer: Any = Tokenizer.from_str(content if isinstance(content, str) else content.decode())
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def token_ids(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """Each text's ids, without the offsets that 0.x would otherwise compute."""
    return [each.ids for each in getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)(texts)]
