"""Places keys as Java's client does, many at a time. kafka-python hashes each in Python."""

from collections.abc import Sequence

import numpy as np
from kafka.partitioner.default import murmur2
from numpy.typing import NDArray

_SEED, _FACTOR = 0x9747B28C, np.uint32(0x5BD1E995)
_WORTH_AN_ARRAY = 16  # keys of one length


def partitions_of(keys: Sequence[bytes], count: int) -> list[int]:
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    hashes = np.empty(len(keys), np.uint32)
    for length in np.unique(lengths).tolist():
        rows = np.flatnonzero(lengths == length)
        alike = list(map(keys.__getitem__, rows.tolist()))
        if len(alike) < _WORTH_AN_ARRAY:
            hashes[rows] = [murmur2(key) & 0xFFFFFFFF for key in alike]
        else:
            hashes[rows] = _murmur2(
                np.frombuffer(b"".join(alike), np.uint8).reshape(len(rows), length)
            )
    numbers: list[int] = ((hashes & 0x7FFFFFFF) % count).tolist()
    return numbers


def _murmur2(keys: NDArray[np.uint8]) -> NDArray[np.uint32]:
    """Hashes each row."""
    rows, length = keys.shape
    padded = np.zeros((rows, length // 4 * 4 + 4), np.uint8)
    padded[:, :length] = keys
    *words, tail = padded.view("<u4").T
    state = np.full(rows, _SEED ^ length, np.uint32)
    for word in words:
        mixed = word * _FACTOR
        state *= _FACTOR
        state ^= (mixed ^ mixed >> 24) * _FACTOR
    if length % 4:
        state ^= tail
        state *= _FACTOR
    state ^= state >> 13
    state *= _FACTOR
    state ^= state >> 15
    return state
