"""A model's files, in a local folder or downloaded on demand."""

import contextlib
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from textjury.errors import InputError

# Seconds of silence after which the hub counts as unreachable: where training can go on without it, and not.
SHORT_TIMEOUT, LONG_TIMEOUT = 4.0, 30.0

type Progress = Callable[[float, str], None]  # the share done, and of what

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARIES = re.compile(r"vocab\.(txt|json)|merges\.txt|bpe\.codes|[^/]*\.model")
_LARGE = 2**20  # bytes. Smaller downloads are not announced


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A model's files. Those of a hub repository appear in `folder` as they are fetched."""

    name: str  # the folder as it was given, or the repository without a revision
    folder: Path
    commit: str | None = None  # None for a local folder
    sizes: dict[str, int] | None = None  # every file in the repository; None if all are in `folder` already
    timeout: float = LONG_TIMEOUT

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file() if self.sizes is None else file in self.sizes

    def fetch(self, files: Iterable[str], progress: Progress | None = None) -> None:
        """Download those of the files that the repository has and the cache lacks."""
        sizes = self.sizes or {}
        missing = [file for file in files if file in sizes and not (self.folder / file).is_file()]
        if not missing or self.commit is None:
            return
        from textjury.hub import client

        total, done = sum(sizes[file] for file in missing), 0
        with _download_bar(self.name, total, progress) as show:
            for file in missing:
                client.download(self.name, self.commit, file, self.timeout, lambda n: show(done + n))  # noqa: B023
                done += sizes[file]

    def json(self, file: str, kind: Any = dict[str, Any]) -> Any:
        """A JSON file of the given type. If the model has no such file, an empty object of that type."""
        self.fetch([file])
        try:
            content = (self.folder / file).read_bytes() if self.has(file) else b"{}"
            return msgspec.json.decode(content, type=kind)
        except (OSError, msgspec.MsgspecError) as error:
            raise self.damaged(f"{file}: {error}") from error

    def config(self) -> dict[str, Any]:
        if not self.has("config.json"):
            raise InputError(f"{self.name} is not a model's folder: it has no config.json. Check the path.")
        return self.json("config.json")

    def weight_files(self) -> list[str]:
        """The safetensors file, or its shards."""
        shards = self.json(_INDEX, _Index).weight_map.values() if not self.has(_WEIGHTS) else [_WEIGHTS]
        if not shards or not all(file.endswith(".safetensors") for file in shards):
            raise InputError(
                f"{self.name} has no weights in safetensors, and other formats can run code when they are "
                "opened. Convert it, or choose another model."
            )
        if absent := [file for file in shards if Path(file).name != file or not self.has(file)]:
            raise self.damaged(f"it lacks {absent[0]}")
        return sorted(set(shards))

    def fetch_model(self, progress: Progress | None = None, more: Iterable[str] = ()) -> None:
        """Download the tokenizer, the files in `more` and the weights."""
        vocabularies = filter(_VOCABULARIES.fullmatch, self.sizes or ())
        tokenizer = ["tokenizer.json"] if self.has("tokenizer.json") else vocabularies
        self.fetch([*_TOKENIZER_SETTINGS, *tokenizer, *more, *self.weight_files()], progress)

    def damaged(self, cause: object) -> InputError:
        said = " ".join(str(cause).split())[:300]
        return InputError(
            f"{self.name} could not be loaded ({said}). Copy it again, or choose another model."
        )


class _Index(msgspec.Struct):
    weight_map: dict[str, str] = {}


@contextlib.contextmanager
def _download_bar(name: str, total: int, progress: Progress | None) -> Iterator[Callable[[int], None]]:
    """Announce a large download, and yield the function that is told how many bytes have arrived."""
    if total < _LARGE:
        yield lambda done: None
        return
    from rich import progress as bars
    from rich.console import Console

    logging.getLogger("textjury").warning(
        "Fetching %s (%.0f MB) from the Hugging Face hub, once. None of your data is sent.", name, total / 1e6
    )
    # Where standard error is rich's proxy, the caller is drawing `progress` already.
    hidden = not (sys.stderr and sys.stderr.isatty()) or hasattr(sys.stderr, "rich_proxied_file")
    columns = bars.BarColumn(), bars.DownloadColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, disable=hidden) as bar:
        task = bar.add_task(name, total=total)

        def show(done: int) -> None:
            bar.update(task, completed=done)
            if progress:
                progress(done / total, f"fetching {name}")

        yield show
