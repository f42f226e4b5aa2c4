"""Predicting files: which there are, where each one's output may go, and doing one."""

import glob
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BufferedIOBase
from pathlib import Path

import pyarrow as pa

from textjury.data.dataset import ReadOptions
from textjury.data.stream import TextStream, stream_texts
from textjury.errors import InputError
from textjury.folders import check_output_files, with_home
from textjury.io import hub
from textjury.io.files import plain_name, tables_in
from textjury.io.table import Batch
from textjury.io.write import format_of, write_batches
from textjury.markers import RUN
from textjury.run.columns import prediction_columns
from textjury.run.earlier_output import is_earlier_output
from textjury.run.run import Run


@dataclass(frozen=True)
class Job:
    source: str
    out: Path


@dataclass(frozen=True)
class Done:
    job: Job
    notes: list[str]
    error: str | None = None  # why there is no output


@dataclass(frozen=True)
class FilePredictor:
    """A run with the options of `predict`. Ray's workers get a pickle of it."""

    run: Run
    options: ReadOptions
    top: int = 1
    abstain_below: float | None = None
    probabilities: bool = False

    def open(self, source: str | BufferedIOBase) -> TextStream:
        """The rows to predict, in batches small enough for the number of classes."""
        stream = stream_texts(source, self.options, self.run.columns)
        batches = _at_most(self.run.batch_rows, stream.table.batches)
        return replace(stream, table=replace(stream.table, batches=batches))

    def columns(self, texts: pa.LargeStringArray) -> dict[str, pa.Array]:
        predicted = self.run.predict(texts)
        return prediction_columns(self.run, predicted, self.top, self.abstain_below, self.probabilities)

    def perform(self, job: Job) -> Done:
        """A file that cannot be read is reported and not raised, so that it does not stop the others."""
        try:
            stream = self.open(job.source)
            lost = write_batches(stream.predicted(self.columns), job.out)
        except InputError as error:
            return Done(job, [], str(error))
        return Done(job, [stream.announcement(job.source), *stream.table.notes, *lost])


def _at_most(rows: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        for start in range(0, batch.cells.num_rows or 1, rows):
            records = batch.records and batch.records[start : start + rows]
            yield replace(batch, cells=batch.cells.slice(start, rows), records=records)


def check_outputs(
    outputs: Sequence[Path], sources: Sequence[str], run: Run, folder: str | Path, overwrite: bool
) -> None:
    """Refuse outputs that would lose data. The files of the run's `folder` are inputs too."""
    inputs: list[str | Path] = [*sources, *(Path(folder, name) for name in RUN.owned(with_home(folder)))]
    # Predictions that were corrected and trained on are data, although they look like an earlier output.
    trained_on = "prediction" in run.columns.label
    check_output_files(outputs, inputs, overwrite, lambda path: not trained_on and is_earlier_output(path))


def expand(arguments: Sequence[str]) -> list[str]:
    """Patterns replaced by their matches. A path that exists is never taken for a pattern."""
    sources = []
    for argument in arguments:
        path = os.path.expanduser(argument)  # noqa: PTH111 (Path.expanduser raises on "~$book.xlsx")
        if argument.startswith(hub.SCHEME) or glob.escape(path) == path or _leads_somewhere(path):
            sources.append(argument)
            continue
        found = glob.glob(path, recursive=True)  # noqa: PTH207 (the pattern may be absolute)
        if not (found := [match for match in found if "**" not in path or not Path(match).is_dir()]):
            raise InputError(f"There is no file or folder {argument}, and none matches it. Check the path.")
        sources += sorted(found)
    return sources


def _leads_somewhere(path: str) -> bool:
    """To a file or folder, or on into a file, as `all.zip/[draft].csv` does."""
    return os.path.exists(path) or any(map(os.path.isfile, Path(path).parents))  # noqa: PTH110 (never raises)


def is_folder(out: Path | None) -> bool:
    """Whether `out` asks for an output file for each input."""
    return out is not None and not format_of(out) and (out.is_dir() or not out.suffix)


def absolute(source: str) -> Path:
    """Links are not followed, since a file's own name may be all that tells its format."""
    return Path(os.path.abspath(with_home(source)))  # noqa: PTH100


def jobs_into(folder: Path, sources: Sequence[str], suffix: str | None = None) -> list[Job]:
    """An output in `folder` for each input, at the input's path below what all inputs have in common."""
    suffix = suffix and suffix.removeprefix(".")
    if suffix is not None and not (suffix.removesuffix(".gz").isalpha() and format_of(Path(f"a.{suffix}"))):
        raise InputError(
            f"There is no format called {suffix!r}. Choose csv, tsv, jsonl, json, parquet or xlsx."
        )
    if folder.exists() and not folder.is_dir():
        raise InputError(
            f"{folder} is a file. Give -o a folder, or a name that ends in a format, such as .csv."
        )
    inputs: dict[Path, str] = {}
    tops = []
    for source in sources:
        path = absolute(source)
        if folder.resolve().is_relative_to(path.resolve()):
            raise InputError(
                f"The output folder {folder} is part of the input {source}. Choose one outside it."
            )
        if not source.startswith(hub.SCHEME) and not _leads_somewhere(str(path)):
            raise InputError(f"There is no file or folder {source}. Check the path.")
        tables = tables_in(path)
        inputs |= {path / table: str(Path(source, table)) for table in tables} or {path: source}
        tops.append(path if tables else path.parent)
    try:
        top = os.path.commonpath(tops)
    except ValueError:
        raise InputError("The inputs are on several drives. Predict each drive's files separately.") from None
    jobs: dict[str, Job] = {}
    for path, source in inputs.items():
        out = folder / path.relative_to(top)
        if suffix is not None or not format_of(out):
            out = out.with_name(f"{plain_name(out.name)}.{suffix or 'csv'}")
        # Some file systems take names that differ only in case, or in how accents are stored, for one.
        name = unicodedata.normalize("NFC", str(out.resolve())).lower()
        if (first := jobs.setdefault(name, Job(source, out))).source != source:
            raise InputError(
                f"{first.source} and {source} would both be written to {out}. "
                "Rename one, or give them different output folders."
            )
    return list(jobs.values())
