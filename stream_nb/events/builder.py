"""Turns records into events. A record is used whole or rejected whole, with a reason."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import msgspec

from stream_nb.errors import BadEvent, printable, quoted
from stream_nb.events.admission import Admission
from stream_nb.events.doubts import Doubts
from stream_nb.events.event import Event, Kind
from stream_nb.events.formats.connect import UNCHANGED
from stream_nb.events.formats.deserializer import Deserializer
from stream_nb.events.inputs import input_name
from stream_nb.events.paths import Body, by_path
from stream_nb.events.schema import Parts, Schema, parse_usual
from stream_nb.model.input.features import Flat, pack, spelled
from stream_nb.records import Record, Rejection
from stream_nb.settings import Settings

MAX_WARNINGS = 50

_MAX_SOURCES = 1000
_WATCHED_SOURCES = 20
# Looking a member up in its enum takes a tenth of the time that an event does.
_UNLABELLED, _LABELLED = Kind.UNLABELLED, Kind.LABELLED
_LABEL, _WITHDRAWAL = Kind.LABEL, Kind.WITHDRAWAL
# The first bytes of these two in MessagePack. To look for a byte is quicker than for a value.
_NULL, _LIKE_UNCHANGED = 0xC0, 0xA0 + len(UNCHANGED)

_encode = msgspec.msgpack.Encoder().encode


class _Input(NamedTuple):
    name: str
    schema: Schema
    doubts: Doubts


class EventBuilder:
    """Each method raises Unavailable while a Schema Registry is down, and may be called again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._deserializer = Deserializer(settings.registry)
        self._sources: dict[tuple[str, bool], _Input] = {}
        self._other_files = self._new_input("")
        self._admission = Admission(settings)
        self.warnings: list[str] = []

    def build(self, records: Iterable[Record]) -> tuple[list[Event], list[Rejection]]:
        """It is one loop, since each call for each record would add a twentieth to the time."""
        events, rejections = [], []
        self._deserializer.begin_batch()
        admit, safe_width, origin = self._admission.admit, self._admission.safe_width, None
        for record in records:
            if record.source != origin:
                origin, (name, schema, doubts) = record.source, self._input(record)
                known_labels, only_labels = schema.known_labels, schema.only_labels
                usual, max_bytes, watching = schema.usual, schema.max_bytes, True
            if watching:
                watching = doubts.watch(record)
            try:
                source, flat, parts = name, False, None
                if usual and record.body is None and len(record.value) <= max_bytes:
                    try:  # noqa: SIM105
                        parts = parse_usual(record.value)
                    except (ValueError, RecursionError):
                        pass
                if parts is None:
                    if (parts := schema.parts(record)) is None:
                        events.append(Event(record, Kind.TOMBSTONE, time=record.timestamp))
                        continue
                    usual, flat = schema.usual, parts.flat
                    if parts.source is not None and (parts.label is not None or parts.retract):
                        source = schema.source(parts.source) or name

                key, label, features = parts.id, parts.label, parts.features
                if type(key) is not str:
                    key = schema.id(key, record)
                if type(label) is str and label in known_labels:
                    label = known_labels[label]
                elif label is not None:
                    label = schema.label(label)
                time, dated = record.timestamp, False
                if parts.time is not None and (own := schema.time(parts.time, time)) is not None:
                    time, dated = own, True

                if features is not None and not (parts.retract or only_labels):
                    if (width := len(features)) > safe_width:
                        self._admission.check_width(features)
                    if admit:
                        width = len(features := admit(features))
                    try:
                        packed = _encode(features)
                    except OverflowError:
                        packed = pack(features)
                    unchanged: tuple[str, ...] = ()
                    if _LIKE_UNCHANGED in packed and UNCHANGED in features.values():
                        unchanged, features = _split_unchanged(features)
                        packed, width = pack(features), len(features)
                    if _NULL in packed and _all_null(features):
                        width = 0
                    if width or label is None or _is_event(parts, key, flat, features):
                        event = Event(
                            record,
                            _UNLABELLED if label is None else _LABELLED,
                            key,
                            packed,
                            label,
                            time,
                            dated,
                            "" if label is None else source,
                            width,
                            parts.explain is True,
                            unchanged,
                            flat,
                        )
                        events.append(event)
                        continue
                kind, label = (_WITHDRAWAL, None) if parts.retract else (_LABEL, label)
                if key is None or (kind is _LABEL and label is None):
                    raise _incomplete(parts, label, schema)
                events.append(Event(record, kind, key, None, label, time, dated, source))
            except BadEvent as fault:
                rejections.append(Rejection(record, fault.reason, str(fault)))
        return events, rejections

    def body(self, record: Record) -> Body:
        """Deserialized and out of its envelope; empty for a tombstone. Raises BadEvent."""
        return self._input(record).schema.body(record) or {}

    def fields(self, record: Record) -> Body:
        """Every value by dotted path, those under `features` unprefixed. Empty if unreadable."""
        try:
            body = self.body(record)
        except BadEvent:
            return {}
        features = body.pop("features") if type(body.get("features")) is dict else {}
        return by_path(body) | by_path(features)

    def _input(self, record: Record) -> _Input:
        key = record.source, record.partition is not None
        if found := self._sources.get(key):
            return found
        name = input_name(*key)
        if record.partition is not None or name in self._settings.inputs:
            found = self._new_input(name)
        else:  # A folder may have any number of files, so these share a schema and its warnings.
            found = self._other_files._replace(name=name)
            if len(self._sources) < _WATCHED_SOURCES:
                found.doubts.renew()
        if len(self._sources) >= _MAX_SOURCES:
            self._sources.popitem()
        self._sources[key] = found
        return found

    def _new_input(self, name: str) -> _Input:
        warn = partial(self._warn, f"{printable(name)}: " if name else "")
        schema = Schema(self._settings, name, self._deserializer, warn)
        return _Input(name, schema, Doubts(self._settings, schema, warn))

    def _warn(self, prefix: str, message: str) -> None:
        if len(self.warnings) < MAX_WARNINGS and prefix + message not in self.warnings:
            self.warnings.append(prefix + message)


def _split_unchanged(features: Flat) -> tuple[tuple[str, ...], Flat]:
    names = tuple(name for name, value in features.items() if value == UNCHANGED)
    return names, {name: value for name, value in features.items() if value != UNCHANGED}


def _all_null(features: Flat) -> bool:
    return all(value is None for value in features.values())


def _is_event(parts: Parts, key: str | None, flat: bool, kept: Flat) -> bool:
    """Whether a labelled record with nothing to count is an event, and not another's label."""
    if key is None:
        return bool(kept) or not flat
    # Ignored values in a `features` object still make an event.
    given = () if flat or not parts.features else parts.features.values()
    return any(value not in (None, UNCHANGED) for value in given)


def _incomplete(parts: Parts, label: str | None, schema: Schema) -> BadEvent:
    keys, section = schema.keys, schema.section
    if parts.retract or label:
        what = "a withdrawal" if parts.retract else "a label alone"
        fact = f"{what} needs the {quoted(keys.id)} of its event"
        return BadEvent("bad_event", f"{fact}; see {section}.id")
    fact = "the event has neither features nor a label"
    if schema.only_labels:
        fact = f'the input has the role "labels", but the record has none at {quoted(keys.label)}'
    if keys.rename_labels.get(spelled(parts.label)) == "":
        return BadEvent("bad_event", f"{fact}, once {section}.rename_labels has dropped it")
    return BadEvent("bad_event", f"{fact}; see {section}.label")
