"""`textjury warm`"""

from typing import Annotated

from typer import Argument, Option


def warm(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="Prepare only for predicting with this run.")
    ] = None,
    preset: Annotated[
        str, Option(metavar="NAME", help="Without RUN, the preset that will be trained.")
    ] = "default",
    encoder: Annotated[
        list[str] | None, Option(metavar="NAME", help="Fetch this encoder too. Repeatable.")
    ] = None,
) -> None:
    """Compile kernels and fetch encoders ahead of time, for an image or a machine without a network."""
    from textjury.cli.console import tell
    from textjury.folders import cache_folder
    from textjury.run.store import load_run
    from textjury.warming import warm_predicting, warm_training

    if run is None:
        warm_training(preset, encoder or [])
    else:
        warm_predicting(load_run(run, whole=True))
    tell(f"Ready. Kernels are cached in {cache_folder()}, and encoders in the Hugging Face cache.")
