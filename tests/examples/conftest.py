import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Run a script as the command line would. Gives its variables, and its output as `printed`."""
    pytest.importorskip("matplotlib")
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)

    def run(name, *data, **options):
        flags = [f"--{key}={value}" for key, value in options.items()]
        monkeypatch.setattr(sys, "argv", [name, *map(str, data), *flags])
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        if "figure" in variables:
            assert (tmp_path / "runs" / "examples" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return SimpleNamespace(**variables, printed=capsys.readouterr().out)

    return run
