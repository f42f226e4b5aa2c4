"""Create a virtual environment on a supported Python, and install the locked versions from wheels.

`make`, the Windows commands and CI share this script. It runs on Python 3.7 or later, so that an old default
interpreter can find a newer one.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PREFERRED_VERSION = (ROOT / ".python-version").read_text("ascii").strip()  # also the minimum
MIN_VERSION = tuple(map(int, PREFERRED_VERSION.split(".")))
NEXT_VERSION = f"{MIN_VERSION[0]}.{MIN_VERSION[1] + 1}"


def get_version(command: list[str]) -> tuple[int, ...]:
    """Return the interpreter's (major, minor) version, or () if `command` does not run."""
    code = "import sys; print('%d %d' % sys.version_info[:2])"
    try:
        output = subprocess.check_output([*command, "-c", code], stderr=subprocess.DEVNULL)
        return tuple(map(int, output.split()))
    except (OSError, ValueError, subprocess.CalledProcessError):
        return ()


def describe_version(version: tuple[int, ...]) -> str:
    return f"is Python {version[0]}.{version[1]}" if version else "does not run"


def find_interpreter(requested: str | None) -> list[str]:
    """Return the command of the `requested` interpreter, or else of the most suitable one."""
    preferred, newer = (
        ["py", f"-{version}"] if os.name == "nt" else [f"python{version}"]
        for version in (PREFERRED_VERSION, NEXT_VERSION)
    )
    for command in [[requested]] if requested else [preferred, [sys.executable], newer]:
        if get_version(command) >= MIN_VERSION:
            return command
    name = requested or sys.executable
    sys.exit(
        f"textjury needs Python {PREFERRED_VERSION} or later, but {name} "
        f"{describe_version(get_version([name]))}. Install Python {PREFERRED_VERSION}, and try again."
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog='Other arguments go to pip, and default to "-e .".', allow_abbrev=False
    )
    parser.add_argument("--python", help=f"the interpreter. Default: {PREFERRED_VERSION} if there is one")
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="the environment. Default: .venv")
    options, pip_arguments = parser.parse_known_args()

    python = str(options.venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    if not os.path.lexists(python):
        status = subprocess.call([*find_interpreter(options.python), "-m", "venv", str(options.venv)])
        if status:
            return status
    version = get_version([python])
    if version < MIN_VERSION:
        sys.exit(
            f"textjury needs Python {PREFERRED_VERSION} or later, but {python} {describe_version(version)}. "
            f"Delete {options.venv}, and try again."
        )

    print(f"Installing into {options.venv}, which {describe_version(version)} ...", flush=True)
    if sys.platform == "linux" and {".[dev]", ".[bench]"} & {*pip_arguments}:
        print("PyPI's torch brings 3 GB of CUDA. README.md has the way to its CPU build.", flush=True)
    # Without --only-binary, pip silently compiles a library that has no wheel, for many minutes.
    command = [python, "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
    if version > MIN_VERSION:
        print(
            f"CleverCSV has no wheel for Python {NEXT_VERSION}, so installing it needs a C compiler. "
            f"Python {PREFERRED_VERSION} needs none.",
            file=sys.stderr,
        )
        command += ["--no-binary", "clevercsv"]
    command += ["--constraint", str(ROOT / "requirements.lock")]
    return subprocess.call([*command, *(pip_arguments or ["--editable", str(ROOT)])])


if __name__ == "__main__":
    sys.exit(main())
