"""Choosing a device, on machines that are simulated here."""

import importlib.util
import shutil
import sys

import pytest
import torch
from support import textjury, tiny_encoder, topics, write_csv

from textjury import training
from textjury.models.pretrained import network
from textjury.models.pretrained.network import encoder_device
from textjury.nn.adam import Adam
from textjury.nn.precision import mixed_precision


def test_auto_takes_the_cpu_beside_a_gpu_driver_if_torch_is_missing(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "torch" or None)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert encoder_device("auto", 1e7) == "cpu"


@pytest.mark.parametrize(("device", "large"), [("auto", False), ("auto", True), ("cpu", True)])
@pytest.mark.usefixtures("default_with_encoders")
def test_a_gpu_is_sought_only_by_auto_and_for_a_large_job(device, large, monkeypatch, tmp_path):
    asked, data, run = [], write_csv(tmp_path / "data.csv", *topics(60)), tmp_path / "run"
    pool = write_csv(tmp_path / "pool.csv", topics(60, seed=1)[0], [""] * 60)
    new = write_csv(tmp_path / "new.csv", *topics(60, seed=2))
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(training, "resolve_device", lambda name: asked.append(name) or torch.device("cpu"))
    if large:
        monkeypatch.setattr(network, "_WORK_WORTH_A_GPU", 1e6)
    for command in (
        ["train", data, "--models", "embed", "--encoder", tiny_encoder(), "--threads", 2, "-o", run],
        ["predict", run, data],
        ["evaluate", run, new],
        ["suggest", pool, "--encoder", tiny_encoder(), "-n", 3, "-o", tmp_path / "next.csv"],
    ):
        asked.clear()
        textjury(*command, "--device", device)
        assert bool(asked) == (large and device == "auto"), command


@pytest.mark.parametrize("native", [False, True])
def test_bfloat16_is_never_emulated(native, monkeypatch):
    def supported(including_emulation=True):
        return native or including_emulation

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", supported)
    with mixed_precision(torch.device("cuda")):
        assert torch.is_autocast_enabled("cuda") == native


def test_a_step_without_gradients_changes_nothing_off_the_kernels():
    weight = torch.ones(3, dtype=torch.float64, requires_grad=True)
    Adam([weight], weight_decay=0.1, clip=1.0).step(0.1)
    assert weight.tolist() == [1, 1, 1]
