"""Time and peak memory of each feature at a small size, a usual one and ten times that.

Arguments choose parts: suggest, tune, drift, pools, duplicates, evaluate and server. A number, such as 0.1,
scales the sizes. A command's time includes its start, and a method's does not. Each feature is timed through
both as its rows grow, and through the method as anything else does.
"""

import csv
import functools
import json
import re
import resource
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
from generated import topics
from harness import command, fastest, figure, heading, in_process, read_rows

MOST_GROWTH = 12
ROWS, CLASSES = (1_000, 20_000, 200_000), (20, 200, 2_000)


def snippets(rows, seed):
    """English texts of 12 words, for encoders, with the labels of the reviews that they are cut from."""
    reviews = zip(*read_rows("imdb", "train"), strict=True)
    found = [(run, label) for text, label in reviews for run in re.findall(r"(?:\S+ ){12}", text)]
    drawn = np.random.default_rng(seed).permutation(len(found))[:rows]
    return zip(*(found[row] for row in drawn), strict=True)


def columns(rows, classes=10, words=20, seed=1, english=False, labelled=True, groups=20, versions=1):
    """Each `versions` rows in turn are one text with different last words and labels."""
    distinct = -(-rows // versions)
    texts, labels = snippets(distinct, seed) if english else topics(distinct, classes, words, seed)
    if versions > 1:
        texts = [f"{texts[row // versions]} {row}" for row in range(rows)]
        labels = [f"class{row % classes}" for row in range(rows)]
    shops = [f"shop{row % groups}" for row in range(rows)]
    return {"text": texts, "label": labels, "shop": shops} if labelled else {"text": texts}


def write(path, rows, shape):
    found = columns(rows, **shape)
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([found, *zip(*found.values(), strict=True)])


def read(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


def call_methods(method, cases):
    """Seconds and peak GB of each case, from the smallest. The peak includes the caller's own lists."""
    import textjury

    def call(run=None, file=None, pool=None, preset="default", **options):
        classifier = textjury.load(run) if run else textjury.TextClassifier(preset, device="cpu")
        rows = read(file) if file else {}
        options |= {"unlabelled": read(pool)["text"]} if pool else {}
        options |= {"by": rows["shop"]} if method == "evaluate" else {}
        arguments = [rows[name] for name in ("text", "label") if name in rows]
        seconds = fastest(lambda: getattr(classifier, method)(*arguments, **options), repeats=1)
        return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9

    call(**cases[0])  # imports, and loads kernels
    return [call(**case) for case in cases]


def show(interface, sizes, unit, measured):
    for size, (seconds, peak) in zip(sizes, measured, strict=True):
        figure(f"{interface}, {size:,} {unit}", seconds, "s")
        figure("  its peak memory", peak, "GB")
    for what, usual, large in zip(("time", "memory"), *measured[-2:], strict=True):
        figure(f"  {what} for ten times the {unit}", large / usual, "x", at_most=MOST_GROWTH)


class Scaling:
    def __init__(self, folder, scale):
        self.folder, self.scale = folder, scale

    def scaled(self, sizes):
        return [max(round(size * self.scale), min(size, 20)) for size in sizes]

    def _path(self, kind, rows, shape):
        return self.folder / "-".join([kind, str(rows), *(f"{name}{value}" for name, value in shape.items())])

    def file(self, rows, **shape):
        """Another process writes it, since a child's peak memory starts from this one's."""
        if not (path := self._path("rows", rows, shape).with_suffix(".csv")).exists():
            in_process(write, str(path), rows, shape)
        return str(path)

    def pool(self, rows, **shape):
        return self.file(rows, labelled=False, seed=2, **shape)

    def run(self, rows=2_000, **shape):
        """Of `fast` or, on English texts, of `embed`."""
        if not (path := self._path("run", rows, shape)).exists():
            models = (
                ("--models", "embed")
                if shape.get("english")
                else ("--preset", "fast", "--metric", "macro_f1")
            )
            command("train", self.file(rows, seed=0, **shape), *models, "--device", "cpu", "-o", path)
        return str(path)

    def many(self, classes):
        return self.run(4 * classes, classes=classes)

    def series(self, title, method, sizes, unit, case, with_command=False):
        """`case` gives the arguments of a size, which the method and its command share."""
        heading(title)
        cases = list(map(case, sizes))
        if with_command:
            lines = [self.line(method, **each) for each in cases]
            show(f"textjury {lines[0][0]}", sizes, unit, [command(*line) for line in lines])
        show(f"{method}()", sizes, unit, in_process(call_methods, method, cases))

    def line(self, method, run=None, file=None, pool=None, preset=None, abstain_below=None):
        out = "-o", self.folder / (method + ".csv" * (method == "suggest")), "--overwrite"
        return {
            "suggest": ("suggest", file, "--run", run, *out),
            "tune": ("tune", run, "--abstain-below", abstain_below, *out),
            "drift": ("drift", run, file),
            "fit": ("train", file, "--unlabelled", pool, "--preset", preset, "--device", "cpu", *out),
            "evaluate": ("evaluate", run, file, "--by", "shop"),
        }[method]

    def on_texts(self, method):
        """A method that reads unlabelled texts, with a linear model and with an encoder."""

        def case(rows, **shape):
            return {"run": self.run(200 if shape else 2_000, **shape), "file": self.pool(rows, **shape)}

        rows, english = self.scaled(ROWS), functools.partial(case, english=True)
        self.series(method, method, rows, "texts", case, with_command=True)
        self.series(f"{method} with an encoder", method, rows, "texts", english)

    def suggest(self):
        def without_run(rows):
            return {"file": self.pool(rows), "preset": "offline"}

        def picks(n):
            return {"run": self.run(), "file": self.pool(rows[1]), "n": n}

        rows = self.scaled(ROWS)
        self.on_texts("suggest")
        self.series("suggest without a run, offline", "suggest", rows, "texts", without_run)
        self.series(
            f"suggest from {rows[1]:,} texts", "suggest", self.scaled((50, 500, 5_000)), "picks", picks
        )

    def tune(self):
        def case(run):
            return {"run": run, "abstain_below": 0.6}

        rows, classes = self.scaled((200, 2_000, 20_000)), self.scaled(CLASSES)
        self.series("tune", "tune", rows, "rows", lambda size: case(self.run(size)), with_command=True)
        with_encoder = self.line("tune", **case(self.run(200, english=True)))
        figure("textjury tune, with an encoder", command(*with_encoder)[0], "s")
        self.series("tune by classes", "tune", classes, "classes", lambda size: case(self.many(size)))

    def drift(self):
        def case(words):
            return {"run": self.run(300, words=words), "file": self.pool(rows, words=words)}

        (rows,) = self.scaled([2_000])
        self.on_texts("drift")
        self.series(f"drift on {rows:,} longer texts", "drift", (20, 200, 2_000), "words", case)

    def pools(self):
        def case(size, preset):
            shape = {"english": True} if preset == "default" else {}
            return {
                "file": self.file(200, seed=0, **shape),
                "pool": self.pool(size, **shape),
                "preset": preset,
            }

        sizes = self.scaled((200, 2_500, 25_000))  # no more of a pool is used
        for preset in ("offline", "default"):
            title, own = f"200 labels, a pool and a student: {preset}", functools.partial(case, preset=preset)
            self.series(title, "fit", sizes, "texts", own, with_command=preset == "offline")

    def duplicates(self):
        sizes = self.scaled(ROWS)
        for title, versions in (("clusters of 5", 5), ("one cluster", None)):
            heading(f"Near-duplicates in {title}, within a file and between two")
            files = [self.file(rows, words=60, versions=versions or rows) for rows in sizes]
            show(
                "textjury inspect",
                sizes,
                "rows",
                [command("inspect", each, "--test", each) for each in files],
            )

    def evaluate(self):
        def by_rows(size):
            return {"run": self.run(), "file": self.file(size)}

        def by_classes(size):
            return {"run": self.many(size), "file": self.file(rows[1], classes=size)}

        def by_groups(size):
            return {"run": self.many(200), "file": self.file(rows[1], classes=200, groups=size)}

        rows = self.scaled(ROWS)
        title = f"evaluate --by on {rows[1]:,} rows"
        self.series("evaluate --by", "evaluate", rows, "rows", by_rows, with_command=True)
        self.series(title, "evaluate", self.scaled(CLASSES), "classes", by_classes)
        self.series(f"{title} of 200 classes", "evaluate", self.scaled((10, 100, 1_000)), "groups", by_groups)

    def server(self):
        from server import ours, peak_megabytes

        texts = read(self.pool(1_000, english=True))["text"]

        def ask(some):
            body, headers = json.dumps({"texts": some}).encode(), {"Content-Type": "application/json"}
            with urlopen(Request(f"{server.url}/predict", body, headers)) as response:
                assert len(json.load(response)["results"]) == len(some)

        def at_once(clients):
            with ThreadPoolExecutor(clients) as threads:
                list(threads.map(ask, ([text] for text in texts[: 10 * clients])))

        heading("The server with an encoder, over loopback")
        with ours(self.run(200, english=True), "--device", "cpu") as server:
            for what, sizes, unit, work in (
                ("one request", (1, 10, 100, 1_000), "texts", lambda size: ask(texts[:size])),
                ("ten requests each", (1, 10, 100), "clients", at_once),
            ):
                measured = [
                    (fastest(functools.partial(work, size)), peak_megabytes(server) / 1e3) for size in sizes
                ]
                show(what, sizes, unit, measured)


def main(words):
    known = ("suggest", "tune", "drift", "pools", "duplicates", "evaluate", "server")
    scale = next((float(word) for word in words if word not in known), 1.0)
    with tempfile.TemporaryDirectory() as scratch:
        for part in [name for name in known if name in words] or known:
            getattr(Scaling(Path(scratch), scale), part)()


if __name__ == "__main__":
    main(sys.argv[1:])
