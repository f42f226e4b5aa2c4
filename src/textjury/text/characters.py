"""What each character means to the tokeniser, and the one spelling that equivalent texts share."""

import re
import unicodedata

import numpy as np

UNSEEN, SPACE, LETTER, MARK, ALONE = range(5)  # ALONE: a token by itself, with any marks that follow
KIND = 7  # the bits of a table entry that hold the above
UNSTABLE = 8  # a text that holds the character needs `normalise`
REPLACED = 64  # its normal form is in `replacements`, whatever its neighbours are
CASED, IGNORES_CASE = 16, 32  # Unicode's Cased and Case_Ignorable, which decide whether a sigma is final

# Scripts written without spaces. Each character is a token, and n-grams of them stand in for words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u0f00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff"  # kana, bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"  # Han
)
_APOSTROPHES = re.compile("[\u2018\u2019\u02bc\u00b4]")
# Soft hyphen, Arabic elongation, joiners, direction marks, variation selectors and the byte order mark.
_INVISIBLE = re.compile("[\u00ad\u061c\u0640\u200c-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")
# Normalising sorts each run of marks in quadratic time, so runs that no language has are fenced into pieces.
_MOST_MARKS, _FENCE = 128, "\u2060"
_MARK = r"[^\w\x00-\u02ff]"  # and some symbols; the two kana marks below count as letters to `re`
_PILE = re.compile(rf"(?:{_MARK}|[\uff9e\uff9f]){{8,{_MOST_MARKS}}}")


def normalise(text: str) -> str:
    """NFKC, with straight apostrophes and no invisible formatting."""
    text = _PILE.sub(_fenced, _INVISIBLE.sub("", _APOSTROPHES.sub("'", text)))
    return unicodedata.normalize("NFKC", text).replace(_FENCE, "")


def _fenced(pile: re.Match[str]) -> str:
    return pile[0] + _FENCE * (len(pile[0]) == _MOST_MARKS)


def is_punctuation(token: str) -> bool:
    """Emoji and other pictures are not: they carry meaning by themselves."""
    category = unicodedata.category(token[0])
    return token[0] != "'" and (category[0] == "P" or category in ("Sm", "Sc", "Sk"))


def _describe(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "Z" or category in ("Cc", "Cf"):
        kind = SPACE
    elif category[0] == "M":
        kind = MARK
    elif (category[0] in "LN" or character == "'") and not _UNSPACED.match(character):
        kind = LETTER
    else:
        kind = ALONE
    composes = kind == MARK or "\u1160" <= character <= "\u11ff"  # Hangul vowels and finals do too
    return kind | UNSTABLE * (composes or normalise(character) != character)


def _casing(character: str) -> int:
    alone, after_letter = (f"{before}{character}\u03a3".lower()[-1] == "\u03c2" for before in ("", "a"))
    return CASED if alone else IGNORES_CASE * after_letter


def _fold(character: str) -> int:
    ignored = unicodedata.category(character)[0] in "PZ" or _describe(character) & KIND == SPACE
    return 0 if ignored else ord(character.casefold()[0])


# Describing all of Unicode takes a second, so characters are described when they are first met.
table = np.zeros(2**21, np.uint8)  # whatever four bytes of UTF-8 can spell
lower = np.zeros(2**21, np.int32)  # the first character of the lower case
replacements = np.zeros(2**21, np.uint32)  # UTF-8, no longer than the character's own; the first byte lowest
folded = np.zeros(2**21, np.uint32)  # the lower case; 0 for spaces and punctuation


def describe(code_points: list[int]) -> None:
    entries = {code_point: _describe(chr(code_point)) for code_point in code_points}
    for code_point in (code_point for code_point, entry in entries.items() if entry & UNSTABLE):
        normal = normalise(character := chr(code_point))
        fits = len(normal.encode()) <= len(character.encode())
        if fits and not any(_describe(each) & UNSTABLE for each in normal):
            describe(list(map(ord, normal)))
            replacements[code_point] = int.from_bytes(normal.encode(), "little")
            entries[code_point] ^= UNSTABLE | REPLACED
    folded[code_points] = [_fold(chr(code_point)) for code_point in code_points]
    lower[code_points] = [ord(chr(code_point).lower()[0]) for code_point in code_points]
    table[code_points] = [entries[code_point] | _casing(chr(code_point)) for code_point in code_points]


describe(list(range(128)))
