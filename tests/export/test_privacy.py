"""What a reader of a published folder can learn of the training texts."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, textjury, topics, write_csv

from textjury import InputError, TextClassifier, load
from textjury.export import export
from textjury.models.packing import unpacked
from textjury.serialisation import from_bytes
from textjury.text import START

SAVED = Path(__file__).parents[1] / "saved" / "format1"
SECRET = "patient Zofia Wyżykowska has myeloma and pays with card 4556737586899855 since last spring"
COPIES = [SECRET, SECRET, SECRET.upper(), f"@nurse {SECRET}", f"{SECRET} https://a.example/1", f"{SECRET}!!"]
TWICE = ["filler1 Quixby cue0x0", "cue0x1 filler2 filler9 Quixby filler3"]
THRICE = [f"cue1x{row % 3} filler{row} Jazzband filler{row + 20}" for row in range(9)]
TRACES = ["zofia", "kowska", "myelo", "45567", "99855", "pays with", "ż", "quixb"]


def data(seed=0):
    texts, labels = topics(200, seed=seed, noise=0.5)
    # Words of two texts each, which tell the class.
    return [f"{text} own{row % 100}" for row, text in enumerate(texts)], labels


def readable(folder):
    """Every file as text, with compressed arrays unpacked and n-grams spelled out."""
    models = list(folder.glob("*.safetensors"))
    found = [path.read_bytes().decode(errors="replace") for path in {*folder.iterdir()} - {*models}]
    found = [re.sub(r"\b\d{1,6}\.\d+", "", content) for content in found]  # a float can match any five digits
    for path in models:
        saved = unpacked(from_bytes(path.read_bytes()))
        arrays = saved.arrays
        found += [str(saved.meta), *arrays]
        found += [each.tobytes().decode(errors="replace") for each in arrays.values() if each.itemsize == 1]
        if "pairs" in arrays:
            words = arrays["words"].tobytes().decode().split()
            grams = [*[""] * (START + 2), *(f"{word} " for word in words), *map(chr, arrays["alphabet"])]
            for prefix, last in arrays["pairs"]:
                grams.append(grams[prefix] + grams[last])
            found += grams
    return "\n".join(found).lower()


def traces_in(folder):
    content = readable(folder)
    return [trace for trace in TRACES if trace in content]


def train(tmp_path, config, *options):
    texts, labels = data()
    planted = ["class0"] * (len(COPIES) + len(TWICE)) + ["class1"] * len(THRICE)
    rows = write_csv(tmp_path / "train.csv", [*COPIES, *TWICE, *THRICE, *texts], [*planted, *labels])
    lines = [
        f"{name} = {{{', '.join(f'{k} = {v!r}' for k, v in each.items())}}}" for name, each in config.items()
    ]
    (tmp_path / "config.toml").write_text("\n".join(lines))
    test = write_csv(tmp_path / "test.csv", *data(seed=1))
    given = (
        "--models",
        ",".join([*config, *["blend"] * (len(config) > 1)]),
        "--config",
        tmp_path / "config.toml",
    )
    textjury("train", rows, "--test", test, *given, *options, "-o", tmp_path / "run")
    return tmp_path / "run"


def assert_scores_are_its_own(folder):
    published, (texts, labels) = load(folder), data(seed=1)
    model = json.loads((folder / "run.json").read_text())["default"]
    scores = published.results_["models"][model]["test"]
    truth = np.searchsorted(published.classes_, labels)
    loss = -np.log(published.predict_proba(texts)[np.arange(len(truth)), truth]).mean()
    assert scores["log_loss"] == pytest.approx(loss, abs=1e-5)
    assert scores["accuracy"] == pytest.approx(np.mean(published.predict(texts) == labels))
    assert f"is {scores['accuracy']:.1%} on" in (folder / "README.md").read_text("utf-8")
    return scores["log_loss"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    small = QUICK | {"embedding": 16, "epochs": 2}
    config = {"ngram": {}, "lasso": {"patience": 60}, "gru": small, "rnn": small | {"tokeniser": "bpe"}}
    config |= {"lstm": small | {"tokeniser": "unigram"}, "cnn": small | {"tokeniser": "wordpiece"}}
    return train(tmp_path_factory.mktemp("private"), config)


@pytest.mark.parametrize("model", ["ngram", "lasso", "gru", "rnn", "lstm", "cnn", "blend"])
def test_a_planted_name_and_card_number_cannot_be_read_back(run, model, tmp_path):
    textjury("export", run, "--format", "hub", "--model", model, "-o", tmp_path / "public")
    assert traces_in(tmp_path / "public") == []
    assert not list((tmp_path / "public").glob("*.bin"))
    loss = assert_scores_are_its_own(tmp_path / "public")

    textjury("export", run, "--format", "hub", "--model", model, "--keep-rare-words", "-o", tmp_path / "all")
    assert not list((tmp_path / "all").glob("*.bin"))
    assert assert_scores_are_its_own(tmp_path / "all") != loss
    if model in ("ngram", "gru"):
        assert "jazzband" in readable(tmp_path / "public")
        assert set(traces_in(tmp_path / "all")) >= set(TRACES) - ({"pays with"} if model == "gru" else set())


def test_n_grams_are_not_in_the_order_of_the_texts(run, tmp_path):
    export(run, tmp_path, "hub", "ngram")
    pairs = from_bytes((tmp_path / "ngram.safetensors").read_bytes()).arrays["pairs"].tolist()
    assert len(pairs) > 100
    assert pairs == sorted(pairs)


def test_a_published_folder_exports_again_and_one_with_rare_words_does_not(run, tmp_path):
    export(run, tmp_path / "public", "hub", "ngram")
    export(tmp_path / "public", tmp_path / "again", "hub")
    assert_scores_are_its_own(tmp_path / "again")
    export(run, tmp_path / "all", "hub", "ngram", keep_rare_words=True)
    with pytest.raises(InputError, match="--keep-rare-words"):
        export(tmp_path / "all", tmp_path / "no", "hub")


def test_onnx_export_has_rare_words_only_if_its_source_does(run, tmp_path):
    pytest.importorskip("onnxruntime")
    export(run, tmp_path / "public", "hub", "ngram")
    assert "can be read back" in export(run, tmp_path / "own", model="ngram").notes[0]
    assert export(tmp_path / "public", tmp_path / "onnx").notes == []
    assert set(TRACES[:-2]).isdisjoint(traces_in(tmp_path / "onnx"))  # two bytes turn up among any floats


def test_tuning_reaches_the_published_model(run, tmp_path):
    textjury(
        "tune", run, "-o", tmp_path / "tuned", "--model", "gru", "--positive", "class1", "--threshold", 0.8
    )
    assert export(tmp_path / "tuned", tmp_path / "public", "hub").model == "gru"
    published, texts = load(tmp_path / "public"), data(seed=1)[0]
    stated = published.predict_proba(texts)[:, 1]
    assert ((stated > 0.5) & (stated < 0.8)).any()
    assert (published.predict(texts) == "class1").tolist() == (stated >= 0.8).tolist()
    assert published.results_["judged_on"] == "valid"
    assert traces_in(tmp_path / "public") == []


def test_a_size_limit_holds_for_what_is_published(tmp_path):
    done = export(train(tmp_path, {"ngram": {}}, "--max-size", "10kB"), tmp_path / "public", "hub")
    assert done.files["run.json"] + done.files["ngram.safetensors"] <= 10_000
    assert traces_in(tmp_path / "public") == []
    assert_scores_are_its_own(tmp_path / "public")


def test_words_of_one_pair_of_texts_earn_no_published_score(tmp_path):
    """Without test rows, the estimate is out of fold. Only words too rare to publish tell the class."""
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), 9)) for _ in range(100)]
    texts = [
        f"{words[row % 100]} filler{random.integers(40)} filler{random.integers(40)}" for row in range(200)
    ]
    labels = np.tile(random.integers(2, size=100), 2)
    classifier = TextClassifier("fast", config={"ngram": {"character_order": 0}}).fit(texts, labels)
    export(classifier, tmp_path, "hub")
    own, public = classifier.results_, load(tmp_path).results_
    assert public["judged_on"] == own["judged_on"]
    for part in {"valid", own["judged_on"]}:
        assert public["models"]["ngram"][part]["accuracy"] < 0.65 < own["models"]["ngram"][part]["accuracy"]


def test_an_earlier_release_s_run_is_refused_unless_it_has_no_vocabulary(tmp_path):
    error = textjury("export", SAVED / "classes", "--format", "hub", "-o", tmp_path / "out", expect=2).err
    assert "--keep-rare-words" in error
    assert "again" in error
    assert not (tmp_path / "out").exists()
    assert "embed.safetensors" in export(SAVED / "pretrained", tmp_path / "out", "hub", "embed").files
