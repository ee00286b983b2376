"""The entries of newcomers, many to a block and by column. Part of the stored format.

Most are never asked for again, so an entry is built only when its id is met.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.ledger.entry import Claim, Entry, State
from stream_nb.events.columns import hashed
from stream_nb.storage.encoding import require

BLOCK_ROWS = 64
ROW = np.dtype(
    [
        ("time", "<f8"),  # as the clock believed it
        ("given", "<f8"),  # the event's, or else the same
        ("seen", "<f8"),
        ("position", "<i8"),
        ("outcome", "<i8"),
        ("tick", "<f8"),
        ("serial", "<i8"),
        ("width", "<i4"),
        ("dated", "?"),
        ("learned", "?"),
        ("state", "u1"),
    ]
)
_read_row = struct.Struct("<dddqqdq4x??x").unpack_from
_BOUND = np.dtype("<u4")
_IDS, _FEATURES, _CLAIMS, _RECEIPTS = range(4)  # the columns; each kind of receipt has one
_WAITING, _LABELLED = State.WAITING, State.LABELLED

_encode = msgspec.msgpack.Encoder().encode
_read_claim = lru_cache(4096)(msgspec.msgpack.Decoder(tuple[str, str]).decode)


class Column(NamedTuple):
    """A text for each entry, one after another. An empty one is absent."""

    joined: Any
    sizes: Array


class Block(msgspec.Struct, gc=False):
    """It is stored as a map, which tells it from an entry."""

    origin: int
    rows: memoryview
    bounds: memoryview  # by row and column: where its text starts. A last row gives the ends
    ids: str
    features: memoryview
    claims: memoryview  # a label and its source
    receipts: list[tuple[str, memoryview]]  # by model

    def __len__(self) -> int:
        return len(self.rows) // ROW.itemsize

    def __getitem__(self, place: int) -> Entry:
        row = _read_row(self.rows, place * ROW.itemsize)
        time, given, seen, position, outcome, tick, serial, dated, learned = row
        width = _RECEIPTS + len(self.receipts)
        at = _bounds_reader(width)(self.bounds, place * width * _BOUND.itemsize)
        receipts, column = {}, _RECEIPTS
        for name, joined in self.receipts:
            if at[column] < at[column + width]:
                receipts[name] = joined[at[column] : at[column + width]].tobytes()
            column += 1
        key, date = self.ids[at[_IDS] : at[_IDS + width]], given if dated else None
        features = self.features[at[_FEATURES] : at[_FEATURES + width]].tobytes()
        entry = Entry(key, _WAITING, time, date, features, (), receipts)
        entry.seen, entry.position = seen, position
        if outcome >= 0:
            label, source = _read_claim(self.claims[at[_CLAIMS] : at[_CLAIMS + width]].tobytes())
            entry.state, entry.label, entry.outcome = _LABELLED, label, outcome
            entry.history = (Claim(source, label, given or time, date, dated, True),)
            if learned:
                entry.learned, entry.tick = label, tick
                entry.origin, entry.serial = self.origin, serial
        return entry

    def entries(self) -> Iterator[Entry]:
        return map(self.__getitem__, range(len(self)))

    def checked(self) -> tuple[Array, Array]:
        """Its rows and bounds, once all that reading an entry relies on has been checked."""
        rows, bounds = np.frombuffer(self.rows, ROW), np.frombuffer(self.bounds, _BOUND)
        columns = [self.ids, self.features, self.claims, *(it for _, it in self.receipts)]
        bounds = bounds.reshape(len(rows) + 1, len(columns)).astype(np.int64)
        sizes, judged = np.diff(bounds, axis=0), rows["outcome"] >= 0
        sound = (sizes >= 0).all(axis=1) & (sizes[:, _FEATURES] > 0) & (rows["width"] >= 0)
        sound &= rows["state"] == np.where(judged, _LABELLED, _WAITING)
        for name in ("time", "given", "seen", "tick"):
            sound &= np.abs(rows[name]) <= 1e15
        for name, least in (("position", 0), ("serial", 0), ("outcome", -1)):
            sound &= (rows[name] >= least) & (rows[name] <= 2**52)
        whole = len(rows) and bounds[-1].tolist() == list(map(len, columns))
        require(whole and sound.all() and 0 <= self.origin < 2**31, "a block is impossible")
        claims = bytes(self.claims)
        for claim in {claims[start:end] for start, end in _spans(bounds, _CLAIMS, judged)}:
            _read_claim(claim)
        return rows, bounds


class Blocks(NamedTuple):
    """Encoded blocks, and what a ledger's index needs of their entries."""

    data: list[bytes]
    counts: Array  # by block: its entries
    rows: Array
    hashes: Array
    sizes: Array  # of the features


def claim_of(label: str | None, source: str) -> bytes:
    return b"" if label is None else _encode((label, source))


def packed(
    origin: int, rows: Array, hashes: Array, columns: Sequence[Column], receipts: Sequence[str]
) -> Blocks:
    """The columns are the ids, the features, the claims, and then these models' receipts."""
    bounds = np.zeros((len(rows) + 1, len(columns)), np.int64)
    for number, column in enumerate(columns):
        column.sizes.cumsum(out=bounds[1:, number])
    cuts = [*range(0, len(rows), BLOCK_ROWS), len(rows)]
    ids, *texts = (it.joined for it in columns)
    sources: list[Any] = [ids, *(memoryview(it) for it in texts)]
    raw, data = rows.view(np.uint8).data, []
    for (first, end), (starts, ends) in zip(
        pairwise(cuts), pairwise(bounds[cuts].tolist()), strict=True
    ):
        keys, features, claims, *served = (
            source[start:stop] for source, start, stop in zip(sources, starts, ends, strict=True)
        )
        own = raw[first * ROW.itemsize : end * ROW.itemsize]
        at = (bounds[first : end + 1] - bounds[first]).astype(_BOUND).data
        named = list(zip(receipts, served, strict=True))
        block = Block(origin, own, at, keys, features, claims, named)
        data.append(bytes(memoryview(_encode(block))))  # the encoder's bytes keep spare room
    return Blocks(data, np.diff(cuts), rows, hashes, columns[_FEATURES].sizes)


def indexed(data: list[bytes], blocks: Sequence[Block]) -> Blocks:
    """For blocks that were stored. Raises ValueError or StateError for a damaged one."""
    rows, bounds = zip(*(it.checked() for it in blocks), strict=True)
    ids = [
        block.ids[start:end]
        for block, at in zip(blocks, bounds, strict=True)
        for start, end in _spans(at, _IDS)
    ]
    sizes = np.concatenate([np.diff(it[:, _FEATURES]) for it in bounds])
    return Blocks(data, np.array(list(map(len, rows))), np.concatenate(rows), hashed(ids), sizes)


def _spans(bounds: Array, column: int, rows: Array | slice = slice(None)) -> Iterator[Any]:
    starts, ends = bounds[:-1, column][rows], bounds[1:, column][rows]
    return zip(starts.tolist(), ends.tolist(), strict=True)


@lru_cache
def _bounds_reader(columns: int) -> Any:
    return struct.Struct(f"<{2 * columns}I").unpack_from
