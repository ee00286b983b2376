"""Turns records into events. A record is used whole or rejected whole, with a reason."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.errors import BadEvent, printable, quoted
from stream_nb.events.admission import Admission
from stream_nb.events.columns import EventColumns, Sort, floats, picked
from stream_nb.events.doubts import Doubts
from stream_nb.events.event import Kind
from stream_nb.events.formats.connect import UNCHANGED
from stream_nb.events.formats.deserializer import Deserializer
from stream_nb.events.inputs import input_name
from stream_nb.events.paths import Body, by_path
from stream_nb.events.schema import FoundParts, Parts, Schema
from stream_nb.events.senders import Sender, unsourced
from stream_nb.model.input.features import Flat, pack, spelled
from stream_nb.records import Record, Rejection
from stream_nb.settings import Settings

MAX_WARNINGS = 50

_MAX_SOURCES = 1000
_WATCHED_SOURCES = 20
_NULL = 0xC0  # in MessagePack. To look for a byte is quicker than for a value
_NO_FEATURES = -1  # in place of a width
_TOMBSTONE, _UNREADABLE = FoundParts(), FoundParts()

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

    def build(self, records: Iterable[Record]) -> tuple[EventColumns, list[Rejection]]:
        records = list(records)
        self._deserializer.begin_batch()
        sources = [record.source for record in records]
        if not records or sources.count(sources[0]) == len(sources):
            return self._build(records) if records else (EventColumns.of(), [])
        by_source: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            by_source[record.source].append(record)
        built = [self._build(own) for own in by_source.values()]
        places = {id(record): place for place, record in enumerate(records)}
        events = EventColumns.chained([events for events, _ in built])
        order = np.array([places[id(record)] for record in events.records], int).argsort()
        rejections = [bad for _, own in built for bad in own]
        return events.subset(order), sorted(rejections, key=lambda bad: places[id(bad.record)])

    def expect(self, lengths: Mapping[str, int]) -> None:
        """From now on, vectors must have the lengths that the model has learned."""
        self._admission.expect(lengths)

    def _build(self, records: list[Record]) -> tuple[EventColumns, list[Rejection]]:
        name, schema, doubts = self._input(records[0])
        for record in records:
            if not doubts.watch(record):
                break
        return _Columns(records, name, schema, self._admission).events()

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


class _Columns:
    """One input's records on their way to events, a column at a time.

    Most values need no work, so each step finds those that do, and touches only them. A record
    keeps its first fault.
    """

    def __init__(
        self, records: list[Record], name: str, schema: Schema, admission: Admission
    ) -> None:
        self._records, self._name, self._schema, self._admission = records, name, schema, admission
        self._faults: dict[int, BadEvent] = {}
        self._flat, self._sources = [False] * len(records), [name] * len(records)
        self._unchanged: list[tuple[str, ...]] = [()] * len(records)
        self._tombstones = [False] * len(records)
        self._senders: list[Sender | None] = [None] * len(records)
        self._parts = self._parse()

    def events(self) -> tuple[EventColumns, list[Rejection]]:
        parts, ids, labels = self._parts, self._ids(), self._labels()
        times, dated = self._times()
        retracts = [each.retract for each in parts]
        features, widths = self._features(ids, labels, retracts)
        if self._schema.has_tenants:
            ids, features = self._scoped(ids, features)
        lack_ids = [False] * len(ids) if all(ids) else [key is None for key in ids]
        distinct, sort_numbers = _distinct_rows(
            *(labels, self._sources, dated, [each.explain for each in parts], widths),
            *(self._flat, self._senders, self._unchanged, lack_ids, retracts, self._tombstones),
        )
        sorts = [_sort(*values) for values in distinct]
        for number, sort in enumerate(sorts):
            is_alone = sort.kind in (Kind.LABEL, Kind.WITHDRAWAL)
            if is_alone and (sort.lacks_id or (sort.kind is Kind.LABEL and sort.label is None)):
                for place in np.flatnonzero(sort_numbers == number).tolist():
                    fault = _incomplete(parts[place], sort.label, self._schema)
                    self._faults.setdefault(place, fault)
        events = EventColumns(self._records, ids, features, floats(times), sorts, sort_numbers)
        if not self._faults:
            return events, []
        faults = sorted(self._faults.items())
        good = np.delete(np.arange(len(events)), [place for place, _ in faults])
        rejections = [Rejection(self._records[n], fault.reason, str(fault)) for n, fault in faults]
        return events.subset(good), rejections

    def _parse(self) -> Sequence[Parts]:
        records, schema = self._records, self._schema
        values = [record.value for record in records if record.body is None]
        are_bytes = schema.usual and len(values) == len(records)
        if are_bytes and max(map(len, values)) <= schema.max_bytes:
            with suppress(ValueError, RecursionError):
                return list(map(schema.parse_usual, values))
        parts: list[Parts] = [_UNREADABLE] * len(records)
        self._mend(parts, range(len(records)), self._parts_of)
        return parts

    def _parts_of(self, place: int) -> Parts:
        record, schema = self._records[place], self._schema
        if schema.usual and record.body is None and len(record.value) <= schema.max_bytes:
            try:
                return schema.parse_usual(record.value)
            except (ValueError, RecursionError):
                pass
        if (parts := schema.parts(record)) is None:
            self._tombstones[place] = True
            return _TOMBSTONE
        self._flat[place], self._senders[place] = parts.flat, parts.sender
        if parts.source is not None and (parts.label is not None or parts.retract):
            self._sources[place] = schema.source(parts.source) or self._name
        return parts

    def _ids(self) -> list[Any]:
        ids, schema, parts = [each.id for each in self._parts], self._schema, self._parts
        if (types := {*map(type, ids)}) != {str} and (int in types or schema.keys.id_from_key):
            unchecked = (n for n, own in enumerate(parts) if type(own) is not FoundParts)
            odd = [n for n in unchecked if type(ids[n]) is not str]
            self._mend(ids, odd, lambda place: schema.id(ids[place], self._records[place]))
        for place, own in enumerate(self._senders) if schema.has_senders else ():
            if type(key := ids[place]) is str and not (own and own.is_sure):
                ids[place], named = unsourced(key)
                self._senders[place] = named or own
        return ids

    def _labels(self) -> list[str | None]:
        given, known = [each.label for each in self._parts], self._schema.known_labels
        with suppress(KeyError, TypeError):
            return [label if label is None else known[label] for label in given]
        labels = [known.get(label) if type(label) is str else None for label in given]
        new = [n for n, label in enumerate(labels) if label is None and given[n] is not None]
        self._mend(labels, new, lambda place: self._schema.label(given[place]))
        return labels

    def _times(self) -> tuple[list[float | None], list[bool]]:
        """Returns each record's time, and whether that is its own."""
        timestamps = [record.timestamp for record in self._records]
        given = [each.time for each in self._parts]
        if given.count(None) == len(given):
            return timestamps, [False] * len(given)
        own: list[float | None] = [None] * len(given)
        places = [place for place, time in enumerate(given) if time is not None]
        is_file = self._records[0].partition is None
        self._schema.times.see(picked(given, places), of_one_writer=is_file)
        self._mend(own, places, lambda place: self._schema.time(given[place], timestamps[place]))
        times = [timestamps[place] if time is None else time for place, time in enumerate(own)]
        return times, [time is not None for time in own]

    def _features(
        self, ids: list[Any], labels: list[str | None], retracts: list[bool | None]
    ) -> tuple[list[bytes], list[int]]:
        """Returns each record's packed features, which are empty for a label, and their count."""
        admission, parts = self._admission, self._parts
        given: list[Any] = [each.features for each in parts]
        if self._schema.only_labels or any(retracts):
            is_label = self._schema.only_labels
            given = [None if is_label or retracts[n] else own for n, own in enumerate(given)]
        widths = _widths(given)
        if max(widths) > admission.safe_width:
            wide = [place for place, width in enumerate(widths) if width > admission.safe_width]
            self._mend([None] * len(given), wide, lambda n: admission.check_width(given[n]))
        if admit := admission.admit:
            places = [place for place, width in enumerate(widths) if width > 0]
            self._mend(given, places, lambda place: _admitted(admit, given[place]))
            widths = _widths(given)
        try:
            packed = [b"" if own is None else _encode(own) for own in given]
        except OverflowError:
            packed = [b"" if own is None else pack(own) for own in given]
        joined = b"".join(packed)
        if UNCHANGED.encode() in joined:
            for place in (n for n, own in enumerate(given) if own and UNCHANGED in own.values()):
                self._unchanged[place], given[place] = _split_unchanged(given[place])
                packed[place], widths[place] = pack(given[place]), len(given[place])
        if _NULL in joined:
            for place, own in enumerate(packed):
                if _NULL in own and all(value is None for value in given[place].values()):
                    widths[place] = 0
        for place in [n for n, width in enumerate(widths) if not width] if 0 in widths else ():
            is_event = _is_event(parts[place], ids[place], self._flat[place], given[place])
            if labels[place] is not None and not is_event:
                packed[place], widths[place] = b"", _NO_FEATURES
        return packed, widths

    def _scoped(self, ids: list[Any], features: list[bytes]) -> tuple[list[Any], list[bytes]]:
        """Returns the ids and the features with their tenants in them."""
        schema, given = self._schema, [getattr(each, "tenant", None) for each in self._parts]
        known, stranger = schema.known_tenants.get, ("", b"")
        starts = [known(own, stranger) if type(own) in (str, int) else stranger for own in given]
        new = [n for n, own in enumerate(starts) if own is stranger and not self._tombstones[n]]
        self._mend(starts, new, lambda place: schema.tenant(given[place]))
        scoped = [key and f"{own[0]}{key}" for key, own in zip(ids, starts, strict=True)]
        return scoped, [
            packed and own[1] + packed for packed, own in zip(features, starts, strict=True)
        ]

    def _mend(self, column: list[Any], places: Iterable[int], value: Callable[[int], Any]) -> None:
        faults = self._faults
        for place in places:
            try:
                column[place] = value(place)
            except BadEvent as fault:
                faults.setdefault(place, fault.with_traceback(None))


def _distinct_rows(*columns: list[Any]) -> tuple[list[list[Any]], Array]:
    """Returns the distinct rows of these columns, and each row's number among them."""
    numbers, first = defaultdict[tuple[Any, ...], int](count().__next__), [c[0] for c in columns]
    varying = [n for n, own in enumerate(columns) if own != [first[n]] * len(own)]
    if not varying:
        return [first], np.zeros(len(columns[0]), np.int64)
    rows = zip(*(columns[n] for n in varying), strict=True)
    found = np.fromiter(map(numbers.__getitem__, rows), np.int64, len(columns[0]))
    changes = (dict(zip(varying, row, strict=True)) for row in numbers)
    return [[own.get(n, value) for n, value in enumerate(first)] for own in changes], found


def _sort(
    label: str | None,
    source: str,
    dated: bool,
    explain: bool | None,
    width: int,
    flat: bool,
    sender: Sender | None,
    unchanged: tuple[str, ...],
    lacks_id: bool,
    retract: bool | None,
    is_tombstone: bool,
) -> Sort:
    if width == _NO_FEATURES:
        kind = Kind.TOMBSTONE if is_tombstone else Kind.WITHDRAWAL if retract else Kind.LABEL
        label, source = None if retract else label, "" if is_tombstone else source
        return Sort(kind, label, source, dated, sender=sender, lacks_id=lacks_id)
    kind, source = (Kind.UNLABELLED, "") if label is None else (Kind.LABELLED, source)
    form = width, explain is True, unchanged, flat, sender
    return Sort(kind, label, source, dated, *form, lacks_id=lacks_id)


def _widths(features: list[Flat | None]) -> list[int]:
    return [_NO_FEATURES if own is None else len(own) for own in features]


def _admitted(admit: Callable[[Flat], Flat], features: Flat) -> Flat:
    """The mark of an unchanged column stands for a value of any type. It is rare, so seen last."""
    try:
        return admit(features)
    except BadEvent:
        names, changed = _split_unchanged(features)
        return admit(changed) | dict.fromkeys(names, UNCHANGED)


def _split_unchanged(features: Flat) -> tuple[tuple[str, ...], Flat]:
    names = tuple(name for name, value in features.items() if value == UNCHANGED)
    return names, {name: value for name, value in features.items() if value != UNCHANGED}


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
