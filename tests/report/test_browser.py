"""The report as a reader meets it, in headless Chromium."""

import contextlib
import csv
import json
import os
import re
import shlex
import shutil
import tomllib
from unittest import mock

import numpy as np
import pytest
from support import QUICK, tagged, textjury, topics, write_csv

from textjury import TextClassifier, load

HOSTILE = [
    "</script><script>window.broken=1</script>",
    "<img src=x onerror='window.broken=1'> \"{{7*7}}\" &amp;",
]
HOSTILE_TEXT = "<b id=injected>bold</b> <img src=missing.png> </p><!--"
KINDS = ["two", "many", "several", "chinese", "hostile", "tiny", "declining", "pool", "names", "names tested"]
KINDS += ["budgeted", "interrupted", "tuned"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        offline = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    texts, labels = topics(500, noise=0.2)
    many_texts, many_labels = topics(770, classes=77)
    many_texts[::9] = [f"filler{row % 40} filler{row // 40}" for row in range(86)]  # nothing to go by
    several_texts, several_labels = tagged()
    several_labels[::10] = [["a"]] * len(several_labels[::10])
    several_labels[5::40] = [[*each, f"rare{i}"] for i, each in enumerate(several_labels[5::40])]
    in_chinese = str.maketrans("filercux0123456789 ", "送餐很快味道一般难吃好评的了是不太也，")
    sets = {
        "two": (texts, labels),
        "many": (many_texts, [f"a_long_name_of_an_intent_called_{label}" for label in many_labels]),
        "several": (several_texts, map("|".join, several_labels)),
        "chinese": (
            [text.translate(in_chinese) for text in texts],
            [{"0": "差评", "1": "好评"}[x[-1]] for x in labels],
        ),
        "hostile": (
            [f"{HOSTILE_TEXT} {text} {'w' * 150}" for text in texts],
            [HOSTILE[int(x[-1])] for x in labels],
        ),
        "tiny": topics(8),
    }
    quick = folder / "quick.toml"
    quick.write_text("[gru]\n" + "\n".join(f"{key} = {value}" for key, value in QUICK.items()))
    write_csv(folder / "valid.csv", *topics(200, seed=1, noise=0.2))
    uneven, uneven_labels = topics(300, classes=3, noise=0.4)
    uneven_labels = [label if row % 30 else "class0" for row, label in enumerate(uneven_labels)]
    write_csv(folder / "declining.csv", uneven, uneven_labels, w=[1 + row % 4 for row in range(300)])
    write_csv(folder / "pool.csv", texts, labels[:120] + [""] * 380)
    (folder / "names.csv").write_text(
        "name,description\nclass0,cue0x0 is the first cue\nclass1,cue1x0 or another word\n"
    )
    (folder / "unlabelled.txt").write_text("\n".join(texts))
    for kind, rows in sets.items():
        write_csv(folder / f"{kind}.csv", *rows)
    fast, named = "--preset fast", "unlabelled.txt --classes names.csv --preset fast"
    commands = {kind: f"{kind}.csv {fast}" for kind in ("many", "several", "chinese", "tiny", "pool")} | {
        "two": "two.csv --models lasso,ngram,gru,blend --config quick.toml --valid valid.csv",
        "hostile": "hostile.csv --models lasso,ngram --label-separator ''",
        "declining": f"declining.csv {fast} --weight w --min-precision 0.7 --metric macro_f1 "
        "--reject-unfamiliar 0.1",
        "names": named,
        "names tested": f"{named} --test valid.csv",
        "budgeted": f"two.csv {fast} --budget 0.001s --valid valid.csv",
    }
    with contextlib.chdir(folder):
        for kind, command in commands.items():
            assert "lacks its diagnoses" not in textjury("train", *shlex.split(command), "-o", kind).err
        with mock.patch("textjury.models.linear.ngram.Ngram.fit", side_effect=KeyboardInterrupt):
            textjury("train", "two.csv", "--models", "lasso,ngram", "-o", "interrupted", expect=130)
        textjury("tune", "two", "-o", "tuned", "--model", "gru")
    return folder


def results_of(run):
    return json.loads((run / "results.json").read_text("utf-8"))


def linked_rows(page, run, section):
    with (run / page.get_attribute(f"{section} a", "href")).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def paste(page, selector, folder):
    """Run the page's command where the run was made. Returns what it prints, and the run that it writes."""
    words = shlex.split(page.inner_text(selector))
    with contextlib.chdir(folder):
        return textjury(*words[1:]).out, folder / words[words.index("-o") + 1]


@pytest.fixture
def visit(browser):
    """Opens a file. Any error in the console, and any request but for that file, fails the test."""
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))

    def visit(path, width=1200):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []


@pytest.mark.parametrize("width", [1200, 360])
@pytest.mark.parametrize("kind", KINDS)
def test_the_page_opens_offline_and_fits_the_screen(runs, visit, kind, width):
    page = visit(runs / kind / "report.html", width)
    results = results_of(runs / kind)
    page.evaluate("document.querySelectorAll('details').forEach((each) => { each.open = true; })")
    assert results["verdict"].startswith(page.inner_text("h1").partition("\n")[0])
    assert page.inner_text(".lead") in results["verdict"].replace("`", "")
    assert page.locator(".models tbody tr").count() == len(results["models"])
    assert page.evaluate("document.documentElement.scrollWidth") == width
    targets = page.evaluate("[...document.querySelectorAll('[id]')].map((each) => `#${each.id}`)")
    for link in page.evaluate("[...document.links].map((each) => each.getAttribute('href'))"):
        assert targets.count(link) == 1 or (runs / kind / link).is_file()
    words = set(page.inner_text("main").replace("None ", "").split())
    assert not {"nan", "nan%", "None", "inf", "Undefined", "undefined", "RUN"} & words


def test_every_chart_is_drawn(runs, visit):
    page = visit(runs / "two" / "report.html")
    assert set(page.locator("figcaption").all_inner_texts()) >= {
        *("Accuracy against speed", "Accuracy against size", "lasso: penalty path", "gru: learning curve"),
        *("ROC", "Precision and recall", "Calibration", "The linear model on part of the data"),
    }
    assert all(series.bounding_box()["width"] > 0 for series in page.locator("svg g").all())


@pytest.mark.parametrize("kind", ["two", "many", "several"])
def test_each_confused_pair_opens_its_texts_and_a_file_lists_every_error(runs, visit, kind):
    page, results = visit(runs / kind / "report.html"), results_of(runs / kind)
    errors, found = linked_rows(page, runs / kind, "#errors"), results["models"][results["winner"]]["test"]
    assert len(errors) == round((1 - found["accuracy"]) * results["data"]["rows"]["test"])
    assert page.locator(".matrix").count() == (kind == "two")
    with (runs / f"{kind}.csv").open(encoding="utf-8", newline="") as file:
        source = list(csv.DictReader(file))
    assert all(source[int(each["row"]) - 1]["text"] == each["text"] for each in errors)
    assert {each["file"] for each in errors} == {f"{kind}.csv"}

    page.click("#pairs summary")
    assert page.is_visible("#pairs mark")
    pairs = page.locator("#pairs details").evaluate_all("""(pairs) => pairs.map((pair) =>
        ["summary bdi", ".place", ".text:has(mark)"].map((part) =>
            [...pair.querySelectorAll(part)].map((each) => each.textContent)))""")
    assert len(pairs) >= 2
    for (true, given), places, texts in pairs:
        own = [
            (f"Row {each['row']} of {each['file']}", each["text"])
            for each in errors
            for label, predicted in [(set(each["label"].split("|")), set(each["predicted"].split("|")))]
            if true in label - predicted and given in predicted - label
        ]
        assert list(zip(places, texts, strict=True)) == own[:5] != []


@pytest.mark.parametrize("kind", ["two", "several"])
def test_the_rows_to_check_are_the_top_of_the_linked_file(runs, visit, kind):
    page = visit(runs / kind / "report.html")
    suspects = linked_rows(page, runs / kind, "#labels")
    count = int(found[1]) if (found := re.match(r"Check (\d+)", page.inner_text("#labels b"))) else 0
    assert [float(each["probability"]) >= 0.9 for each in suspects] == [
        i < count for i in range(len(suspects))
    ]
    places = [f"Row {each['row']} of {each.get('file', f'{kind}.csv')}" for each in suspects[:10]]
    assert page.locator("#labels .place").all_inner_texts() == places
    if kind == "several":
        changes = [each.split()[:2] for each in page.locator("#labels .change").all_inner_texts()]
        assert count > 0
        assert changes == [each["change"].split() for each in suspects[:10]]
        assert page.locator("#labels .change :is(.add, .drop)").count() == 10


def test_with_several_labels_rare_ones_come_last_and_f1_is_explained(runs, visit):
    page = visit(runs / "several" / "report.html")
    rows = [each.split() for each in page.locator("#weakest tbody tr").all_inner_texts()]
    assert [row[0].startswith("rare") for row in rows] == [False] * 4 + [True] * 8
    assert [row[-1] for row in rows[:4]] == sorted(row[-1] for row in rows[:4])
    assert "micro F1" in page.inner_text("h1")
    assert "Micro F1 pools" in page.inner_text("header #meaning")
    assert "Macro F1 averages" in page.inner_text("#models #glossary")
    assert "of the labels that ngram gives are off by" in page.inner_text("#probabilities")


@pytest.mark.parametrize("kind", ["two", "many", "several", "hostile", "declining"])
def test_the_sliders_command_prints_the_sliders_figures(runs, visit, kind):
    page, seen = visit(runs / kind / "report.html"), []
    for stop in ("29", "94"):
        page.fill("#cut", stop)
        precision, recall, share = (
            page.inner_text(f"#cut-{name}") for name in ("precision", "recall", "share")
        )
        printed, tuned = paste(page, "#cut-command", runs)
        assert f"precision {precision.replace('–', 'undefined')}, recall {recall}, answered" in printed
        assert kind not in ("many", "declining") or f"answered {share}" in printed
        seen.append((float(recall.strip("%")), page.locator("#cursor").bounding_box()["x"]))
    assert seen[0][0] > seen[1][0]
    assert seen[0][1] + 100 < seen[1][1]
    if kind == "several":  # the rule of at least one label holds
        assert len(load(tuned).predict(["filler1"])[0]) == 1


def test_after_back_the_handle_and_the_figures_agree(runs, visit):
    page = visit(runs / "two" / "report.html")
    page.press("#cut", "PageUp")
    visit(runs / "tiny" / "report.html").go_back()
    assert page.inner_text("#cut-value") == f"{(int(page.input_value('#cut')) + 1) / 100:.2f}"
    assert f"--threshold {page.inner_text('#cut-value')}" in page.inner_text("#cut-command")


@pytest.mark.parametrize("kind", ["declining", "names tested", "tuned"])
def test_the_command_to_reproduce_works_where_the_run_was_made(runs, visit, kind):
    page = visit(runs / kind / "report.html")
    _, again = paste(page, "#reproduce pre", runs)
    shown = page.locator(".models tbody td:nth-of-type(1)").all_inner_texts()
    assert again.name == f"{kind}-again"
    assert visit(again / "report.html").locator(".models tbody td:nth-of-type(1)").all_inner_texts() == shown


def test_the_advised_command_ships_the_cheaper_model_with_the_score_stated(runs, visit, tmp_path):
    merit = lambda self, assessed: (0, assessed.candidate.parts == ("gru",))  # noqa: E731
    with mock.patch("textjury.experiment.selection.Selector.merit", merit), contextlib.chdir(tmp_path):
        options = ["--models", "lasso,gru", "--config", runs / "quick.toml", "--valid", runs / "valid.csv"]
        test = write_csv(tmp_path / "test.csv", *topics(400, seed=2, noise=0.2))
        printed = textjury("train", runs / "two.csv", *options, "--test", test, "-o", "my run").out
    page = visit(tmp_path / "my run" / "report.html")
    advice, claim = page.inner_text("h1").splitlines()
    assert advice == "Ship lasso rather than gru"
    assert "The two cannot be told apart" in page.inner_text(".lead")
    assert printed.splitlines()[-1].strip() == page.inner_text("#switch")
    _, tuned = paste(page, "#switch", tmp_path)
    assert visit(tuned / "report.html").inner_text("h1").splitlines() == ["Ship lasso", claim]
    texts, labels = topics(400, seed=2, noise=0.2)
    assert f"{np.mean(load(tuned).predict(texts) == labels):.1%}" in claim


@pytest.mark.parametrize(
    ("kind", "said", "unsaid"),
    [
        ("two", "before any test label was read", "No rows were held out"),
        ("hostile", "No rows were held out", "before any test label was read"),
        ("interrupted", "This run was interrupted", "test text ("),
        ("budgeted", "Skipped: the run had no time left", "Check "),
        ("tuned", "made from the run's scores alone", "errors.csv"),
        ("names", "No accuracy is claimed", "Scores are on"),
        ("names tested", "Most confident errors", "was chosen on"),
        ("pool", "What the unlabelled texts gave", "before any test label was read"),
    ],
)
def test_the_page_says_how_the_run_came_about(runs, visit, kind, said, unsaid):
    text = visit(runs / kind / "report.html").inner_text("body")
    assert said in text
    assert unsaid not in text


def test_a_model_that_declines_says_how_often(runs, visit):
    page, run = visit(runs / "declining" / "report.html"), runs / "declining"
    scores = results_of(run)["models"]["ngram"]["test"]
    assert 0 < scores["answered"] < 1
    assert f"declines {1 - scores['answered']:.1%}" in page.inner_text("#declines")
    assert f"right on {scores['accuracy_when_answered']:.1%}" in page.inner_text("#declines")
    assert {each["declined"] for each in linked_rows(page, run, "#errors")} == {"yes", "no"}


def test_the_settings_are_a_configuration_file(runs, visit):
    shown = tomllib.loads(visit(runs / "two" / "report.html").text_content("#settings"))
    assert list(shown) == ["lasso", "ngram", "gru"]
    assert shown["gru"].items() > QUICK.items()


def test_markup_in_texts_and_labels_stays_text(runs, visit):
    page = visit(runs / "hostile" / "report.html")
    assert page.evaluate("window.broken") is None
    assert (page.locator("script").count(), page.locator("img, #injected").count()) == (1, 0)
    for section in ("#errors", "#labels"):
        assert page.inner_text(f"{section} .text").startswith(HOSTILE_TEXT)
        assert set(page.locator(f"{section} .label").all_inner_texts()) == set(HOSTILE)
    assert page.locator("#errors mark").count() > 0


def test_a_notebook_shows_the_table_the_verdict_and_explanations_as_text(visit, tmp_path):
    texts, labels = topics()
    classifier = TextClassifier(preset="fast")
    assert "TextClassifier" in classifier._repr_mimebundle_()["text/html"]
    classifier.fit(texts, [HOSTILE[int(label[-1])] for label in labels])
    text = f"{HOSTILE_TEXT} cue1x1"
    cells = classifier._repr_mimebundle_()["text/html"] + classifier.explain(text)._repr_html_()
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{cells}', "utf-8")
    page = visit(tmp_path / "notebook.html")
    assert "ngram" in page.inner_text("table")
    assert all(part in page.inner_text("body") for part in (classifier.results_["verdict"], text, HOSTILE[1]))
    assert page.locator("img, script, #injected").count() == 0
