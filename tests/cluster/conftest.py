"""One Ray cluster for these tests, which talks to nothing but itself on 127.0.0.1."""

import contextlib
import importlib.util
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import platformdirs
import pytest


@pytest.fixture(scope="package")
def cluster():
    if not importlib.util.find_spec("ray"):
        pytest.skip("needs the ray extra")
    # pytest's own folders have names too long for a socket.
    with tempfile.TemporaryDirectory(prefix="ray") as folder, pytest.MonkeyPatch.context() as patch:
        settings = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: use loopback, and seek no other
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_TMPDIR": folder,
            "TEXTJURY_CACHE": os.environ.get("TEXTJURY_CACHE") or platformdirs.user_cache_dir("textjury"),
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.delenv("RAY_ADDRESS", raising=False)
        # Without this file in its home, Ray asks the clouds' metadata services, even with statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        command = [sys.executable, Path(__file__).with_name("head.py"), folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | {"HOME": folder}, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield SimpleNamespace(address=address, pid=head.pid)


@pytest.fixture(scope="package")
def ray(cluster):
    """A connection of the tests' own, so that they share warm workers."""
    import ray

    ray.init(cluster.address, log_to_driver=False)
    yield ray
    ray.shutdown()


@pytest.fixture
def kill_worker(cluster, ray):
    """Kills a worker of this cluster that is `busy`, and says whether there was one.

    The worker is frozen and then asked again, so it cannot finish between the question and its death.
    """
    import psutil  # comes with Ray

    def kill(busy):
        for process in psutil.Process(cluster.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "".join(process.cmdline()).startswith("ray::") and busy(process):
                    process.suspend()
                    while process.status() != psutil.STATUS_STOPPED:
                        time.sleep(0.001)
                    caught = busy(process)
                    process.send_signal(signal.SIGKILL if caught else signal.SIGCONT)
                    if caught:
                        return True
        return False

    return kill
