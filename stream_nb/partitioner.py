"""Places keys in partitions as Kafka's Java client does, many at a time."""

from collections.abc import Sequence

import numpy as np

from stream_nb.compiled import Array, kernel, part

_MASK, _SEED, _MULTIPLIER = 0xFFFFFFFF, 0x9747B28C, 0x5BD1E995


def partitions_of(keys: Sequence[bytes], count: int) -> Array:
    """Returns each key's partition, among so many."""
    bounds = np.fromiter([0, *map(len, keys)], np.int64).cumsum()
    data = np.frombuffer(b"".join(keys), np.uint8)
    return partitions_of_spans(data, bounds[:-1], bounds[1:], count)


def partitions_of_spans(data: Array, starts: Array, ends: Array, count: int) -> Array:
    """Does the same for keys that lie in one array of bytes."""
    hashes = np.empty(len(starts), np.int64)
    _murmur2(data, starts, ends, hashes)
    partitions: Array = (hashes & 0x7FFFFFFF) % count
    return partitions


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
