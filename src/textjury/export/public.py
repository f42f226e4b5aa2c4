"""A run without what should not be published: rare words, quoted texts, file names, paths and addresses."""

import copy
from dataclasses import replace
from typing import Any

import msgspec

from textjury import hub
from textjury.data.dataset import ReadOptions
from textjury.errors import InputError
from textjury.models import family
from textjury.models.packing import is_packed, packed, unpacked
from textjury.models.rare import MIN_TEXTS
from textjury.run.results import Results
from textjury.run.run import Run
from textjury.run.store import chosen_only
from textjury.run.variant import variant_of
from textjury.serialisation import WITHHELD, Saved, publishable, to_bytes, to_json


def own_vocabularies(run: Run) -> list[str]:
    """The chosen candidate's parts whose words come from the training texts, not from an encoder."""
    return [name for name in run.candidate.parts if not family(name).pretrained]


def has_rare_words(run: Run) -> bool:
    """Whether the chosen candidate may hold entries of fewer than MIN_TEXTS texts."""
    for name in own_vocabularies(run):
        whole = unpacked(run.saved[name])
        smaller = family(name).model.without_rare(whole)
        if smaller is None or to_bytes(smaller) != to_bytes(whole):
            return True
    return False


def without_rare(run: Run) -> Run:
    """The run's hub variant, with its own models."""
    variant = variant_of(run)
    published = replace(variant or run, saved=dict(run.saved), _models={})
    results = published.results = Results.from_json(to_json(published.results))
    for name, saved in run.saved.items():
        if family(name).pretrained:  # its vocabulary is the encoder's
            continue
        model, whole = family(name).model, unpacked(saved)
        smaller = model.without_rare(whole)
        # Without a variant, the run's scores hold only if nothing goes, as in an earlier export.
        if smaller is not None and (variant or to_bytes(smaller) == to_bytes(whole)):
            published.saved[name] = packed(smaller) if is_packed(saved) else smaller
            parameters = model.count_parameters(whole) - model.count_parameters(smaller)
            size = _size(saved) - _size(published.saved[name])
            for user, candidate in published.candidates.items():
                if name in candidate.parts:
                    results.models[user].parameters -= parameters
                    results.models[user].bytes -= size
        elif name in published.candidate.parts:
            raise InputError(
                f"This run does not record how {name} does without words of under {MIN_TEXTS} texts: "
                "an earlier textjury saved it, or it is an export. Train it again, or pass "
                "--keep-rare-words (keep_rare_words=True) to publish words and phrases of single texts."
            )
    return published


def public(run: Run) -> Run:
    results, columns = publishable(run.results), run.columns
    for each in (results, *results.models.values()):
        if each.breakdown:  # a label that only test rows have may be a stray text
            unseen = range(len(each.breakdown.rows) - len(run.classes))
            each.breakdown.classes = [*map(str, run.classes), *(f"(unseen {place + 1})" for place in unseen)]
    for name in run.candidate.parts:
        settings, shown = (each.models[name].settings or {} for each in (run.results, results))
        if (encoders := _encoders(settings)) and all(map(hub.is_fetched, encoders)):
            shown["encoder"] = settings["encoder"]
    # These would otherwise be handed to the loaded estimator as its parameters.
    withheld = [name for name, value in msgspec.structs.asdict(results.plan).items() if value == WITHHELD]
    results.plan = copy.replace(results.plan, config={}, **dict.fromkeys(withheld))
    kept = ReadOptions(text=columns.text, label=columns.label, label_separator=columns.label_separator)
    return replace(chosen_only(run), results=results, columns=kept, sketch=None)


def _size(saved: Saved) -> int:
    return sum(array.nbytes for array in saved.arrays.values())


def base_models(run: Run) -> list[str]:
    """The hub's names for the pretrained encoders inside a `public` run."""
    settings = [run.results.models[name].settings for name in run.candidate.parts]
    names = {name for each in settings for name in _encoders(each)} - {WITHHELD}
    return sorted({name.removeprefix(hub.SCHEME).partition("@")[0] for name in names})


def _encoders(settings: dict[str, Any] | None) -> list[str]:
    named = (settings or {}).get("encoder") or []
    return [named] if isinstance(named, str) else list(named)
