"""Runs a sample through the real join, and looks for the settings under which more labels join."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stream_nb.cli.admin.findings import Finding
from stream_nb.engine.engine import Engine
from stream_nb.engine.join import misses
from stream_nb.engine.store.records import EARLY
from stream_nb.errors import listed, quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event, Kind
from stream_nb.events.inputs import role_of, schema_of
from stream_nb.model.input.features import spelled
from stream_nb.model.model import Model
from stream_nb.settings import Settings
from stream_nb.settings.events import InputSettings

_TOLERATED_SHARE = 0.01  # of the labels that could join
_LIKELY_SHARE = 0.5  # of a field's values must be events' ids, for it to be taken for the id


class JoinCounts(NamedTuple):
    joined: int  # labels that came apart from their event, and met it
    waiting: int
    misses: Counter[tuple[str, str]]


def join_findings(
    settings: Settings, events: list[Event], counts: Mapping[str, int]
) -> Iterator[Finding]:
    events = sorted(events, key=lambda event: event.record.timestamp or 0)
    by_id = settings.routes_by_id
    now = _joined(settings, events, by_id)
    faults = [
        *_routing(settings, events, now),
        *(
            finding
            for topic in settings.kafka.input
            for finding in _role(settings, events, topic, now)
        ),
    ]
    yield from faults
    if faults:
        return
    for (cause, detail), count in now.misses.most_common(3):
        serious = cause != misses.ID_REUSED and count > _TOLERATED_SHARE * now.joined
        text = f"{count:,} times in the sample, {misses.advice(cause, detail)}"
        yield Finding("fault" if serious else "warning", "join", text)
    if now.joined:
        yield Finding("ok", "join", f"labels in the sample that meet their events: {now.joined:,}")
    elif now.waiting and any(event.features for event in events):
        yield _unmatched(events, by_id or max(counts[event.record.source] for event in events) == 1)


def _joined(settings: Settings, events: list[Event], by_id: bool) -> JoinCounts:
    """Runs the join alone, and no model. Nothing is forgotten, since a sample has gaps."""
    labels = settings.labels.model_copy(update={"window": "36500d"})
    timeless = settings.model.model_copy(update={"half_life": None})
    engine = Engine(Model(settings.model_copy(update={"labels": labels, "model": timeless})))
    lanes: dict[int, list[Event]] = defaultdict(list)
    for event in events:
        lanes[0 if by_id else event.record.partition or 0].append(event)
    joined, waiting, found = 0, 0, Counter[tuple[str, str]]()
    for lane, each in lanes.items():
        plan = engine.join(each, lane)
        joined += sum(
            n for (_, result), n in plan.labels.items() if result in ("joined", "corrected")
        )
        waiting += int((plan.table.rows["state"] == EARLY).sum())
        found += plan.misses
    return JoinCounts(joined, waiting, found)


def _routing(settings: Settings, events: list[Event], now: JoinCounts) -> Iterator[Finding]:
    if settings.routes_by_id:
        return
    joined = _joined(settings, events, by_id=True).joined
    if joined > now.joined:
        fact = f"{joined - now.joined:,} of {joined:,} labels would not join"
        yield Finding("fault", "join", f"{fact}: {misses.advice(misses.OTHER_PARTITION)}")


def _role(
    settings: Settings, events: list[Event], topic: str, now: JoinCounts
) -> Iterator[Finding]:
    """Tries the topic as an input of labels, with whichever of its fields holds the events' ids."""
    own = [event for event in events if event.record.source == topic]
    others = [event for event in events if event.record.source != topic]
    ids = {event.id for event in others if event.features is not None and event.id is not None}
    if not own or not ids:
        return
    builder, keys = EventBuilder(settings), schema_of(settings, topic)
    fields = [builder.fields(event.record) for event in own]
    hits = Counter(name for each in fields for name, value in each.items() if spelled(value) in ids)
    path, count = max(hits.items(), key=lambda hit: (hit[1], hit[0] == keys.id), default=("", 0))
    if not count or (path != keys.id and count < _LIKELY_SHARE * min(len(own), len(ids))):
        return
    if role_of(settings, topic) == "labels" and path == keys.id:
        return
    changes = {"role": "labels"} | ({} if path == keys.id else {"id": path})
    cure = ", ".join(f"{name} = {quoted(value, 200)}" for name, value in changes.items())
    section = f"[inputs.{quoted(topic, 250) if '.' in topic else topic}]"
    if not any(event.label for event in own):
        if _is_a_second_part(own):
            names = listed([name for name in fields[0] if name != path])
            fact = f"{count:,} records of {topic} have an event's id, but no {quoted(keys.label)}"
            yield Finding(
                "fault",
                "join",
                f"{fact}; if they are labels, set {cure} under {section}, "
                f"with label = one of {names}",
            )
        return
    mended = settings.inputs.get(topic, InputSettings()).model_copy(update=changes)
    mended_settings = settings.model_copy(update={"inputs": settings.inputs | {topic: mended}})
    labels, _ = EventBuilder(mended_settings).build([event.record for event in own])
    merged = sorted([*others, *labels], key=lambda event: event.record.timestamp or 0)
    joined = _joined(mended_settings, merged, by_id=True).joined
    by_id = now if settings.routes_by_id else _joined(settings, events, by_id=True)
    if joined - by_id.joined > _TOLERATED_SHARE * joined:
        fact = f"{joined - now.joined:,} of {joined:,} labels from {topic} would not join"
        yield Finding("fault", "join", f"{fact}; set {cure} under {section}")


def _is_a_second_part(events: list[Event]) -> bool:
    return all(event.kind is Kind.UNLABELLED for event in events)


def _unmatched(events: list[Event], keys_are_free: bool) -> Finding:
    """No label met its event, so only the keys can tell whether one would."""
    keyings = [
        _keying(
            [
                event
                for event in events
                if event.id is not None and (event.features is None) == is_label
            ]
        )
        for is_label in (False, True)
    ]
    if not keys_are_free and (keyings[0] != keyings[1] or "no key" in keyings):
        fact = f"events have {keyings[0]}, and labels {keyings[1]}"
        return Finding(
            "fault", "join", f'{fact}; remove labels.routing = "key", or give both one key'
        )
    cure = "unless labels come much later than events, make their ids agree"
    return Finding("warning", "join", f"no sampled label has its event in the sample; {cure}")


def _keying(events: list[Event]) -> str:
    def keying(event: Event) -> str:
        if event.record.key is None:
            return "no key"
        return "their id as key" if event.record.key == str(event.id).encode() else "another key"

    return next((name for name, _ in Counter(map(keying, events)).most_common(1)), "no id")
