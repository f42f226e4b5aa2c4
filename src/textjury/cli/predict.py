"""`textjury predict`"""

import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from textjury.cli.options import (
    EncoderDeviceOption,
    EncodingOption,
    ModelOption,
    RunArgument,
    TextOption,
    ThreadsOption,
    read_options,
)
from textjury.errors import InputError

if TYPE_CHECKING:
    from textjury.run.jobs import Done, Job


def predict(
    run: RunArgument,
    files: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE|-]...",
            help="The texts: files, folders or patterns. With - or nothing, one a line from standard input.",
        ),
    ] = None,
    model: ModelOption = None,
    top: Annotated[int, Option(metavar="K", min=1, help="Give the K likeliest classes.")] = 1,
    abstain_below: Annotated[
        float | None,
        Option(metavar="P", min=0, max=1, help="Leave the prediction empty below this probability."),
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column probability_CLASS for each class.")
    ] = False,
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "-o",
            metavar="OUT",
            help="A .csv, .jsonl, .parquet or .xlsx file, or a folder that gets a file for each input. "
            "Default: CSV, printed.",
        ),
    ] = None,
    suffix: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="Of the files in a folder OUT, such as parquet. Default: each input's.",
        ),
    ] = None,
    text: TextOption = None,
    encoding: EncodingOption = None,
    threads: ThreadsOption = None,
    device: EncoderDeviceOption = "auto",
    ray: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Share the work out on the Ray cluster at HOST:PORT."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files that predict did not write. Never an input.")
    ] = False,
) -> None:
    """Label texts with a trained model: every input row, then its prediction and probability."""
    from textjury.cli.console import print_blocks, tell
    from textjury.folders import with_home
    from textjury.io.write import csv_blocks, write_batches
    from textjury.kernels.devices import input_bytes, use_device
    from textjury.kernels.threads import limit_threads
    from textjury.run.jobs import FilePredictor, Job, check_outputs, expand
    from textjury.run.store import load_run

    out = None if out is None or out == Path("-") else with_home(out)
    sources, options = expand(files or ["-"]), read_options(text, encoding=encoding)
    jobs = _jobs(sources, out, suffix)  # mistakes are refused before any work
    stdout = sys.stdout  # while Ray is connected, that name is given to standard error
    own_device = device if ray is None else "cpu"
    with limit_threads(threads), use_device(own_device, input_bytes(*sources)), ExitStack() as cluster:
        loaded = load_run(run, model=model)
        check_outputs([job.out for job in jobs] or ([out] if out else []), sources, loaded, run, overwrite)
        predictor = FilePredictor(loaded, options, top, abstain_below, probabilities)
        if ray is not None:
            from textjury.run.ray_jobs import encoding_on, predict_files

            if jobs or not loaded.encodes:
                if out is None:
                    raise InputError(
                        "Ray's workers write files. Give -o a file or a folder that every node can see."
                    )
                jobs = jobs or [Job(sources[0], out)]
                with closing(predict_files(ray, predictor, jobs, threads, device)) as finished:
                    return _report(finished, len(jobs))
            cluster.enter_context(encoding_on(ray, threads, device))
        if jobs:
            return _report(map(predictor.perform, jobs), len(jobs))

        (file,) = sources
        if file == "-" and sys.stdin.isatty():
            end = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
            tell(f"Type one text a line, and end with {end}.")
        source: Any = sys.stdin.buffer if file == "-" else file
        stream = predictor.open(source)
        if file != "-":
            tell(stream.announcement(file))
        batches = stream.predicted(predictor.columns)
        if out:
            stream.table.notes.extend([*write_batches(batches, out), f"Wrote {out}."])
        else:
            print_blocks(csv_blocks(batches), stdout)
    for note in stream.table.notes:
        tell(note)


def _jobs(sources: list[str], out: Path | None, suffix: str | None) -> list[Job]:
    """None where one input is streamed to one output by this process."""
    from textjury.io.write import writer_for
    from textjury.run.jobs import is_folder, jobs_into

    if len(sources) > 1 and "-" in sources:
        raise InputError("Standard input cannot be read beside files. Give either - or files.")
    if out and is_folder(out) and sources != ["-"]:
        return jobs_into(out, sources, suffix)
    if len(sources) > 1:
        raise InputError(
            f"Each of the {len(sources):,} inputs gets an output of its own. Give a folder: -o predictions"
        )
    if suffix is not None:
        raise InputError("--format is for files written into a folder. Otherwise the name after -o tells it.")
    if out:
        writer_for(out)
    return []


def _report(finished: Iterable[Done], total: int) -> None:
    from textjury.cli.console import tell
    from textjury.wording import listed

    failed = []
    for done in finished:
        if done.error is None:
            tell("\n".join([*done.notes, f"Wrote {done.job.out}."]))
        elif total == 1:
            raise InputError(done.error)
        else:
            failed.append(Path(done.job.source).name)
            tell(f"Error: {done.error}")
    if failed:
        raise InputError(
            f"{len(failed):,} of {total:,} inputs got no output: {listed(sorted(failed))}. See why above."
        )
