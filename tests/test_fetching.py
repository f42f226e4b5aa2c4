"""Encoders, language models and data sets from a mock of the hub."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from mock_hub import mock_hub
from support import textjury, tiny_encoder, topics, write_csv

from textjury import InputError, TextClassifier, lm, load
from textjury.data.read import read_dataset
from textjury.errors import HubUnreachableError
from textjury.export import export
from textjury.hub import PINNED, locate
from textjury.kernels import precompile
from textjury.models.pretrained.encoder import Encoder

transformers = pytest.importorskip("transformers")
NAME, TEXTS = "someone/encoder", topics(8)[0]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(tiny_encoder(), tmp_path / "original")


@pytest.fixture
def hub(tmp_path, monkeypatch, folder):
    for unused in ("pytorch_model.bin", "modeling.py", "README.md"):
        (folder / unused).write_text("never fetched")
    with mock_hub(tmp_path, monkeypatch) as state:
        state.commit = state.publish(NAME, folder)
        yield state


def test_only_the_needed_files_are_fetched_from_one_commit_and_nothing_is_sent(hub, folder):
    encoder = Encoder.fetch(NAME)
    np.testing.assert_array_equal(encoder.embed(TEXTS), Encoder.fetch(folder).embed(TEXTS))
    assert sorted(hub.downloaded) == [
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    assert [each.path.endswith("/revision/main") for each in hub.requests if hub.commit not in each.path] == [
        True
    ]
    assert {(each.headers["User-Agent"], each.headers["Authorization"]) for each in hub.requests} == {
        ("textjury", None)
    }

    hub.publish(NAME, folder)  # the branch moves
    hub.requests.clear()
    again = Encoder.fetch(NAME, 16)
    assert (again.commit, hub.requests) == (hub.commit, [])
    assert again.network is encoder.network


def test_download_ignores_an_etag_timeout_that_overflows_the_socket(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**12)
    snapshot = locate(NAME)
    huggingface_hub.close_session()  # so that the metadata request opens a connection
    snapshot.fetch(["config.json"])
    assert hub.downloaded == ["config.json"]


def test_compiling_starts_before_the_weights_download_and_not_for_cached_weights(hub, monkeypatch):
    weights_downloaded = []
    monkeypatch.setattr(precompile, "report_cache_miss", lambda: None)  # it would start the tasks too
    monkeypatch.setattr(
        precompile, "start_tasks", lambda: weights_downloaded.append("model.safetensors" in hub.downloaded)
    )
    Encoder.fetch(NAME)
    Encoder.fetch(NAME)
    assert weights_downloaded == [False]


def test_a_cached_commit_needs_no_request_and_a_cached_branch_works_offline(hub, monkeypatch, folder):
    monkeypatch.setitem(PINNED, "someone/pinned", pin := hub.publish("someone/pinned", folder))
    hub.publish("someone/pinned", folder)
    assert [Encoder.fetch(name).commit for name in (NAME, "someone/pinned")] == [hub.commit, pin]
    hub.restart()
    assert [Encoder.fetch(name).commit for name in (f"{NAME}@{hub.commit}", "someone/pinned")] == [
        hub.commit,
        pin,
    ]
    assert not hub.requests
    hub.fault = 503
    assert Encoder.fetch(NAME).commit == hub.commit


def test_what_another_program_cached_works_offline(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    for file in ("config.json", "model.safetensors", "tokenizer.json"):
        huggingface_hub.hf_hub_download(NAME, file)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert Encoder.fetch(NAME).commit == hub.commit


@pytest.mark.parametrize("model", ["embed", "finetune"])
def test_a_run_records_the_commit_of_a_revision_and_predicts_without_the_hub(hub, folder, model):
    commit = hub.publish(NAME, folder, "v1")
    settings = {"encoder": f"{NAME}@v1"} | ({"epochs": 1} if model == "finetune" else {})
    classifier = TextClassifier(models=[model], config={model: settings}).fit(*topics(40))
    classifier.save("run")
    assert commit in Path("run/results.json").read_text()
    assert sum(commit not in each.path for each in hub.requests) == 1
    export("run", "published", "hub")
    assert huggingface_hub.ModelCard.load("published/README.md").data.base_model == [NAME]
    hub.restart()
    shutil.rmtree("cache")
    np.testing.assert_array_equal(load("run").predict_proba(TEXTS), classifier.predict_proba(TEXTS))
    assert not hub.requests


def test_shards_are_fetched_for_an_encoder_and_a_language_model(hub, folder, tmp_path):
    model, sharded = transformers.BertForMaskedLM.from_pretrained(folder), tmp_path / "sharded"
    model.save_pretrained(sharded, max_shard_size="40kB")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(sharded)
    assert len(list(sharded.glob("*.safetensors"))) > 1
    commit = hub.publish("someone/sharded", sharded, "v1")
    found = Encoder.fetch("someone/sharded@v1").embed(TEXTS)
    np.testing.assert_array_equal(found, Encoder.fetch(folder).embed(TEXTS))
    fetched = lm.load("hf://someone/sharded@v1", "cpu")
    assert fetched.name == f"someone/sharded@{commit}"
    assert fetched.fill("filler1 [MASK]") == lm.load(sharded, "cpu").fill("filler1 [MASK]")


@pytest.mark.parametrize("fetch", [Encoder.fetch, lm.load])
def test_weights_never_come_from_a_pull_request_or_a_conversion(hub, folder, fetch):
    hub.publish("someone/pickled", folder, "refs/pr/1")
    (folder / "model.safetensors").unlink()
    hub.publish("someone/pickled", folder)
    with pytest.raises(InputError, match="no weights in safetensors"):
        fetch("someone/pickled")
    assert hub.downloaded == ["config.json"]
    assert len(hub.requests) == 4  # the commit, its files, and config.json's HEAD and GET


@pytest.mark.parametrize("fetch", [Encoder.fetch, lm.load])
def test_a_mistyped_folder_is_never_looked_up(hub, fetch):
    Path("someone").mkdir()
    for name in (NAME, Path("other/typo"), Path("./runs/typo"), Path("typo"), "runs/typo", "./a/b", "a/b/c"):
        with pytest.raises(InputError, match="There is no folder"):
            fetch(name)
    assert "There is no folder" in textjury("lm", "fill", NAME, "[MASK]", expect=2).err
    assert not hub.requests
    assert Encoder.fetch(f"hf://{NAME}").commit == hub.commit


def test_a_built_in_encoder_that_a_proxy_refuses_comes_from_the_cache(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setitem(PINNED, NAME, hub.commit)
    for file in ("config.json", "model.safetensors", "tokenizer.json"):
        huggingface_hub.hf_hub_download(NAME, file)
    hub.revisions.clear()
    assert Encoder.fetch(NAME).commit == hub.commit


@pytest.mark.parametrize(
    ("name", "message"), [("someone/typo", "no such repo"), (f"{NAME}@v9", "no revision 'v9'")]
)
def test_a_wrong_name_is_the_user_s_to_mend(hub, name, message):
    with pytest.raises(InputError, match=message):
        Encoder.fetch(name)


def test_a_token_is_sent_only_after_a_refusal(hub):
    hub.private.add(NAME)
    assert Encoder.fetch(NAME).commit == hub.commit
    assert [each.headers["Authorization"] for each in hub.requests[:2]] == [None, "Bearer made-up"]


def test_e5_s_prefix_follows_the_repository_and_never_a_path(hub, folder):
    for name, prefix in {"intfloat/multilingual-e5-base": "query: ", "someone/e5-small": ""}.items():
        hub.publish(name, folder)
        assert Encoder.fetch(name).spec.prefix == prefix
    shutil.copytree(folder, "intfloat/e5-base")
    assert Encoder.fetch("intfloat/e5-base").spec.prefix == ""


@pytest.mark.parametrize("fault", [503, 429, 403, "silent", "stalled", "refused", "dns"])
def test_an_unreachable_hub_is_waited_for_once(hub, folder, monkeypatch, fault):
    monkeypatch.setattr("textjury.hub.SHORT_TIMEOUT", 0.3)
    hub.publish("someone/second", folder)
    hub.fault = fault if fault not in ("refused", "dns") else None
    if fault == "refused":
        with socket.create_server(("127.0.0.1", 0)) as closed:
            monkeypatch.setattr(
                huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}"
            )
    if fault == "dns":
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: (_ for _ in ()).throw(socket.gaierror()))
    with pytest.raises(HubUnreachableError, match="Check the name and the connection"):
        Encoder.fetch(NAME)
    with pytest.raises(HubUnreachableError):
        Encoder.fetch("someone/second")
    if fault in ("silent", "stalled"):
        assert not [each for each in hub.requests if "second" in each.path]


def test_a_slow_download_is_announced_and_not_abandoned(hub, folder, monkeypatch, caplog):
    monkeypatch.setattr("textjury.hub.SHORT_TIMEOUT", 0.8)
    config = transformers.AutoConfig.from_pretrained(folder, vocab_size=8_000)
    transformers.BertModel(config).save_pretrained(folder)
    hub.publish(NAME, folder)
    hub.fault, shares = "slow", []  # ten pauses of 0.1 s
    for _ in range(2):
        Encoder.fetch(NAME, progress=lambda done, detail: shares.append(done))
    assert caplog.text.count(f"Fetching {NAME} (2 MB)") == 1
    assert shares == sorted(shares)
    assert any(0.2 < share < 0.9 for share in shares)


def test_training_goes_on_and_the_process_ends_while_the_hub_is_silent(hub, tmp_path):
    hub.fault = "silent"  # until the test is over, so a process that waited would never end
    write_csv(tmp_path / "a.csv", *topics(60))
    script = "import textjury.hub, textjury.cli; textjury.hub.SHORT_TIMEOUT = 0.3; textjury.cli.main()"
    command = "train", "a.csv", "--models", "ngram,embed", "-o", "run"
    settings = {"HF_ENDPOINT": hub.endpoint, "HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": "0"}
    settings |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "100000")
    subprocess.run(
        [sys.executable, "-c", script, *command], env=os.environ | settings, check=True, timeout=200
    )
    results = json.loads(Path("run/results.json").read_text())
    assert list(results["models"]) == ["ngram"]
    assert "could not be fetched" in results["left_out"]["embed"]


def test_a_data_set_is_read_at_one_recorded_commit(hub, folder, monkeypatch):
    datasets = pytest.importorskip("datasets")
    texts, labels = topics(20)
    asked, commit = [], hub.publish("someone/moods", folder, "v1")

    def load_dataset(name, subset, revision):
        asked.append((name, subset, revision, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS))
        return {"train": datasets.Dataset.from_dict({"text": texts, "label": labels})}

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert (
        read_dataset("hf://someone/moods@v1:small/train").source == f"hf://someone/moods@{commit}:small/train"
    )
    assert asked == [("someone/moods", "small", commit, False)]
    with pytest.raises(InputError, match="no revision 'v9'"):
        read_dataset("hf://someone/moods@v9")
