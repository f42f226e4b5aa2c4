"""The page as a person meets it, in headless Chromium."""

import contextlib
import os
import shutil

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright

from textjury import load
from textjury.serve import Limits, create_app


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        offline = [
            "--disable-gpu",
            "--disable-quic",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def visit(browser, served_runs, live):
    """The page of an application that is mounted under a prefix, on a telephone's screen."""

    @contextlib.contextmanager
    def visiting(run, **options):
        outer, faults, fetched = FastAPI(), [], []
        outer.mount("/under", create_app(served_runs / run, **options))
        with live(outer) as url, browser.new_page(viewport={"width": 320, "height": 640}) as page:
            page.on("pageerror", faults.append)
            page.on("console", lambda said: "status of 4" in said.text or faults.append(said.text))
            page.on("request", lambda request: fetched.append(request.url))
            assert "default-src 'none'" in page.goto(f"{url}/under").headers["content-security-policy"]
            yield page
            assert page.evaluate("document.documentElement.scrollWidth") <= 320
        assert not faults
        assert all(address.startswith(f"{url}/under") for address in fetched)

    return visiting


def classify(page, text):
    page.get_by_label("Text", exact=True).fill(text)
    page.keyboard.press("Control+Enter")


def test_a_keyboard_alone_gets_the_label_and_its_evidence(visit, served_runs):
    text = "😀😀 filler1 CUE2x0 cue2x1 filler2"
    wanted = load(served_runs / "classes").explain(text)
    with visit("classes") as page:
        expect(page.locator("#text")).to_be_focused()
        page.keyboard.insert_text(text)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#verdict")).to_have_text("class2")
        expect(page.locator("#marked")).to_have_text(text)
        expect(page.locator("#classes button").first).to_contain_text(f"{min(wanted.probability, 0.999):.1%}")
        expect(page.locator("#strongest td").first).to_have_text(wanted.strongest()[0].word)
        assert {"CUE2x0", "cue2x1"} <= set(page.locator("mark.for").all_inner_texts())

        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#explained")).to_have_text(page.locator("#classes bdi").nth(1).inner_text())
        assert {"CUE2x0", "cue2x1"} & set(page.locator("mark.against").all_inner_texts())


def test_texts_and_labels_stay_text(visit):
    text = f"cue0x0 cue0x1 <b id=injected>bold</b> <script>window.broken=1</script> &amp; {'w' * 200}"
    with visit("markup") as page:
        classify(page, text)
        expect(page.locator("#marked")).to_have_text(text)
        expect(page.locator("#verdict")).to_have_text("<img src=x onerror='window.broken=1'>")
        assert not page.locator("#injected, img").count()
        assert page.evaluate("window.broken") is None


def test_it_asks_for_the_key_and_shows_refusals(visit):
    with visit("tags", api_key="the-right-key", limits=Limits(explained_characters=50)) as page:
        expect(page.get_by_role("alert")).to_contain_text("needs its API key")
        page.get_by_label("API key").fill("wrong ☃")
        classify(page, "abouta aboutc")
        expect(page.get_by_role("alert")).to_contain_text("is wrong")
        page.get_by_label("API key").fill("the-right-key")
        page.keyboard.press("Enter")
        expect(page.locator("#marked")).to_have_text("abouta aboutc")
        assert sorted(page.locator("#verdict").inner_text().split(", ")) == ["a", "c"]
        expect(page.get_by_role("alert")).to_be_hidden()

        classify(page, "aboutb " * 10)
        expect(page.get_by_role("alert")).to_contain_text("over the limit of 50")
        expect(page.locator("#verdict")).to_have_text("b")
        expect(page.locator("#evidence")).to_be_hidden()


def test_it_shows_abstention_and_a_label_of_zero(visit):
    with visit("numbers") as page:
        classify(page, "")
        expect(page.locator("#verdict")).to_have_text("Too unsure to say")
        classify(page, "cue0x0 cue0x1 cue0x2")
        expect(page.locator("#verdict")).to_have_text("0")
        expect(page.locator("#explained")).to_have_text("0")
        expect(page.locator("#rule")).to_have_text("The threshold for 0 is 70.0%.")


def test_any_class_can_be_asked_about_and_names_wrap_at_their_joints(visit):
    with visit("many") as page:
        classify(page, "cue3x0 cue3x0 Cue3x0 cue3x1 cue3x2")
        expect(page.locator("#classes button").first).to_contain_text("Why?")
        expect(page.locator("#strongest tr")).to_have_count(3)
        expect(page.locator("#classes .chosen")).to_have_count(1)
        assert "100.0%" not in page.locator("#classes").inner_text()
        lines = (
            "part => { const all = new Range(); all.selectNode(part); return all.getClientRects().length }"
        )
        pieces = f"name => [...name.childNodes].filter(part => part.length).map({lines})"
        for name in page.locator("#verdict bdi, #classes bdi").all():
            assert set(name.evaluate(pieces)) == {1}
        last = page.locator("#other option").last.inner_text().split(" ")[0]
        page.get_by_label("Evidence for another class").select_option(index=3)
        expect(page.locator("#explained")).to_have_text(last)


def test_it_follows_the_server_to_another_run(visit, served_runs, tmp_path):
    folder = shutil.copytree(served_runs / "markup", tmp_path / "run")
    with visit(folder, watch=True) as page:
        classify(page, "cue1x0 cue1x1")
        expect(page.locator("#evidence")).to_be_visible()
        before = page.request.get(f"{page.url}model").json()["run"]
        load(served_runs / "tags").save(folder, overwrite=True)
        while page.request.get(f"{page.url}model").json()["run"] == before:
            page.wait_for_timeout(50)
        classify(page, "abouta aboutc")
        expect(page.locator("#classes button")).to_have_count(4)
        assert sorted(page.locator("#classes .chosen bdi").all_inner_texts()) == ["a", "c"]
        assert "NaN" not in page.locator("main").inner_text()
        expect(page.locator("#rule")).to_contain_text("threshold")


def test_it_shows_waiting_and_enter_in_the_key_only_unlocks(visit):
    with visit("tags", api_key="the-right-key") as page:
        held = []
        page.route("**/predict", lambda route: held.append(route))
        page.get_by_label("API key").fill("the-right-key")
        page.keyboard.press("Enter")
        expect(page.locator("#text")).to_be_focused()
        expect(page.locator("#about")).to_contain_text("4 classes")
        assert not held
        classify(page, "abouta")
        expect(page.locator("#waiting")).to_be_visible()
        held[0].continue_()
        expect(page.locator("#evidence")).to_be_visible()
        expect(page.locator("#waiting")).to_be_hidden()
