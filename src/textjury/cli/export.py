"""`textjury export`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from textjury.cli.options import ModelOption, RunArgument


def export(
    run: RunArgument,
    out: Annotated[Path, Option("--out", "-o", metavar="PATH", help="The folder to write.")],
    format: Annotated[
        str,
        Option(
            metavar="onnx|hub",
            help="onnx predicts without textjury or torch. hub is for publishing, with a model card.",
        ),
    ] = "onnx",
    model: ModelOption = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export at PATH.")] = False,
    keep_rare_words: Annotated[
        bool,
        Option("--keep-rare-words", help="For the hub, also publish words and phrases of one or two texts."),
    ] = False,
) -> None:
    """Write a model in a form that other tools open."""
    from textjury.cli.console import show, tell
    from textjury.export import export as export_run
    from textjury.wording import size_in_words

    done = export_run(run, out, format, model, overwrite, keep_rare_words)
    if checked := done.checked:
        tell(
            f"Checked in {checked.where} on {checked.texts} generated texts: "
            f"probabilities agree to {checked.difference:.1g}."
        )
    for note in done.notes:
        tell(note)
    size = size_in_words(sum(done.files.values()))
    show(f"Wrote {done.model} to {out} ({size}): {', '.join(done.files)}.")
