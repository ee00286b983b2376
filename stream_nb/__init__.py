"""Naive Bayes classification of streams.

The names here are the whole public API. Every module beneath is internal, and may change.
"""

from typing import TYPE_CHECKING

from stream_nb.errors import InputError, StateError, StreamNBError
from stream_nb.storage.migrations import pickles as _pickles

if TYPE_CHECKING:
    from stream_nb.estimator.classifier import NaiveBayes

__all__ = ["InputError", "NaiveBayes", "StateError", "StreamNBError"]

_pickles.install()


def __getattr__(name: str) -> object:
    """Imports the classifier on first use, because the command line starts from here too."""
    if name != "NaiveBayes":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stream_nb.estimator.classifier import NaiveBayes

    return NaiveBayes


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
