"""`textjury serve` beside a plain FastAPI app around the scikit-learn pipeline, and under overload.

The load comes from wrk, over loopback. Every server is one process of the same uvicorn, with no access log.
"""

import contextlib
import gc
import json
import pickle
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.request import Request, urlopen

import peers
from harness import command, data_file, figure, heading, ratio, read_rows

SETS = {"sst2": "short texts", "imdb": "IMDB reviews"}
CONNECTIONS, SECONDS = 64, 3
# Sends a file's lines in turn. Looking at each response slows wrk, so only the overload test does.
SCRIPT = """
local requests, turn, threads = {}, 0, {}
function setup(thread) table.insert(threads, thread) end
function init(arguments)
  for body in io.lines(arguments[1]) do
    table.insert(requests, wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body))
  end
  refused = 0
  if arguments[2] == "plain" then response = nil end
end
function request() turn = turn % #requests + 1; return requests[turn] end
function response(status) if status == 429 then refused = refused + 1 end end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99), errors.status,
    threads[1]:get("refused"), errors.connect + errors.read + errors.write + errors.timeout)
end
"""


def serve_peer(kind, pickled, port):
    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel

    class Question(BaseModel):
        text: str

    def predict(question: Question):
        score = float(pipeline.decision_function([question.text])[0])
        return {"prediction": str(pipeline.classes_[int(score > 0)]), "score": score}

    async def predict_on_the_loop(question: Question):
        return predict(question)

    async def nothing(scope, receive, send):
        await receive()
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
        await send({"type": "http.response.body", "body": b"{}"})

    app = nothing
    if kind != "nothing":
        pipeline, app = pickle.loads(Path(pickled).read_bytes()), FastAPI()
        app.post("/predict")(predict if kind == "def" else predict_on_the_loop)
    gc.freeze()
    quiet = {"log_level": "error", "access_log": False, "proxy_headers": False, "server_header": False}
    listening = socket.create_server(("127.0.0.1", port), backlog=2048)
    # Several descriptors, as ours has. With one, uvloop is slow to accept, and p99 is seconds.
    uvicorn.Server(uvicorn.Config(app, lifespan="off", **quiet)).run([listening.dup() for _ in range(32)])


@contextlib.contextmanager
def running(arguments):
    """`arguments` makes Python's arguments from a port."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments(port))], cwd=Path(__file__).parent, stderr=subprocess.PIPE
    )
    try:
        while True:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            if process.poll() is not None:
                sys.exit(process.stderr.read().decode())
            time.sleep(0.05)
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", pid=process.pid)
    finally:
        process.terminate()
        process.communicate()


def ours(run, *options):
    return running(lambda port: ["-m", "textjury", "serve", run, "--port", port, *options])


def peer(kind, pickled=""):
    return running(lambda port: ["-c", f"import server; server.serve_peer{kind, str(pickled), port}"])


def load(server, bodies, connections, seconds=SECONDS, overload=False):
    script = bodies.with_name("load.lua")
    script.write_text(SCRIPT)
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", f"-s{script}"]
    line = ["wrk", *options, f"{server.url}/predict", "--", bodies, "statuses" if overload else "plain"]
    time.sleep(0.3)  # for the requests that the last run left behind
    printed = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    requests, duration, p50, p99, failed, refused, lost = map(float, printed.splitlines()[-1].split())
    if not overload and failed + lost:
        sys.exit(f"Some requests failed:\n{printed}")
    return SimpleNamespace(
        rate=(requests - failed) / duration * 1e6,
        p50=p50 / 1e3,
        p99=p99 / 1e3,
        refused=int(refused),
        others=int(failed - refused + lost),
    )


def measure(server, bodies):
    """With many connections, and then with one."""
    with server as started:
        load(started, bodies, CONNECTIONS, 1)
        return load(started, bodies, CONNECTIONS), load(started, bodies, 1, 2)


def prepare(name, folder):
    folder.mkdir()
    for preset in ("fast", "default"):
        command("train", data_file(name, "train.csv.gz"), "--preset", preset, "-o", folder / preset)
    (folder / "peer.pickle").write_bytes(pickle.dumps(peers.tfidf_svm().fit(*read_rows(name, "train"))))
    texts = read_rows(name, "test")[0]
    texts = texts[:: max(len(texts) // 2_000, 1)]
    (folder / "single").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (folder / "large").write_text(json.dumps({"texts": texts[:1_000]}) + "\n")


def throughput(name, folder):
    heading(f"Serving {SETS[name]}, one a request")
    bodies = folder / "single"
    theirs = {kind: measure(peer(kind, folder / "peer.pickle"), bodies) for kind in ("def", "async def")}
    for kind, (many, one) in theirs.items():
        print(f"peer with {kind}: {many.rate:,.0f} a second, and {one.rate:,.0f} one at a time")
    their_many, their_one = (
        max(each, key=lambda one: one.rate) for each in zip(*theirs.values(), strict=True)
    )
    for preset in ("fast", "default"):
        many, one = measure(ours(folder / preset), bodies)
        what = f"{preset} ({json.loads((folder / preset / 'results.json').read_text())['winner']})"
        figure(f"{what}: requests a second", round(many.rate), peer=round(their_many.rate))
        ratio(f"  time a request, {CONNECTIONS} connections", 1e3 / many.rate, 1e3 / their_many.rate, 2, "ms")
        ratio("  p50", many.p50, their_many.p50, unit="ms")
        ratio("  p99", many.p99, their_many.p99, unit="ms")
        ratio("  p50, one at a time", one.p50, their_one.p50, unit="ms")
        ratio("  p99, one at a time", one.p99, their_one.p99, unit="ms")
    with peer("nothing") as empty:  # shows that wrk is not what sets the pace
        figure("uvicorn doing nothing: requests a second", round(load(empty, bodies, CONNECTIONS).rate))


def fairness(folder):
    heading("Small predictions beside slow work, with IMDB's default model")
    reviews = " ".join(json.loads((folder / "large").read_text())["texts"])

    def keep_asking(url, text):
        request = Request(url, json.dumps({"text": text}).encode(), {"Content-Type": "application/json"})
        while not finished.is_set():
            urlopen(request).read()

    with ours(folder / "default") as server, ThreadPoolExecutor() as clients:
        figure("p99 alone", load(server, folder / "single", 1, 2).p99, "ms")
        finished = threading.Event()
        slow = {"explain": reviews[:100_000], "predict": reviews * 4}
        asking = [clients.submit(keep_asking, f"{server.url}/{path}", text) for path, text in slow.items()]
        try:
            beside = load(server, folder / "single", 1, 4)
        finally:
            finished.set()
        for each in asking:
            each.result()
    figure("p50 beside explanations and 5 MB texts", beside.p50, "ms")
    figure("p99 beside them", beside.p99, "ms")


def peak_megabytes(server):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) / 1e3


def overload(folder):
    heading("Overload, with IMDB's default model")
    with ours(folder / "default") as server:
        for what, bodies, connections in (("one review", "single", 2_000), ("1,000 reviews", "large", 200)):
            load(server, folder / bodies, connections, 4, overload=True)
            early = peak_megabytes(server)
            later = load(server, folder / bodies, connections, 12, overload=True)
            figure(f"{connections:,} clients of {what}: answers a second", round(later.rate, 1))
            figure("  429s", later.refused, at_least=1)
            figure("  neither an answer nor a 429", later.others, at_most=0)
            figure("  peak memory after 4 s", round(early), "MB")
            figure(
                "  peak memory after 16 s", round(peak_megabytes(server)), "MB", at_most=round(1.1 * early)
            )


def main():
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk, which Debian and Homebrew both package.")
    with tempfile.TemporaryDirectory() as scratch:
        for name in SETS:
            prepare(name, Path(scratch, name))
            throughput(name, Path(scratch, name))
        fairness(Path(scratch, "imdb"))
        overload(Path(scratch, "imdb"))


if __name__ == "__main__":
    main()
