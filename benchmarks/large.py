"""The fast preset on a million rows, and IMDB's model under a size limit."""

import csv
import json
import resource
import tempfile
import time
from pathlib import Path

from accuracy import train
from generated import recombined_reviews
from harness import command, figure, heading, in_process

SMALL, LARGE = 100_000, 1_000_000


def write(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for batch in recombined_reviews(rows):
            writer.writerows(zip(*batch, strict=True))


def fit(path):
    """Seconds and peak GB, the caller's own list of strings included."""
    from textjury import TextClassifier

    texts, labels = [], []
    with Path(path).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            texts.append(row["text"])
            labels.append(row["label"])
    TextClassifier("fast").fit(texts[:300], labels[:300])
    started = time.perf_counter()
    TextClassifier("fast").fit(texts, labels)
    return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def million_rows():
    heading("The fast preset on recombined reviews")
    measured = {"TextClassifier.fit": {}, "textjury train": {}}
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (SMALL, LARGE):
            data, run = Path(scratch, f"{rows}.csv"), Path(scratch, f"run{rows}")
            in_process(write, str(data), rows)
            measured["TextClassifier.fit"][rows] = in_process(fit, str(data))
            measured["textjury train"][rows] = command("train", data, "--preset", "fast", "-o", run)
            scores = json.loads((run / "results.json").read_text())["models"]["ngram"]["test"]
            figure(f"{rows:,} rows: the file", data.stat().st_size / 1e9, "GB")
            figure(f"{rows:,} rows: test accuracy", scores["accuracy"])
    for interface, found in measured.items():
        for rows, (seconds, peak) in found.items():
            figure(f"{interface}, {rows:,} rows", seconds, "s")
            figure("  its peak memory", peak, "GB", at_most=4)
        figure("  time for ten times the rows", found[LARGE][0] / found[SMALL][0], "x", at_most=12)


def size_limits():
    heading("IMDB under --max-size")
    for preset, megabytes, least in (("default", 2, 0.9), ("fast", 2, 0.9), ("fast", 0.1, None)):
        results = train("imdb", "--preset", preset, "--max-size", f"{megabytes}MB")[0]
        winner = results["models"][results["winner"]]
        figure(f"{preset} in {megabytes} MB: {results['winner']}", winner["test"]["accuracy"], at_least=least)
        figure("  its models", results["size_limit"]["bytes"] / 1e6, "MB", at_most=megabytes)


def main():
    million_rows()
    size_limits()


if __name__ == "__main__":
    main()
