"""Events with the columns that several stages need. Each pass over them is slow, so it is kept."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.events.event import Event, Id, Kind


class Sort(NamedTuple):
    """What many of a batch's events have in common."""

    kind: Kind
    label: str | None
    source: str
    dated: bool
    learn: bool
    explain: bool
    width: int
    id_type: type
    unanswered: bool  # no other worker has predicted it


class EventColumns(list[Event]):
    """Whoever changes an event must pass on a new list."""

    @classmethod
    def of(cls, events: Sequence[Event]) -> "EventColumns":
        return events if isinstance(events, EventColumns) else cls(events)

    def filled(self) -> "EventColumns":
        """Takes every column now."""
        _ = self.repeated, self.widths, self.sizes, self.times
        return self

    @cached_property
    def ids(self) -> list[Id | None]:
        return [it.id for it in self]

    @cached_property
    def hashes(self) -> Array:
        return hashed(self.ids)

    @cached_property
    def repeated(self) -> Array:
        """Whether another of these events has the same id."""
        ordered = np.sort(self.hashes)
        again = ordered[1:][ordered[1:] == ordered[:-1]]
        again = again[again != hash(None)]
        return np.isin(self.hashes, again) if len(again) else np.zeros(len(self), bool)

    @cached_property
    def features(self) -> list[bytes]:
        return [it.features or b"" for it in self]

    @cached_property
    def sizes(self) -> Array:
        return lengths(self.features)

    @cached_property
    def times(self) -> Array:
        """NaN for an event that has none."""
        times = [it.time for it in self]
        timeless = not any(times) and times.count(None) == len(times)  # NumPy is slow with None
        return np.full(len(times), np.nan) if timeless else np.array(times, float)

    @cached_property
    def widths(self) -> Array:
        return self.by_sort(it.width for it in self.sorts)

    @property
    def labels(self) -> set[str]:
        return {it.label for it in self.sorts if it.label is not None}

    @property
    def explains(self) -> bool:
        return any(it.explain for it in self.sorts)

    @property
    def sorts(self) -> list[Sort]:
        """In the order in which they first occur."""
        return self._sorted[0]

    @property
    def sort_numbers(self) -> Array:
        return self._sorted[1]

    def by_sort(self, values: Iterable[object], dtype: type = np.int64) -> Array:
        """Given a value for each sort, returns one for each event."""
        return np.fromiter(values, dtype).take(self.sort_numbers)

    @cached_property
    def _sorted(self) -> tuple[list[Sort], Array]:
        numbers: dict[tuple[object, ...], int] = defaultdict(count().__next__)
        found = [
            numbers[
                it.kind,
                it.label,
                it.source,
                it.dated,
                it.learn,
                it.explain,
                it.width,
                type(it.id),
                it.receipts is None,
            ]
            for it in self
        ]
        return list(map(Sort._make, numbers)), np.fromiter(found, np.int64, len(found))


def hashed(keys: Collection[Hashable]) -> Array:
    """Python's hash is salted for each process, so crafted ids cannot pile up in an index."""
    return np.fromiter(map(hash, keys), np.int64, len(keys))


def lengths(texts: Sequence[str] | Sequence[bytes]) -> Array:
    return np.fromiter(map(len, texts), np.int64, len(texts))
