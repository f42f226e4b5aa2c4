"""`textjury train`"""

import math
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from textjury.cli.options import (
    AbstainBelowOption,
    DeviceOption,
    EncodingOption,
    GroupOption,
    LabelOption,
    LabelSeparatorOption,
    MinPrecisionOption,
    MinRecallOption,
    PositiveOption,
    RejectUnfamiliarOption,
    TextOption,
    ThreadsOption,
    ThresholdOption,
    TimeOption,
    WeightOption,
    as_typed,
    read_options,
)
from textjury.errors import InputError

_RUN = Path("run")


def train(
    context: typer.Context,
    data: Annotated[
        list[str], Argument(help="Files or folders of labelled texts, or a named corpus: demo, imdb.")
    ],
    out: Annotated[Path, Option("-o", "--out", metavar="RUN", help="The folder to save the run in.")] = _RUN,
    unlabelled: Annotated[
        list[str] | None, Option(metavar="FILE", help="Texts without labels to learn from too. Repeatable.")
    ] = None,
    corrections: Annotated[
        list[str] | None, Option(metavar="FILE", help="A filled-in copy of suspect-labels.csv. Repeatable.")
    ] = None,
    classes: Annotated[
        str | None,
        Option(metavar="FILE", help="Class names, one a line, or a table of name and description."),
    ] = None,
    valid: Annotated[str | None, Option(metavar="FILE", help="Rows to make every choice on.")] = None,
    test: Annotated[
        str | None, Option(metavar="FILE", help="Rows to score on. Otherwise held out, or out of fold.")
    ] = None,
    text: TextOption = None,
    label: LabelOption = None,
    group: GroupOption = None,
    time_column: TimeOption = None,
    weight: WeightOption = None,
    encoding: EncodingOption = None,
    label_separator: LabelSeparatorOption = None,
    preset: Annotated[
        str, Option(metavar="NAME", help="default, offline, fast, best or classic.")
    ] = "default",
    models: Annotated[
        str | None, Option(metavar="NAME,...", help="Train these instead of the preset's.")
    ] = None,
    prefer: Annotated[
        str, Option(metavar="WHAT", help="accuracy, or speed: the quickest model that is not surely worse.")
    ] = "accuracy",
    metric: Annotated[
        str | None, Option(metavar="NAME", help="accuracy, macro_f1, micro_f1, auc, log_loss or ece.")
    ] = None,
    budget: Annotated[
        str | None, Option(metavar="5m", help="Take this long, spending spare time on search.")
    ] = None,
    max_size: Annotated[
        str | None, Option(metavar="2MB", help="Prune and quantise until the saved models fit in this.")
    ] = None,
    seed: Annotated[int, Option(help="Seeds the splits and the models.")] = 0,
    seeds: Annotated[int, Option(help="Train this many times, and report the spread.")] = 1,
    threads: ThreadsOption = None,
    device: DeviceOption = "auto",
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on the Ray cluster at this HOST:PORT.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="A table of settings for each model.")
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="A pretrained encoder: a name on the hub, or a folder.")
    ] = None,
    vectors: Annotated[
        str | None, Option(metavar="FILE", help="GloVe or fastText vectors for networks to start from.")
    ] = None,
    positive: PositiveOption = None,
    min_precision: MinPrecisionOption = None,
    min_recall: MinRecallOption = None,
    threshold: ThresholdOption = None,
    abstain_below: AbstainBelowOption = None,
    reject_unfamiliar: RejectUnfamiliarOption = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier run in RUN.")] = False,
    resume: Annotated[
        bool, Option("--resume", help="Continue a run that was interrupted or killed.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print results.json in place of the tables.")] = False,
    quiet: Annotated[bool, Option("--quiet", help="Print no progress or tables: only warnings.")] = False,
) -> None:
    """Train a line-up of models, say which to ship, and save them."""
    started = time.monotonic()
    from textjury.cli.console import print_json, tell
    from textjury.cli.display import show_dataset, training_progress
    from textjury.cli.scores import show_results, warn_of_results
    from textjury.data.audit import audit
    from textjury.data.inputs import read_inputs
    from textjury.experiment.plan import Plan, parse_duration, parse_size
    from textjury.experiment.trial import run_trial
    from textjury.folders import with_home
    from textjury.kernels import precompile
    from textjury.report import REPORT
    from textjury.report.run_output import run_output
    from textjury.run.jobs import expand

    plan = Plan(
        preset=preset,
        models=None if models is None else [name.strip() for name in models.split(",") if name.strip()],
        metric=metric,
        prefer=prefer,
        budget=parse_duration(budget),
        max_size=parse_size(max_size),
        seed=seed,
        seeds=seeds,
        threads=threads,
        device=device,
        config={} if config is None else _read_config(with_home(config)),
        encoder=encoder,
        vectors=vectors,
        positive=positive,
        min_precision=min_precision,
        min_recall=min_recall,
        threshold=threshold,
        abstain_below=abstain_below,
        reject_unfamiliar=reject_unfamiliar,
        ray=ray,
    )
    precompile.logger.disabled = quiet
    plan.schedule_compilation()  # reading the data already compiles kernels
    data, unlabelled = expand(data), expand(unlabelled or ())  # Windows' shells leave patterns alone
    files = [*data, *unlabelled, *(corrections or ()), classes, valid, test, config, vectors]
    with run_output(out, overwrite, resume, inputs=files) as output:
        options = read_options(text, label, group, time_column, encoding, label_separator, weight)
        rows, valid_rows, test_rows = read_inputs(
            data,
            options,
            unlabelled=unlabelled,
            valid=valid,
            test=test,
            corrections=corrections or (),
            classes=classes,
        )
        for dataset in (rows, valid_rows, test_rows):
            if dataset is not None:
                show_dataset(dataset, quiet)
        audited = audit(rows, test_rows)
        for warning in audited.warnings():
            tell(warning)

        with training_progress(quiet) as progress:
            trial = run_trial(
                rows,
                plan,
                valid_rows,
                test_rows,
                progress=progress,
                checkpoint=output.checkpoint,
                started=started,
                audited=audited,
            )
            progress("report", 0.0, "")
            interruption = output.save(trial, tell, started + (plan.budget or math.inf), as_typed(context))
    warn_of_results(trial.run.results)
    if as_json:
        print_json(trial.run.results)
    elif not quiet:
        show_results(trial.run.results, output.folder.path)
    if interruption:
        tell(f"Interrupted. {interruption}")
        raise typer.Exit(130)
    if not quiet:
        tell(f"Saved to {out}. The report is {out / REPORT}.")


def _read_config(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} could not be read as TOML: {error}.") from None
