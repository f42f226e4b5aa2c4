"""The presets on a few hundred labels, beside four peers. Name parts, or sets, to run only those.

The parts are default, best, full, imdb, languages, fasttext, sklearn, model2vec and setfit, which alone takes
half an hour. The last two are in benchmarks/few-requirements.txt, and run in the environment .venv/few.
"""

import csv
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from accuracy import train
from harness import TUNED_ALLOCATOR, command, data_file, figure, heading, in_process, ratio, read_rows

SETS = ("banking77", "trec", "sst2", "tweeteval_emotion")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PEERS_PYTHON = Path(__file__).parents[1] / ".venv" / "few" / "bin" / "python"
PEERS = {
    "fasttext": sys.executable,
    "sklearn": sys.executable,
    "model2vec": PEERS_PYTHON,
    "setfit": PEERS_PYTHON,
}
DRAWS = 3  # of 200 rows in each other language


def winner_accuracy(name, results):
    scores = {model: found["test"]["accuracy"] for model, found in results["models"].items()}
    listed = ", ".join(f"{model} {score:.4f}" for model, score in scores.items())
    print(f"{name}: {listed}; {results['winner']} wins", results["left_out"] or "", flush=True)
    return scores[results["winner"]]


def preset(title, names, least_mean, most_seconds, *options):
    """Each set's accuracy, and the seconds of the whole command."""
    heading(title)
    found = {}
    for name in names:
        results, seconds, _ = train(name, "--device", "cpu", *options)
        found[name] = winner_accuracy(name, results), seconds
        figure(f"{name}: whole command", seconds, "s", at_most=most_seconds)
    figure("mean accuracy", np.mean([score for score, _ in found.values()]), at_least=least_mean)
    return found


def logistic_on(encode):
    """A learner: logistic regression on unit vectors, with a cross-validated penalty."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.preprocessing import normalize

    def fit(texts, labels):
        folds = KFold(shuffle=True, random_state=0)
        head = GridSearchCV(LogisticRegression(max_iter=1_000), {"C": [1, 10, 100]}, cv=folds)
        head.fit(normalize(encode(list(texts))), labels)
        return lambda new: head.predict(normalize(encode(list(new))))

    return fit


def fasttext():
    """Its usual 5 epochs learn nothing from so few rows."""
    import peers

    return lambda *rows: peers.FastText(dim=50, epoch=500, bucket=200_000).fit(*rows).predict


def sklearn():
    import peers

    return lambda *rows: peers.tfidf_svm(peers.both_tfidf).fit(*rows).predict


def setfit():
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    def fit(texts, labels):
        model = SetFitModel.from_pretrained(MINILM, device="cpu")
        with tempfile.TemporaryDirectory() as scratch:
            arguments = TrainingArguments(scratch, batch_size=16, num_iterations=20, save_strategy="no")
            rows = Dataset.from_dict({"text": texts, "label": labels})
            Trainer(model, arguments, train_dataset=rows).train()
        return model.predict

    return fit


def model2vec():
    """Static vectors distilled from MiniLM. Its own trainer would stop early on a tenth of so few rows."""
    from model2vec.distill import distill

    return logistic_on(distill(MINILM, device="cpu").encode)


def peer_results(peer, names):
    """Each set's accuracy, and the seconds to train and test, without imports or distilling."""
    fit, found = globals()[peer](), []
    for name in names:
        train_rows, (texts, truth) = read_rows(name, "train"), read_rows(name, "test")
        started = time.perf_counter()
        predicted = fit(*train_rows)(texts)
        found.append((float(np.mean(np.asarray(predicted) == truth)), time.perf_counter() - started))
    return found


def beside(peer, ours):
    heading(f"The default preset on few labels, beside {peer}")
    if not Path(PEERS[peer]).exists():
        print(f"{peer} is left out: `make bench` installs it.")
        return
    env = None if peer == "fasttext" else TUNED_ALLOCATOR  # fastText can end in NaN on reused memory
    theirs = in_process(peer_results, peer, list(ours), env=env, python=PEERS[peer])
    for (name, (score, seconds)), (their_score, their_seconds) in zip(ours.items(), theirs, strict=True):
        figure(name, score, peer=their_score)
        ratio(f"{name}: train and test", seconds, their_seconds)
    figure("mean accuracy", np.mean(list(ours.values()), axis=0)[0], peer=np.mean(theirs, axis=0)[0])


def draw(name, seed):
    """200 training rows, and up to 1,600 test rows."""
    if name == "AJGT":
        from textjury.data.read import read_dataset

        dataset = read_dataset(data_file("as-saved", "AJGT.xlsx"))
        labels = dataset.labels.classes[dataset.labels.targets].tolist()
        rows, test = list(zip(dataset.texts.to_pylist(), labels, strict=True)), []
    else:
        rows, test = (list(zip(*read_rows(name, part), strict=True)) for part in ("train", "test"))
    random = np.random.default_rng(seed)
    rows, test = ([part[row] for row in random.permutation(len(part))] for part in (rows, test))
    return rows[:200], (test or rows[200:])[:1_600]


def frozen_accuracy(name):
    from sentence_transformers import SentenceTransformer

    fit, scores = logistic_on(SentenceTransformer(MULTILINGUAL, device="cpu").encode), []
    for seed in range(DRAWS):
        rows, (texts, truth) = (zip(*part, strict=True) for part in draw(name, seed))
        scores.append(np.mean(fit(*rows)(texts) == np.array(truth)))
    return float(np.mean(scores))


def languages():
    heading(f"200 rows that are not English, mean of {DRAWS} draws")
    for name in ("waimai_zh", "AJGT"):
        scores = {"default": [], "offline": []}
        for seed in range(DRAWS):
            with tempfile.TemporaryDirectory() as scratch:
                files = [Path(scratch, f"{part}.csv") for part in ("train", "test")]
                for path, rows in zip(files, draw(name, seed), strict=True):
                    with path.open("w", newline="", encoding="utf-8") as file:
                        csv.writer(file).writerows([("text", "label"), *rows])
                for each, found in scores.items():
                    run = Path(scratch, each)
                    command(
                        "train", files[0], "--test", files[1], "--preset", each, "--device", "cpu", "-o", run
                    )
                    found.append(winner_accuracy(name, json.loads((run / "results.json").read_text())))
        others = {
            "offline": np.mean(scores["offline"]),
            "the frozen encoder": in_process(frozen_accuracy, name),
        }
        for other, score in others.items():
            figure(f"{name}: default, beside {other}", np.mean(scores["default"]), at_least=score, peer=score)


def main(words):
    names = [name for name in SETS if name in words] or SETS
    few = [f"few/{name}" for name in names]
    parts = set(words) - set(SETS) or {"default", "best", "full", "imdb", "languages", *PEERS}
    if parts & {"default", *PEERS}:
        ours = preset("The default preset on few labels", few, 0.83, 30)
        for peer in sorted(parts & set(PEERS)):
            beside(peer, ours)
    if "best" in parts:
        preset("The best preset on few labels", few, 0.865, 180, "--preset", "best")
    if "full" in parts:
        preset("The default preset on every label", names, 0.9, 90)
    if "imdb" in parts:
        preset("The default preset on many long texts", ["imdb"], 0.926, 45)
    if "languages" in parts:
        languages()


if __name__ == "__main__":
    main(sys.argv[1:])
