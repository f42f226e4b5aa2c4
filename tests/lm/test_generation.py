import re
from collections import Counter

import numpy as np
import pytest

from textjury import InputError
from textjury.lm.sampling import Sampler

LINE = r"(Cats purr|Dogs bark|Cows moo|Owls hoot), at (night|noon|dawn)\."


@pytest.mark.parametrize(
    ("model", "tokens"),
    [("lstm", "characters"), ("gru", "words"), ("rnn", "unigram"), ("transformer", "bpe")],
)
def test_it_writes_real_text_back(trained, model, tokens):
    text = "Owls" + trained(model, tokens).generate("Cats purr, at noon.\nOwls", 120, temperature=0)
    lines = text.split("\n")[:-1]
    assert len(lines) > 3
    assert all(re.fullmatch(LINE, line) for line in lines)


@pytest.mark.parametrize("model", ["lstm", "gru", "rnn", "transformer"])
@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("prompt", ["", "Dogs ☃", "Cows moo, at dawn.\n" * 3])
def test_cached_and_uncached_generation_agree_beyond_the_context(trained, model, layers, prompt):
    language_model = trained(model, "characters", epochs=1, layers=layers, embedding=10)
    for options in ({"temperature": 0}, {"temperature": 1.5, "seed": 3}):
        text = language_model.generate(prompt, 60, **options)
        assert len(text) == 60
        assert text == language_model.generate(prompt, 60, cache=False, **options)


def test_a_seed_fixes_the_text(trained):
    generate = trained("lstm", "characters").generate
    assert generate(seed=1) == generate(seed=1) != generate(seed=2)
    assert generate() != generate()
    assert generate(temperature=0) == generate(top_k=1) == generate(top_p=1e-6) == generate(temperature=1e-40)


def test_streams_are_lazy_and_do_not_disturb_each_other(trained):
    model = trained("lstm", "characters")
    one, other = model.stream("Cats", 10**12, seed=1), model.stream("Dogs", 10**12, seed=2)
    pieces = [(next(one), next(other)) for _ in range(40)]
    assert "".join(piece for piece, _ in pieces) == model.generate("Cats", 40, seed=1)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "expected"),
    [
        (1, None, None, [0.1, 0.4, 0.2, 0.3]),
        (0.5, None, None, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (1, 2, None, [0, 4 / 7, 0, 3 / 7]),
        (1, 99, 1.0, [0.1, 0.4, 0.2, 0.3]),
        (1, None, 0.75, [0, 4 / 9, 2 / 9, 3 / 9]),
        (1, 3, 0.75, [0, 4 / 7, 0, 3 / 7]),
        (0, None, None, [0, 1, 0, 0]),
    ],
)
def test_draws_follow_the_distribution(temperature, top_k, top_p, expected):
    sampler, logits = Sampler(temperature, top_k, top_p, 0), np.log(np.float32([0.1, 0.4, 0.2, 0.3])) + 500
    counts = Counter(sampler.choose(logits) for _ in range(8000))
    assert [counts[token] / 8000 for token in range(4)] == pytest.approx(expected, abs=0.015)
    assert set(counts) == set(np.flatnonzero(expected))


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": -1},
        {"temperature": float("nan")},
        {"top_k": 0},
        {"top_p": 0},
        {"top_p": 1.5},
        {"length": -1},
        {"seed": -1},
    ],
)
def test_a_wrong_option_is_refused_before_the_first_token(trained, options):
    with pytest.raises(InputError, match=next(iter(options))):
        trained("lstm", "characters").stream(**options)


@pytest.mark.parametrize("tokens", ["words", "wordpiece"])
def test_masks_are_filled_from_both_sides(trained, tokens):
    filler = "Cows moo, at dawn.\n" * 9
    masks = trained("masked", tokens).fill(
        f"{filler}[MASK] hoot, at noon.\nDogs [MASK], at dawn.\n{filler}", top=3
    )
    assert [guesses[0].text for guesses in masks] == ["Owls", "bark"]
    for guesses in masks:
        chances = [guess.probability for guess in guesses]
        assert len(chances) == 3
        assert chances == sorted(chances, reverse=True)


def test_a_mask_survives_lower_casing_and_its_candidates_add_up_to_one(trained):
    model = trained("masked", "characters", lowercase=True)
    [guesses] = model.fill("DOGS B[MASK]RK, at noon.", top=1000)
    assert guesses[0].text == "a"
    assert sum(guess.probability for guess in guesses) == pytest.approx(1, abs=1e-5)


def test_the_wrong_kind_of_model_says_why(trained):
    with pytest.raises(InputError, match=r"masked model.*both sides.*Use `fill`"):
        trained("masked", "words").generate("Cats")
    with pytest.raises(InputError, match=r"causal model.*left to right.*Use `generate`"):
        trained("transformer", "bpe").fill("Cats [MASK]")
    with pytest.raises(InputError, match=r"Write \[MASK\]"):
        trained("masked", "words").fill("Cats purr")
