"""Text to ids and back, keeping case, spacing and punctuation."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Protocol

import msgspec
import numpy as np

from textjury.errors import InputError
from textjury.lm.settings import LanguageSettings
from textjury.text import characters
from textjury.text.subwords import Pieces

MASK = "[MASK]"
_MASK_CHARACTER = "\uffff"  # Unicode keeps this out of text
_MAX_WORD_LENGTH = 32  # characters; longer runs are cut


class Tokeniser(Protocol):
    @property
    def unknown(self) -> int | None: ...

    def normalise(self, text: str) -> str:
        """The text as the model sees it."""

    def encode(self, text: str, masks: bool = False) -> np.ndarray:
        """int64 ids. With `masks`, each [MASK] is one id; otherwise it is text like any other."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def start_ids(self) -> list[int]:
        """What takes the place of an empty prompt."""


class LearnedTokeniser:
    """Characters, words or subwords. A word owns the space before it.

    The ids of the unknown token and the mask follow the last real one: they are read, but never predicted.
    """

    def __init__(self, settings: LanguageSettings, entries: list[str] | Pieces) -> None:
        self.settings, self.entries = settings, entries
        self.texts = entries.texts() if isinstance(entries, Pieces) else entries
        self.unknown, self.mask = len(self.texts), len(self.texts) + 1
        self._ids = {text: position for position, text in enumerate(self.texts)}
        self._by_character = settings.tokens == "characters"

    @classmethod
    def fit(cls, text: str, settings: LanguageSettings) -> LearnedTokeniser:
        """`text` is normalised already."""
        words, inverse = _split(text, settings.tokens == "characters")
        counts = dict(zip(words, np.bincount(inverse).tolist(), strict=True))
        if settings.tokens != "characters" and settings.tokens != "words":
            return cls(settings, Pieces.learn(counts, settings.vocabulary, settings.tokens))
        # Words that are seen once teach what the unknown token means.
        min_count = 1 if settings.tokens == "characters" else 2
        kept = (word for word in words if counts[word] >= min_count)
        ranked = sorted(kept, key=lambda word: (-counts[word], word))
        return cls(settings, ranked[: settings.vocabulary])

    def __len__(self) -> int:
        return len(self.texts)

    def normalise(self, text: str) -> str:
        return normalise(text, self.settings)

    def encode(self, text: str, masks: bool = False) -> np.ndarray:
        if masks:
            text = text.replace(_MASK_CHARACTER, "\ufffd").replace(MASK, _MASK_CHARACTER)
        words, inverse = _split(self.normalise(text), self._by_character)
        masked = np.array([masks and _MASK_CHARACTER in word for word in words], bool)
        if isinstance(self.entries, Pieces):
            cut = self.entries.cut(
                _MASK_CHARACTER if hidden else word for word, hidden in zip(words, masked, strict=True)
            )
            cut.ids[cut.offsets[:-1][masked]] = self.mask
            return cut.take(inverse).ids.astype(np.int64)
        ids = np.array([self._ids.get(word, self.unknown) for word in words], np.int64)
        return np.where(masked, self.mask, ids)[inverse]

    def decode(self, ids: Sequence[int]) -> str:
        text = "".join([self.texts[token] if token < self.unknown else "\ufffd" for token in ids])
        return text if self._by_character else text.replace("\n ", "\n")

    def start_ids(self) -> list[int]:
        return self.encode("\n").tolist()

    def to_array(self) -> np.ndarray:
        return np.frombuffer(msgspec.json.encode(self.entries), np.uint8)

    @classmethod
    def from_array(cls, array: np.ndarray, settings: LanguageSettings) -> LearnedTokeniser:
        return cls(settings, msgspec.json.decode(array.tobytes(), type=list[str] | Pieces))


def checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"Give the text as one string, not a {type(text).__name__}. Join lines with '\\n'.")
    return text.encode("utf-8", "replace").decode()  # a shell can hand over half a character


def normalise(text: str, settings: LanguageSettings) -> str:
    """Unify line ends and accents, and apply the settings for case and white space."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = unicodedata.normalize("NFC", text.lower() if settings.lowercase else text)
    return re.sub(r"\s+", " ", text) if settings.collapse_spaces else text


def _split(text: str, by_character: bool) -> tuple[list[str], np.ndarray]:
    """The distinct characters or words, and which of them stands at each place."""
    code_points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    present = np.zeros(int(code_points.max(initial=0)) + 1, bool)
    present[code_points] = True
    alphabet = np.flatnonzero(present)
    if by_character:
        return list(map(chr, alphabet)), (np.cumsum(present, dtype=np.int32) - 1)[code_points]
    # With a space before it too, the first word of a line is the same token as elsewhere.
    text = re.sub(r"^(?=.)", " ", text, flags=re.MULTILINE)
    seen: dict[str, int] = {}
    found = _word_pattern(alphabet).finditer(text)
    inverse = np.fromiter((seen.setdefault(match[0], len(seen)) for match in found), np.int32)
    return list(seen), inverse


def _word_pattern(alphabet: np.ndarray) -> re.Pattern[str]:
    """The classifiers' idea of a word. Python's \\w would break Hindi apart and leave Chinese whole."""
    characters.describe(alphabet.tolist())
    kinds = characters.table[alphabet] & characters.KIND
    letters, marks = (
        "".join(map(chr, alphabet[kinds == kind])) for kind in (characters.LETTER, characters.MARK)
    )
    letters, marks = f"a{letters}", f"\u0301{marks}"  # a class must not be empty
    more = f"{{0,{_MAX_WORD_LENGTH - 1}}}"
    return re.compile(rf" ?(?:[{letters}][{letters}{marks}]{more}|\S[{marks}]{more})|\s")
