"""Batching, limits and fairness, with a model that the test can hold still."""

import asyncio
import json

import httpx
import pytest
from support import topics

from textjury import load
from textjury.serve import Limits, create_app

pytestmark = pytest.mark.anyio
JSON = {"content-type": "application/json"}
LARGE = " filler1" * 3_000


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["quick model", "slow model"])
def client(request, served_runs, model_calls):
    def made(**limits):
        model_calls.pause = 0.04 * (request.param == "slow model")  # which gives small requests a thread
        app = create_app(served_runs / "classes", "ngram", limits=Limits(**limits))
        model_calls.pause, model_calls.batches = 0, []
        return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost:8000")

    return made


async def until(client, **queued):
    async with asyncio.timeout(30):
        while not queued.items() <= (await client.get("/health")).json()["queued"].items():
            await asyncio.sleep(0.002)


def start(client, path, text):
    return asyncio.create_task(client.post(path, json={"text": text}))


async def test_concurrent_requests_share_batches_and_keep_their_own_options(client, served_runs, model_calls):
    client, texts = client(), topics(60, classes=3, seed=3)[0]
    bodies = [{"text": text, "top": 1 + row % 3, "abstain_below": row % 2} for row, text in enumerate(texts)]
    answers = await asyncio.gather(*(client.post("/predict", json=body) for body in bodies))
    assert len(model_calls.batches) < 10
    classifier = load(served_runs / "classes", "ngram")
    for body, answer, stated in zip(bodies, answers, classifier.predict_proba(texts), strict=True):
        label = None if body["abstain_below"] else classifier.classes_[stated.argmax()]
        assert len((row := answer.json()).keys() - {"run", "reason", "best_guess"}) == 2 * body["top"]
        assert (row["prediction"], row["probability"]) == (label, pytest.approx(stated.max(), abs=1e-4))


async def test_a_failure_spares_its_batch_and_keeps_the_text_out_of_the_log(client, model_calls, caplog):
    client = client()
    answers = await asyncio.gather(*(start(client, "/predict", text) for text in ("a", "FAIL secret", "b")))
    assert len(model_calls.batches[0]) == 3
    assert [answer.status_code for answer in answers] == [200, 500, 200]
    assert "ValueError" in caplog.text
    assert "secret" not in caplog.text + answers[1].text


async def test_slow_work_fills_only_its_own_queue(client, model_calls):
    client = client(queued_requests=2)
    slow = [("/explain", "HOLD"), ("/predict", "HOLD" + LARGE)]
    held = [start(client, *request) for request in slow * 2]
    await until(client, large=2, explain=2)
    for request in slow:
        refused = await start(client, *request)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert (await start(client, "/predict", "small")).status_code == 200
    assert not any(task.done() for task in held)
    model_calls.release.set()
    assert [answer.status_code for answer in await asyncio.gather(*held)] == [200] * 4
    await until(client, small=0, large=0, explain=0)


async def test_a_body_counts_towards_the_queue_while_it_is_read(client):
    client, finish = client(body_bytes=40_000, queued_bytes=40_000), asyncio.Event()

    async def stalled():
        yield b'{"text": "' + b"a" * 30_000
        await finish.wait()
        yield b'"}'

    first = asyncio.create_task(client.post("/predict", content=stalled(), headers=JSON))
    await until(client, large=1)
    assert (await start(client, "/predict", LARGE)).status_code == 429
    finish.set()
    assert (await first).status_code == 200
    assert (await start(client, "/predict", LARGE)).status_code == 200


async def test_requests_over_a_limit_get_413_before_the_model_sees_them(client, model_calls):
    client, pulled = client(body_bytes=1_000, texts=3, probabilities=8, explained_characters=10), []

    async def endless():
        while True:
            pulled.append(100)
            yield b" " * 100

    declared = JSON | {"content-length": "1001"}
    assert (await client.post("/predict", content=endless(), headers=declared)).status_code == 413
    assert not pulled
    assert (await client.post("/predict", content=endless(), headers=JSON)).status_code == 413
    assert sum(pulled) == 1_100
    for path, body in [
        ("/predict", {"texts": [""] * 4}),
        ("/explain", {"texts": [""] * 4}),
        ("/predict", {"texts": [""] * 3, "top": 3}),
        ("/explain", {"texts": ["123456", "78901"]}),
    ]:
        assert (await client.post(path, json=body)).status_code == 413
    assert not model_calls.batches
    at_the_limits = json.dumps({"texts": [""] * 3, "top": 2}).ljust(1_000)
    assert (await client.post("/predict", content=at_the_limits, headers=JSON)).status_code == 200


@pytest.mark.parametrize(("path", "queue"), [("/predict", "large"), ("/explain", "explain")])
async def test_work_is_dropped_when_its_client_leaves(served_runs, live, model_calls, path, queue):
    with live(create_app(served_runs / "tags")) as url:
        async with httpx.AsyncClient(base_url=url, timeout=60) as client:
            held = start(client, path, "HOLD" + LARGE)
            while "HOLD" not in model_calls.batches[-1][0]:
                await asyncio.sleep(0.002)
            leaver = start(client, path, "LEFT" + LARGE)
            await until(client, **{queue: 2})
            leaver.cancel()
            await until(client, **{queue: 1})
            model_calls.release.set()
            assert (await held).status_code == (await start(client, path, LARGE)).status_code == 200
    assert not any("LEFT" in text for batch in model_calls.batches for text in batch)
