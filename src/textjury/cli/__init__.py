"""The `textjury` command. Each command imports its machinery only when it runs, to keep `--help` quick."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated

import typer

from textjury.cli.drift import drift
from textjury.cli.evaluate import evaluate
from textjury.cli.explain import explain
from textjury.cli.export import export
from textjury.cli.inspect import inspect
from textjury.cli.lm import app as lm
from textjury.cli.predict import predict
from textjury.cli.serve import serve
from textjury.cli.suggest import suggest
from textjury.cli.train import train
from textjury.cli.tune import tune
from textjury.cli.warm import warm
from textjury.errors import InputError
from textjury.version import __version__

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"textjury {__version__}")
        raise typer.Exit


@app.callback()
def textjury(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    """Train text classifiers under one honest protocol, and learn which one to ship."""


for command in (train, suggest, predict, evaluate, tune, drift, explain, inspect, export, serve, warm):
    app.command()(command)
app.add_typer(lm, name="lm")


def _skip_final_collection() -> None:
    # Triton, which PyPI's torch brings, would print each uncollected object as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows writes files and pipes in the local code page. A terminal may lack a label's letters.
            keep = stream.isatty() or "PYTHONIOENCODING" in os.environ
            stream.reconfigure(encoding=None if keep else "utf-8", errors="backslashreplace")
    # Imports make many objects and little garbage, and at the exit there is no need to look for any.
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)
    try:
        app(windows_expand_args=False)  # it would take a quoted text, such as "*" or "$5", for a pattern
    except (InputError, OSError) as error:
        from textjury.cli.console import drop_output, is_broken_pipe, tell

        if isinstance(error, OSError) and is_broken_pipe(error):
            drop_output()
            sys.exit(1)
        # Any path can be too long, a name that Windows reserves, or on a network drive that is away.
        if isinstance(error, OSError) and error.filename is None:
            raise
        tell(f"Error: {error}")
        sys.exit(2)
