"""Generation, mask filling and perplexity, for a language model that is trained here or pretrained."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from textjury.errors import InputError
from textjury.lm.folder import folder_files
from textjury.lm.networks import Network
from textjury.lm.sampling import Sampler, top_ids
from textjury.lm.scoring import Score, score
from textjury.lm.tokeniser import MASK, LearnedTokeniser, Tokeniser, checked_text
from textjury.markers import LANGUAGE_MODEL
from textjury.output_folder import reserve
from textjury.training import torch_threads

_MAX_PENDING = 8  # tokens that may wait for the rest of a character's bytes


class Guess(NamedTuple):
    text: str
    probability: float
    continues: bool  # it goes on from the token before without a space, as the end of a word does


@dataclass(repr=False, eq=False)
class LanguageModel:
    """Made by `textjury.lm.train` or `textjury.lm.load`."""

    name: str
    tokeniser: Tokeniser
    network: Network
    frequencies: np.ndarray | None = None  # of each token in the training text, smoothed
    results: dict[str, Any] = field(default_factory=dict)
    eos_ids: Collection[int] = ()

    def __repr__(self) -> str:
        kind = "masked" if self.masked else "causal"
        return f"<{kind} language model {self.name}, {self.parameters:,} parameters>"

    @property
    def masked(self) -> bool:
        return self.network.mask is not None

    @property
    def parameters(self) -> int:
        return sum(weights.numel() for weights in self.network.parameters())

    def generate(self, prompt: str = "", length: int = 200, **options: Any) -> str:
        """The text that follows the prompt. The options are those of `stream`."""
        return "".join(self.stream(prompt, length, **options))

    def stream(
        self,
        prompt: str = "",
        length: int = 200,
        *,
        temperature: float = 0.8,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        cache: bool = True,
    ) -> Iterator[str]:
        """The text that follows the prompt, piece by piece, for `length` tokens or until the model ends it.

        Without the `cache`, each token reads its whole context again: the same text, only slower.
        """
        if self.masked:
            raise InputError(
                f"{self.name} is a masked model: it predicts a hidden token from both sides, and never "
                "learned to continue a text. Use `fill`, or a causal model such as distilbert/distilgpt2."
            )
        if length < 0:
            raise InputError(f"The length must not be negative, as {length} is.")
        sampler = Sampler(temperature, top_k, top_p, seed)
        ids = self.tokeniser.encode(checked_text(prompt)).tolist() or self.tokeniser.start_ids()
        return self._decode_stream(ids[-1:], self._sample(ids, length, sampler, cache))

    def _sample(self, ids: list[int], length: int, sampler: Sampler, cache: bool) -> Iterator[int]:
        step = self.network.step_function(cache)
        for _ in range(length):
            ids = [sampler.choose(step(ids))]
            if ids[0] in self.eos_ids:
                return
            yield ids[0]

    def _decode_stream(self, before: list[int], ids: Iterator[int]) -> Iterator[str]:
        """A token's spelling can depend on the one before it, and a character can take several tokens."""
        decode, pending = self.tokeniser.decode, []
        for token in ids:
            pending.append(token)
            text = decode(before + pending)
            if not text.endswith("\ufffd") or len(pending) == _MAX_PENDING:
                yield text[len(decode(before)) :]
                before, pending = pending, []
        if pending:
            yield decode(before + pending)[len(decode(before)) :]

    def fill(self, text: str, top: int = 5) -> list[list[Guess]]:
        """For each [MASK] in the text, the likeliest tokens. The other masks stay hidden meanwhile."""
        if not self.masked:
            raise InputError(
                f"{self.name} is a causal model: it reads from left to right, so it cannot use the text "
                "after a mask. Use `generate`, or a masked model such as google-bert/bert-base-uncased."
            )
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}.")
        ids = torch.from_numpy(self.tokeniser.encode(checked_text(text), masks=True)).to(self.network.device)
        masks = [place for place, token in enumerate(ids.tolist()) if token == self.network.mask]
        if not masks:
            raise InputError(f"The text has nothing to fill in. Write {MASK} in place of each missing token.")
        width, guesses = min(self.network.context, len(ids)), []
        for place in masks:
            first = min(max(place - width // 2, 0), len(ids) - width)
            places = torch.arange(first, first + width, device=ids.device)[None]
            with torch.no_grad(), torch_threads():
                probabilities = self.network(ids[places], places == place)[0].softmax(0).cpu().numpy()
            before = ids[max(place - 1, 0) : place].tolist()
            best = top_ids(probabilities, top).tolist()
            guesses.append([self._guess(before, token, float(probabilities[token])) for token in best])
        return guesses

    def _guess(self, before: list[int], token: int, probability: float) -> Guess:
        decode = self.tokeniser.decode
        text, prefix = decode([token]), decode(before)
        added = decode([*before, token])[len(prefix) :]
        return Guess(text.strip() or text, probability, bool(prefix[-1:].strip()) and added[:1].isalnum())

    def perplexity(self, text: str) -> Score:
        """How surprising the text is. For a masked model, each token is hidden in turn."""
        ids = self.tokeniser.encode(text := checked_text(text))
        characters = len(self.tokeniser.normalise(text))
        with torch_threads():
            return score(self.network, ids, self.tokeniser.unknown, characters, self.frequencies)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        files = self.files()
        with reserve(path, LANGUAGE_MODEL, overwrite) as folder:
            folder.write(files)

    def files(self) -> dict[str, bytes]:
        """The contents of the folder that `save` writes."""
        if not isinstance(self.tokeniser, LearnedTokeniser) or self.frequencies is None:
            raise InputError(
                f"{self.name} was not trained here, so there is nothing to save. Load it by name."
            )
        return folder_files(self.tokeniser, self.network, self.frequencies, self.results)
