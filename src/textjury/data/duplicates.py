"""Copies and near-duplicates of texts, within a set and between two, in near-linear time."""

import numpy as np

from textjury.text.fingerprints import BINS, Fingerprints

TOLERATED_OVERLAP = 0.05  # of a file's rows. Up to here all are scored, so published splits stay comparable
_LEAST_AGREEMENT = 0.75  # of two sketches
# More similar texts than this share a template, such as a long signature, and are not versions of one text.
_MOST_VERSIONS, _MOST_VERSIONS_SHARE = 25, 0.02


def duplicate_groups(prints: Fingerprints) -> np.ndarray:
    """(rows,) codes from 0 in order of first appearance, shared by copies and near-duplicates."""
    _, first, distinct = np.unique(prints.keys, return_index=True, return_inverse=True)
    similar = _similar(prints.sketches[first])
    is_template = np.bincount(similar)[similar] > max(_MOST_VERSIONS, _MOST_VERSIONS_SHARE * len(first))
    return _in_order(np.where(is_template, len(first) + np.arange(len(first)), similar)[distinct])


def for_matching(prints: Fingerprints) -> Fingerprints:
    """What `matching` needs: each key once, and the sketches of long texts that follow no template."""
    keys, first = np.unique(prints.keys, return_index=True)
    sketches = prints.sketches[first]
    similar = _similar(sketches)
    return Fingerprints(
        keys, sketches[sketches.any(axis=1) & (np.bincount(similar)[similar] <= _MOST_VERSIONS)]
    )


def matching(prints: Fingerprints, seen: Fingerprints) -> np.ndarray:
    """(rows,) bool: whether each text duplicates one of those `seen`, which come from `for_matching`."""
    found = np.isin(prints.keys, seen.keys)
    similar = _similar(np.concatenate([seen.sketches, prints.sketches]))
    return found | np.isin(similar[len(seen.sketches) :], similar[: len(seen.sketches)])


def linked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(rows,) codes from 0, shared by rows that are connected through either of two sets of codes."""
    rows = len(first)
    return _in_order(_components(first, rows + np.unique(second, return_inverse=True)[1], 2 * rows)[first])


def _similar(sketches: np.ndarray) -> np.ndarray:
    """(rows,) codes, by locality-sensitive hashing: rows that share a band of four bins are compared."""
    rows, pairs = np.flatnonzero(sketches.any(axis=1)), []
    for band in sketches[rows].view(np.uint32).T:
        order = np.argsort(band, kind="stable")
        neighbours = np.flatnonzero(np.diff(band[order]) == 0)
        left, right = rows[order[neighbours]], rows[order[neighbours + 1]]
        agreed = (sketches[left] == sketches[right]).sum(axis=1) >= _LEAST_AGREEMENT * BINS
        pairs.append([left[agreed], right[agreed]])
    left, right = np.hstack(pairs)
    return _components(left, right, len(sketches))


def _components(left: np.ndarray, right: np.ndarray, nodes: int) -> np.ndarray:
    if not len(left):
        return np.arange(nodes)
    from scipy.sparse import coo_array, csgraph  # slow to import, and seldom needed

    links = coo_array((np.ones(len(left)), (left, right)), shape=(nodes, nodes))
    return csgraph.connected_components(links, directed=False)[1]


def _in_order(codes: np.ndarray) -> np.ndarray:
    _, first, which = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[which]
