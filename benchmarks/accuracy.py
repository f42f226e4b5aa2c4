"""`textjury train` with no options on eight sets, beside the quick peers. Name sets to run only those."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import peers
from harness import command, data_file, figure, heading, in_process, read_rows

# The best score of these peers once tuned for the set. It stands in wherever their fixed settings do worse.
TO_BEAT = {
    "imdb": 0.918,
    "banking77": 0.913,
    "trec": 0.908,
    "sst2": 0.823,
    "tweeteval_emotion": 0.709,
    "sms_spam": 0.993,
    "waimai_zh": 0.891,
    "goemotions": 0.546,
}


def peer_scores(name):
    """Accuracy on test, or micro F1 where rows have several labels."""
    from sklearn.metrics import accuracy_score, f1_score
    from sklearn.preprocessing import MultiLabelBinarizer

    (texts, labels), (test_texts, truth) = read_rows(name, "train"), read_rows(name, "test")
    if any("|" in label for label in labels):
        valid_texts, valid_labels = read_rows(name, "valid")
        sets = [[label.split("|") for label in part] for part in (labels, valid_labels, truth)]
        train_y, valid_y, truth = map(MultiLabelBinarizer().fit(sets[0]).transform, sets)
        predicted = peers.balanced_logistic((texts, train_y), (valid_texts, valid_y), test_texts)
        return {"logistic": f1_score(truth, predicted, average="micro")}
    long_texts = np.mean([len(text) for text in texts]) > 500
    fasttext = peers.FastText() if long_texts else peers.FastText(dim=50, epoch=50)
    predicted = {
        "fastText": fasttext.fit(texts, labels).predict(test_texts),
        "TF-IDF": peers.tfidf_svm().fit(texts, labels).predict(test_texts),
        "with characters": peers.tfidf_svm(peers.both_tfidf).fit(texts, labels).predict(test_texts),
    }
    if len(set(labels)) == 2:
        predicted["NB"] = peers.naive_bayes_svm(texts, labels, test_texts)
    return {peer: accuracy_score(truth, answers) for peer, answers in predicted.items()}


def train(name, *options):
    """results.json, seconds and peak GB."""
    with tempfile.TemporaryDirectory() as scratch:
        files = data_file(name, "train.csv.gz"), "--test", data_file(name, "test.csv.gz")
        seconds, peak = command("train", *files, "-o", Path(scratch, "run"), *options)
        return json.loads(Path(scratch, "run", "results.json").read_text()), seconds, peak


def ours(name):
    results, seconds, peak = train(name)
    metric = "micro_f1" if results["data"]["multilabel"] else "accuracy"
    scores = {model: found["test"][metric] for model, found in results["models"].items()}
    winner = results["models"][results["winner"]]["test"]
    listed = ", ".join(f"{model} {score:.4f}" for model, score in scores.items())
    print(
        f"{name}: {listed}; {results['winner']} wins, macro F1 {winner['macro_f1']:.3f}, "
        f"ECE {winner['ece']:.3f}; {seconds:.1f} s, {peak:.2f} GB",
        flush=True,
    )
    return {"score": winner[metric], "ece": winner["ece"], "seconds": seconds, "gru": scores["gru"]}


def main(names=tuple(TO_BEAT)):
    found, best = {name: ours(name) for name in names}, {}
    for name in names:
        scores = in_process(peer_scores, name)
        print(f"{name}: " + ", ".join(f"{peer} {score:.4f}" for peer, score in scores.items()), flush=True)
        best[name] = max(TO_BEAT[name], *scores.values())
    heading("The default preset on test, beside the best peer")
    for name in names:
        least = max(best[name] - 0.005, 0.925 * (name == "imdb"))
        figure(name, found[name]["score"], at_least=least, peer=best[name])
    figure(
        "mean lead, in points",
        100 * np.mean([found[name]["score"] - best[name] for name in names]),
        at_least=1,
    )
    for name in {"imdb", "banking77"} & set(names):
        figure(f"{name}: calibration error", found[name]["ece"], at_most=0.03)
    if "imdb" in names:
        figure("imdb: gru alone", found["imdb"]["gru"], at_least=0.9)
        figure(
            "slowest set's seconds",
            max(each["seconds"] for each in found.values()),
            "s",
            at_most=found["imdb"]["seconds"],
        )


if __name__ == "__main__":
    main(sys.argv[1:] or tuple(TO_BEAT))
