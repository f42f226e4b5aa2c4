"""What every registered model must do."""

import functools
import pickle

import msgspec
import numpy as np
import pytest
import torch
from support import QUICK, tagged, tiny_encoder, topics

from textjury import TextClassifier, load
from textjury.data.memory import as_dataset
from textjury.experiment.plan import Plan
from textjury.experiment.split import split_rows
from textjury.models import REGISTRY, family
from textjury.models.base import Task

every_model = pytest.mark.parametrize("name", REGISTRY)
ODD_TEXTS = ["", "   ", "entirely unknown words", "😀", "cue0x1\0\n\t", "cue1x1 filler3 " * 3000]


def changes_for(name):
    if family(name).pretrained:
        return {"encoder": tiny_encoder()} | (QUICK | {"learning_rate": 0.004} if name == "finetune" else {})
    return QUICK if hasattr(family(name).model.defaults(name, small_task()), "epochs") else {}


def quick(name, **options):
    return TextClassifier(models=[name], config={name: changes_for(name)}, **{"device": "cpu"} | options)


def settings_for(name, task):
    return msgspec.structs.replace(family(name).model.defaults(name, task), **changes_for(name))


@functools.cache
def small_task():
    dataset = as_dataset(*topics(80))
    split = split_rows(dataset, Plan(preset="classic"))
    return Task(split.corpus, dataset.labels, split.folds)


@functools.cache
def fitted(name, classes=3):
    return quick(name).fit(*topics(240, classes), valid=topics(90, classes, seed=1))


@every_model
@pytest.mark.parametrize("classes", [2, 3])
def test_it_learns_and_gives_probabilities(name, classes):
    texts, labels = topics(120, classes, seed=2)
    classifier = fitted(name, classes)
    probabilities = classifier.predict_proba(texts + ODD_TEXTS)
    assert probabilities.shape == (120 + len(ODD_TEXTS), classes)
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert classifier.score(texts, labels) >= 0.95


@every_model
def test_it_learns_several_labels_a_row(name):
    classifier = quick(name).fit(*tagged(), valid=tagged(80, seed=1), test=tagged(80, seed=2))
    assert classifier.results_["models"][name]["test"]["micro_f1"] >= 0.95
    texts, labels = tagged(40, seed=3)
    assert (
        np.mean(
            [found == true for found, true in zip(classifier.predict(texts).tolist(), labels, strict=True)]
        )
        >= 0.8
    )


@every_model
def test_it_predicts_a_class_of_one_row_in_a_hundred(name):
    def lopsided(seed):
        texts, labels = topics(3000, seed=seed)
        rows = [row for row, label in enumerate(labels) if label == "class0" or row < 30]
        return [texts[row] for row in rows], [labels[row] for row in rows]

    results = quick(name).fit(*lopsided(0), valid=lopsided(1), test=lopsided(2)).results_
    assert results["metric"] == "macro_f1"
    assert results["breakdown"]["recall"][1] >= 0.5
    assert results["breakdown"]["precision"][1] >= 0.5


@every_model
def test_a_text_scores_the_same_alone_and_in_any_batch(name):
    texts = topics(30, 3, seed=3)[0] + ODD_TEXTS
    together = fitted(name).predict_proba(texts)
    np.testing.assert_allclose(fitted(name).predict_proba(texts[::-1])[::-1], together, atol=1e-4)
    alone = np.concatenate([fitted(name).predict_proba([text]) for text in texts])
    np.testing.assert_allclose(alone, together, atol=1e-4)


@every_model
def test_equivalent_spellings_score_the_same(name):
    one, other = fitted(name).predict_proba(["cue1x1 café don't", "ｃｕｅ１ｘ１ cafe\u0301 don’t"])
    np.testing.assert_allclose(one, other, atol=1e-6)


@every_model
def test_saving_and_pickling_change_nothing(name, tmp_path):
    classifier, texts = fitted(name), topics(30, 3, seed=3)[0] + ODD_TEXTS
    copy = pickle.loads(pickle.dumps(classifier))
    copy.save(tmp_path / "run")
    for other in (copy, load(tmp_path / "run", device="cpu")):
        np.testing.assert_array_equal(other.predict_proba(texts), classifier.predict_proba(texts))


@every_model
def test_a_seed_fixes_the_model_and_leaves_global_state_alone(name):
    state, threads = torch.manual_seed(5).get_state(), torch.get_num_threads()
    again = quick(name).fit(*topics(240, 3), valid=topics(90, 3, seed=1))
    texts = topics(30, 3, seed=3)[0]
    np.testing.assert_array_equal(again.predict_proba(texts), fitted(name).predict_proba(texts))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


@every_model
def test_held_out_rows_teach_it_nothing(name):
    """Swapping new words in the validation rows for other new words leaves their scores as they were."""
    (train, labels), (valid, valid_labels) = topics(80), topics(20, seed=1)
    logits = []
    for extra in ("ωω ψψ ωω ψψ", "φφ χχ ξξ ζζ"):
        dataset = as_dataset(train, labels), as_dataset([f"{text} {extra}" for text in valid], valid_labels)
        split = split_rows(dataset[0], Plan(preset="fast"), dataset[1])
        task = Task(split.corpus, split.development.labels, split.folds, refit=False)
        logits.append(family(name).model.fit(task, settings_for(name, task)).valid_logits)
    np.testing.assert_allclose(*logits, atol=1e-5)


@every_model
def test_a_search_varies_its_settings(name):
    settings = settings_for(name, small_task())
    varied = family(name).model.vary(settings, np.random.default_rng(0))
    assert varied != settings
    assert np.isfinite(family(name).model.fit(small_task(), varied).valid_logits).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@every_model
@pytest.mark.parametrize("preset", ["default", "classic"])
def test_a_model_trained_on_a_gpu_predicts_on_the_cpu(name, preset, tmp_path):
    quick(name, device="cuda", preset=preset).fit(*topics(240, 3), valid=topics(90, 3, seed=1)).save(
        tmp_path / "run"
    )
    assert load(tmp_path / "run", device="cpu").score(*topics(120, 3, seed=2)) >= 0.9
