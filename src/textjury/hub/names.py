"""The names of repositories on the hub, and telling them from paths."""

import os
import re
from pathlib import Path

SCHEME = "hf://"
REVISION = r"(?:@(\w[\w./-]*?))?"
# The commits at which the built-in encoders are fetched, unless a revision is given.
PINNED = {
    "intfloat/e5-small-v2": "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/all-MiniLM-L12-v2": "a50ef00143b4d5391434df20ae11632588ac25be",
    "sentence-transformers/all-mpnet-base-v2": "e8c3b32edf5434bc2275fc9bab85f82640a19130",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
}
COMMIT = re.compile("[0-9a-f]{40}")

_NAME = re.compile(rf"(?:{SCHEME})?((?:\w[\w.-]*/)?\w[\w.-]*){REVISION}/?")
# Paths that start like this are mistyped folders, whoever has taken the name on the hub.
_USUAL_FOLDERS = re.compile(
    "(artifact|build|checkpoint|data|dist|example|experiment|export|model|out|output|result|run|saved|src"
    "|temp|test|tmp)s?/",
    re.IGNORECASE,
)


def parse_repository(source: str | Path) -> tuple[str, str | None] | None:
    """The name and any revision, or None for what may be a path."""
    if not isinstance(source, str) or not (match := _NAME.fullmatch(source)):
        return None
    name, revision = match.groups()
    # A built-in encoder is no stranger's, so only a folder of its very name takes its place.
    first = source if name in PINNED else source.partition("/")[0]
    local = not source.startswith(SCHEME) and (os.path.lexists(first) or _USUAL_FOLDERS.match(source))
    return None if local else (name, revision)
