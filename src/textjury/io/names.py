"""Column names: how they are compared, and the ones that people give to texts and labels."""

import re
from collections.abc import Sequence
from functools import lru_cache

from textjury.wording import folded


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


TEXT = _set_of("""
    text texts sentence sentences content review reviews comment comments message body tweet tweets
    document utterance question query post description headline abstract feedback narrative phrase article
    sms texto texte testo tekst kommentar commentaire comentario текст 文本 内容 评论 本文 テキスト
""")
LABEL = _set_of("""
    label labels class classes target y cats etiqueta étiquette clase classe klasse rótulo
    метка класс 标签 类别 ラベル
""")
# Likely labels, unless another column has one of the names above.
KIND = _set_of("""
    category categories sentiment intent topic topics tag tags emotion emotions polarity
    classification choice choices accept categoría categoria catégorie kategorie sentimiento
    sentimento
""")
# Columns that repeat their values like a label, but record how the rows were gathered.
_METADATA = _set_of("""
    id idx index split fold date time timestamp at annotator user confidence prediction probability file
""")
_UNNAMED = re.compile(r"column \d+")


def words(name: str) -> list[str]:
    """The words of `reviewText`, `Review_Text` and `review.text` alike."""
    return re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def last_word(name: str) -> str:
    return (words(name) or [""])[-1]


@lru_cache(maxsize=4096)  # asked of every object in a JSON file
def is_label(name: str) -> bool:
    return last_word(name) in LABEL | KIND


def is_metadata(name: str) -> bool:
    """`user_id` is, and `class_id` is not."""
    *before, last = words(name) or [""]
    numbers_classes = last in ("id", "idx", "index") and any(map(is_label, before))
    return last in _METADATA and not numbers_classes


def is_familiar(name: str) -> bool:
    found = words(name)
    return 0 < len(found) <= 3 and any(found[-1] in group for group in (TEXT, LABEL, KIND, {"id"}))


def is_unnamed(name: str) -> bool:
    return _UNNAMED.fullmatch(name) is not None


def column_names(header: Sequence[str]) -> list[str]:
    """Distinct names, with one made from its position for a column that has none."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell.strip() or f"column {position}"
        while name in names:
            name += f" ({position})"
        names[name] = None
    return list(names)


def find_column(wanted: str, names: Sequence[str]) -> str | None:
    """By exact name, then ignoring case and spacing, then by position from 1."""
    if wanted in names:
        return wanted
    alike = [name for name in names if folded(name) == folded(wanted)]
    if len(alike) == 1:
        return alike[0]
    return names[int(wanted) - 1] if wanted.isdecimal() and 1 <= int(wanted) <= len(names) else None
