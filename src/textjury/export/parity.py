"""Whether an export answers as the run does. A run holds no texts, so they are made from its words."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from textjury.errors import InexpressibleError
from textjury.models import family
from textjury.run.run import Run

TOLERANCE = 1e-4
# textjury runs pretrained encoders in integers, so another tool is held to the labels. Generated texts lie
# near a decision far more often than real ones, so a label changes only if a probability moves as well.
AGREEMENT, _ROUNDING, _ENCODER_TOLERANCE = 0.995, 0.05, 0.2

_EDGE_CASES = (
    "",
    " \t\r\n",
    "\0",
    "?!… (a-b) $5 + 3.5% ¿",
    "Don’t CAFÉ cafe\u0301 ｆｕｌｌ ﬁne so\u00adft",
    "ΟΔΟΣ Σ ΑΣ.Α İstanbul STRASSE ẞ",
    "这张卡 カード ภาษาไทย 한국어",
    "हिन्दी مَرْحَبًا \u0301 ▁\u0301",
    "👍🏽 ❤️ 👩\u200d💻",
    "<start> <unknown> <script>",
    "x" * 300,
)
# In words. The last is past every default limit.
_LENGTHS = (*[1, 2, 3, 5, 8, 13, 21] * 8, 60, 150, 400, 3_000)


class Checked(NamedTuple):
    where: str
    texts: int
    difference: float  # the largest, in any probability
    agreement: float  # the share of texts that get the same labels


def _probe_texts(run: Run) -> list[str]:
    """Empty, odd, short and very long texts. Common words come often, as they do in real ones."""
    random, texts = np.random.default_rng(0), list(_EDGE_CASES)
    vocabularies = [run.model(name).vocabulary_words() or ["word"] for name in run.candidate.parts]
    for place, length in enumerate(_LENGTHS):
        words = vocabularies[place % len(vocabularies)]
        ranks = (len(words) + 1) ** random.random(length) - 1
        text = " ".join(words[int(rank)] for rank in ranks)
        mixed = f"{text}, {_EDGE_CASES[place % len(_EDGE_CASES)]} {text[:40]}."
        texts.append((text, text.title(), mixed)[place % 3])
    return texts


def check(
    run: Run,
    predict_proba: Callable[[list[str]], np.ndarray],
    where: str,
    wanted: Callable[[str], bool] = lambda text: True,
) -> Checked:
    """Compare another tool's probabilities with the run's."""
    texts = list(filter(wanted, _probe_texts(run)))
    # The first, alone, is the least batch: one empty text.
    found = np.vstack([predict_proba(texts[:1]), predict_proba(texts[1:])])
    expected, decide = run.predict_proba(texts), run.candidate.decision.apply
    gaps = np.abs(expected - found).max(axis=1)
    same = run.target.same(decide(expected), decide(found))
    quantised = any(family(name).pretrained for name in run.candidate.parts)
    if not gaps.max() <= (allowed := _ENCODER_TOLERANCE if quantised else TOLERANCE):
        raise InexpressibleError(
            f"its probabilities in {where} differ by {gaps.max():.2g}, and {allowed:g} is allowed"
        )
    if (agreement := np.mean(same | (gaps <= _ROUNDING))) < AGREEMENT:
        raise InexpressibleError(f"only {agreement:.1%} of its labels in {where} agree")
    return Checked(where, len(texts), float(gaps.max()), float(same.mean()))
