"""Events with the columns that several stages need. Each pass over them is slow, so it is kept."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress, count, repeat
from typing import Any, NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.events.event import Event, Id, Kind
from stream_nb.records import Record

NUMBERED = b"\xff"  # begins an id that a backtest made up, as no UTF-8 text does

_AFTER_TIME = "dated", "source", "width", "explain", "unchanged", "flat"  # in an Event


class Sort(NamedTuple):
    """What many of a batch's events have in common."""

    kind: Kind
    label: str | None
    source: str
    dated: bool
    width: int = 0
    explain: bool = False
    unchanged: tuple[str, ...] = ()
    flat: bool = False
    learn: bool = True
    lacks_id: bool = False
    unanswered: bool = True  # no other worker has predicted it
    is_as_sent: bool = True  # it is no label that a backtest has taken out of another record


class EventColumns(list[Event]):
    """Whoever changes an event must pass on a new list."""

    @classmethod
    def of(cls, events: Sequence[Event]) -> "EventColumns":
        return events if isinstance(events, EventColumns) else cls(events)

    @classmethod
    def assembled(
        cls,
        records: list[Record],
        ids: list[Id | None],
        features: list[bytes],
        times: list[float | None],
        sorts: list[Sort],
        sort_numbers: Array,
    ) -> "EventColumns":
        """Makes the events from their columns, and keeps those."""

        def column(name: str) -> Iterable[Any]:
            values = [getattr(sort, name) for sort in sorts]
            if values.count(values[0]) == len(values):
                return repeat(values[0])
            each: list[Any] = np.fromiter(values, object).take(sort_numbers).tolist()
            return each

        kinds, labels, *rest = map(column, ("kind", "label", *_AFTER_TIME))
        packed = [own or None for own in features]
        events = cls(map(Event, records, kinds, ids, packed, labels, times, *rest))
        events.records, events.ids, events.features = records, ids, features
        events.times, events._sorted = _floats(times), (sorts, sort_numbers)
        return events

    def subset(self, places: Array) -> "EventColumns":
        """Returns the events at these places, with their columns."""
        pick, numbers = places.tolist(), self.sort_numbers[places]
        events = EventColumns(map(self.__getitem__, pick))
        events.ids = list(map(self.ids.__getitem__, pick))
        events.features = list(map(self.features.__getitem__, pick))
        is_used = np.bincount(numbers, minlength=len(self.sorts)) > 0
        events._sorted = list(compress(self.sorts, is_used)), (is_used.cumsum() - 1)[numbers]
        events.times, events.sizes = self.times[places], self.sizes[places]
        return events

    def filled(self) -> "EventColumns":
        """Takes every column now."""
        _ = self.widths, self.sizes, self.times, self.encoded_ids
        return self

    def take(self, places: Array) -> list[Event]:
        return list(map(self.__getitem__, places.tolist()))

    @cached_property
    def records(self) -> list[Record]:
        return [event.record for event in self]

    @cached_property
    def encoded_ids(self) -> tuple[bytes, Array]:
        return encode_ids(self.ids)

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
        return _floats([record.timestamp for record in self.records])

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
                event.width,
                event.explain,
                event.unchanged,
                event.flat,
                event.learn,
                event.id is None,
                event.served is None,
                event.taken_from is None,
            ]
            for event in self
        ]
        return list(map(Sort._make, numbers)), np.fromiter(found, np.int64, len(found))


def encode_ids(ids: Sequence[Any]) -> tuple[bytes, Array]:
    """Returns the ids' bytes one after another, and each one's size. No id has none."""
    with suppress(TypeError, UnicodeError):
        return "".join(ids).encode("ascii"), np.fromiter(map(len, ids), np.int64, len(ids))
    each = [
        key.encode() if isinstance(key, str) else b"" if key is None else NUMBERED + b"%d" % key
        for key in ids
    ]
    return b"".join(each), np.fromiter(map(len, each), np.int64, len(each))


def _floats(values: list[float | None]) -> Array:
    is_empty = not any(values) and values.count(None) == len(values)  # NumPy is slow with None
    return np.full(len(values), np.nan) if is_empty else np.array(values, float)
