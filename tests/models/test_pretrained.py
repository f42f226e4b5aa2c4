import json
import os
import shutil

import numpy as np
import pytest
import torch
from support import textjury, tiny_encoder, topics, write_csv

from textjury.data.memory import as_dataset
from textjury.errors import HubUnreachableError
from textjury.experiment.plan import Plan
from textjury.experiment.split import split_rows
from textjury.kernels.threads import limit_threads
from textjury.models.base import Task
from textjury.models.pretrained import costs
from textjury.models.pretrained.encoder import Encoder

transformers = pytest.importorskip("transformers")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def minilm():
    try:
        return Encoder.fetch(MINILM, 512)
    except HubUnreachableError:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"{MINILM} cannot be fetched")


def test_a_real_encoder_is_read_as_its_makers_intend(minilm):
    assert (minilm.spec.pooling, minilm.spec.prefix, minilm.spec.max_length) == ("mean", "", 256)
    texts = [
        "A short one.",
        "Where is my card? I ordered it two weeks ago and it has not come.",
        "A short one.",
    ]
    inputs = transformers.AutoTokenizer.from_pretrained(MINILM)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(MINILM)(**inputs).last_hidden_state
    mask = inputs["attention_mask"][:, :, None]
    vectors = minilm.embed(texts)[:, 0]
    expected = torch.nn.functional.normalize((states * mask).sum(1)).numpy()
    assert (np.sum(vectors * expected, axis=1) > 0.995).all()
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)  # its Normalize module


def test_pooling_prefix_and_limit_come_from_the_models_files(tmp_path):
    folder = shutil.copytree(tiny_encoder(), tmp_path / "encoder")
    (folder / "1_Pooling").mkdir()
    for name, settings in {
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        "sentence_bert_config.json": {"max_seq_length": 9},
        "config_sentence_transformers.json": {"prompts": {"query": "filler1 ", "Classification": "filler2 "}},
    }.items():
        (folder / name).write_text(json.dumps(settings))
    encoder = Encoder.fetch(str(folder), 256)
    texts = ["cue0x0 " + "filler5 " * 5000 + "cue1x1"]
    ids = encoder.tokenise(texts)
    spelled = " ".join(map(encoder.tokenizer.id_to_token, ids[0]))
    assert spelled == "[CLS] filler2 cue0x0 filler5 filler5 filler5 filler5 cue1x1 [SEP]"
    first = transformers.AutoModel.from_pretrained(folder)(
        torch.from_numpy(ids.ids[None]).long()
    ).last_hidden_state[:, 0]
    np.testing.assert_allclose(encoder.embed(texts)[:, 0], first.detach(), atol=0.03)


def task_of(texts):
    dataset = as_dataset(texts, np.arange(len(texts)) % 2)
    division = split_rows(dataset, Plan(preset="best"))
    return Task(division.corpus, dataset.labels, division.folds)


@pytest.mark.parametrize(
    ("text", "rows", "encoder"),
    [
        ("what is the fee for a card", 100, costs.MPNET),
        ("what is the fee for a card", 100_000, costs.MINILM),
        ("was ist die Gebühr für eine Karte in der Stadt", 100, costs.MULTILINGUAL),
        ("这张卡的费用是多少", 100, costs.MULTILINGUAL),
    ],
)
def test_the_encoder_follows_the_language_and_the_cost(text, rows, encoder):
    with limit_threads(2):
        settings = Plan(preset="best").settings("finetune", task_of([f"{text} {row}" for row in range(rows)]))
    assert settings.encoder == encoder


def test_best_says_what_the_budget_made_it_skip(tmp_path):
    texts, labels = topics(2000)
    data = write_csv(tmp_path / "a.csv", [f"{text} is the one that you want " * 20 for text in texts], labels)
    shown = textjury(
        "train",
        data,
        "--models",
        "ngram,finetune",
        "--budget",
        "7s",
        "--device",
        "cpu",
        "-o",
        tmp_path / "run",
    )
    assert "finetune skipped: " in shown.err
    assert list(json.loads((tmp_path / "run" / "results.json").read_text())["models"]) == ["ngram"]


def test_no_encoder_can_name_code_to_run(tmp_path):
    folder = shutil.copytree(tiny_encoder(), tmp_path / "encoder")
    names = {"attn_implementation": "someone/kernel", "auto_map": {"AutoModel": "someone.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | names))
    fetched = Encoder.fetch(str(folder), 16)
    saved = fetched.to_saved()
    saved.meta["config"] |= names
    for model in (each.network.module().model for each in (fetched, Encoder.restore(saved))):
        assert type(model) is transformers.BertModel
        assert (model.config._attn_implementation, model.use_kernels) == ("sdpa", False)
