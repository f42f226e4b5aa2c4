"""How fast CSV and JSON Lines load, and how `textjury predict` scales with the size of its input."""

import csv
import gzip
import json
import tempfile
from functools import partial
from pathlib import Path

from harness import command, data_file, fastest, figure, heading

from textjury.data.read import read_dataset


def loading(paths):
    heading("Loading IMDB's test set")
    for path in paths:
        figure(path.name, fastest(partial(read_dataset, path), 5), "s", at_most=0.5)


def predicting(content, folder):
    heading("textjury predict with the fast preset, CSV to CSV")
    run, texts = folder / "run", folder / "texts.csv"
    command("train", data_file("imdb", "train.csv.gz"), "--preset", "fast", "-o", run)
    header, rows = content.split(b"\n", 1)
    found = []
    for copies in (0, 1, 10):
        with texts.open("wb") as file:
            file.writelines([header, b"\n", *[rows] * copies])
        found.append(
            min(command("predict", run, texts, "-o", folder / "out.csv", "--overwrite") for _ in range(2))
        )
    (start, _), (once, peak), (tenfold, tenfold_peak) = found
    figure("no rows", start, "s")
    figure("25,000 reviews", once, "s")
    figure("250,000 reviews", tenfold, "s", at_most=11 * once)
    figure("peak memory, 250,000 beside 25,000", tenfold_peak, "GB", at_most=1.15 * peak, peer=peak)


def main():
    packed = data_file("imdb", "test.csv.gz")
    content = gzip.decompress(packed.read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "test.csv")
        plain.write_bytes(content)
        lines = Path(folder, "test.jsonl")
        with plain.open(encoding="utf-8", newline="") as file:
            lines.write_text("".join(json.dumps(row) + "\n" for row in csv.DictReader(file)))
        loading([plain, packed, lines])
        predicting(content, Path(folder))


if __name__ == "__main__":
    main()
