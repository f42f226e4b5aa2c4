"""A limit on the size of what is saved: which models share the room is chosen on validation rows."""

import time
from dataclasses import asdict, replace
from typing import Any

from textjury.data.dataset import ReadOptions
from textjury.errors import InputError, ResumableError
from textjury.experiment.line_up import taught
from textjury.experiment.results import Round
from textjury.metrics.bootstrap import Difference, paired_change
from textjury.metrics.scores import score
from textjury.models import family
from textjury.models.base import Fit, Task
from textjury.models.packing import packed
from textjury.models.shrinking import file_size
from textjury.run.results import LineUpTried, SizeLimit, Unlimited
from textjury.serialisation import to_json
from textjury.wording import size_in_words

_MIN_MODEL, _REJECTION = 2_000, 450  # bytes. The second is what rejection adds to a candidate in run.json
_MANIFEST = 900  # bytes of any run.json, with the names and checksums of its attachments


class Shrinker:
    """Versions of one fit by size: compressed without loss if that is enough, else the family's lossy one."""

    def __init__(self, name: str, task: Task, fit: Fit, settings: dict[str, Any]) -> None:
        self.whole = replace(fit, saved=packed(fit.saved))
        self.size = file_size(self.whole.saved)
        self._lossy = family(name).model.shrinker(task, fit, settings)

    def within(self, room: int) -> Fit | None:
        return self.whole if self.size <= room else self._lossy(room)


def check_size_limit(limit: int, task: Task, columns: ReadOptions) -> None:
    if limit < (least := _manifest_size(task, columns, 1) + _MIN_MODEL):
        raise InputError(
            f"No model of {len(task.labels.classes):,} classes fits in {size_in_words(limit)}: their names "
            f"and thresholds alone take nearly {size_in_words(least)}. Raise the size limit well above that."
        )


def shrink_to_limit(limit: int, whole: Round) -> tuple[Round, SizeLimit]:
    """The round with smaller models, which replace those of its line-up, and what that cost."""
    started, line_up, selector, columns = time.monotonic(), whole.line_up, whole.selector, whole.run.columns
    task, metric, unlimited = line_up.task, selector.goal.metric, whole.selection.best
    line_up.progress("shrinking", 0.0, "")
    shrinkers = {
        name: Shrinker(name, taught(task, name, line_up.fits), each.fit, each.settings)
        for name, each in line_up.entries.items()
    }
    sketch = file_size(selector.sketch.to_saved()) if selector.sketch else 0  # then predicting needs it

    def room_for(models: int) -> int:
        manifest = _manifest_size(task, columns, models) + bool(sketch) * (models + 1) * _REJECTION
        return limit - manifest - sketch

    options = [_allocate(shrinkers, room_for(len(shrinkers)))]
    if len(shrinkers) > 1 and sum(each.size for each in shrinkers.values()) > room_for(len(shrinkers)):
        options += [_allocate({name: each}, room_for(1)) for name, each in shrinkers.items()]
    tried = [
        (fits, selector.select({name: fit.valid_logits for name, fit in fits.items()}))
        for fits in options
        if fits
    ]
    if not tried:
        has_one = any(family(name).fills_any_size for name in shrinkers)
        advice = "" if has_one else ", or train ngram, which shrinks furthest"
        raise ResumableError(
            f"No model could be made to fit in {size_in_words(limit)}. Raise the size limit{advice}. "
            "With --resume, the command then keeps the models that it has trained."
        )
    if selector.without_rows.any():  # only these predict a class that no row has
        tried = [each for each in tried if any(family(name).reads_names for name in each[0])] or tried
    winners = {place: chosen.best for place, (_, chosen) in enumerate(tried)}
    (fits, limited), before = tried[selector.preferred(selector.ranked(winners), winners)], line_up.fits
    cost = SizeLimit(
        limit=limit,
        unlimited=Unlimited(
            whole.selection.winner,
            sum(file_size(before[part].saved) for part in unlimited.candidate.parts),
            score(unlimited.valid, metric),
        ),
        bytes=sum(file_size(fit.saved) for fit in fits.values()) + sketch,
        valid=score(limited.best.valid, metric),
        change=paired_change(unlimited.valid, limited.best.valid, metric) or Difference(None, None),
        members_dropped=sum(
            before[name].record.get("members", 0) - fit.record.get("members", 0) for name, fit in fits.items()
        ),
        tried=[LineUpTried(list(each), score(chosen.best.valid, metric)) for each, chosen in tried],
        seconds=time.monotonic() - started,
    )
    dropped = [name for name in line_up.entries if name not in fits]
    line_up.left_out |= dict.fromkeys(dropped, "dropped: the size limit was better spent without it")
    line_up.entries = {name: replace(line_up.entries[name], fit=fit) for name, fit in fits.items()}
    return Round.of(line_up, selector, columns, limited), cost


def _allocate(shrinkers: dict[str, Shrinker], room: int) -> dict[str, Fit]:
    """Equal shares. What a small model does not need, or a large one cannot use, goes to the others."""
    fits = {}
    waiting = sorted(shrinkers, key=lambda name: (family(name).fills_any_size, shrinkers[name].size))
    for place, name in enumerate(waiting):  # a model that can use any amount comes last
        if fit := shrinkers[name].within(room // (len(waiting) - place)):
            fits[name], room = fit, room - file_size(fit.saved)
    return {name: fits[name] for name in shrinkers if name in fits}


def _manifest_size(task: Task, columns: ReadOptions, models: int) -> int:
    """More than run.json will take: it has each class's name and, for each candidate, two numbers a class."""
    classes, candidates = task.labels.classes, models + (models > 1)
    names = len(to_json([[classes.tolist(), asdict(columns)]]))
    return _MANIFEST + names + candidates * (350 + 60 * models + 70 * len(classes))
