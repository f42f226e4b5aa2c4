"""`textjury evaluate`"""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from textjury.cli.options import (
    EncoderDeviceOption,
    EncodingOption,
    LabelOption,
    LabelSeparatorOption,
    ModelOption,
    RunArgument,
    TextOption,
    ThreadsOption,
    WeightOption,
    read_options,
)
from textjury.errors import InputError


def evaluate(
    run: RunArgument,
    file: Annotated[str, Argument(help="Labelled texts, or a named corpus: demo, imdb.")],
    model: ModelOption = None,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    against: Annotated[
        str | None,
        Option(
            metavar="OTHER", help="Compare with another run, or with a file of predictions for FILE's rows."
        ),
    ] = None,
    against_model: Annotated[
        str | None, Option(metavar="NAME", help="A candidate of the other run. Alone, one of this run.")
    ] = None,
    against_column: Annotated[
        str | None, Option(metavar="COL", help="The column of predictions. Default: prediction.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The score to compare by. Default: the run's own.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COL", help="Also score each value of this column; dates by month.")
    ] = None,
    weight: WeightOption = None,
    text: TextOption = None,
    label: LabelOption = None,
    encoding: EncodingOption = None,
    label_separator: LabelSeparatorOption = None,
    device: EncoderDeviceOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Score a saved run on labelled texts, alone or against another system."""
    from textjury.analysis.against import compare
    from textjury.analysis.evaluation import breakdown, evaluate
    from textjury.cli.console import print_json, tell
    from textjury.cli.display import show_dataset
    from textjury.cli.scores import show_breakdown, show_comparison, show_scores, show_slices, warn_of_unseen
    from textjury.data.named import read_test_rows
    from textjury.data.rows import without_picked
    from textjury.kernels.devices import input_bytes, use_device
    from textjury.kernels.threads import limit_threads
    from textjury.run.record import FINGERPRINTS
    from textjury.run.store import load_run

    against = against or (run if against_model else None)
    if against is None and (against_column or metric):
        raise InputError("--against-column and --metric belong to a comparison. Add --against OTHER.")
    with limit_threads(threads), use_device(device, input_bytes(file)):
        loaded = load_run(run, model, also=[FINGERPRINTS])
        options = read_options(text, label, None, None, encoding, label_separator, weight, by)
        dataset = without_picked(read_test_rows(file, options, replace(loaded.columns, weight=None)))
        show_dataset(dataset)
        if against is None:
            found, comparison = evaluate(loaded, dataset), None
        else:
            found, comparison = compare(loaded, dataset, against, metric, against_model, against_column)
    warn_of_unseen(found.classes[len(loaded.classes) :].tolist())
    for note in [*found.notes, *(comparison.notes if comparison else ())]:
        tell(note)
    metric = metric or loaded.results.metric
    if as_json:
        return print_json(found.summary(metric) | ({"against": comparison} if comparison else {}))
    if comparison:
        show_comparison(loaded.chosen, found.scores, comparison)
    else:
        show_scores(loaded.chosen, found.scores)
        show_breakdown(breakdown(found.outcome, found.classes))
    show_slices(found.slices(metric), metric)
