"""Which rows train, validate and test."""

import math
from dataclasses import dataclass, replace

import numpy as np

from textjury.analysis.overlap import Overlap, unseen_rows
from textjury.data.dataset import Dataset
from textjury.data.duplicates import TOLERATED_OVERLAP, for_matching, matching
from textjury.data.labels import align
from textjury.data.rows import concatenate, take, without_empty_classes, without_picked
from textjury.data.splits import Fold, cross_validation, hold_out, require_validation
from textjury.errors import InputError
from textjury.experiment.plan import Plan
from textjury.metrics.scores import Truth
from textjury.models import family
from textjury.models.base import Task
from textjury.text import Corpus, tokenise
from textjury.wording import counted, listed

_TEST_SHARE = 0.15
_SINGLE_VALID_SHARE = 0.15
_VALID_SHARE = 0.1
_MOST_HELD_ROWS = 20_000  # more would hardly narrow an interval
_MOST_HELD_LOGITS = 10_000_000  # rows times outputs, each of which is held in several forms
_MOST_OUT_OF_FOLD_LOGITS = 4_000_000
_FOLDS = 5
_FEW_ROWS = 1_000
_MOST_ROWS_FOR_SLOW_FOLDS = 500  # 15% of fewer would be too few to choose on
# Outer folds of a nested estimate, by the most work that they allow. Fewer give a more pessimistic estimate.
_OUTER_FOLDS = {3e6: 10, 12e6: 5}


@dataclass(frozen=True)
class Split:
    development: Dataset  # training and validation rows
    corpus: Corpus  # the same rows, tokenised once for all candidates
    folds: list[Fold]
    validation: str  # how the folds were made, in words
    notes: list[str]  # on validation rows that the user gave
    test: Dataset | None = None  # the rows to score
    overlap: Overlap | None = None  # of test rows that the user gave
    outer_folds: int = 0  # of a nested estimate, which takes the place of test rows
    pool: Corpus | None = None

    def task(self, plan: Plan) -> Task:
        rows, classic = self.development, plan.preset == "classic"
        return Task(
            self.corpus,
            rows.labels,
            self.folds,
            weights=None if rows.weights is None else (rows.weights / rows.weights.mean()).astype(np.float32),
            duplicates=rows.duplicates,
            pool=self.pool,
            classic=classic,
            refit=not classic,
            rejects_unfamiliar=bool(plan.reject_unfamiliar),
            seed=plan.seed,
            device=plan.device,
        )

    @property
    def valid_truth(self) -> Truth:
        return Truth.of(self.development).take(
            np.concatenate([np.empty(0, int), *(fold.valid for fold in self.folds)])
        )


def split_rows(
    train: Dataset,
    plan: Plan,
    valid: Dataset | None = None,
    test: Dataset | None = None,
    hold_test: bool = False,
    pool: Corpus | None = None,
) -> Split:
    """Without `test`, few rows get a nested estimate. Otherwise `hold_test` holds test rows out."""
    for name, given in (("validation", valid), ("test", test)):
        if given is not None and not len(given):
            raise InputError(f"There are no labelled {name} rows. Give some, or leave them out.")
    notes: list[str] = []
    if plan.without_labels:
        if valid is not None:
            raise InputError(
                "There are validation rows, but too few to train on. Give them as training rows."
            )
        hold_test = False
    if valid is not None:
        train, valid = _apart(train, _known_labels(train, valid, notes), notes)
    outer_folds = _outer_folds(train, plan, pool) if test is None and valid is None else 0
    held_out = None
    if test is None and hold_test and not outer_folds:
        kept, held = _test_rows(train, plan.seed)
        if valid is not None:  # the models will have chosen on these texts
            chosen_on = matching(train.fingerprints.take(held), for_matching(valid.fingerprints))
            chosen_on = np.isin(train.units[held], train.units[held[chosen_on]])
            kept, held = np.union1d(kept, held[chosen_on]), held[~chosen_on]
        if len(kept) and len(held):
            train, held_out = without_empty_classes(take(train, kept)), take(train, held)
    split = validation_split(train, plan, valid)
    overlap = None
    if test is not None:
        test, overlap = unseen_rows(
            without_picked(test), [for_matching(split.development.fingerprints)], "test rows"
        )
    return replace(
        split, notes=notes, test=test or held_out, overlap=overlap, outer_folds=outer_folds, pool=pool
    )


def _most_held_share(train: Dataset) -> float:
    return min(_MOST_HELD_ROWS, _MOST_HELD_LOGITS / train.labels.target.outputs) / len(train)


def _test_rows(train: Dataset, seed: int) -> Fold:
    """Rows that `suggest` picked are never test rows, so up to half of the others are."""
    share = min(_TEST_SHARE, _most_held_share(train))
    if train.picked is None:
        return hold_out(train, share, seed)
    if train.times is not None:  # nothing later than a test row may train
        kept, held = hold_out(train, share, seed)
        return Fold(kept, held[~train.picked[held]])
    held = np.flatnonzero(~np.isin(train.units, train.units[train.picked]))
    if len(held):
        held = held[hold_out(take(train, held), min(share * len(train) / len(held), 0.5), seed).valid]
    return Fold(np.setdiff1d(np.arange(len(train)), held), held)


def validation_split(train: Dataset, plan: Plan, valid: Dataset | None = None) -> Split:
    if plan.without_labels:
        return Split(train, tokenise(train.texts), [], "none", [])
    rows, development = len(train), train if valid is None else _joined(train, valid)
    corpus, slow = tokenise(development.texts), any(family(name).too_slow_for_folds for name in plan.families)
    logits = rows * train.labels.target.outputs
    fits_are_cheap = len(corpus.tokens.ids) <= 1_000_000 and logits <= _MOST_OUT_OF_FOLD_LOGITS
    if valid is not None:
        folds, how = [Fold(np.arange(rows), np.arange(rows, len(development)))], "given"
    elif plan.preset == "classic" or train.times is not None or (slow and rows > _MOST_ROWS_FOR_SLOW_FOLDS):
        folds = [hold_out(train, _SINGLE_VALID_SHARE, plan.seed)]
        how = "held out" if train.times is None else "latest"
    elif rows <= 4_000 or (rows <= 15_000 and fits_are_cheap):
        folds, how = cross_validation(train, _FOLDS, plan.seed), "out of fold"  # rows are scarce, fits cheap
    else:
        folds, how = [hold_out(train, min(_VALID_SHARE, _most_held_share(train)), plan.seed)], "held out"
    taught = development.labels.targets[require_validation(folds)[0].train]
    if len(folds) == 1 and (taught == taught[0]).all():
        raise InputError(
            "Once rows are held out, all that are left to train on have the same label. "
            "With --time, the other classes need some early rows too."
        )
    return Split(development, corpus, folds, how, [])


def _outer_folds(train: Dataset, plan: Plan, pool: Corpus | None) -> int:
    """How often the whole procedure can be repeated for a nested estimate; 0 where it cannot."""
    families = [family(name) for name in plan.families]
    special = plan.preset == "classic" or plan.budget or plan.max_size or plan.seeds > 1
    if (
        special
        or plan.without_labels
        or len(train) > _FEW_ROWS
        or train.times is not None
        or not all(each.refits_quickly for each in families)
    ):
        return 0
    blocks = math.ceil(train.labels.target.outputs / 16)
    work = train.texts.nbytes * (blocks + 20 * sum(each.maps_folds for each in families))
    if pool:
        work += pool.texts.nbytes * blocks * sum(each.reads_names for each in families)
    return next((folds for most, folds in _OUTER_FOLDS.items() if work <= most), 0)


def _known_labels(train: Dataset, valid: Dataset, notes: list[str]) -> Dataset:
    """The training rows alone say what the classes are, so a stray label cannot change the task."""
    classes, labels = train.labels.classes, align(valid.labels, train.labels.classes, train.labels.multilabel)
    if not (strangers := labels.classes[len(classes) :].tolist()):
        return replace(valid, labels=labels)
    notes.append(f"Validation labels that the training data lacks were left out: {listed(strangers)}.")
    if labels.multilabel:
        return replace(valid, labels=replace(train.labels, targets=labels.targets[:, : len(classes)]))
    if not len(kept := np.flatnonzero(labels.targets < len(classes))):
        raise InputError(
            f"The validation labels, {listed(strangers)}, are none of the training data's classes."
        )
    return take(replace(valid, labels=replace(train.labels, targets=labels.targets)), kept)


def _apart(train: Dataset, valid: Dataset, notes: list[str]) -> tuple[Dataset, Dataset]:
    """Where many validation texts are also training texts, they validate and no longer train."""
    if not (repeated := int(matching(valid.fingerprints, for_matching(train.fingerprints)).sum())):
        return train, valid
    note = (
        f"Overlap: {repeated:,} of {counted(len(valid), 'validation row')} with a text that is also in the "
        f"training data."
    )
    if repeated <= TOLERATED_OVERLAP * len(valid):
        notes.append(note)
        return train, valid
    kept = np.flatnonzero(~matching(train.fingerprints, for_matching(valid.fingerprints)))
    if (
        not len(kept)
        or not (train.labels.target.counts(train.labels.targets[kept]) > 0)[train.labels.counts() > 0].all()
    ):
        raise InputError(
            f"{note} Without them, some class has no row to train on. Give other validation rows, or none."
        )
    notes.append(f"{note} They only validate: {counted(len(train) - len(kept), 'training row')} had to go.")
    return take(train, kept), valid


def _joined(train: Dataset, valid: Dataset) -> Dataset:
    """Training rows, then validation rows."""
    parts = [replace(train, groups=None, times=None), valid]
    if train.weights is None:
        parts[1] = replace(parts[1], weights=None)
    parts = [
        each if each.weights is None else replace(each, weights=each.weights / each.weights.mean())
        for each in parts
    ]
    return replace(concatenate(parts), source=train.source, description=train.description, notes=train.notes)
