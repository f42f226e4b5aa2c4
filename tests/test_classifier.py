import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import precision_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer
from support import tagged, topics

from textjury import InputError, TextClassifier, load


def test_a_clone_has_the_parameters_and_not_the_fit():
    original = TextClassifier(models=["lasso"], seed=3, config={"lasso": {"patience": 2}}).fit(*topics())
    copy = clone(original)
    assert copy.get_params() == original.get_params()
    with pytest.raises(NotFittedError):
        copy.predict(["text"])


def test_it_works_in_a_pipeline_under_cross_validation():
    texts, labels = topics()
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame["body"]), TextClassifier("fast"))
    for scoring in (None, "roc_auc", "f1_macro"):
        assert (
            cross_val_score(pipeline, pd.DataFrame({"body": texts}), labels, cv=3, scoring=scoring).min()
            > 0.95
        )


def test_a_grid_search_finds_the_better_settings():
    grid = {"config": [{"lasso": {"vocabulary": size}} for size in np.array([4, 1000])]}
    search = GridSearchCV(TextClassifier(models=["lasso"]), grid, cv=2).fit(*topics())
    assert search.best_params_["config"]["lasso"]["vocabulary"] == 1000
    assert search.predict(["cue1x0"]).tolist() == ["class1"]


@pytest.mark.parametrize("names", [(7, 3), (True, False), ("01", "NA"), (1.0, 2.5)])
def test_labels_come_back_in_their_own_type(names, tmp_path):
    classifier = TextClassifier("fast").fit(topics()[0], list(names) * 120)
    classifier.save(tmp_path / "run")
    for each in (classifier, load(tmp_path / "run")):
        predicted = each.predict(["cue0x0", "cue1x0"]).tolist()
        assert predicted == list(names)
        assert type(predicted[0]) is type(names[0])
        assert each.classes_.tolist() == sorted(names)


def test_no_texts_give_no_predictions():
    classifier = TextClassifier("fast").fit(*topics())
    assert classifier.predict([]).shape == (0,)
    assert classifier.predict_proba([]).shape == (0, 2)


def test_a_label_matrix_goes_in_and_comes_out():
    texts, labels = tagged()
    matrix = MultiLabelBinarizer().fit_transform(labels)
    assert (TextClassifier("fast").fit(texts, matrix).predict(texts) == matrix).mean() > 0.99


def test_lasso_names_each_classs_strongest_words():
    strongest = TextClassifier(models=["lasso"]).fit(*topics(300, 3)).results_["models"]["lasso"]["strongest"]
    assert [sorted(word for word, _ in words[:3]) for words in strongest] == [
        [f"cue{c}x{i}" for i in range(3)] for c in range(3)
    ]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("gru", 6_336 + 33), ("lstm", 8_320 + 33), ("rnn", 2_080 + 33), ("bigru", 74_496 + 8_256 + 65)],
)
def test_classic_networks_have_the_published_sizes(name, parameters):
    found = (
        TextClassifier("classic", [name], config={name: {"vocabulary": 20, "epochs": 2}})
        .fit(*topics())
        .results_["models"][name]
    )
    assert found["parameters"] == parameters + 20 * found["settings"]["embedding"]
    assert len(found["epoch_seconds"]) == 2


def murky(rows, seed, classes=2):
    """Half of the texts are clear, and the other half are known to be a toss-up."""
    clear, unclear = topics(rows, classes, seed), topics(rows, classes, seed + 1, noise=1.0)
    return clear[0] + [text.replace("cue", "murk") for text in unclear[0]], clear[1] + unclear[1]


@pytest.mark.parametrize("positive", ["class0", "class1"])
def test_a_least_precision_sets_a_threshold_that_travels(positive, tmp_path):
    TextClassifier("fast", min_precision=0.9, positive=positive).fit(*murky(600, 0)).save(tmp_path / "run")
    texts, labels = murky(1000, 5)
    predicted = load(tmp_path / "run").predict(texts)
    assert precision_score(labels, predicted, pos_label=positive) > 0.88
    assert (predicted == positive).sum() >= 490


@pytest.mark.parametrize("options", [{"abstain_below": 0.7}, {"min_precision": 0.97}])
def test_it_abstains_when_unsure(options):
    classifier = TextClassifier("fast", **options).fit(*murky(600, 0, 3), test=murky(300, 5, 3))
    assert classifier.predict(["cue2x0 filler1 cue2x1", "filler1 filler2"]).tolist() == ["class2", None]
    scores = classifier.results_["models"]["ngram"]["test"]
    assert 0.45 < scores["answered"] < 0.56
    assert scores["accuracy_when_answered"] > 0.93


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "quick"}, "no preset called 'quick'"),
        ({"models": ["gur"]}, "no model called 'gur'"),
        ({"models": "gru"}, "must be a list"),
        ({"models": ["gru", "blend"]}, "two beside blend"),
        ({"metric": "f2"}, "no metric"),
        ({"budget": "soon"}, "not a length of time"),
        ({"seed": None}, "whole number"),
        ({"config": {"gru": {"clip": float("inf")}}}, "clip"),
        ({"preset": "fast", "vectors": "glove.txt"}, "no such network"),
        ({"vectors": "missing.txt"}, "missing.txt"),
        ({"threads": 0}, "at least 1"),
        ({"min_precision": 95}, "between 0 and 1"),
        ({"positive": "class7"}, "positive class"),
        ({"preset": "fast", "config": {"ngram": {"order": 2}}}, "no setting 'order'"),
        ({"preset": "fast", "config": {"ngram": {"word_order": 0}}}, "word_order"),
        ({"preset": "fast", "config": {"gru": {"units": 2}}}, "settings for 'gru'"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        TextClassifier(**options).fit(*topics(20))
