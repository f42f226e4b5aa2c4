"""Our tokenisers, as tokenizer.json files that `tokenizers` reads both before and after its 1.0.

Its tables of Unicode differ from Python's, so every class of characters is spelled out from ours.
"""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec
import numpy as np

from textjury.text import START, UNKNOWN, characters
from textjury.text.characters import LETTER, MARK, SPACE, is_punctuation, normalise
from textjury.text.subwords import OPENS, Pieces
from textjury.text.tokenizer import Spec, load_tokenizer
from textjury.text.vocabulary import RESERVED

_NO_CHARACTER = "\U0010ffff"  # never to be assigned
# Characters with a case or a decomposition from after Unicode 9, on which releases of `tokenizers` differ.
_RECENT = re.compile(
    "[\u1c89\u32ff\ua7cb-\ua7f4\uab69\U00010781-\U000107ba\U00010d50-\U00010d65\U00016ea0-\U00016eb8"
    "\U0001ccd6-\U0001ccf9\U0001e030-\U0001e06d\U0001f16c\U0001fbf0-\U0001fbf9]"
)
_BYTES = {
    "type": "BPE",
    "vocab": {f"<0x{b:02X}>": b for b in range(256)},
    "merges": [],
    "byte_fallback": True,
}


@functools.cache
def _unicode() -> list[str]:
    """The planes that hold more than ideographs. Each character outside them is a token, and has no case."""
    codes = (*range(0xD800), *range(0xE000, 0x20000), *range(0x2F800, 0x2FA20), *range(0xE0000, 0xE1000))
    characters.describe(list(codes))
    return [chr(code) for code in codes]


def _char_class(members: Iterable[str]) -> str:
    """A character class for a regular expression."""
    codes = np.array(sorted(map(ord, members)))
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return "[" + "".join(rf"\x{{{run[0]:x}}}" + rf"-\x{{{run[-1]:x}}}" * (len(run) > 1) for run in runs) + "]"


@functools.cache
def _of_kind(*kinds: int) -> list[str]:
    every = _unicode()
    found = np.isin(characters.table[list(map(ord, every))] & characters.KIND, kinds)
    return [every[place] for place in np.flatnonzero(found)]


@functools.cache
def _punctuation() -> frozenset[str]:
    return frozenset(filter(is_punctuation, _unicode()))


def _replace(pattern: str, content: str) -> Spec:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _split(pattern: str, behavior: str, invert: bool = False) -> Spec:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def _sequence(steps: Sequence[Spec]) -> Spec:
    return {"type": "Sequence", "normalizers": list(steps)}


def normalised(normaliser: Spec, text: str) -> str:
    """What the installed `tokenizers` makes of a text. Version 1.0 shows it only through a model."""
    return bytes(load_tokenizer({"normalizer": normaliser, "model": _BYTES}).encode(text).ids).decode()


def _corrected(theirs: Spec, ours: Callable[[str], str], unsure: re.Pattern[str] | None = None) -> list[Spec]:
    """Their normaliser, after replacing each character that it would, or might, treat otherwise than ours."""
    every = [character for character in _unicode() if character != "\n"]
    suspects, by_result = set(unsure.findall("".join(every)) if unsure else ()), defaultdict(list)
    for character, result in zip(every, normalised(theirs, "\n".join(every)).split("\n"), strict=True):
        wanted = ours(character)
        if result != wanted or (
            character in suspects and (wanted != character or unicodedata.category(character) == "Cn")
        ):
            # One that Python does not know yet must stay unknown, and not become another letter.
            by_result[_NO_CHARACTER if wanted == character else wanted].append(character)
    return [*(_replace(_char_class(each), to) for to, each in by_result.items()), theirs]


@functools.cache
def normalising() -> list[Spec]:
    """The steps of `characters.normalise`."""
    return _corrected({"type": "NFKC"}, normalise, _RECENT)


@functools.cache
def lowering(by_token: bool) -> list[Spec]:
    """`str.lower`, of each token or of the whole text. A sigma that ends a word has a letter of its own."""
    among = _of_kind(LETTER, MARK) if by_token else _unicode()
    possible = [
        each for each in among if unicodedata.category(each) not in ("Lo", "Cn", "Co") or each.islower()
    ]
    cased = {each for each in possible if f"{each}Σ".lower()[-1] == "ς"}
    skipped = _char_class({each for each in possible if f"A{each}Σ".lower()[-1] == "ς"} - cased)
    final = rf"{_char_class(cased)}{skipped}*\KΣ(?!{skipped}*{_char_class(cased)})"
    return [_replace(final, "ς"), *_corrected({"type": "Lowercase"}, str.lower)]


def _classes() -> list[str]:
    """Character classes: letters with marks, marks, and spaces."""
    return [_char_class(_of_kind(*kinds)) for kinds in ((LETTER, MARK), (MARK,), (SPACE,))]


def _spacing() -> list[Spec]:
    """Steps that put one space before each token, and leave no other. 1.0 has no Metaspace after a split."""
    letters, marks, spaces = _classes()
    alone = f"[^{spaces[1:-1]}{letters[1:]}"
    return [
        _replace(f"(?<=[^ ])(?={alone})", " "),
        _replace(rf"{alone}{marks}*\K(?={_char_class(_of_kind(LETTER))})", " "),
        {"type": "Prepend", "prepend": " "},
        _replace(f"{spaces}+", " "),
        _replace(r" \z", ""),
    ]


def template(before: Sequence[int], after: Sequence[int] = ()) -> Spec:
    """A post-processor that puts these ids around a text's."""
    first, second = ({"Sequence": {"id": name, "type_id": place}} for place, name in enumerate("AB"))
    opening, closing = (
        [{"SpecialToken": {"id": f"<{each}>", "type_id": 0}} for each in ids] for ids in (before, after)
    )
    special = {f"<{n}>": {"id": f"<{n}>", "ids": [n], "tokens": [f"<{n}>"]} for n in (*before, *after)}
    single = [*opening, first, *closing]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [first, second],
        "special_tokens": special,
    }


def _tokenizer(model: Spec, around: Spec, steps: Sequence[Spec] = (), split: Spec | None = None) -> Spec:
    """Lower-case text, through further normalising `steps` and a `split`, by default into our tokens."""
    letters, marks, spaces = _classes()
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": _sequence([*normalising(), *lowering(by_token=True), *steps]),
        "pre_tokenizer": split or _split(f"{letters}+|[^{spaces[1:]}{marks}*", "Removed", invert=True),
        "model": model,
        "post_processor": around,
    }


def of_words(ids: dict[str, int], punctuation: frozenset[str] | None) -> Spec:
    """START, then each word's id. Given a set of `punctuation`, all other punctuation is left out."""
    steps = []
    if punctuation is not None:
        steps = [_replace(f"{_char_class(_punctuation() - punctuation)}{_char_class(_of_kind(MARK))}*", " ")]
    model = {"type": "WordLevel", "vocab": ids, "unk_token": RESERVED[UNKNOWN]}
    return _tokenizer(model, template([START]), steps)


def of_characters(alphabet: Sequence[str]) -> Spec:
    """A space, then each word's characters and a space. One past the alphabet's last id means unknown."""
    ids = {each: place for place, each in enumerate([*alphabet, RESERVED[UNKNOWN]])}
    model = {"type": "BPE", "vocab": ids, "merges": [], "unk_token": RESERVED[UNKNOWN]}
    return _tokenizer(model, template([], [ids[" "]]), _spacing(), _split(" ", "MergedWithNext"))


def of_pieces(pieces: Pieces) -> Spec:
    """START, then each piece's id. One past the last piece's id means unknown, and the next is START."""
    start = template([len(pieces.pieces) + 1])
    if pieces.kind == "wordpiece":
        return _tokenizer(pieces.model, start)
    marking = _replace(" (?=[^ ]{2}|[a-z0-9])", f" {OPENS}")
    return _tokenizer(pieces.model, start, [*_spacing(), marking], _split(" ", "Removed"))


def of_encoder(own: str | bytes, lower_case: bool) -> Spec:
    """A pretrained encoder's tokenizer.json, behind the cleaning that `Encoder.tokenise` does."""
    spec = msgspec.json.decode(own)
    steps = [*(lowering(by_token=False) if lower_case else ()), *normalising(), _replace(r"\x{0}", " ")]
    steps += filter(None, [spec.get("normalizer")])
    return spec | {"normalizer": _sequence(steps), "padding": None, "truncation": None}
