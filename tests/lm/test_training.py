import math
import re

import numpy as np
import pytest
import torch

from textjury import InputError, lm

KINDS = [
    ("lstm", "characters"),
    ("gru", "words"),
    ("rnn", "unigram"),
    ("transformer", "bpe"),
    ("masked", "wordpiece"),
]
every_kind = pytest.mark.parametrize(("model", "tokens"), KINDS)


@every_kind
def test_it_beats_the_baselines_on_text_it_never_saw(trained, farm, model, tokens):
    found = trained(model, tokens).results["held_out"]
    assert found["perplexity"] < 2 < 8 < found["unigram"] < found["uniform"]
    again = trained(model, tokens).perplexity(farm[int(0.9 * len(farm)) :])
    assert (again.perplexity, again.tokens) == (found["perplexity"], found["tokens"])


@pytest.mark.parametrize("model", ["lstm", "transformer", "masked"])
def test_noise_cannot_be_predicted(fit, model):
    """A model that could see its own target would do far better than chance."""
    text = "".join(np.random.default_rng(0).choice(list("abcdefgh"), 4000))
    assert fit(model, "characters", text, epochs=3).results["held_out"]["perplexity"] == pytest.approx(
        8, rel=0.05
    )


@every_kind
def test_the_seed_and_the_first_nine_tenths_fix_the_model(fit, farm, model, tokens, tmp_path):
    state, cut = torch.manual_seed(1).get_state(), int(0.9 * len(farm))
    other = farm[:cut] + farm[cut:].replace("Cats", "Yaks")
    for name, text, seed in [("first", farm, 0), ("other ending", other, 0), ("other seed", farm, 1)]:
        fit(model, tokens, text, epochs=1, seed=seed).save(tmp_path / name)
    weights = {path.parent.name: path.read_bytes() for path in tmp_path.glob("*/lm.safetensors")}
    assert weights["first"] == weights["other ending"] != weights["other seed"]
    assert torch.equal(torch.get_rng_state(), state)


def test_the_baselines_are_those_of_the_training_counts(fit):
    found = fit("lstm", "characters", "aaab" * 500, epochs=1).perplexity("aabbb")
    assert found.uniform == 2
    assert found.unigram == pytest.approx((0.75 * 0.25**3) ** -0.25, rel=1e-3)
    assert found.bits_per_character == pytest.approx(math.log2(found.perplexity))


@pytest.mark.parametrize("model", ["lstm", "transformer", "masked"])
@pytest.mark.parametrize("length", [2, 24, 25, 26, 37, 5000])
def test_every_token_is_scored_once(trained, farm, model, length):
    found = trained(model, "characters", epochs=2).perplexity(farm[:length])
    assert found.tokens == length - (model != "masked")


@pytest.mark.parametrize(
    ("model", "length"), [("lstm", 4500), ("gru", 200), ("rnn", 200), ("transformer", 25)]
)
def test_perplexity_is_that_of_the_distributions_that_generation_draws_from(trained, farm, model, length):
    language_model = trained(model, "characters", epochs=2)
    ids, read = (
        language_model.tokeniser.encode(farm[:length]).tolist(),
        language_model.network.step_function(True),
    )
    logits = torch.tensor(np.array([read([token]) for token in ids[:-1]]))
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:])).item()
    assert language_model.perplexity(farm[:length]).loss == pytest.approx(expected, rel=1e-4)


def test_unknown_tokens_are_counted_and_not_scored(trained):
    found = trained("gru", "words").perplexity("Cats yodel, at teatime.")
    assert (found.tokens, found.unknown) == (3, 2)
    for text in ("", "Cats", "yodel yodel"):
        with pytest.raises(InputError, match="too few tokens"):
            trained("gru", "words").perplexity(text)


@pytest.mark.parametrize("tokens", ["characters", "words", "bpe", "wordpiece", "unigram"])
def test_tokens_keep_case_spacing_and_every_script(fit, tokens):
    line = '\nIt\'s "Café",\t好吃 हिन्दी 😀 ## #x [MASK]  two\n\n   indented \n' + "y" * 70 + "\n"
    learned = fit("gru", tokens, line * 30, epochs=1).tokeniser
    assert learned.decode(learned.encode(line).tolist()) == line
    assert (
        learned.encode(line.replace("é", "e\u0301").replace("\n", "\r\n")).tolist()
        == learned.encode(line).tolist()
    )


def test_words_are_whole_in_hindi_and_single_characters_in_chinese(fit):
    learned = fit("gru", "words", "हिन्दी भाषा 好吃\n" * 40, epochs=1).tokeniser
    assert [learned.decode([token]) for token in learned.encode("हिन्दी 好吃")] == [" हिन्दी", " 好", "吃"]


def test_lower_case_and_collapsed_spaces_apply_to_later_texts_too(fit):
    model = fit("lstm", "characters", lowercase=True, collapse_spaces=True)
    assert re.fullmatch("[a-z,. ]+", model.generate("DOGS", seed=0))
    assert model.perplexity("DOGS \n bark").loss == model.perplexity("dogs bark").loss


def test_a_spent_budget_still_gives_a_model(fit):
    results = fit("lstm", "characters", budget=1e-9).results
    assert (results["stopped_by"], results["best_epoch"]) == ("time", 1)


@pytest.mark.parametrize("model", ["lstm", "transformer", "masked"])
def test_the_shortest_text_allowed_trains_with_the_defaults(farm, model):
    assert math.isfinite(lm.train(farm[:201], model, device="cpu").results["held_out"]["perplexity"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": ["a list"]}, "one string, not a list"),
        ({"text": "too short"}, "at least 200"),
        ({"text": "a" * 500}, "too few tokens"),
        ({"text": " ".join(map(str, range(500))), "tokens": "words"}, "too few tokens"),
        ({"model": "gpt"}, "Choose from: lstm"),
        ({"tokens": "bytes"}, "Choose from: characters"),
        ({"units": 3}, "no setting 'units'"),
        ({"epochs": 0}, "epochs"),
        ({"seed": -1}, "seed"),
        ({"device": "tpu"}, "Choose from"),
        ({"model": "masked", "width": 30, "heads": 4}, "multiple of twice its heads"),
        ({"model": "transformer", "learning_rate": 1e30}, "lower its learning_rate"),
    ],
)
def test_mistakes_are_explained(farm, options, message):
    with pytest.raises(InputError, match=message):
        lm.train(**{"text": farm} | options)


def test_the_character_lstm_on_emma_has_the_published_size(shared_data):
    text = (shared_data / "emma.txt").read_text()[:120_000]
    results = lm.train(text, lowercase=True, collapse_spaces=True, epochs=1).results
    assert (results["parameters"], results["vocabulary"], sum(results["tokens"].values())) == (
        197_183,
        47,
        119_232,
    )
    assert results["held_out"]["perplexity"] < 8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@every_kind
def test_a_model_trained_on_a_gpu_answers_alike_on_either_device(fit, farm, model, tokens, tmp_path):
    trained = fit(model, "characters" if tokens == "characters" else "words", device="auto", epochs=12)
    assert trained.results["device"] == "cuda"
    assert trained.results["held_out"]["perplexity"] < 2
    trained.save(tmp_path / "lm")
    on_cpu, on_gpu = lm.load(tmp_path / "lm", "cpu"), lm.load(tmp_path / "lm", "cuda")
    assert on_cpu.perplexity(farm).loss == pytest.approx(on_gpu.perplexity(farm).loss, rel=2e-3)
    for loaded in (on_cpu, on_gpu):
        if loaded.masked:
            assert loaded.fill("Dogs [MASK], at noon.")[0][0].text == "bark"
        else:
            assert loaded.generate("Cats purr, at noon.\nDogs", 9, temperature=0).startswith(" bark, at")


def test_bits_per_character_count_the_characters_that_the_model_reads(fit, farm):
    model, text = fit("gru", "characters", epochs=1, collapse_spaces=True), farm[:500]
    found = model.perplexity(text.replace("\n", "\r\n").replace(" ", "   "))
    assert found == model.perplexity(text)
    assert found.bits_per_character == pytest.approx(found.loss / np.log(2))
