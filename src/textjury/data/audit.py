"""What is wrong with a data set: imbalance, empty rows, duplicates, conflicts, and overlap with the test."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textjury import arrays
from textjury.data.dataset import Dataset
from textjury.data.duplicates import for_matching, matching
from textjury.data.labels import align, label_names
from textjury.data.rows import blank_texts
from textjury.data.targets import Target
from textjury.serialisation import PUBLIC
from textjury.wording import counted, listed

_RARE = 5  # with fewer rows, a class cannot be both learned and scored
_LOPSIDED = 10  # the largest class, in multiples of the smallest
_EXAMPLES = 3


@dataclass(frozen=True)
class Conflict:
    text: str  # its first characters
    labels: list[str]
    rows: list[int | str]  # as `Dataset.cite` gives them


@dataclass(frozen=True)
class HeldOutAudit:
    source: str
    rows: int
    overlapping_rows: int  # whose text is also a training text
    unseen_classes: dict[str, int]


@dataclass(frozen=True)
class Audit:
    source: str
    description: str
    rows: int
    text_columns: Annotated[list[str], PUBLIC]
    label_column: Annotated[str | list[str] | None, PUBLIC]  # a list for 0/1 columns
    multilabel: bool
    classes: Annotated[dict[str, int], PUBLIC]  # largest first
    lengths: Annotated[dict[str, int], PUBLIC]  # in characters: min, median, mean, p95, max
    empty_texts: int
    duplicate_rows: int  # that repeat an earlier row's text
    conflicting_texts: int  # that appear with different labels
    conflicts: list[Conflict]  # the first few
    notes: list[str]
    test: HeldOutAudit | None

    def warnings(self) -> list[str]:
        """Sentences on whatever should change how the scores are read. `notes` are not among them."""
        found = []
        if self.empty_texts:
            found.append(f"Empty texts: {counted(self.empty_texts, 'row')}.")
        if self.duplicate_rows:
            found.append(f"Duplicates: {counted(self.duplicate_rows, 'row')} that repeat an earlier text.")
        if self.conflicts:
            first = self.conflicts[0]
            found.append(
                f"Conflicting labels: {counted(self.conflicting_texts, 'text')} labelled in more than one "
                f"way, such as rows {listed(first.rows)} ({listed(first.labels)})."
            )
        if self.rows and (rare := [name for name, count in self.classes.items() if count < _RARE]):
            found.append(
                f"Rare classes: {counted(len(rare), 'class')} with fewer than {_RARE} rows ({listed(rare)}). "
                "Scores for these mean little."
            )
        counts = [count for count in self.classes.values() if count >= _RARE]
        if not self.multilabel and counts and counts[0] >= _LOPSIDED * counts[-1]:
            found.append(
                f"Imbalance: {listed(list(self.classes)[:1])} has {counts[0] / self.rows:.0%} of the rows, "
                f"{counts[0] // counts[-1]:,} times as many as a small class. Accuracy hides errors on those."
            )
        if self.test and self.test.overlapping_rows:
            found.append(
                f"Overlap: {self.test.overlapping_rows:,} of {counted(self.test.rows, 'test row')} with a "
                "text that is also in the training data."
            )
        if self.test and (unseen := self.test.unseen_classes):
            found.append(
                f"Unseen classes: {counted(sum(unseen.values()), 'test label')} that the training data lacks "
                f"({listed(unseen)}). Each counts as an error."
            )
        return found


def audit(dataset: Dataset, test: Dataset | None = None) -> Audit:
    labels, label_columns = dataset.labels, dataset.columns.label
    counts = labels.counts()
    blank = blank_texts(dataset.texts)
    keys = dataset.duplicates
    repeated = np.flatnonzero((np.bincount(keys)[keys] > 1) & ~blank)
    conflicting = _conflicting_keys(keys[repeated], labels.target, labels.targets[repeated])
    return Audit(
        source=dataset.source,
        description=dataset.description,
        rows=len(dataset),
        text_columns=list(dataset.columns.text),
        label_column=list(label_columns) if len(label_columns) > 1 else next(iter(label_columns), None),
        multilabel=labels.multilabel,
        classes={str(labels.classes[i]): int(counts[i]) for i in np.argsort(-counts, kind="stable")},
        lengths=_lengths(dataset.texts),
        empty_texts=int(blank.sum()),
        duplicate_rows=len(repeated) - len(np.unique(keys[repeated])),
        conflicting_texts=len(conflicting),
        conflicts=[_conflict(dataset, np.flatnonzero(keys == key)) for key in conflicting[:_EXAMPLES]],
        notes=list(dataset.notes),
        test=None if test is None else _audit_test(dataset, test),
    )


def _lengths(texts: pa.LargeStringArray) -> dict[str, int]:
    lengths = arrays.to_numpy(pc.utf8_length(texts)) if len(texts) else np.zeros(1)
    low, median, high, top = np.percentile(lengths, [0, 50, 95, 100])
    figures = {"min": low, "median": median, "mean": lengths.mean(), "p95": high, "max": top}
    return {name: round(float(figure)) for name, figure in figures.items()}


def _conflicting_keys(keys: np.ndarray, target: Target, targets: np.ndarray) -> np.ndarray:
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return np.unique(keys[~target.same(targets, targets[first[which]])])


def _conflict(dataset: Dataset, rows: np.ndarray) -> Conflict:
    labels = dataset.labels
    first_with_label: dict[str, int | str] = {}
    for row in rows:
        names = label_names(labels.classes, labels.targets[row])
        first_with_label.setdefault(names, dataset.cite(row))
    text = dataset.texts[int(rows[0])].as_py()[:80]
    return Conflict(text, list(first_with_label), list(first_with_label.values()))


def _audit_test(dataset: Dataset, test: Dataset) -> HeldOutAudit:
    known = len(dataset.labels.classes)
    labels = align(test.labels, dataset.labels.classes, test.labels.multilabel)
    unseen = zip(labels.classes[known:], labels.counts()[known:], strict=True)
    return HeldOutAudit(
        source=test.source,
        rows=len(test),
        overlapping_rows=int(matching(test.fingerprints, for_matching(dataset.fingerprints)).sum()),
        unseen_classes={str(name): int(count) for name, count in unseen},
    )
