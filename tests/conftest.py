import os
import signal
from pathlib import Path
from unittest import mock

import pytest

# A shell's background jobs ignore Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Two processes run the tests, and idle OpenMP threads would spin on each other's cores.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
# Some tests download through transformers, whose HTTP client overflows on a timeout of weeks.
os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share fixtures stay in one process: a folder's, or else a file's."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.relative_to(Path(__file__).parent).parts[0]))


@pytest.fixture(scope="session", autouse=True)
def default_with_no_downloads():
    """The default preset trains as `offline` does, unless a test asks for `default_with_encoders`."""
    from textjury.experiment.plan import PRESETS

    real = PRESETS["default"]
    with mock.patch.dict(PRESETS, default=PRESETS["offline"]):
        yield mock.patch.dict(PRESETS, default=real)


@pytest.fixture
def default_with_encoders(default_with_no_downloads):
    with default_with_no_downloads:
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("TEXTJURY_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the public data sets: set TEXTJURY_DATA (see docs/benchmarks.md)")
    return folder
