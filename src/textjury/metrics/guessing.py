"""What ignoring the text would score."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from textjury.metrics.scores import Outcome, all_scores, score

_SHUFFLES = 10


def guessing(shares: np.ndarray, like: Outcome) -> dict[str, float | None]:
    """The best scores of a constant answer, or of a model's own answers dealt out at random.

    `shares` are the classes' shares of the training rows, which a constant answer gives as probabilities.
    """
    shares = np.pad(shares, (0, like.probabilities.shape[1] - len(shares)))
    answers: list[Any] = [shares.argmax(), np.asarray(like.tallies[0].sum(axis=0)).argmax()]
    if like.multilabel:
        answers = [np.frombuffer(Counter(map(bytes, like.truth)).most_common(1)[0][0], bool)]
        answers += [shares > share * shares.max() for share in (0.999, 0.5, 0.0)]
    stated = np.broadcast_to(shares, like.probabilities.shape)
    constant = [
        replace(like, predicted=np.broadcast_to(answer, like.truth.shape).copy(), probabilities=stated)
        for answer in answers
    ]
    # On two even classes a constant answer has a macro F1 of 1/3, and a coin 1/2.
    random, shuffles = np.random.default_rng(0), _SHUFFLES if len(like.truth) < 2_000 else 1
    shuffled = [replace(like, predicted=random.permutation(like.predicted)) for _ in range(shuffles)]
    best = {
        metric: max(score(each, metric) or 0.0 for each in constant)
        for metric in ("accuracy", "macro_f1", "micro_f1")
    }
    best["macro_f1"] = max(
        best["macro_f1"], float(np.mean([score(each, "macro_f1") or 0.0 for each in shuffled]))
    )
    return all_scores(constant[0]) | best
