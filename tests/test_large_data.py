"""What happens past the sizes at which arrays go to disk and the dictionary is sampled, made small."""

import errno
import mmap
import tempfile

import numpy as np
import pytest
from support import textjury, topics, write_csv

from textjury import InputError, TextClassifier, arrays, load
from textjury.kernels import spool
from textjury.text import features, tokenise, tokens, weighting


@pytest.fixture
def large(monkeypatch, tmp_path):
    """Switches the small limits on, and returns the folder of temporary files."""

    def switch_on():
        monkeypatch.setattr(spool, "MOST_BYTES_IN_MEMORY", 2**14)
        monkeypatch.setattr(arrays, "_ROWS_AT_ONCE", 500)
        monkeypatch.setattr(arrays, "_BYTES_AT_ONCE", 2**13)
        monkeypatch.setattr(tokens, "BYTES_AT_ONCE", 2**14)
        monkeypatch.setattr(features, "_TOKENS_AT_ONCE", 3_000)
        monkeypatch.setattr(weighting, "_ENTRIES_AT_ONCE", 2**15)
        (tmp_path / "tmp").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
        return tmp_path / "tmp"

    return switch_on


def test_mapped_tokens_equal_those_in_memory(large):
    texts = [f"{text} é{row} ﬁ" if row % 7 else "" for row, text in enumerate(topics(5_000)[0])]
    plain = tokenise(texts)
    folder = large()
    mapped = tokenise(texts)
    assert isinstance(mapped.tokens.ids.base.obj, mmap.mmap)
    spool.page_out()
    assert [mapped[row] for row in range(5_000)] == [plain[row] for row in range(5_000)]
    assert mapped.take(np.arange(5_000)[::-1]).texts.to_pylist() == texts[::-1]
    assert not list(folder.iterdir())


@pytest.mark.parametrize("classes", [2, 20])
def test_training_from_disk_on_sorted_rows_is_as_good(large, monkeypatch, tmp_path, classes):
    texts, labels = zip(
        *sorted(zip(*topics(12_000, classes, noise=0.1), strict=True), key=lambda row: row[1]), strict=True
    )
    data, (fresh, truth) = (
        write_csv(tmp_path / "data.csv", texts, labels),
        topics(1_000, classes, 1, noise=0.1),
    )
    config = tmp_path / "words.toml"
    config.write_text("[ngram]\ncharacter_order = 0")
    textjury("train", data, "--preset", "fast", "--config", config, "-o", tmp_path / "plain")
    large()
    monkeypatch.setattr(features, "MOST_TOKENS", 30_000)
    for name in ("mapped", "again"):
        done = textjury("train", data, "--preset", "fast", "--config", config, "-o", tmp_path / name)
        assert "lacks its diagnoses" not in done.err
    plain, mapped, again = (load(tmp_path / name) for name in ("plain", "mapped", "again"))
    assert mapped.score(fresh, truth) > plain.score(fresh, truth) - 0.005 > 0.85
    assert mapped.results_["models"]["ngram"]["bytes"] < plain.results_["models"]["ngram"]["bytes"]
    np.testing.assert_array_equal(mapped.predict_proba(fresh), again.predict_proba(fresh))


def test_every_row_is_in_one_group(large):
    large()
    random = np.random.default_rng(0)
    offsets = np.cumsum([0, *random.integers(40, size=3_000)])
    rows = random.permutation(3_000)[:2_000]
    groups = list(spool.nearby(offsets, [], rows, random))
    assert sorted(np.concatenate(groups)) == list(range(2_000))
    assert max(np.diff(offsets)[rows[group]].sum() for group in groups) < offsets[-1] / 10


def test_a_full_disk_is_named(large, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    large()
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(InputError, match=r"No space left.*TMPDIR"):
        TextClassifier("fast").fit(*topics(5_000))
