"""Sends a log to the input topics, keyed by id, so that an event and its label stay together."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec

from stream_nb.errors import InputError, quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event
from stream_nb.events.inputs import input_of, role_of, schema_of, section_of
from stream_nb.kafka.interface import Broker, Outgoing
from stream_nb.records import Record, Rejection
from stream_nb.settings import Settings
from stream_nb.settings.events import InputSettings
from stream_nb.sources.batch import RecordBatch
from stream_nb.tenancy import unscoped

_SENDS_A_SECOND = 50  # under a rate
_RECORD_OVERHEAD = 200  # bytes that a batch of one record adds


class Sent(NamedTuple):
    """One step of a feed: the broker has these events, and was not sent these rejections."""

    events: list[Event]
    rejections: list[Rejection]
    topics: Collection[str] = ()


def feed(
    batches: Iterable[RecordBatch],
    broker: Broker,
    settings: Settings,
    rate: float | None = None,
    builder: EventBuilder | None = None,
) -> Iterator[Sent]:
    """Sends as it is iterated, so a caller stops it by closing it. `rate` is in events a second."""
    builder, topics = builder or EventBuilder(settings), _Topics(broker, settings)
    due = time.monotonic()
    with closing(broker.sender()) as sender:
        for records, unread in batches:
            events, undecoded = builder.build(records)
            addressed, oversized = topics.address(events.objects)
            if rejections := [*unread, *undecoded, *oversized]:
                yield Sent([], sorted(rejections, key=lambda r: (r.record.source, r.record.offset)))
            step = int(min(rate / _SENDS_A_SECOND, len(addressed)) if rate else len(addressed)) or 1
            for start in range(0, len(addressed), step):
                part = addressed[start : start + step]
                if rate:
                    now = time.monotonic()
                    time.sleep(max(due - now, 0))
                    # A pause in the input is not made up for by a burst.
                    due = max(due, now - 0.2) + len(part) / rate
                sender.send([outgoing for _, outgoing in part])
                yield Sent([event for event, _ in part], [], {sent.topic for _, sent in part})


def topic_of(name: str, settings: Settings) -> str:
    """Returns the topic that the records of this input are sent to."""
    return name if name in settings.kafka.input else settings.kafka.input[0]


def as_the_worker_reads(settings: Settings) -> Settings:
    """Returns settings under which files are read as a worker will read their topics.

    A file without a section of its own goes to the first topic, and so has that one's schema.
    """
    first = settings.kafka.input[0]
    if first not in settings.inputs:
        return settings
    inputs = {
        name: InputSettings(role=role_of(settings, name), **dict(schema_of(settings, name)))
        for name in (*settings.kafka.input, *settings.inputs)
    }
    return settings.model_copy(update={"events": schema_of(settings, first), "inputs": inputs})


def misdirected(names: Iterable[str], settings: Settings) -> Iterator[str]:
    for name in dict.fromkeys(names):
        topic = topic_of(name, settings)
        here, there = (
            (schema_of(settings, side), role_of(settings, side)) for side in (name, topic)
        )
        if name in settings.inputs and here != there:
            yield (
                f"{quoted(name)} is sent to {quoted(topic)}, where a worker does not read it under "
                f"[{section_of(settings, name)}]; add it to kafka.input"
            )


class _Topics:
    def __init__(self, broker: Broker, settings: Settings) -> None:
        self._broker, self._settings = broker, settings
        self._limits: dict[str, int] = {}
        self._limit(settings.kafka.input[0])

    def address(self, events: list[Event]) -> tuple[list[tuple[Event, Outgoing]], list[Rejection]]:
        addressed, oversized = [], []
        for _, group in groupby(events, attrgetter("record.source")):
            run = list(group)
            name = input_of(run[0].record)
            limit = self._limit(topic := topic_of(name, self._settings))
            for event in run:
                record = event.record
                value = record.value if record.body is None else msgspec.json.encode(record.body)
                key = record.key if event.id is None else unscoped(str(event.id))[1].encode()
                if len(value) + len(key or b"") > limit:
                    oversized.append(_too_large(record, limit))
                else:
                    addressed.append((event, Outgoing(topic, value, key, record.headers)))
        return addressed, oversized

    def _limit(self, topic: str) -> int:
        """Returns the size of the largest record that a topic takes, creating it if need be."""
        if topic not in self._limits:
            self._create(topic)
            try:
                config = self._broker.topic_config(topic)
            except InputError:  # a producer need not have the right to read it
                config = {}
            self._limits[topic] = int(config.get("max.message.bytes", 2**31)) - _RECORD_OVERHEAD
        return self._limits[topic]

    def _create(self, topic: str) -> None:
        if topic in self._broker.partition_counts([topic]):
            return
        if not self._settings.kafka.create_topics:
            raise InputError(
                f"there is no topic {quoted(topic)}; create it, or set kafka.create_topics = true"
            )
        self._broker.create_topic(topic, None, {})


def _too_large(record: Record, limit: int) -> Rejection:
    detail = f"larger than the topic takes ({limit:,} bytes); raise its max.message.bytes"
    return Rejection(record, "too_large", detail)
