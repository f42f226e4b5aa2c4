"""install.py, with shell scripts in place of the interpreters, so that nothing is installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "install.py"
# It answers the version probe, makes an environment that holds a copy of itself, and prints pip's arguments.
INTERPRETER = """#!/bin/sh
case "$2" in
  venv) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
  pip) echo "{version} $*" ;;
  *) echo "{version}" | tr . " " ;;
esac
"""

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")


def write_interpreter(directory, version, name=None):
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / (name or f"python{version}")
    path.write_text(INTERPRETER.format(version=version))
    path.chmod(0o755)
    return path


def run_install(tmp_path, *arguments):
    return subprocess.run(
        [sys.executable, SCRIPT, "--venv", tmp_path / "env", *arguments],
        env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"},
        capture_output=True,
        text=True,
    )


def test_prefers_python_314_and_builds_nothing_from_source(tmp_path):
    write_interpreter(tmp_path, "3.14")
    write_interpreter(tmp_path, "3.15")
    result = run_install(tmp_path, "-e", ".[dev]")
    assert result.stdout.splitlines()[-1].startswith("3.14 -m pip install")
    assert "--only-binary :all: --constraint" in result.stdout
    assert result.stdout.endswith("requirements.lock -e .[dev]\n")
    assert result.stderr == ""


def test_python_315_builds_only_clevercsv_from_source(tmp_path):
    result = run_install(tmp_path, "--python", write_interpreter(tmp_path, "3.15"))
    assert "--only-binary :all: --no-binary clevercsv --constraint" in result.stdout
    assert "C compiler" in result.stderr


def test_old_python_gets_one_line_and_no_environment(tmp_path):
    result = run_install(tmp_path, "--python", write_interpreter(tmp_path, "3.13"))
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "needs Python 3.14 or later" in line
    assert "is Python 3.13" in line
    assert not (tmp_path / "env").exists()


def test_environment_of_an_old_python_is_named_and_kept(tmp_path):
    python = write_interpreter(tmp_path / "env" / "bin", "3.11", name="python")
    result = run_install(tmp_path)
    assert result.returncode == 1
    assert f"is Python 3.11. Delete {tmp_path / 'env'}" in result.stderr
    assert python.exists()
