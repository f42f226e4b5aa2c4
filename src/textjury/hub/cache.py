"""Resolving a name to a folder or to a commit, through the hub's cache where that is enough."""

import contextlib
import functools
from pathlib import Path
from urllib.parse import quote

import msgspec

from textjury.errors import HubUnreachableError, InputError
from textjury.folders import replacing, with_home
from textjury.hub.files import LONG_TIMEOUT, SHORT_TIMEOUT, Snapshot
from textjury.hub.names import COMMIT, PINNED, parse_repository


class _Listing(msgspec.Struct):
    commit: str
    sizes: dict[str, int]


def locate(source: str | Path, timeout: float = LONG_TIMEOUT) -> Snapshot:
    """A folder, or `[hf://]NAME[@REVISION]` on the hub. What may be a mistyped path is never looked up."""
    if repository := parse_repository(source):
        return snapshot(*repository, timeout)
    if not with_home(source).exists():
        raise InputError(
            f"There is no folder {source}. Check the path, or for a model on the Hugging Face hub give "
            "the string hf://OWNER/NAME."
        )
    return Snapshot(str(source), with_home(source))


def is_fetched(name: str) -> bool:
    """Whether the name is of a model that came from the hub, as opposed to someone's own folder."""
    repository = parse_repository(name)
    return repository is not None and _cache_of(repository[0]).is_dir()


def snapshot(name: str, revision: str | None, timeout: float = LONG_TIMEOUT) -> Snapshot:
    """A hub repository at the commit of `revision`, which is resolved once in a process."""
    cache = _cache_of(name)
    try:
        listing = _listing(cache, name, revision or PINNED.get(name, "main"), timeout)
    except HubUnreachableError:
        if not (earlier := _fetched_earlier(cache, name, revision)):
            raise
        return earlier
    return Snapshot(name, cache / "snapshots" / listing.commit, listing.commit, listing.sizes, timeout)


def dataset_commit(name: str, revision: str | None) -> str | None:
    """The commit of a data set's revision. None, if no revision is named, leaves it to the offline cache."""
    from textjury.hub import client

    try:
        return client.resolve(name, revision or "main", LONG_TIMEOUT, "dataset")
    except HubUnreachableError as error:
        if revision:  # offline, `datasets` would serve whichever commit it saw last
            raise InputError(str(error)) from error
        return None


def _cache_of(name: str) -> Path:
    from huggingface_hub import constants

    return with_home(constants.HF_HUB_CACHE).absolute() / "--".join(["models", *name.split("/")])


def _listing_file(cache: Path, revision: str) -> Path:
    return cache / "textjury" / f"{quote(revision, safe='')}.json"


def _stored_listing(cache: Path, revision: str) -> _Listing | None:
    with contextlib.suppress(OSError, msgspec.MsgspecError):
        return msgspec.json.decode(_listing_file(cache, revision).read_bytes(), type=_Listing)
    return None


@functools.cache
def _listing(cache: Path, name: str, revision: str, timeout: float) -> _Listing:
    """Listings are stored beside the files. A commit's never changes, so it needs no second request."""
    if COMMIT.fullmatch(revision) and (listing := _stored_listing(cache, revision)):
        return listing
    from textjury.hub import client

    if COMMIT.fullmatch(revision):
        listing = _Listing(revision, client.list_files(name, revision, timeout))
    else:
        listing = _listing(cache, name, client.resolve(name, revision, timeout), timeout)
    # The cache may be read-only.
    with contextlib.suppress(InputError), replacing(_listing_file(cache, revision)) as partial:
        partial.write_bytes(msgspec.json.encode(listing))
    return listing


def _fetched_earlier(cache: Path, name: str, revision: str | None) -> Snapshot | None:
    """What the cache holds of a revision, whether textjury or another program put it there."""
    if listing := _stored_listing(cache, revision or "main"):
        return Snapshot(
            name, cache / "snapshots" / listing.commit, listing.commit, listing.sizes, SHORT_TIMEOUT
        )
    commits = [revision or PINNED.get(name, "")]
    with contextlib.suppress(OSError):
        commits.append((cache / "refs" / (revision or "main")).read_text("ascii"))
    for commit in filter(COMMIT.fullmatch, commits):
        if any((cache / "snapshots" / commit).glob("*.safetensors")):
            return Snapshot(name, cache / "snapshots" / commit, commit)
    return None
