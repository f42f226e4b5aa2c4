"""Each word's effect on any model: how far the score falls when the word is deleted."""

from collections.abc import Callable

import numpy as np

_FEWEST_DELETIONS = 8
_ROUNDS = 4


def deletion_effects(
    score: Callable[[list[str]], np.ndarray], text: str, spans: np.ndarray, tokens_to_read: int
) -> np.ndarray:
    """(tokens,). `score` is given about `tokens_to_read` tokens in all, or what the fewest deletions need.

    A text too long to try word by word loses runs of words, whose effect is shared among them. Each further
    round takes the strongest quarter of the runs and cuts them finer.
    """
    count = len(spans)
    effects, runs = np.zeros(count), [np.arange(count)]
    deletions = (
        count if count**2 <= tokens_to_read else max(tokens_to_read // count // _ROUNDS, _FEWEST_DELETIONS)
    )
    whole = score([text])[0]
    for _ in range(_ROUNDS if count else 0):
        runs = [part for run in runs for part in np.array_split(run, min(deletions // len(runs), len(run)))]
        falls = whole - score([f"{text[: spans[run[0], 0]]} {text[spans[run[-1], 1] :]}" for run in runs])
        for run, fall in zip(runs, falls, strict=True):
            effects[run] = fall / len(run)
        runs = [runs[place] for place in np.argsort(-np.abs(falls))[: deletions // 4] if len(runs[place]) > 1]
        if not runs:
            break
    return effects
