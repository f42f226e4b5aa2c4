"""Joining a Ray cluster, and making sure that it can do the work before any is sent."""

import contextlib
import importlib
import logging
import os
import re
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from textjury.errors import InputError, ResumableError
from textjury.extras import require
from textjury.kernels.threads import thread_count
from textjury.version import __version__
from textjury.wording import counted

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9a-fA-F:]+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})")
_SECONDS_TO_ANSWER = 3
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_SETTINGS_FRAME = b"\x04"  # how HTTP/2, and so Ray, answers it
_WHILE_CONNECTED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_gcs_server_port_wait_time_s": "1",  # one attempt, not twenty, on a port that is not Ray's
}


class ClusterError(ResumableError):
    """The cluster cannot do the work."""


def require_address(address: str) -> None:
    match = _ADDRESS.fullmatch(str(address))
    if address != "auto" and not (match and 0 < int(match["port"]) < 2**16):
        raise InputError(
            f"{address!r} is not the address of a Ray cluster. Give its head's HOST:PORT, as `ray start` "
            "printed it, or auto, and run this on one of the cluster's machines."
        )


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the caller already has is used as it is, and stays open."""
    require_address(address)
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    _require_answer(address)
    ray = require("ray", "ray")
    # Ray prints its notices to standard output, which is for results.
    with _environment(_WHILE_CONNECTED), contextlib.redirect_stdout(sys.stderr):
        try:
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                cause = (
                    str(error.__cause__ or error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
                )
                raise ClusterError(
                    f"Cannot join the Ray cluster at {address}: {cause}. Give the head's own port (6379 by "
                    "default), and run this on a machine that `ray start` has joined to the cluster."
                ) from None
            yield
        finally:
            ray.shutdown()


def _require_answer(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if not (match := _ADDRESS.fullmatch(address)):
        return
    try:
        place = match["ipv6"] or match["host"], int(match["port"])
        with socket.create_connection(place, _SECONDS_TO_ANSWER) as line, line.makefile("rb") as answer:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            line.sendall(_GREETING)
            if answer.read(4)[3:] == _SETTINGS_FRAME:
                return
        cause: object = "another program has that port"
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
    raise ClusterError(
        f"No Ray cluster answers at {address}: {cause}. Give the address that `ray start --head` printed."
    )


@contextlib.contextmanager
def _environment(defaults: dict[str, str]) -> Iterator[None]:
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


@dataclass(frozen=True)
class Demand:
    """What one task holds while it runs."""

    cpus: int
    gpus: int = 0

    @classmethod
    def of(cls, threads: int | None, device: str) -> Demand:
        """By default, this machine's threads if a node has as many, and a GPU if a node has one."""
        nodes = list(_nodes().values())
        gpus = int(device == "cuda" or (device == "auto" and any(node.get("GPU", 0) >= 1 for node in nodes)))
        most = max((int(node.get("CPU", 0)) for node in nodes if node.get("GPU", 0) >= gpus), default=1)
        return cls(threads or max(1, min(thread_count(), most)), gpus)

    def room(self) -> dict[str, int]:
        """How many such tasks each node can run at once. Ray would wait for ever where none fits."""
        room = {
            name: int(min(node.get("CPU", 0) / self.cpus, node.get("GPU", 0) if self.gpus else sys.maxsize))
            for name, node in _nodes().items()
        }
        if not any(room.values()):
            remedy = "lower --threads" + ", or use --device cpu" * self.gpus
            raise ClusterError(
                f"No node of the Ray cluster has {counted(self.cpus, 'CPU')}{' and a GPU' * self.gpus}. "
                f"Add one, or {remedy}."
            )
        return {name: tasks for name, tasks in room.items() if tasks}

    def slots(self) -> int:
        """How many such tasks the cluster can run at once."""
        return sum(self.room().values())


def _nodes() -> dict[str, dict[str, float]]:
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def require_installed(demand: Demand) -> None:
    """Every node that may get work must have this textjury."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

    def version() -> str | None:  # a nested function travels as code, so it needs no textjury to run
        try:
            return importlib.import_module("textjury").__version__
        except ImportError:
            return None

    ask = ray.remote(num_cpus=0)(version)  # a busy node must answer too
    answers = [ask.options(scheduling_strategy=OnNode(node, soft=True)).remote() for node in demand.room()]
    for found in ray.get(answers):
        require_same_version(__version__, found)


def require_same_version(driver: str, worker: str | None) -> None:
    if worker != driver:
        has = f"textjury {worker}" if worker else "no textjury"
        raise ClusterError(
            f"A node of the Ray cluster has {has}, and this is textjury {driver}. "
            "Install the same version on every node."
        )
