"""`textjury tune`"""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from textjury.cli.options import (
    AbstainBelowOption,
    MinPrecisionOption,
    MinRecallOption,
    PositiveOption,
    RejectUnfamiliarOption,
    RunArgument,
    ThresholdOption,
    as_typed,
)


def tune(
    context: Context,
    run: RunArgument,
    out: Annotated[Path, Option("-o", "--out", metavar="NEW_RUN", help="The folder to save the new run in.")],
    model: Annotated[str | None, Option(metavar="NAME", help="Make this candidate the winner.")] = None,
    positive: PositiveOption = None,
    min_precision: MinPrecisionOption = None,
    min_recall: MinRecallOption = None,
    threshold: ThresholdOption = None,
    abstain_below: AbstainBelowOption = None,
    reject_unfamiliar: RejectUnfamiliarOption = None,
    at_least_one: Annotated[
        bool, Option("--at-least-one", help="With --threshold, always give a text its likeliest label.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run in NEW_RUN.")] = False,
) -> None:
    """Write a new run with other thresholds or another winner, without training again."""
    from textjury.cli.console import show, tell
    from textjury.cli.scores import describe_operating_point, show_verdict
    from textjury.experiment.tuning import tune
    from textjury.markers import RUN
    from textjury.output_folder import reserve
    from textjury.report import save_with_report
    from textjury.run.store import load_run

    with reserve(out, RUN, overwrite, inputs=[run]) as folder:
        tuned, expected = tune(
            load_run(run, whole=True, predicts=False), model, at_least_one, positive=positive,
            min_precision=min_precision, min_recall=min_recall, threshold=threshold,
            abstain_below=abstain_below, reject_unfamiliar=reject_unfamiliar,
        )  # fmt: skip
        save_with_report(tuned, None, folder, tell, command=as_typed(context))
    about = "" if (name := tuned.results.data.positive) is None else f" for {name}"
    show(f"Expected{about}, from validation texts: {describe_operating_point(expected)}.")
    show_verdict(tuned.results, folder.path)
    tell(f"Saved to {out}.")
