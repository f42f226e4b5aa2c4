"""Recognising the folders that textjury wrote, and its files in them, by the contents of a marker file."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

Checksum = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]
# File name -> SHA-256 as written; "" if that was not recorded; None for a file that nobody edits.
type Owned = dict[str, str | None]

_EDITABLE = (".csv", ".md", ".py")


@dataclass(frozen=True)
class FolderKind:
    noun: str
    marker: str
    parse: Callable[[Path], Owned]  # raises if the marker at this path is another program's

    def owned(self, folder: Path) -> Owned:
        """The files in `folder` that textjury wrote. Empty unless the folder is of this kind."""
        try:
            found = self.parse(folder / self.marker) | {self.marker: None}
        except OSError, ValueError, RecursionError, msgspec.MsgspecError:
            return {}
        return {name: found[name] for name in found if Path(name).name == name and (folder / name).is_file()}


def edit_checksums(files: Mapping[str, bytes]) -> dict[str, str]:
    """SHA-256 of the files that people edit. A marker records them, so that no edit is overwritten."""
    return {name: hashlib.sha256(files[name]).hexdigest() for name in files if name.endswith(_EDITABLE)}


class _Run(msgspec.Struct):
    format: int
    classes: list[Any]
    candidates: dict[str, Any]
    checksums: dict[str, Checksum]
    attachments: list[str] = []
    editable: dict[str, Checksum] = {}


class _LanguageModel(msgspec.Struct):
    format: int
    checksum: Checksum


class _OnnxSettings(msgspec.Struct):
    labels: list[Any]
    characters_at_once: Any


class ExportListing(msgspec.Struct):
    """The contents of export.json."""

    files: list[str]
    editable: dict[str, Checksum]


def _listed(names: list[str], editable: dict[str, str]) -> Owned:
    return {name: editable.get(name, "") if name.endswith(_EDITABLE) else None for name in names}


def _run(marker: Path) -> Owned:
    run = msgspec.json.decode(marker.read_bytes(), type=_Run)
    models = [f"{name}.safetensors" for name in run.checksums]
    return _listed(["results.json", *models, *run.attachments], run.editable)


def _language_model(marker: Path) -> Owned:
    msgspec.json.decode(marker.read_bytes(), type=_LanguageModel)
    marker.with_name("lm.safetensors").stat()
    return _listed(["results.json", "lm.safetensors"], {})


def _export(marker: Path) -> Owned:
    listing = msgspec.json.decode(marker.read_bytes(), type=ExportListing | list[str])
    if isinstance(listing, list):  # up to 0.2.0
        listing = ExportListing(listing, {})
    if {"model.onnx", "classifier.json", "predict.py"} <= set(listing.files):
        msgspec.json.decode(marker.with_name("classifier.json").read_bytes(), type=_OnnxSettings)
    elif not ({RUN.marker, "README.md"} <= set(listing.files) and RUN.owned(marker.parent)):
        raise ValueError("neither format of export")
    return _listed(listing.files, listing.editable)


RUN = FolderKind("run", "run.json", _run)
LANGUAGE_MODEL = FolderKind("language model", "lm.json", _language_model)
EXPORT = FolderKind("export", "export.json", _export)
KINDS = (RUN, LANGUAGE_MODEL, EXPORT)
