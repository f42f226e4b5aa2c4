"""A stand-in for the Hugging Face hub on loopback. While it runs, no other host can be resolved."""

import contextlib
import hashlib
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest

from textjury.hub import cache, client

_API = re.compile(r"/api/(?:models|datasets)/([^/]+/[^/]+)/(revision|tree)/([^/]+)")
_FILE = re.compile(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class Hub:
    def __init__(self):
        self.revisions = {}  # (repository, branch or commit) -> (commit, files)
        self.requests, self.downloaded = [], []
        self.private = set()  # repositories that need a token
        self.fault = None  # an HTTP status, "silent", "stalled" or "slow"
        self.stopping = threading.Event()

    def publish(self, name, folder, branch="main"):
        """Commit a folder's files, and return the commit."""
        files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
        commit = hashlib.sha1(repr((name, len(self.revisions))).encode()).hexdigest()
        self.revisions[name, branch] = self.revisions[name, commit] = commit, files
        return commit

    def restart(self):
        """Forget what a new process would not know."""
        cache._listing.cache_clear()
        client.resolve.cache_clear()
        client._failures.clear()
        self.requests.clear()

    def answer(self, request):
        """The status, headers and content."""
        path = urlsplit(request.path).path
        self.requests.append(SimpleNamespace(path=path, headers=request.headers))
        if self.fault == "silent":
            self.stopping.wait()
        if isinstance(self.fault, int) or not (match := _API.fullmatch(path) or _FILE.fullmatch(path)):
            return self.fault or 404, {}, b""
        name, kind, revision, *file = map(unquote, match.groups())
        allowed = name not in self.private or request.headers["Authorization"]
        if not allowed or not any(name == each for each, _ in self.revisions):
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if (name, revision) not in self.revisions:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        commit, files = self.revisions[name, revision]
        if kind != "resolve":
            tree = [{"type": "file", "path": key, "size": len(files[key]), "oid": commit} for key in files]
            return 200, {}, json.dumps(tree if kind == "tree" else {"id": name, "sha": commit}).encode()
        self.downloaded += file * (request.command == "HEAD")  # a GET follows unless the content is cached
        content = files[file[0]]
        return 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}, content


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, headers, content = self.server.hub.answer(self)
        self.send_response(status)
        for header in (headers | {"Content-Length": len(content)}).items():
            self.send_header(*header)
        self.end_headers()
        return content

    def do_GET(self):
        content, state = self.do_HEAD(), self.server.hub
        pause = {"stalled": None, "slow": 0.1}.get(state.fault, 0) if self.path.endswith("tensors") else 0
        step = max(2**15, len(content) // 10)
        for first in range(0, len(content), step):
            self.wfile.write(content[first : first + step])
            state.stopping.wait(pause)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def mock_hub(tmp_path, monkeypatch):
    """Yield a Hub that has its own cache, with `tmp_path` as the working folder."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        state = server.hub = Hub()
        server.handle_error = lambda *_: None  # clients hang up on purpose
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.endpoint, resolve = f"http://127.0.0.1:{server.server_port}", socket.getaddrinfo

        def loopback_only(host, *rest, **options):
            if host != "127.0.0.1":
                pytest.fail(f"{host} is not the mock hub")
            return resolve(host, *rest, **options)

        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        huggingface_hub.close_session()  # a connection that is already open would pass that guard
        for name, value in {
            "ENDPOINT": state.endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": state.endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setenv("HF_TOKEN", "made-up")
        assert huggingface_hub.hf_hub_url("someone/topics", "run.json").startswith(state.endpoint)
        monkeypatch.chdir(tmp_path)
        try:
            yield state
        finally:
            state.stopping.set()
            # An abandoned request must not retry once the real hub's address is back.
            for thread in threading.enumerate():
                if thread.name == "textjury-hub":
                    thread.join()
            state.restart()
            server.shutdown()
