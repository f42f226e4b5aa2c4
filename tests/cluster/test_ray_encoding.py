"""Encoders embed on several workers, and give what a local run gives even if one of those is killed."""

import csv
import io
import json
import operator
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import model_files, textjury, tiny_encoder, topics, write_csv

from textjury import TextClassifier
from textjury.cluster.workers import Workers

TEXTS = [f"{text} filler{row % 40}" for row, text in enumerate(topics(1500, classes=3, seed=1)[0])]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoding") / "run"
    TextClassifier(models=["ngram", "embed", "blend"], encoder=tiny_encoder()).fit(*topics(90, 3)).save(
        folder
    )
    return folder


@pytest.fixture
def watch(ray, tmp_path, monkeypatch):
    """Has each chunk of texts leave its worker's process id and its size, and kills `deaths` workers."""
    monkeypatch.chdir(tmp_path)
    (log := tmp_path / "chunks").mkdir()
    results = Workers.results

    def watch(deaths):
        def watched(ids, layers, weights, embed):  # a nested function travels as code
            vectors = embed(ids, layers, weights)
            for death in range(deaths):
                try:
                    (log / f"death{death}").mkdir()
                except FileExistsError:
                    continue
                os.kill(os.getpid(), signal.SIGKILL)
            (log / f"{os.getpid()}.{time.monotonic_ns()}.{len(ids)}").touch()
            give_up = time.monotonic() + 60
            while (
                len({each.name.split(".")[0] for each in log.glob("*.*")}) < 2 and time.monotonic() < give_up
            ):
                time.sleep(0.01)  # or the first worker would finish these tiny chunks before another starts
            return vectors

        def spy(workers, function, calls):
            if getattr(function, "func", None) is None:  # a whole model's task
                return results(workers, function, calls)
            return results(workers, operator.call, ((watched, *each, function) for each in calls))

        monkeypatch.setattr(Workers, "results", spy)

        def seen():
            chunks = [each.name.split(".") for each in log.glob("*.*")]
            return len({pid for pid, _, _ in chunks}), sum(int(texts) for _, _, texts in chunks)

        return seen

    return watch


def test_a_pool_is_embedded_once_by_several_workers_though_one_is_killed(cluster, watch):
    write_csv(Path("data.csv"), *topics(90, classes=3, noise=0.1))
    Path("pool.txt").write_text("\n".join(TEXTS))
    options = "data.csv", "--unlabelled", "pool.txt", "--models", "embed,student", "--seeds", 2
    options += "--encoder", tiny_encoder(), "--threads", 1
    textjury("train", *options, "-o", "local")
    seen = watch(deaths=1)
    textjury("train", *options, "-o", "spread", "--ray", cluster.address)
    assert model_files(Path("spread")) == model_files(Path("local"))
    local, spread = (
        json.loads(Path(run, "results.json").read_text())["models"] for run in ("local", "spread")
    )
    assert [each["test"] for each in spread.values()] == [each["test"] for each in local.values()]
    workers, texts = seen()
    assert (Path("chunks/death0").exists(), workers > 1) == (True, True)
    assert 0.8 * len(TEXTS) < texts <= len(TEXTS)  # less near-duplicates and a short last chunk


def test_one_file_is_shared_by_several_workers_though_one_is_killed(cluster, watch, run, monkeypatch):
    monkeypatch.setattr("textjury.run.run._BATCH_CELLS", 3 * 400)
    texts = [*TEXTS[:700], "", "cue1x1 " * 5000, *TEXTS[700:]]
    write_csv(Path("in.csv"), texts, range(len(texts)))
    options = run, "in.csv", "--model", "blend", "--probabilities"
    local = textjury("predict", *options).out
    seen = watch(deaths=1)
    textjury("predict", *options, "-o", "out.csv", "--ray", cluster.address)
    assert (spread := Path("out.csv").read_bytes().decode()) == local
    assert [int(row["label"]) for row in csv.DictReader(io.StringIO(spread))] == list(range(len(texts)))
    workers, embedded = seen()
    assert (Path("chunks/death0").exists(), workers > 1, embedded > len(texts) * 0.99) == (True, True, True)


def test_a_large_file_is_shared_out_and_small_ones_go_whole(cluster, watch, run):
    Path("in").mkdir()
    for name, rows in {"large": 1500, "small": 100, "smaller": 80}.items():
        write_csv(Path(f"in/{name}.csv"), TEXTS[:rows], range(rows))
    options = run, "in", "--model", "embed", "--format", "parquet"
    textjury("predict", *options, "-o", "local")
    seen = watch(deaths=0)
    textjury("predict", *options, "-o", "spread", "--ray", cluster.address)
    local, spread = (
        {each.name: each.read_bytes() for each in Path(out).iterdir()} for out in ("local", "spread")
    )
    assert (len(spread), spread) == (3, local)
    assert seen()[1] == len(set(TEXTS))


def test_standard_input_gives_nothing_but_its_rows_on_standard_output(cluster, run):
    lines = "\n".join(TEXTS).encode()
    command = [sys.executable, "-m", "textjury", "predict", run, "--model", "embed", "--ray", cluster.address]
    spread = subprocess.run(command, input=lines, capture_output=True, timeout=120, check=True)
    (file := run.with_name("lines.txt")).write_bytes(lines)
    assert spread.stdout.decode() == textjury("predict", run, file, "--model", "embed").out


def test_workers_that_keep_dying_leave_an_error_and_no_output(cluster, watch, run, monkeypatch):
    monkeypatch.setattr("textjury.cluster.workers._RETRIES", 0)
    write_csv(Path("in.csv"), TEXTS, range(len(TEXTS)))
    watch(deaths=1)
    done = textjury(
        "predict", run, "in.csv", "--model", "embed", "-o", "out.csv", "--ray", cluster.address, expect=2
    )
    assert "kept dying" in done.err
    assert sorted(each.name for each in Path().iterdir()) == ["chunks", "in.csv"]
