"""The encoder engine, against a plain reference, on tiny random models."""

import math
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import erf, softmax

from textjury.errors import InputError
from textjury.kernels.threads import limit_threads
from textjury.kernels.tiles import LEVELS
from textjury.models.pretrained.engine import Engine
from textjury.models.pretrained.weights import float_weights, quantise_weights, supports
from textjury.text import Ragged

TOLERANCE = 2.5 / min(LEVELS, 127)  # relative error after two layers, which rounding the activations causes
POSITIONS = 232
WIDE = 5_500  # enough work that threads share a text of 97 tokens
LENGTHS = [1, 2, 5, 15, 16, 17, 33, 97, 230, 3]  # around each tile, pass and chunk
# model type, width, heads, intermediate size
SHAPES = [("bert", 128, 4, 256), ("bert", 78, 3, 150), ("mpnet", 64, 1, 136), ("roberta", 24, 6, 40)]


def layer_modules(kind, layer):
    attention = ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"]
    if kind == "mpnet":
        attention = ["attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"]
    parts = [*(f"attention.{part}" for part in attention), "intermediate.dense", "output.dense"]
    return [f"encoder.layer.{layer}.{part}" for part in (*parts, "output.LayerNorm")]


def random_model(kind="bert", width=128, heads=4, wide=256):
    """Weights large enough that attention is sharp and GELU bends."""
    config = {
        "model_type": kind,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": wide,
        "num_hidden_layers": 2,
        "vocab_size": 50,
        "max_position_embeddings": POSITIONS,
        "layer_norm_eps": 1e-5,
    }
    normal = np.random.default_rng(0).normal
    weights = {
        "embeddings.word_embeddings.weight": normal(size=(50, width)),
        "embeddings.position_embeddings.weight": normal(size=(POSITIONS, width)),
    }
    if kind == "mpnet":
        weights["encoder.relative_attention_bias.weight"] = normal(0, 2, (32, heads))
    else:
        weights["embeddings.token_type_embeddings.weight"] = normal(size=(2, width))
    shapes = [*[(width, width)] * 4, (width,), (wide, width), (width, wide), (width,)]
    modules = ["embeddings.LayerNorm", *layer_modules(kind, 0), *layer_modules(kind, 1)]
    for name, shape in zip(modules, [(width,), *shapes, *shapes], strict=True):
        weights[f"{name}.weight"] = normal(0, shape[1] ** -0.5, shape) if shape[1:] else normal(1, 0.2, shape)
        weights[f"{name}.bias"] = normal(0, 0.2, shape[0])
    return config, {name: array.astype(np.float32) for name, array in weights.items()}


def random_texts(lengths=LENGTHS):
    generator = np.random.default_rng(1)
    return Ragged.from_lists([generator.integers(0, 50, length) for length in lengths])


def hidden_states(config, weights, ids):
    """The plain reference, for one text: (layers + 1, tokens, width)."""
    kind, heads, n = config["model_type"], config["num_attention_heads"], len(ids)

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + config["layer_norm_eps"])
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    positions = np.arange(n) if kind == "bert" else 1 + np.cumsum(ids != 1) * (ids != 1)
    x = weights["embeddings.word_embeddings.weight"][ids]
    x, bias = x + weights["embeddings.position_embeddings.weight"][positions], 0
    if kind == "mpnet":
        offset = np.arange(n) - np.arange(n)[:, None]
        far = np.minimum(15, 8 + (2 * np.log2(np.maximum(abs(offset), 8) / 8)).astype(int))
        buckets = 16 * (offset > 0) + np.where(abs(offset) < 8, abs(offset), far)
        bias = weights["encoder.relative_attention_bias.weight"][buckets].transpose(2, 0, 1)
    else:
        x = x + weights["embeddings.token_type_embeddings.weight"][0]
    states = [x := norm("embeddings.LayerNorm", x)]
    for layer in range(config["num_hidden_layers"]):
        *qkv, output, first_norm, up, down, second_norm = layer_modules(kind, layer)
        q, k, v = (linear(name, x).reshape(n, heads, -1).swapaxes(0, 1) for name in qkv)
        context = softmax(q @ k.swapaxes(1, 2) / math.sqrt(q.shape[2]) + bias, axis=2) @ v
        x = norm(first_norm, x + linear(output, context.swapaxes(0, 1).reshape(n, -1)))
        h = linear(up, x)
        states.append(x := norm(second_norm, x + linear(down, h * (1 + erf(h / math.sqrt(2))) / 2)))
    return np.array(states)


def worst_error(found, wanted):
    return (np.linalg.norm(found - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)).max()


@pytest.fixture(scope="module")
def engine():
    config, weights = random_model(wide=WIDE)
    return Engine(config, quantise_weights(config, weights))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_layer_and_pooling_matches_the_reference(shape):
    config, weights = random_model(*shape)
    arrays, texts = quantise_weights(config, weights), random_texts()
    restored, engine = float_weights(config, arrays), Engine(config, arrays)
    states = [hidden_states(config, restored, texts[row]) for row in range(len(texts))]
    for pooling, pool in {
        "mean": lambda x: x.mean(axis=1),
        "max": lambda x: x.max(axis=1),
        "cls": lambda x: x[:, 0],
        "last": lambda x: x[:, -1],
    }.items():
        found, wanted = engine.embed(texts, [0, 1, -1], pooling), np.array([pool(each) for each in states])
        assert found.dtype == np.float32
        assert worst_error(found[:, 0], wanted[:, 0]) < 1e-5
        assert worst_error(found, wanted) < TOLERANCE


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_the_reference_and_the_saved_names_agree_with_transformers(shape):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config, weights = random_model(*shape)
    weights, ids = float_weights(config, quantise_weights(config, weights)), random_texts([200])[0]
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**config)).eval()
    model.pooler = None
    model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    with torch.no_grad():
        wanted = model(torch.tensor(ids)[None].long(), output_hidden_states=True).hidden_states
    assert worst_error(hidden_states(config, weights, ids), torch.cat(wanted).numpy()) < 1e-4


@pytest.mark.parametrize("outlier", [1000, -1000])
def test_sums_match_the_reference_where_one_input_dominates(outlier):
    """Rotation then gives every activation and weight its largest value, which could overflow 16 bits."""
    config, weights = random_model()
    weights["embeddings.LayerNorm.bias"][0] = outlier
    weights["encoder.layer.0.attention.self.value.weight"][:, 0] = 100 * np.resize([1, -1], 128)
    for part in ("query", "key"):
        weights[f"encoder.layer.0.attention.self.{part}.weight"][:] = 0
    arrays, texts = quantise_weights(config, weights), random_texts([3, 20])
    wanted = [hidden_states(config, float_weights(config, arrays), texts[row])[1, 0] for row in range(2)]
    assert worst_error(Engine(config, arrays).embed(texts, [1], "cls")[:, 0], np.array(wanted)) < TOLERANCE


def test_a_tiny_text_matches_the_reference_as_closely_as_with_8_bits():
    config, weights = random_model()
    arrays, texts = quantise_weights(config, weights), random_texts([1, 2, 3, 7] * 5)
    wanted = [hidden_states(config, float_weights(config, arrays), texts[row])[-1, 0] for row in range(20)]
    assert worst_error(Engine(config, arrays).embed(texts, pooling="cls")[:, 0], np.array(wanted)) < 0.016


def test_outliers_in_the_activations_cost_little_precision():
    config, weights = random_model()
    for layer in range(2):  # two hidden units are always huge, and the next layer all but ignores them
        weights[f"encoder.layer.{layer}.intermediate.dense.bias"][:2] = 100
        weights[f"encoder.layer.{layer}.output.dense.weight"][:, :2] /= 100
    texts = random_texts([9, 40])
    wanted = [hidden_states(config, weights, texts[row])[-1, 0] for row in range(2)]
    found = Engine(config, quantise_weights(config, weights)).embed(texts, pooling="cls")
    assert worst_error(found[:, 0], np.array(wanted)) < 0.03


def test_the_saved_form_takes_about_a_byte_a_weight_and_keeps_the_weights():
    config, weights = random_model("bert", 256, 4, 512)
    arrays = quantise_weights(
        config, {f"bert.{name}": each.astype(np.float16) for name, each in weights.items()}
    )
    assert sum(each.nbytes for each in arrays.values()) < 1.12 * sum(each.size for each in weights.values())
    restored = float_weights(config, arrays)
    assert restored.keys() == weights.keys()
    assert max(worst_error(restored[name], weights[name]) for name in weights) < 0.015


def test_a_text_alone_matches_itself_in_any_batch_on_any_threads(engine):
    texts = random_texts([*LENGTHS, 0] * 4)
    with limit_threads(1):
        alone = np.concatenate([engine.embed(texts.slice(row, row + 1)) for row in range(len(texts))])
    assert alone[0].any()
    assert not alone[-1].any()
    for threads in (1, 2, 5):
        with limit_threads(threads):
            assert np.array_equal(engine.embed(texts), alone)
            assert np.array_equal(engine.embed(texts.slice(5, 9)), alone[5:9])
    with ThreadPoolExecutor(4) as callers:
        parts = callers.map(lambda row: engine.embed(texts.slice(row, row + 1)), range(len(texts)))
    assert np.array_equal(np.concatenate(list(parts)), alone)


def test_weights_by_position_replace_the_pooling(engine):
    config, weights = random_model(wide=WIDE)
    texts, shares = random_texts([4, 30]), np.zeros((3, 20), np.float32)
    shares[0], shares[2, 10:] = 0.7 ** np.arange(20), 1
    found = engine.embed(texts, [0, 1, 0], "cls", weights=shares)
    first = hidden_states(config, weights, texts[1])[0]
    assert worst_error(found[1, 0], np.average(first[:20], axis=0, weights=shares[0])) < 0.01
    assert worst_error(found[1, 2], first[10:20].mean(axis=0)) < 0.01
    assert np.array_equal(found[:, 1], engine.embed(texts, [1], "cls")[:, 0])
    assert not found[0, 2].any()  # the short text has no weight at all


@pytest.mark.parametrize("threads", [1, 2])
def test_progress_is_reported_to_the_caller_which_can_interrupt(engine, threads):
    texts, calls = random_texts([100] * 12), []

    def interrupt(done):
        raise KeyboardInterrupt

    with limit_threads(threads):
        wanted = engine.embed(texts, progress=lambda done: calls.append((done, threading.get_ident())))
        with pytest.raises(KeyboardInterrupt):
            engine.embed(texts, progress=interrupt)
        assert np.array_equal(engine.embed(texts), wanted)
    assert calls == [(pytest.approx(n / 12), threading.get_ident()) for n in range(1, 13)]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_can_embed(engine):
    texts = random_texts([200])
    with limit_threads(2):
        wanted = engine.embed(texts)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(not np.array_equal(engine.embed(texts), wanted)), daemon=True
        )
        child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (Ragged.from_lists([[3, 50]]), {}, "outside the encoder's vocabulary"),
        (Ragged.from_lists([[-1]]), {}, "outside the encoder's vocabulary"),
        (Ragged.from_lists([[3], [3] * (POSITIONS + 1)]), {}, "over the encoder's 232"),
        (Ragged(np.zeros(2, np.int32), np.array([0, 9])), {}, "offsets"),
        (Ragged(np.zeros(2, np.int32), np.array([0, 9, 2])), {}, "offsets"),
        (Ragged.from_lists([[3]]), {"layers": [3]}, "layers are 0 to 2"),
        (Ragged.from_lists([[3]]), {"pooling": "sum"}, "no pooling"),
        (Ragged.from_lists([[3]]), {"weights": np.ones((2, 5))}, "a row for each layer"),
    ],
)
def test_bad_requests_are_refused(engine, texts, options, message):
    with pytest.raises(ValueError, match=message):
        engine.embed(texts, **options)


def test_no_texts_give_no_vectors(engine):
    assert engine.embed(Ragged.from_lists([]), [1, 2]).shape == (0, 2, 128)


def test_a_missing_or_damaged_tensor_is_named():
    config, weights = random_model(*SHAPES[2])
    for arrays, use in ((weights, quantise_weights), (quantise_weights(config, weights), Engine)):
        for name, array in arrays.items():
            rest = {key: each for key, each in arrays.items() if key != name}
            for damaged in (rest, rest | {name: array[:-1]}, rest | {name: np.full(array.shape, np.nan)}):
                with pytest.raises(InputError, match=name):
                    use(config, damaged)


@pytest.mark.parametrize(
    "change",
    [
        {"model_type": "gpt2"},
        {"hidden_act": "relu"},
        {"is_decoder": True},
        {"position_embedding_type": "relative_key"},
        {"num_attention_heads": 5},
        {"num_attention_heads": 0},
        {"hidden_size": "128"},
        {"model_type": "roberta", "pad_token_id": None},
        {"model_type": "roberta", "pad_token_id": POSITIONS},
    ],
)
def test_other_architectures_are_not_supported(change):
    config, weights = random_model()
    assert supports(config)
    assert not supports(config | change)
    with pytest.raises(InputError, match="configuration"):
        Engine(config | change, quantise_weights(config, weights))
