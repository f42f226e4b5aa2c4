"""The fast preset beside fastText, Omikuji and scikit-learn, on short texts, many classes and generated data.

Arguments choose rows: a set of short texts, `cooking`, `600`, `10000`, or a position in SHAPES.
"""

import resource
import sys
import time
from functools import partial

import numpy as np
import peers
from generated import topics
from harness import fastest, figure, heading, in_process, ratio, read_rows

TEST_ROWS = 10_000
SHORT = ("trec", "sst2", "banking77", "sms_spam", "tweeteval_emotion", "waimai_zh")
# rows, classes, words a text, threads
SHAPES = [
    (200, 2, 20, 2),
    (200, 10, 300, 1),
    (2_000, 5, 12, 1),
    (3_000, 3, 2_000, 2),
    (8_000, 60, 40, 2),
    (12_000, 600, 15, 2),
    (40_000, 20, 100, 1),
    (60_000, 150, 10, 2),
    (250_000, 2, 25, 1),
    (250_000, 30, 20, 2),
]


def measure(contender, rows, classes, words, threads):
    """Seconds to fit and to predict, from raw strings and with libraries loaded, and test accuracy."""
    from threadpoolctl import threadpool_limits

    from textjury import TextClassifier

    make = {
        "textjury": lambda: TextClassifier("fast", threads=threads),
        # Its usual 5 epochs learn nothing from few rows, so it gets 100,000 steps, within 25 epochs.
        "fastText": lambda: peers.FastText(thread=threads, epoch=int(np.clip(100_000 / rows, 5, 25))),
        "scikit-learn": peers.tfidf_svm,
    }[contender]
    texts, labels = topics(rows, classes, words)
    test_texts, truth = topics(min(TEST_ROWS, 2_000_000 // words), classes, words, seed=1)
    for warming in (2, 3):  # two classes and more have kernels of their own
        make().fit(*topics(60, warming, 10)).predict(texts[:9])
    with threadpool_limits(threads):
        started = time.perf_counter()
        model = make().fit(texts, labels)
        fitted = time.perf_counter()
        answers = model.predict(test_texts)
    return fitted - started, time.perf_counter() - fitted, float(np.mean(answers == np.array(truth)))


def generated(shape):
    heading("{:,} rows, {} classes, {} words a text, {} thread(s)".format(*shape))
    ours = in_process(measure, "textjury", *shape)
    for peer in ("fastText", "scikit-learn"):
        theirs = in_process(measure, peer, *shape)
        ratio(f"fit, against {peer}", ours[0], theirs[0], 2)
        ratio(f"predict, against {peer}", ours[1], theirs[1], 2)
        figure(f"accuracy, beside {peer}", ours[2], peer=theirs[2])


def one_at_a_time(model, texts):
    """The median seconds of `predict` on one text."""
    return float(np.median([fastest(lambda text=text: model.predict([text]), 1) for text in texts[:1_000]]))


def measure_short(contender, name):
    """Seconds to fit, microseconds a text in bulk and alone, and test accuracy."""
    from textjury import TextClassifier

    model = (
        TextClassifier("fast")
        if contender == "textjury"
        else peers.FastText(epoch=25, dim=50, bucket=200_000)
    )
    (texts, labels), (test_texts, truth) = read_rows(name, "train"), read_rows(name, "test")
    fitting = fastest(lambda: model.fit(texts, labels))
    bulk = fastest(lambda: model.predict(test_texts), 5) / len(test_texts)
    alone = one_at_a_time(model, [text.replace("\n", " ") for text in test_texts])
    return fitting, bulk * 1e6, alone * 1e6, float(np.mean(model.predict(test_texts) == np.array(truth)))


def short_texts(name):
    heading(f"{name}, beside fastText")
    ours, theirs = (in_process(measure_short, each, name) for each in ("textjury", "fastText"))
    ratio("fit", ours[0], theirs[0], 2)
    ratio("predict in bulk, a text", ours[1], theirs[1], 2, "us")
    ratio("predict one text", ours[2], theirs[2], 1, "us")
    figure("accuracy", ours[3], peer=theirs[3])


def measure_tags(contender):
    """CPU seconds to fit, and precision at 1."""
    from textjury import TextClassifier

    model = TextClassifier("fast") if contender == "textjury" else peers.Omikuji()
    (texts, cells), (test_texts, truth) = read_rows("cooking", "train"), read_rows("cooking", "test")
    labels = [cell.split("|") for cell in cells]
    model.fit(texts[:100], labels[:100])
    started = time.process_time()
    model.fit(texts, labels)
    seconds, best = (
        time.process_time() - started,
        model.classes_[model.predict_proba(test_texts).argmax(axis=1)],
    )
    return seconds, float(np.mean([tag in cell.split("|") for tag, cell in zip(best, truth, strict=True)]))


def tags():
    heading("cooking's 735 tags, beside Omikuji")
    ours, theirs = (in_process(measure_tags, each) for each in ("textjury", "Omikuji"))
    ratio("fit, CPU time", ours[0], theirs[0], 2)
    figure("precision at 1", ours[1], at_least=0.72, peer=theirs[1])


def many_classes():
    heading("12,000 rows and 600 classes, beside scikit-learn")
    ours, theirs = (in_process(measure, each, 12_000, 600, 15, 2) for each in ("textjury", "scikit-learn"))
    ratio("fit", ours[0], theirs[0], 1)
    figure("accuracy", ours[2], at_least=theirs[2], peer=theirs[2])


def measure_limit():
    from textjury import TextClassifier

    model, rows, (texts, truth) = (
        TextClassifier("fast"),
        topics(200_000, 10_000, 15),
        topics(2_000, 10_000, 15, 1),
    )
    fitting = fastest(lambda: model.fit(*rows), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return fitting, peak / 1e9, one_at_a_time(model, texts) * 1e3, model.score(texts, truth)


def most_classes():
    heading("200,000 rows and 10,000 classes")
    fitting, peak, alone, accuracy = in_process(measure_limit)
    figure("fit", fitting, "s", at_most=120)
    figure("peak memory", peak, "GB", at_most=4)
    figure("predict one text", alone, "ms", at_most=1)
    figure("accuracy", accuracy)


def main():
    rows = {name: partial(short_texts, name) for name in SHORT}
    rows |= {"cooking": tags, "600": many_classes, "10000": most_classes}
    rows |= {str(place): partial(generated, shape) for place, shape in enumerate(SHAPES)}
    for name in sys.argv[1:] or rows:
        rows[name]()


if __name__ == "__main__":
    main()
