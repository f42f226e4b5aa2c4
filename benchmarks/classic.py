"""The classic IMDB recipe: a warm epoch and prediction beside PyTorch and Keras, then the whole command."""

import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from harness import (
    TUNED_ALLOCATOR,
    command,
    data_file,
    fastest,
    figure,
    heading,
    in_process,
    ratio,
    read_rows,
)

TRAIN_ROWS, BATCH, LENGTH, WIDTH, WORDS = 21_250, 128, 200, 32, 10_000
KERAS_PYTHON = Path(__file__).parents[1] / ".venv" / "keras" / "bin" / "python"


@functools.cache
def reviews():
    """Shuffled training ids, their labels, and test ids."""
    from textjury.text import Vocabulary, tokenise

    texts, labels = read_rows("imdb", "train")
    train, test = tokenise(texts), tokenise(read_rows("imdb", "test")[0])
    order = np.random.default_rng(0).permutation(len(texts))
    vocabulary = Vocabulary.fit(train, order[:TRAIN_ROWS], WORDS, punctuation=False)
    ids = [vocabulary.encode(corpus).truncate(LENGTH) for corpus in (train, test)]
    return ids[0].take(order), (np.array(labels) == labels[-1])[order].astype(np.int32), ids[1]


def ours(cell):
    from threadpoolctl import threadpool_limits

    from textjury.data.dataset import Labels
    from textjury.data.splits import Fold
    from textjury.models.base import Task
    from textjury.models.ensemble import FoldData
    from textjury.models.recurrent.network import Network, RecurrentSettings
    from textjury.models.recurrent.training import fit_on_kernels

    train, labels, test = reviews()
    settings, random = RecurrentSettings(cell=cell, epochs=4, patience=4), np.random.default_rng(0)
    fold = Fold(np.arange(TRAIN_ROWS), np.arange(TRAIN_ROWS, len(train)))
    embedding = random.uniform(-0.05, 0.05, (WORDS, WIDTH)).astype(np.float32)
    task = Task(None, Labels(np.arange(2), labels), [fold])
    with threadpool_limits(1, user_api="blas"):  # as in a trial
        weights, _, _, history = fit_on_kernels(FoldData(task, fold, settings, train, embedding, random))
    loaded = Network(settings, weights)
    return min(history.epoch_seconds[1:]), fastest(lambda: loaded.logits(test))


def pytorch(cell):
    """Padded input, because only the unpacked LSTM uses oneDNN, and fused Adam."""
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits, dropout

    train, labels, test = reviews()
    train, test = (torch.from_numpy(ids.pad(LENGTH)).long() for ids in (train, test))
    labels = torch.from_numpy(labels).float()
    words, head = torch.nn.Embedding(WORDS, WIDTH), torch.nn.Linear(WIDTH, 1)
    torch.nn.init.uniform_(words.weight, -0.05, 0.05)
    layer = getattr(torch.nn, cell.upper())(WIDTH, WIDTH)
    parameters = [*words.parameters(), *layer.parameters(), *head.parameters()]
    optimiser = torch.optim.Adam(parameters, fused=True)
    torch.set_flush_denormal(True)

    def logits(ids, training):
        x = words(ids.T)
        if training:
            x = x * dropout(torch.ones(len(ids), WIDTH), 0.2)
        state = layer(x)[1]
        return head((state[0] if cell == "lstm" else state)[0])[:, 0]

    def epoch():
        for rows in torch.randperm(TRAIN_ROWS).split(BATCH):
            optimiser.zero_grad()
            binary_cross_entropy_with_logits(logits(train[rows], True), labels[rows]).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimiser.step()

    @torch.inference_mode()
    def predict(batch):
        return [logits(ids, False) for ids in test.split(batch)]

    return fastest(epoch), min(fastest(functools.partial(predict, size), 2) for size in (128, 256, 1024))


def keras(cell, backend):
    train, labels, test = reviews()
    with tempfile.TemporaryDirectory() as scratch:
        ids = Path(scratch, "ids.npz")
        np.savez(ids, train=train.pad(LENGTH)[:TRAIN_ROWS], labels=labels[:TRAIN_ROWS], test=test.pad(LENGTH))
        line = [KERAS_PYTHON, Path(__file__).with_name("classic_keras.py"), ids, cell]
        env = os.environ | TUNED_ALLOCATOR | {"KERAS_BACKEND": backend}
        done = subprocess.run(line, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def speed():
    from textjury.kernels.simd import REGISTERS

    heading("Classic recipe on IMDB, beside tuned peers")
    backends = {"tensorflow": "TensorFlow", "jax": "JAX"} if KERAS_PYTHON.exists() else {}
    for cell, targets in (("gru", (10, 6)), ("lstm", (3 if REGISTERS == 32 else 4, 2.5))):  # 32 is AVX-512
        mine = in_process(ours, cell)
        show(f"{cell}, PyTorch", mine, in_process(pytorch, cell, env=TUNED_ALLOCATOR), targets)
        for backend, name in backends.items():
            show(f"{cell}, Keras on {name}", mine, keras(cell, backend), (2, 2))
    if not backends:
        print("Keras is left out: install benchmarks/keras-requirements.txt in .venv/keras.")


def show(contest, *times_and_targets):
    for what, *figures in zip(("warm epoch", "predict 25,000"), *times_and_targets, strict=True):
        ratio(f"{contest}: {what}", *figures)


def whole_command():
    heading("textjury train --preset classic")
    with tempfile.TemporaryDirectory() as scratch:
        run, cache = Path(scratch, "run"), {"TEXTJURY_CACHE": scratch}
        demo = ("train", "demo", "--preset", "classic", "-o", run, "--overwrite")
        first, second = (command(*demo, env=cache)[0] for _ in range(2))
        figure("compiling, on the first run only", first - second, "s", at_most=15)
        train, test = (data_file("imdb", f"{part}.csv.gz") for part in ("train", "test"))
        seconds, peak = command(
            "train", train, "--test", test, "--preset", "classic", "-o", run, "--overwrite", env=cache
        )
        models = json.loads((run / "results.json").read_text())["models"]
    figure("IMDB, files to saved run", seconds, "s")
    figure("peak memory", peak, "GB", at_most=1.5)
    figure("lasso accuracy", models["lasso"]["test"]["accuracy"], "", 0.8795, 0.8895)
    figure("lasso AUC", models["lasso"]["test"]["auc"], "", 0.9474, 0.9534)
    for name, parameters, auc in (("gru", 326_369, 0.915), ("lstm", 328_353, 0.925)):
        figure(f"{name} parameters", models[name]["parameters"], "", parameters, parameters)
        figure(f"{name} accuracy", models[name]["test"]["accuracy"])
        figure(f"{name} AUC", models[name]["test"]["auc"], at_least=auc)
    figure("textjury --help", fastest(lambda: command("--help")), "s", at_most=0.3)


def main():
    speed()
    whole_command()


if __name__ == "__main__":
    main()
