"""Supervised TF-IDF: a scale for each feature, and L2-normalised rows with sublinear term frequency."""

import threading

import numpy as np

from textjury.kernels.jit import kernel
from textjury.kernels.spool import nearby
from textjury.kernels.threads import parallel_map, parallel_stream, share_rows
from textjury.text.counts import SparseRows

MOST_COUNT = 256  # more uses of a feature add nothing
LOG_COUNTS = (1 + np.log(np.arange(1, MOST_COUNT + 1))).astype(np.float32)
_ENTRIES_AT_ONCE = 2**21
_NEGLIGIBLE_ENERGY = 0.02  # that drops a third to a half of all entries, and leaves accuracy as it is


def feature_weights(
    counts: SparseRows,
    width: int,
    members: list[np.ndarray],
    min_count: int,
    smoothing: float,
    supervision: float,
    rarity: float,
    sample_weights: np.ndarray | None = None,
    kinds: np.ndarray | None = None,
) -> np.ndarray:
    """(width,) weights learned from the rows in `members`, which lists each class's rows.

    A weight is the root of the KL divergence of a feature's classes from the classes overall, to the power
    `supervision`, times its IDF to the power `rarity`. The first carries naive Bayes weighting
    over to any number of classes. `min_count` counts rows whatever their sample weights, unless those are 0.
    With `kinds`, the weakest character n-grams get weight 0.
    """
    classes_of_row = np.bincount(np.concatenate(members), minlength=len(counts.offsets) - 1)
    # A text's labels share its one vote.
    share_of_row = (1 / np.maximum(classes_of_row, 1)).astype(np.float32)

    scratch = threading.local()  # so that a class costs its own entries, not `width`

    def document_frequency(rows: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(scratch, "texts"):
            scratch.texts, scratch.present = np.zeros(width, np.float32), np.empty(width + 1, np.int32)
        texts, listed, found = scratch.texts, scratch.present, 0
        for places in nearby(counts.offsets, [counts.columns], rows):
            found = _add_texts(counts.offsets, counts.columns, rows[places], shares, texts, listed, found)
        # Sorted columns are quicker to index with, unless they are few.
        present = np.flatnonzero(texts > 0) if found > width // 20 else listed[:found].astype(np.intp)
        frequencies, texts[present] = texts[present], 0
        return present, frequencies

    used, rare = np.flatnonzero(classes_of_row), None
    total_weight = float(len(used))
    if sample_weights is not None:
        present, holders = document_frequency(used, (sample_weights > 0).astype(np.float32))
        rare, total_weight = present[holders < min_count], float(sample_weights[used].sum())
        share_of_row *= sample_weights
    by_class = parallel_map(
        lambda rows: document_frequency(rows, share_of_row), [rows for rows in members if len(rows)]
    )
    texts = np.zeros(width, np.float32)
    for present, in_class in by_class:
        texts[present] += in_class
    texts[texts < min_count - 0.01 if rare is None else rare] = 0
    # The smoothing adds pseudo-counts, spread over the classes as all features are.
    prior_share = np.float32(smoothing) / (texts + np.float32(smoothing))
    log_prior_share = np.log(prior_share)
    divergence = (
        prior_share * log_prior_share
    )  # if no class had real texts; corrected below for those that do
    totals = [float(np.einsum("i,i", in_class, texts[present] > 0)) for present, in_class in by_class]
    grand_total = sum(totals)
    for (present, in_class), total in zip(by_class, totals, strict=True):
        if total:
            overall, own_prior = total / grand_total, prior_share[present]
            lift = own_prior * (
                1 + in_class / np.float32(smoothing * overall)
            )  # P(class | feature) / P(class)
            divergence[present] += overall * (lift * np.log(lift) - own_prior * log_prior_share[present])
    idf = 1 + np.log((1 + total_weight) / (1 + texts))
    weights = np.maximum(divergence, 0) ** (supervision / 2) * idf**rarity * (texts > 0)
    if kinds is not None and len(characters := np.flatnonzero(kinds)):
        weights[characters[_weakest(weights[characters], texts[characters])]] = 0
    return weights


def _weakest(weights: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """The features of least weight, which together make a negligible share of the rows' squared length."""
    order = np.argsort(weights)
    energy = (texts * weights**2)[order].cumsum(dtype=np.float64)
    return weights < weights[order[np.searchsorted(energy, _NEGLIGIBLE_ENERGY * energy[-1])]]


def weigh(counts: SparseRows, weights: np.ndarray, kinds: np.ndarray) -> SparseRows:
    """(1 + log count) * weight. Each kind of feature, 0 or 1, gets an equal share of a row's unit length.

    With both kinds, many weights are 0, and their entries are left out. Otherwise the columns are shared.
    """
    offsets = counts.offsets

    def weighed(cut: tuple[int, int]) -> SparseRows:
        starts = offsets[cut[0] : cut[1] + 1].copy()
        values = np.empty(starts[-1] - starts[0], np.float32)
        columns = np.empty(len(values) if len(kinds) else 0, np.int32)
        _weigh_rows(starts, counts.columns, counts.values, weights, kinds, columns, values)
        return SparseRows(starts, columns[: starts[-1]], values[: starts[-1]])

    x = SparseRows.join(parallel_stream(weighed, share_rows(offsets, most_work=_ENTRIES_AT_ONCE)))
    return x if len(kinds) else x._replace(columns=counts.columns)


@kernel
def _add_texts(
    offsets: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    texts: np.ndarray,
    listed: np.ndarray,
    found: int,
) -> int:
    """Add each row's share to its columns. New ones join the `found` in `listed`; returns their number."""
    for row in rows:
        share = shares[row]
        for column in columns[offsets[row] : offsets[row + 1] if share else 0]:
            listed[np.uint64(found)] = column
            found += texts[np.uint32(column)] == 0
            texts[np.uint32(column)] += share
    return found


@kernel
def _weigh_rows(
    offsets: np.ndarray,
    columns: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    kinds: np.ndarray,
    kept: np.ndarray,
    values: np.ndarray,
) -> None:
    """`offsets` point into `columns` before, and into `values` after. Without `kinds`, `kept` is unused.

    A row lists its word n-grams before its character n-grams, as `count_ids` does.
    """
    both_kinds, entry, end = len(kinds) > 0, np.uint64(offsets[0]), np.uint64(0)
    offsets[0] = 0
    for row in range(1, len(offsets)):
        stop = np.uint64(offsets[row])
        for kind in range(1 + both_kinds):
            first, squares = end, 0.0
            while entry < stop and (kind == both_kinds or not kinds[np.uint32(columns[entry])]):
                column, count = np.uint32(columns[entry]), np.uint32(min(counts[entry], len(LOG_COUNTS)))
                value = values[end] = LOG_COUNTS[count - np.uint32(1)] * weights[column]
                squares += value * value
                if both_kinds:
                    kept[end] = column
                entry, end = entry + np.uint64(1), end + np.uint64(value != 0 or not both_kinds)
            scale = np.float32(1 / np.sqrt((1 + both_kinds) * squares + 1e-12))
            for place in range(first, end):
                values[place] *= scale
        offsets[row] = end
