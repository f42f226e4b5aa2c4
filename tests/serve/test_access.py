"""Who is answered. These requests go straight to the application, with no socket."""

import socket
import sys

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient
from support import textjury

from textjury import InputError
from textjury.serve import Limits, create_app

ASK = {"text": "abouta"}


@pytest.fixture
def client(served_runs):
    def made(at="http://127.0.0.1:8000", **options):
        return TestClient(create_app(served_runs / "tags", **options), base_url=at)

    return made


def test_loopback_answers_only_to_its_own_names(client):
    local = client(allowed_hosts=["API.example"])
    for host in ("localhost", "LOCALHOST:1", "127.0.0.1:8000", "[::1]:8000", "api.example:443"):
        assert local.post("/predict", json=ASK, headers={"host": host}).status_code == 200
    for host in ("other.example", "localhost.example", "127.0.0.1.example", "localhost:1@other.example", ""):
        assert local.post("/predict", json=ASK, headers={"host": host}).status_code == 403
        for path in ("/", "/health", "/model", "/openapi.json"):
            assert local.get(path, headers={"host": host}).status_code == 403


def test_an_application_without_a_key_refuses_other_addresses(client):
    response = client("http://192.0.2.1:8000").post("/predict", json=ASK, headers={"host": "localhost"})
    assert response.status_code == 403
    assert "TEXTJURY_API_KEY" in response.text


def test_another_site_cannot_post(client):
    local, origin = client(), {"origin": "https://other.example"}
    for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json", ""):
        sent = local.post("/predict", content='{"text": "a"}', headers=origin | {"content-type": kind})
        assert sent.status_code == 415
    asked = local.options("/predict", headers=origin | {"access-control-request-method": "POST"})
    assert "access-control-allow-origin" not in asked.headers


def test_the_key_guards_everything_that_comes_from_the_model(client, monkeypatch):
    monkeypatch.setenv("TEXTJURY_API_KEY", "the-right-key")
    keyed = client("http://192.0.2.1:8000")
    right = [{"authorization": "bearer the-right-key"}, {"x-api-key": "the-right-key"}]
    wrong = [
        {},
        {"x-api-key": "the-right-ke"},
        {"authorization": "Basic the-right-key"},
        {"x-api-key": b"\xff"},
    ]
    for headers in right + wrong:
        answers = [keyed.post(path, json=ASK, headers=headers) for path in ("/predict", "/explain")]
        answers.append(keyed.get("/model", headers=headers))
        assert {answer.status_code for answer in answers} == {200 if headers in right else 401}
    assert {keyed.get(path).status_code for path in ("/", "/health", "/openapi.json", "/docs")} == {200}


def test_it_can_be_mounted_with_its_guards(served_runs):
    outer = FastAPI()
    outer.mount("/tags", create_app(served_runs / "tags"))
    client = TestClient(outer, base_url="http://localhost")
    assert client.post("/tags/predict", json=ASK).json()["prediction"] == ["a"]
    assert client.post("/tags/predict", json=ASK, headers={"host": "other.example"}).status_code == 403
    assert client.post("/tags/predict", json={"texts": [""] * 1001}).status_code == 413
    assert client.get("/tags/openapi.json").json()["servers"] == [{"url": "/tags"}]
    assert client.get("/tags/docs").url.path == "/tags/"


def test_settings_that_cannot_work_are_refused(client):
    with pytest.raises(InputError, match="ASCII"):
        client(api_key="two words")
    with pytest.raises(InputError, match="no scheme"):
        client(allowed_hosts=["https://api.example"])
    with pytest.raises(InputError, match="above 0"):
        Limits(texts=0)


def test_the_command_refuses_to_start_with_cause_and_remedy(served_runs, tmp_path, monkeypatch):
    run = served_runs / "tags"
    for host in ("0.0.0.0", "::", ""):
        assert "TEXTJURY_API_KEY" in textjury("serve", run, "--host", host, expect=2).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in textjury("serve", run, "--port", taken.getsockname()[1], expect=2).err
    assert "It has: ngram" in textjury("serve", run, "--port", 0, "--model", "gru", expect=2).err
    assert "not a textjury run" in textjury("serve", tmp_path, "--port", 0, expect=2).err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert '".[serve]"' in textjury("serve", run, expect=2).err
