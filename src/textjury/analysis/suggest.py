"""Active learning: the texts most worth labelling, and a random share to score on.

Picks come from uncertainty herding: each is the text that adds most to the coverage of the texts that the
model is unsure of, beyond what labelled texts and earlier picks cover.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from textjury import arrays
from textjury.data.duplicates import duplicate_groups, for_matching, matching
from textjury.data.rows import blank_texts
from textjury.errors import HubUnreachableError, InputError
from textjury.kernels.devices import wanted_device
from textjury.models import family
from textjury.run.record import FINGERPRINTS, TESTED, fingerprints_of
from textjury.run.run import Run
from textjury.text import Corpus, tokenise
from textjury.text.fingerprints import fingerprint

MOST_SUGGESTIONS = 5_000
_RANDOM_SHARE = 0.2
_SHORTLIST, _SHORTLIST_A_PICK = 3_000, 50  # the least certain texts, among which picks are spread
_MOST_ANCHORS = 1_000  # labelled texts, whose neighbourhoods count as covered
_CHARACTERS = 10_000  # that are read of a text
# The sample of the pool, without and with an encoder: its most texts and bytes, and the most that one counts.
_SAMPLE = {False: (10_000, 6_000_000, _CHARACTERS), True: (6_000, 360_000, 1_200)}
_MOST_CELLS = 10_000_000  # of the sample's probabilities
_LEAST_SAMPLE_A_PICK = 4


@dataclass(frozen=True)
class Suggestions:
    positions: np.ndarray  # (n,) in the pool, the most valuable first
    picked: np.ndarray  # (n,) bool. The others were drawn at random, and are spread evenly among these
    notes: list[str]


def require_count(n: int) -> None:
    if not isinstance(n, int | np.integer) or not 1 <= n <= MOST_SUGGESTIONS:
        raise InputError(f"Ask for 1 to {MOST_SUGGESTIONS:,} texts at a time, not {n!r}.")


def suggest(
    texts: pa.LargeStringArray,
    n: int,
    run: Run | None = None,
    labelled: np.ndarray | None = None,
    encoder: str | bool = True,
    seed: int = 0,
) -> Suggestions:
    """Up to `n` distinct texts, none of which duplicates one that is `labelled` or that the run knows.

    Texts are compared by the run's encoder, else by LSA. Without a run, `encoder` names the one to fetch, or
    says whether to choose one.
    """
    require_count(n)
    notes: list[str] = []
    prints = fingerprint(texts)
    trained, tested = np.zeros((2, len(texts)), bool)
    if labelled is not None and labelled.any():
        trained |= matching(prints, for_matching(prints.take(np.flatnonzero(labelled))))
    for found, name in ((trained, FINGERPRINTS), (tested, TESTED)):
        if run is not None and (known := fingerprints_of(run, name)):
            found |= matching(prints, known)
    if run is not None and FINGERPRINTS not in run.attachments:
        notes.append(
            "This run keeps no fingerprints, so texts that it was trained on may be suggested again."
        )
    free = np.flatnonzero(~(trained | tested | blank_texts(texts)))
    random = np.random.default_rng([seed, len(free)])  # each round reads another sample
    free = random.permutation(free)

    # Each duplicate group's first text, in an order that is a random sample of the rows.
    groups = duplicate_groups(prints.take(free))
    first, copies = np.unique(groups, return_index=True, return_counts=True)[1:]
    free = free[first]
    if len(free) <= n:
        notes += [f"Only {len(free):,} distinct texts are left to label."] * (len(free) < n)
        return Suggestions(free, np.zeros(len(free), bool), notes)

    drawn, sizes = round(_RANDOM_SHARE * n), arrays.byte_sizes(texts)
    uses_encoder = bool(encoder) if run is None else any(family(name).pretrained for name in run.saved)
    most_texts, most_bytes, bytes_a_text = _SAMPLE[uses_encoder]
    most_texts = min(most_texts, _MOST_CELLS // len(run.classes)) if run else most_texts

    def affordable(rows: np.ndarray, share: float) -> int:
        return int(
            np.searchsorted(np.minimum(sizes[rows[:most_texts]], bytes_a_text).cumsum(), share * most_bytes)
        )

    stop = drawn + max(affordable(free[drawn:], 1), _LEAST_SAMPLE_A_PICK * n)
    anchors = random.permutation(np.flatnonzero(trained))[:_MOST_ANCHORS]
    candidates, anchors = free[drawn:stop], anchors[: affordable(anchors, 0.25)]
    sample = arrays.take(texts, np.concatenate([candidates, anchors]))
    corpus = tokenise(pc.utf8_slice_codeunits(sample, 0, _CHARACTERS))
    with threadpool_limits(1, user_api="blas"):  # its threads spin when another program takes a core
        picks = _pick(corpus, copies[drawn:stop], n - drawn, run, _embedder(run, encoder, corpus, notes))

    # A sheet that is filled in only part of the way down still has its share of random rows.
    picked = ~np.isin(np.arange(n), (np.arange(drawn) + 0.5) * n // max(drawn, 1))
    positions = np.empty(n, np.int64)
    positions[picked], positions[~picked] = candidates[picks], free[:drawn]
    return Suggestions(positions, picked, notes)


def _pick(
    corpus: Corpus, copies: np.ndarray, n: int, run: Run | None, embed: Callable[[Corpus], np.ndarray]
) -> np.ndarray:
    """`corpus` holds the candidates, each of which has so many `copies` in the pool, and then the anchors."""
    order, weights, size = np.arange(len(copies)), copies, _SHORTLIST
    if run is not None:
        batches = list(map(tokenise, run.batches(corpus.texts)))
        uncertainty = np.concatenate([_uncertainty(run, batch) for batch in batches])[: len(copies)]
        order, weights = np.argsort(-uncertainty, kind="stable"), copies * uncertainty
        size = min(size, _SHORTLIST_A_PICK * n)
    shortlist = order[: max(size, 2 * n)]
    rows = np.concatenate([shortlist, np.arange(len(copies), len(corpus))])
    # An encoder that has predicted a batch still holds its vectors.
    vectors = np.vstack(list(map(embed, batches)))[rows] if run and run.encodes else embed(corpus.take(rows))
    return shortlist[herd(vectors[: len(shortlist)], vectors[len(shortlist) :], weights[shortlist], n)]


def herd(vectors: np.ndarray, anchors: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    """The `n` rows that a greedy search for weighted facility location takes, given the `anchors`.

    Similarity is the squared positive cosine. Gains only fall, so each is recomputed only when it leads.
    """
    similarity = vectors @ vectors.T  # (rows, rows), so it is changed in place
    np.square(np.maximum(similarity, 0, out=similarity), out=similarity)
    covered = np.square((vectors @ anchors.T).max(axis=1, initial=0))
    weights = weights.astype(np.float32)

    def gain(row: int) -> float:
        return float(np.maximum(similarity[row] - covered, 0) @ weights)

    heap = sorted((-gain(row), row) for row in range(len(vectors)))
    picks: list[int] = []
    while len(picks) < n:
        row = heapq.heappop(heap)[1]
        if heap and (entry := (-gain(row), row)) > heap[0]:
            heapq.heappush(heap, entry)
        else:
            picks.append(row)
            covered = np.maximum(covered, similarity[row])
    return np.array(picks, np.int64)


def _uncertainty(run: Run, corpus: Corpus) -> np.ndarray:
    """(texts,) from 0 to 1: one less the margin of the closest decision."""
    probabilities = run.target.probabilities(run.logits(corpus))
    if not run.multilabel:
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        return 1 - (first - second)
    closest = 1 - np.abs(2 * probabilities - 1).min(axis=1)
    # Where every text has a label, a text for which none is likely is in doubt too.
    return np.maximum(closest, (1 - probabilities.max(axis=1)) * run.candidate.decision.at_least_one)


def _embedder(
    run: Run | None, encoder: str | bool, sample: Corpus, notes: list[str]
) -> Callable[[Corpus], np.ndarray]:
    """A function from texts to centred unit vectors."""
    from textjury.models.linear.lsa import Lsa

    if run is not None:
        for model in (run.model(name) for name in run.saved if family(name).pretrained):
            if model.vectors(sample.take(np.arange(1))) is not None:
                return cast(Callable[[Corpus], np.ndarray], model.vectors)
    elif encoder:
        from textjury.models.embeddings import unit
        from textjury.models.pretrained import costs
        from textjury.models.pretrained.encoder import Encoder

        try:
            usual = costs.MINILM if costs.is_english(sample) else costs.MULTILINGUAL
            fetched = Encoder.fetch(usual if encoder is True else encoder, device=wanted_device.get())
        except HubUnreachableError as error:
            if encoder is not True:
                raise InputError(str(error)) from None
            notes.append(f"Compared texts by their words, with no encoder. {error}")
        else:

            def embed(corpus: Corpus) -> np.ndarray:
                vectors = unit(fetched.embed(corpus.texts.to_pylist())[:, 0])
                return unit(vectors - vectors.mean(axis=0))

            return embed
    return Lsa(sample, character_order=4).vectors
