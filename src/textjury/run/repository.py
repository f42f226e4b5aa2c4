"""A run that is published on the Hugging Face hub: its address, and fetching its files."""

import re
from collections.abc import Iterable
from pathlib import Path

from textjury import hub
from textjury.errors import HubUnreachableError, InputError

_ADDRESS = re.compile(rf"{hub.SCHEME}([A-Za-z0-9][\w-]*/\w[\w.-]*){hub.REVISION}/?")


def repository_at(address: str | Path) -> hub.Snapshot | None:
    """The repository that the string `hf://OWNER/NAME[@REVISION]` names. Anything else is a folder."""
    if not isinstance(address, str) or not address.startswith("hf:/"):
        return None
    if not (match := _ADDRESS.fullmatch(address)):
        raise InputError(f"{address} is not the address of a model. Write hf://OWNER/NAME[@REVISION].")
    try:
        return hub.snapshot(match[1], match[2])
    except HubUnreachableError as error:
        raise InputError(str(error)) from error


def fetch(repository: hub.Snapshot, files: Iterable[str]) -> Path:
    """Download the files, and return the local folder that holds them."""
    files = list(files)
    if absent := [file for file in files if not repository.has(file)]:
        raise InputError(
            f"{repository.name} on the hub is not a textjury run: it has no {absent[0]}. "
            "Upload the folder that `textjury export --format hub` writes."
        )
    try:
        repository.fetch(files)
    except HubUnreachableError as error:
        raise InputError(str(error)) from error
    return repository.folder
