import csv
import gzip
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
from support import QUICK, textjury, topics, write_csv

from textjury import TextClassifier, load

TEXTS = [*topics(20, classes=3, seed=1)[0], "", "cue1x1 filler3 " * 20_000, "=crème\nbrûlée", "unheard-of"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many") / "run"
    TextClassifier(config={"gru": QUICK}).fit(*topics(90, classes=3, noise=0.1)).save(folder)
    return folder


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """The same texts in several formats, dialects and encodings."""
    monkeypatch.chdir(tmp_path)
    Path("in/2024").mkdir(parents=True)
    write_csv(Path("in/a.csv"), TEXTS, ["?"] * len(TEXTS))
    with Path("in/2024/a.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("id", "text"), *enumerate(TEXTS)])
    lines = "".join(json.dumps({"text": text, "meta": {"n": n}}) + "\n" for n, text in enumerate(TEXTS))
    Path("in/b.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    pyarrow.parquet.write_table(pa.table({"id": range(len(TEXTS)), "text": TEXTS}), "in/c.parquet")
    Path("in/d.txt").write_text("cue0x0 filler1\ncue2x2 filler2\n")
    for clutter in ("README.md", "_SUCCESS", ".DS_Store"):
        Path("in", clutter).touch()
    return Path("in")


def tree(folder):
    """Hidden files and empty folders too."""
    found = Path(folder).rglob("*")
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in found
        if path.is_file() or not any(path.iterdir())
    }


def test_each_input_gets_the_output_that_it_would_get_alone(run, inputs):
    assert textjury("predict", run, inputs, "-o", "out").out == ""
    outputs = tree("out")
    assert sorted(outputs) == ["2024/a.csv", "a.csv", "b.jsonl.gz", "c.parquet", "d.csv"]
    for name, content in outputs.items():
        textjury("predict", run, inputs / name.replace("d.csv", "d.txt"), "-o", f"alone/{name}")
        assert content == Path("alone", name).read_bytes()


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["in/**/*.csv"], ["2024/a.csv", "a.csv"]),
        (["in/a.csv", "in/*.gz", "in/a.csv", "--format", "parquet"], ["a.parquet", "b.parquet"]),
        (["in/2024/a.csv"], ["a.csv"]),
    ],
)
def test_files_and_patterns_name_the_outputs(arguments, names, run, inputs):
    textjury("predict", run, *arguments, "-o", "out")
    assert sorted(tree("out")) == names


def test_a_folder_of_texts_and_a_name_like_a_pattern_are_one_input(run, tmp_path):
    (folder := tmp_path / "mail [old]").mkdir()
    for name in "ab":
        (folder / f"{name}.txt").write_text("cue0x0\nfiller1")
    textjury("predict", run, folder, "-o", tmp_path / "out")
    printed = textjury("predict", run, folder).out
    assert tree(tmp_path / "out") == {"mail [old].csv": printed.encode()}
    assert printed.count("class0") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in/a.csv", "in/d.txt"], "Give a folder"),
        (["in/*.csv", "in/d.txt", "-o", "out.csv"], "Give a folder"),
        (["in/a.csv", "-", "-o", "out"], "Standard input cannot"),
        (["in/*.xlsx", "-o", "out"], "none matches it"),
        (["in/a.csv", "in/z.csv", "-o", "out"], "no file or folder in/z.csv"),
        (["in/a.csv", "in/d.txt", "-o", "in"], "would replace an input"),
        (["in", "-o", "in/out"], "is part of the input"),
        (["in/a.csv", "in/A.txt", "-o", "out"], "would both be written to"),
        (["in", "-o", "out", "--format", "doc"], "no format called 'doc'"),
        (["in", "-o", "out", "--format", "csv/../../a.csv"], "no format called"),
        (["in/a.csv", "-o", "x" * 300], "too long"),
        (["in/a.csv", "-o", "out.csv", "--format", "csv"], "--format is for"),
        (["in/a.csv", "--device", "abacus"], "no device called"),
        (["in/a.csv", "--ray", "127.0.0.1:1"], "Give -o"),
        (["-", "-o", "out.csv", "--ray", "127.0.0.1:1"], "cannot read standard input"),
        *(
            (["in/a.csv", "-o", "out", "--ray", address], "is not the address of a Ray cluster")
            for address in ("", "127.0.0.1", "127.0.0.1:99999", "ray://127.0.0.1:1", "local")
        ),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(arguments, message, run, inputs):
    Path("in/A.txt").write_text("cue0x0\n")
    before = tree(".")
    assert message in textjury("predict", run, *arguments, expect=2).err
    assert tree(".") == before


def command(*arguments, python=()):
    line = [sys.executable, *python, "-m", "textjury", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)


def test_a_closed_port_is_reported_without_even_importing_ray(run, inputs):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        options = "--model", "ngram", "-o", "out", "--ray", address
        done = command("predict", run, inputs, *options, python=["-X", "importtime"])
    assert (done.returncode, done.stdout, Path("out").exists()) == (2, "", False)
    assert f"No Ray cluster answers at {address}" in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert ("pyarrow" in imported, "ray" in imported) == (True, False)


def test_a_port_of_another_program_is_reported(run, inputs):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with server.accept()[0] as line:
                line.recv(100)
                line.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        done = command("predict", run, inputs, "--model", "ngram", "-o", "out", "--ray", address)
    assert (done.returncode, "another program has that port" in done.stderr) == (2, True)


def test_ray_writes_and_says_what_a_local_run_does(cluster, run, inputs):
    Path("in/broken.jsonl").write_text('{"text": "cue0x0"}\n{"text": \n{"text": "cue1x0"}\n')
    options = inputs.absolute(), "--model", "blend", "--top", 2, "--threads", 1
    local = textjury("predict", run, *options, "-o", "out", expect=2)
    Path("out").rename("local")
    spread = command("predict", os.path.relpath(run), *options, "-o", "out", "--ray", cluster.address)
    assert (spread.returncode, spread.stdout) == (2, "")
    assert sorted(spread.stderr.splitlines()) == sorted(local.err.splitlines())
    assert "1 of 6 inputs got no output: 'broken.jsonl'" in spread.stderr
    assert tree("out") == tree("local")

    rows, classifier = pyarrow.parquet.read_table("out/c.parquet").to_pydict(), load(run, "blend")
    assert rows["prediction"] == classifier.predict(TEXTS).tolist()
    assert rows["probability"] == pytest.approx(classifier.predict_proba(TEXTS).max(axis=1), abs=1e-4)


def test_killing_a_worker_in_mid_file_loses_and_repeats_no_row(cluster, kill_worker, run, inputs):
    texts = topics(500, classes=3, seed=2)[0] * 400
    write_csv(Path("in/large.csv"), texts, range(len(texts)))
    options = "in/*.csv", "--model", "ngram", "--threads", 1
    textjury("predict", run, *options, "-o", "local")
    whole, killed, over = Path("local/large.csv").stat().st_size, threading.Event(), threading.Event()

    def half_written(process):
        written = [file.position for file in process.open_files() if file.path.endswith(".partial")]
        return any(whole / 20 < size < whole for size in written if size > Path("local/a.csv").stat().st_size)

    def watch():
        while not over.is_set():
            if any(Path("out").glob(".*/.*.partial")) and kill_worker(half_written):
                return killed.set()
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    try:
        textjury("predict", run, *options, "-o", "out", "--ray", cluster.address)
    finally:
        over.set()
    assert killed.is_set()
    assert tree("out") == tree("local")
    with Path("out/large.csv").open(newline="") as file:
        assert [int(row["label"]) for row in csv.DictReader(file)] == list(range(len(texts)))
