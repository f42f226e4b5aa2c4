"""Predicting on a Ray cluster.

A worker reads, predicts and writes a whole file. With a pretrained encoder, which is nearly all of the work,
this process streams any large input itself, and the workers embed each batch of its texts between them.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from textjury.cluster import ClusterError, Demand, connected, require_installed
from textjury.cluster.workers import WorkerDiedError, Workers
from textjury.errors import InputError
from textjury.folders import replacing
from textjury.io import hub
from textjury.kernels.devices import require_device_name
from textjury.run.jobs import Done, FilePredictor, Job, absolute

_FILES_A_WORKER = 4  # fewer and larger files would leave some workers idle at the end


@contextlib.contextmanager
def encoding_on(address: str, threads: int | None, device: str) -> Iterator[Workers]:
    """Inside the block, encoders embed their texts on the cluster."""
    require_device_name(device)
    with connected(address):
        require_installed(demand := Demand.of(threads or 1, device))
        with (workers := Workers(demand, device)).encoding():
            yield workers


def predict_files(
    address: str, predictor: FilePredictor, jobs: Sequence[Job], threads: int | None, device: str
) -> Generator[Done]:
    """Each job as it ends."""
    if not predictor.run.encodes:
        require_device_name(device)
        sources = [_for_workers(job.source) for job in jobs]
        with connected(address):
            yield from _whole_files(predictor, jobs, sources, threads, "cpu")
        return
    with encoding_on(address, threads, device) as workers:
        sizes = [_size(job.source) for job in jobs]
        most = sum(sizes) / (_FILES_A_WORKER * workers.slots)
        if small := [job for job, size in zip(jobs, sizes, strict=True) if size < most]:
            yield from _whole_files(
                predictor, small, [_for_workers(job.source) for job in small], threads, device
            )
        yield from (predictor.perform(job) for job, size in zip(jobs, sizes, strict=True) if size >= most)


def _size(source: str) -> int:
    """Bytes, or 1 for what is not a plain file, so that inputs of unknown size count as equal."""
    path = absolute(source)
    return path.stat().st_size if os.path.isfile(path) else 1  # noqa: PTH113 (never raises)


def _whole_files(
    predictor: FilePredictor, jobs: Sequence[Job], sources: Sequence[str], threads: int | None, device: str
) -> Iterator[Done]:
    """Workers write into a hidden folder, and only this process moves files out of it.

    So a worker that dies leaves nothing behind, and a job that is done twice still appears once.
    """
    demand = Demand.of(threads, device)
    if threads is None:  # whole files share out better than the steps of one batch
        demand = replace(demand, cpus=max(1, min(demand.cpus, replace(demand, cpus=1).slots() // len(jobs))))
    require_installed(demand)
    workers = Workers(demand, device)
    with _staging(Path(os.path.commonpath([job.out.absolute().parent for job in jobs]))) as staging:
        calls = (
            (Job(source, staging / f"{place}{''.join(job.out.suffixes[-2:]) or job.out.name}"),)
            for place, (source, job) in enumerate(zip(sources, jobs, strict=True))
        )
        with contextlib.closing(workers.as_completed(partial(_perform, predictor), calls)) as finished:
            for place, reference in finished:
                try:
                    yield _published(workers.result(reference), jobs[place])
                except WorkerDiedError as error:
                    yield Done(jobs[place], [], f"{jobs[place].source}: {error}.")


def _for_workers(source: str) -> str:
    if source.startswith(hub.SCHEME):
        return source
    path = absolute(source)
    is_pipe = os.path.exists(path) and not path.is_file() and not path.is_dir()  # noqa: PTH110 (never raises)
    if source == "-" or is_pipe or any(map(path.is_relative_to, ("/dev/stdin", "/dev/fd"))):
        raise InputError("Ray's workers cannot read standard input or a pipe. Save the texts to a file.")
    return str(path)


@contextlib.contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    staging = folder / f".{os.urandom(6).hex()}.partial"
    try:
        staging.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another place.") from None
    try:
        yield staging
    finally:
        with contextlib.suppress(OSError):  # renamed first, so that a straggler cannot add to it
            staging = staging.rename(staging.with_suffix(".ended"))
        shutil.rmtree(staging, ignore_errors=True)


def _perform(predictor: FilePredictor, job: Job) -> Done:
    """On a worker: predict one file into the staging folder."""
    if not (staging := job.out.parent).is_dir():
        raise ClusterError(
            f"A node of the Ray cluster cannot see {staging.parent}. "
            "Inputs and outputs must be on storage that all nodes have at the same path."
        )
    # A spreadsheet's scratch files go there too, in case this process is killed.
    usual, tempfile.tempdir = tempfile.tempdir, str(staging)
    try:
        return predictor.perform(job)
    finally:
        tempfile.tempdir = usual


def _published(done: Done, job: Job) -> Done:
    if done.error is None:
        try:
            with replacing(job.out) as place:
                shutil.copymode(place, done.job.out)
                shutil.move(done.job.out, place)
        except InputError as error:
            return Done(job, [], str(error))
    return replace(done, job=job)
