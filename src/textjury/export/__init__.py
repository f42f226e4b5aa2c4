"""Models in forms that other tools open. Each is checked in that tool before anything is written."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from textjury.errors import InexpressibleError, InputError
from textjury.experiment.tuning import tune
from textjury.export.parity import TOLERANCE, Checked
from textjury.export.public import has_rare_words, own_vocabularies, public, without_rare
from textjury.extras import require
from textjury.folders import with_home
from textjury.kernels.devices import use_device
from textjury.markers import EXPORT, ExportListing, edit_checksums
from textjury.metrics.formatting import format_score
from textjury.metrics.scores import TITLES, merit
from textjury.models import family
from textjury.models.rare import MIN_TEXTS
from textjury.output_folder import reserve
from textjury.run.run import Run
from textjury.run.store import load_run, run_files
from textjury.serialisation import to_json

if TYPE_CHECKING:
    from textjury.classifier import TextClassifier

__all__ = ["Exported", "export"]

_Made = tuple[dict[str, bytes], Checked | None, list[str]]  # files, their check, and notes for the user
_KEEPS_RARE_WORDS = (
    "Like the run, this export holds words and phrases of single training texts, which can be read back. "
    "To hand it to others, export with --format hub first, and then that folder to ONNX."
)
_ANSWERS_UNFAMILIAR = (
    "Unlike the run, this export answers unfamiliar texts: declining them needs a summary of the training "
    "texts, which no export carries. To keep that, ship the run's folder."
)


@dataclass(frozen=True)
class Exported:
    model: str
    files: dict[str, int]  # name -> bytes
    checked: Checked | None  # None where only textjury opens the export
    notes: list[str]


def export(
    run: "str | Path | TextClassifier",  # noqa: UP037 (inspect.signature would evaluate the missing name)
    path: str | Path,
    format: str = "onnx",
    model: str | None = None,
    overwrite: bool = False,
    keep_rare_words: bool = False,
) -> Exported:
    """Write a run's winner, or the named candidate, as a folder. `format` is onnx or hub.

    For the hub, entries that fewer than three distinct texts hold are left out, unless `keep_rare_words`.
    """
    path = with_home(path)
    if format not in ("onnx", "hub"):
        raise InputError(f"There is no format called {format!r}. Choose from: onnx, hub.")
    source = with_home(run) if isinstance(run, str | Path) else None
    if source and source.exists() and path.exists() and source.samefile(path):
        raise InputError(f"{path} is the run itself, which the export would replace. Choose a new folder.")
    with reserve(path, EXPORT, overwrite) as folder, use_device("cpu"):
        if (path / "report.html").exists():
            raise InputError(f"{path} holds a run's report, which quotes texts. Choose a new folder.")
        loaded = load_run(run, model, whole=True) if isinstance(run, str | Path) else run.run_.choose(model)
        if rejects := bool(loaded.results.plan.reject_unfamiliar):
            loaded, _ = tune(loaded, reject_unfamiliar=0)  # so that its thresholds and scores still hold
        files, checked, notes = _for_hub(loaded, keep_rare_words) if format == "hub" else _for_onnx(loaded)
        notes += [_ANSWERS_UNFAMILIAR] * rejects
        listing = ExportListing(sorted(files), edit_checksums(files))
        notes += folder.write(files | {EXPORT.marker: to_json(listing)})
    if checked and checked.difference > TOLERANCE:
        notes.append(
            "The export runs the pretrained encoder in float32, and textjury in integers. "
            f"{checked.agreement:.1%} of the generated texts get the same label from both."
        )
    return Exported(loaded.chosen, {name: len(files[name]) for name in sorted(files)}, checked, notes)


def _for_onnx(run: Run) -> _Made:
    for module in ("onnx", "onnxruntime", "onnxscript"):
        require(module, "onnx")
    from textjury.export.onnx_folder import onnx_files

    try:
        return *onnx_files(run), [_KEEPS_RARE_WORDS] * has_rare_words(run)
    except InexpressibleError as error:
        refusal = f"{run.chosen} cannot be exported to ONNX: {error}. Nothing was written."
    metric = run.results.metric
    scores = {name: run.results.models[name].valid[metric] for name in run.candidates}
    failed = [set(run.candidate.parts)]
    for name in sorted(scores, key=lambda name: -merit(scores[name], metric)):
        other = run.choose(name)
        if any(parts <= set(other.candidate.parts) for parts in failed):
            continue
        try:
            onnx_files(other)
        except InexpressibleError:
            failed.append(set(other.candidate.parts))
            continue
        theirs, ours = (format_score(scores[each], metric) for each in (name, run.chosen))
        raise InputError(
            f"{refusal} The best candidate that can is {name}, with a validation {TITLES[metric]} of "
            f"{theirs} against {ours}. Pass --model {name}."
        )
    raise InputError(f"{refusal} Nor can another of this run. Train one that can, with --preset fast.")


def _for_hub(run: Run, keep_rare_words: bool) -> _Made:
    from textjury.export.card import model_card

    own, files, checked = run, dict[str, bytes](), None
    run = public(run if keep_rare_words else without_rare(run))
    notes = ["Before you publish, read README.md, and add a licence and where the data came from."]
    stock = [name for name in own.saved if family(name).opens_in_transformers]
    in_pipeline = run.candidate.parts in [(name,) for name in stock]
    if stock and not in_pipeline:
        notes.append(
            f"{run.chosen} opens only in textjury. For transformers.pipeline, pass --model {stock[0]}."
        )
    if own_vocabularies(run):
        notes.append(_on_vocabulary(own, run, keep_rare_words))
    if in_pipeline:
        from textjury.export.pipeline import pipeline_files

        try:
            files, checked = pipeline_files(run)
        except InexpressibleError as error:
            notes.append(f"This folder opens in textjury, but not in transformers.pipeline: {error}.")
    files |= run_files(run) | {"README.md": model_card(run, bool(checked), keep_rare_words)}
    return files, checked, notes


def _on_vocabulary(own: Run, published: Run, keep_rare_words: bool) -> str:
    if keep_rare_words:
        return "The vocabulary holds words and phrases of single training texts, which can be read back."
    metric = own.results.metric
    before, after = (format_score(each.results.score(own.chosen), metric) for each in (own, published))
    cost = f" This model's {TITLES[metric]} is {after}, against {before} with all of them."
    rule = f"Only words and phrases of {MIN_TEXTS} or more distinct texts are published."
    return rule + cost * bool(own.results.judged_rows)
