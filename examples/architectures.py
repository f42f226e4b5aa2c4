"""Seven networks under one recipe, on generated sentences with one decisive word and on IMDB's reviews."""

import tempfile

import numpy as np
import pyarrow.csv
from common import arguments, panels, save, show
from sklearn.datasets import load_files

import textjury

# Without a linear model, the first is the baseline: every other is paired with it on the same test rows.
MODELS = ["gru", "mlp", "cnn", "rnn", "lstm", "transformer", "bigru"]
DECISIVE = np.array([["awful", "dull", "dreadful"], ["great", "lovely", "superb"]])  # by label
FILLER = [f"word{number}" for number in range(200)]
options = arguments(
    __doc__,
    data="imdb",
    published="The reviews are the Large Movie Review Dataset (Maas et al. 2011), at https://ai.stanford.edu/"
    "~amaas/data/sentiment/. Give its unpacked aclImdb folder, or one with train.csv.gz and test.csv.gz.",
    sentences=6000,
    length=100,
    epochs=15,
    seed=0,
)


def generated(rows, random):
    """Texts of filler with one decisive word anywhere, their labels, and the words that follow that one."""
    words = random.choice(FILLER, (rows, options.length)).astype(object)
    labels, places = random.integers(2, size=rows), random.integers(options.length, size=rows)
    words[np.arange(rows), places] = DECISIVE[labels, random.integers(3, size=rows)]
    return [" ".join(row) for row in words], labels, options.length - 1 - places


def reviews(part):
    if (options.data / part).is_dir():
        files = load_files(options.data / part, categories=["neg", "pos"], encoding="utf-8")
        return files.data, files.target
    table = pyarrow.csv.read_csv(
        options.data / f"{part}.csv.gz", parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True)
    )
    return table["text"], table["label"]


def compare(title, train, test, **settings):
    """Under the classic recipe all share a split, a vocabulary, an optimiser and a stopping rule."""
    print(f"Training {len(MODELS)} networks on {title}...", flush=True)
    config = {name: {"epochs": options.epochs, **settings} for name in MODELS}
    classifier = textjury.TextClassifier("classic", MODELS, options.seed, metric="accuracy", config=config)
    return classifier.fit(*train, test=test)


# 1. Train. One task needs nothing but to carry one word to the end, and the other is real.
random = np.random.default_rng(options.seed)
*train, _ = generated(options.sentences, random)
*test, distances = generated(options.sentences // 2, random)
train_reviews, test_reviews = reviews("train"), reviews("test")
# Epochs here are short, and the usual patience of two would stop a slow starter before it had a chance.
on_generated = compare("generated sentences", train, test, patience=options.epochs)
on_reviews = compare("the reviews", train_reviews, test_reviews)
made, real = on_generated.results_["models"], on_reviews.results_["models"]


def gain(name):
    """Points of accuracy over the GRU on the reviews, and the ends of the paired 95% interval."""
    paired = real[name]["against_baseline"]
    return 100 * np.array([paired["difference"], *paired["interval"]])


show(
    "Test accuracy on both tasks, then the gains and costs on the reviews",
    ["Model", "Generated", "Reviews", "Points over gru", "Parameters", "Best epoch", "Training (s)"],
    [
        (
            name,
            f"{made[name]['test']['accuracy']:.3f}",
            f"{model['test']['accuracy']:.3f}",
            "" if name == "gru" else "{:+.1f} ({:+.1f} to {:+.1f})".format(*gain(name)),
            f"{model['parameters']:,}",
            model["best_epoch"],
            f"{model['train_seconds']:.1f}",
        )
        for name, model in real.items()
    ],
)

# 2. What do gates add to a plain RNN?
for title, models in (("generated sentences", made), ("the reviews", real)):
    accuracy = {name: 100 * model["test"]["accuracy"] for name, model in models.items()}
    print(
        f"On {title}, gru is {accuracy['gru'] - accuracy['rnn']:+.1f} points from rnn, "
        f"and lstm {accuracy['lstm'] - accuracy['rnn']:+.1f}."
    )


# 3. Does the large network earn its size? Take half a point as the least gain that is worth paying for.
def verdict(points, low, high):
    if low <= 0:
        return "no, it is worse" if high < 0 else "no, these rows cannot tell it from gru"
    return "yes" if points >= 0.5 else "only where every error is costly"


size, time = (real["bigru"][cost] / real["gru"][cost] for cost in ("parameters", "train_seconds"))
print(
    f"bigru has {size:.1f} times the parameters of gru and trains {time:.1f} times as long, for "
    f"{gain('bigru')[0]:+.1f} points. Does it earn that? The answer is {verdict(*gain('bigru'))}."
)
print("The intervals cover the luck of the test rows. For the luck of training, try another --seed.")

# 4. Where do the errors on generated sentences fall? A saved run can predict with any of its models.
with tempfile.TemporaryDirectory() as folder:
    on_generated.save(f"{folder}/run")
    correct = {name: textjury.load(f"{folder}/run", name).predict(test[0]) == test[1] for name in MODELS}
fifth = distances * 5 // options.length
spans = [f"{distances[fifth == part].min()}-{distances[fifth == part].max()}" for part in range(5)]
by_distance = {name: np.bincount(fifth, hits) / np.bincount(fifth) for name, hits in correct.items()}
show(
    "Accuracy on generated sentences, by the words after the decisive one",
    ["Model", *spans],
    [(name, *(f"{share:.3f}" for share in shares)) for name, shares in by_distance.items()],
)

figure, (left, right) = panels(2)
for row, name in enumerate(MODELS):
    left.plot(spans, by_distance[name], ".-", color=f"C{row}", label=name)
    right.plot(real[name]["interval"], [name, name], color=f"C{row}")
    right.plot(real[name]["test"]["accuracy"], name, "o", color=f"C{row}")
left.set(title="Generated sentences", xlabel="Words after the decisive one", ylabel="Test accuracy")
right.set(title="Reviews", xlabel="Test accuracy, with its 95% interval")
left.legend(ncols=2)
right.invert_yaxis()
save(figure, options.plots, "architectures")
