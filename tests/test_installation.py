"""The package away from this checkout and this processor."""

import json
import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path
from shutil import copy, copytree, ignore_patterns

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("processor", "features"), [("haswell", "+avx,+avx2,+fma"), ("x86-64", "")])
def test_the_kernels_pass_on_processors_without_avx512(processor, features):
    target = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    files = ["tests/nn/test_recurrent.py", "tests/models/test_solvers.py", "tests/models/test_engine.py"]
    tests = [*files, "-k", "match and not lasso"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests],
        cwd=ROOT,
        env=os.environ | target,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


def test_a_wheel_runs_the_main_job_where_nothing_can_be_cached(tmp_path):
    source, site, blocked = tmp_path / "source", tmp_path / "site", tmp_path / "file"
    copytree(ROOT / "src", source / "src", ignore=ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)

    # Permissions do not bind root, so a file stands in the way of every folder that a cache could use.
    for path in (blocked, *(module.with_name("__pycache__") for module in site.rglob("__init__.py"))):
        path.touch()
    env = os.environ | {name: str(blocked / "cache") for name in ("HOME", "XDG_CACHE_HOME", "TEXTJURY_CACHE")}
    code = f"import textjury; assert textjury.__file__.startswith({str(site)!r}); import textjury.__main__"
    command = [sys.executable, "-c", code, "train", "demo", "--preset", "classic", "-o", "run"]
    done = subprocess.run(
        command, cwd=tmp_path, env=env | {"PYTHONPATH": str(site)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert (
        json.loads((tmp_path / "run" / "results.json").read_text())["models"]["gru"]["test"]["accuracy"]
        > 0.95
    )
    assert (tmp_path / "run" / "report.html").exists()
