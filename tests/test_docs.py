"""The manual's commands and snippets run, a page at a time and in order, on small generated files.

`make` and `pip` lines, lines marked `# needs ...` and snippets that open with that mark are only checked.
"""

import argparse
import contextlib
import inspect
import io
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path

import httpx
import pytest
import typer
from fastapi.testclient import TestClient
from support import textjury, write_csv

from textjury import TextClassifier
from textjury.analysis.explanation import Explanation
from textjury.cli import app
from textjury.data.demo import generate_demo
from textjury.export import export
from textjury.training import Recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES += [ROOT / "examples" / "README.md"]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
NEEDS = "# needs "

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def lacks_onnx(snippet):
    """Whether a snippet uses ONNX on a Python for which ONNX Runtime has no build."""
    return "onnx" in snippet and find_spec("onnxruntime") is None


def commands(group=None):
    """Each command by its words, such as "lm train"."""
    found = {}
    for name, command in (group or typer.main.get_command(app)).commands.items():
        inner = commands(command) if hasattr(command, "commands") else {"": command}
        found |= {f"{name} {rest}".strip(): each for rest, each in inner.items()}
    return found


def reviews(rows, seed):
    demo = generate_demo(rows, seed)
    return demo.texts.to_pylist(), demo.labels.classes[demo.labels.targets].tolist()


def section(page, heading):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return text.split(f"\n## {heading}\n")[1].split("\n## ")[0]


def quoted(text):
    return set(re.findall(r"`([^`\n]+)`", text))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the pages take their reader to have."""
    import xlsxwriter

    folder = tmp_path_factory.mktemp("reader")
    train, test = reviews(60, seed=0), reviews(20, seed=1)
    write_csv(folder / "reviews.csv", *train)
    (folder / "exports").mkdir()
    for name in ("test", "new", "inbox", "january", "exports/part"):
        write_csv(folder / f"{name}.csv", *test)
    for name, (texts, labels) in {"tickets": train, "march": test}.items():
        write_csv(folder / f"{name}.csv", texts, labels, subject=texts[::-1], body=texts, queue=labels)
    for name, rows in {"train": train, "test": test}.items():
        lines = (f"__label__{label} {text}\n" for text, label in zip(*rows, strict=True))
        (folder / f"{name}.txt").write_text("".join(lines))
    for name in ("reviews", "february"):
        with xlsxwriter.Workbook(folder / f"{name}.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column("A1", ["text", *train[0]])
            sheet.write_column("B1", ["label", *train[1]])
    for name, texts in {"book": train[0][:30], "emma": test[0], "other-book": test[0]}.items():
        (folder / f"{name}.txt").write_text(" ".join(texts))
    textjury("train", folder / "reviews.csv", "-o", folder / "run")
    (folder / "logs" / "eu").mkdir(parents=True)
    textjury("predict", folder / "run", folder / "new.csv", "-o", folder / "logs" / "eu" / "a.jsonl.gz")
    return folder


class Reader:
    """Someone who types a page in, with one Python session and one shell."""

    def __init__(self, monkeypatch):
        self.monkeypatch, self.server = monkeypatch, None
        self.names = dict(zip(("texts", "labels"), reviews(60, seed=0), strict=True))
        # The command makes its real application, which is then called without a port.
        monkeypatch.setattr("textjury.serve.listener.listen", self._listen)

    def _listen(self, application, *rest):
        self.server = application

    def follow(self, language, block):
        if language == "sh":
            for line in block.splitlines():
                self.type(line)
        elif language == "bat":  # for Windows: its textjury commands must parse
            for line in re.findall(r"Scripts\\(textjury .*)", block):
                self.type(f"{line} {NEEDS}Windows")
        elif language == "python":
            code = compile(block, "snippet", "exec")
            if not block.startswith(NEEDS) and not lacks_onnx(block):
                exec(code, self.names)
        elif language == "toml":  # its first line names the file
            Path(block.split()[1]).write_text(block)
        elif language == "csv":  # the tutorial's class names
            Path("classes.csv").write_text(block)
        else:
            assert language in ("text", "json", "math"), (
                "a block must say what it is, or it would go untested"
            )

    def type(self, line):
        match shlex.split(line, comments=True):
            case ["make", target, *_]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case ["pip", *_]:
                assert {*re.findall(r"\w+", "".join(re.findall(r"\.\[(.*?)\]", line)))} <= EXTRAS.keys()
            case ["textjury", *words] if NEEDS in line or lacks_onnx(line):
                name = " ".join(words[: 1 + (words[0] == "lm")])
                commands()[name].make_context(name, words[len(name.split()) :])
            case words if not words or NEEDS in line or lacks_onnx(line):
                pass
            case ["echo", text, "|", "textjury", *words]:
                self.monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"{text}\n".encode())))
                assert text in textjury(*words).out
            case ["textjury", "serve", *words]:
                textjury("serve", *words, "--port", 0)
            case ["textjury", *words]:
                textjury(*words)
            case ["curl", *words]:
                self.curl(words)
            case ["python", script, *words]:
                script = ROOT / script if script.startswith("examples/") else Path(script).absolute()
                self.monkeypatch.syspath_prepend(script.parent)
                self.monkeypatch.setattr(sys, "argv", [str(script), *words])
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    runpy.run_path(str(script), run_name="__main__")
                assert printed.getvalue()
            case _:
                pytest.fail(f"Teach this test to run the line, or mark it `{NEEDS}...`: {line}")

    def curl(self, words):
        parser = argparse.ArgumentParser()
        parser.add_argument("url", type=httpx.URL)
        parser.add_argument("-H", action="append")
        parser.add_argument("-d")
        asked = parser.parse_args(words)
        assert asked.url.port == next(
            each.default for each in commands()["serve"].params if each.name == "port"
        )
        with TestClient(self.server, str(asked.url.join("/")), client=(asked.url.host, 1)) as client:
            headers = dict(header.split(": ") for header in asked.H)
            answer = client.post(asked.url.path, content=asked.d, headers=headers)
        assert answer.status_code == 200, answer.text


@every_page
def test_commands_and_snippets_run(page, files, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    if page.name != "tutorial.md":  # which must need nothing
        shutil.copytree(files, tmp_path, dirs_exist_ok=True)
        if re.search(r"^textjury train .* -o run\b", text, re.MULTILINE):
            shutil.rmtree(tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delenv("TEXTJURY_API_KEY", raising=False)
    reader, blocks = Reader(monkeypatch), FENCED.findall(text)
    assert 2 * len(blocks) == text.count("```")
    for block in blocks:
        reader.follow(*block)
    sys.modules.pop("predict", None)  # an export's script


@pytest.mark.parametrize("name", commands())
def test_the_reference_has_exactly_the_options_of_each_command(name):
    options = {flag for each in commands()[name].params for flag in each.opts if flag.startswith("-")}
    text = section("api.md", name)
    assert {word for word in quoted(text) if re.fullmatch(r"--?\w[\w-]*", word)} == options
    assert quoted(text.partition("\nShared:")[2]) <= quoted(section("api.md", "Shared options"))


def test_the_reference_names_every_argument_and_extra():
    assert set(inspect.signature(TextClassifier).parameters) <= quoted(section("api.md", "TextClassifier"))
    assert {field.name for field in fields(Recipe)} <= quoted(section("api.md", "The training loop"))
    assert EXTRAS.keys() <= quoted(section("api.md", "Extras"))


def test_public_signatures_can_be_inspected():
    """An unquoted annotation of a name that is imported only for type checking would raise NameError."""
    assert "format" in inspect.signature(export).parameters
    for public_class in (TextClassifier, Explanation):
        for _, method in inspect.getmembers(public_class, inspect.isfunction):
            assert isinstance(inspect.signature(method), inspect.Signature)


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(([^)#]*)", PAGES[0].read_text("utf-8"))
    assert {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= set(linked)


@every_page
def test_links_lead_somewhere(page):
    def prose(file):
        return FENCED.sub("", file.read_text("utf-8"))

    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
