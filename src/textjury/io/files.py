"""Paths to bytes: plain and compressed files, folders, and the members of archives."""

import contextlib
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from textjury import limits
from textjury.errors import InputError
from textjury.folders import walk, with_home
from textjury.io import hub
from textjury.wording import listed, megabytes

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": partial(pa.CompressedInputStream, compression="gzip"),
    rb"BZh\d1AY&SY": partial(pa.CompressedInputStream, compression="bz2"),
    # pzstd opens with a frame that is to be skipped.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(pa.CompressedInputStream, compression="zstd"),
    rb"\xfd7zXZ": lzma.LZMAFile,
}
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|bz2|zst|xz)$")
_IGNORED = re.compile(r"\..*|__MACOSX|~\$.*|thumbs\.db|desktop\.ini", re.IGNORECASE)
_DOCS = re.compile(r"(read_?me|licen[cs]e|citation|changelog)(\.\w+)?|_SUCCESS|.*\.(md|pdf|names)", re.I)
DELIMITED, JSON, YAML = {".csv", ".tsv", ".tab", ".psv"}, {".json", ".jsonl", ".ndjson"}, {".yml", ".yaml"}
TABLES = DELIMITED | JSON | {".arff", ".parquet", ".xlsx", ".xls", ".xlsb", ".ods", ".zip"}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_READ_ERRORS: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    RuntimeError,  # from zipfile, for a password or an unknown method
    ValueError,  # from zipfile, for a damaged name or offset
)
with contextlib.suppress(ImportError):  # Python can be built without zstd
    from compression.zstd import ZstdError

    _READ_ERRORS += (ZstdError,)


@dataclass(frozen=True)
class File:
    """Bytes that can be read from the start any number of times."""

    name: str
    opener: Callable[[], Any]
    size: int = 0  # as stored, if that is known
    path: Path | None = None  # where these very bytes lie on disk, for readers that jump about
    decompressor: Callable[[Any], Any] | None = None
    packed: bool = False
    streaming: bool = False  # only a block is held at a time, so it may be of any size
    part: str | None = None  # the sheet, or the list in a JSON object, that the user named

    @property
    def suffix(self) -> str:
        return PurePosixPath(_COMPRESSION_SUFFIX.sub("", self.name.lower())).suffix

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        try:
            with self.opener() as stream, (self.decompressor or contextlib.nullcontext)(stream) as content:
                yield content
        except InputError:
            raise
        except _READ_ERRORS as error:
            remedy = " The file may be damaged or cut short: copy or save it again." if self.packed else ""
            raise InputError(f"Cannot read {self.name}: {_cause(error)}.{remedy}") from None

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def is_workbook(self) -> bool:
        """Any other zip file has become a `Folder` by now."""
        return self.head(4) in (_ZIP, _OLD_OFFICE)

    def blocks(self, size: int) -> Iterator[bytes]:
        with self.open() as stream:
            total = 0
            while block := stream.read(size):
                total += len(block)
                if self.packed:
                    require_unpacked_size(self.name, total, self.size, self.streaming)
                yield block

    def read(self) -> bytes:
        return b"".join(self.blocks(1 << 20))


@dataclass(frozen=True)
class Folder:
    """The files of a folder or an archive, by their path inside it."""

    name: str
    files: dict[tuple[str, ...], File]

    def child(self, name: str) -> File | Folder:
        if (name,) in self.files:
            return unpacked(self.files[name,])
        inside = {path[1:]: file for path, file in self.files.items() if path[0] == name}
        return Folder(f"{self.name}/{name}", inside)

    def contents(self) -> list[str]:
        """The children, less those that only describe the data."""
        return sorted(filterfalse(_DOCS.fullmatch, {path[0] for path in self.files}))

    def data_files(self) -> dict[tuple[str, ...], File]:
        """The files, less those that only describe the data."""
        tabular = any(file.suffix in TABLES for file in self.files.values())
        about = [path for path in self.files if (tabular or not path[1:]) and _DOCS.fullmatch(path[-1])]
        return {path: self.files[path] for path in sorted(self.files.keys() - about)}


def in_memory(name: str, content: bytes) -> File:
    return File(name, partial(io.BytesIO, content), len(content))


def locate(source: str | Path) -> File | Folder:
    """What a path leads to. It may go on to an archive's member or a sheet, as in `all.zip/train.csv`."""
    if str(source).startswith(hub.SCHEME):
        name, splits = hub.open_splits(str(source))
        return unwrapped(Folder(name, {(split,): File(f"{name}/{split}", splits[split]) for split in splits}))
    path = with_home(source)
    try:
        outer = next(filter(Path.exists, (path, *path.parents)), None)  # on Windows, a drive may be missing
        if outer is None or (outer != path and outer.is_dir()):
            raise InputError(f"There is no file or folder {source}. Check the path.")
        found = _on_disk(outer)
    except OSError as error:
        raise InputError(f"Cannot read {source}: {_cause(error)}.") from None
    for name in path.relative_to(outer).parts:
        if isinstance(found, File) and (found.is_workbook() or found.suffix == ".json"):
            return replace(found, part=name)
        names = sorted({inner[0] for inner in found.files}) if isinstance(found, Folder) else []
        if isinstance(found, File) or name not in names:
            raise InputError(f"{found.name} has no {name!r}. It holds: {listed(names) or 'no files'}.")
        found = found.child(name)
    return unwrapped(found)


def tables_in(path: Path) -> list[Path]:
    """The files below a folder that holds tables, by their path inside it. Otherwise none."""
    found = _on_disk(path) if os.path.isdir(path) else None  # noqa: PTH112 (never raises)
    if not isinstance(found, Folder) or not any(file.suffix in TABLES for file in found.files.values()):
        return []
    return [Path(*parts) for parts in found.data_files()]


def plain_name(name: str) -> str:
    """Without the suffixes of a format and of compression."""
    return PurePosixPath(_COMPRESSION_SUFFIX.sub("", name)).stem


def unwrapped(found: File | Folder) -> File | Folder:
    """Go into a folder for as long as it holds just one thing."""
    while isinstance(found, Folder) and len(found.contents()) == 1:
        found = found.child(found.contents()[0])
    return found


def require_unpacked_size(name: str, size: int, packed_size: int = 0, streaming: bool = False) -> None:
    if size > limits.UNPACKED_BYTES and not streaming:
        limit = megabytes(limits.UNPACKED_BYTES)
    elif packed_size and size > max(limits.ANY_RATIO_BYTES, limits.UNPACKED_RATIO * packed_size):
        limit = f"{limits.UNPACKED_RATIO} times its size"
    else:
        return
    raise InputError(
        f"{name} unpacks to more than the limit of {limit}. "
        "Use a part of it, or unpack it yourself if it really is that large."
    )


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def _on_disk(path: Path) -> File | Folder:
    def file(path: Path) -> File:
        return File(str(path), partial(path.open, "rb"), path=path)

    if not path.is_dir():  # a pipe can be read only once
        return unpacked(file(path) if path.is_file() else in_memory(str(path), path.read_bytes()))
    files: dict[tuple[str, ...], File] = {}
    for folder, subfolders, names in walk(path):
        subfolders[:] = [name for name in subfolders if not _IGNORED.fullmatch(name)]
        inside = Path(folder).relative_to(path).parts
        files |= {(*inside, name): file(Path(folder, name)) for name in names}
    return _folder(str(path), files)


def _folder(name: str, files: dict[tuple[str, ...], File]) -> Folder:
    kept = [path for path in files if path and not any(map(_IGNORED.fullmatch, path))]
    return Folder(name, {path: files[path] for path in sorted(kept)})


def unpacked(file: File) -> File | Folder:
    """Unpack by what the first bytes say, since names often do not."""
    head, file = file.head(512), replace(file, size=file.path.stat().st_size if file.path else file.size)
    for magic, decompressor in _DECOMPRESSORS.items():
        if re.match(magic, head):
            file = replace(file, path=None, decompressor=decompressor, packed=True)
            head = file.head(512)
            break
    if not head.startswith(_ZIP) and head[257:263] not in (b"ustar\0", b"ustar "):
        return file
    try:
        return _zip(file) if head.startswith(_ZIP) else _tar(file)
    except InputError:
        raise
    except _READ_ERRORS:
        raise InputError(f"{file.name} is damaged or cut short. Copy or save it again.") from None


def _zip(file: File) -> File | Folder:
    archive = zipfile.ZipFile(file.path or io.BytesIO(file.read()))
    members = [member for member in archive.infolist() if not member.is_dir()]
    require_unpacked_size(file.name, sum(member.file_size for member in members), file.size)
    if _WORKBOOK_PARTS.intersection(archive.namelist()):
        return file
    files = {
        PurePosixPath(member.filename.replace("\\", "/")).parts: File(
            f"{file.name}/{member.filename}", partial(archive.open, member), member.compress_size, packed=True
        )
        for member in members
    }
    return _folder(file.name, files)


def _tar(file: File) -> Folder:
    files, total = {}, 0
    with file.open() as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            require_unpacked_size(file.name, total := total + member.size, file.size)
            if member.isfile() and (content := archive.extractfile(member)):
                name = f"{file.name}/{member.name}"
                files[PurePosixPath(member.name).parts] = in_memory(name, content.read())
    return _folder(file.name, files)
