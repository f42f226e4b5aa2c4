"""`textjury drift`"""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from textjury.cli.options import (
    EncoderDeviceOption,
    EncodingOption,
    ModelOption,
    RunArgument,
    TextOption,
    ThreadsOption,
    read_options,
)

if TYPE_CHECKING:
    from textjury.analysis.drift import Drift

_MOST_CLASSES = 8


def drift(
    run: RunArgument,
    file: Annotated[str, Argument(help="Recent texts, which need no labels. With -, standard input.")],
    model: ModelOption = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
    text: TextOption = None,
    encoding: EncodingOption = None,
    threads: ThreadsOption = None,
    device: EncoderDeviceOption = "auto",
) -> None:
    """Say whether recent texts differ enough from training's to train again. If so, exit with 1."""
    import sys

    from textjury.analysis.drift import drift
    from textjury.cli.console import print_json, tell
    from textjury.data.stream import stream_texts
    from textjury.kernels.devices import input_bytes, use_device
    from textjury.kernels.threads import limit_threads
    from textjury.run.record import FINGERPRINTS, VALIDATION
    from textjury.run.sketch import SKETCH
    from textjury.run.store import load_run

    with limit_threads(threads), use_device(device, input_bytes(file)):
        loaded = load_run(run, model, also=[FINGERPRINTS, VALIDATION, SKETCH])
        source = sys.stdin.buffer if file == "-" else file
        stream = stream_texts(source, read_options(text, encoding=encoding), loaded.columns)  # type: ignore[arg-type]
        if file != "-":
            tell(stream.announcement(file))
        found = drift(loaded, (texts for _, texts in stream.with_texts()))
    for note in [*stream.table.notes, *found.notes]:
        tell(note)
    if as_json:
        print_json(found)
    else:
        _show(found)
    raise Exit(int(found.train_again))


def _show(found: Drift) -> None:
    from textjury.cli.console import show
    from textjury.cli.display import show_table
    from textjury.wording import counted

    changes = {"mean confidence": found.confidence, "unfamiliar texts": found.unfamiliar}
    changes |= {f"class {name}": each for name, each in islice(found.classes.items(), _MOST_CLASSES)}
    rows = [
        [name, f"{each.training:.1%}", f"{each.now:.1%}", "!" * each.alarm] for name, each in changes.items()
    ]
    texts = counted(found.sampled, "text") + f" of {found.rows:,}" * (found.rows > found.sampled)
    show_table(["", "training", "now", ""], rows, f"{found.model} on {texts}")
    lines = [""]
    if found.new_words:
        lines += [f"New words: {', '.join(f'{each.word} ({each.texts:,})' for each in found.new_words)}", ""]
    for group in found.groups:
        lines.append(f"{counted(group.texts, 'unfamiliar text')} with {', '.join(group.words)}:")
        lines += [*(f"  row {each.row:,}: {' '.join(each.text.split())}" for each in group.examples), ""]
    show("\n".join([*lines, found.advice]))
