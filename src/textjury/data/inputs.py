"""Everything that a trial reads: one or more labelled files, unlabelled texts, validation and test rows."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from textjury import arrays
from textjury.data.classes import read_classes, with_classes
from textjury.data.corrections import corrected
from textjury.data.dataset import Dataset, ReadOptions
from textjury.data.labels import label_key
from textjury.data.named import read_test_rows, resolve
from textjury.data.read import NoLabelsError
from textjury.data.rows import as_unlabelled, concatenate, with_pool
from textjury.data.stream import stream_texts
from textjury.data.weights import without_weightless
from textjury.errors import InputError
from textjury.folders import with_home
from textjury.io.names import LABEL, last_word
from textjury.wording import counted, listed

_NO_LABELS = (
    "If there are no labels yet, name the classes with --classes FILE, or get texts to label from "
    "`textjury suggest`."
)


class Inputs(NamedTuple):
    train: Dataset  # with the pool. It has no rows if there are only class names
    valid: Dataset | None
    test: Dataset | None


def read_inputs(
    sources: Sequence[str],
    options: ReadOptions,
    *,
    unlabelled: Sequence[str] = (),
    valid: str | None = None,
    test: str | None = None,
    corrections: Sequence[str] = (),
    classes: str | None = None,
) -> Inputs:
    """Read a trial's files. With a file of `classes`, no source needs labels."""
    paths = [with_home(source).resolve() for source in sources]
    counts = Counter(paths)
    if repeated := [source for source, path in zip(sources, paths, strict=True) if counts[path] > 1]:
        raise InputError(f"{repeated[-1]} is given twice, so its rows would count twice. Give it once.")
    described = {} if classes is None else read_classes(classes)
    parts, own_tests = _read_sources(sources, options, described)
    rows = without_weightless(concatenate(parts))
    if described:
        rows = with_classes(rows, described, multilabel=bool(options.label_separator) and not len(rows))
    for source in corrections:
        rows, _ = corrected(rows, source)
    for source in unlabelled:
        stream = stream_texts(source, ReadOptions(encoding=options.encoding), rows.columns, part="train")
        texts = arrays.joined(texts for _, texts in stream.with_texts())
        note = f"{source}: {counted(len(texts), 'unlabelled text')} in {listed(stream.text_columns)}."
        rows = with_pool(replace(rows, notes=(*rows.notes, note, *stream.table.notes)), texts)
    alike = ReadOptions(encoding=options.encoding, label_separator=options.label_separator)
    valid_rows, test_rows = (
        None if path is None else read_test_rows(path, alike, rows.columns) for path in (valid, test)
    )
    if test is None and own_tests:
        test_rows = without_weightless(concatenate(own_tests))
    return Inputs(rows, valid_rows, test_rows)


def _read_sources(
    sources: Sequence[str], options: ReadOptions, classes: Collection[str]
) -> tuple[list[Dataset], list[Dataset]]:
    """Each source's rows, and the test parts that come with them. Columns follow the first source's."""
    groups: dict[str | int, int] | None = {} if len(sources) > 1 else None  # codes that the files share
    found: list[Dataset | NoLabelsError] = []
    tests: list[Dataset] = []
    remembered, named = ReadOptions(), bool(options.label)
    for source in sources:
        try:
            rows, test = resolve(source, options, remembered, groups)
        except NoLabelsError as error:
            found.append(error)
            remembered = replace(remembered, text=remembered.text or error.text)
            options = replace(options, text=())
            continue
        found.append(rows)
        tests += [test] if test else []
        remembered = remembered if remembered.label else rows.columns
        options = replace(options, text=(), label=())
    labelled = [each for each in found if isinstance(each, Dataset)]
    if not labelled and named and not any(isinstance(each, NoLabelsError) and each.label for each in found):
        raise InputError(str(found[0]))
    if not labelled and not classes:
        raise InputError(f"{found[0]}\n{_NO_LABELS}")

    # Any other column was only guessed to be the label, and may be a channel or a category of an export.
    sure = [remembered.label] * named + [
        rows.columns.label
        for rows in labelled
        if rows.picked is not None or last_word(rows.columns.label[0]) in LABEL
    ]
    names = chain(classes, *(rows.labels.classes for rows in labelled if rows.columns.label in sure))
    known = set(map(label_key, names))
    parts = []
    for each in found:
        if isinstance(each, NoLabelsError):
            if not known.isdisjoint(map(label_key, each.other_cells())):
                raise each  # there are labels, in an unclear place
            parts.append(each.rows())
        elif (
            known and each.columns.label not in sure and known.isdisjoint(map(label_key, each.labels.classes))
        ):
            column = listed(each.columns.label)
            reason = f"{column} holds none of the classes; if it is the label, pass --label"
            parts.append(as_unlabelled(each, reason))
        else:
            parts.append(each)
    return parts, tests
