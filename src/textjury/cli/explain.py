"""`textjury explain`"""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from textjury.cli.options import EncoderDeviceOption, ModelOption, RunArgument, ThreadsOption

if TYPE_CHECKING:
    from textjury.analysis.explanation import Explanation

_MOST_CHARACTERS = 6_000
_MOST_GATE_ROWS = 60
_BAR_WIDTH = 12


def explain(
    run: RunArgument,
    text: Annotated[str, Argument(metavar="TEXT", help="The text, or - to read it from standard input.")],
    model: ModelOption = None,
    label: Annotated[
        str | None, Option(metavar="CLASS", help="Explain this class instead of the predicted one.")
    ] = None,
    word: Annotated[
        list[str] | None,
        Option(
            "--neighbours", metavar="WORD", help="Show this word's neighbours in the embedding. Repeatable."
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every word.")] = False,
    device: EncoderDeviceOption = "auto",
    threads: ThreadsOption = None,
) -> None:
    """Show which words gave a text its label."""
    from textjury.analysis.attribution import explain as explain_text
    from textjury.cli.console import print_json
    from textjury.kernels.devices import use_device
    from textjury.kernels.threads import limit_threads
    from textjury.run.store import load_run

    with limit_threads(threads), use_device(device, len(text)):
        loaded = load_run(run, model)
        if text == "-":
            text = sys.stdin.buffer.read().decode("utf-8-sig", "replace").rstrip("\r\n")
        found = explain_text(loaded, text, label, word)
    if as_json:
        print_json(found.to_dict())
    else:
        _show_words(found)
        _show_networks(found)


def _show_words(found: Explanation) -> None:
    from rich.text import Text

    from textjury.analysis.explanation import AGAINST, FOR
    from textjury.cli.console import printable, results, show
    from textjury.cli.display import show_table

    def shade(strength: float) -> str:
        blended = (round(255 + (full - 255) * abs(strength)) for full in (FOR if strength > 0 else AGAINST))
        return "rgb(0,0,0) on rgb({},{},{})".format(*blended) if strength else ""

    show(f"{found.label}, with probability {found.probability:.3f}, says {found.model}\n", style="bold")
    pieces = ((printable(piece), shade(strength)) for piece, strength in found.pieces(_MOST_CHARACTERS))
    results.print(Text.assemble(*pieces), soft_wrap=True)
    strongest = [word for word in found.strongest() if word.contribution]
    rows = []
    for word in strongest:
        length = round(_BAR_WIDTH * abs(word.contribution / strongest[0].contribution))
        rows.append(
            [word.word, ("+" if word.contribution > 0 else "-") * length, f"{word.contribution:+.3f}"]
        )
    if len(found.words) > len(strongest):
        others = found.score - found.bias - sum(word.contribution for word in strongest)
        rows.append(["(other words)", "", f"{others:+.3f}"])
    rows.append(["(bias)" if found.exact else "(bias, and words together)", "", f"{found.bias:+.3f}"])
    rows.append(["(total)", "", f"{found.score:+.3f}"])
    show_table(["word", "", "log odds"], rows, f"For (orange) and against (blue) {found.label}", names=2)


def _show_networks(found: Explanation) -> None:
    from textjury.cli.display import show_table

    for name, gates in found.gates.items():
        read = [place for place, change in enumerate(gates["change"]) if change is not None]
        shown = sorted(sorted(read, key=lambda place: -(gates["change"][place] or 0))[:_MOST_GATE_ROWS])
        rows = [
            [found.words[place].word, *(f"{gate[place]:.2f}" for gate in gates.values())] for place in shown
        ]
        which = "" if len(shown) == len(read) else f", at the {len(shown)} words that change its state most"
        if rows:
            show_table(["word", *gates], rows, f"Mean gate activity of {name}{which}")
    for name, neighbours in found.neighbours.items():
        rows = [
            [word, " ".join(other for other, _ in nearest) or "(not in its vocabulary)"]
            for word, nearest in neighbours.items()
        ]
        if rows:
            show_table(["word", "nearest"], rows, f"Neighbours in the embedding of {name}", names=2)
