"""Builds events from values, as one topic's records."""

import json

from stream_nb.events.builder import EventBuilder
from stream_nb.model.input.features import unpack
from stream_nb.records import Record
from stream_nb.settings.loading import validate_settings

NOON = 1_704_110_400  # 2024-01-01T12:00:00Z


def builder_for(**sections):
    return EventBuilder(validate_settings(sections))


def record_of(value, offset=4812, source="events", partition=3, **rest):
    value = value if isinstance(value, bytes) else json.dumps(value).encode()
    return Record(value, source, offset, partition, **rest)


def built(builder, value, **record):
    """The event, or the rejection."""
    events, rejections = builder.build([record_of(value, **record)])
    (result,) = [*events, *rejections]
    return result


def decoded(value, record=None, **sections):
    return built(builder_for(**sections), value, **(record or {}))


def features(event):
    return unpack(event.features)
