"""The pool: the unlabelled texts that models may learn from."""

import math

import numpy as np

from textjury import arrays
from textjury.data.dataset import Dataset
from textjury.data.duplicates import duplicate_groups, for_matching, matching
from textjury.experiment.plan import Plan
from textjury.text import Corpus, tokenise
from textjury.text.fingerprints import fingerprint

# More texts add time and hardly any accuracy.
_MOST_TEXTS, _MOST_CELLS, _MOST_BYTES = 25_000, 1_000_000, 40e6
_TEXTS_FOR_ANY_CLASSES = 2_000
_BYTES_A_SECOND = 3e5  # of a budget
_FEWEST_TEXTS, _LEAST_SHARE = 20, 0.1  # of the labelled rows


def sample_pool(train: Dataset, plan: Plan, *held: Dataset | None) -> Corpus | None:
    """Distinct texts in random order, none a near-duplicate of any labelled row. None if too few are left.

    So no fold's pool holds a text that the fold is judged on, whichever way the rows are split.
    """
    if train.pool is None:
        return None
    most = int(np.clip(_MOST_CELLS / train.labels.target.outputs, _TEXTS_FOR_ANY_CLASSES, _MOST_TEXTS))
    room = min(_MOST_BYTES, (plan.budget or math.inf) * _BYTES_A_SECOND / plan.seeds)
    rows, sizes = np.random.default_rng(plan.seed).permutation(len(train.pool)), arrays.byte_sizes(train.pool)
    rows = rows[sizes[rows] <= room / _FEWEST_TEXTS][: 2 * most]  # twice, since some will be duplicates
    rows = rows[sizes[rows].cumsum() <= 2 * room]
    if len(rows) < _FEWEST_TEXTS:
        return None
    prints = fingerprint(arrays.take(train.pool, rows))
    kept = np.zeros(len(rows), bool)
    kept[np.unique(duplicate_groups(prints), return_index=True)[1]] = True
    for labelled in filter(None, (train, *held)):
        kept &= ~matching(prints, for_matching(labelled.fingerprints))
    rows = rows[kept][:most]
    rows = rows[sizes[rows].cumsum() <= room]
    if len(rows) < max(_FEWEST_TEXTS, min(_LEAST_SHARE * len(train), most + 1)):
        return None
    return tokenise(arrays.take(train.pool, rows))
