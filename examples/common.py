"""What the examples share: their arguments, tables and plots."""

import argparse
import os
from pathlib import Path

from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Column, Table

DATA = Path(os.environ.get("TEXTJURY_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def arguments(description, data=None, published=None, plots=True, **defaults):
    """Parse the command line. `data` names a file in TEXTJURY_DATA, and each keyword becomes an option."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if data:
        parser.add_argument("data", nargs="?", type=Path, default=DATA / data, help=published)
    if plots:
        defaults["plots"] = Path("runs/examples")
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help="default: %(default)s")
    options = parser.parse_args()
    if data and not options.data.exists():
        parser.error(f"{options.data} does not exist. Give its path, or set TEXTJURY_DATA. {published}")
    return options


def show(title, headings, rows):
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    print(f"\n{title}")
    Console(markup=False, emoji=False, width=110).print(table)


def panels(count=1, **options):
    figure = Figure(figsize=(3 + 3.5 * count, 3.6), layout="constrained")
    return figure, figure.subplots(1, count, **options)


def save(figure, folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=90)
    print(f"\nSaved {folder / name}.png")
