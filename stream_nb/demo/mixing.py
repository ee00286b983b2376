"""Turns labelled events into production's mix: labels come inside, later by id, or never."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event
from stream_nb.events.inputs import input_of, schema_of
from stream_nb.events.paths import Body, find, take
from stream_nb.records import Record, Rejection
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds
from stream_nb.settings.events import EventSettings

Delivery = Literal["inline", "late", "never"]
Item = Record | Rejection | None  # None ends a batch

_DELAY_EVENTS = 20


class _Late(NamedTuple):
    label: Record
    number: int  # of its event
    time: float


def mix(
    items: Iterable[Item], deliveries: Sequence[Delivery], settings: Settings
) -> Iterator[Item]:
    """Turns labelled events into a mix of events and labels.

    Whatever is not a labelled event passes unchanged.
    """
    builder, turns = EventBuilder(settings), cycle(deliveries)
    patience = seconds(settings.labels.window) / 2  # or the worker would have forgotten the event
    waiting: dict[str, _Late] = {}
    number = 0
    for item in items:
        events = builder.build([item])[0] if isinstance(item, Record) else []
        if not events:
            yield item
            continue
        event, number = events[0], number + 1
        time = event.time or 0.0
        for event_id, late in list(waiting.items()):
            overdue = number - late.number > _DELAY_EVENTS or time - late.time > patience
            if overdue or event_id == event.id:
                yield waiting.pop(event_id).label
        delivery = "inline" if event.features is None or event.label is None else next(turns)
        event_id, record = str(event.id or f"demo-{number}"), event.record
        parts = None
        if delivery != "inline" and can_split(record, settings):
            parts = _split(builder.body(record), event, event_id, _keys(record, settings))
        yield parts[0] if parts else item
        if parts and delivery == "late":
            waiting[event_id] = _Late(parts[1], number, time)
    yield from (late.label for late in waiting.values())


def can_split(record: Record, settings: Settings) -> bool:
    """Tells whether a record can be split into an event and its label.

    The halves are plain JSON, which a worker rejects where it needs an envelope.
    """
    return _keys(record, settings).envelope in ("none", "connect")


def _keys(record: Record, settings: Settings) -> EventSettings:
    return schema_of(settings, input_of(record))


def _split(body: Body, event: Event, event_id: str, keys: EventSettings) -> tuple[Record, Record]:
    """Returns the event without its label, and the label alone."""
    label = {keys.id: event_id, keys.label: take(body, keys.label)}
    for path in (keys.time, keys.label_source, keys.tenant):
        if path and (value := find(body, path)) is not None:
            label[path] = value
    if event.id is None:
        take(body, keys.id)
        body[keys.id] = event_id
    headers = [header for header in event.record.headers if header[0] != "__value_schema_id"]
    plain, encode = replace(event.record, headers=headers, body=None), msgspec.json.encode
    return replace(plain, value=encode(body)), replace(plain, value=encode(label))
