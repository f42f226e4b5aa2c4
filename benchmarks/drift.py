"""Declining unfamiliar texts, and `drift` on fresh samples and on real shifts.

Arguments: the models (ngram,embed by default), and the part that new texts come from (test, or train).
"""

import sys
from functools import cache

import numpy as np
from harness import figure, heading, read_rows

from textjury import TextClassifier

SETS = ("banking77", "trec", "sst2", "tweeteval_emotion")
SHARE, ROWS, NEW = 0.05, 3_000, 500
MODELS, PART = sys.argv[1:] or ("ngram,embed", "test")


@cache
def shuffled(name, part):
    texts, labels = (np.array(each, object) for each in read_rows(name, part))
    order = np.random.default_rng(0).permutation(len(texts))
    return texts[order], labels[order]


def new_rows(name, count=NEW):
    """From the end of the part, where no training sample reaches."""
    return [each[-count:] for each in shuffled(name, PART)]


def fitted(models, texts, labels, test=None, **options):
    classifier = TextClassifier(models=models.split("+"), metric="accuracy", **options)
    return classifier.fit(texts.tolist(), labels, test=test)


@cache
def rejecting(model, name, withheld=()):
    texts, labels = shuffled(name, "train")
    kept = np.flatnonzero(~np.isin(labels, withheld))[: 5_000 if withheld else ROWS]
    return fitted(model, texts[kept], labels[kept], reject_unfamiliar=SHARE)


def withheld_classes(seed):
    """A quarter of banking77's."""
    return tuple(np.random.default_rng(seed).permutation(np.unique(shuffled("banking77", "train")[1]))[:19])


def cases(model):
    """Of each kind, triples of a classifier, ordinary texts and out-of-scope texts."""
    texts, labels = new_rows("banking77", 2_000)
    strays = {
        name: np.concatenate([new_rows(other, 200)[0] for other in SETS if other != name]) for name in SETS
    }
    outside = {names: np.isin(labels, names) for names in map(withheld_classes, range(2))}
    return {
        "across sets": [(rejecting(model, name), new_rows(name)[0], strays[name]) for name in SETS],
        "withheld classes": [
            (rejecting(model, "banking77", names), texts[~out], texts[out]) for names, out in outside.items()
        ],
    }


def declined(case, baseline):
    """Shares of ordinary and of out-of-scope texts, and the baseline's second share at the same cost."""
    cost, caught = (np.mean(np.equal(case[0].predict(each.tolist()), None)) for each in case[1:])
    usual, found = (baseline[0].predict_proba(each.tolist()).max(axis=1) for each in baseline[1:])
    return cost, caught, np.mean(found < np.quantile(usual, cost))


def rejection(model):
    heading(f"{model} with --reject-unfamiliar {SHARE}, against ngram's top probability")
    for (kind, own), baselines in zip(cases(model).items(), cases("ngram").values(), strict=True):
        cost, caught, peer = np.mean(list(map(declined, own, baselines, strict=True)), axis=0)
        figure(f"{kind}: out-of-scope texts declined", caught, at_least=0.85, peer=peer)
        figure(f"{kind}: ordinary texts declined", cost, at_most=1.5 * SHARE)


def false_alarms(model, draws, sizes=(100, 300, 1_500)):
    heading(f"drift of {model} on fresh samples of the same data")
    for rows in sizes:
        alarms, covered = [], []
        for name in SETS:
            for seed in range(draws):
                order = np.random.default_rng([rows, seed]).permutation(len(shuffled(name, "train")[0]))
                texts, labels = (each[order] for each in shuffled(name, "train"))
                # Test rows spare a nested estimate, which `drift` does not read.
                classifier = fitted(model, texts[:rows], labels[:rows], (texts[-20:], labels[-20:]))
                for fresh in (slice(rows, rows + 50), slice(-2_000, None)):
                    found = classifier.drift(texts[fresh])
                    low, high = found["estimate"]["interval"]
                    alarms.append(found["train_again"])
                    covered.append(low <= classifier.score(texts[fresh], labels[fresh]) <= high)
        figure(f"{rows:,} rows: share of {len(alarms)} with an alarm", np.mean(alarms), at_most=0.05)
        figure(f"{rows:,} rows: intervals that cover the accuracy", np.mean(covered), at_least=0.9)


def with_typos(texts, share):
    random = np.random.default_rng(0)
    return ["".join(letter for letter in text if random.random() > share) for text in texts]


def shifts(model):
    """What has changed, the classifier, and the new texts with their labels."""
    banking, (texts, labels), names = (
        rejecting(model, "banking77"),
        new_rows("banking77", 1_000),
        withheld_classes(0),
    )
    yield "banking77, 19 new classes", rejecting(model, "banking77", names), texts, labels
    yield "banking77, 10% of letters lost", banking, with_typos(texts, 0.1), labels
    yield "banking77, first 5 words", banking, [" ".join(text.split()[:5]) for text in texts], labels
    yield (
        "banking77, 30% trec",
        banking,
        [*texts[:700], *new_rows("trec", 300)[0]],
        [*labels[:700], *"?" * 300],
    )
    few = np.isin(labels, names)
    yield "banking77, only 19 of its classes", banking, texts[few], labels[few]
    sentiment, (texts, labels) = rejecting(model, "sst2"), new_rows("imdb", 300)
    yield "sst2 on imdb", sentiment, texts, sentiment.classes_[np.unique(labels, return_inverse=True)[1]]
    texts, labels = new_rows("tweeteval_emotion", 1_000)
    moods = np.isin(labels, ["joy", "optimism"])
    yield "sst2 on tweets' moods", sentiment, texts, sentiment.classes_[moods.astype(int)]


def estimates(model):
    heading(f"drift of {model} on real shifts: estimated accuracy, against the true one")
    for what, classifier, texts, labels in shifts(model):
        found = classifier.drift(list(texts))
        (low, high), true = found["estimate"]["interval"], classifier.score(list(texts), list(labels))
        advice = "alarm" if found["train_again"] else "quiet"
        figure(f"{what} ({advice})", found["estimate"]["now"], peer=true)
        figure("  the true one, against the interval", true, at_least=round(low, 3), at_most=round(high, 3))


if __name__ == "__main__":
    for model in MODELS.split(","):
        rejection(model)
        estimates(model)
    false_alarms("ngram", draws=5)
    for model in ("gru", "ngram+embed+gru+blend"):
        false_alarms(model, draws=1, sizes=[300])
