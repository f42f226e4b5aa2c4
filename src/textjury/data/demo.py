"""Generated reviews in which negation and word order decide the label.

Most reviews praise and complain alike, and the remark that comes last is the verdict. "Not" turns a remark
round. Counting words therefore says little, while a model that reads in order can be right every time.
"""

import random

import numpy as np

from textjury import arrays
from textjury.data.dataset import Dataset, Labels, ReadOptions

# Predicted ahead of real texts, to compile the kernels that they will need.
WARM_UP_TEXT = "It is one of the few that we would see again, if not for all of its “naïve” ending. "

_CLASSES = ("negative", "positive")
_ADJECTIVES = (
    ("bad", "awful", "dull", "poor", "terrible", "weak"),
    ("good", "great", "lovely", "superb", "wonderful", "clever"),
)
_SUBJECTS = (
    *("acting", "plot", "script", "music", "ending", "cast", "dialogue", "pacing", "story", "opening"),
    *("direction", "editing", "humour", "photography", "villain", "lead", "sound", "setting"),
)
_TEMPLATES = ("the {} was", "the {} is", "its {} was", "I thought the {} was", "we found the {}")
_NEGATIONS = ("not", "not", "never")
_DEGREES = ("", "", "", "really", "very")
_OPENINGS = (
    *("", "", "", "Saw it on Friday.", "Watched this with my family.", "A friend lent me this one."),
    *("Second viewing.", "We went to the late show.", "I had read the book.", "Caught it on a flight."),
)
_CONTRASTS = ("{}, but {}", "{}, yet {}", "although {}, {}", "{}; however, {}", "{}, but in the end {}")
_NEGATED_SHARE = 0.3
_LONE_SHARE = 0.2  # reviews of one remark: the foothold from which a network learns the adjectives


def generate_demo(rows: int = 6000, seed: int = 0) -> Dataset:
    """Distinct reviews, half of each class. The same seed gives the same reviews."""
    rng = random.Random(seed)
    targets = [row % 2 for row in range(rows)]
    rng.shuffle(targets)
    reviews: dict[str, None] = {}
    for target in targets:
        while (review := _review(rng, target)) in reviews:
            pass
        reviews[review] = None
    return Dataset(
        texts=arrays.strings(reviews),
        labels=Labels(np.array(_CLASSES, dtype=object), np.array(targets, dtype=np.int32)),
        row_numbers=np.arange(1, rows + 1),
        source="demo",
        description="generated reviews",
        columns=ReadOptions(text=("text",), label=("label",), label_separator=""),
        notes=("The demo reviews are generated, not written by people. Scores on real text will differ.",),
    )


def _review(rng: random.Random, verdict: int) -> str:
    first, last = rng.sample(_SUBJECTS, 2)
    sentence = _remark(rng, last, verdict)
    if rng.random() > _LONE_SHARE:
        sentence = rng.choice(_CONTRASTS).format(_remark(rng, first, 1 - verdict), sentence)
    return f"{rng.choice(_OPENINGS)} {sentence[0].upper()}{sentence[1:]}{rng.choice('..!')}".strip()


def _remark(rng: random.Random, subject: str, verdict: int) -> str:
    negated = rng.random() < _NEGATED_SHARE
    words = (
        rng.choice(_TEMPLATES).format(subject),
        rng.choice(_NEGATIONS) if negated else "",
        rng.choice(_DEGREES),
        rng.choice(_ADJECTIVES[verdict ^ negated]),
    )
    return " ".join(filter(None, words))
