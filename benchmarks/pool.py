"""Learning from unlabelled texts and from class names. Arguments choose parts, sets and the number of draws.

The parts are few (which includes the student), offline, names and imdb. The first draw of a set is the one in
few/, and the others are as large, from its full training file. All are scored on the same test rows.
"""

import csv
import json
import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
from few import SETS, winner_accuracy
from harness import command, data_file, figure, heading, read_rows

DRAWS, POOL = 3, 6_000


def draw(name, seed):
    """Labelled rows, and unlabelled ones with an empty label."""
    texts, labels = (np.array(column, object) for column in read_rows(name, "train"))
    order = np.random.default_rng(seed).permutation(len(texts))
    if name == "imdb":
        chosen, size = order[:500], None
    elif not seed:
        pool = read_texts(data_file("few", name, "unlabelled.csv.gz"))
        return list(zip(*read_rows(f"few/{name}", "train"), strict=True)), [(text, "") for text in pool]
    elif name == "banking77":
        chosen, size = np.concatenate([order[labels[order] == each][:5] for each in np.unique(labels)]), POOL
    else:
        chosen, size = order[:200], POOL
    pool = texts[order[~np.isin(order, chosen)][:size]]
    return list(zip(texts[chosen], labels[chosen], strict=True)), [(text, "") for text in pool]


def read_texts(path):
    from pyarrow import csv

    return csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True))["text"].to_pylist()


def train(name, rows, *options, classes=None):
    """results.json, with the whole command's seconds and the bytes of the student's file."""
    with tempfile.TemporaryDirectory() as scratch:
        data, names, run = (Path(scratch, each) for each in ("rows.csv", "classes.txt", "run"))
        with data.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
        if classes:
            names.write_text("\n".join(classes), "utf-8")
            options = *options, "--classes", names
        test = data_file(name if name == "imdb" else f"few/{name}", "test.csv.gz")
        seconds, _ = command("train", data, "--test", test, "--device", "cpu", "-o", run, *options)
        results = json.loads((run / "results.json").read_text("utf-8"))
        size = sum(path.stat().st_size for path in run.glob("student.safetensors"))
    return results | {"score": winner_accuracy(name, results), "seconds": seconds, "student_bytes": size}


def few(names, draws, preset):
    heading(f"The {preset} preset on few labels with a pool, beside no pool; mean of {draws} draws")
    means, targeted = [], preset == "default"
    for name in names:
        runs, alone = [], []
        for seed in range(draws):
            labelled, pool = draw(name, seed)
            runs.append(train(name, labelled + pool, "--preset", preset))
            alone.append(train(name, labelled, "--preset", preset)["score"])
        models = [run["models"] for run in runs]
        score, student = np.mean([run["score"] for run in runs]), [each["student"] for each in models]
        means.append([score, np.mean(alone), np.mean([each["test"]["accuracy"] for each in student])])
        figure(name, score, at_least=np.mean(alone) - 0.01, peer=np.mean(alone))
        figure(f"{name}: whole command", max(run["seconds"] for run in runs), "s", at_most=90)
        if targeted:
            speeds = [
                each["student"]["texts_per_second"] / each["embed"]["texts_per_second"] for each in models
            ]
            figure(
                f"{name}: student's size", max(run["student_bytes"] for run in runs) / 1e6, "MB", at_most=10
            )
            figure(f"{name}: student's speed over embed's", min(speeds), "x", at_least=30)
    score, without, student = np.mean(means, axis=0)
    figure("mean accuracy", score, at_least=0.845 if targeted else None, peer=without)
    figure("mean accuracy of student", student, at_least=0.8 if targeted else None)


def main(words):
    names = [name for name in SETS if name in words] or SETS
    draws = next((int(word) for word in words if word.isdigit()), DRAWS)
    known = {"few", "offline", "names", "imdb"}
    parts = known.intersection(words) or known
    for part, preset in (("few", "default"), ("offline", "offline")):
        if part in parts:
            few(names, draws, preset)
    if "names" in parts:
        heading(f"No labels: class names and a pool; mean of {draws} draws")
        classes = sorted(set(read_rows("banking77", "train")[1]))
        runs = [train("banking77", draw("banking77", seed)[1], classes=classes) for seed in range(draws)]
        figure("banking77", np.mean([run["score"] for run in runs]), at_least=0.72)
    if "imdb" in parts:
        heading(f"500 IMDB labels and the other reviews as the pool, offline; mean of {draws} draws")
        runs = [train("imdb", chain(*draw("imdb", seed)), "--preset", "offline") for seed in range(draws)]
        baseline = np.mean([run["models"]["ngram"]["test"]["accuracy"] for run in runs])
        figure("imdb, beside ngram", np.mean([run["score"] for run in runs]), at_least=0.88, peer=baseline)


if __name__ == "__main__":
    main(sys.argv[1:])
