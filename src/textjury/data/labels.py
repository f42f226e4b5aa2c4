"""Whether labels can be learned, and one set of labels in terms of another."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from textjury import limits
from textjury.data.dataset import Dataset, Labels
from textjury.errors import InputError
from textjury.wording import counted, folded, listed, quoted


def label_key(name: object) -> str:
    """What the spellings of one class share: `Spam` and `spam `, or `1` and `1.0`, but not `01`."""
    return re.sub(r"^(-?(?:0|[1-9]\d*))\.0+$", r"\1", folded(name))


def sorted_classes(names: Collection[Any]) -> np.ndarray:
    try:
        ordered = sorted(names)
    except TypeError:
        kinds = " and ".join(sorted({type(name).__name__ for name in names}))
        raise InputError(f"The labels mix the types {kinds}. Convert them to one type.") from None
    if ordered and isinstance(ordered[0], str):
        return np.array(
            [str.__str__(name) if isinstance(name, np.str_) else name for name in ordered], object
        )
    return np.array(ordered)


def membership(rows: Sequence[Sequence[int]], classes: int) -> np.ndarray:
    """(rows, classes) bool, from each row's class positions."""
    if classes > limits.CLASSES:  # refused here, as the matrix might not fit in memory
        raise InputError(_too_many("The labels", classes))
    matrix = np.zeros((len(rows), classes), dtype=bool)
    row_of_member = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    matrix[row_of_member, [member for row in rows for member in row]] = True
    return matrix


def require_trainable(dataset: Dataset) -> None:
    """Refuse labels that no classifier could learn."""
    labels, columns = dataset.labels, dataset.columns.label
    subject = f"The labels in {listed(columns)} of {dataset.source}" if columns else "The labels"
    remedy = "Choose another column with --label." if columns else "Pass each text's class."
    counts = labels.counts()
    names, counts = labels.classes[counts > 0].tolist(), counts[counts > 0]
    if not names:
        raise InputError(f"{subject} are all empty, so there is nothing to learn. {remedy}")
    if (labels.targets == labels.targets[0]).all():
        raise InputError(
            f"{subject} have only one class, {listed(names)}: every row is labelled alike. "
            f"A classifier needs examples of at least two. {remedy}"
        )
    if not labels.multilabel:
        lone_share = (counts == 1).sum() / len(dataset)
        numbers = _numbers(names)
        fractional = numbers is not None and bool((numbers * 2 % 1).any())  # half stars are still ratings
        if fractional and (len(names) > 20 or (len(names) > 5 and lone_share > 0.5)):
            raise InputError(
                f"{subject} are a continuous number, not classes: {len(names):,} different values, such as "
                f"{listed(names[:3])}. Cut it into ranges first. {remedy}"
            )
        if len(names) > 5 and lone_share > 0.8:
            raise InputError(
                f"{subject} look like an ID, not classes: {len(names):,} different values in "
                f"{counted(len(dataset), 'row')}, such as {listed(names[:3])}. {remedy}"
            )
    if len(names) > limits.CLASSES:
        raise InputError(_too_many(subject, len(names)))


def align(labels: Labels, classes: np.ndarray, multilabel: bool) -> Labels:
    """The same labels as positions in `classes`. Classes that it lacks are added at its end."""
    known, names = classes.tolist(), labels.classes.tolist()
    if labels.as_matrix and classes.dtype.kind == "O" and names == list(range(len(known))):
        names = known  # a matrix without names has a column for each class, in order
    positions = np.full(len(names), -1, dtype=np.int32)
    keys: list[Callable[[Any], Any]] = [lambda name: name, str, label_key]
    if classes.dtype.kind in "biuf" or labels.classes.dtype.kind in "biuf":
        keys.append(_number_or_name)  # a file's "1.0" is a model's 1
    for key in keys:
        if (positions >= 0).all():
            break
        position = {key(name): index for index, name in reversed(list(enumerate(known)))}
        for index in np.flatnonzero(positions < 0):
            positions[index] = position.get(key(names[index]), -1)
    unseen = np.flatnonzero((positions < 0) & (labels.counts() > 0))
    positions[unseen] = len(known) + np.arange(len(unseen))
    if len(unseen):
        alike = classes.dtype.kind == labels.classes.dtype.kind
        classes = np.concatenate([classes, labels.classes[unseen]], dtype=None if alike else object)

    targets = labels.targets
    if multilabel:
        rows, members = labels.target.members(targets)
        matrix = np.zeros((len(targets), len(classes)), dtype=bool)
        matrix[rows, positions[members]] = True
        return Labels(classes, matrix)
    if labels.multilabel:
        if len(wrong := np.flatnonzero(targets.sum(axis=1) != 1)):
            found = listed(labels.classes[targets[wrong[0]]]) or "none"
            raise InputError(
                f"The model gives each text one label, but row {wrong[0] + 1} has {found}. Give every row "
                f"exactly one, such as {quoted(known[0])}, or train on rows that have several."
            )
        targets = targets.argmax(axis=1)
    return Labels(classes, positions[targets])


def position_of(label: Any, classes: np.ndarray) -> int | None:
    """Which of the classes a label names, if any."""
    named = Labels(np.array([label], object), np.zeros(1, np.int32))
    position = int(align(named, classes, multilabel=False).targets[0])
    return position if position < len(classes) else None


def label_names(classes: np.ndarray, target: np.ndarray) -> str:
    """One row's label, or its labels joined by bars."""
    return "|".join(map(str, np.atleast_1d(classes[target])))


def _too_many(subject: str, classes: int) -> str:
    return (
        f"{subject} have {classes:,} classes, over the limit of {limits.CLASSES:,}. "
        "Merge or drop the rare ones, or choose another column."
    )


def _number_or_name(name: Any) -> Any:
    try:
        return float(name.replace(",", ".") if isinstance(name, str) else name)
    except TypeError, ValueError:
        return name


def _numbers(names: list[Any]) -> np.ndarray | None:
    """The finite numbers among the names, if nearly all are such: a stray "n/a" does not make a class."""
    numbers = np.array([value for value in map(_number_or_name, names) if isinstance(value, float)])
    numbers = numbers[np.isfinite(numbers)]
    return numbers if len(numbers) >= 0.9 * len(names) else None
