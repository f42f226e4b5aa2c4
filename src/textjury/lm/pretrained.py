"""Language models from the hub, behind the same interfaces as those trained here."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from textjury.errors import InputError
from textjury.hub import Snapshot, loading
from textjury.lm.model import LanguageModel
from textjury.lm.networks import Network
from textjury.lm.tokeniser import MASK

_MAX_CONTEXT = 1024  # a window's logits are held whole, and vocabularies reach 250,000 tokens


def load_pretrained(files: Snapshot) -> LanguageModel:
    name, config = files.name, loading.load_config(files)
    masked = _is_masked(name, config)
    files.fetch_model(more=["generation_config.json"])
    tokenizer = loading.load_tokenizer(files)
    if masked and tokenizer.mask_token_id is None:
        raise InputError(f"{name} is a masked model whose tokenizer has no mask token. Choose another model.")
    model = loading.load_weights(files, "AutoModelForMaskedLM" if masked else "AutoModelForCausalLM")
    limit = loading.length_limit(config.to_dict(), tokenizer.model_max_length, _MAX_CONTEXT)
    eos_ids = None if masked else model.generation_config.eos_token_id
    return LanguageModel(
        f"{name}@{files.commit}" if files.commit else name,
        HubTokeniser(tokenizer, masked),
        HubNetwork(model, tokenizer, masked, limit),
        eos_ids=[] if eos_ids is None else np.ravel(eos_ids).tolist(),
    )


def _is_masked(name: str, config: Any) -> bool:
    import transformers

    # BERT has a causal class too, which its weights were not trained for.
    kind, causal = type(config), getattr(config, "is_decoder", False)
    if not getattr(config, "is_encoder_decoder", False):
        if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING and not causal:
            return True
        if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return False
    raise InputError(
        f"{name} is a {config.model_type} model, which is neither a causal language model like "
        "distilbert/distilgpt2 nor a masked one like google-bert/bert-base-uncased. Choose one that is."
    )


class HubTokeniser:
    def __init__(self, tokenizer: Any, masked: bool) -> None:
        self.tokenizer, self.masked = tokenizer, masked
        # GPT-2 can spell anything, and calls its end of text unknown.
        self.unknown = None if tokenizer.unk_token_id == tokenizer.eos_token_id else tokenizer.unk_token_id

    def normalise(self, text: str) -> str:
        return text

    def encode(self, text: str, masks: bool = False) -> np.ndarray:
        found = self.tokenizer(
            text.replace(MASK, self.tokenizer.mask_token) if masks else text,
            add_special_tokens=not self.masked,  # a masked model's go around each window
            split_special_tokens=self.masked and not masks,
            verbose=False,
        )
        return np.array(found["input_ids"], np.int64)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def start_ids(self) -> list[int]:
        start = self.tokenizer.bos_token_id
        return self.encode("\n").tolist() if start is None else [start]


class HubNetwork(Network):
    def __init__(self, model: Any, tokenizer: Any, masked: bool, limit: int) -> None:
        super().__init__()
        self.model, self.vocab_size = model, model.config.get_text_config().vocab_size
        self.before: list[int] = []
        self.after: list[int] = []
        if masked:
            self.mask, wrapped = tokenizer.mask_token_id, tokenizer(tokenizer.mask_token)["input_ids"]
            place = wrapped.index(self.mask)
            self.before, self.after = wrapped[:place], wrapped[place + 1 :]
        self.context = limit - len(self.before) - len(self.after)
        self.eval()

    def forward(self, ids: Tensor, selected: Tensor) -> Tensor:
        before, after = (ids.new_tensor(part).expand(len(ids), -1) for part in (self.before, self.after))
        wrapped = torch.cat([before, ids, after], dim=1)
        logits = self.model(wrapped, attention_mask=torch.ones_like(wrapped)).logits
        return logits[:, len(self.before) :][:, : ids.shape[1]][selected]

    def step(self, ids: Tensor, state: tuple[Any, int] | None) -> tuple[Tensor, tuple[Any, int]]:
        cache, seen = state or (None, 0)
        seen += ids.shape[1]
        output = self.model(ids, attention_mask=ids.new_ones(1, seen), cache=cache, use_cache=True)
        if getattr(output, "cache", None) is None:
            raise InputError(
                f"A {self.model.config.model_type} model has no key-value cache, which generation needs. "
                "Choose a transformer such as distilbert/distilgpt2."
            )
        return output.logits[0, -1], (output.cache, seen)
