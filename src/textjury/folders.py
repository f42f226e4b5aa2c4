"""Paths, and single files that are written whole or not at all."""

import contextlib
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import platformdirs

from textjury.errors import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("TEXTJURY_CACHE") or platformdirs.user_cache_dir("textjury"))


def with_home(path: str | Path) -> Path:
    """With a leading ~ expanded, which a shell leaves alone in quotes and in --out=~/run."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on "~$book.xlsx")


def walk(top: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """`os.walk` through links too, except those that form a cycle."""
    for folder, subfolders, names in os.walk(top, followlinks=True):
        here = Path(folder).absolute()
        for link in [here / name for name in subfolders if (here / name).is_symlink()]:
            if link.resolve() in map(Path.resolve, link.parents):
                subfolders.remove(link.name)
        yield folder, subfolders, names


def can_be_made(path: Path) -> bool:
    parent = next(filter(Path.exists, path.resolve().parents), None)  # on Windows, a drive may be missing
    return parent is not None and parent.is_dir() and os.access(parent, os.W_OK)


def unused_name(path: Path, tag: str) -> Path:
    """The first free one of NAME.TAG.SUFFIX, NAME.TAG-2.SUFFIX and so on."""
    attempt = 1
    while os.path.lexists(free := path.with_stem(f"{path.stem}.{tag}{f'-{attempt}' * (attempt > 1)}")):
        attempt += 1
    return free


def check_output_files(
    outputs: Iterable[Path],
    inputs: Iterable[str | Path],
    overwrite: bool,
    is_earlier_output: Callable[[Path], bool] = lambda path: False,
) -> None:
    """Refuse, before any work, to replace an input, or without `overwrite` a file that is not our own."""
    if not (existing := [path for path in outputs if path.is_file()]):
        return
    inputs = list(inputs)
    inside = (
        Path(folder, name)
        for source in inputs
        for folder, _, names in walk(with_home(source))
        for name in names
    )
    refuse_inputs(existing, [*inputs, *inside])
    for path in () if overwrite else existing:
        if path.stat().st_size and not is_earlier_output(path):
            raise InputError(
                f"{path} exists, and is not plainly an earlier output of this command. "
                "Choose another name, or pass --overwrite."
            )


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[str | Path | None]) -> None:
    """Raise if an output is an input under any name: a link, other case, or the archive that holds it."""
    read = {
        next(filter(None, map(_identity, (path, *path.parents))), None)
        for path in map(with_home, filter(None, inputs))
    }
    for output in outputs:
        if (identity := _identity(output)) and identity in read:
            raise InputError(f"Writing {output} would replace an input. Choose another output.")


def _identity(path: Path) -> object:
    """The same for every name of one file, with - for standard input. None if there is no such file."""
    try:
        status = os.fstat(sys.stdin.fileno()) if path == Path("-") else path.stat()
    except OSError, ValueError, AttributeError:
        return None
    # Some network drives number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())


def move(source: Path, target: Path) -> None:
    """Rename atomically. Windows refuses while a reader or a virus scanner has the file open, so retry."""
    for pause in (0.01, 0.04, 0.15, 0.5, 1.0):
        with contextlib.suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def cannot_write(path: Path, error: OSError) -> InputError:
    remedy = (
        "Close any program that has it open, or choose" if isinstance(error, PermissionError) else "Choose"
    )
    cause = str(error.strerror or error).rstrip(".")
    return InputError(f"Cannot write {path}: {cause}. {remedy} another place.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new file beside `path`, which takes its place only if the block ends well."""
    target = path.resolve()  # a link stays a link
    partial_file = target.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(
                f"Cannot write {path}: it is read-only. Make it writable, or choose another name."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        partial_file.touch()
        if target.exists():
            shutil.copymode(target, partial_file)
        yield partial_file
        move(partial_file, target)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            partial_file.unlink()
