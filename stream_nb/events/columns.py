"""A batch of events, held by column. An object for each event is made only if it is asked for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, count
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from stream_nb.compiled import Array
from stream_nb.events.event import Event, Id, Kind
from stream_nb.events.senders import Sender
from stream_nb.records import Record

Item = TypeVar("Item")

NUMBERED = b"\xff"  # begins an id that a backtest made up, as no UTF-8 text does

_AFTER_TIME = "dated", "source", "width", "explain", "unchanged", "flat", "sender"  # in an Event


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
    sender: Sender | None = None
    learn: bool = True
    lacks_id: bool = False
    unanswered: bool = True  # no other worker has predicted it
    is_as_sent: bool = True  # it is no label that a backtest has taken out of another record


@dataclass(eq=False)
class EventColumns(Sequence[Event]):
    """Whoever changes one of the objects must pass them on in a new list."""

    records: list[Record]
    ids: list[Id | None]
    features: list[bytes]  # empty for a label
    times: Array  # NaN for an event without one
    sorts: list[Sort]
    sort_numbers: Array
    _objects: list[Event] | None = None

    @classmethod
    def of(cls, events: Iterable[Event] = ()) -> "EventColumns":
        if isinstance(events, EventColumns):
            return events
        events, numbers = list(events), defaultdict[tuple[object, ...], int](count().__next__)
        found = [
            numbers[
                *(event.kind, event.label, event.source, event.dated, event.width),
                *(event.explain, event.unchanged, event.flat, event.sender, event.learn),
                *(event.id is None, event.served is None, event.taken_from is None),
            ]
            for event in events
        ]
        return cls(
            [event.record for event in events],
            [event.id for event in events],
            [event.features or b"" for event in events],
            floats([event.time for event in events]),
            list(map(Sort._make, numbers)),
            np.array(found, np.int64),
            events,
        )

    @classmethod
    def chained(cls, parts: Sequence["EventColumns"]) -> "EventColumns":
        """Returns the events of these parts, which must be as the builder made them."""
        if len(parts) == 1:
            return parts[0]
        shifts = np.cumsum([0, *(len(part.sorts) for part in parts[:-1])])
        return cls(
            [*chain(*(part.records for part in parts))],
            [*chain(*(part.ids for part in parts))],
            [*chain(*(part.features for part in parts))],
            np.concatenate([part.times for part in parts]),
            [*chain(*(part.sorts for part in parts))],
            np.concatenate([part.sort_numbers + shifts[n] for n, part in enumerate(parts)]),
        )

    def subset(self, places: Array) -> "EventColumns":
        chosen, numbers = places.tolist(), self.sort_numbers[places]
        is_used = np.bincount(numbers, minlength=len(self.sorts)) > 0
        return EventColumns(
            picked(self.records, chosen),
            picked(self.ids, chosen),
            picked(self.features, chosen),
            self.times[places],
            list(compress(self.sorts, is_used)),
            (is_used.cumsum() - 1)[numbers],
            self._objects and picked(self._objects, chosen),
        )

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Event]:
        return iter(self.objects)

    @overload
    def __getitem__(self, place: int) -> Event: ...
    @overload
    def __getitem__(self, place: slice) -> "EventColumns": ...
    def __getitem__(self, place: int | slice) -> "Event | EventColumns":
        if isinstance(place, slice):
            return self.subset(np.arange(len(self))[place])
        return self.objects[place]

    @property
    def objects(self) -> list[Event]:
        if self._objects is None:
            kinds, labels, *rest = (
                self.by_sort((getattr(sort, name) for sort in self.sorts), object).tolist()
                for name in ("kind", "label", *_AFTER_TIME)
            )
            times = np.where(np.isnan(self.times), None, self.times).tolist()  # type: ignore[call-overload]
            packed = [own or None for own in self.features]
            columns = self.records, kinds, self.ids, packed, labels, times, *rest
            self._objects = list(map(Event, *columns))
        return self._objects

    def filled(self) -> "EventColumns":
        """Works out the derived columns now."""
        _ = self.widths, self.sizes, self.encoded_ids
        return self

    def take(self, places: Array) -> list[Event]:
        return picked(self.objects, places.tolist())

    @cached_property
    def encoded_ids(self) -> tuple[bytes, Array]:
        return encode_ids(self.ids)

    @cached_property
    def sizes(self) -> Array:
        return np.fromiter(map(len, self.features), np.int64, len(self))

    @cached_property
    def timestamps(self) -> Array:
        """It has NaN for a record without one."""
        if not any(sort.dated for sort in self.sorts):
            return self.times
        return floats([record.timestamp for record in self.records])

    @cached_property
    def widths(self) -> Array:
        return self.by_sort(sort.width for sort in self.sorts)

    @property
    def labels(self) -> set[str]:
        return {sort.label for sort in self.sorts if sort.label is not None}

    @property
    def explains(self) -> bool:
        return any(sort.explain for sort in self.sorts)

    def by_sort(self, values: Iterable[object], dtype: type = np.int64) -> Array:
        """Given a value for each sort, returns one for each event."""
        return np.fromiter(values, dtype).take(self.sort_numbers)


def picked(column: Sequence[Item], places: list[int]) -> list[Item]:
    return [column[place] for place in places]


def encode_ids(ids: Sequence[Any]) -> tuple[bytes, Array]:
    """Returns the ids' bytes one after another, and each one's size. No id has none."""
    with suppress(TypeError, UnicodeError):
        return "".join(ids).encode("ascii"), np.fromiter(map(len, ids), np.int64, len(ids))
    each = [
        key.encode() if isinstance(key, str) else b"" if key is None else NUMBERED + b"%d" % key
        for key in ids
    ]
    return b"".join(each), np.fromiter(map(len, each), np.int64, len(each))


def floats(values: list[float | None]) -> Array:
    """Returns an array with NaN for None."""
    is_empty = not any(values) and values.count(None) == len(values)  # NumPy is slow with None
    return np.full(len(values), np.nan) if is_empty else np.array(values, float)
