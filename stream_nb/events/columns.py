"""Events with the columns that several stages need. Each pass over them is slow, so it is kept."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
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
    flat: bool
    width: int
    unchanged: tuple[str, ...]
    lacks_id: bool
    unanswered: bool  # no other worker has predicted it
    is_as_sent: bool  # it is no label that a backtest has taken out of another record


class EventColumns(list[Event]):
    """Whoever changes an event must pass on a new list."""

    @classmethod
    def of(cls, events: Sequence[Event]) -> "EventColumns":
        return events if isinstance(events, EventColumns) else cls(events)

    def filled(self) -> "EventColumns":
        """Takes every column now."""
        _ = self.ids, self.widths, self.sizes, self.times
        return self

    def take(self, places: Array) -> list[Event]:
        return list(map(self.__getitem__, places.tolist()))

    @cached_property
    def ids(self) -> list[Id | None]:
        return [event.id for event in self]

    @cached_property
    def features(self) -> list[bytes]:
        return [event.features or b"" for event in self]

    @cached_property
    def sizes(self) -> Array:
        return np.fromiter(map(len, self.features), np.int64, len(self))

    @cached_property
    def times(self) -> Array:
        """It has NaN for an event without a time."""
        return _floats([event.time for event in self])

    @cached_property
    def timestamps(self) -> Array:
        """It has NaN for a record without one."""
        if not any(sort.dated for sort in self.sorts):
            return self.times
        return _floats([event.record.timestamp for event in self])

    @cached_property
    def widths(self) -> Array:
        return self.by_sort(sort.width for sort in self.sorts)

    @property
    def labels(self) -> set[str]:
        return {sort.label for sort in self.sorts if sort.label is not None}

    @property
    def explains(self) -> bool:
        return any(sort.explain for sort in self.sorts)

    @property
    def sorts(self) -> list[Sort]:
        """They are in the order in which they first occur."""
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
                event.kind,
                event.label,
                event.source,
                event.dated,
                event.learn,
                event.explain,
                event.flat,
                event.width,
                event.unchanged,
                event.id is None,
                event.served is None,
                event.taken_from is None,
            ]
            for event in self
        ]
        return list(map(Sort._make, numbers)), np.fromiter(found, np.int64, len(found))


def _floats(values: list[float | None]) -> Array:
    is_empty = not any(values) and values.count(None) == len(values)  # NumPy is slow with None
    return np.full(len(values), np.nan) if is_empty else np.array(values, float)
