"""Sums a text's token vectors, from a table that is kept in the user's cache folder."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from huggingface_hub import cached_assets_path
from numpy.typing import NDArray
from scipy.sparse import csr_array

from stream_nb.encoders.files import Files
from stream_nb.encoders.full import FullEncoder, unit
from stream_nb.encoders.table import RECIPE, make_table
from stream_nb.encoders.tokens import Tokens
from stream_nb.errors import quoted
from stream_nb.replacing import replacing

log = logging.getLogger(__name__)


class StaticEncoder:
    """It runs the network only to make its table."""

    def __init__(self, files: Files) -> None:
        self.digest = files.digest(RECIPE)
        self._tokens = Tokens(files)
        self._table = _table(files, self._tokens, self.digest).astype(np.float32)
        self.dimensions: int = self._table.shape[1]

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = np.empty((len(texts), self.dimensions), np.float32)
        for start, tokens in self._tokens.of(texts):
            ends = np.cumsum([0, *map(len, tokens)])
            ids = np.fromiter(chain.from_iterable(tokens), np.int64, ends[-1])
            # Unlike a dense product, a sparse one sums each row in the same order in any batch.
            shape = len(tokens), len(self._table)
            counts = csr_array((np.ones(len(ids), np.float32), ids, ends), shape)
            vectors[start : start + len(tokens)] = unit(counts @ self._table)
        return vectors


def _table(files: Files, tokens: Tokens, digest: str) -> NDArray[np.float16]:
    # The archive's checksum shows damage, which can raise nearly any error.
    with suppress(Exception), _path(digest).open("rb") as kept:
        return np.asarray(np.load(kept)[digest])
    name = quoted(files.name, 255)
    log.warning("making the static table of encoder %s, from %d tokens", name, tokens.count)
    table = make_table(FullEncoder(files), tokens)
    try:
        with replacing(_path(digest)) as stream:
            np.savez(stream, **{digest: table})  # type: ignore[arg-type]
    except (OSError, ValueError) as error:
        log.warning(
            "the static table cannot be kept, and will be made again at each start (%s); "
            "set HF_ASSETS_CACHE to a folder that can be written",
            error,
        )
    return table


def _path(digest: str) -> Path:
    return cached_assets_path("stream-nb", "static", "tables") / f"{digest}.npz"
