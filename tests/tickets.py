"""Small labelled rows, and helpers, for the tests of reading files."""

import json

from textjury.data.dataset import ReadOptions
from textjury.data.stream import stream_texts

QUEUES = ("billing", "delivery", "login")
ROWS = [(f"Hello, my {QUEUES[row % 3]} went wrong on day {row}", QUEUES[row % 3]) for row in range(30)]
SETS = [["billing"], ["delivery"], ["login"], ["billing", "login"], ["delivery", "login"]]
TAGGED = [(text, SETS[row % 5]) for row, (text, _) in enumerate(ROWS)]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def streamed(path, remembered=ReadOptions()):  # noqa: B008
    batches = stream_texts(path, ReadOptions(), remembered).predicted(lambda texts: {"seen": texts})
    return [text for batch in batches for text in batch.cells["seen"].to_pylist()]
