"""One text at a time through the API and the command line, and a cold start. server.py has the server's."""

import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
from harness import fastest, figure, heading, in_process, ratio, read_rows

SETS = ("sst2", "banking77")
OPENING = "import sys; texts = sys.stdin.read().splitlines(); "
PEER_SCRIPTS = {
    "scikit-learn": "import pickle; print(pickle.load(open(sys.argv[1], 'rb')).predict(texts))",
    "fastText": "import fasttext; print(fasttext.load_model(sys.argv[1]).predict(texts))",
}


def one_text(contender, name, folder):
    """The median and the 99th percentile in microseconds, over texts that each come once."""
    from textjury import TextClassifier

    texts, labels = read_rows(name, "train")
    saved = Path(folder, f"{name}-{contender}")
    if contender == "fastText":
        model = peers.FastText(epoch=25).fit(texts, labels).model  # bare: Polars would cost one text more
        model.save_model(str(saved))
        predict = lambda texts: model.predict([texts[0].lower()])  # noqa: E731
    elif contender == "scikit-learn":
        model = peers.tfidf_svm().fit(texts, labels)
        saved.write_bytes(pickle.dumps(model))
        predict = model.predict
    else:
        model = TextClassifier(models=[contender]).fit(texts, labels)
        model.save(saved)
        predict = model.predict
    seconds = []
    for text in read_rows(name, "test")[0][:1_800]:
        started = time.perf_counter()
        predict([text.replace("\n", " ")])
        seconds.append(time.perf_counter() - started)
    return (np.percentile(seconds[10:], [50, 99]) * 1e6).tolist()


def process(*arguments):
    line = [sys.executable, *map(str, arguments)]
    return fastest(
        lambda: subprocess.run(line, input=b"not good at all\n", capture_output=True, check=True), 7
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name in SETS:
            heading(f"One text of {name}")
            found = {
                each: in_process(one_text, each, name, folder) for each in ("ngram", "gru", *PEER_SCRIPTS)
            }
            for model, most in (("ngram", 100), ("gru", 500)):
                figure(f"TextClassifier.predict, {model}: median", found[model][0], "us", at_most=most)
                figure("  99th percentile", found[model][1], "us")
            ours = process("-m", "textjury", "predict", Path(folder, f"{name}-ngram"))
            figure("a whole predict process, ngram", ours, "s", at_most=1)
            figure(
                "a whole predict process, gru",
                process("-m", "textjury", "predict", Path(folder, f"{name}-gru")),
                "s",
            )
            for peer, script in PEER_SCRIPTS.items():
                ratio(f"ngram's call, against {peer}", found["ngram"][0], found[peer][0], unit="us")
                theirs = process("-c", OPENING + script, Path(folder, f"{name}-{peer}"))
                ratio(f"ngram's process, against {peer}", ours, theirs)


if __name__ == "__main__":
    main()
