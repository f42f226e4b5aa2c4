import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest

from textjury import load

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(not find_spec("gradio"), reason="needs gradio")


@pytest.mark.parametrize(
    ("run", "text", "answer", "word"),
    [("classes", "filler1 cue2x0 <b>", "class2", "cue2x0"), ("tags", "aboutb filler1", "b", "aboutb")],
)
def test_the_app_answers_over_http(run, text, answer, word, monkeypatch):
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    import gradio_client

    classifier = load(ROOT / "tests" / "saved" / "format1" / run)
    app = runpy.run_path(str(ROOT / "examples" / "space" / "app.py"))["build"](classifier)
    _, address, _ = app.launch(server_name="127.0.0.1", prevent_thread_lock=True, share=False, quiet=True)
    try:
        client = gradio_client.Client(address, verbose=False, analytics_enabled=False)
        said, probabilities, pieces = client.predict(text, api_name="/classify")
        assert client.predict("", api_name="/classify")[2] == []
        with pytest.raises(Exception, match="at most 5,000"):
            client.predict("x" * 5_001, api_name="/classify")
    finally:
        app.close()
    assert said == answer
    assert probabilities["confidences"][0]["confidence"] == pytest.approx(
        classifier.predict_proba([text]).max()
    )
    assert "".join(piece["token"] for piece in pieces) == text
    assert max(pieces, key=lambda piece: piece["class_or_confidence"] or 0)["token"] == word
