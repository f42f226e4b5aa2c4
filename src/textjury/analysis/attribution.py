"""Each word's contribution to a label, for every kind of model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from textjury.analysis.deletion import deletion_effects
from textjury.analysis.explanation import Explanation, Word
from textjury.analysis.spans import in_original, locate
from textjury.data.labels import position_of
from textjury.errors import InputError
from textjury.run.run import Run
from textjury.text import tokenise
from textjury.text.characters import normalise
from textjury.wording import listed, quoted

_NEIGHBOURED_WORDS = 3


def explain(run: Run, text: str, label: Any = None, words: Sequence[str] | None = None) -> Explanation:
    """Explain `label`, by default the predicted one, and look inside the networks.

    `words` are those whose neighbours are wanted, by default the strongest few.
    """
    if not isinstance(text, str):
        raise InputError(f"explain takes one text, not a {type(text).__name__}. Call it once for each.")
    found = attribute(run, text, None if label is None else _position(run, label))
    strongest = list(dict.fromkeys(word.word.lower() for word in found.strongest(50) if word.word.isalnum()))
    wanted = [words] if isinstance(words, str) else words or strongest[:_NEIGHBOURED_WORDS]
    models, corpus = {name: run.model(name) for name in run.candidate.parts}, tokenise([text])
    gates = {name: activity for name, model in models.items() if (activity := model.gate_activity(corpus))}
    nearest = {name: model.nearest_words(wanted) for name, model in models.items()}
    neighbours = {name: each for name, each in nearest.items() if each is not None}
    if words and not neighbours:
        raise InputError(
            f"{run.chosen} has no embedding to find neighbours in. Choose a network with --model; "
            f"this run has: {', '.join(run.candidates)}."
        )
    return replace(found, gates=gates, neighbours=neighbours)


def attribute(
    run: Run, text: str, target: int | None = None, rival: int | None = None, tokens_to_read: int = 1_000_000
) -> Explanation:
    """Share out the log odds of class `target`: against class `rival`, or else against all the others."""
    corpus = tokenise([text])
    text, tokens = corpus.texts[0].as_py(), corpus[0]
    normal = normalise(text)
    spans = locate(tokens, normal)
    own: dict[str, np.ndarray] = {}  # each part's logits
    logits = run.logits(corpus, own).astype(np.float64)
    probabilities = run.target.probabilities(logits)
    if target is None:
        target = int(run.candidate.decision.margins(probabilities).argmax())
    direction, offset = run.target.log_odds(logits[0], target, rival)

    calibration, shares, exact = run.candidate.calibration, np.zeros(len(tokens)), True
    bias = direction @ calibration.biases + offset
    for name, weight in zip(run.candidate.parts, calibration.weights, strict=True):
        model = run.model(name)
        if summed := model.contributions(corpus, direction):
            part, rest = summed
        else:

            def score(texts: list[str], model: Any = model) -> np.ndarray:
                return model.logits(tokenise(texts)) @ direction

            part, exact = deletion_effects(score, normal, spans, tokens_to_read), False
            rest = own[name][0] @ direction - part.sum()
        shares, bias = shares + weight * part, bias + weight * rest

    places = in_original(spans, text, normal).tolist() if tokens else []
    return Explanation(
        text=text,
        model=run.chosen,
        label=run.classes.tolist()[target],
        probability=float(probabilities[0, target]),
        score=float(direction @ logits[0] + offset),
        bias=float(bias),
        exact=exact,
        words=[
            Word(token, start, end, share)
            for token, (start, end), share in zip(tokens, places, shares.tolist(), strict=True)
        ],
    )


def _position(run: Run, label: Any) -> int:
    if (position := position_of(label, run.classes)) is None:
        raise InputError(
            f"This run has no class {quoted(label)}. It has: {listed(run.classes.tolist(), 10)}."
        )
    return position
