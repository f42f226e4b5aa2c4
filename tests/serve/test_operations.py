"""Metrics, reloading and warming."""

import os
import shutil
import subprocess
import sys
import threading
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient
from support import topics, write_csv

from textjury import load
from textjury.serve import create_app


def samples(response):
    families = text_string_to_metric_families(response.text)
    return {
        (each.name.removeprefix("textjury_"), *each.labels.values()): each.value
        for family in families
        for each in family.samples
    }


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_metrics_count_requests_and_answers_behind_the_key_and_quote_no_text(served_runs):
    client = TestClient(create_app(served_runs / "numbers", api_key="the-right-key"))
    assert client.get("/metrics").status_code == 401
    client.headers["X-API-Key"] = "the-right-key"
    run = client.post("/predict", json={"texts": ["cue0x0 cue0x1 cue0x2 secret"] * 3 + [""]}).json()["run"]
    client.post("/predict", json={"secret": 1})
    client.get("/secret")
    found = samples(shown := client.get("/metrics"))
    assert "secret" not in shown.text
    wanted = {
        ("requests_total", "/predict", "200"): 1,
        ("requests_total", "/predict", "422"): 1,
        ("request_duration_seconds_count", "/predict"): 2,
        ("queued_requests", "small"): 0,
        ("texts_total",): 4,
        ("predictions_total", "0"): 3,
        ("declined_total", "unsure"): 1,
        ("declined_ratio",): 0.25,
        ("run_info", run): 1,
    }
    assert wanted.items() <= found.items()


def test_a_replaced_run_takes_over_without_a_failed_request_and_a_broken_one_does_not(
    served_runs, live, tmp_path
):
    folder, answers, stop = shutil.copytree(served_runs / "booleans", tmp_path / "run"), [], threading.Event()

    def keep_asking():
        with httpx.Client() as client:
            while not stop.is_set():
                answers.append(
                    client.post(f"{url}/predict", json={"text": "cue1x0 abouta", "probabilities": True})
                )

    def reloads(outcome):
        return samples(httpx.get(f"{url}/metrics"))["reloads_total", outcome]

    with live(create_app(folder, watch=True)) as url:
        clients = [threading.Thread(target=keep_asking) for _ in range(2)]
        for each in clients:
            each.start()
        try:
            until(lambda: answers)
            load(served_runs / "tags").save(folder, overwrite=True)
            until(lambda: reloads("loaded"))
            (folder / "ngram.safetensors").write_bytes(b"cut short")
            until(lambda: reloads("failed"))
            assert httpx.post(f"{url}/predict", json={"text": "abouta"}).json()["prediction"] == ["a"]
        finally:
            stop.set()
            for each in clients:
                each.join()
    assert {each.status_code for each in answers} == {200}
    kinds = {(each.json()["run"], len(each.json()["probabilities"])) for each in answers}
    assert sorted(classes for _, classes in kinds) == [2, 4]
    assert len({run for run, _ in kinds}) == 2


def test_after_warming_nothing_is_compiled(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "textjury", *map(str, arguments)]
        subprocess.run(
            command,
            env=os.environ | {"TEXTJURY_CACHE": str(tmp_path / "cache")},
            check=True,
            capture_output=True,
        )
        return set((tmp_path / "cache").rglob("*"))

    compiled, data = (
        run("warm", "--preset", "fast"),
        write_csv(tmp_path / "rows.csv", *topics(300, classes=5)),
    )
    assert run("train", data, "--preset", "fast", "-o", tmp_path / "run") == compiled
    assert run("predict", tmp_path / "run", data) == compiled
