"""Whole commands on a CUDA GPU beside two CPU threads, and what `--device auto` makes of the choice.

An argument names another encoder, or a folder that holds one.
"""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import command, data_file, read_rows

ENCODER = sys.argv[1] if sys.argv[1:] else "sentence-transformers/all-MiniLM-L6-v2"
DEVICES = ("cpu", "cuda", "auto")


def compare(what, arguments):
    """`arguments(device)` is a command. Its time includes importing torch, where it does."""
    seconds = [command(*arguments(device), "--threads", 2, "--device", device)[0] for device in DEVICES]
    print(f"{what:<46}" + "".join(f"{each:>8.1f}" for each in seconds), flush=True)


def long_texts(path, rows):
    """About 150 words a row: three TREC questions of the row's class, and twelve of any."""
    random, (texts, labels) = np.random.default_rng(0), map(np.array, read_rows("trec", "train"))
    by_label = {label: texts[labels == label] for label in set(labels)}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for label in random.choice(labels, rows):
            writer.writerow(
                [" ".join([*random.choice(by_label[label], 3), *random.choice(texts, 12)]), label]
            )
    return path


def probabilities(path):
    with path.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return np.array([[float(row[name]) for name in row if name.startswith("probability_")] for row in rows])


def main(folder):
    trec, few = data_file("trec", "train.csv.gz"), data_file("few", "trec", "train.csv.gz")
    test, long = data_file("trec", "test.csv.gz"), long_texts(folder / "long.csv", 20_000)
    pool = "--unlabelled", few.with_name("unlabelled.csv.gz")

    def train(what, model, *data):
        options = "--models", model, "--overwrite", *("--encoder", ENCODER) * (model in ("embed", "finetune"))
        compare(
            f"train {model}, {what}", lambda on: ["train", *data, *options, "-o", folder / f"{model}-{on}"]
        )

    def predict(what, model, file):
        options = folder / f"{model}-cuda", file, "--probabilities", "--overwrite"
        compare(f"predict {model}, {what}", lambda on: ["predict", *options, "-o", folder / f"{on}.csv"])
        gap = np.abs(probabilities(folder / "cpu.csv") - probabilities(folder / "cuda.csv")).max()
        print(f"    the largest difference of a probability: {gap:.4f}", flush=True)

    command(
        "train", few, "--models", "gru,cnn,embed", "--encoder", ENCODER, "--device", "cpu", "-o", folder / "w"
    )
    print(f"\n## Seconds on {torch.cuda.get_device_name()}, with torch {torch.__version__}\n")
    print(f"{'':<46}" + "".join(f"{device:>8}" for device in DEVICES))
    for model in ("gru", "lstm", "cnn", "transformer", "finetune"):
        train("trec", model, trec, "--test", test)
    predict("500 questions", "finetune", test)
    train("few labels and a pool", "embed", few, *pool, "--test", test)
    predict("500 questions", "embed", test)
    predict("20,000 long texts", "embed", long)
    train("20,000 long texts", "transformer", long)
    for model in ("lstm", "transformer"):
        options = data_file("emma.txt"), "--first", 120_000, "--model", model, "--overwrite"
        compare(f"lm train {model}", lambda on, options=options: ["lm", "train", *options, "-o", folder / on])
        compare(f"lm generate {model}", lambda on: ["lm", "generate", folder / "cuda", "--length", 2000])


if not torch.cuda.is_available():
    print("\nThe GPU benchmark is skipped: PyTorch sees no CUDA device.")
else:
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
