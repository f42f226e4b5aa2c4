"""The time that an empty kernel cache adds to `train` and `predict`. Encoders are downloaded beforehand."""

import statistics
import tempfile
from pathlib import Path

from harness import command, data_file, figure, heading

REPEATS = 3


def measure_overhead(*arguments):
    """Return the medians of a command's warm seconds, and of the seconds that an empty cache adds."""
    warm_seconds, extra_seconds = [], []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (command(*arguments, env={"TEXTJURY_CACHE": cache})[0] for _ in range(2))
        warm_seconds.append(warm)
        extra_seconds.append(cold - warm)
    return statistics.median(warm_seconds), statistics.median(extra_seconds)


def main(directory):
    run_directory = directory / "run"
    text_file = directory / "text.txt"
    text_file.write_text("Who wrote Emma?\n")
    train = "train", data_file("few", "trec"), "-o", run_directory, "--overwrite"
    command(*train)

    heading("An empty kernel cache")
    for name, arguments, max_seconds in (
        ("train few/trec", train, 12),
        ("predict one text", ("predict", run_directory, text_file), 5),
    ):
        warm, extra = measure_overhead(*arguments)
        figure(f"{name}: warm", warm, "s")
        figure(f"{name}: added by compiling", extra, "s", at_most=max_seconds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
