import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import uvicorn
from support import QUICK, save_run, tagged, topics

from textjury import TextClassifier
from textjury.analysis.attribution import attribute
from textjury.frames import as_texts
from textjury.run.run import Run


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("TEXTJURY_API_KEY", raising=False)


@pytest.fixture(scope="session")
def served_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    texts, labels = topics(120, classes=3, noise=0.15)
    pair_texts, pair_labels = topics(120, noise=0.2)
    fast = TextClassifier("fast")
    markup = {"class0": "<img src=x onerror='window.broken=1'>", "class1": "plain" + "w" * 80}
    fitted = {
        "classes": (TextClassifier(models=["ngram", "gru", "blend"], config={"gru": QUICK}), texts, labels),
        "tags": (fast, *tagged(120)),
        "numbers": (
            TextClassifier("fast", threshold=0.3, abstain_below=0.65, positive=10),
            pair_texts,
            [10 * int(label[-1]) for label in pair_labels],
        ),
        "many": (
            fast,
            topics(160, 8)[0],
            [f"card_payment_not_class{row % 8}_recognised" for row in range(160)],
        ),
        "booleans": (fast, pair_texts, [label == "class1" for label in pair_labels]),
        "markup": (fast, pair_texts, [markup[label] for label in pair_labels]),
    }
    for name, (classifier, *rows) in fitted.items():
        run = classifier.fit(*rows).run_
        if name == "classes":  # validation may give a part no weight, and the tests want both
            blend = run.candidates["blend"]
            calibration = type(blend.calibration)(np.array([1.0, 0.5]), blend.calibration.biases)
            run.candidates["blend"] = type(blend)(("ngram", "gru"), calibration, blend.decision)
        save_run(run, folder / name)
    return folder


@pytest.fixture(scope="session")
def live():
    """Serves an application from a thread of this process, and gives its URL."""

    @contextlib.contextmanager
    def serving(app):
        server = uvicorn.Server(uvicorn.Config(app, port=0, ws="none", log_config=None, lifespan="off"))
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.01)
        try:
            yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)

    return serving


@pytest.fixture(scope="session")
def process():
    """Runs the command. After the block, `log` is all that it wrote and `code` its exit status."""

    @contextlib.contextmanager
    def running(run, *options, key=""):
        command = [sys.executable, "-m", "textjury", "serve", run, "--port", 0, *options]
        with subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"TEXTJURY_API_KEY": key},
        ) as child:
            server = SimpleNamespace(log="", signal=child.send_signal, wait=child.wait)
            try:
                while not (ready := re.search(r"Ready at (\S+:(\d+))", server.log)):
                    line = child.stdout.readline()
                    assert line, server.log
                    server.log += line
                server.url, server.port = ready[1], int(ready[2])
                yield server
                child.terminate()
                server.log += child.communicate(timeout=30)[0]
                server.code = child.returncode
            finally:
                child.kill()

    return running


@pytest.fixture
def model_calls(monkeypatch):
    """Records the batches that the model gets. A text with HOLD waits for `release`; one with FAIL raises."""
    calls = SimpleNamespace(batches=[], release=threading.Event(), pause=0.0)

    predict = Run.predict

    def watched(method, self, batch, *rest):
        calls.batches.append(texts := as_texts(batch).to_pylist())
        time.sleep(calls.pause * (len(texts) > 8))
        if any("HOLD" in text for text in texts):
            assert calls.release.wait(60)
        if any("FAIL" in text for text in texts):
            raise ValueError(f"cannot read {texts}")
        return method(self, batch, *rest)

    monkeypatch.setattr(Run, "predict", lambda run, texts: watched(predict, run, texts))
    explain = partial(watched, lambda run, texts, *rest: attribute(run, texts[0], *rest))
    monkeypatch.setattr(
        "textjury.serve.inference.attribute", lambda run, text, label: explain(run, [text], label)
    )
    yield calls
    calls.release.set()
