"""A language model by its folder or its name on the hub."""

from pathlib import Path

from textjury import hub, markers
from textjury.errors import HubUnreachableError, InputError
from textjury.folders import with_home
from textjury.lm.folder import WEIGHTS, read_folder
from textjury.lm.model import LanguageModel
from textjury.lm.pretrained import load_pretrained
from textjury.output_folder import read_consistently, revision
from textjury.training import resolve_device


def load(source: str | Path, device: str = "auto") -> LanguageModel:
    """A folder that `save` wrote, a folder in the hub's layout, or a hub model's `NAME[@REVISION]`."""
    path, target = with_home(source), resolve_device(device)
    if markers.RUN.owned(path):
        raise InputError(
            f"{source} holds classifiers, not a language model. Train one with `textjury lm train`."
        )
    if revision(path, markers.LANGUAGE_MODEL) != () or (path / WEIGHTS).exists():
        model = LanguageModel(
            str(source), *read_consistently(path, markers.LANGUAGE_MODEL, lambda: read_folder(path))
        )
    else:
        try:
            model = load_pretrained(hub.locate(source))
        except HubUnreachableError as error:
            raise InputError(str(error)) from error
    model.network.to(target)
    return model
