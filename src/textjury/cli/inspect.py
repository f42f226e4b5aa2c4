"""`textjury inspect`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from textjury.cli.options import (
    EncodingOption,
    GroupOption,
    LabelOption,
    LabelSeparatorOption,
    TextOption,
    TimeOption,
    read_options,
)
from textjury.errors import InputError

if TYPE_CHECKING:
    from textjury.data.audit import Audit

_MOST_CLASSES = 20
_BAR_WIDTH = 12


def inspect(
    data: Annotated[str, Argument(metavar="DATA", help="A file or folder of labelled text, imdb or demo.")],
    test: Annotated[str | None, Option(metavar="FILE", help="Test rows to check for overlap.")] = None,
    text: TextOption = None,
    label: LabelOption = None,
    group: GroupOption = None,
    time: TimeOption = None,
    encoding: EncodingOption = None,
    label_separator: LabelSeparatorOption = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every class.")] = False,
) -> None:
    """Show how a data set is read, and what is wrong with it."""
    from textjury.cli.console import print_json, tell
    from textjury.data.audit import audit
    from textjury.data.labels import require_trainable
    from textjury.data.named import read_test_rows, resolve

    dataset, test_set = resolve(data, read_options(text, label, group, time, encoding, label_separator))
    if test:
        alike = read_options(encoding=encoding, label_separator=label_separator)
        test_set = read_test_rows(test, alike, dataset.columns)
    found = audit(dataset, test_set)
    warnings = found.warnings()
    try:
        require_trainable(dataset)
    except InputError as error:
        warnings.append(f"Cannot be trained on. {error}")
    if as_json:
        print_json(asdict(found) | {"warnings": warnings})
    else:
        _show(found)
    test_notes = [f"Test rows: {note}" for note in test_set.notes] if test_set else []
    for sentence in (*found.notes, *test_notes, *warnings):
        tell(sentence)


def _show(found: Audit) -> None:
    from rich.table import Table

    from textjury.cli.console import printable, results, show
    from textjury.wording import counted, listed

    labels = found.label_column if isinstance(found.label_column, list) else [found.label_column]
    lengths = "{median:,} characters at the median; {min:,} to {max:,}; 95% within {p95:,}"
    facts = {
        "Source": found.source,
        "Read as": found.description,
        "Text": listed(found.text_columns),
        "Label": listed(labels) + (", several a row" if found.multilabel else ""),
        "Rows": f"{found.rows:,}",
        "Lengths": lengths.format(**found.lengths),
        "Empty texts": f"{found.empty_texts:,}",
        "Duplicates": counted(found.duplicate_rows, "row"),
        "Conflicts": f"{counted(found.conflicting_texts, 'text')} with different labels",
    }
    if found.test:
        facts["Test"] = f"{found.test.source}, {counted(found.test.rows, 'row')}"
        facts["Overlap"] = f"{counted(found.test.overlapping_rows, 'test row')} also in the training data"
    facts["Classes"] = f"{len(found.classes):,}"
    for name, fact in facts.items():
        show(f"{name:<13}{fact}")

    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(max_width=50, overflow="fold")
    table.add_column(justify="right")
    table.add_column(justify="right")
    largest = max(*found.classes.values(), 1)
    for name, count in list(found.classes.items())[:_MOST_CLASSES]:
        bar = "#" * round(_BAR_WIDTH * count / largest)
        table.add_row(printable(name), f"{count:,}", f"{count / found.rows:.1%}", bar)
    results.print(table)
    if len(found.classes) > _MOST_CLASSES:
        show(f"  and {len(found.classes) - _MOST_CLASSES:,} smaller ones, which --json lists")
