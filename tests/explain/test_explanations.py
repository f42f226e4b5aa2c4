import json
import math
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from support import QUICK, tagged, textjury, topics

from textjury import InputError, TextClassifier, load
from textjury.analysis.deletion import deletion_effects
from textjury.analysis.spans import locate
from textjury.models.ensemble import encode
from textjury.text import tokenise

NETWORKS = ["mlp", "cnn", "rnn", "gru", "lstm", "bigru"]
TEXT = "Filler3, cue1x0 filler7 unheard cue1x2 filler7!"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain") / "run"
    config = {
        name: QUICK | {"max_length": 12, "punctuation": False, "truncation": "front"} for name in NETWORKS
    }
    classifier = TextClassifier(models=["lasso", "ngram", *NETWORKS, "blend"], config=config)
    classifier.fit(
        *topics(300, classes=3, noise=0.05), valid=topics(150, classes=3, seed=2, noise=0.05)
    ).save(folder)
    return folder


def log_odds(probability):
    return math.log(probability / (1 - probability))


@pytest.mark.parametrize("model", ["lasso", "ngram", *NETWORKS, "blend"])
def test_deleting_the_top_words_costs_far_more_than_deleting_random_ones(run, model):
    classifier, random, falls = load(run, model), np.random.default_rng(0), []
    for text in [text for text in topics(60, classes=3, seed=1)[0] if text.count(" ") >= 6]:
        found, words = classifier.explain(text), np.array(text.split())
        top = np.argsort([-word.contribution for word in found.words])[:2]
        texts = [" ".join(np.delete(words, places)) for places in (top, random.permutation(len(words))[:2])]
        column = classifier.classes_.tolist().index(found.label)
        falls.append(found.probability - classifier.predict_proba(texts)[:, column])
    by_rank, by_chance = np.mean(falls, axis=0)
    assert by_rank > max(0.3, 3 * by_chance)


@pytest.mark.parametrize("models", [["lasso"], ["ngram"], ["lasso", "ngram", "blend"]])
@pytest.mark.parametrize("kind", ["two", "many", "several"])
def test_a_linear_models_contributions_add_up_to_its_score(models, kind):
    texts, labels = tagged() if kind == "several" else topics(classes=2 if kind == "two" else 4, noise=0.2)
    classifier = TextClassifier(models=models).fit(texts, labels)
    classifier.run_ = classifier.run_.choose(models[-1])
    text = f"{texts[1]}, {texts[1].upper()} {texts[2]} unheard"
    for label, probability in zip(classifier.classes_, classifier.predict_proba([text])[0], strict=True):
        found = classifier.explain(text, label)
        assert (found.exact, found.label, found.probability) == (True, label, pytest.approx(probability))
        total = found.bias + sum(word.contribution for word in found.words)
        assert total == pytest.approx(log_odds(probability), abs=1e-4) == found.score
        if kind != "many":  # the bias is the score of no words at all
            assert found.bias == pytest.approx(classifier.explain("", label).score, abs=1e-5)


def test_a_networks_contribution_is_the_fall_in_log_odds_without_the_word():
    classifier = TextClassifier(models=["mlp"], config={"mlp": QUICK}).fit(
        *topics(noise=0.2), valid=topics(seed=1, noise=0.2)
    )
    found = classifier.explain("filler1 cue0x1 filler2", "class0")
    without = classifier.predict_proba(["cue0x1 filler2", "filler1 filler2", "filler1 cue0x1"])[:, 0]
    expected = [found.score - log_odds(probability) for probability in without]
    assert [word.contribution for word in found.words] == pytest.approx(expected, abs=1e-4)
    assert found.bias + sum(expected) == pytest.approx(found.score, abs=1e-4)
    assert not found.exact


def test_a_long_text_costs_a_bounded_number_of_tokens_and_the_word_is_still_found():
    words, read = ["plain"] * 3000, []
    words[1234] = "decisive"
    text = " ".join(words)

    def score(texts):
        read.extend(len(text.split()) for text in texts)
        return np.array([float("decisive" in text) for text in texts])

    effects = deletion_effects(score, text, locate(words, text), tokens_to_read=300_000)
    assert sum(read) <= 310_000
    assert (effects.argmax(), effects.sum()) == (1234, pytest.approx(1))
    assert np.count_nonzero(effects) <= 3


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("cafe\u0301 isn’t ＣＵＥ…ok", ["cafe\u0301", "isn’t", "ＣＵＥ", "…", "…", "…", "ok"]),
        ("好吃，很快！", ["好", "吃", "，", "很", "快", "！"]),
        ("\u1112\u1161\u11ab ﬁne so\u00adft\n\0x", ["\u1112\u1161\u11ab", "ﬁne", "so\u00adft", "x"]),
        ("", []),
        (" \n", []),
    ],
)
@pytest.mark.parametrize("model", ["ngram", "bigru"])
def test_words_point_into_the_text_as_it_was_written(run, model, text, written):
    found = load(run, model).explain(text)
    assert [text[word.start : word.end] for word in found.words] == written
    assert "".join(piece for piece, _ in found.pieces()) == text


def test_a_long_text_is_shown_around_its_strongest_words(run):
    found = load(run, "lasso").explain(f"{'unheard ' * 500}cue1x0 {'unheard ' * 500}")
    shown = "".join(piece for piece, _ in found.pieces(most=200))
    assert len(shown) < 220
    assert shown.split()[0] == shown.split()[-1] == "…"
    assert ("cue1x0", 1.0) in found.pieces(most=200)


@pytest.mark.parametrize(
    ("model", "suffix"), [("gru", ""), ("lstm", ""), ("bigru", ""), ("bigru", "_reverse")]
)
def test_gates_are_those_of_a_plain_loop(run, model, suffix):
    classifier = load(run, model)
    gates, fitted = classifier.explain(TEXT).gates[model], classifier.run_.model(model)
    vocabulary, weights, steps = fitted.vocabularies[0], fitted.networks[0].weights, []
    cell = (torch.nn.LSTMCell if model == "lstm" else torch.nn.GRUCell)(
        fitted.settings.embedding, fitted.settings.units
    )
    cell.load_state_dict(
        {name: torch.tensor(weights[f"layer.{name}_l0{suffix}"]) for name in cell.state_dict()}
    )
    inputs = torch.tensor(weights["words.weight"][encode(tokenise([TEXT]), vocabulary, fitted.settings).ids])
    h = c = torch.zeros(cell.hidden_size)
    for x in inputs.flip(0) if suffix else inputs:
        sums = cell.weight_ih @ x + cell.bias_ih + cell.weight_hh @ h + cell.bias_hh
        steps.append(sums.sigmoid().view(-1, cell.hidden_size)[1].mean().item())
        h, c = cell(x, (h, c)) if model == "lstm" else (cell(x, h), c)
    first, *middle = (steps[::-1] if suffix else steps)[1:]  # without the start token
    found = gates["backward " * bool(suffix) + ("forget" if model == "lstm" else "update")]
    assert found == pytest.approx([first, None, *middle, None], abs=1e-5)  # punctuation is not read


def test_words_beyond_the_limit_have_no_gates_and_other_models_none_at_all(run):
    gates = load(run, "rnn").explain("filler1 " * 20).gates["rnn"]
    assert gates.keys() <= {"change", "backward change"}
    assert [value is None for value in gates["change"]] == [True] * 8 + [False] * 12
    assert load(run, "cnn").explain(TEXT).gates == load(run, "ngram").explain(TEXT).gates == {}


def test_a_words_neighbours_speak_for_the_same_class(run):
    classifier = load(run, "gru")
    found = classifier.explain(TEXT, neighbours=["CUE2x0", "unheard"]).neighbours["gru"]
    assert {word for word, _ in found["CUE2x0"][:2]} == {"cue2x1", "cue2x2"}
    assert found["unheard"] == []
    assert {"cue1x0", "cue1x2"} <= classifier.explain(TEXT).neighbours["gru"].keys()


def test_a_network_on_subwords_is_explained_by_whole_words(tmp_path):
    pytest.importorskip("tokenizers")
    config = {"gru": QUICK | {"tokeniser": "bpe", "vocabulary": 30, "max_length": 12, "truncation": "back"}}
    classifier = TextClassifier(models=["gru"], config=config).fit(*topics(), valid=topics(seed=1))
    found = classifier.explain("filler39 " * 10, neighbours=["filler39"])
    read = [value is not None for value in found.gates["gru"]["update"]]
    assert read == sorted(read, reverse=True)
    assert 2 <= sum(read) <= 6  # each word takes several of the 12 places
    assert found.neighbours["gru"]["filler39"]
    classifier.save(tmp_path / "run")
    assert "truncates 0 of" not in (report := (tmp_path / "run" / "report.html").read_text("utf-8"))
    assert "which truncates" in report


def test_the_command_prints_what_the_api_gives(run):
    expected = json.loads(json.dumps(load(run, "lstm").explain(TEXT, "class2").to_dict()))
    options = ["--model", "lstm", "--label", "class2"]
    assert json.loads(textjury("explain", run, TEXT, *options, "--json").out) == expected
    with mock.patch.object(sys, "stdin") as stdin:
        stdin.buffer.read.return_value = f"{TEXT}\n".encode()
        shown = textjury("explain", run, "-", *options).out
    assert all(part in shown for part in ("class2, with probability", TEXT, "forget", "Neighbours"))


def test_the_terminal_gets_colour_but_obeys_nothing_in_the_text(run):
    command = [sys.executable, "-m", "textjury", "explain", run, "[bold] \x1b[2J cue1x0", "--model", "lasso"]
    colourful = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    colourful |= {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm"}
    shown = subprocess.run(command, capture_output=True, text=True, env=colourful, check=True).stdout
    assert "[bold] \\x1b[2J" in shown
    assert "48;2;230;120;20mcue1x0" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": [TEXT]}, "one text"),
        ({"text": TEXT, "label": "class9"}, "no class 'class9'"),
        ({"text": TEXT, "neighbours": ["word"]}, "no embedding"),
    ],
)
def test_mistakes_are_named(run, arguments, message):
    with pytest.raises(InputError, match=message):
        load(run, "ngram").explain(**arguments)
