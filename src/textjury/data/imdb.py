"""The IMDB reviews of Maas et al. (2011), downloaded once."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

from textjury.data.dataset import Dataset, ReadOptions
from textjury.data.read import read_dataset, read_splits
from textjury.data.rows import as_batch
from textjury.errors import InputError
from textjury.folders import cache_folder, replacing
from textjury.io.write import write_batches

URL = "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz"
SHA256 = "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe"
_TIMEOUT_SECONDS = 30


def load_imdb() -> tuple[Dataset, Dataset]:
    """The training and the test rows."""
    folder = cache_folder()
    archive = folder / "aclImdb_v1.tar.gz"
    # Going through the archive's 100,000 files takes seconds, so its two tables are kept beside it.
    tables = [folder / f"imdb-{part}.parquet" for part in ("train", "test")]
    if not all(table.exists() for table in tables):
        if not archive.exists() or _sha256(archive) != SHA256:
            _download(URL, SHA256, archive)
        for table, part in zip(tables, read_splits(archive, ReadOptions(encoding="utf-8")), strict=True):
            assert part is not None
            write_batches([as_batch(part)], table)
    description = "the IMDB reviews of Maas et al. (2011)"
    train, test = (replace(read_dataset(table), source="imdb", description=description) for table in tables)
    return train, replace(test, source="imdb (test)")


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _download(url: str, sha256: str, path: Path) -> None:
    from http.client import HTTPException
    from urllib.request import urlopen

    with replacing(path) as partial, partial.open("wb") as stream:
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                shutil.copyfileobj(response, stream)
        except (OSError, HTTPException) as error:
            raise InputError(
                f"Cannot download {url} ({getattr(error, 'reason', error)}). Check the connection, or fetch "
                f"the file elsewhere and save it as {path}. The source `demo` needs no download."
            ) from None
        stream.close()
        if _sha256(partial) != sha256:
            raise InputError(
                f"The download from {url} does not have the published checksum, and was discarded. "
                "It may have been cut short or replaced by a proxy's page. Try again."
            )
