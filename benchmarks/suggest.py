"""Labels chosen by `suggest` in rounds, beside random ones; and `suggest` on a million texts.

Name parts, or sets, to run only those. The parts are default, million and offline, which runs only if named.
The pool is a set's whole training file, whose labels fill in the sheets, and scores are on its test file.
"""

import csv
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from harness import command, figure, heading, read_rows

from textjury import TextClassifier
from textjury.models.pretrained.encoder import Encoder

ROUNDS = {
    "banking77": (5, 77),
    "trec": (4, 50),
    "sst2": (4, 50),
    "tweeteval_emotion": (4, 50),
}  # and sheets' rows
DRAWS = 5


def encoding_each_text_once():
    """Every round and draw reads the same pool, and a text's vectors never depend on its batch."""
    embed, known = Encoder.embed, {}

    def cached(self, texts, layers=(-1,), progress=lambda done: None, weights=None):
        pooled = (
            [None] * len(layers)
            if weights is None
            else [row.tobytes() if row.any() else None for row in weights]
        )
        tables = [
            known.setdefault((self.commit, self.spec.max_length, layer % (self.layers + 1), pooling), {})
            for layer, pooling in zip(layers, pooled, strict=True)
        ]
        if new := [text for text in texts if not all(text in table for table in tables)]:
            for table, vectors in zip(
                tables, embed(self, new, layers, progress, weights).swapaxes(0, 1), strict=True
            ):
                table.update(zip(new, vectors, strict=True))
        return np.array([[table[text] for table in tables] for text in texts])

    return mock.patch.object(Encoder, "embed", cached)


def simulate(name, seed, models):
    """Accuracy on suggested labels (the random fifth included), as many random ones, and twice as many."""
    (texts, labels), test = (
        (np.array(each, object) for each in read_rows(name, "train")),
        read_rows(name, "test"),
    )
    (rounds, size), rows = ROUNDS[name], np.zeros(0, np.int64)
    classifier = TextClassifier(models=models, seed=seed)
    for _ in range(rounds):
        rows = np.concatenate([rows, classifier.suggest(texts, size)])
        classifier.fit(texts[rows], labels[rows])
    shuffled = np.random.default_rng(seed).permutation(len(texts))
    others = [
        TextClassifier(models=models, seed=seed).fit(texts[each], labels[each])
        for each in (shuffled[: len(rows)], shuffled[: 2 * len(rows)])
    ]
    return [each.score(*test) for each in (classifier, *others)]


def in_rounds(title, names, models, targets):
    heading(f"{title}, mean of {DRAWS} draws, beside random labels")
    for name in names:
        with encoding_each_text_once():
            scores = np.array([simulate(name, seed, models) for seed in range(DRAWS)])
        (ours, random, doubled), count = scores.mean(axis=0), np.prod(ROUNDS[name])
        print(f"{name}: standard errors {(scores.std(axis=0, ddof=1) / DRAWS**0.5).round(4).tolist()}")
        figure(f"{name}: {count} labels", ours, at_least=random - 0.01, peer=random)
        least = doubled if targets and name == "banking77" else None
        figure(f"{name}: beside {2 * count} random", ours, at_least=least, peer=doubled)


def million():
    heading("suggest on a million short texts")
    texts, labels = read_rows("banking77", "train")
    random = np.random.default_rng(0)
    words = " ".join(texts).split()
    with tempfile.TemporaryDirectory() as scratch:
        pool, data, run, sheet = (
            Path(scratch, name) for name in ("pool.csv", "data.csv", "run", "sheet.xlsx")
        )
        rows = [  # real questions, made distinct by three more words
            (number, " ".join([texts[row], *(words[word] for word in added)]), labels[row])
            for number, (row, *added) in enumerate(
                random.integers([len(texts), *[len(words)] * 3], size=(10**6, 4))
            )
        ]
        for path, table in (
            (pool, [("id", "text"), *(row[:2] for row in rows)]),
            (data, [("id", "text", "label"), *rows[:385]]),
        ):
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(table)
        command("train", data, "--models", "ngram,embed,blend", "-o", run)
        for what, options in {
            "no run": (),
            "no encoder": ("--preset", "offline"),
            "a run": ("--run", run),
        }.items():
            seconds, peak = command("suggest", pool, "-o", sheet, "--overwrite", *options)
            figure(f"{what}: whole command", seconds, "s", at_most=120)
            figure(f"{what}: peak memory", peak, "GB", at_most=2)


def main(words):
    names = [name for name in ROUNDS if name in words] or ROUNDS
    parts = set(words) - set(ROUNDS) or {"default", "million"}
    if "default" in parts:
        in_rounds("With encoders (embed)", names, ["embed"], targets=True)
    if "offline" in parts:
        in_rounds("With no encoder (ngram)", names, ["ngram"], targets=False)
    if "million" in parts:
        million()


if __name__ == "__main__":
    main(sys.argv[1:])
