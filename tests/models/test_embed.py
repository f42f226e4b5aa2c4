"""`embed`: its probe on generated vectors, its place in the presets, and real encoders."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import textjury, tiny_encoder, topics, write_csv
from threadpoolctl import threadpool_limits

from textjury import TextClassifier, load
from textjury.data.dataset import Labels
from textjury.data.memory import as_dataset
from textjury.data.splits import cross_validation
from textjury.errors import HubUnreachableError, InputError, TooCostlyError
from textjury.experiment.plan import Plan
from textjury.kernels.threads import limit_threads
from textjury.models.base import Task
from textjury.models.embeddings import unit
from textjury.models.pretrained.costs import E5, MINILM, MPNET, MULTILINGUAL
from textjury.models.pretrained.embed import Embed
from textjury.models.pretrained.encoder import Encoder
from textjury.models.pretrained.probe import ProbeLearner, fit_probe
from textjury.text import tokenise

pytestmark = pytest.mark.usefixtures("default_with_encoders")


def task_of(texts, labels):
    dataset = as_dataset(texts, labels)
    return Task(tokenise(dataset.texts), dataset.labels, cross_validation(dataset, 5, seed=0))


class Clouds:
    """Gaussian classes in the second of three blocks. The others are noise, and each is its own encoder."""

    def __init__(self, classes, noise, multilabel=False):
        self.random, self.noise, self.multilabel = np.random.default_rng(0), noise, multilabel
        self.means = self.random.standard_normal((classes, 48))

    def blocks(self, members, noise):
        blocks = [self.random.standard_normal((len(members), width)) for width in (32, 48, 16)]
        blocks[1] = members @ self.means + noise * blocks[1]
        return [unit(block).astype(np.float32) for block in blocks]

    def draw(self, rows):
        members = np.eye(len(self.means))[np.arange(rows) % len(self.means)]
        if self.multilabel:
            members = np.maximum(members, self.random.permutation(members))
        return self.blocks(members, self.noise), members

    def fit(self, blocks, members, names=None, **changes):
        labels = members.astype(int) if self.multilabel else members.argmax(axis=1)
        task = replace(task_of([f"row{row}" for row in range(len(members))], labels), **changes)
        with threadpool_limits(1):  # as in a trial
            return fit_probe(ProbeLearner(task, blocks, np.ones(3), np.arange(3), names), None)

    def precision_at_one(self, probe):
        self.random = np.random.default_rng(1)
        blocks, members = self.draw(2000)
        parts = zip(blocks, probe.centres, probe.weights, strict=True)
        logits = probe.biases + sum(unit(block - centre) @ weights for block, centre, weights in parts)
        best = logits.argmax(axis=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).astype(int)
        return members[np.arange(len(members)), best].mean()


@pytest.mark.parametrize(
    ("classes", "rows", "multilabel"), [(2, 60, False), (6, 2100, False), (8, 120, True)]
)
def test_the_probe_finds_the_block_that_matters(classes, rows, multilabel):
    clouds = Clouds(classes, 1.5, multilabel)
    probe = clouds.fit(*clouds.draw(rows))
    assert probe.shares.tolist() == [0, 1, 0]
    assert clouds.precision_at_one(probe) > 0.95


@pytest.mark.parametrize("multilabel", [False, True])
def test_true_class_names_help_and_wrong_ones_do_no_harm(multilabel):
    clouds = Clouds(20, 2.0, multilabel)
    data, identity = clouds.draw(80), np.eye(20)
    right, wrong = (clouds.blocks(each, 0.3) for each in (identity, np.roll(identity, 1, axis=0)))
    plain, helped, misled = (
        clouds.precision_at_one(clouds.fit(*data, names)) for names in (None, right, wrong)
    )
    assert helped > plain + 0.08
    assert misled > plain - 0.02


def test_rows_count_by_their_weights():
    clouds = Clouds(2, 1.5)
    blocks, members = clouds.draw(100)
    members[40:] = members[40:, ::-1].copy()  # most labels are wrong, but those rows count for little
    weights = np.where(np.arange(100) < 40, 2.35, 0.1).astype(np.float32)
    assert clouds.precision_at_one(clouds.fit(blocks, members, weights=weights)) > 0.9


@pytest.mark.parametrize("constant", [False, True])
def test_labels_that_are_noise_get_no_flattering_validation(constant):
    clouds = Clouds(2, 1e6)
    blocks, members = clouds.draw(200)
    probe = clouds.fit([block[:1].repeat(200, axis=0) for block in blocks] if constant else blocks, members)
    rows = task_of([f"row{row}" for row in range(200)], members.argmax(axis=1)).valid_rows
    assert np.isfinite(probe.valid_logits).all()
    assert np.mean((probe.valid_logits[:, 0] > 0) == members[rows, 1]) < 0.6


@pytest.mark.parametrize(
    ("classes", "phrases"),
    [
        (["card_arrival", "TopUp", "food-safety"], ["card arrival", "Top Up", "food safety"]),
        (["好", "差"], ["好", "差"]),
        *((codes, []) for codes in ([0, 1], ["A", "B"], ["LABEL_0", "LABEL_1"], ["1.5", "2.5"])),
    ],
)
def test_only_names_that_are_words_are_read(classes, phrases):
    assert Labels(np.array(classes), np.zeros(0, int)).phrases() == phrases


@pytest.mark.parametrize(
    ("preset", "text", "rows", "encoders"),
    [
        ("default", "what is the fee for a card", 100, (E5, MINILM)),
        ("best", "what is the fee for a card", 100, (MPNET, E5)),
        ("default", "what is the fee for a card " * 30, 3_000, (MINILM,)),
        ("default", "was ist die Gebühr für eine Karte in der Stadt", 100, (MULTILINGUAL,)),
        ("best", "这张卡的费用是多少", 100, (MULTILINGUAL,)),
    ],
)
def test_the_encoders_follow_the_preset_the_language_and_the_cost(preset, text, rows, encoders):
    task = task_of([f"{text} {row}" for row in range(rows)], np.arange(rows) % 2)
    with limit_threads(2):
        assert Plan(preset=preset).settings("embed", task).encoder == encoders


def test_two_encoders_are_joined_and_can_read_from_the_cache(tmp_path):
    encoders = [tiny_encoder(), str(shutil.copytree(tiny_encoder(), tmp_path / "twin"))]
    texts, labels = topics(60, 3)
    task = task_of(texts, labels)
    settings = Plan(config={"embed": {"encoder": encoders}}).settings("embed", task)
    fit = Embed.fit(task, settings)
    assert [each["encoder"] for each in fit.record["encoders"]] == encoders
    fresh, truth = topics(60, 3, seed=1)
    model, corpus = Embed(fit.saved), tokenise(as_dataset(fresh, truth).texts)
    assert np.mean(task.labels.classes[model.logits(corpus).argmax(axis=1)] == truth) > 0.9
    vectors = model.vectors(corpus)
    assert vectors.shape == (60, 128)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)

    logits = model.logits(corpus)
    model.use_cache(task, settings)
    np.testing.assert_allclose(model.logits(corpus), logits, atol=1e-5)


def test_a_nested_estimate_encodes_each_text_once(monkeypatch):
    monkeypatch.setattr(
        "textjury.experiment.trial.prediction_speeds", lambda run, _: dict.fromkeys(run.saved, 1)
    )
    encoded, embed = [], Encoder.embed

    def counting(self, texts, *arguments, **options):
        encoded.extend(texts)
        return embed(self, texts, *arguments, **options)

    monkeypatch.setattr(Encoder, "embed", counting)
    texts, labels = topics(40)
    classifier = TextClassifier(models=["embed"], config={"embed": {"encoder": tiny_encoder()}})
    assert classifier.fit(texts, labels).results_["data"]["testing"] == "nested"
    assert sorted(filter(None, encoded)) == sorted(texts)


@pytest.fixture
def lookups(monkeypatch):
    """The names asked of a hub that does not answer."""
    asked = []

    def locate(name, *rest):
        asked.append(name)
        raise HubUnreachableError(f"{name} could not be fetched.")

    monkeypatch.setattr("textjury.hub.locate", locate)
    return asked


QUICKLY = {"gru": {"epochs": 1}}


def test_without_the_hub_the_default_goes_on_and_says_the_cost(lookups, caplog):
    results = TextClassifier(config=QUICKLY).fit(*topics(40)).results_
    assert list(results["models"]) == ["ngram", "gru", "blend"]
    assert "points of accuracy" in results["left_out"]["embed"]
    assert "could not be fetched" in caplog.text
    assert len(lookups) == 1


@pytest.mark.parametrize("options", [{"encoder": "owner/name"}, {"config": {"embed": {"encoder": MINILM}}}])
def test_an_encoder_that_the_user_named_must_be_reached(lookups, options):
    with pytest.raises(InputError, match="could not be fetched"):
        TextClassifier(**options).fit(*topics(40))


@pytest.mark.parametrize("options", [{"preset": "offline"}, {"max_size": "2MB"}])
def test_nothing_is_fetched_that_could_not_be_used(lookups, options):
    assert "embed" not in TextClassifier(config=QUICKLY, **options).fit(*topics(40)).results_["models"]
    assert not lookups


def test_many_long_texts_skip_the_encoder_before_any_download(lookups):
    texts, labels = topics(3000)
    task = task_of([f"{text} and this is it " * 25 for text in texts], labels)
    with limit_threads(1), pytest.raises(TooCostlyError, match="it would take about"):
        Embed.fit(replace(task, allowance=Plan().allowance("embed")), Plan().settings("embed", task))
    assert not lookups


def test_an_encoder_needs_a_model_that_uses_one():
    with pytest.raises(InputError, match="no model that uses"):
        Plan(preset="offline", encoder="owner/name")


def test_the_command_takes_an_encoders_folder(tmp_path):
    data = write_csv(tmp_path / "a.csv", *topics(40))
    textjury("train", data, "--models", "embed", "--encoder", tiny_encoder(), "-o", tmp_path / "run")
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert results["models"]["embed"]["settings"]["encoder"] == tiny_encoder()


def test_the_default_knows_words_that_training_never_saw(tmp_path, monkeypatch):
    try:
        Encoder.fetch(E5), Encoder.fetch(MINILM)
    except HubUnreachableError:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip("the default encoders cannot be fetched")
    words = {"animal": "dog cat horse sheep rabbit", "fruit": "apple pear banana plum cherry"}
    texts = [f"this is my {word}" for word in " ".join(words.values()).split()]
    TextClassifier(config=QUICKLY).fit(texts, np.repeat(list(words), 5)).save(tmp_path / "run")
    monkeypatch.delattr("textjury.hub.locate")  # the saved run needs nothing from the hub
    new = [f"this is my {word}" for word in ("donkey", "goat", "strawberry", "mango")]
    assert load(tmp_path / "run").predict(new).tolist() == ["animal", "animal", "fruit", "fruit"]
