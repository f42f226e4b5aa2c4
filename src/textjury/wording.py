"""Counts, names and users' values, as they appear in messages."""

import unicodedata
from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def quoted(value: object, most: int = 40) -> str:
    text = str(value)
    return repr(text if len(text) <= most else text[: most - 3] + "...")


def listed(values: Iterable[object], most: int = 5) -> str:
    """The first few values: numbers bare, the rest in quotes."""
    values = list(values)
    shown = ", ".join(str(value) if type(value) is int else quoted(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def located(noun: str, numbers: Iterable[int]) -> str:
    """Such as "row 7" or "lines 3, 9"."""
    numbers = [int(number) for number in numbers]
    ending = "s" if len(numbers) > 1 else ""
    return f"{noun}{ending} {listed(numbers)}"


def megabytes(size: int) -> str:
    return f"{size // 1_000_000:,} MB"


def size_in_words(size: float) -> str:
    """Such as "1.98 MB" or "50 kB"."""
    return f"{size / 1e6:,.2f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB" if size >= 1e3 else f"{size} B"


def folded(name: object) -> str:
    """What is left of a name without its case, its spacing and its choice of Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())
