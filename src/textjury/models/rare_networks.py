"""A fold ensemble without its rare words, which it then reads as unknown. It is not trained again."""

from dataclasses import replace

import numpy as np

from textjury.models.base import Fit, Model, Task
from textjury.models.members import EMBEDDING, select_members
from textjury.models.rare import COMMON, common_entries, unpack
from textjury.serialisation import Saved
from textjury.text.counts import count_ids
from textjury.text.subwords import Subwords
from textjury.text.vocabulary import RESERVED, Vocabulary


def mark_rare(model: type[Model], task: Task, fit: Fit) -> Fit:
    """Each member counts texts in its own training rows, so its validation rows have no say."""
    saved, logits = Saved(fit.saved.meta, dict(fit.saved.arrays)), []
    for member, fold in enumerate(task.folds):
        vocabulary = _vocabulary(saved, member)
        texts = vocabulary.encode(task.corpus)
        counts = count_ids(texts.ids[None], texts.offsets, len(vocabulary))
        common = common_entries(task, counts, len(vocabulary), fold.train)
        saved.arrays[f"{member}.{COMMON}"] = np.packbits(common)
        public = without_rare(select_members(saved, range(member, member + 1)))
        assert public is not None
        logits.append(model(public).logits(task.corpus.take(fold.valid)))
    return replace(fit, saved=saved, public_logits=np.concatenate(logits))


def without_rare(saved: Saved) -> Saved | None:
    arrays = dict(saved.arrays)
    for member in range(saved.meta["members"]):
        if (marks := arrays.get(f"{member}.{COMMON}")) is None:
            return None
        vocabulary = _vocabulary(saved, member)
        smaller, kept = vocabulary.subset(unpack(marks, len(vocabulary))[len(RESERVED) :])
        ids = np.concatenate([np.arange(len(RESERVED)), len(RESERVED) + kept])
        arrays[f"{member}.vocabulary"] = smaller.to_array()
        arrays[f"{member}.{EMBEDDING}"] = arrays[f"{member}.{EMBEDDING}"][ids]
        arrays[f"{member}.{COMMON}"] = np.packbits(np.ones(len(ids), bool))
    return Saved(saved.meta, arrays)


def _vocabulary(saved: Saved, member: int) -> Vocabulary | Subwords:
    kind = Vocabulary if saved.meta["settings"]["tokeniser"] == "words" else Subwords
    return kind.from_array(saved.arrays[f"{member}.vocabulary"])
