"""`textjury serve` as a process, over real connections."""

import contextlib
import http.client
import json
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support import topics

from textjury import load

JSON = {"content-type": "application/json"}


def connect(server):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60))


def begin(connection, length, sent):
    connection.request("POST", "/predict", sent, JSON | {"content-length": str(length)})


def refuses(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port))


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_requests_in_flight_finish(served_runs, process, number):
    body = json.dumps({"text": "abouta"}).encode()
    with process(served_runs / "tags") as server, connect(server) as connection:
        begin(connection, len(body), body[:5])
        until(lambda: httpx.get(f"{server.url}/health").json()["queued"]["small"])
        server.signal(number)
        until(lambda: refuses(server))
        connection.send(body[5:])
        assert json.load(connection.getresponse())["prediction"] == ["a"]
        server.wait(30)
    assert server.code == 0
    assert "Traceback" not in server.log


def test_a_second_interrupt_does_not_wait(served_runs, process):
    with process(served_runs / "tags") as server, connect(server) as connection:
        begin(connection, 50, b"{")
        until(lambda: httpx.get(f"{server.url}/health").json()["queued"]["small"])
        server.signal(signal.SIGINT)
        until(lambda: refuses(server))
        server.signal(signal.SIGINT)
        server.wait(20)
    assert server.code == -signal.SIGINT
    assert "Traceback" not in server.log


def test_under_overload_every_request_gets_its_own_answer_or_a_429(served_runs, process):
    texts = topics(24, classes=3, seed=4)[0]
    texts[::3] = [f"{text} " * 400 for text in texts[::3]]
    wanted = load(served_runs / "classes", "blend").predict_proba(texts).max(axis=1)

    def hammer(row):
        path, statuses = "/explain" if row % 3 == 1 else "/predict", Counter()
        with connect(server) as connection:
            for _ in range(20):
                connection.request("POST", path, json.dumps({"text": texts[row]}), JSON)
                answer = json.load(response := connection.getresponse())
                statuses[response.status] += 1
                if response.status == 200:  # from three threads that share one model
                    assert answer["probability"] == pytest.approx(wanted[row], abs=1e-4)
        return statuses

    with (
        process(served_runs / "classes", "--model", "blend", "--max-queue", 3) as server,
        ThreadPoolExecutor(len(texts)) as clients,
    ):
        assert sum(clients.map(hammer, range(len(texts))), Counter()).keys() == {200, 429}
        assert not any(httpx.get(f"{server.url}/health").json()["queued"].values())


def test_bad_and_slow_clients_are_turned_away_and_no_text_is_logged(served_runs, process):
    options = "--timeout", 1, "--max-body", 0.1, "--max-batch", 2, "--allow-host", "api.example"
    with process(served_runs / "tags", *options, key="SECRET-key-of-some-length") as server:
        key = {"x-api-key": "SECRET-key-of-some-length"}
        with httpx.Client(base_url=server.url, headers=key | JSON) as client:
            statuses = [
                client.post("/predict?SECRET", json={"text": "SECRET"}, headers={"host": "api.example"}),
                client.post("/explain", content=iter([b'{"text":', b'"SECRET"}'])),
                client.post("/predict", content=b'{"text": "SECRET'),
                client.post("/predict", json={"text": "SECRET"}, headers={"x-api-key": "SECRET"}),
                client.get("/health", headers={"host": "SECRET.example"}),
                client.get("/SECRET"),
                client.post("/predict", json={"texts": ["SECRET"] * 3}),
                client.post("/predict", json={"text": "SECRET" * 500_000}),
                client.post("/predict", content=iter([b"SECRET" * 10_000] * 50)),
                client.post("/predict", json={"text": ["SECRET"]}),
            ]
        assert [each.status_code for each in statuses] == [200, 200, 400, 401, 403, 404, 413, 413, 413, 422]

        head = b"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        head += b"x-api-key: %s\r\n" % key["x-api-key"].encode()
        openings = {
            b"": b"",
            b"SECRET\r\n\r\n": b"400",
            b"GET /SECRET HTTP/1.1\r\nhost: loc": b"",
            head + b"x: " + b"SECRET" * 11_000: b"400",
            head + b'content-length: 50\r\n\r\n{"text": "SECRET': b"408",
            head + b"content-length: 999999999999\r\n\r\nSECRET": b"413",
        }
        with contextlib.ExitStack() as stack:
            address = "127.0.0.1", server.port
            connections = [stack.enter_context(socket.create_connection(address, 30)) for _ in openings]
            for connection, opening in zip(connections, openings, strict=True):
                connection.sendall(opening)
            # Each read ends only when the server hangs up.
            assert [each.makefile("rb").read()[9:12] for each in connections] == list(openings.values())
    assert "SECRET" not in server.log
    assert "Traceback" not in server.log


def test_nothing_is_compiled_or_imported_once_it_is_ready(served_runs):
    code = """
import gc, random, sys
from numba.core.dispatcher import Dispatcher
from starlette.testclient import TestClient
from textjury.serve import create_app

def state():
    kernels = [each for each in gc.get_objects() if issubclass(type(each), Dispatcher)]
    heavy = ("textjury", "torch", "pandas", "pyarrow", "numba", "scipy", "sklearn")
    return {f"{each.__name__}{types}" for each in kernels for types in each.signatures} | {
        name for name in sys.modules if name.startswith(heavy)
    }

client = TestClient(create_app(sys.argv[1], "blend"), base_url="http://localhost")
ready = state()
words = ["cue0x0", "Filler1", "é", "送", *(f"filler{i}" for i in range(40))]
for count, length in [(1, 0), (1, 1), (1, 30), (1, 3000), (3, 5), (40, 8), (900, 40)]:
    texts = [" ".join(random.Random(row).choices(words, k=length)) for row in range(count)]
    assert client.post("/predict", json={"texts": texts, "abstain_below": 0.9}).is_success
    assert client.post("/explain", json={"text": texts[0][:2000], "label": "class0"}).is_success
assert state() == ready, state() - ready
"""
    done = subprocess.run(
        [sys.executable, "-c", code, served_runs / "classes"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
