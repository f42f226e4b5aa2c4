"""The one rule for scoring rows that a model has seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textjury.data.dataset import Dataset
from textjury.data.duplicates import TOLERATED_OVERLAP, matching
from textjury.data.rows import take
from textjury.errors import InputError
from textjury.text.fingerprints import Fingerprints
from textjury.wording import counted


class Overlap(NamedTuple):
    seen: np.ndarray  # (rows,) bool, over all the rows that were given

    @property
    def excluded(self) -> bool:
        return bool(self.seen.mean() > TOLERATED_OVERLAP)

    @property
    def scored(self) -> np.ndarray:
        """The positions of the rows that count."""
        return np.flatnonzero(~self.seen) if self.excluded else np.arange(len(self.seen))

    @property
    def counts(self) -> dict[str, float | None]:
        """What joins the scores. Nothing if no row was seen."""
        return {"seen_rows": int(self.seen.sum()), "scored_rows": len(self.scored)} if self.seen.any() else {}

    @property
    def note(self) -> str:
        rows = counted(len(self.seen), "row")
        found = f"{self.seen.sum():,} of {rows} match a text that was trained or validated on"
        if self.excluded:
            return f"{found}, so the scores are of the other {len(self.scored):,}."
        return f"{found}. That is at most {TOLERATED_OVERLAP:.0%}, so all are scored."


def unseen_rows(dataset: Dataset, seen: Sequence[Fingerprints], what: str) -> tuple[Dataset, Overlap]:
    """The rows to score: all, or only the unseen ones where too many are seen."""
    found = np.zeros(len(dataset), bool)
    for prints in seen:
        found |= matching(dataset.fingerprints, prints)
    if found.all():
        raise InputError(
            f"All {len(dataset):,} {what} match a text that is trained or validated on, so a score would say "
            "nothing of new texts. Give rows that are in neither the training nor the validation data."
        )
    overlap = Overlap(found)
    return take(dataset, overlap.scored) if overlap.excluded else dataset, overlap
