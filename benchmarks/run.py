"""Run every benchmark, or the named ones, then list all ratios. Nothing else should be running."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import LEDGER

QUICK = "shapes speed threads latency cold_start encoder reading server scaling large accuracy drift report"
QUICK += " estimates"
SLOW = "few pool suggest classic layers language pretrained gpu"


def passes(name, ledger):
    started, script = time.monotonic(), Path(__file__).with_name(f"{name}.py")
    status = subprocess.call([sys.executable, script], env=os.environ | {LEDGER: str(ledger)})
    print(f"\n{script.name} took {(time.monotonic() - started) / 60:.1f} minutes.", flush=True)
    return status == 0


with tempfile.TemporaryDirectory() as scratch:
    ledger = Path(scratch, "ratios.jsonl")
    ledger.touch()
    failed = [name for name in sys.argv[1:] or f"{QUICK} {SLOW}".split() if not passes(name, ledger)]
    print("\n## Every ratio to a peer, from the worst\n")
    for times, section, what in sorted(map(json.loads, ledger.read_text().splitlines())):
        print(f"{times:>7.2f}x  {section}: {what}")
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
