"""Which columns hold the text and the label: as named, or as is clear from the cells, or else a refusal."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from textjury import arrays
from textjury.data.label_cells import are_slots, share
from textjury.errors import InputError
from textjury.io import names
from textjury.io.profile import Profile
from textjury.io.table import Table
from textjury.wording import counted, listed, quoted

_SAMPLE_ROWS = 300
_CLEARLY_LONGER = 3  # times the length of the next column, for a column to be the text whatever its name
_MOST_LISTED = 40
# Words in the names of columns that stand beside the text or the label, and are easily taken for it.
_TITLES = {"title", "headline", "subject", "summary"}
_REPLIES = {"reply", "replies", "response", "answer", "resolution", "translation", "explanation", "rationale"}
_PREDICTED = {"prediction", "predicted", "pred", "suggested", "suggestion", "suggestions", "guess"}
_ORDINAL = re.compile(r"\d+(st|nd|rd|th)?|\b([a-h]|first|second|third|primary|secondary|tertiary|main)\b")
_REVISED = {"gold", "true", "corrected", "correct", "final", "revised", "new"}


class Columns:
    """A table's columns, judged on rows spread over `cells`. Remarks on a choice go to the table's notes."""

    def __init__(self, table: Table, cells: pa.Table) -> None:
        self.table, self.cells, self.names = table, cells, cells.column_names

    def find(self, wanted: Sequence[str], option: str) -> tuple[str, ...]:
        found = [names.find_column(name, self.names) for name in wanted]
        if None in found:
            raise self._error(f"has no column {quoted(wanted[found.index(None)], 80)}", option)
        return tuple(dict.fromkeys(filter(None, found)))

    def text(self, given: Sequence[str], remembered: Sequence[str], taken: Sequence[str]) -> tuple[str, ...]:
        if given:
            return self.find(given, "--text")
        recalled = self._recall(remembered)
        # In a file without a header, a position is worth trusting only if it holds text again.
        if recalled and all(not names.is_unnamed(name) or self._is_prose(name) for name in recalled):
            return recalled
        free = [name for name in self.names if name not in taken]
        if len(remembered) > 1 and len(free) > 1 and any(self._recall([name]) for name in remembered):
            raise self._error(f"lacks some of the model's text columns, {listed(remembered)}", "--text")
        return self.table.text or (self._pick_text(free),)

    def label(self, given: Sequence[str], remembered: Sequence[str], taken: Sequence[str]) -> tuple[str, ...]:
        if given:
            return self.find(given, "--label")
        recalled = self._recall(remembered)
        if recalled and not set(recalled) & set(taken):
            return recalled
        return self.table.label or self._pick_label([name for name in self.names if name not in taken])

    def note_spill(self, text: Sequence[str], taken: Sequence[str]) -> None:
        """Tell of cells in nameless columns right after the text, which are often its cut-off ends."""
        following = self.names[self.names.index(text[-1]) + 1 :]
        nameless = following and all(names.is_unnamed(name) and name not in taken for name in following)
        if nameless and not names.is_unnamed(text[-1]) and (rows := _filled(self.cells[following[0]])):
            self.table.notes.append(
                f"Did not read the cells to the right of the named columns in {counted(rows, 'row')}. "
                f"To add them to the text, pass --text for each of {listed([*text, *following])}."
            )

    def _recall(self, remembered: Sequence[str]) -> tuple[str, ...]:
        if any(name.isdecimal() and name not in self.names for name in remembered):
            return ()  # a remembered "1" is a name, never a position
        found = [names.find_column(name, self.names) for name in remembered]
        return () if None in found else tuple(filter(None, found))

    @cached_property
    def _samples(self) -> dict[str, list[str]]:
        count = self.cells.num_rows
        rows = np.unique(np.linspace(0, count - 1, min(count, _SAMPLE_ROWS)).astype(np.int64))
        sample = self.cells.take(arrays.from_numpy(rows))
        return {name: arrays.join_texts([sample[name]]).to_pylist() for name in self.names}

    @cached_property
    def _profiles(self) -> dict[str, Profile]:
        return {name: Profile.of(cells) for name, cells in self._samples.items()}

    def _is_prose(self, name: str) -> bool:
        return self._profiles[name].prose and self._profiles[name].length >= self._longest(self.names) / 2

    def _longest(self, among: Sequence[str]) -> float:
        return max((self._profiles[name].length for name in among if self._profiles[name].prose), default=0)

    def _most_textlike(self, free: list[str]) -> list[str]:
        """Prose if there is any; else stock phrases, then the likes of addresses, then single words."""
        profiles = self._profiles
        worded = [name for name in free if profiles[name].worded]
        codes = [name for name in free if profiles[name].identifiers and not profiles[name].numeric]
        return (
            [name for name in worded if profiles[name].prose]
            or [name for name in worded if profiles[name].spaced]
            or [name for name in codes if not profiles[name].repeats and not names.is_metadata(name)]
            or worded
        )

    def _pick_text(self, free: list[str]) -> str:
        if len(free) == 1:
            return free[0]
        if len(called_text := [name for name in free if names.words(name) == ["text"]]) == 1:
            return called_text[0]
        profiles = self._profiles
        free = [name for name in free if not names.is_label(name)]
        # An instruction that is the same in every row tells no row from another.
        free = [name for name in free if not len(profiles[name].values) == 1 < profiles[name].filled] or free
        named = [name for name in free if names.last_word(name) in names.TEXT and not profiles[name].numeric]
        if any(profiles[name].prose and not _has_word(name, _REPLIES | _TITLES) for name in named):
            free, named = ([n for n in each if not _has_word(n, {"reply"})] for each in (free, named))
        prose = self._most_textlike(free)
        # The amount of text, not its length, so that a few long remarks do not outweigh a full column.
        amount = {name: profiles[name].length * profiles[name].filled for name in {*prose, *named}}
        ranked = sorted(amount, key=lambda name: (-amount[name], name))
        if not ranked:
            raise self._error("has no column of text", "--text")
        longest, competitors = ranked[0], ranked[1:]
        if profiles[longest].spaced:
            competitors = [name for name in competitors if profiles[name].spaced or name in named]
        close = [name for name in competitors if _CLEARLY_LONGER * amount[name] > amount[longest]]
        if len(self.names) == 2 and close and len(profiles[longest].values) > len(profiles[close[0]].values):
            close = []  # the other column is the label
        if close:
            contenders = [name for name in [longest, *close] if name in named]
            if len(contenders) != 1 or 2 * amount[contenders[0]] < amount[longest]:
                raise self._error(f"has several columns of text: {listed([longest, *close])}", "--text")
            longest = contenders[0]
        others = [name for name in prose if name != longest and profiles[name].spaced]
        others = [name for name in others if 2 * profiles[name].filled >= profiles[longest].filled]
        if doubts := [name for name in others if self._could_be_text(name, longest, named)]:
            raise self._error(f"has several columns of text: {listed([longest, *doubts])}", "--text")
        if others and len(self.names) > 2:
            self.table.notes.append(f"Also text, but not used: {listed(others)}. Repeat --text to join.")
        return longest

    def _could_be_text(self, other: str, longest: str, named: list[str]) -> bool:
        """Whether a shorter column may be the text. A reply is often longer, and often empty or stock."""
        ours, theirs = self._profiles[longest], self._profiles[other]
        if not theirs.prose or len(self.names) == 2 or _has_word(other, _REPLIES):
            return False
        if _has_word(longest, _REPLIES):
            return other in named or theirs.length >= 20
        stock = len(ours.values) < 0.85 * len(theirs.values)
        if other in named and not _has_word(other, _TITLES):
            return stock or longest not in named
        return stock and longest not in named and theirs.length >= 20

    def _pick_label(self, free: list[str]) -> tuple[str, ...]:
        predicted = [name for name in free if _has_word(name, _PREDICTED)]
        if len(free) > 1 or free == ["file"]:
            free = [name for name in free if name not in predicted and name != "file"]
        filled = [name for name in free if self._profiles[name].filled or _filled(self.cells[name])]
        if slots := self._slots(filled):
            return slots
        exact = [name for name in free if names.words(name) in (["label"], ["labels"])]
        revised = [name for name in filled if names.is_label(name) and _has_word(name, _REVISED)]
        if len(exact) == 1 and not revised and (exact[0] not in filled or self._distinct(exact[0]) > 1):
            return (exact[0],)
        if len(filled) == 1 and not predicted:
            return (filled[0],)
        likely = list(filter(self._is_likely, filled))
        for group in (names.LABEL, names.KIND):
            named = [name for name in likely if names.last_word(name) in group]
            if len(named) == 1:
                return self._among(named[0], likely)
            if named:
                break
        binary = [name for name in filled if self._is_binary(name)]
        if set(likely) <= set(binary) and (len(likely) > 2 or self._are_one_hot(likely)):
            return tuple(binary)
        # A column that is called the label and never varies is a file of one class.
        constant = [name for name in filled if names.is_label(name) and self._distinct(name) < 2]
        if len(likely + constant) == 1:
            return tuple(likely + constant)
        if likely := likely + constant:
            raise self._error(f"has several columns that could be the label: {listed(likely)}", "--label")
        if predicted:
            raise self._error(
                f"has no labels, only what may be a model's output in {listed(predicted)}", "--label"
            )
        raise self._error("has no column that looks like a label", "--label")

    def _among(self, chosen: str, likely: list[str]) -> tuple[str]:
        if others := [name for name in likely if name != chosen]:
            self.table.notes.append(f"Could also be the label: {listed(others)}. Choose with --label.")
        return (chosen,)

    def _slots(self, filled: list[str]) -> tuple[str, ...]:
        """Columns that draw on one set of labels, as `Code 1` and `Code 2`, unless another is as likely."""
        groups: dict[str, list[str]] = {}
        stem = ""
        for name in filled:
            if not names.is_unnamed(name):  # a header merged over several columns names only the first
                stem = " ".join(names.words(_ORDINAL.sub(" ", " ".join(names.words(name)))))
            if self._profiles[name].length <= 60 and not self._is_binary(name):
                groups.setdefault(stem, []).append(name)
        found = []
        for stem, group in groups.items():
            first, *others = (self._profiles[name] for name in group)
            named = names.is_label(stem) or names.last_word(stem) in ("code", "theme")
            if not (others and first.values & others[0].values and (named or first.worded)):
                continue
            competitors = (name for name in filled if name not in group)
            if not any(map(names.is_label if named else self._is_likely, competitors)):
                found += [tuple(group)] if are_slots(self.cells.select(group)) else []
        return found[0] if len(found) == 1 else ()

    def _is_binary(self, name: str) -> bool:
        values = self._profiles[name].values
        return (
            bool(values) and not arrays.is_list(self.cells[name].type) and set(map(share, values)) <= {0, 1}
        )

    def _distinct(self, name: str) -> int:
        if self._profiles[name].length > 200:
            return self.cells.num_rows
        return len(arrays.join_texts([self.cells[name]]).unique())

    def _is_likely(self, name: str) -> bool:
        """Whether a column varies and repeats as labels do."""
        profile, rows = self._profiles[name], self.cells.num_rows
        if (distinct := self._distinct(name)) < 2:
            return False
        sparse = 2 * profile.filled < max(other.filled for other in self._profiles.values())
        repeats = distinct <= max(rows / 2, min(rows - 1, 5))
        if names.is_label(name):  # labelling may be half done, and sets of labels may differ in every row
            return repeats or not profile.numeric
        dates = profile.numeric and profile.length >= 8
        return repeats and not (sparse or dates or names.is_metadata(name))

    def _are_one_hot(self, columns: list[str]) -> bool:
        rows = zip(*(self._samples[name] for name in columns), strict=True)
        return len(columns) == 2 and all(first != second for first, second in rows if first or second)

    def _error(self, problem: str, option: str) -> InputError:
        lines = []
        for position, name in enumerate(self.names[:_MOST_LISTED], 1):
            examples = list(dict.fromkeys(filter(str.strip, self._samples[name])))
            lines.append(
                f"  {position:>2}  {quoted(name, 80)}: {', '.join(map(quoted, examples[:3])) or 'empty'}"
            )
        if len(self.names) > _MOST_LISTED:
            lines.append(f"  and {len(self.names) - _MOST_LISTED:,} more")
        several = {
            "--text": ", and repeat it to join several",
            "--label": ", and repeat it for 0/1 columns or slots",
        }
        return InputError(
            f"{self.table.name} {problem}. Read as {self.table.description}, its columns are:\n"
            + "\n".join(lines)
            + f"\nPass {option} with a column's name or number{several.get(option, '')}."
        )


def _has_word(name: str, words: set[str]) -> bool:
    return not words.isdisjoint(names.words(name))


def _filled(column: pa.ChunkedArray) -> int:
    return int(np.count_nonzero(arrays.byte_sizes(arrays.join_texts([column]))))
