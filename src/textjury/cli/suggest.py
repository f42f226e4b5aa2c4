"""`textjury suggest`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from textjury.cli.options import (
    EncoderDeviceOption,
    EncodingOption,
    LabelOption,
    TextOption,
    ThreadsOption,
    read_options,
)
from textjury.errors import InputError


def suggest(
    pool: Annotated[str, Argument(help="A file or folder of texts. Some may have labels.")],
    out: Annotated[Path, Option("-o", "--out", metavar="FILE", help="The sheet: .csv, .xlsx or .jsonl.")],
    run: Annotated[
        str | None, Option("--run", metavar="RUN", help="Prefer texts that this run is unsure of.")
    ] = None,
    n: Annotated[int, Option("-n", metavar="N", help="How many texts.")] = 50,
    classes: Annotated[
        str | None,
        Option(metavar="FILE", help="Class names for a workbook's drop-down, as `train` takes them."),
    ] = None,
    text: TextOption = None,
    label: LabelOption = None,
    encoding: EncodingOption = None,
    preset: Annotated[
        str, Option(metavar="NAME", help="Without a run: offline and fast fetch no encoder.")
    ] = "default",
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="Without a run: the encoder to compare texts by.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seeds the sample.")] = 0,
    threads: ThreadsOption = None,
    device: EncoderDeviceOption = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE, even if it is filled in.")] = False,
) -> None:
    """Write a sheet of the texts most worth labelling. Filled in, it goes back into `train`."""
    from textjury.analysis import suggest as choosing
    from textjury.analysis.suggest_sheet import PoolFile
    from textjury.cli.console import tell
    from textjury.data.classes import read_classes
    from textjury.experiment.plan import Plan
    from textjury.folders import check_output_files, with_home
    from textjury.io.write import writer_for
    from textjury.kernels.devices import input_bytes, use_device
    from textjury.kernels.threads import limit_threads
    from textjury.markers import RUN
    from textjury.run.store import load_run

    if run and encoder:
        raise InputError("With --run, texts are compared as that run reads them. Leave out --encoder.")
    out, plan = with_home(out), Plan(preset=preset, encoder=encoder)
    choosing.require_count(n)
    writer_for(out)
    run_files = [Path(run, name) for name in RUN.owned(with_home(run))] if run else []
    check_output_files([out], [pool, *filter(None, [classes]), *run_files], overwrite)
    names = list(read_classes(classes)) if classes else []
    with limit_threads(threads), use_device(device, input_bytes(pool)):
        loaded = load_run(run, whole=True) if run else None
        file = PoolFile(pool, read_options(text, label, encoding=encoding), loaded)
        for note in file.notes:
            tell(note)
        found = choosing.suggest(file.texts, n, loaded, file.labelled, plan.encoder or plan.pretrained, seed)
        lost = file.write_sheet(found, out, names)
    for note in (*found.notes, *lost):
        tell(note)
    tell(
        f"Wrote {len(found.positions):,} texts to {out}. Fill in {file.column!r} from the top, and give "
        "the file to `textjury train`. Scores rest on the rows marked random, so skip none of those."
    )
