import csv
import io

import numpy as np
import pytest

from textjury.data.dataset import ReadOptions
from textjury.data.read import read_dataset


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, untouched, and gives its path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read(save):
    def read(content, name="data.csv", **options):
        return read_dataset(save(content, name), ReadOptions(**options))

    return read


@pytest.fixture(scope="session")
def pairs():
    """A dataset as (text, label) rows, with a list for several labels."""

    def pairs(dataset):
        labels = [dataset.labels.classes[target] for target in dataset.labels.targets]
        labels = [label.tolist() if isinstance(label, np.ndarray | np.generic) else label for label in labels]
        return list(zip(dataset.texts.to_pylist(), labels, strict=True))

    return pairs


@pytest.fixture(scope="session")
def as_csv():
    def as_csv(rows, **dialect):
        stream = io.StringIO()
        csv.writer(stream, **dialect).writerows(rows)
        return stream.getvalue()

    return as_csv


@pytest.fixture
def reviews():
    texts = [
        "The café was lovely, and the crème brûlée even better",
        'They said "ten minutes" and took an hour',
        "Très bon; we will be back for the entrée",
        "Cold food,\nwarm beer",
        "It's the best pâté in town",
        "Nobody came to take our order",
    ]
    return [(f"{texts[row % 6]} (visit {row})", ("good", "bad")[row % 2]) for row in range(24)]
