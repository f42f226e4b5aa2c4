import json
import re
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from mock_hub import mock_hub
from support import tagged, textjury, tiny_encoder, topics, write_csv

from textjury import InputError, TextClassifier, load
from textjury.export import export
from textjury.models.pretrained.network import Network

SAVED = Path(__file__).parents[1] / "saved" / "format1"
TEXTS = [*topics(20, 3, seed=5)[0], *tagged(10, seed=5)[0], "", "ＣＵＥ0x1\0fil\u00adler3’s"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub with one repository, someone/topics."""
    with mock_hub(tmp_path, monkeypatch) as state:
        export(SAVED / "classes", "published", "hub", "blend", keep_rare_words=True)
        state.publish("someone/topics", tmp_path / "published")
        state.publish("someone/topics", SAVED / "classes", "v1")
        yield state


def test_a_hub_name_loads_and_only_what_is_needed_is_fetched(hub, monkeypatch):
    expected = load(SAVED / "classes", "blend").predict_proba(TEXTS)
    np.testing.assert_array_equal(load("hf://someone/topics").predict_proba(TEXTS), expected)
    assert set(hub.downloaded) == {
        "run.json",
        "results.json",
        *(f"{n}.safetensors" for n in ("lasso", "gru", "bigru")),
    }

    hub.downloaded.clear()
    load("hf://someone/topics@v1", "ngram").save("copy")
    assert set(hub.downloaded) == {"run.json", "results.json", "ngram.safetensors"}
    assert load("copy").predict(TEXTS).tolist() == load(SAVED / "classes", "ngram").predict(TEXTS).tolist()

    hub.downloaded.clear()
    hub.restart()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(load("hf://someone/topics").predict_proba(TEXTS), expected)
    assert not hub.downloaded


def test_the_commands_take_a_hub_name(hub):
    data, address = write_csv(Path("new.csv"), *topics(30, 3)), "hf://someone/topics"
    for command, *rest in (["predict", data], ["evaluate", data, "--device", "cpu"], ["explain", "cue1x0"]):
        assert textjury(command, address, *rest).out == textjury(command, "published", *rest).out
    for other in (["--against", address], ["--against-model", "blend"]):
        assert "of hf://someone/topics" in textjury("evaluate", address, data, *other, "--json").out
    assert "no device" in textjury("explain", address, "a", "--device", "tpu", expect=2).err


def test_a_run_on_the_hub_needs_a_string_with_the_scheme(hub):
    for mistyped in (
        "someone/topics",
        Path("hf://someone/topics"),
        "runs/topics",
        "./someone/topics",
        Path("someone/topics"),
        "published/x",
        "topics",
        "a/b/c",
    ):
        with pytest.raises(InputError, match="not a textjury run"):
            load(mistyped)
    textjury("explain", "someone/topics", "a", expect=2)
    assert not hub.requests


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://someone/other", "no such repository"),
        ("hf://someone/topics@v9", "no revision 'v9'"),
        ("hf://someone/topics@v1", "has no run.json"),
        ("hf://someone/../topics", "not the address of a model"),
    ],
)
def test_a_wrong_address_gets_a_clear_error(hub, tmp_path, address, message):
    hub.publish("someone/topics", tmp_path / "empty", "v1")
    with pytest.raises(InputError, match=message):
        load(address)


def test_a_published_folder_has_no_text_or_path_and_its_labels_stay_text(tmp_path):
    names = ["<script>a | b</script>", "`[x](http://a.example)` \\| *y*", "---\nlicense: mit", "notes"]
    texts, labels = topics(200, 4)
    labels = [names[int(label[-1])] for label in labels]
    private = tmp_path / "PRIVATE"
    private.mkdir()
    train = write_csv(private / "a.csv", [*texts, *["PRIVATE words"] * 2], [*labels, *names[:2]])
    test = write_csv(private / "b.csv", [*texts[:40], "x"], [*labels[:40], "PRIVATE label"])
    encoder = shutil.copytree(tiny_encoder(), private / "encoder")
    (private / "c.toml").write_text(f"[embed]\nencoder = '{encoder}'")
    options = "--models", "ngram,embed", "--config", private / "c.toml", "--label-separator", ""
    textjury("train", train, "--test", test, *options, "-o", private / "run")
    assert (private / "run" / "results.json").read_text().count("PRIVATE") >= 6

    for name in ("embed", "ngram"):
        export(private / "run", tmp_path / name, "hub", name, keep_rare_words=True)
        assert not [path.name for path in (tmp_path / name).iterdir() if b"PRIVATE" in path.read_bytes()]
        assert (
            load(tmp_path / name).predict(TEXTS).tolist()
            == load(private / "run", name).predict(TEXTS).tolist()
        )
    load(tmp_path / "ngram").save(tmp_path / "again")  # what is left of the results still makes a report

    card = huggingface_hub.ModelCard.load(tmp_path / "ngram" / "README.md")
    scores = load(private / "run").results_["models"]["ngram"]
    assert card.data.license is None
    assert card.data.eval_results[0].metric_value == pytest.approx(scores["test"]["accuracy"], abs=1e-4)
    assert "{:.1%} to {:.1%}".format(*scores["interval"]) in card.text
    assert "vocabulary comes from the training text" in card.text
    page = MarkdownIt().enable("table").render(card.text)
    assert not re.search("<script|<a |<em>|<hr", page)
    assert "<td><code>&lt;script&gt;a | b&lt;/script&gt;</code></td>" in page


def encoder_of(kind, folder):
    """Random weights throughout, so that no scale or bias can be lost unnoticed."""
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_encoder())
    size = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 40,
    }
    size |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 16}
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **size)
    )
    for weights in model.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    return str(folder)


def tuned(kind, data, folder, **settings):
    settings |= {"encoder": encoder_of(kind, folder), "epochs": 2, "learning_rate": 0.003}
    classifier = TextClassifier(models=["finetune"], config={"finetune": settings}, device="cpu")
    return classifier.fit(data[0][:60], data[1][:60], valid=(data[0][60:120], data[1][60:120]))


@pytest.mark.parametrize(
    ("kind", "data", "settings"),
    [
        ("bert", topics(), {"prefix": "filler1 filler2 "}),
        ("bert", tagged(), {"pooling": "cls"}),
        ("mpnet", topics(classes=3), {}),
        ("distilbert", topics(classes=3), {}),
        ("xlm-roberta", tagged(), {}),
    ],
)
def test_finetune_gives_the_same_probabilities_in_a_stock_pipeline(
    kind, data, settings, tmp_path, monkeypatch
):
    classifier, folder = tuned(kind, data, tmp_path / "encoder", **settings), tmp_path / "published"
    assert export(classifier, folder, "hub").checked.where == "transformers.pipeline"
    assert "auto_map" not in json.loads((folder / "config.json").read_text())
    pipeline = pytest.importorskip("transformers").pipeline("text-classification", str(folder), device="cpu")
    quantised = load(folder).predict_proba(TEXTS)
    monkeypatch.setattr(
        Network, "on", lambda network, device: network.module()
    )  # the same weights in float32
    expected = load(folder).predict_proba(TEXTS)
    np.testing.assert_allclose(quantised, expected, atol=0.02)
    assert np.ptp(expected, axis=0).max() > 0.01
    for batch_size in (1, 8):
        rows = [
            {e["label"]: e["score"] for e in row}
            for row in pipeline(TEXTS, top_k=None, batch_size=batch_size)
        ]
        found = [[row[label] for label in classifier.classes_] for row in rows]
        np.testing.assert_allclose(found, expected, atol=2e-5)
    assert pipeline("filler1 " * 500, truncation=True)[0]["label"] in classifier.classes_


def test_an_earlier_release_s_finetune_opens_in_the_pipeline_too(tmp_path):
    pytest.importorskip("transformers")
    assert export(SAVED / "pretrained", tmp_path, "hub", "finetune").checked.difference < 0.02


def test_pooling_that_no_stock_class_has_is_said_and_not_shipped(tmp_path):
    done = export(tuned("bert", topics(), tmp_path / "encoder", pooling="max"), tmp_path / "published", "hub")
    assert "not in transformers.pipeline: no stock class can take the max pooling" in done.notes[-1]
    assert "config.json" not in done.files
    assert "import pipeline" not in (tmp_path / "published" / "README.md").read_text("utf-8")


def test_an_export_never_replaces_the_run_that_it_reads(tmp_path):
    export(TextClassifier("fast").fit(*topics()), tmp_path / "hub", format="hub")
    done = textjury("export", tmp_path / "hub", "-o", tmp_path / "hub", "--overwrite", expect=2)
    assert "the run itself" in done.err
    assert load(tmp_path / "hub").predict(["cue1x0"]).tolist() == ["class1"]


def test_the_card_says_how_the_model_was_chosen_and_scored(tmp_path):
    classifier = TextClassifier(models=["lasso", "ngram"]).fit(*topics(100, noise=0.2))
    winner = classifier.results_["winner"]
    other = ({"lasso", "ngram"} - {winner}).pop()
    export(classifier.tune(other), tmp_path, "hub")
    card = (tmp_path / "README.md").read_text("utf-8")
    assert card.count(f"`{other}` (this one)") == card.count(f"`{winner}` won in training") == 1
    assert "| Test texts | None held out" in card
    assert "| Out-of-fold |" in card
