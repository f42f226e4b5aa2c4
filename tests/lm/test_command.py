import contextlib
import gzip
import io
import json
import sys

import numpy as np
import pytest
from support import textjury

from textjury import lm

SMALL = ["--width", 24, "--context", 24, "--batch-size", 8, "--learning-rate", 0.02, "--device", "cpu"]


def test_train_then_generate_and_score(farm, tmp_path):
    text, folder = farm.replace("noon", "café time"), tmp_path / "lm"
    (tmp_path / "farm.txt.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    done = textjury(
        "lm", "train", tmp_path / "farm.txt.gz", "-o", folder, "--epochs", 5, "--first", 8000, *SMALL
    )
    model = lm.load(folder)
    assert sum(model.results["tokens"].values()) == 8000
    for name, key in [
        ("lstm", "perplexity"),
        ("unigram baseline", "unigram"),
        ("uniform baseline", "uniform"),
    ]:
        assert f"{name} {model.results['held_out'][key]:.2f}" in " ".join(done.out.split())

    done = textjury(
        "lm",
        "generate",
        folder,
        "--prompt",
        "Cats",
        "--seed",
        4,
        "--top-k",
        5,
        "--top-p",
        0.9,
        "--temperature",
        1,
    )
    assert done.out == f"Cats{model.generate('Cats', seed=4, top_k=5, top_p=0.9, temperature=1)}\n"
    assert "café" in done.out

    done = textjury("lm", "perplexity", folder, tmp_path / "farm.txt.gz", "--json")
    assert json.loads(done.out)["perplexity"] == model.perplexity(text).perplexity
    assert (
        "earlier language model"
        in textjury("lm", "train", tmp_path / "farm.txt.gz", "-o", folder, expect=2).err
    )


def test_fill_lists_candidates_for_each_mask(trained, tmp_path):
    trained("masked", "words").save(tmp_path / "lm")
    text = "Cows moo, at noon.\nDogs [MASK], at noon.\n[MASK] hoot, at dawn.\nCows moo, at noon."
    assert textjury("lm", "fill", tmp_path / "lm", text, "--top", 1).out.split()[5::7] == ["bark", "Owls"]
    masks = json.loads(textjury("lm", "fill", tmp_path / "lm", text, "--json").out)
    assert [(len(guesses), guesses[0]["text"]) for guesses in masks] == [(5, "bark"), (5, "Owls")]
    assert "masked model" in textjury("lm", "generate", tmp_path / "lm", expect=2).err


def test_text_comes_from_a_folder_or_standard_input(trained, farm, tmp_path, monkeypatch):
    trained("gru", "words").save(tmp_path / "lm")
    (tmp_path / "books").mkdir()
    for name in "ab":
        (tmp_path / "books" / f"{name}.txt").write_text("Cats purr, at teatime.", "utf-8-sig")
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Cats purr, at teatime.\nCats purr, at teatime."))
    )
    shown = textjury("lm", "perplexity", tmp_path / "lm", "-").out
    assert "Perplexity on 10 tokens" in shown
    assert "2 unknown tokens" in shown
    assert textjury("lm", "perplexity", tmp_path / "lm", tmp_path / "books").out == shown


def test_a_terminal_does_not_obey_generated_text(fit, tmp_path, capsys, monkeypatch):
    from textjury.cli import app

    fit("lstm", "characters", "\x1b[31m[bold]red\n" * 200).save(tmp_path / "lm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    app(["lm", "generate", str(tmp_path / "lm"), "--temperature", "0"], standalone_mode=False)
    shown = capsys.readouterr().out
    assert "\\x1b[31m[bold]red\n" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file or folder"),
        (b" \n", "holds no text"),
        (b"\x89PNG\r\n\x1a\n" + bytes(300), "image/png"),
    ],
)
def test_a_file_without_text_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "book").write_bytes(content)
    assert message in textjury("lm", "train", tmp_path / "book", "-o", tmp_path / "lm", expect=2).err


@pytest.mark.parametrize("finished", [0, 2])
def test_ctrl_c_keeps_the_best_finished_epoch(farm, tmp_path, monkeypatch, finished):
    def progress(name, done, detail):
        if detail == f"epoch {finished + 1}" and done > (finished + 0.5) / 5:
            raise KeyboardInterrupt

    (tmp_path / "farm.txt").write_text(farm)
    command = ["lm", "train", tmp_path / "farm.txt", "--epochs", 5, *SMALL, "-o"]
    monkeypatch.setattr("textjury.cli.display.training_progress", lambda: contextlib.nullcontext(progress))
    textjury(*command, tmp_path / "lm", expect=130)
    assert (tmp_path / "lm").exists() == bool(finished)
    if finished:
        model = lm.load(tmp_path / "lm")
        assert (model.results["stopped_by"], len(model.results["valid_loss"])) == ("interrupt", finished)
        held_out = int(0.9 * len(farm))
        validation = farm[held_out - int(0.05 * len(farm)) : held_out]
        assert model.perplexity(validation).loss == pytest.approx(min(model.results["valid_loss"]), rel=1e-5)
        earlier = (tmp_path / "lm" / "lm.safetensors").read_bytes()
        assert "unchanged" in textjury(*command, tmp_path / "lm", "--overwrite", "--seed", 1, expect=130).err
        assert (tmp_path / "lm" / "lm.safetensors").read_bytes() == earlier
        assert lm.load(tmp_path / "lm.interrupted").results["seed"] == 1


def test_fill_tells_the_end_of_a_word_from_a_whole_one(fit, tmp_path):
    lines = np.random.default_rng(0).choice(["Go to day.\n", "Go today.\n"], 600)
    fit("masked", "bpe", "".join(lines), vocabulary=15).save(tmp_path / "lm")
    command = ["lm", "fill", tmp_path / "lm", "Go to[MASK].", "--top", 100]
    [guesses] = json.loads(textjury(*command, "--json").out)
    flags = {}
    for guess in guesses:
        flags.setdefault(guess["text"], set()).add(guess["continues"])
    assert (flags["Go"], flags["."], flags["y"]) == ({False}, {False}, {True})
    shown = textjury(*command).out
    assert "y (no space before)" in shown
    assert "Go (no space before)" not in shown
