"""Splits that are shuffled and stratified, with near-duplicates and each group on one side."""

from typing import NamedTuple

import numpy as np

from textjury.data.dataset import Dataset, Labels
from textjury.errors import InputError
from textjury.kernels.jit import kernel

_ALWAYS_TRAIN = -1


class Fold(NamedTuple):
    train: np.ndarray  # row positions
    valid: np.ndarray


def hold_out(dataset: Dataset, share: float, seed: int) -> Fold:
    """Hold about `share` of the rows out: the latest ones, if rows have times. May hold out none."""
    units = dataset.units
    if dataset.times is None:
        held = _assign(dataset.labels, units, np.array([1 - share, share]), seed, first_held=1) == 1
    else:
        held = _latest(dataset.times, units, share)
    return Fold(np.flatnonzero(~held), np.flatnonzero(held))


def cross_validation(dataset: Dataset, count: int, seed: int, keep_classes: bool = True) -> list[Fold]:
    """Up to `count` folds. With `keep_classes`, every class keeps a row for training in each."""
    part = _assign(
        dataset.labels, dataset.units, np.full(count, 1 / count), seed, 0 if keep_classes else None
    )
    folds = [Fold(np.flatnonzero(part != i), np.flatnonzero(part == i)) for i in range(count)]
    return [fold for fold in folds if len(fold.train) and len(fold.valid)]


def require_validation(folds: list[Fold]) -> list[Fold]:
    if not folds or not all(len(fold.train) and len(fold.valid) for fold in folds):
        raise InputError(
            "No rows can be held out for validation: duplicates, a group's rows and rows of one time "
            "stay together, and every class keeps a row for training. Add rows or groups, or pass --valid."
        )
    return folds


def _latest(times: np.ndarray, units: np.ndarray, share: float) -> np.ndarray:
    """A unit dates from its first row, so that every held-out row is later than the cut."""
    rank = np.unique(times, return_inverse=True)[1]
    first_seen = np.full(units.max() + 1, len(rank))
    np.minimum.at(first_seen, units, rank)
    dates = first_seen[units]
    cut = np.sort(dates)[min(round(len(dates) * (1 - share)), len(dates) - 1)]
    return dates >= max(cut, 1)


def _assign(
    labels: Labels, units: np.ndarray, shares: np.ndarray, seed: int, first_held: int | None
) -> np.ndarray:
    """Each row's part, stratified by rarest class. No part from `first_held` on has a whole class."""
    counts, strata = labels.counts(), labels.target.strata(labels.targets)
    sizes = np.bincount(units)
    unit_strata = np.full(len(sizes), len(counts))
    np.minimum.at(unit_strata, units, strata)

    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.argsort(unit_strata[order], kind="stable")]
    parts = np.empty(len(sizes), np.int64)
    _greedy_assign(order, sizes, shares, np.zeros(len(shares)), parts)
    if first_held is None:
        return parts[units]
    if (parts < first_held).all():  # a few large groups: better to hold out too much than nothing
        parts[order[sizes[order].argmin()]] = first_held

    # A class that lies wholly in one held part could not be learned, so its smallest unit stays behind.
    rows, classes = labels.target.members(labels.targets)
    in_part = np.bincount(classes * len(shares) + parts[units[rows]], minlength=len(counts) * len(shares))
    most_held = in_part.reshape(len(counts), -1)[:, first_held:].max(axis=1)
    for stranded in np.flatnonzero((most_held == counts) & (counts > 0)):
        its_units = units[rows[classes == stranded]]
        parts[its_units[sizes[its_units].argmin()]] = _ALWAYS_TRAIN
    return parts[units]


@kernel
def _greedy_assign(
    order: np.ndarray, sizes: np.ndarray, shares: np.ndarray, deficits: np.ndarray, parts: np.ndarray
) -> None:
    for unit in order:
        largest = 0
        for part in range(len(shares)):
            deficits[part] += shares[part] * sizes[unit]
            if deficits[part] > deficits[largest]:
                largest = part
        deficits[largest] -= sizes[unit]
        parts[unit] = largest
