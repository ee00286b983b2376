"""Ledger entries at rest: encoded, in order of writing, under an index that is one array.

Only the entries that the latest batch touched are Python objects. The journal and the snapshots
take the encoded entries and blocks as they are.
"""

from collections.abc import Collection, Iterator, Sequence

import msgspec
import numpy as np
import zstandard

from stream_nb.compiled import Array, kernel, part
from stream_nb.engine.ledger.bundles import ALONE, GROUP_ROWS, SMALL_BYTES, Bundle, page, unbundled
from stream_nb.engine.ledger.entry import NO_FEATURES, Entry, Key, State, width_of
from stream_nb.engine.ledger.packing import Written
from stream_nb.events.columns import hashed, lengths

_GONE = State.UNKNOWN.value
_WAITING = State.WAITING.value
_LEAST_ROWS = 64
_FRESH_BYTES = 200 * 10**6  # the latest entries, which labels most ask for, are not compressed
_COMPRESSED_AT_ONCE = 512 * GROUP_ROWS
_SPREAD = np.uint64(0x9E3779B97F4A7C15)

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Entry).decode


class EntryStore:
    """Writing an entry replaces any earlier one of its key. The oldest are forgotten first."""

    def __init__(self) -> None:
        self.end = 0  # the bytes that have ever been written, as the ledger reckons them
        self.states = np.zeros(len(State), np.int64)  # how many entries are in each
        self._first = self._packed = self._next = 0  # rows; from `_packed` on, not encoded yet
        self._grouped = 0  # the rows before it have been compressed, if they are to be
        self._places = np.zeros(0, np.int16)
        self._hashes = np.zeros(0, np.int64)
        self._seen = np.zeros(0)
        self._positions = np.zeros(0, np.int64)
        self._states = np.zeros(0, np.uint8)
        self._widths, self._sizes = np.zeros(0, np.int32), np.zeros(0, np.int32)  # of features
        self._data = np.zeros(0, object)
        self._slots = np.full(1, -1, np.int32)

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
        return self._entries(_distinct(self._rows_of(hashes)))

    def holds(self, hashes: Array) -> Array:
        return self._rows_of(hashes) >= 0

    def measure(self, hashes: Array) -> Array:
        """For each key: how many features its entry has, and then their bytes. 0 for none."""
        rows, found = self._rows_of(hashes), np.zeros((2, len(hashes)), np.int64)
        (held,) = np.nonzero(rows >= 0)
        found[:, held] = self._widths[rows[held]], self._sizes[rows[held]]
        return found

    def seen_between(self, after: float, until: float) -> Iterator[Entry]:
        """Oldest first."""
        first, end = self._seen[self._first : self._next].searchsorted((after, until), "right")
        return self._entries(self._first + np.arange(first, end)) if first < end else iter(())

    def _entries(self, rows: Array) -> Iterator[Entry]:
        rows = rows[self._states[rows] != _GONE]
        stored = unbundled(self._data[rows], self._places[rows])
        return (_decode(it) if isinstance(it, bytes) else it for it in stored)

    def pages(self, size: int) -> Iterator[list[bytes]]:
        """The entries as they are now, oldest first, in lists of about so many bytes."""
        self.pack()
        rows = np.flatnonzero(self._states[: self._next] != _GONE)
        cuts = np.flatnonzero(np.diff(self._positions[rows] // size)) + 1
        data, places = np.split(self._data[rows], cuts), np.split(self._places[rows], cuts)
        return map(page, data, places) if len(rows) else iter(())

    def write(self, written: Written, states: Array) -> None:
        """Entries that come without their encodings are kept whole until `pack`."""
        entries, data, blocks = written
        count = len(entries) + (len(blocks.rows) if blocks else 0)
        if not count:
            return
        self.pack()
        self._make_room(count)
        first, self._next = self._next, self._next + count
        positions = np.fromiter([it.position for it in entries], np.int64, len(entries))
        rows = first + np.arange(len(entries))
        if blocks:
            theirs, places = blocks.rows["position"], np.arange(len(blocks.rows))
            rows += theirs.searchsorted(positions)
            among: Array | slice = slice(first, self._next)
            if entries:
                among = first + places + positions.searchsorted(theirs, "right")
            self._hashes[among], self._states[among] = blocks.hashes, blocks.rows["state"]
            self._seen[among], self._positions[among] = blocks.rows["seen"], theirs
            self._widths[among], self._sizes[among] = blocks.rows["width"], blocks.sizes
            bundles = map(Bundle, blocks.data, blocks.counts.tolist())
            self._data[among] = np.fromiter(bundles, object).repeat(blocks.counts)
            starts = blocks.counts.cumsum() - blocks.counts
            self._places[among] = places - starts.repeat(blocks.counts)
        if entries:
            self._write_alone(rows, entries, data)
            self._positions[rows], self._states[rows] = positions, states
        self.states += np.bincount(self._states[first : self._next], minlength=len(State))
        self._packed = first if entries and data is None else self._next
        replaced = np.empty(count, np.int32)
        _insert(self._slots, self._hashes, first, replaced)
        self._drop(replaced[replaced >= 0])
        if self.size > _FRESH_BYTES:
            self._compress()

    def _write_alone(
        self, rows: Array, entries: Sequence[Entry], data: Sequence[bytes] | None
    ) -> None:
        features = [it.features or NO_FEATURES for it in entries]
        self._hashes[rows] = hashed([it.key if it.retired else it.id for it in entries])
        self._seen[rows] = np.fromiter([it.seen for it in entries], float, len(entries))
        self._widths[rows] = np.fromiter(map(width_of, features), np.int64, len(entries))
        self._sizes[rows], self._places[rows] = lengths(features), ALONE
        self._data[rows] = np.fromiter(data or entries, object, len(entries))

    def pack(self) -> None:
        if self._packed < self._next:
            fresh = slice(self._packed, self._next)
            whole = (self._states[fresh] != _GONE) & (self._places[fresh] == ALONE)
            # One at a time, so that each entry is freed while it is still in the processor's cache.
            data, encode = self._data, _encode
            for row in (self._packed + np.flatnonzero(whole)).tolist():
                data[row] = encode(data[row])
            self._packed = self._next

    def remove(self, keys: Collection[Key]) -> None:
        if self._first < self._next:
            self._drop(_distinct(self._rows_of(hashed(keys))))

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
        self._grouped = start + min(due - due % GROUP_ROWS, _COMPRESSED_AT_ONCE)
        rows = start + np.flatnonzero(self._states[start : self._grouped] == _WAITING)
        if not len(rows):
            return
        compressor, alone = zstandard.ZstdCompressor(1), self._places[rows] == ALONE
        for bundle in set(self._data[rows[~alone]].tolist()):
            bundle.compress(compressor)
        rows = rows[alone][lengths(self._data[rows[alone]].tolist()) < SMALL_BYTES]
        entries = self._data[rows].tolist()
        groups = [
            Bundle.of_group(entries[first : first + GROUP_ROWS], compressor)
            for first in range(0, len(rows), GROUP_ROWS)
        ]
        numbers, places = np.divmod(np.arange(len(rows)), GROUP_ROWS)
        self._data[rows], self._places[rows] = np.fromiter(groups, object)[numbers], places

    def _rows_of(self, hashes: Array) -> Array:
        """-1 for a key that has none."""
        rows = np.full(len(hashes), -1, np.int32)
        if self._first < self._next:
            _find(self._slots, self._hashes, hashes, rows)
            rows[self._states[rows] == _GONE] = -1
        return rows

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
        self._widths, self._sizes = moved(self._widths), moved(self._sizes)
        self._data, self._places = moved(self._data), moved(self._places)
        self._grouped = max(self._grouped - self._first, 0)
        self._first, self._packed, self._next = 0, count, count
        self._slots = np.full(1 << (3 * room // 2).bit_length(), -1, np.int32)
        _insert(self._slots, self._hashes, 0, np.empty(count, np.int32))


def _distinct(rows: Array) -> Array:
    return np.unique(rows[rows >= 0])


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
