"""The server says what the Python API and the command line say."""

import functools
import json

import httpx
import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks
from starlette.testclient import TestClient
from support import tagged, textjury, topics

from textjury import load
from textjury.serve import create_app

JSON = {"content-type": "application/json"}
TEXTS = [
    *topics(8, classes=3, seed=5)[0],
    *tagged(4, seed=5)[0],
    "",
    "words nobody taught it",
    "cue1x0\ncue1x1\tfiller3\0cue0x0\r\n",
    "ｃｕｅ１ｘ０ 😀 café 送餐 =SUM(A1) <script>",
    " ".join(topics(6_000, classes=3, seed=6)[0]),
]
MODELS = [("classes", name) for name in ("ngram", "gru", "blend")]
MODELS += [(run, "ngram") for run in ("tags", "numbers", "booleans")]


@pytest.fixture(scope="module")
def client(served_runs):
    @functools.cache
    def made(run, model="ngram"):
        return TestClient(create_app(served_runs / run, model), base_url="http://localhost")

    return made


def assert_same(row, wanted):
    assert row.keys() == wanted.keys()
    for name, value in wanted.items():
        if name.startswith("prediction"):
            assert repr(row[name]) == repr(value)  # 1, 1.0, True and "1" all differ
        else:
            assert row[name] == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(("run", "model"), MODELS)
def test_predictions_are_those_of_the_python_api(served_runs, client, run, model):
    classifier, post = load(served_runs / run, model), client(run, model).post
    rows = post("/predict", json={"texts": TEXTS, "probabilities": True}).json()["results"]
    stated = [row["probabilities"] for row in rows]
    np.testing.assert_allclose(stated, classifier.predict_proba(TEXTS), atol=1e-4, rtol=0)
    assert repr(client(run, model).get("/model").json()["classes"]) == repr(classifier.classes_.tolist())

    labels = [sorted(row["prediction"]) if run == "tags" else row["prediction"] for row in rows]
    assert repr(labels) == repr(classifier.predict(TEXTS).tolist())
    assert (None in labels) == (run == "numbers")
    assert len(set(map(repr, labels))) > 1
    for text, row in zip(TEXTS, rows, strict=True):
        alone = post("/predict", json={"text": text, "probabilities": True}).json()
        del alone["run"]
        assert_same(alone, row)


@pytest.mark.parametrize("options", [{}, {"top": 2, "abstain_below": 0.8}, {"top": 50, "abstain_below": 0}])
@pytest.mark.parametrize(("run", "model"), MODELS)
def test_predictions_are_those_of_the_command_line(served_runs, client, tmp_path, run, model, options):
    (source := tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    textjury("predict", served_runs / run, source, "--model", model, "-o", tmp_path / "out.jsonl", *flags)
    printed = map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())
    rows = client(run, model).post("/predict", json={"texts": TEXTS, **options}).json()["results"]
    for row, wanted in zip(rows, printed, strict=True):
        del wanted["text"]
        assert_same(row, wanted)


@pytest.mark.parametrize(("run", "model"), MODELS)
def test_explanations_are_those_of_the_python_api(served_runs, client, run, model):
    classifier, post, texts = load(served_runs / run, model), client(run, model).post, TEXTS[10:-1]
    for label in (None, classifier.classes_.tolist()[0]):
        rows = post("/explain", json={"texts": texts, "label": label}).json()["results"]
        for text, row in zip(texts, rows, strict=True):
            wanted = classifier.explain(text, label).to_dict()
            assert row["words"] == [pytest.approx(word, abs=1e-4) for word in wanted["words"]]
            numbers = row.keys() - {"words"}
            assert {n: row[n] for n in numbers} == pytest.approx({n: wanted[n] for n in numbers}, abs=1e-4)
        assert post("/explain", json={"text": texts[0], "label": label}).json().items() > rows[0].items()


def test_a_large_request_keeps_its_order_across_pieces(served_runs, model_calls):
    model_calls.pause = 0.04  # a slow model gets small pieces
    client = TestClient(create_app(served_runs / "classes", "ngram"), base_url="http://localhost")
    texts = [f"{text} " * 5 for text in topics(1_000, classes=3, seed=9)[0]]
    model_calls.pause, model_calls.batches = 0, []
    rows = client.post("/predict", json={"texts": texts}).json()["results"]
    assert len(model_calls.batches) > 2
    wanted = load(served_runs / "classes", "ngram").predict(texts)
    assert [row["prediction"] for row in rows] == wanted.tolist()


def test_no_texts_and_five_megabytes(served_runs, client):
    post, text = client("classes", "blend").post, "cue2x0 filler1 " * 340_000
    for path in ("/predict", "/explain"):
        assert post(path, json={"texts": []}).json()["results"] == []
    wanted = load(served_runs / "classes", "blend").predict_proba([text]).max()
    assert post("/predict", json={"text": text}).json()["probability"] == pytest.approx(wanted, abs=1e-4)
    assert post("/explain", json={"text": text}).status_code == 413


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "ude00", "a", " ", "\0", '"']), max_size=7)
)
def test_lone_surrogates_are_read_as_the_library_reads_them(client, parts):
    body = json.dumps({"text": "".join(parts)})
    mended = {"text": json.loads(body)["text"].encode("utf-8", "replace").decode()}
    post = client("tags").post
    assert post("/explain", content=body, headers=JSON).json() == post("/explain", json=mended).json()


@pytest.mark.parametrize("path", ["/predict", "/explain"])
@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'\xef\xbb\xbf{"text": "after a byte order mark"}', 200),
        (b"", 400),
        (b"SECRET", 400),
        (b'{"text": "SECRET \xff\xfe"}', 400),
        (b'{"text": "SECRET \xed\xa0\x80"}', 400),
        (b'{"SECRET\xff": 1}', 400),
        (b'{"text": NaN}', 400),
        (b'{"text": "SECRET", "abstain_below": 1e999}', 422),
        (b'{"text": "SECRET", "top": 0}', 422),
        (b'{"text": "SECRET", "label": "SECRET"}', 422),
        (b'{"text": "SECRET", "label": 1' + b"0" * 400 + b"}", 422),
        (b'{"text": ["SECRET"]}', 422),
        (b'{"texts": "SECRET"}', 422),
        (b'{"texts": ["SECRET", null]}', 422),
        (b'{"text": "SECRET", "texts": []}', 422),
        (b'{"SECRET": 1}', 422),
        (b"{}", 422),
        (b'{"texts": ' + b"[" * 100_000, 422),
        (b'{"other": ' + b"[" * 100_000, 422),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_bad_bodies_are_refused_without_being_quoted(client, path, body, status):
    response = client("numbers").post(path, content=body, headers=JSON)
    assert response.status_code == status
    assert "SECRET" not in response.text


@pytest.mark.parametrize("run", ["numbers", "tags"])
@pytest.mark.parametrize("path", ["/predict", "/explain"])
def test_schemathesis_finds_no_500_and_nothing_undocumented(served_runs, live, run, path):
    headers = {"Authorization": "Bearer key"}
    wanted = [
        schemathesis.checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
        checks.negative_data_rejection,
    ]
    statuses = []
    with live(create_app(served_runs / run, api_key="key")) as url:
        schema = schemathesis.openapi.from_dict(httpx.get(f"{url}/openapi.json").json())
        schema.validate()
        schema.config.checks.negative_data_rejection.expected_statuses += ["413"]  # for too many texts
        cases = [schema[path]["POST"].as_strategy(mode) for mode in schemathesis.GenerationMode]

        @settings(
            max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
        )
        @given(st.one_of(cases))
        def check(case):
            statuses.append(case.call_and_validate(base_url=url, headers=headers, checks=wanted).status_code)

        check()
        for other in ("/model", "/health"):
            schema[other]["GET"].Case().call_and_validate(base_url=url, headers=headers, checks=wanted)
    assert {200, 422} <= set(statuses)
