"""The run folder: JSON and safetensors, checked by SHA-256, and written whole or not at all."""

import contextlib
import hashlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import safetensors

from textjury.data.dataset import ReadOptions
from textjury.errors import InputError
from textjury.folders import with_home
from textjury.kernels.precompile import schedule_tasks
from textjury.markers import RUN, edit_checksums
from textjury.metrics.calibration import Calibration
from textjury.metrics.familiarity import Familiarity
from textjury.metrics.thresholds import Decision
from textjury.models import REGISTRY, family
from textjury.output_folder import read_consistently
from textjury.run.repository import fetch, repository_at
from textjury.run.results import Results
from textjury.run.run import Candidate, Run
from textjury.run.sketch import SKETCH, Sketch
from textjury.serialisation import Saved, from_bytes, to_bytes, to_json

FORMAT = 3  # 2 added packed models, and 3 integer encoders and the record of the training rows
MANIFEST, RESULTS = RUN.marker, "results.json"


class StoredCandidate(msgspec.Struct, omit_defaults=True):
    parts: tuple[str, ...]
    weights: list[float]
    biases: list[float]
    thresholds: list[float]
    at_least_one: bool
    abstain_below: float
    familiarity: Familiarity | None = None

    @classmethod
    def of(cls, each: Candidate) -> Self:
        calibration, decision = each.calibration, each.decision
        return cls(
            each.parts,
            calibration.weights.tolist(),
            calibration.biases.tolist(),
            decision.thresholds.tolist(),
            decision.at_least_one,
            decision.abstain_below,
            decision.familiarity,
        )

    def restored(self, multilabel: bool) -> Candidate:
        decision = Decision(
            np.array(self.thresholds), multilabel, self.at_least_one, self.abstain_below, self.familiarity
        )
        return Candidate(self.parts, Calibration(np.array(self.weights), np.array(self.biases)), decision)


class _Manifest(msgspec.Struct):
    format: int
    classes: list[str | bool | int | float]
    class_type: str  # a NumPy type
    multilabel: bool
    columns: ReadOptions
    default: str
    candidates: dict[str, StoredCandidate]
    checksums: dict[str, str]  # model -> SHA-256 of its file
    attachments: list[str]  # such as the report
    as_matrix: bool
    editable: dict[str, str] = {}  # attachment -> SHA-256, to notice the user's edits
    joins_any_columns: bool = True
    sketch: str | None = None  # the SHA-256 of that attachment, on which predictions can depend


def plain_classes(run: Run) -> list[str | bool | int | float]:
    classes = [name.item() if isinstance(name, np.generic) else name for name in run.classes.tolist()]
    if not all(isinstance(name, str | int | float) for name in classes) or run.classes.dtype.kind in "mM":
        raise InputError(
            "Only labels that are strings, numbers or booleans can be saved. Convert them, and fit again."
        )
    return classes


def run_files(run: Run) -> dict[str, bytes]:
    models = {name: to_bytes(saved) for name, saved in run.saved.items()}
    candidates = {name: StoredCandidate.of(each) for name, each in run.candidates.items()}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in models.items()}
    attachments = run.attachments | ({SKETCH: to_bytes(run.sketch.to_saved())} if run.sketch else {})
    manifest = _Manifest(
        FORMAT,
        plain_classes(run),
        run.classes.dtype.str,
        run.multilabel,
        run.columns,
        run.chosen,
        candidates,
        checksums,
        list(attachments),
        run.as_matrix,
        edit_checksums(run.attachments),
        run.joins_any_columns,
        hashlib.sha256(attachments[SKETCH]).hexdigest() if run.sketch else None,
    )
    files = {f"{name}.safetensors": content for name, content in models.items()}
    return files | attachments | {MANIFEST: to_json(manifest), RESULTS: to_json(run.results)}


def was_interrupted(path: Path) -> bool:
    """Whether the run in this folder holds only the models that finished before Ctrl-C."""
    with contextlib.suppress(InputError), reading(path):
        return Results.from_json((path / RESULTS).read_bytes()).interrupted
    return False


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged folder makes go wrong into one clear error."""
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        RuntimeError,
        msgspec.MsgspecError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy, or train again.") from error


def read_versioned(path: Path, marker: str, kind: str, newest: int) -> bytes:
    if not (path / marker).is_file():
        raise InputError(
            f"{path} is not a textjury {kind}: it has no {marker}. Give the folder that training wrote."
        )
    content = (path / marker).read_bytes()
    if (found := msgspec.json.decode(content)["format"]) > newest:
        raise InputError(
            f"{path} was saved by a newer textjury, in format {found}; "
            f"this one reads up to format {newest}. Upgrade textjury."
        )
    return content


def read_checked(path: Path, checksum: str) -> Saved:
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != checksum:
        raise ValueError(f"{path.name} does not match its checksum")
    return from_bytes(content)


def _read_manifest(path: Path) -> _Manifest:
    with reading(path):
        manifest = msgspec.json.decode(read_versioned(path, MANIFEST, "run", FORMAT), type=_Manifest)
        if unknown := [name for name in manifest.checksums if name not in REGISTRY]:
            raise InputError(
                f"{path} holds a model, {unknown[0]!r}, that this textjury lacks. Upgrade textjury."
            )
        if any(Path(name).name != name for name in manifest.attachments):
            raise ValueError("an attachment lies outside the folder")
        return manifest


def chosen_only(run: Run) -> Run:
    """The chosen candidate and its parts, without the others and without attachments."""
    parts = run.candidate.parts
    candidates = {name: each for name, each in run.candidates.items() if set(each.parts) <= set(parts)}
    saved = {name: run.saved[name] for name in parts}
    sketch = run.sketch if run.candidate.decision.familiarity else None
    return replace(run, saved=saved, candidates=candidates, attachments={}, sketch=sketch)


def load_run(
    path: str | Path,
    model: str | None = None,
    whole: bool = False,
    also: Collection[str] = (),
    predicts: bool = True,
) -> Run:
    """Read what the chosen candidate needs or, with `whole`, all that saving the run again needs.

    `also` names attachments to read. From the hub, only the chosen candidate is ever fetched.
    Unless the caller `predicts`, no model is built.
    """
    repository = repository_at(path)
    if repository is None:
        return read_consistently(
            with_home(path), RUN, lambda: _read_run(with_home(path), model, whole, also, predicts)
        )
    folder = fetch(repository, [MANIFEST])
    manifest = _read_manifest(folder)
    wanted = manifest.candidates.get(model or manifest.default)
    models = [name for name in manifest.checksums if wanted and name in wanted.parts]
    needed = [RESULTS, SKETCH] if wanted and wanted.familiarity else [RESULTS]
    fetch(repository, [*needed, *(f"{name}.safetensors" for name in models)])
    return chosen_only(_read_run(folder, model, whole=False))


def _read_run(
    path: Path, model: str | None, whole: bool, also: Collection[str] = (), predicts: bool = True
) -> Run:
    manifest = _read_manifest(path)
    with reading(path):
        candidates = {name: each.restored(manifest.multilabel) for name, each in manifest.candidates.items()}
        classes = np.array(manifest.classes, manifest.class_type)
        results = Results.from_json((path / RESULTS).read_bytes())
        deciding = manifest.classes, manifest.checksums, manifest.candidates, model or manifest.default
        run = Run(
            classes,
            manifest.multilabel,
            manifest.columns,
            {},
            candidates,
            manifest.default,
            results,
            manifest.as_matrix,
            joins_any_columns=manifest.joins_any_columns,
            identity=hashlib.sha256(to_json(deciding)).hexdigest()[:12],
        ).choose(model)
        for name in manifest.checksums if whole else run.candidate.parts:
            run.saved[name] = read_checked(path / f"{name}.safetensors", manifest.checksums[name])
        wanted = [name for name in manifest.attachments if whole or name in also]
        wanted = [name for name in wanted if (path / name).is_file() and not (path / name).is_symlink()]
        run.attachments = {name: (path / name).read_bytes() for name in wanted if name != SKETCH}
        if run.candidate.decision.familiarity or SKETCH in wanted:  # people delete reports and the like
            run.sketch = Sketch.restore(read_checked(path / SKETCH, manifest.sketch or ""))
        # Parts that do not fit together should fail here, not later.
        for each in manifest.candidates.values():
            expected = len(classes), run.target.outputs, len(each.parts)
            if (len(each.thresholds), len(each.biases), len(each.weights)) != expected:
                raise ValueError("its classes do not match its calibration")
        if predicts:
            for name in run.candidate.parts:
                schedule_tasks(family(name).predict_precompile_tasks)
            if run.predict([""])[0].shape[1] != len(classes):
                raise ValueError("its classes do not match its model")
    return run
