"""Ledger entries at rest: encoded, in order of writing, under an index that is one array.

Only the entries that the latest batch touched are Python objects. The journal and the snapshots
take the encoded entries as they are. Small events that have waited long are compressed in groups,
since their scores repeat much from one to the next. Without a journal, newcomers stay as columns.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby

import msgspec
import numpy as np
import zstandard

from stream_nb.compiled import Array, kernel, part
from stream_nb.engine.join.newcomers import Newcomers
from stream_nb.engine.ledger.entry import Entry, Key, State
from stream_nb.errors import StateError

_GONE = State.UNKNOWN.value
_WAITING = State.WAITING.value
_LEAST_ROWS = 64
_FRESH_BYTES = 64 * 10**6  # the latest entries, which labels are likeliest to ask for, stay apart
_GROUP_ROWS, _SMALL_BYTES, _GROUPS_AT_ONCE = 32, 2048, 512
_ALONE = -1  # for a row's place in its group, or among newcomers
_SPREAD = np.uint64(0x9E3779B97F4A7C15)

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Entry).decode
_decode_group = msgspec.msgpack.Decoder(list[bytes]).decode


def encoded(entries: Iterable[Entry]) -> list[bytes]:
    return list(map(_encode, entries))


def in_order(entries: list[Entry], data: list[bytes], newcomers: Newcomers | None) -> list[bytes]:
    """Encodes the newcomers, and puts them among the entries' `data` in order of writing."""
    if newcomers is None:
        return data
    newcomers.data = encoded(newcomers.entries(np.arange(len(newcomers.ids))))
    both = data + newcomers.data
    positions = np.concatenate([_positions_of(entries), newcomers.steps["position"]])
    return list(map(both.__getitem__, positions.argsort(kind="stable").tolist()))


def _positions_of(entries: Sequence[Entry]) -> Array:
    return np.fromiter([it.position for it in entries], np.int64, len(entries))


def decoded(data: Sequence[bytes]) -> list[Entry]:
    try:
        return list(map(_decode, data))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise StateError("it is corrupt: a remembered event has the wrong shape") from None


class EntryStore:
    """Writing an entry replaces any earlier one of its key. The oldest are forgotten first."""

    def __init__(self) -> None:
        self.end = 0  # the bytes that have ever been written, as the ledger reckons them
        self.states = np.zeros(len(State), np.int64)  # how many entries are in each
        self._first = self._packed = self._next = 0  # rows; from `_packed` on, not encoded yet
        self._grouped = 0  # the rows before it have been compressed, if they are to be
        self._places = np.zeros(0, np.int32)
        self._hashes = np.zeros(0, np.int64)
        self._seen = np.zeros(0)
        self._positions = np.zeros(0, np.int64)
        self._states = np.zeros(0, np.uint8)
        self._data = np.zeros(0, object)
        self._slots = np.full(1, -1, np.int32)
        self._newcomers: Newcomers | None = None  # the latest

    def __len__(self) -> int:
        return int(self.states[1:].sum())

    @property
    def size(self) -> int:
        """A replaced entry counts until it would have been forgotten."""
        return self.end - int(self._positions[self._first]) if self._first < self._next else 0

    def find(self, hashes: Array) -> Iterator[Entry]:
        """By the `hashed` keys. Each entry is found once, and decoded only when it is asked for."""
        if self._first == self._next:
            return iter(())
        return self._entries(self._rows_of(hashes))

    def seen_between(self, after: float, until: float) -> Iterator[Entry]:
        """Oldest first."""
        first, end = self._seen[self._first : self._next].searchsorted((after, until), "right")
        return self._entries(self._first + np.arange(first, end)) if first < end else iter(())

    def _entries(self, rows: Array) -> Iterator[Entry]:
        rows = rows[self._states[rows] != _GONE]
        stored = _ungrouped(self._data[rows], self._places[rows])
        return (_decode(it) if isinstance(it, bytes) else it for it in stored)

    def pages(self, size: int) -> Iterator[list[bytes]]:
        """The entries as they are now, oldest first, in lists of about so many bytes."""
        self.pack()
        rows = np.flatnonzero(self._states[: self._next] != _GONE)
        cuts = np.flatnonzero(np.diff(self._positions[rows] // size)) + 1
        pages = zip(
            np.split(self._data[rows], cuts), np.split(self._places[rows], cuts), strict=True
        )
        return (
            [it if isinstance(it, bytes) else _encode(it) for it in _ungrouped(data, places)]
            for data, places in pages
            if len(data)
        )

    def write(
        self,
        entries: Sequence[Entry],
        states: Array,
        data: Sequence[bytes] | None,
        newcomers: Newcomers | None,
    ) -> None:
        """In order of position. Without their encoded `data`, they are kept whole until `pack`."""
        count = len(entries) + (len(newcomers.ids) if newcomers else 0)
        if not count:
            return
        self.pack()
        self._make_room(count)
        first, self._next = self._next, self._next + count
        positions, rows = _positions_of(entries), first + np.arange(len(entries))
        if newcomers:
            theirs, places = newcomers.steps["position"], np.arange(len(newcomers.ids))
            rows += theirs.searchsorted(positions)
            among = first + places + positions.searchsorted(theirs)
            self._hashes[among], self._states[among] = hashed(newcomers.ids), State.LABELLED
            self._seen[among], self._positions[among] = newcomers.steps["seen"], theirs
            if newcomers.data:
                self._data[among], self._places[among] = np.fromiter(newcomers.data, object), _ALONE
            else:
                self._data[among], self._places[among] = newcomers, places
                self._newcomers = newcomers
        self._hashes[rows] = hashed([it.key if it.retired else it.id for it in entries])
        self._seen[rows] = np.fromiter([it.seen for it in entries], float, len(entries))
        self._positions[rows], self._states[rows], self._places[rows] = positions, states, _ALONE
        self._data[rows] = np.fromiter(data or entries, object, len(entries))
        self.states += np.bincount(self._states[first : self._next], minlength=len(State))
        self._packed = first if data is None else self._next
        replaced = np.empty(count, np.int32)
        _insert(self._slots, self._hashes, first, replaced)
        self._drop(replaced[replaced >= 0])
        if self.size > _FRESH_BYTES:
            self._compress()

    def pack(self) -> None:
        if self._newcomers:
            self._newcomers.pack()
        if self._packed < self._next:
            fresh = slice(self._packed, self._next)
            whole = (self._states[fresh] != _GONE) & (self._places[fresh] == _ALONE)
            # One at a time, so that each entry is freed while it is still in the processor's cache.
            data, encode = self._data, _encode
            for row in (self._packed + np.flatnonzero(whole)).tolist():
                data[row] = encode(data[row])
            self._packed = self._next

    def remove(self, keys: Collection[Key]) -> None:
        if self._first < self._next:
            self._drop(self._rows_of(hashed(keys)))

    def forget(self, seen_before: float, max_bytes: int) -> tuple[Array, Array]:
        """By state: how many entries were forgotten, and how many of those for want of room."""
        rows = slice(self._first, self._next)
        aged = self._first + int(self._seen[rows].searchsorted(seen_before))
        crowded = self._first + int(self._positions[rows].searchsorted(self.end - max_bytes))
        old, self._first = self._first, max(aged, crowded)
        if old == self._first:
            return np.zeros(len(State), np.int64), np.zeros(len(State), np.int64)
        pushed_out = self._drop(slice(old, crowded))
        return pushed_out + self._drop(slice(crowded, self._first)), pushed_out

    def _compress(self) -> None:
        """A bounded share of what is due, so that no batch waits long for it."""
        start = max(self._grouped, self._first)
        due = int(self._positions[start : self._packed].searchsorted(self.end - _FRESH_BYTES))
        self._grouped = start + min(due - due % _GROUP_ROWS, _GROUP_ROWS * _GROUPS_AT_ONCE)
        rows = start + np.flatnonzero(self._states[start : self._grouped] == _WAITING)
        rows = rows[np.fromiter(map(len, self._data[rows]), int, len(rows)) < _SMALL_BYTES]
        entries, compress = self._data[rows].tolist(), zstandard.ZstdCompressor(1).compress
        groups = [  # copied, because the compressor's bytes keep room for the worst case
            bytes(memoryview(compress(_encode(entries[first : first + _GROUP_ROWS]))))
            for first in range(0, len(rows), _GROUP_ROWS)
        ]
        numbers, places = np.divmod(np.arange(len(rows)), _GROUP_ROWS)
        self._data[rows], self._places[rows] = np.fromiter(groups, object)[numbers], places

    def _rows_of(self, hashes: Array) -> Array:
        rows = np.empty(len(hashes), np.int32)
        _find(self._slots, self._hashes, hashes, rows)
        return np.unique(rows[rows >= 0])

    def _drop(self, rows: Array | slice) -> Array:
        dropped = np.bincount(self._states[rows], minlength=len(State))
        self.states -= dropped
        self._states[rows], self._data[rows] = _GONE, None
        return dropped

    def _make_room(self, more: int) -> None:
        if self._next + more <= len(self._hashes):
            return
        kept, count = slice(self._first, self._next), self._next - self._first
        room = max(3 * (count + more) // 2, _LEAST_ROWS)

        def moved(column: Array) -> Array:
            grown = np.zeros(room, column.dtype)
            grown[:count] = column[kept]
            return grown

        self._hashes, self._states = moved(self._hashes), moved(self._states)
        self._seen, self._positions = moved(self._seen), moved(self._positions)
        self._data, self._places = moved(self._data), moved(self._places)
        self._grouped = max(self._grouped - self._first, 0)
        self._first, self._packed, self._next = 0, count, count
        self._slots = np.full(1 << (3 * room // 2).bit_length(), -1, np.int32)
        _insert(self._slots, self._hashes, 0, np.empty(count, np.int32))


def _ungrouped(data: Array, places: Array) -> Iterator[bytes | Entry]:
    """The entries of some rows in rising order, each encoded or not."""
    for _, run in groupby(zip(data.tolist(), places.tolist(), strict=True), _group_of):
        stored, among = zip(*run, strict=True)
        if among[0] == _ALONE:
            yield from stored
        elif isinstance(stored[0], Newcomers):
            yield from stored[0].entries(np.array(among))
        else:
            yield from map(_decode_group(zstandard.decompress(stored[0])).__getitem__, among)


def _group_of(row: tuple[object, int]) -> int:
    return _ALONE if row[1] == _ALONE else id(row[0])


def hashed(keys: Collection[Key]) -> Array:
    """Python's hash is salted for each process, so crafted ids cannot pile up in the index."""
    return np.fromiter(map(hash, keys), np.int64, len(keys))


@kernel
def _find(slots: Array, hashes: Array, wanted: Array, rows: Array) -> None:
    for index in range(len(wanted)):
        rows[index] = slots[_slot(slots, hashes, wanted[index])]


@kernel
def _insert(slots: Array, hashes: Array, first: int, replaced: Array) -> None:
    for index in range(len(replaced)):
        slot = _slot(slots, hashes, hashes[first + index])
        replaced[index], slots[slot] = slots[slot], first + index


@part
def _slot(slots: Array, hashes: Array, wanted: int) -> np.int64:
    """The slot that holds the hash, or the free one where it belongs."""
    mask = len(slots) - 1
    slot = np.int64((np.uint64(wanted) * _SPREAD) >> np.uint64(32)) & mask
    while slots[slot] >= 0 and hashes[slots[slot]] != wanted:
        slot = (slot + 1) & mask
    return slot
