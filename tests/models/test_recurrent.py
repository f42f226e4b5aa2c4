"""Recurrent classifiers on the kernels, against the torch module that trains them on a GPU."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from textjury.data.dataset import Labels
from textjury.data.splits import Fold
from textjury.errors import TrainingError
from textjury.kernels.threads import limit_threads
from textjury.models import family
from textjury.models.base import Task
from textjury.models.embeddings import ppmi_svd
from textjury.models.ensemble import FoldData, encode
from textjury.models.neural.network import forward, predict
from textjury.models.recurrent.gpu import TorchNetwork
from textjury.models.recurrent.model import Recurrent, RecurrentSettings
from textjury.models.recurrent.training import Trainer
from textjury.models.supervision import Objective
from textjury.serialisation import Saved
from textjury.text import START, UNKNOWN, Ragged, Vocabulary, tokenise

WORDS = [f"w{number}" for number in range(60)]
RANDOM = np.random.default_rng(0)
TEXTS = ["", *(" ".join(RANDOM.choice(WORDS, length)) for length in RANDOM.integers(1, 90, 119))]
ROWS = np.arange(len(TEXTS))
NETWORKS = [
    {"cell": "gru", "units": 20, "bidirectional": True, "pool": True},
    {"cell": "gru", "units": 16, "bidirectional": True, "dense": 7},
    {"cell": "lstm", "units": 32, "bidirectional": True, "pool": True},
    {"cell": "lstm", "units": 33},
    {"cell": "rnn", "units": 5, "pool": True, "dense": 16},
]


def task_of(targets, classes, **options):
    folds = [Fold(ROWS[fold != ROWS % 3], ROWS[fold::3]) for fold in range(3)]
    return Task(tokenise(TEXTS), Labels(np.arange(classes), targets), folds, **options)


def in_torch(settings, weights):
    network = TorchNetwork(settings, len(weights["words.weight"]), len(weights[settings.head_names[-1][1]]))
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return network.double().eval()


def torch_loss(logits, targets):
    if logits.shape[1] > 1 and targets.ndim == 1:
        return cross_entropy(logits, torch.tensor(targets), reduction="none")
    expected = torch.tensor(targets).reshape(logits.shape).to(logits.dtype)
    return binary_cross_entropy_with_logits(logits, expected, reduction="none").sum(dim=1)


TARGETS = [(ROWS % 2, 2), (ROWS % 5, 5), (RANDOM.random((len(ROWS), 3)) < 0.3, 3)]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dropout", [0.0, 0.25])
@pytest.mark.parametrize("case", range(len(NETWORKS)))
def test_every_gradient_matches_torchs(case, dropout, threads, monkeypatch):
    random, sparse = np.random.default_rng(case), bool(case % 2)
    settings = RecurrentSettings(
        embedding=10,
        word_dropout=dropout,
        input_dropout=dropout,
        dropout=dropout,
        sparse_updates=sparse,
        **NETWORKS[case],
    )
    task = task_of(*TARGETS[case % 3], weights=random.uniform(0, 2, len(ROWS)).astype(np.float32))
    task = replace(task, folds=task.folds[:1])
    texts, rows = Vocabulary(WORDS).encode(task.corpus), np.array([0, *random.choice(ROWS, 30)])
    rows = rows[np.argsort(-texts.lengths[rows])]
    monkeypatch.setattr("textjury.models.recurrent.training._WORK_WORTH_A_THREAD", 1)
    with limit_threads(threads):
        trainer = Trainer(
            FoldData(task, task.folds[0], settings, texts, random.normal(size=(70, 10)), random)
        )
        for places in trainer.places.values():
            trainer.flat[places] += 0.1 * random.normal(size=places.shape)
        loss, (d_words, d_flat) = trainer.gradients(rows)

    # Torch gets the same dropout as the shards drew.
    network, shards = in_torch(settings, trainer.weights()), [shard.batch for shard in trainer.shards]
    shares = [rows[first::threads] for first in range(threads)]
    rows, batch = np.concatenate(shares), texts.take(np.concatenate(shares))
    read = np.concatenate(
        [each.words[each.reads[: each.offsets[len(own)]]] for each, own in zip(shards, shares, strict=True)]
    )
    assert np.mean(read != batch.ids) == pytest.approx(dropout, rel=0.25)
    assert set(read[read != batch.ids]) <= {UNKNOWN}
    assert (read[batch.offsets[:-1]] == START).all()
    if dropout:
        input_mask = torch.tensor(np.vstack([each.input_mask for each in shards])[:, None, :10])
        real = (
            trainer.places[settings.head_names[-1][0]][0]
            - trainer.views(np.arange(len(trainer.flat))).w_output[0, 0]
        )
        head_mask = torch.tensor(np.vstack([each.head_mask for each in shards])[:, real])
        for mask in (input_mask, head_mask):
            assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - dropout)])
            assert mask.mean().item() == pytest.approx(1, abs=0.12)
        monkeypatch.setattr("textjury.models.recurrent.gpu.dropout", lambda x, *_: x * input_mask)
        network.head[-1].register_forward_pre_hook(lambda _, given: given[0] * head_mask)
    losses = torch_loss(forward(network, Ragged(read, batch.offsets)), task.labels.targets[rows])
    expected = (losses * torch.tensor(task.weights[rows])).mean()
    expected.backward()

    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert (d_words.rows is not None) == sparse
    d_embedding, d_rest = np.zeros_like(trainer.embedding), d_flat.values.copy()
    d_embedding[d_words.rows if sparse else ...] = d_words.values
    for name, weights in network.named_parameters():
        if weights.requires_grad:
            actual = d_rest[trainer.places[name]] if name in trainer.places else d_embedding[:, :10]
            reference = weights.grad.to_dense().numpy()
            assert 0 < np.abs(actual - reference).max() <= 1e-4 * np.abs(reference).max()
            d_rest[trainer.places.get(name, [])] = 0
    assert not d_rest.any()  # padding, and a bias that is not trained
    assert not d_embedding[:, 10:].any()


@pytest.mark.parametrize(("targets", "classes"), TARGETS)
def test_the_loss_for_torch_and_for_validation_is_weighted_cross_entropy(targets, classes):
    task = task_of(targets, classes, weights=np.linspace(0, 2, len(ROWS), dtype=np.float32))
    rows, objective = ROWS[5:40], Objective(task)
    logits = torch.randn(len(rows), task.outputs, generator=torch.manual_seed(0), requires_grad=True)
    weighted = torch_loss(logits, targets[rows]) * torch.tensor(task.weights[rows])
    pair = objective.in_torch(logits, rows), weighted.mean()
    torch.testing.assert_close(*pair)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits)[0] for each in pair))
    plain = objective.validation_loss(logits.numpy(force=True), rows, calibrated=False)
    assert plain == pytest.approx(weighted.sum().item() / task.weights[rows].sum(), rel=1e-5)
    assert objective.validation_loss(logits.numpy(force=True), rows) < plain


def untrained(**options):
    torch.manual_seed(0)
    settings, arrays = RecurrentSettings(embedding=10, max_length=70, **options), {}
    for member, vocabulary in enumerate([Vocabulary(WORDS[:50]), Vocabulary(WORDS[:20:-1])]):
        weights = TorchNetwork(settings, len(vocabulary), 3).state_dict()
        arrays |= {f"{member}.{name}": 0.2 * torch.randn_like(each).numpy() for name, each in weights.items()}
        arrays[f"{member}.vocabulary"] = vocabulary.to_array()
    return Saved({"settings": msgspec.to_builtins(settings), "members": 2, "outputs": 3}, arrays)


@pytest.mark.parametrize("options", NETWORKS)
def test_logits_match_torchs_alone_and_in_bulk(options):
    model, corpus = Recurrent(untrained(**options)), tokenise(TEXTS)
    exact = [
        predict(in_torch(model.settings, network.weights), encode(corpus, words, model.settings))
        for words, network in zip(model.vocabularies, model.networks, strict=True)
    ]
    with limit_threads(2):
        together = model.logits(corpus)
    assert together.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(together, np.mean(exact, axis=0), atol=1e-5)
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: model.logits(tokenise([text]))[0], TEXTS))
    np.testing.assert_array_equal(alone, together)


@pytest.mark.parametrize("name", ["words.weight", "layer.weight_hh_l0", "layer.bias_ih_l0", "head.1.weight"])
def test_weights_of_the_wrong_shape_are_refused(name):
    saved = untrained()
    saved.arrays[f"1.{name}"] = saved.arrays[f"1.{name}"][:-1]
    with pytest.raises(ValueError, match=name):
        Recurrent(saved)


def test_the_path_for_a_gpu_trains_a_model_that_the_kernels_reproduce(monkeypatch):
    monkeypatch.setattr("textjury.models.neural.network.resolve_device", lambda _: torch.device("cpu"))
    task = task_of(ROWS % 2, 2, device="cuda")
    task = replace(task, folds=task.folds[:1])
    fit = Recurrent.fit(task, RecurrentSettings(cell="lstm", epochs=2, bidirectional=True, dense=4))
    on_kernels = Recurrent.fit(replace(task, device="cpu"), Recurrent(fit.saved).settings)
    assert (fit.parameters, fit.saved.arrays.keys()) == (
        on_kernels.parameters,
        on_kernels.saved.arrays.keys(),
    )
    assert fit.record["train_loss"] != on_kernels.record["train_loss"]
    found = Recurrent(fit.saved).logits(task.corpus.take(task.valid_rows))
    np.testing.assert_allclose(found, fit.valid_logits, atol=1e-5)


@pytest.mark.parametrize("name", ["gru", "mlp"])
def test_rows_without_weight_teach_nothing(name):
    weights, model = np.float32(ROWS % 4 != 0), family(name).model
    settings = model.settings_type(epochs=2, batch_size=16)
    fits = [
        model.fit(task_of(np.where(weights, ROWS % 2, label), 2, weights=weights), settings)
        for label in (0, 1)
    ]
    np.testing.assert_array_equal(fits[0].valid_logits, fits[1].valid_logits)
    assert fits[0].record["valid_loss"] == fits[1].record["valid_loss"]


@pytest.mark.parametrize("folds", [1, 3])
def test_training_on_threads_repeats_exactly(folds, monkeypatch):
    monkeypatch.setattr("textjury.models.recurrent.training._WORK_WORTH_A_THREAD", 1)
    task = task_of(ROWS % 5, 5)
    task = replace(task, folds=task.folds[:folds])
    settings = msgspec.structs.replace(Recurrent.defaults("gru", task), epochs=4)
    with limit_threads(2):
        first, second = (Recurrent.fit(task, settings) for _ in range(2))
    np.testing.assert_equal(first.saved.arrays, second.saved.arrays)
    with limit_threads(1):  # only the shards of one fold's batches draw other dropout masks
        assert np.array_equal(Recurrent.fit(task, settings).valid_logits, first.valid_logits) == (folds > 1)


def test_folds_take_turns_on_no_more_threads_than_were_asked_for(monkeypatch):
    monkeypatch.setattr("textjury.kernels.threads._TIME_SLICE", 0.0)
    running, started, counts = set(), set(), []

    def fold(task, member):
        started.add(member)
        while len(started) < 3:  # so that no fold can simply wait for another's end
            running.add(member)
            time.sleep(0.001)
            counts.append(len(running))
            running.remove(member)
            task.progress(0.5, "")
        return member

    with limit_threads(2):
        assert task_of(ROWS % 2, 2).map_folds(fold, thread_safe=True) == [0, 1, 2]
    assert max(counts) <= 2


@pytest.mark.parametrize("error", [KeyboardInterrupt, TrainingError])
def test_one_folds_error_stops_the_others(error):
    def fold(task, member):
        if member == 1:
            raise error
        while True:
            task.progress(0.5, "")

    with limit_threads(2), pytest.raises(error):
        task_of(ROWS % 2, 2).map_folds(fold, thread_safe=True)


def test_words_with_the_same_neighbours_start_close_together():
    random, groups = np.random.default_rng(0), np.arange(3, 43).reshape(4, 10)
    texts = Ragged.from_lists([[START, *random.choice(groups[row % 4], 8)] for row in range(800)])
    vectors = ppmi_svd(texts, 44, 6, random)
    cosines = (vectors[3:43] @ vectors[3:43].T / 6).reshape(4, 10, 4, 10)
    assert cosines[range(4), :, range(4)].min() > 0.5 > cosines[0, :, 1:].max()
    assert not vectors[43].any()


def test_training_predicting_explaining_and_shrinking_need_no_torch(tmp_path):
    code = """
import json, sys
class NoTorch:
    def find_spec(name, path, target=None):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, NoTorch)
import textjury
texts = [f"{word} w{n % 7} w{n % 11}" for n in range(60) for word in ("good", "bad")]
labels = ["yes", "no"] * 60
textjury.TextClassifier(models=["gru"], max_size=40_000).fit(texts, labels).save("run")
model, messages = textjury.load("run"), []
for attempt in ("import textjury.nn", "import textjury.training", "import textjury.lm",
    "textjury.TextClassifier(models=['cnn']).fit(texts, labels)",
    "textjury.TextClassifier(models=['gru'], device='cuda').fit(texts, labels)"):
    try:
        exec(attempt)
    except ImportError as error:
        messages.append(str(error))
gates = model.explain("good w1").gates["gru"]
print(json.dumps([list(model.predict(["bad", "good"])), list(gates), messages]))
"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    predictions, gates, messages = json.loads(output)
    assert predictions == ["no", "yes"]
    assert {"reset", "backward update", "change"} <= set(gates)
    assert ['pip install ".[torch]"' in message for message in messages] == [True] * 5
