"""Finished models kept on disk while a trial runs, so that it can be resumed after a kill."""

import contextlib
import hashlib
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors

from textjury.arrays import string_buffers
from textjury.errors import InputError
from textjury.experiment.plan import Plan
from textjury.folders import can_be_made, replacing, with_home, write_durably
from textjury.models.base import Fit, Task
from textjury.serialisation import Saved, from_bytes, to_bytes
from textjury.version import __version__

# Arrays that an entry's file holds beside the model's.
_FINGERPRINT, _ENCODINGS = "checkpoint.fingerprint", "checkpoint.encodings."
_LOGITS = {field.name: f"checkpoint.{field.name}" for field in fields(Fit) if field.name.endswith("_logits")}


@dataclass(frozen=True)
class Entry:
    fit: Fit
    settings: dict[str, Any]
    seconds: float
    searches: int = 0


class Checkpoint:
    """A folder with a file for each finished model, which names the data and options that it came from.

    Without a folder it keeps nothing. The lock on the run's folder covers this one too.
    """

    def __init__(self, folder: Path | None = None, resume: bool = False) -> None:
        self.folder, self.resume, self.fingerprint = folder, resume, b""

    @classmethod
    def beside(cls, run: Path, resume: bool) -> Checkpoint:
        run = with_home(run).resolve()
        folder = run.parent / f"{run.name}.unfinished"
        return cls(folder if can_be_made(folder) else None, resume)  # RUN may be a volume of its own

    def has_work(self) -> bool:
        """Whether any model is kept. A folder of this name that holds anything else is refused."""
        if self.folder is None or not self.folder.exists():
            return False
        ours = self._files()
        if not self.folder.is_dir() or set(self.folder.glob("[!.]*")) - ours.keys():
            raise InputError(
                f"{self.folder} is in the way: training keeps its progress there. Move it elsewhere."
            )
        return bool(ours)

    def open(self, task: Task, plan: Plan) -> None:
        if self.folder is None:
            return
        self.fingerprint = _fingerprint(task, plan)
        if not self.resume:
            self.discard()
        elif set(self._files().values()) - {self.fingerprint}:
            raise InputError(
                f"{self.folder} was made from other data, options or another version, so it cannot be "
                "resumed. Repeat the earlier command exactly, or start again with --overwrite."
            )

    def save(self, name: str, seed: int, entry: Entry) -> None:
        if self.folder is None:
            return
        fit = entry.fit
        meta = {
            "model": fit.saved.meta,
            "fit": [fit.parameters, fit.record],
            "entry": [entry.settings, entry.seconds, entry.searches],
        }
        arrays = fit.saved.arrays | {_FINGERPRINT: np.frombuffer(self.fingerprint, np.uint8)}
        arrays |= {f"{_ENCODINGS}{place}": each for place, each in enumerate(fit.encodings)}
        arrays |= {key: each for field, key in _LOGITS.items() if (each := getattr(fit, field)) is not None}
        with replacing(self.folder / f"{name}-{seed}.safetensors") as partial_file:
            write_durably(partial_file, to_bytes(Saved(meta, arrays)))

    def load(self, name: str, seed: int) -> Entry | None:
        if self.folder is None:
            return None
        if _fingerprint_in(path := self.folder / f"{name}-{seed}.safetensors") != self.fingerprint:
            return None
        whole = from_bytes(path.read_bytes())
        arrays, (parameters, record) = whole.arrays, whole.meta["fit"]
        del arrays[_FINGERPRINT]
        logits: dict[str, Any] = {field: arrays.pop(key, None) for field, key in _LOGITS.items()}
        encodings = tuple(arrays.pop(key) for key in sorted(arrays) if key.startswith(_ENCODINGS))
        saved = Saved(whole.meta["model"], arrays)
        fit = Fit(saved, parameters=parameters, record=record, encodings=encodings, **logits)
        return Entry(fit, *whole.meta["entry"])

    def discard(self) -> None:
        """Delete the kept models, and the folder unless someone put a file in it."""
        if self.folder is not None:
            with contextlib.suppress(OSError):
                for path in (*self._files(), *self.folder.glob(f".{'[0-9a-f]' * 12}.partial")):
                    path.unlink()
                self.folder.rmdir()

    def _files(self) -> dict[Path, bytes]:
        """The files that a checkpoint wrote, each with its fingerprint."""
        assert self.folder is not None
        found = {path: _fingerprint_in(path) for path in self.folder.glob("*.safetensors")}
        ours = {path: fingerprint for path, fingerprint in found.items() if fingerprint is not None}
        stamp = self.folder / "fingerprint"  # up to 0.2.0, one for the whole folder
        if b"" in ours.values() and stamp.is_file() and re.fullmatch(b"[0-9a-f]{64}", stamp.read_bytes()):
            return {stamp: b""} | ours
        return ours


def _fingerprint_in(path: Path) -> bytes | None:
    """None unless the file is a checkpoint's entry. Empty for one of an earlier release."""
    with contextlib.suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
        if _LOGITS["valid_logits"] in (names := file.keys()):
            return file.get_tensor(_FINGERPRINT).tobytes() if _FINGERPRINT in names else b""
    return None


def _fingerprint(task: Task, plan: Plan) -> bytes:
    options = msgspec.structs.asdict(plan.recorded) | {
        "version": __version__,
        "classes": task.labels.classes.tolist(),
        "descriptions": task.labels.descriptions,
    }
    del options["max_size"]  # what is kept here has not been shrunk
    digest = hashlib.sha256(msgspec.json.encode(options, enc_hook=str))
    arrays = []
    for corpus in filter(None, (task.corpus, task.pool)):
        offsets, content = string_buffers(corpus.texts)
        arrays += [np.diff(offsets), content[offsets[0] : offsets[-1]]]
    arrays += [task.labels.targets, task.valid_rows, np.empty(0) if task.weights is None else task.weights]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()
