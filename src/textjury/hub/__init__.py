"""Models in the Hugging Face layout: a local folder, or a hub repository at one commit.

Files are fetched here and nowhere else. Every library then opens the local folder only.
"""

from textjury.hub.cache import dataset_commit, is_fetched, locate, snapshot
from textjury.hub.files import SHORT_TIMEOUT, Progress, Snapshot
from textjury.hub.names import PINNED, REVISION, SCHEME

__all__ = [
    "PINNED", "REVISION", "SCHEME", "SHORT_TIMEOUT", "Progress", "Snapshot",
    "dataset_commit", "is_fetched", "locate", "snapshot",
]  # fmt: skip
