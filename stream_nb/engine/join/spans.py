"""Many receipts as they come from a model: spans of one array."""

from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array


class Spans(NamedTuple):
    """They rise, and do not overlap."""

    pool: Array
    starts: Array
    ends: Array

    @classmethod
    def of_each(cls, receipts: Array) -> "Spans":
        starts = np.arange(len(receipts))
        return cls(receipts, starts, starts + 1)

    @property
    def sizes(self) -> Array:
        sizes: Array = (self.ends - self.starts) * self.pool.itemsize
        return sizes

    def only(self, chosen: Array) -> "Spans":
        return self if chosen.all() else Spans(self.pool, self.starts[chosen], self.ends[chosen])

    def apart(self) -> list[bytes]:
        data, size = self.pool.view(np.uint8).data, self.pool.itemsize
        spans = zip((self.starts * size).tolist(), (self.ends * size).tolist(), strict=True)
        return [data[start:end].tobytes() for start, end in spans]

    def joined(self) -> Array:
        """As bytes. There must be one at least."""
        covered = self.pool[self.starts[0] : self.ends[-1]]
        if not np.array_equal(self.starts[1:], self.ends[:-1]):
            runs = np.diff(np.stack([self.starts, self.ends], axis=1).ravel())
            covered = covered.compress((np.arange(len(runs)) % 2 == 0).repeat(runs))
        return covered.view(np.uint8)
