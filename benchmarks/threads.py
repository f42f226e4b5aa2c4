"""What a second thread gains on an idle machine, and what it costs beside a busy process. Needs Linux."""

import contextlib
import os
import subprocess
import sys
import tempfile
from functools import partial

from harness import command, data_file, fastest, figure, heading, in_process, read_rows


@contextlib.contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def whole_command(threads):
    train, test = (data_file("trec", f"{part}.csv.gz") for part in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        options = "--preset", "offline", "--threads", threads, "-o", f"{scratch}/run", "--overwrite"
        return min(command("train", train, "--test", test, *options)[0] for _ in range(3))


def fit(threads):
    from textjury import TextClassifier

    return fastest(
        partial(TextClassifier(preset="offline", threads=threads).fit, *read_rows("trec", "train"))
    )


def main():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    heading("ngram, gru and blend on trec, on two cores")
    for name, measure in (("command", whole_command), ("warm fit", partial(in_process, fit))):
        one, two = measure(1), measure(2)
        with busy_core():
            crowded = measure(2)
        figure(f"{name}: one thread", one, "s")
        figure(f"{name}: two threads, times as fast", one / two, "x", at_least=1.6)
        figure(f"{name}: and a busy core, times as slow", crowded / one, "x", at_most=1.3)


if __name__ == "__main__":
    main()
