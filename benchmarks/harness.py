"""What the benchmarks share: the data, a fresh process for each contender, and a table with targets."""

import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

DATA = Path(os.environ.get("TEXTJURY_DATA", Path(__file__).parents[2] / "shared" / "data"))
# glibc then keeps freed memory, which halves the time of PyTorch's LSTM. Only peers get this.
TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
# A child's peak memory starts from its parent's, so a small process stands between this one and a command.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - started, peak / 1e9)
"""
LEDGER = "TEXTJURY_RATIOS"  # names the file in which run.py collects every ratio
_titles = [""]


def data_file(*parts):
    path = DATA.joinpath(*parts)
    if not path.exists():
        sys.exit(f"{path} is missing. docs/benchmarks.md says where each set is published.")
    return path


def read_rows(name, part):
    """Texts and labels as Python lists."""
    from pyarrow import csv

    table = csv.read_csv(
        data_file(name, f"{part}.csv.gz"),
        parse_options=csv.ParseOptions(newlines_in_values=True),
        convert_options=csv.ConvertOptions(column_types={"text": "string", "label": "string"}),
    )
    return table["text"].to_pylist(), table["label"].to_pylist()


def fastest(function, repeats=3, seconds=0.0):
    """Seconds of the quickest call, among `repeats` or as many more as fit in `seconds` after the first."""
    times = []
    while len(times) < repeats or sum(times[1:]) < seconds:
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return min(times)


def in_process(function, *arguments, env=None, python=sys.executable):
    """Call a benchmark's top-level function in a fresh Python, and return its JSON result."""
    module = Path(function.__code__.co_filename)
    code = (
        f"import json, sys; sys.path.insert(0, {str(module.parent)!r}); import {module.stem} as m; "
        f"print('\\n' + json.dumps(m.{function.__name__}(*{arguments!r})))"
    )
    done = subprocess.run([python, "-c", code], env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def command(*arguments, env=None):
    """Run `textjury ...` as a user would. Returns its seconds and its peak memory in GB."""
    line = [sys.executable, "-c", MEASURE, sys.executable, "-m", "textjury", *map(str, arguments)]
    done = subprocess.run(line, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return tuple(map(float, done.stdout.split()))


def heading(title):
    _titles.append(title)
    print(f"\n## {title} ({platform.machine()}, {os.cpu_count()} cores)\n")
    print(f"{'':<46}{'textjury':>11}{'peer':>11}{'ratio':>8}  target", flush=True)


def ratio(what, ours, peer, at_least=None, unit="s"):
    """A row for two times; `at_least` is the wanted speed-up."""
    with Path(os.environ.get(LEDGER, os.devnull)).open("a") as ledger:
        print(json.dumps([peer / ours, _titles[-1], what]), file=ledger)
    target = "" if at_least is None else f"{at_least:.3g}x {'met' if peer / ours >= at_least else 'MISSED'}"
    print(f"{what:<46}{ours:>8.3g} {unit:<2}{peer:>8.3g} {unit:<2}{peer / ours:>7.2f}x  {target}", flush=True)


def figure(what, value, unit="", at_least=None, at_most=None, peer=None):
    """A row for one measurement and its limits."""
    limits = [
        f"{sign} {limit:.6g}" for sign, limit in ((">=", at_least), ("<=", at_most)) if limit is not None
    ]
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    target = f"{', '.join(limits)} {'met' if met else 'MISSED'}" if limits else ""
    shown = f"{value:>8}" if isinstance(value, int) else f"{value:>8.4g}"
    print(
        f"{what:<46}{shown} {unit:<2}{'' if peer is None else f'{peer:.4g}':>8}{'':>11}  {target}", flush=True
    )
