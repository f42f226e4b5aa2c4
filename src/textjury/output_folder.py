"""The folder of a run, a language model or an export: locked, replaced atomically, and read consistently.

Only textjury's own files are ever moved, so the user's stay in place, open or not. They are swapped inside
the folder, the marker leaving first and arriving last, which lets a reader see that a save overlapped it.
"""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from textjury.errors import InputError
from textjury.folders import (
    can_be_made,
    cannot_write,
    move,
    refuse_inputs,
    unused_name,
    with_home,
    write_durably,
)
from textjury.markers import KINDS, FolderKind, Owned

_LOCK = ".textjury-lock"
_STAGING = ".textjury-saving"  # holds new/, and old/ from when new/ is complete until the swap ends
_MARKERS = {kind.marker for kind in KINDS}
_READ_TIMEOUT = 10.0  # seconds


@dataclass(frozen=True)
class OutputFolder:
    """A folder that this process has locked and may write. `reserve` makes one."""

    path: Path  # as the user gave it
    resolved: Path

    def write(self, files: Mapping[str, bytes]) -> list[str]:
        """Replace textjury's files with `files`, all or none. Returns notes for the user.

        A file in the way that the user wrote or edited is kept under another name.
        """
        folder, exists = self.resolved, self.resolved.exists()
        staging = folder / _STAGING if exists else folder.with_name(f".{folder.name}{_STAGING}")
        try:
            shutil.rmtree(staging, ignore_errors=True)  # left by a kill
            (staging / "new").mkdir(parents=True)
            for name, content in files.items():
                write_durably(staging / "new" / name, content)
            if exists:
                return self._swap(staging, list(files))
            move(staging / "new", folder)
            return []
        except OSError as error:
            raise cannot_write(self.path, error) from error
        finally:
            if not (staging / "old").exists():
                shutil.rmtree(staging, ignore_errors=True)

    def _swap(self, staging: Path, names: list[str]) -> list[str]:
        folder, old, owned = self.resolved, staging / "old", _owned(self.resolved)
        ours = {name for name, checksum in owned.items() if _unedited(folder / name, checksum)}
        kept = {
            name: unused_name(folder / name, "old")
            for name in sorted({*owned, *names} - ours)
            if os.path.lexists(folder / name)
        }
        moves = [
            *((folder / name, aside) for name, aside in kept.items()),
            (staging / "replaced", old),  # from here on, a killed save is completed by the next to come
            *((folder / name, old / name) for name in reversed(_markers_last(ours))),
            *((staging / "new" / name, folder / name) for name in _markers_last(names)),
        ]
        (staging / "replaced").mkdir()
        try:
            for source, target in moves:
                move(source, target)
        except BaseException:  # Ctrl-C too
            for source, target in reversed(moves):
                if os.path.lexists(target) and not os.path.lexists(source):
                    move(target, source)
            raise
        move(old, staging / "replaced")
        return [f"Kept the earlier {name} as {self.path / aside.name}." for name, aside in kept.items()]


@contextlib.contextmanager
def reserve(
    path: str | Path, kind: FolderKind, overwrite: bool, inputs: Iterable[str | Path | None] = ()
) -> Iterator[OutputFolder]:
    """Lock a place for a folder of this kind, or refuse it. Enter this before the work that fills it."""
    path = with_home(path)
    folder = path.resolve()
    if not (os.access(folder, os.W_OK) if folder.exists() else can_be_made(folder)):
        raise InputError(f"{path} cannot be made or written to. Choose another folder.")
    with _locked(folder):
        if kind.owned(folder):
            refuse_inputs((path / name for name in _owned(folder)), inputs)
            if not overwrite:
                raise InputError(
                    f"{path} holds an earlier {kind.noun}. Choose another folder, "
                    "or pass --overwrite (overwrite=True in Python)."
                )
        elif folder.exists() and (
            not folder.is_dir() or {each.name for each in folder.iterdir()} - {_LOCK, _STAGING}
        ):
            raise InputError(
                f"{path} exists and is not a textjury {kind.noun}, so it is left alone. Choose a new folder."
            )
        yield OutputFolder(path, folder)


def revision(folder: Path, kind: FolderKind) -> tuple[int, ...] | None:
    """A value that changes with each save. It is None during one, and empty without a marker."""
    try:
        status = (folder / kind.marker).stat()
    except OSError:
        status = None
    if os.path.isdir(folder / _STAGING / "old"):  # noqa: PTH112 (never raises)
        return None
    return (status.st_ino, status.st_mtime_ns, status.st_ctime_ns) if status else ()


def read_consistently[T](folder: Path, kind: FolderKind, read: Callable[[], T]) -> T:
    """Call `read` until no save overlaps it, so that the result never mixes the files of two."""
    deadline = time.monotonic() + _READ_TIMEOUT
    while True:
        if (before := revision(folder, kind)) is None:
            with contextlib.suppress(InputError), _locked(folder.resolve()):
                pass  # a free lock means that the writer was killed, and taking it finishes the swap
        else:
            try:
                result = read()
                if revision(folder, kind) == before:
                    return result
            except InputError:
                if revision(folder, kind) == before:
                    raise
            deadline = time.monotonic() + _READ_TIMEOUT
        if time.monotonic() > deadline:
            raise InputError(f"{folder} is still being saved. Try again when that has finished.")
        time.sleep(0.02)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """An exclusive lock, which the system frees if the process dies. It leaves no file or folder behind."""
    import filelock

    inside = os.path.ismount(folder) or not can_be_made(folder)
    lock_file = folder / _LOCK if inside else folder.with_name(f".{folder.name}{_LOCK}")
    made = [parent for parent in folder.parents if not parent.exists()]
    lock = filelock.FileLock(lock_file, blocking=False)
    try:
        try:
            lock.acquire()
            _finish_swap(folder)
        except filelock.Timeout:
            raise InputError(
                f"Another textjury command is writing {folder}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise cannot_write(folder, error) from None
        yield
    finally:
        if lock.is_locked:
            with contextlib.suppress(OSError):  # on Windows, the release removes it
                lock_file.unlink()
            lock.release()
            for parent in made:
                with contextlib.suppress(OSError):
                    parent.rmdir()


def _finish_swap(folder: Path) -> None:
    """Complete the save of a process that was killed while it swapped the files."""
    new = folder / _STAGING / "new"
    if new.with_name("old").is_dir() and new.resolve() == new:  # never through a link
        for name in _markers_last(each.name for each in new.iterdir()):
            move(new / name, folder / name)
        move(new.with_name("old"), new.with_name("replaced"))
        shutil.rmtree(new.parent, ignore_errors=True)


def _owned(folder: Path) -> Owned:
    """Of every kind, since an export for the hub is a run too."""
    return {name: checksum for kind in KINDS for name, checksum in kind.owned(folder).items()}


def _unedited(path: Path, checksum: str | None) -> bool:
    return checksum is None or hashlib.sha256(path.read_bytes()).hexdigest() == checksum


def _markers_last(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name in _MARKERS, name))
