"""The fast and default presets on IMDB beside fastText and scikit-learn; the budget; a wanted precision."""

import tempfile
import time
from pathlib import Path

import numpy as np
import peers
from accuracy import train
from harness import fastest, figure, heading, in_process, ratio, read_rows


def fit_and_predict(contender):
    """Seconds from raw strings to a model and to 25,000 labels, once libraries are loaded; and accuracy."""
    from textjury import TextClassifier

    make = {
        "textjury": lambda: TextClassifier("fast"),
        "fastText": peers.FastText,
        "scikit-learn": peers.tfidf_svm,
    }[contender]
    (texts, labels), (test_texts, truth) = read_rows("imdb", "train"), read_rows("imdb", "test")
    model, repeats = make().fit(texts[::100], labels[::100]), 1 if contender == "scikit-learn" else 3
    fitting = fastest(lambda: model.fit(texts, labels), repeats)
    answers = []
    predicting = fastest(lambda: answers.append(model.predict(test_texts)), repeats)
    megabytes = None
    if contender == "textjury":
        with tempfile.TemporaryDirectory() as scratch:
            model.save(Path(scratch, "run"))
            megabytes = sum(path.stat().st_size for path in Path(scratch, "run").iterdir()) / 1e6
    return fitting, predicting, float(np.mean(answers[0] == np.array(truth))), megabytes


def tuned_script():
    peers.tuned_tfidf_svm(*read_rows("imdb", "train"), read_rows("imdb", "test")[0])


def fast_preset():
    heading("The fast preset on IMDB, from raw strings")
    fitting, predicting, accuracy, megabytes = in_process(fit_and_predict, "textjury")
    for peer, targets in (("fastText", (2, 2)), ("scikit-learn", (10, 14))):
        theirs = in_process(fit_and_predict, peer)
        ratio(f"fit, against {peer}", fitting, theirs[0], targets[0])
        ratio(f"predict 25,000, against {peer}", predicting, theirs[1], targets[1])
        figure(f"accuracy, beside {peer}", accuracy, at_least=0.91, peer=theirs[2])
    figure("saved run", megabytes, "MB", at_most=20)


def default_preset():
    heading("The whole default command on IMDB")
    _, seconds, peak = train("imdb")
    started = time.perf_counter()
    in_process(tuned_script)
    ratio("against the tuned scikit-learn script", seconds, time.perf_counter() - started, 1 / 1.5)
    figure("peak memory", peak, "GB", at_most=2)


def promises():
    heading("Budgets and precision")
    for name, budget in (("imdb", 20), ("trec", 30)):
        figure(
            f"{name}: --budget {budget}s", train(name, "--budget", budget)[1], "s", 0.9 * budget, 1.1 * budget
        )
    for name, positive in (("imdb", "pos"), ("sms_spam", "spam")):
        found = train(name, "--preset", "fast", "--min-precision", 0.95, "--positive", positive)[0][
            "breakdown"
        ]
        place = found["classes"].index(positive)
        chosen = sum(count for _, predicted, count in found["confusions"] if predicted == place)
        least = 0.95 - 1.96 * (0.95 * 0.05 / chosen) ** 0.5
        figure(f"{name}: --min-precision 0.95", found["precision"][place], at_least=least)


def main():
    fast_preset()
    default_preset()
    promises()


if __name__ == "__main__":
    main()
