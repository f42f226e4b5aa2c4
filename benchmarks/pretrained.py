"""The best preset on four short-text sets, and embedding beside sentence-transformers."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from accuracy import train
from harness import (
    TUNED_ALLOCATOR,
    command,
    data_file,
    fastest,
    figure,
    heading,
    in_process,
    ratio,
    read_rows,
)

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Frozen MiniLM beside word TF-IDF in one LinearSVC, tuned separately.
TO_BEAT = {"banking77": 0.942, "trec": 0.958, "sst2": 0.849, "tweeteval_emotion": 0.779}


def embed(ours):
    """Seconds for short texts and for long ones, and the accuracy of one classifier on the short ones."""
    from sentence_transformers import SentenceTransformer
    from sklearn.preprocessing import normalize
    from sklearn.svm import LinearSVC

    from textjury.models.pretrained.encoder import Encoder

    if ours:
        encoder = Encoder.fetch(MINILM, 256)

        def encode(texts):
            return encoder.embed(texts)[:, 0]
    else:
        encode = SentenceTransformer(MINILM, device="cpu").encode
    (texts, labels), (test_texts, truth) = read_rows("trec", "train"), read_rows("trec", "test")
    reviews = read_rows("imdb", "test")[0][::125]
    test, vectors = normalize(encode(test_texts)), []
    seconds = [fastest(lambda batch=batch: vectors.append(encode(batch)), 1) for batch in (texts, reviews)]
    return *seconds, LinearSVC().fit(normalize(vectors[0]), labels).score(test, truth)


def embedding():
    heading("Embedding with all-MiniLM-L6-v2, beside sentence-transformers")
    ours, theirs = in_process(embed, True), in_process(embed, False, env=TUNED_ALLOCATOR)
    ratio("5,452 questions", ours[0], theirs[0], 1.5)
    ratio("200 reviews, 256 tokens at most", ours[1], theirs[1], 1.5)
    figure("accuracy on trec", ours[2], at_least=theirs[2] - 0.003, peer=theirs[2])


def starting():
    heading("A whole predict process on one text, with embed")
    with tempfile.TemporaryDirectory() as scratch:
        (text := Path(scratch, "one.csv")).write_text("text\nwhere is my card\n")
        for name, options in {"default encoders": [], "multilingual": ["--encoder", MULTILINGUAL]}.items():
            run = Path(scratch, name)
            command(
                "train", data_file("few", "trec", "train.csv.gz"), "--models", "embed", *options, "-o", run
            )
            figure(name, min(command("predict", run, text)[0] for _ in range(4)), "s", at_most=1.5)


def best(names):
    heading("The best preset on test, beside MiniLM with TF-IDF")
    leads = []
    for name in names:
        results, seconds, peak = train(name, "--preset", "best", "--device", "cpu")
        scores = {model: found["test"]["accuracy"] for model, found in results["models"].items()}
        listed = ", ".join(
            f"{model} {score:.4f} in {results['models'][model]['train_seconds']:.0f} s"
            for model, score in scores.items()
        )
        print(f"{name}: {listed}; {results['winner']} wins; {peak:.1f} GB", results["left_out"] or "")
        figure(name, scores[results["winner"]], at_least=TO_BEAT[name] + 1e-4, peer=TO_BEAT[name])
        figure(f"{name}: whole command", seconds, "s", at_most=600)
        leads.append(scores[results["winner"]] - TO_BEAT[name])
    figure("mean lead, in points", 100 * np.mean(leads), at_least=1.5)


if __name__ == "__main__":
    if not sys.argv[1:]:
        embedding()
        starting()
    best(sys.argv[1:] or TO_BEAT)
