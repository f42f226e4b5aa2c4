"""A run behind HTTP: predictions, explanations and a page to try them on."""

from textjury.extras import require

require("fastapi", "serve")
require("prometheus_client", "serve")

from textjury.serve.app import create_app  # noqa: E402
from textjury.serve.limits import Limits  # noqa: E402

__all__ = ["Limits", "create_app"]
