import json
import pickle
import signal
import threading
import time
from operator import attrgetter

import numpy as np
import pytest
from msgspec.structs import replace
from support import FILLER, QUICK, model_files, textjury, topics, write_csv

from textjury.cluster.workers import Workers
from textjury.data.dataset import Labels
from textjury.data.memory import as_dataset
from textjury.errors import InputError
from textjury.experiment.plan import Plan
from textjury.experiment.trial import executor_for, run_trial
from textjury.models.base import Task
from textjury.serialisation import to_bytes
from textjury.text import tokenise

ENDLESS = {"epochs": 10**6, "patience": 10**6}


@pytest.fixture
def train(tmp_path):
    data = write_csv(tmp_path / "data.csv", *topics(150, classes=3, noise=0.1))

    def train(run, *options, gru=QUICK, expect=0):
        config = tmp_path / "config.toml"
        config.write_text("[gru]\n" + "".join(f"{name} = {value}\n" for name, value in gru.items()))
        options = "--threads", 1, "--config", config, *options
        return textjury("train", data, "-o", tmp_path / run, *options, expect=expect)

    return train


def results(run):
    return json.loads((run / "results.json").read_text())


def untimed(value):
    if not isinstance(value, dict):
        return value
    return {key: untimed(each) for key, each in value.items() if "second" not in key and key != "verdict"}


def models(trial):
    return {name: to_bytes(saved) for name, saved in trial.run.saved.items()}


def write_vectors(path, words):
    values = np.random.default_rng(0).normal(size=(len(words), 8)).round(3)
    path.write_text(
        "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, values, strict=True))
    )


def test_candidates_folds_and_seeds_give_the_models_of_a_local_run(
    cluster, ray, train, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # the workers are elsewhere, so only this process can find the vectors
    write_vectors(tmp_path / "vectors.txt", FILLER)
    options = "--seeds", 2, "--vectors", "vectors.txt"
    train("local", *options)
    train("spread", *options, "--ray", cluster.address)
    assert model_files(tmp_path / "spread") == model_files(tmp_path / "local")
    found = results(tmp_path / "spread")
    assert untimed(found) == untimed(results(tmp_path / "local"))
    assert list(found["models"]) == ["ngram", "gru", "blend"]
    assert (found["models"]["gru"]["members"], len(found["models"]["gru"]["seeds"]["test"]["scores"])) == (
        5,
        2,
    )
    assert not any(cluster.address.encode() in file.read_bytes() for file in (tmp_path / "spread").iterdir())
    assert ray.is_initialized()


def test_the_corpus_is_sent_once_and_without_test_rows(cluster, ray, monkeypatch):
    texts, labels = topics(100)
    texts = [f"{text} row{row}end" for row, text in enumerate(texts)]
    sent, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda value: sent.append(value) or put(value))
    plan = Plan(models=["ngram", "gru"], config={"gru": QUICK}, seeds=2, threads=1, ray=cluster.address)
    trial = run_trial(as_dataset(texts, labels), plan)

    def copies(rows):
        return {sum(text.split()[-1].encode() in each for each in sent) for text in rows.texts.to_pylist()}

    assert (copies(trial.split.development), copies(trial.split.test)) == ({1}, {0})


def test_train_seconds_are_those_of_the_folds_added_up(cluster, ray, monkeypatch):
    finished, result = [], Workers.result

    def noted(workers, reference):
        finished.append(pickle.loads(ray.get(reference)))
        return result(workers, reference)

    monkeypatch.setattr(Workers, "result", noted)
    plan = Plan(models=["gru"], config={"gru": QUICK}, threads=1, ray=cluster.address)
    trial = run_trial(as_dataset(*topics(100)), plan)
    in_tasks = sum(seconds for _, seconds in finished)
    assert len(finished) == 5
    assert trial.conclude().results.to_dict()["models"]["gru"]["train_seconds"] == pytest.approx(
        in_tasks, rel=0.05
    )


def test_a_task_may_write_to_its_arrays_so_no_kernel_compiles_again(cluster, ray):
    task = Task(tokenise(["some words"]), Labels(np.arange(2), np.zeros(1, np.int32)), [])
    with executor_for(Plan(ray=cluster.address, threads=1, device="cpu")) as workers:
        assert workers.ask("ngram", task, attrgetter("labels.targets.flags.writeable")) is True


def test_a_model_that_fails_on_a_worker_is_left_out_as_it_is_locally(cluster, ray):
    rows = as_dataset(*topics(100))
    plan = Plan(models=["ngram", "gru"], config={"gru": QUICK | {"learning_rate": 1e38}}, threads=1)
    local, spread = (run_trial(rows, each) for each in (plan, replace(plan, ray=cluster.address)))
    assert spread.line_up.left_out == local.line_up.left_out
    assert spread.line_up.left_out["gru"].startswith("failed: its loss")


def test_a_mistake_found_by_one_model_stops_the_trial(cluster, ray, tmp_path):
    write_vectors(tmp_path / "vectors.txt", ["foreign", "words"])
    plan = Plan(vectors=str(tmp_path / "vectors.txt"), seeds=2, threads=1, ray=cluster.address)
    with pytest.raises(InputError, match="none of the training text's words"):
        run_trial(as_dataset(*topics(100)), plan)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threads", 3], "has 3 CPUs. Add one, or lower --threads."),
        (["--device", "cuda"], "1 CPU and a GPU"),
    ],
)
def test_a_request_that_no_node_can_meet_is_refused(options, message, cluster, ray, train):
    assert message in train("run", "--ray", cluster.address, *options, expect=2).err


def test_another_version_on_the_workers_is_refused(cluster, ray, train, monkeypatch):
    monkeypatch.setattr("textjury.cluster.__version__", "0.0.0")
    assert "this is textjury 0.0.0" in train("run", "--ray", cluster.address, expect=2).err


def test_a_local_run_resumes_on_a_cluster(cluster, ray, train, tmp_path, monkeypatch):
    def interrupt(task, settings):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("textjury.models.recurrent.model.Recurrent.fit", interrupt)
        train("run", expect=130)
    before = results(tmp_path / "run")["models"]["ngram"]["train_seconds"]
    train("run", "--resume", "--ray", cluster.address)
    after = results(tmp_path / "run")["models"]
    assert (list(after), after["ngram"]["train_seconds"]) == (["ngram", "gru", "blend"], before)


def test_a_budget_stops_training_whatever_this_machines_clock_reads(cluster, ray, monkeypatch):
    clock = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 10**6)
    plan = Plan(models=["gru"], config={"gru": ENDLESS}, budget=2, threads=1, ray=cluster.address)
    assert (
        run_trial(as_dataset(*topics(100)), plan).conclude().results.to_dict()["models"]["gru"]["stopped_by"]
        == "time"
    )


def test_spare_budget_goes_to_search(cluster, ray, monkeypatch):
    monkeypatch.setattr("textjury.experiment.search._MAX_TRIALS", 2)
    plan = Plan(models=["ngram", "gru"], config={"gru": QUICK}, budget=600, threads=1, ray=cluster.address)
    found = run_trial(as_dataset(*topics(100)), plan).conclude().results.to_dict()["models"]
    assert [model["searches"] for model in found.values()] == [2, 2]  # each had a worker to itself


def test_killing_a_worker_in_mid_training_changes_no_model(cluster, kill_worker):
    rows, valid = as_dataset(*topics(600, noise=0.1)), as_dataset(*topics(60, seed=1))
    plan = Plan(models=["gru"], config={"gru": QUICK | {"epochs": 600, "patience": 600}}, threads=1)
    killed = False

    def progress(name, done, detail):
        nonlocal killed
        if detail.startswith("epoch") and not killed:
            killed = kill_worker(lambda process: "".join(process.cmdline()).startswith("ray::_call"))

    spread = run_trial(rows, replace(plan, ray=cluster.address), valid, progress=progress)
    assert killed
    assert models(spread) == models(run_trial(rows, plan, valid))


def test_ctrl_c_cancels_the_tasks_and_keeps_finished_models(cluster, ray, train, tmp_path):
    pytest.importorskip("polars")  # it changes how the signal is delivered

    def interrupt():
        while not (tmp_path / "run.unfinished" / "ngram-0.safetensors").exists():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    valid = write_csv(tmp_path / "valid.csv", *topics(30, classes=3, seed=1))
    done = train("run", "--valid", valid, "--ray", cluster.address, gru=ENDLESS, expect=130)
    assert "--resume" in done.err
    found = results(tmp_path / "run")
    assert (list(found["models"]), found["left_out"]) == (["ngram"], {"gru": "interrupted"})
    assert ray.get(ray.remote(num_cpus=2)(lambda: "free").remote(), timeout=60) == "free"
