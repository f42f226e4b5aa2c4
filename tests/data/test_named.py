import hashlib
import http.server
import io
import tarfile
import threading
from types import SimpleNamespace

import pytest

from textjury.data import imdb
from textjury.data.dataset import ReadOptions
from textjury.data.demo import generate_demo
from textjury.data.named import resolve
from textjury.errors import InputError

FILES = {
    "README": "About these reviews",
    "imdb.vocab": "the\nand\n",
    "train/urls_pos.txt": "addresses",
    "train/unsup/0_0.txt": "No opinion",
    **{
        f"{part}/{label}/0_1.txt": f"A {label} {part} review"
        for part in ("train", "test")
        for label in ("neg", "pos")
    },
}
PARTS = [[(f"A {label} {part} review", label) for label in ("neg", "pos")] for part in ("train", "test")]


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A server on loopback that stands in for the archive's home."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in FILES.items():
            member = tarfile.TarInfo(f"aclImdb/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    state = SimpleNamespace(content=packed.getvalue(), requests=0, cache=tmp_path / "cache")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(state.content)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    state.stop = lambda: (server.shutdown(), server.server_close())
    monkeypatch.setattr(imdb, "URL", f"http://127.0.0.1:{server.server_port}/aclImdb_v1.tar.gz")
    monkeypatch.setattr(imdb, "SHA256", hashlib.sha256(state.content).hexdigest())
    monkeypatch.setenv("TEXTJURY_CACHE", str(state.cache))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    yield state
    state.stop()


def test_imdb_is_downloaded_once(publisher, pairs):
    for _ in range(2):
        assert list(map(pairs, resolve("imdb", ReadOptions()))) == PARTS
    assert publisher.requests == 1


def test_a_wrong_checksum_leaves_nothing_in_the_cache(publisher):
    publisher.content = publisher.content[:-9]
    with pytest.raises(InputError, match="checksum"):
        resolve("imdb", ReadOptions())
    assert list(publisher.cache.iterdir()) == []


def test_offline_the_error_says_where_to_put_the_archive(publisher, pairs):
    publisher.stop()
    with pytest.raises(InputError, match=r"Cannot download.*cache.aclImdb_v1\.tar\.gz"):
        resolve("imdb", ReadOptions())
    (publisher.cache / "aclImdb_v1.tar.gz").write_bytes(publisher.content)
    assert list(map(pairs, resolve("imdb", ReadOptions()))) == PARTS


def test_a_folder_called_imdb_wins_and_its_unlabelled_part_is_skipped(publisher, save, pairs):
    for name, text in FILES.items():
        save(text, f"imdb/{name}")
    assert list(map(pairs, resolve("imdb", ReadOptions()))) == PARTS
    assert publisher.requests == 0


@pytest.mark.parametrize(
    ("test", "rows"), [("text,label\nthird text,a\n", 1), ("id,text\n1,third text\n", 0)]
)
def test_a_folder_of_tables_brings_its_test_rows_if_they_have_labels(save, tmp_path, test, rows):
    save("text,label\nfirst text,a\nsecond text,b\n", "set/train.csv")
    save(test, "set/test.csv")
    train, own_test = resolve(str(tmp_path / "set"), ReadOptions())
    assert (len(train), len(own_test or ())) == (2, rows)
    assert any("Did not test" in note for note in train.notes) == (not rows)


def test_the_demo_is_seeded_balanced_distinct_and_says_that_it_is_generated():
    demo, test = resolve("demo", ReadOptions())
    assert (demo.labels.counts().tolist(), len(demo.texts.unique()), test) == ([3000, 3000], 6000, None)
    assert "generated" in demo.description
    assert generate_demo(50).texts == generate_demo(50).texts != generate_demo(50, seed=1).texts


def test_counting_words_does_poorly_on_the_demo():
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    demo = generate_demo(3000)
    counts, targets = CountVectorizer().fit_transform(demo.texts.to_pylist()), demo.labels.targets
    model = LogisticRegression().fit(counts[:2000], targets[:2000])
    assert 0.5 < model.score(counts[2000:], targets[2000:]) < 0.75
