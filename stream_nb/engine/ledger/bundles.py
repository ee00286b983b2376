"""Many of a ledger's entries in one piece of memory: a block, or a group of encoded entries.

Small events that have waited long are compressed, since their scores repeat much.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

import msgspec
import numpy as np
import zstandard

from stream_nb.compiled import Array
from stream_nb.engine.ledger.blocks import Block
from stream_nb.engine.ledger.entry import Entry

ALONE = -1  # in place of an entry's place in its bundle
GROUP_ROWS = 32
SMALL_BYTES = 2048  # of an entry. A label must not wait for a larger bundle to be decompressed

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[bytes] | Block).decode


class Bundle:
    __slots__ = ("_data", "block_rows")

    def __init__(self, data: bytes, block_rows: int = 0) -> None:
        self._data, self.block_rows = data, block_rows

    @classmethod
    def of_group(cls, entries: list[bytes], compressor: zstandard.ZstdCompressor) -> "Bundle":
        return cls(_compressed(_encode(entries), compressor))

    def compress(self, compressor: zstandard.ZstdCompressor) -> None:
        data = self._data
        if len(data) < SMALL_BYTES * self.block_rows and not _is_compressed(data):
            self._data = _compressed(data, compressor)

    def encoded(self) -> bytes:
        data = self._data  # once, since a snapshot's thread may be the one that asks
        return zstandard.decompress(data) if _is_compressed(data) else data


def unbundled(data: Array, places: Array) -> Iterator[bytes | Entry]:
    """The entries of some rows in rising order, each encoded or not."""
    # A block's rows and a group's may alternate.
    opened = lru_cache(2)(lambda bundle: _decode(bundle.encoded()))
    for stored, place in zip(data.tolist(), places.tolist(), strict=True):
        yield stored if place == ALONE else opened(stored)[place]


def page(data: Array, places: Array) -> list[bytes]:
    """The same, all encoded. A block stays one if it has no other entries than these."""
    (bundled,) = np.nonzero(places != ALONE)
    counts = Counter(bundles := data[bundled].tolist())
    whole = {it: it.encoded() for it, count in counts.items() if count == it.block_rows}
    rest = np.ones(len(data), bool)
    rest[bundled] = [it not in whole for it in bundles]
    entries = unbundled(data[rest], places[rest])
    return [*(it if type(it) is bytes else _encode(it) for it in entries), *whole.values()]


def _is_compressed(data: bytes) -> bool:
    return data.startswith(zstandard.FRAME_HEADER)


def _compressed(data: bytes, compressor: zstandard.ZstdCompressor) -> bytes:
    """Copied, because the compressor's bytes keep room for the worst case."""
    return bytes(memoryview(compressor.compress(data)))
