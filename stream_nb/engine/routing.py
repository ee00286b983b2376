"""Which partition owns an id: the one that Kafka's default partitioner gives it as a key."""

import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.engine.spans import Spans
from stream_nb.tenancy import SCOPE

_MASK, _SEED, _MULTIPLIER = 0xFFFFFFFF, 0x9747B28C, 0x5BD1E995


def owners_of(ids: Spans, count: int) -> Array:
    """Returns the partition that owns each id, among so many. Part of the stored format."""
    hashes = np.empty(len(ids.starts), np.int64)
    # A tenant's records are keyed by its own id, and should need no forwarding either.
    _murmur2(*ids.parted(ord(SCOPE))[1].for_kernel(), hashes)
    owners: Array = (hashes & 0x7FFFFFFF) % count
    return owners


@kernel
def _murmur2(data: Array, starts: Array, ends: Array, hashes: Array) -> None:
    for number in range(len(starts)):
        text = data[starts[number] : ends[number]]
        state, whole = _SEED ^ len(text), len(text) - len(text) % 4
        for start in range(0, whole, 4):
            word = _mixed(_little_endian(text, start, start + 4))
            state = _mixed(state) ^ _mixed(word ^ (word >> 24))
        if whole < len(text):
            state = _mixed(state ^ _little_endian(text, whole, len(text)))
        state = _mixed(state ^ (state >> 13))
        hashes[number] = state ^ (state >> 15)


@part
def _mixed(word: int) -> int:
    return (word * _MULTIPLIER) & _MASK


@part
def _little_endian(text: Array, start: int, end: int) -> int:
    word = 0
    for index in range(start, end):
        word |= (text[index] & 0xFF) << (8 * (index - start))
    return word
