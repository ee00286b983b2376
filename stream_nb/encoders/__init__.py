"""Sentence encoders, which turn texts into vectors. Only `load` needs the extra `embeddings`."""

import os
import threading
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from stream_nb.errors import InputError

__all__ = ["Encoder", "load"]

_loading = threading.Lock()


class Encoder(Protocol):
    """Any number of threads may use one encoder."""

    digest: str
    """It is the same for the same weights, tokenizer, pooling and encoding, wherever they lie."""
    dimensions: int

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Gives a row of length 1 for each text, or a row of zeros if the text has no token.

        A text's row has the same bits in any batch.
        """


def load(name: str, encoding: str = "full") -> Encoder:
    """Loads a folder, a hub name or `name@revision` as "full" or "static", once in a process."""
    with _loading:
        return _load(name, encoding)


@cache
def _load(name: str, encoding: str) -> Encoder:
    _import_the_extra()
    from stream_nb.encoders.files import find
    from stream_nb.encoders.full import FullEncoder
    from stream_nb.encoders.static import StaticEncoder

    return StaticEncoder(find(name)) if encoding == "static" else FullEncoder(find(name))


def _import_the_extra() -> None:
    # Both libraries report on their use unless told otherwise before they are imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        import_module("onnxruntime").disable_telemetry_events()
        import_module("huggingface_hub")
        # Another package may have installed a release from before 1.0, which lacks this.
        from tokenizers import CompiledTokenizer  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"an encoder needs an extra, and {error.name or 'part of it'} is missing or too old; "
            "run: pip install 'stream-nb[embeddings]'"
        ) from None
