"""Whether scores and guarantees hold on new rows, over many draws from the full training files.

Arguments: the preset (fast by default), and the draws for each set and size.
"""

import sys

import numpy as np
from harness import figure, heading, read_rows

from textjury import TextClassifier

SETS = ("banking77", "trec", "sst2", "tweeteval_emotion")


def draws(name, rows, count, fresh=1_500):
    """Pairs of a training sample and other rows of the same file."""
    texts, labels = (np.array(each, object) for each in read_rows(name, "train"))
    for seed in range(count):
        order = np.random.default_rng([rows, seed]).permutation(len(texts))
        yield [(texts[part].tolist(), labels[part]) for part in (order[:rows], order[rows : rows + fresh])]


def nested(preset, count):
    heading(f"The nested estimate of {preset} against the score on new rows")
    covered = []
    for rows in (100, 300, 1_000):
        gaps = []
        for name in SETS:
            for train, fresh in draws(name, rows, count):
                classifier = TextClassifier(preset, metric="accuracy").fit(*train)
                results, true = classifier.results_, classifier.score(*fresh)
                model = results["models"][results["winner"]]
                gaps.append(model["test"]["accuracy"] - true)
                covered.append(model["interval"][0] <= true <= model["interval"][1])
        figure(f"{rows:,} rows: mean estimate less true score", 100 * np.mean(gaps), "pt", -1.5, 1.5)
    figure(f"Share of {len(covered)} intervals that cover it", np.mean(covered), at_least=0.9)


def guarantees(count):
    heading("Guarantees of fast on waimai_zh")
    for rows in (150, 1_000, 3_000):
        for goal, wanted in (("precision", 0.95), ("precision", 0.8), ("recall", 0.9)):
            reached = []
            for train, (texts, labels) in draws("waimai_zh", rows, count, 6_500):
                classifier = TextClassifier("fast", positive=max(labels), **{f"min_{goal}": wanted})
                model = classifier.fit(*train, test=(texts, labels)).results_["models"]["ngram"]
                if model["promise"]["met"]:
                    reached.append(model["promise"]["observed"][goal])
            misses = np.sum(np.array(reached) < wanted) / count
            figure(f"{rows:,} rows, {goal} {wanted}: missed ({len(reached)} promised)", misses, at_most=0.1)


if __name__ == "__main__":
    preset, count = sys.argv[1] if sys.argv[1:] else "fast", int(sys.argv[2]) if sys.argv[2:] else 10
    nested(preset, count)
    if preset == "fast":
        guarantees(2 * count)
