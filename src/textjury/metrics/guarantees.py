"""Thresholds whose precision and recall hold on new rows, in nine runs of ten or more.

Every threshold is tried on the same rows, so precision needs a bound that holds for all at once. It comes
from a mixture of likelihood ratios, which by Ville's inequality seldom grows large anywhere along the
ranking. Recall only rises as the threshold falls, so the Clopper-Pearson bound is enough.
"""

from typing import NamedTuple

import numpy as np

_PRECISION_RISK, _RECALL_RISK = 0.08, 0.01
_ALTERNATIVES = np.array([0.97, 0.75, 0.5, 0.3, 0.15, 0.07])  # as shares of the way from the target to 1
_BISECTIONS = 10


class Guarantee(NamedTuple):
    cut: float
    met: bool
    precision: float  # lower bounds at the cut
    recall: float
    precision_at_recall: float | None = None  # where both are asked for and clash


def ranked(probabilities: np.ndarray, *values: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each possible cut, from the highest, and the sums of `values` over the rows above it."""
    order = np.argsort(-probabilities, kind="stable")
    falling = np.append(probabilities[order], 0.0)
    last = np.flatnonzero(falling[:-1] > falling[1:])
    return (falling[last] + falling[last + 1]) / 2, *(each[order].cumsum()[last] for each in values)


def guaranteed_cut(
    probabilities: np.ndarray,
    truth: np.ndarray,
    counts: np.ndarray,
    precision: float | None,
    recall: float | None,
    positives: float | None = None,
) -> Guarantee:
    """The cut that meets the targets or, if none does, comes nearest. Precision takes precedence.

    `counts` are the rows' weights as evidence. Recall is a share of `positives`, by default the true rows.
    """
    from scipy.special import betaincinv

    cuts, hits, misses = ranked(probabilities, counts * truth, counts * ~truth)
    if not hits.any():
        return Guarantee(0.5, False, 0.0, 0.0)
    total = (counts * truth).sum() if positives is None else positives
    # Only a cut just below a hit can be the best.
    useful = np.diff(hits, prepend=0) > 0
    cuts, hits, misses = cuts[useful], hits[useful], misses[useful]
    recalls = betaincinv(hits, np.maximum(total - hits, 0) + 1, _RECALL_RISK)
    complete = recalls >= min(recall or 0.0, recalls[-1])
    place, clash = int(complete.argmax()), None
    if precision:
        precise = _exceeds(precision, hits, misses)
        if not (met := bool(precise.any())):
            precise = _exceeds(_highest_bound(hits, misses), hits, misses)
        if len(both := np.flatnonzero(precise & complete)) and recall:
            place = both[len(both) // 2]
        else:
            clash = _highest_bound(hits[complete], misses[complete]) if recall else None
            place = np.flatnonzero(precise)[-1] if precise.any() else int((hits - misses).argmax())
    bound = _highest_bound(hits[[place]], misses[[place]])
    met = (not precision or met) and recalls[place] >= (recall or 0.0)
    bound = max(bound, precision) if precision and met else bound
    return Guarantee(float(cuts[place]), bool(met), bound, float(recalls[place]), clash)


def _exceeds(precision: float, hits: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """(cuts,) bool: whether the evidence rules out this precision and any lower one."""
    if not precision:
        return np.zeros(len(hits), bool)
    for_hit, for_miss = np.log1p(_ALTERNATIVES * (1 - precision) / precision), np.log1p(-_ALTERNATIVES)
    log_ratios = hits[:, None] * for_hit + misses[:, None] * for_miss
    return np.exp(np.minimum(log_ratios, 50)).mean(axis=1) >= 1 / _PRECISION_RISK


def _highest_bound(hits: np.ndarray, misses: np.ndarray) -> float:
    """The highest precision that some cut guarantees, rounded down to a thousandth."""
    low, high = 0, 1000
    for _ in range(_BISECTIONS):
        middle = (low + high) // 2
        low, high = (middle, high) if _exceeds(middle / 1000, hits, misses).any() else (low, middle)
    return low / 1000
