"""fastText's format: a text on each line, among words with a prefix that are its labels."""

import re
from collections import Counter

from textjury import arrays
from textjury.errors import InputError
from textjury.io.decoding import Text, split_lines
from textjury.io.files import DELIMITED
from textjury.io.profile import Profile
from textjury.io.table import Batch, Table, batch_of
from textjury.wording import quoted

# fastText's -label option changes the prefix from __label__.
_PREFIX = re.compile(r"(?:_*[A-Za-z]+__|#?(?:label|class|tag)[:=#])(?=\S)", re.IGNORECASE)
_SAMPLE_LINES = 1_000


def read_fasttext(text: Text) -> Table | None:
    """None unless most lines have words that start with one prefix."""
    lines = list(filter(str.strip, split_lines(text.head, text.newline)))
    lines = lines[:: 1 + len(lines) // _SAMPLE_LINES]  # spread out, as the file may be sorted by label
    first = _PREFIX.match(lines[0]) if lines else None
    prefix = first[0] if first and "__label__" not in text.head else "__label__"
    labelled = [line for line in lines if prefix in line]
    if not labelled or (text.file.suffix in DELIMITED and prefix not in lines[0]):  # under a header
        return None
    word = re.compile(rf"(?<![^\s,]){prefix}((?:(?!,{prefix})\S)+)(?:,(?={prefix})|\s*)")
    words = [match[1] for line in labelled if (match := word.search(line))]
    if len(words) < len(lines) / 2:
        return None
    phrase, end = _phrase_pattern(labelled, prefix, text.file.name)
    commas = sum("," in name.rstrip(",") for name in words) > len(words) / 2
    if not phrase and commas and not _are_phrases(words, ","):
        return None  # CSV, with the text straight after the comma

    def batch(block: str) -> Batch:
        pairs = [
            (phrase if phrase and end in line.strip() and phrase.search(line) else word, line)
            for line in split_lines(block, text.newline)
        ]
        labels = [[name.rstrip(", ") for name in label.findall(line)] or None for label, line in pairs]
        cells = batch_of([[label.sub("", line).strip()] for label, line in pairs], ["text"]).cells
        return Batch(cells.append_column("label", arrays.string_lists(labels)))

    batches = map(batch, text.blocks())
    return Table(text.file.name, f"fastText, {text.encoding}", batches, text=("text",), label=("label",))


def _phrase_pattern(lines: list[str], prefix: str, file: str) -> tuple[re.Pattern[str] | None, str]:
    """The pattern of a label of several words, if a tab or a comma sets those apart, and that mark."""
    if sum("\t" in line.strip() for line in lines) > 0.9 * len(lines):
        to_tab = re.compile(rf"(?<![^\s,]){prefix}((?:(?![ ,]+{prefix})[^\t])+)[ ,]*\t?")
        names = Profile.of(name for line in lines for name in to_tab.findall(line))
        if names.repeats or names.length <= 20:
            return to_tab, "\t"
    name = rf"{prefix}((?:(?!{prefix})[^,\t]){{1,40}}?) *"
    to_comma = re.compile(rf"(?:,|(?<![^\s,])){name}(?:, *|$)")
    rests = (to_comma.sub("", line).strip() for line in lines)
    whole = sum(bool(rest) and prefix not in rest for rest in rests) > 0.9 * len(lines)
    if whole and _are_phrases([found for line in lines for found in to_comma.findall(line)], " "):
        at_line_end = sum("," in line for line in lines) <= 0.9 * len(lines)
        return to_comma, "" if at_line_end else ","
    listed = re.compile(rf"{name}, *(?={prefix})")
    phrases = [found for line in lines for found in listed.findall(line) if " " in found]
    if not whole and len(phrases) > len(lines) / 20 and Profile.of(phrases).repeats:
        raise InputError(
            f"{file} has labels of several words, such as {quoted(phrases[0])}, and nothing shows where a "
            "line's last one ends. Put a tab between the labels and the text."
        )
    return None, ""


def _are_phrases(names: list[str], joint: str) -> bool:
    """Whether what follows the `joint` in these names is part of a label, and not the start of a text.

    Labels recur. So do greetings, but each of those follows every label.
    """
    recurring = {name: uses for name, uses in Counter(names).items() if uses > 1}
    heads, tails = ({name.partition(joint)[side] for name in recurring} for side in (0, 2))
    related = len(heads) == 1 or len(recurring) <= 0.75 * len(heads) * len(tails)
    return len(tails) > 1 and related and sum(recurring.values()) >= 0.95 * len(names)
