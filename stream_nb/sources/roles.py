"""Finds a log's files of labels, and warns where files and [inputs.NAME] sections do not fit."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from stream_nb.errors import InputError, toml_key
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Id, Kind
from stream_nb.events.inputs import role_of, schema_of, section_of
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.sources.batch import RecordBatch
from stream_nb.sources.parts import Part
from stream_nb.sources.reading import Reading

_SAMPLE_RECORDS = 1000
_MAX_INPUTS = 50
_FEW_PARTS = 8  # among more, files whose names differ only in digits are taken to be alike
_GLANCE_RECORDS = 100
_WITH_FEATURES = frozenset({Kind.UNLABELLED, Kind.LABELLED})


def find_label_parts(
    parts: Sequence[Part], settings: Settings, preview: Callable[[Part], Iterable[RecordBatch]]
) -> list[Part]:
    """Returns the parts that have the role "labels", or have no role and hold no event.

    `preview` reads a part. It is stopped at the first event, so a part with events costs little.
    """
    builder, found = EventBuilder(settings), []
    with_events, kinds_seen = set[str](), set[Kind]()
    for part in sorted(parts, key=lambda part: part.size is None):
        series = part.source if len(parts) <= _FEW_PARTS else re.sub(r"\d+", "", part.source)
        if _has_role(settings, part.input):
            if role_of(settings, part.input) == "labels":
                found.append(part)
            continue
        if part.kind == "mail folder" or series in with_events or len(with_events) >= _MAX_INPUTS:
            continue
        # A pipe may stay silent or never end, so it is waited for only where labels are lacking.
        if part.size is None and (found or not kinds_seen <= {Kind.UNLABELLED, Kind.TOMBSTONE}):
            continue
        kinds = _kinds_until_an_event(preview, part, builder)
        kinds_seen |= kinds
        if kinds & _WITH_FEATURES:
            with_events.add(series)
        elif Kind.LABEL in kinds:
            found.append(part)
    return found


def _kinds_until_an_event(
    preview: Callable[[Part], Iterable[RecordBatch]], part: Part, builder: EventBuilder
) -> set[Kind]:
    kinds = set[Kind]()
    try:
        for records, _ in preview(part):
            for start in range(0, len(records), _GLANCE_RECORDS):
                events, _ = builder.build(records[start : start + _GLANCE_RECORDS])
                kinds.update(event.kind for event in events)
                if kinds & _WITH_FEATURES:
                    return kinds
    except InputError:
        if part.size is None:  # a file's fault is reported in its turn, but a pipe has no other
            raise
    return kinds


def _has_role(settings: Settings, name: str) -> bool:
    return name in settings.inputs and "role" in settings.inputs[name].model_fields_set


def unmatched_sections(parts: Sequence[Part], settings: Settings) -> Iterator[str]:
    """A worker's config names topics that a replay may leave out, so most of these are no fault."""
    names = {part.input: part.source for part in parts}
    known = {*settings.inputs, *settings.kafka.input}
    strangers = {name.casefold(): source for name, source in names.items() if name not in known}
    has_events = any(name in known and role_of(settings, name) == "mixed" for name in names)
    for name, section in settings.inputs.items():
        matters = section.role == "labels" or schema_of(settings, name) != settings.events
        if name in names or not strangers or not matters:
            continue
        alike = difflib.get_close_matches(name.casefold(), strangers, 1, 0.75)
        alike += [other for other in strangers if name.casefold() in other]
        for_nothing = name not in settings.kafka.input and len(names) > 1
        if alike or for_nothing or (section.role == "mixed" and not has_events):
            source = strangers[alike[0]] if alike else list(strangers.values())[-1]
            yield (
                f"[{section_of(settings, name)}] matches no file, and {source} is read under "
                "[events]; a section is for the file whose name up to the first dot is the "
                "section's, so rename one of them if they belong together"
            )


class _Profile(NamedTuple):
    """Describes the start of one input."""

    part: Part
    ids: set[Id]
    features: set[str]
    labelled: bool  # nearly all of its records
    labels_alone: bool  # some of its records


class RoleWatch:
    """Compares the inputs as they are read, to find a file of labels that lacks its role."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._builder = EventBuilder(reading.settings)
        self._profiles: dict[str, _Profile] = {}
        self.found_labels = False  # for the events of another input

    def see(self, part: Part, records: list[Record]) -> None:
        if part.input in self._profiles or len(self._profiles) >= _MAX_INPUTS or not records:
            return
        new = self._profile(part, records[:_SAMPLE_RECORDS])
        self.found_labels |= new.labels_alone
        for old in self._profiles.values():
            self._compare(old, new)
            self._compare(new, old)
        self._profiles[part.input] = new

    def _profile(self, part: Part, records: list[Record]) -> _Profile:
        events = self._builder.build(records)[0]
        keys = schema_of(self._reading.settings, part.input)
        kinds = [event.kind for event in events]
        whole = [event.record for event in events if event.kind in _WITH_FEATURES]
        fields = {name for record in whole for name in self._builder.fields(record)}
        return _Profile(
            part,
            {event.id for event in events if event.id is not None},
            fields - {keys.id, keys.label, keys.time, keys.label_source, keys.tenant},
            kinds.count(Kind.LABELLED) > 0.5 * len(kinds),
            Kind.LABEL in kinds,
        )

    def _compare(self, events: _Profile, labels: _Profile) -> None:
        name = labels.part.input
        if not labels.labelled or _has_role(self._reading.settings, name):
            return
        unlike = 2 * len(events.features & labels.features) < len(events.features)
        same_ids = bool(events.ids & labels.ids)
        if events.labelled:  # then the one with fewer fields is the file of corrections
            suspect = same_ids and unlike and len(labels.features) <= len(events.features)
        else:
            suspect = unlike or (same_ids and bool(labels.features - events.features))
        if suspect:
            self.found_labels = True
            key = toml_key(name)
            cure = "" if labels.ids else f", and name its id column in inputs.{key}.id"
            self._reading.warn(
                f"{labels.part.source} has labels and other fields than {events.part.source}, so "
                "its records may be learned as events of their own; if they are labels for that "
                f'file, add [inputs.{key}] with role = "labels" to the config{cure}'
            )
