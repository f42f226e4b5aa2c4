"""The report: faithful explanations, flipped labels found, honest intervals, and what it all costs."""

import csv
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import data_file, figure, heading, in_process, read_rows

from textjury.metrics.bootstrap import intervals
from textjury.metrics.scores import Outcome


def faithfulness(name, rows=200, share=0.1):
    """The fall in probability when a tenth of each text's words is deleted: the top-ranked, or any."""
    from textjury import TextClassifier

    random, texts = np.random.default_rng(0), read_rows(name, "test")[0]
    classifier = TextClassifier().fit(*read_rows(name, "train"))
    sample = [texts[row] for row in random.permutation(len(texts))[:rows]]
    for model in classifier.results_["models"]:
        classifier.run_, falls, gaps = classifier.run_.choose(model), [], []
        for text in sample:
            found = classifier.explain(text)
            shares, count = (
                np.array([word.contribution for word in found.words]),
                1 + int(share * len(found.words)),
            )
            ranked, any_order = np.argsort(-shares), random.permutation(len(shares))
            shorter = [
                " ".join(found.words[i].word for i in np.sort(order[count:])) for order in (ranked, any_order)
            ]
            column = classifier.classes_.tolist().index(found.label)
            falls.append(found.probability - classifier.predict_proba(shorter)[:, column])
            gaps.append(abs(shares.sum() + found.bias - found.score))
        top, chance = np.mean(falls, axis=0)
        figure(f"{name}, {model}: fall without top words", top, at_least=round(3 * chance, 3), peer=chance)
        if found.exact:
            figure(f"{name}, {model}: worst gap of sum to score", max(gaps), at_most=1e-3)


def flipped_labels(preset):
    from textjury import TextClassifier

    texts, labels = read_rows("banking77", "train")
    random, classes = np.random.default_rng(0), sorted(set(labels))
    flipped = random.choice(len(labels), len(labels) // 20, replace=False)
    for row in flipped:
        labels[row] = str(random.choice([name for name in classes if name != labels[row]]))
    with tempfile.TemporaryDirectory() as folder:
        TextClassifier(preset).fit(texts, labels).save(folder)
        with Path(folder, "suspect-labels.csv").open(encoding="utf-8-sig", newline="") as file:
            top = [int(row["row"]) - 1 for row in csv.DictReader(file)][: len(flipped)]
    figure(
        f"banking77, {preset}: top suspects that were flipped",
        np.isin(top, flipped).sum() / len(flipped),
        at_least=0.8,
    )


def coverage(rows, only_first, only_second, trials=1000):
    """Two simulated models, each alone right on a known share of the rows."""
    random, covered = np.random.default_rng(0), 0
    for _ in range(trials):
        truth = random.integers(2, size=rows)
        case = random.choice(4, rows, p=[only_first, only_second, 0.05, 0.95 - only_first - only_second])
        answers = [np.where(np.isin(case, [model, 3]), truth, 1 - truth) for model in (0, 1)]
        outcomes = {model: Outcome(truth, given, np.eye(2)[given]) for model, given in enumerate(answers)}
        low, high = intervals(outcomes, "accuracy")[1].against[0].interval
        covered += low <= only_second - only_first <= high
    what = f"coverage: {rows} rows, {rows * (only_first + only_second):.0f} disagreements"
    figure(what, covered / trials, at_least=0.93)


def timed_imdb_run(preset):
    """The whole command in this process, and the part of it that the report takes, with its imports."""
    started = time.perf_counter()
    import textjury.experiment.trial  # the run needs it anyway
    from textjury.cli import app

    before = time.perf_counter()
    import textjury.report

    save, spent = textjury.report.save_with_report, [time.perf_counter() - before]

    def timed_save(*arguments):
        before = time.perf_counter()
        save(*arguments)
        spent.append(time.perf_counter() - before)

    textjury.report.save_with_report = timed_save
    train, test = (str(data_file("imdb", f"{part}.csv.gz")) for part in ("train", "test"))
    with tempfile.TemporaryDirectory() as folder:
        app(
            ["train", train, "--test", test, "--preset", preset, "-o", f"{folder}/run"], standalone_mode=False
        )
        return time.perf_counter() - started, sum(spent), Path(folder, "run", "report.html").stat().st_size


def cost():
    whole, report, size = in_process(timed_imdb_run, "default")
    figure("imdb, default: run without the report", whole - report, "s")
    figure("imdb, default: report and saving", report, "s")
    figure("imdb, default: time that the report adds", 100 * report / (whole - report), "%", at_most=15)
    figure("imdb, default: report.html", size / 1e6, "MB", at_most=3)
    figure("imdb, fast: run with the report", in_process(timed_imdb_run, "fast")[0], "s")


def main():
    heading("Report and explanations; the peer deletes words at random")
    cost()
    for name in ("sst2", "banking77"):
        faithfulness(name)
    for preset in ("fast", "default"):
        flipped_labels(preset)
    for case in ((1000, 0.04, 0.07), (300, 0.002, 0.012), (50, 0.04, 0.12)):
        coverage(*case)


if __name__ == "__main__":
    main()
