"""What a sample of a column's cells looks like."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

# Numbers, amounts, dates and times, however they are punctuated.
_NUMERIC = re.compile(r"[-+$€£#(]?[.,]?\d[\d\s.,:/+%)TZeE-]*(?:[AP]M|UTC)?|.{0,12}\d\d:\d\d:\d\d.{0,12}")
# IDs, hashes, paths and addresses: ASCII in one piece, with a digit or a joint.
_IDENTIFIER = re.compile(r"(?=.*(?:\d|\w[_/@.]\w|://))[!-~]+")
_MAX_CELL_CHARACTERS = 300


def is_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell) is not None


@dataclass(frozen=True)
class Profile:
    values: frozenset[str]
    filled: int
    length: float  # the mean, in characters, of the filled cells
    numeric: bool
    identifiers: bool
    spaced: bool  # most cells have several words

    @classmethod
    def of(cls, cells: Iterable[str]) -> Profile:
        filled = [cell for cell in map(str.strip, cells) if cell]
        starts = [cell[:_MAX_CELL_CHARACTERS] for cell in filled]
        spaced = sum(" " in cell for cell in starts)
        identifiers = sum(" " not in cell and bool(_IDENTIFIER.fullmatch(cell)) for cell in starts)
        return cls(
            values=frozenset(starts),
            filled=len(filled),
            length=sum(map(len, filled)) / max(len(filled), 1),
            numeric=sum(map(is_numeric, starts)) > 0.8 * len(filled),
            identifiers=identifiers > 0.8 * len(filled),
            spaced=spaced > 0.5 * len(filled),
        )

    @classmethod
    def of_columns(cls, rows: Iterable[Sequence[str]]) -> list[Profile]:
        return list(map(cls.of, zip_longest(*rows, fillvalue="")))

    def expects(self, cell: str) -> bool:
        return cell.strip() in self.values or (self.numeric and is_numeric(cell.strip()))

    @property
    def repeats(self) -> bool:
        return 0 < len(self.values) <= 0.5 * self.filled

    @property
    def worded(self) -> bool:
        return self.filled > 0 and not self.numeric and not self.identifiers

    @property
    def prose(self) -> bool:
        """Words that differ from row to row, or are too many to be a class's name."""
        return self.worded and (not self.repeats or self.length > 60)
