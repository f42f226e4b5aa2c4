"""A process that has predicted can fork, as under `gunicorn --preload`, and its child predicts the same."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import faulthandler, os, sys
import numpy as np, torch
from fastapi.testclient import TestClient
import textjury, textjury.lm, textjury.nn
from textjury.kernels.threads import limit_threads
from textjury.serve import create_app

tests, texts = sys.argv[1], [f"cue0x1 filler{number % 9} " * 20 for number in range(400)]
run, pretrained = (f"{tests}/saved/format1/{name}" for name in ("classes", "pretrained"))
models = [textjury.load(path, name) for path in (run, pretrained) for name in textjury.load(path).run_.saved]
language_models = [textjury.lm.load(f"{tests}/lm/saved/{name}") for name in ("lstm", "transformer")]
app, layer = create_app(run, "cnn", threads=2), textjury.nn.GRU(64, 64)
torch.set_num_threads(2)

def work():
    with limit_threads(2):
        found = [model.set_params(threads=2).predict_proba(texts).tolist() for model in models]
        found += [model.generate("the " * 100, 5, seed=0) for model in language_models]
    return found, layer(torch.ones(100, 32, 64))[0].sum().item()

def serve():
    client = TestClient(app, "http://localhost", client=("127.0.0.1", 1))
    return client.post("/predict", json={"texts": texts[:200]}).raise_for_status().json()

expected = work(), serve()
if not (child := os.fork()):
    faulthandler.dump_traceback_later(100, exit=True)
    os._exit(0 if (work(), serve()) == expected else 1)
print(len(models), os.waitpid(child, 0)[1], (work(), serve()) == expected)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_every_family_predicts_and_serves_on_both_sides_of_a_fork():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, Path(__file__).parent], capture_output=True, text=True
    )
    assert done.stdout.split() == ["11", "0", "True"], done.stderr
