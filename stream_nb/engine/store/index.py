"""A hash table from a key to where its record is, read and written by the batch.

It is never stored: a restore builds it again. Keys are salted hashes, so crafted ids cannot pile
up in one place.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_nb.compiled import Array, kernel, part, prefetch

Allocate = Callable[[int, np.dtype[Any]], Array]  # gives so many zeroed elements

# A key's lowest bits are given over to the size of its record, as a power of two. 0 is a free slot.
_SLOT = np.dtype([("key", "<u8"), ("value", "<u4")])
_SIZE_BITS = np.uint64(4)
_SIZE_MASK = np.uint64(15)
_LEAST_SIZE = 9  # as a power of two
_FULL, _GROWTH = 0.8, 1.25
_SMALL = 2**20  # slots; a smaller table doubles
_MOVED_AT_ONCE = 2**20
_AHEAD = 8  # keys whose slots are fetched early


class Index:
    def __init__(self, allocate: Allocate) -> None:
        self._allocate = allocate
        self._slots = np.zeros(64, _SLOT)
        self._count = 0

    @property
    def memory_bytes(self) -> int:
        """It takes none while it lies in a file, since the system may then page it out."""
        return self._slots.nbytes if self._slots.flags.owndata else 0

    def find(self, keys: Array) -> tuple[Array, Array]:
        """Returns each key's value or -1, and about the most bytes that its record takes."""
        values, powers = np.empty(len(keys), np.int64), np.zeros(len(keys), np.int64)
        _find(self._slots, keys, values, powers)
        return values, (values >= 0) << (powers + _LEAST_SIZE)

    def put(self, keys: Array, values: Array, sizes: Array) -> None:
        self.reserve(len(keys))
        entries = np.empty(len(keys), _SLOT)
        powers = np.clip(np.frexp(sizes)[1] - _LEAST_SIZE, 0, int(_SIZE_MASK)).astype(np.uint64)
        entries["key"], entries["value"] = (keys & ~_SIZE_MASK) | powers, values
        self._count += _put(self._slots, entries)

    def remove(self, keys: Array) -> None:
        self._count -= _remove(self._slots, keys)

    def reserve(self, more: int) -> None:
        old, needed = self._slots, int((self._count + more) / _FULL) + 1
        if needed <= len(old):
            return
        growth = 2 if len(old) < _SMALL else _GROWTH
        self._slots = self._allocate(max(int(growth * len(old)), needed), _SLOT)
        # Slots lie in the order of their keys, so the new table fills from its end while the old
        # one shrinks, and there are never two whole ones in memory.
        for end in range(len(old), 0, -_MOVED_AT_ONCE):
            start = max(end - _MOVED_AT_ONCE, 0)
            _put(self._slots, old[start:end])
            if old.flags.owndata:
                old.resize(start, refcheck=False)


def keys_of(hashes: Array, versions: Array | None = None) -> Array:
    """Returns the keys of ids with these hashes. A version above 0 names a retired event."""
    if versions is not None:
        hashes = hashes ^ (versions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    keys: Array = (hashes | (_SIZE_MASK + np.uint64(1))) & ~_SIZE_MASK
    return keys


@part
def _home(slots: Array, key: np.uint64) -> int:
    return int(((key >> np.uint64(32)) * np.uint64(len(slots))) >> np.uint64(32))


@part
def _slot(slots: Array, key: np.uint64) -> int:
    """Returns the slot that holds the key, or else the free one where it belongs."""
    slot = np.int64(_home(slots, key))
    while slots[slot].key and (slots[slot].key ^ key) >> _SIZE_BITS:
        slot = slot + 1 if slot + 1 < len(slots) else np.int64(0)
    return int(slot)


@kernel
def _find(slots: Array, keys: Array, values: Array, powers: Array) -> None:
    for number in range(len(keys)):
        prefetch(slots, np.int64(_home(slots, keys[min(number + _AHEAD, len(keys) - 1)])))
        found = slots[_slot(slots, keys[number])]
        values[number] = np.int64(found.value) if found.key else -1
        powers[number] = found.key & _SIZE_MASK


@kernel
def _put(slots: Array, entries: Array) -> int:
    """Skips free entries. Returns how many keys were new."""
    added = 0
    for number in range(len(entries)):
        prefetch(slots, np.int64(_home(slots, entries[min(number + _AHEAD, len(entries) - 1)].key)))
        if entries[number].key:
            slot = _slot(slots, entries[number].key)
            added += not slots[slot].key
            slots[slot] = entries[number]
    return added


@kernel
def _remove(slots: Array, keys: Array) -> int:
    """Moves later keys back into each gap, so that every key can still be found from its home."""
    removed, size = 0, len(slots)
    for key in keys:
        gap = slot = _slot(slots, key)
        removed += slots[gap].key != 0
        while slots[slot].key:
            slot = (slot + 1) % size
            travelled = (slot - np.int64(_home(slots, slots[slot].key))) % size
            if slots[slot].key and travelled >= (slot - gap) % size:
                slots[gap] = slots[slot]
                gap = slot
        slots[gap].key = 0
    return removed
