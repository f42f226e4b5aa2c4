"""An encoder follows its own files or is refused, and gives the same vectors however it is run."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import tiny_encoder, topics

from textjury import InputError
from textjury.data.memory import as_dataset
from textjury.data.splits import Fold
from textjury.models.base import Task
from textjury.models.embeddings import unit
from textjury.models.pretrained.encoder import Encoder
from textjury.models.pretrained.finetune import Finetune, FinetuneSettings
from textjury.serialisation import Saved, from_bytes, to_bytes
from textjury.text import tokenise

transformers = pytest.importorskip("transformers")
TEXTS = [*topics(6)[0], "", "unknown filler1", "filler2 " * 100]
POOLING = "pool/config.json"


def modules(*kinds):
    paths = {"Transformer": "", "Pooling": "pool"}
    return [{"type": f"sentence_transformers.models.{kind}", "path": paths.get(kind, kind)} for kind in kinds]


def with_files(tmp_path, files):
    folder = shutil.copytree(tiny_encoder(), tmp_path / "encoder")
    for name, content in ({"modules.json": modules("Transformer", "Pooling"), POOLING: {}} | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


def random_encoder(kind, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_encoder())
    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": len(tokenizer)}
    size |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 16, "max_position_embeddings": 40}
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **size))
    for weights in model.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return folder


def assert_close(found, expected):
    """Within the rounding to 8 bits."""
    assert found.shape == expected.shape
    assert (np.linalg.norm(found - expected, axis=-1) <= 0.04 * np.linalg.norm(expected, axis=-1)).all()


def dense_files(weight, bias):
    return {
        "modules.json": modules("Transformer", "Pooling", "Dense", "Normalize"),
        "Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "Dense/model.safetensors": safetensors.numpy.save({"linear.weight": weight, "linear.bias": bias}),
    }


def test_dense_and_normalize_modules_are_applied_and_saved(tmp_path):
    random = np.random.default_rng(0)
    weight, bias = (random.normal(0, 0.1, shape).astype(np.float32) for shape in ((5, 64), 5))
    encoder = Encoder.fetch(
        with_files(tmp_path, dense_files(weight, bias) | {POOLING: {"pooling_mode": "max"}})
    )
    pooled = Encoder.fetch(tiny_encoder(), pooling="max").embed(TEXTS)
    for each in (encoder, Encoder.restore(from_bytes(to_bytes(encoder.to_saved())))):
        assert each.width == 5
        np.testing.assert_allclose(each.embed(TEXTS), unit(np.tanh(pooled @ weight.T + bias)), atol=1e-5)


DENSE = {"modules.json": modules("Transformer", "Pooling", "Dense")}
PROMPT = {"config_sentence_transformers.json": {"prompts": {"a": "filler1 "}, "default_prompt_name": "a"}}


@pytest.mark.parametrize(
    ("files", "message", "remedy"),
    [
        ({POOLING: {"pooling_mode_weightedmean_tokens": True}}, "pools by weightedmean", {"pooling": "mean"}),
        (
            {POOLING: {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}},
            r"cls_token \+ max",
            None,
        ),
        ({POOLING: {"pooling_mode": ["mean", "max"]}}, r"mean \+ max", {"pooling": "max"}),
        ({POOLING: {"include_prompt": False}} | PROMPT, "leaves its prompt out", {"prefix": ""}),
        ({"modules.json": modules("Transformer", "Pooling", "LayerNorm")}, "Pooling, LayerNorm", None),
        (
            {"modules.json": [*modules("Transformer"), {"type": "own.Pooling", "path": "pool"}]},
            "own.Pool",
            None,
        ),
        (
            {"modules.json": [*modules("Transformer"), modules("Pooling")[0] | {"path": "../x"}]},
            "folder",
            None,
        ),
        ({"modules.json": b"[{"}, "could not be loaded", None),
        (DENSE | {"Dense/pytorch_model.bin": b"never opened"}, "no safetensors for Dense", None),
        (DENSE | {"Dense/config.json": {"activation_function": "torch.nn.SiLU"}}, "SiLU", None),
        (dense_files(np.ones((5, 3), np.float32), np.ones(5, np.float32)), "could not be loaded", None),
        ({"tokenizer.json": {"model": "broken"}}, "tokenizer.json", None),
        ({"model.safetensors": b"cut short"}, "could not be loaded", None),
        ({"config.json": {"model_type": "t5"}}, "encoder-decoder", None),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, files, message, remedy):
    folder = with_files(tmp_path, files)
    with pytest.raises(InputError, match=message):
        Encoder.fetch(folder)
    if remedy:
        expected = Encoder.fetch(tiny_encoder(), **remedy).embed(TEXTS)
        np.testing.assert_array_equal(Encoder.fetch(folder, **remedy).embed(TEXTS), expected)


def test_a_rewritten_folder_is_read_again_and_may_hold_bfloat16(tmp_path):
    folder = with_files(tmp_path, {})
    before = Encoder.fetch(folder).embed(TEXTS)
    transformers.AutoModel.from_pretrained(folder, dtype="bfloat16").save_pretrained(folder)
    assert_close(after := Encoder.fetch(folder).embed(TEXTS), before)
    assert not np.array_equal(after, before)


def test_one_saved_holds_several_encoders_of_any_architecture(tmp_path):
    encoders = {
        "a.": Encoder.fetch(tiny_encoder()),
        "b.": Encoder.fetch(random_encoder("distilbert", tmp_path)),
    }
    first, second = (encoder.to_saved(key) for key, encoder in encoders.items())
    saved = from_bytes(to_bytes(Saved(first.meta | second.meta, first.arrays | second.arrays)))
    for key, encoder in encoders.items():
        vectors = encoder.embed(TEXTS * 2, (1, -1))
        np.testing.assert_array_equal(Encoder.restore(saved, key).embed(TEXTS * 2, (1, -1)), vectors)
        np.testing.assert_array_equal(*np.split(vectors, 2))
        assert encoder.embed([]).shape == (0, 1, encoder.width)


def in_onnx(encoder, layers, weights):
    import onnxruntime
    from onnx import TensorProto

    from textjury.models.pretrained.onnx import embeddings
    from textjury.onnx.graph import Graph
    from textjury.onnx.inputs import Inputs

    graph, ids = Graph(), encoder.tokenise(TEXTS)
    result = embeddings(Inputs(graph), encoder, layers, weights)
    graph.output("vectors", result, TensorProto.FLOAT, "texts", len(layers), encoder.width)
    feed = {"ids": ids.ids.astype(np.int64), "offsets": ids.offsets}
    return onnxruntime.InferenceSession(graph.to_bytes()).run(None, feed)[0]


@pytest.mark.parametrize(
    ("kind", "pooling"), [("bert", "cls"), ("mpnet", "max"), ("xlm-roberta", "last"), ("distilbert", "mean")]
)
def test_the_engine_torch_and_onnx_agree(tmp_path, kind, pooling):
    pytest.importorskip("onnxruntime")
    encoder = Encoder.fetch(random_encoder(kind, tmp_path), pooling=pooling)
    layers, weights = (0, 1, -1, -1), np.zeros((4, encoder.spec.max_length), np.float32)
    weights[1], weights[3] = 0.7 ** np.arange(weights.shape[1]), 1
    expected = encoder.network.module().embed(encoder.tokenise(TEXTS), layers, pooling, weights=weights)
    assert_close(encoder.embed(TEXTS, layers, weights=weights), expected)
    np.testing.assert_allclose(in_onnx(encoder, layers, weights), expected, atol=0.01)


def test_finetune_is_validated_as_it_is_saved():
    texts, labels = topics(40)
    task = Task(tokenise(texts), as_dataset(texts, labels).labels, [Fold(np.arange(30), np.arange(30, 40))])
    fit = Finetune.fit(task, FinetuneSettings(encoder=tiny_encoder(), epochs=1, learning_rate=0.01))
    assert np.ptp(fit.valid_logits) > 0.01
    np.testing.assert_array_equal(Finetune(fit.saved).logits(tokenise(texts[30:])), fit.valid_logits)


WITHOUT_TORCH = """
import json, sys
import textjury
print(json.dumps(textjury.load(sys.argv[1], "finetune").predict(sys.argv[2:]).tolist()))
assert not {"torch", "transformers", "huggingface_hub"} & set(sys.modules)
"""


def test_an_earlier_fine_tuned_run_predicts_without_torch():
    run = Path(__file__).parents[1] / "saved" / "format1" / "pretrained"
    expected = json.loads((run / "expected.json").read_text("utf-8"))
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, run, *expected["texts"]])
    assert json.loads(printed) == expected["models"]["finetune"]["labels"]
