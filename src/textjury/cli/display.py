"""Tables, a data set's summary and the progress bar, for a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich import box
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from textjury.cli.console import messages, printable, results, show, tell
from textjury.data.dataset import Dataset
from textjury.wording import counted


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str, names: int = 1) -> None:
    """The first `names` columns hold words, and the rest numbers, which are never cut short."""
    # PowerShell and `more` decode a pipe in the console's code page, which garbles box-drawing characters.
    rules = box.ASCII if sys.platform == "win32" and not results.is_terminal else box.SIMPLE_HEAD
    table = Table(box=rules, pad_edge=False, show_edge=False, collapse_padding=True)
    for place, header in enumerate(headers):
        table.add_column(printable(header), justify="left" if place < names else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    show(f"\n{title}", style="bold")
    natural = results.measure(table, options=results.options.update_width(200)).maximum
    table.width = None if results.is_terminal else natural
    results.print(table, crop=False)


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def show_dataset(dataset: Dataset, quiet: bool = False) -> None:
    chosen = {"text": dataset.columns.text, "label": dataset.columns.label}
    chosen["weight"] = (dataset.columns.weight,) if dataset.columns.weight else ()
    columns = [f"{role}: {', '.join(names)}" for role, names in chosen.items() if names]
    rows = counted(len(dataset), "row" if dataset.pool is None else "labelled row")
    size = f"{rows}, {counted(len(dataset.labels.classes), 'class')}"
    size += "" if dataset.pool is None else f", {len(dataset.pool):,} unlabelled"
    if not quiet:
        tell(f"{dataset.source}: {'; '.join([size, dataset.description, *columns])}")
    for note in dataset.notes:
        tell(note)


@contextlib.contextmanager
def training_progress(quiet: bool = False) -> Iterator[Callable[[str, float, str], None]]:
    """A live bar on a terminal, and one line a model in a log."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    hidden = quiet or not messages.is_terminal
    with Progress(*columns, console=messages, transient=True, refresh_per_second=4, disable=hidden) as bars:
        bar, current = bars.add_task("", total=1.0), ""

        def update(name: str, done: float, detail: str) -> None:
            nonlocal current
            if name != current:
                current = name
                bars.reset(bar)
                if hidden and not quiet:
                    tell(f"{name} ...")
            bars.update(bar, completed=done, description=f"{name} {detail}")

        yield update
