"""`hf://OWNER/NAME[@REVISION][:SUBSET][/SPLIT]`: a data set on the Hugging Face hub, through `datasets`."""

import functools
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from textjury import hub
from textjury.errors import InputError
from textjury.extras import require
from textjury.wording import listed

SCHEME = "hf:/"  # a Path drops the second slash
_ADDRESS = re.compile(
    r"hf://?(?:datasets/)?(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?(?::([^/]+))?(?:/(\w[\w.]*))?/?"
)


def open_splits(address: str) -> tuple[str, dict[str, Callable[[], io.BytesIO]]]:
    """The set's address and commit, and as Parquet the named split, or else `train` and any `test`."""
    if not (match := _ADDRESS.fullmatch(address)):
        raise InputError(
            f"{address} is not the address of a data set. Write hf://OWNER/NAME, then if needed @REVISION, "
            ":SUBSET and /SPLIT, as in hf://cardiffnlp/tweet_eval:emotion/test."
        )
    repository, revision, subset, split = match.groups()
    datasets = require("datasets", "pretrained")
    local = Path(repository).is_dir()  # which `datasets` reads in preference to the hub
    if local and revision:
        raise InputError(f"The folder {repository} hides {address}. Run the command from another folder.")
    commit = None if local else hub.dataset_commit(repository, revision)
    name = f"hf://{repository}" + (f"@{commit}" if commit else "") + (f":{subset}" if subset else "")
    splits = _load(datasets, name, repository, subset, commit)
    wanted = split or (next(iter(splits)) if len(splits) == 1 else "train")
    if wanted not in splits:
        raise InputError(f"{name} has no split {wanted!r}. Add /SPLIT with one of: {listed(splits, 20)}.")
    chosen = [wanted] if split else [each for each in splits if each in (wanted, "test")]
    return name, {str(each): _opener(splits[each]) for each in chosen}


def _load(datasets: Any, name: str, repository: str, subset: str | None, commit: str | None) -> Any:
    counting, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS, False
    try:  # since version 4, this never runs a set's own code
        return datasets.load_dataset(repository, subset, revision=commit)
    except Exception as error:  # its readers and its HTTP client share no narrower class
        said = " ".join(str(error).split())
        if subsets := re.search(r"(?:available configs|Available): (\[.*?\])", said):
            raise InputError(
                f"{name} needs one of its subsets. Write hf://{repository}:SUBSET, from {subsets[1]}."
            ) from error
        raise InputError(
            f"{name} could not be read from the Hugging Face hub ({said[:300]}). Check the name and the "
            "connection; for a private or gated set, sign in with `hf auth login`."
        ) from error
    finally:
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counting  # a report to a third party's server


def _opener(split: Any) -> Callable[[], io.BytesIO]:
    content = functools.cache(lambda: _as_parquet(split))  # made only if the split is read
    return lambda: io.BytesIO(content())


def _as_parquet(split: Any) -> bytes:
    import pyarrow.parquet

    rows = split.with_format("arrow")[:]
    columns = {
        name: _with_names(rows[name].combine_chunks(), feature)
        for name, feature in split.features.items()
        if not hasattr(feature, "decode_example")  # pictures and sound
    }
    content = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), content)
    return content.getvalue()


def _with_names(column: pa.Array, feature: Any) -> pa.Array:
    """Classes by name instead of number. -1 marks a label that is withheld."""
    several = hasattr(feature, "feature")
    names = getattr(feature.feature if several else feature, "names", None)
    if names is None:
        return column
    named = dict(enumerate(names)).get
    if several:
        rows = [[name for name in map(named, row or ()) if name is not None] for row in column.to_pylist()]
        return pa.array(rows, pa.list_(pa.string()))
    return pa.array(map(named, column.to_pylist()), pa.string())
