"""Train text classifiers under one honest protocol, and learn which one to ship."""

from typing import TYPE_CHECKING, Any

from textjury.errors import InputError
from textjury.version import __version__

if TYPE_CHECKING:
    from textjury.classifier import TextClassifier, load

__all__ = ["InputError", "TextClassifier", "__version__", "load"]


def __getattr__(name: str) -> Any:
    # Imported on demand: the command line starts without scikit-learn.
    if name in __all__:
        import textjury.classifier

        return getattr(textjury.classifier, name)
    raise AttributeError(f"module 'textjury' has no attribute {name!r}")
