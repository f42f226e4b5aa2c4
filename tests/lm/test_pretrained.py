import json
import os
import shutil

import pytest
import torch

from textjury import InputError, lm

transformers = pytest.importorskip("transformers")
GPT, BERT = "distilbert/distilgpt2", "google/bert_uncased_L-2_H-128_A-2"
TEXT = "The cat sat on the mat, and the dog slept by the door. Nobody came to the café that day."
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "dog", "sat", "."]


def fetched(name):
    try:
        return lm.load(name, "cpu")
    except InputError as error:
        if os.environ.get("CI") == "true" or "could be fetched" not in str(error):
            raise
        pytest.skip(f"{name} cannot be fetched")


@pytest.fixture(scope="module")
def gpt():
    return fetched(GPT)


@pytest.fixture(scope="module")
def bert():
    return fetched(BERT)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Tiny untrained models in the hub's layout."""
    root, size = tmp_path_factory.mktemp("hub"), {"vocab_size": len(WORDS), "max_position_embeddings": 12}
    size |= {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
    torch.manual_seed(0)
    models = {
        "masked": transformers.BertForMaskedLM(transformers.BertConfig(**size, intermediate_size=16)),
        "headless": transformers.BertModel(transformers.BertConfig(**size, intermediate_size=16)),
        "causal": transformers.GPT2LMHeadModel(
            transformers.GPT2Config(**size, bos_token_id=None, eos_token_id=None)
        ),
    }
    for name, model in models.items():
        model.save_pretrained(root / name)
        transformers.BertTokenizer({word: at for at, word in enumerate(WORDS)}).save_pretrained(root / name)
    return root


def test_perplexity_under_gpt_is_that_of_the_librarys_own_loss(gpt):
    ids = transformers.AutoTokenizer.from_pretrained(GPT)(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        loss = gpt.network.model(ids, labels=ids).loss
    found = gpt.perplexity(TEXT)
    assert found.perplexity == pytest.approx(loss.exp().item(), rel=1e-5)
    assert (found.tokens, found.uniform, found.unigram) == (ids.numel() - 1, 50257, None)


@pytest.mark.parametrize("prompt", ["The capital of France is", "😀😀😀😀"])
def test_greedy_text_is_the_librarys_own_and_characters_come_whole(gpt, prompt):
    ids = torch.tensor(gpt.tokeniser.encode(prompt))[None]
    expected = gpt.network.model.generate(ids, max_new_tokens=8, do_sample=False, pad_token_id=0)
    pieces = list(gpt.stream(prompt, 8, temperature=0))
    assert prompt + "".join(pieces) == gpt.tokeniser.decode(expected[0].tolist())
    assert not any("\ufffd" in piece for piece in pieces)


def test_gpt_starts_from_nothing_and_agrees_without_its_cache(gpt):
    assert gpt.generate("", 6, seed=0) == gpt.generate("", 6, seed=0, cache=False) != ""


def test_bert_knows_the_capital_of_france():
    [guesses] = fetched("google-bert/bert-base-uncased").fill("The capital of France is [MASK].")
    assert guesses[0].text == "paris"


def test_candidates_are_those_of_the_librarys_own_pipeline(bert):
    [guesses] = bert.fill("The capital of France is [MASK].")
    theirs = transformers.pipeline("fill-mask", BERT, device="cpu")("The capital of France is [MASK].")
    assert [guess.probability for guess in guesses] == pytest.approx(
        [each["score"] for each in theirs], rel=1e-4
    )


def test_bert_prefers_english_to_the_same_words_backwards(bert):
    assert 3 * bert.perplexity(TEXT).perplexity < bert.perplexity(" ".join(TEXT.split()[::-1])).perplexity


def test_texts_longer_than_a_models_limit_are_windowed(folders):
    masked, causal, text = lm.load(folders / "masked"), lm.load(folders / "causal"), "the cat sat . " * 10
    assert masked.perplexity(text + "yak").tokens == 40
    assert len(masked.fill(f"[MASK] {text} [MASK] {text}")) == 2
    assert causal.perplexity(text).tokens == 41
    assert causal.generate(text, 30, seed=0) == causal.generate(text, 30, seed=0, cache=False)
    with pytest.raises(InputError, match="masked model"):
        masked.generate()
    with pytest.raises(InputError, match="causal model"):
        causal.fill("[MASK]")
    with pytest.raises(InputError, match="not trained here"):
        causal.save(folders / "copy")


def test_generation_stops_where_the_model_ends_its_text(folders, tmp_path):
    folder = shutil.copytree(folders / "causal", tmp_path / "model")
    endless = lm.load(folder).generate("the", 200, temperature=5, seed=1)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": WORDS.index("dog")}))
    assert (
        lm.load(folder).generate("the", 200, temperature=5, seed=1) == endless.partition(" dog")[0] != endless
    )


def test_a_model_without_a_language_head_is_refused(folders):
    with pytest.raises(InputError, match="answers would be random"):
        lm.load(folders / "headless")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.safetensors": None, "pytorch_model.bin": "never opened"}, "no weights in safetensors"),
        ({"model.safetensors": "cut short"}, "could not be loaded"),
        ({"config.json": None}, "no config.json"),
        ({"config.json": '{"model_type": "t5"}'}, "neither a causal"),
        ({"tokenizer.json": None, "tokenizer_config.json": None}, "no tokenizer files"),
        (
            {
                "config.json": '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}',
                "own.py": "raise SystemExit('this ran')",
            },
            "own Python code",
        ),
    ],
)
def test_unsafe_or_incomplete_folders_are_refused(folders, altered, changes, message):
    folder = altered(folders / "masked", changes)
    with pytest.raises(InputError, match=message):
        lm.load(folder)


def test_a_name_that_cannot_be_fetched_is_explained(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="Check the name and the connection"):
        lm.load("nobody/nothing")
    with pytest.raises(InputError, match="no folder"):
        lm.load("./not/here")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", ["masked", "causal"])
def test_a_gpu_gives_the_same_answers(folders, name):
    on_cpu, on_gpu, text = lm.load(folders / name, "cpu"), lm.load(folders / name), "the cat sat . " * 10
    assert on_gpu.network.device.type == "cuda"
    assert on_gpu.perplexity(text).loss == pytest.approx(on_cpu.perplexity(text).loss, rel=1e-4)
    if on_gpu.masked:
        assert on_gpu.fill("the [MASK]")[0][0].text == on_cpu.fill("the [MASK]")[0][0].text
    else:
        assert on_gpu.generate(text, 20, seed=0) == on_cpu.generate(text, 20, seed=0)
