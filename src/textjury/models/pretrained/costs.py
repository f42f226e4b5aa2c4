"""What a pretrained encoder would cost on a task, and the best one that the task can afford.

Estimates count arithmetic and never read a clock, so the same data and threads choose the same encoder.
"""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from textjury import hub
from textjury.cluster.workers import encoder_workers
from textjury.errors import TooCostlyError
from textjury.kernels.threads import thread_count
from textjury.models.base import Task
from textjury.models.pretrained.network import encoder_device, layer_parameters
from textjury.text import Corpus

MPNET, E5 = "sentence-transformers/all-mpnet-base-v2", "intfloat/e5-small-v2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The layers' parameters, which set the cost of a token.
_SIZES = {MPNET: 85e6, E5: 21e6, MINILM: 10.6e6, MULTILINGUAL: 21e6}

EMBEDDING_PASSES = 0.4  # of a float32 forward pass over the task: integer arithmetic, but test rows too
_OPERATIONS_A_SECOND = {"cpu": 60e9, "mps": 1e12, "cuda": 10e12}  # on a CPU, a thread
_PIECES_A_WORD = 1.15
_SECONDS_TO_LOAD = 5.0
_SECONDS_WITHOUT_LIMIT = 600.0  # a named encoder embeds every labelled row, but not a pool of any size
_LENGTHS = (256, 128, 64)
_COMMON_ENGLISH = "the and of to you that it for with this what my how have be not i is are was your"


def is_english(corpus: Corpus) -> bool:
    """English texts of any kind give these words about a fifth of their tokens."""
    uses, words = corpus.tokens.counts(len(corpus.words)), corpus.lowered
    english = set(_COMMON_ENGLISH.split())
    common = uses[np.array([word in english for word in words], bool)]
    spelled = uses[np.array([word[0].isalpha() for word in words], bool)].sum()
    return bool(common.sum() - common.max(initial=0) >= 0.07 * spelled)  # other languages share one or two


def size_of(encoder: str) -> float:
    if known := _SIZES.get(encoder):
        return known
    return layer_parameters(hub.locate(encoder, hub.SHORT_TIMEOUT).config())


def tuning_passes(task: Task, epochs: int) -> float:
    """Training costs three forward passes and some padding; validation, one."""
    return epochs * sum(3.4 * len(fold.train) + len(fold.valid) for fold in task.folds) / len(task.corpus)


def seconds(task: Task, size: float, max_length: int, passes: float) -> float:
    """The time on one device. It is the same on a cluster of any size, so that the model is too."""
    workers, work = encoder_workers.get(), size * passes / EMBEDDING_PASSES
    device = "cuda" if workers and workers.demand.gpus else encoder_device(task.device, work)
    tokens = np.minimum(task.corpus.tokens.lengths * _PIECES_A_WORD + 2, max_length).sum()
    speed = _OPERATIONS_A_SECOND[device] * (thread_count() ** 0.9 if device == "cpu" else 1)
    return _SECONDS_TO_LOAD + 2 * size * float(tokens) * passes / speed if passes else 0.0


def require_affordable(
    task: Task, encoders: Sequence[str], max_length: int, passes: float, share: float
) -> None:
    """Refuse that many passes over the texts, if they would take more than the model's share of time."""
    needed = seconds(task, sum(map(size_of, encoders)), max_length, passes)
    allowed = max(0, min(task.allowance * share * 1.25, task.deadline - time.monotonic()))
    if needed > allowed:
        raise TooCostlyError(
            f"it would take about {needed:.0f} s, and it has {allowed:.0f} s. A larger --budget makes room"
        )


def encoders_to_embed(task: Task, share: float) -> tuple[str, ...]:
    """The best encoders to join that fit the share of the allowance, or else the cheapest.

    Texts are never cut to fit: with so many long ones, their parts add little to n-grams of the whole.
    """
    english = [(MPNET, E5)] * task.large_encoders + [(E5, MINILM), (E5,), (MINILM,)]
    ladder = english if is_english(task.corpus) else [(MULTILINGUAL,)]
    for names in ladder:
        if seconds(task, sum(map(size_of, names)), _LENGTHS[0], EMBEDDING_PASSES) <= task.allowance * share:
            break
    return names


def affordable_pool(task: Task, pool: Corpus, encoders: Sequence[str], share: float) -> int:
    """How many of the pool's texts can be embedded in that share of the allowance."""
    allowed = share * (task.allowance if task.allowance < np.inf else _SECONDS_WITHOUT_LIMIT)
    needed = seconds(replace(task, corpus=pool), sum(map(size_of, encoders)), _LENGTHS[0], EMBEDDING_PASSES)
    return int(len(pool) * min(1.0, allowed / (needed - _SECONDS_TO_LOAD)))


def best_affordable(task: Task, passes: float, share: float) -> tuple[str, int]:
    """An encoder to fine-tune, and a length limit. If none fits the share of the allowance, the cheapest."""
    ladder = [MPNET, E5, MINILM] if is_english(task.corpus) else [MULTILINGUAL]
    options = [(name, _LENGTHS[0]) for name in ladder] + [(ladder[-1], length) for length in _LENGTHS[1:]]
    for name, length in options:
        if seconds(task, _SIZES[name], length, passes) <= task.allowance * share:
            break
    return name, length
