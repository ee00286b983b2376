"""Compares the fields of the latest events with those that the group's model has learned."""

from collections import Counter
from collections.abc import Iterator, Mapping

from stream_nb.changelog.restoring import restored
from stream_nb.cli.admin.findings import Finding
from stream_nb.errors import listed, quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event
from stream_nb.events.inputs import schema_of
from stream_nb.kafka.interface import Broker
from stream_nb.model.input.features import unpack
from stream_nb.model.input.fields import Fields
from stream_nb.model.inspect.presence import learned_shares
from stream_nb.settings import Settings

_LATEST = 100  # events; few, so that older ones do not hide a recent change
_MIN_EXPECTED = 10  # events that should have had a field, before its absence means anything
_VANISHED = 0.2  # of those, at most this share had it
_COMMON = 0.5  # a field that this share of the learned events had is one that the model relies on
_SHOWN = 5


def field_findings(
    broker: Broker, settings: Settings, builder: EventBuilder, events: list[Event]
) -> Iterator[Finding]:
    whole = [event for event in events if event.features is not None]
    latest = sorted(whole, key=lambda event: event.record.timestamp or 0)[-_LATEST:]
    with restored(broker, settings) as reader:
        learned = learned_shares(reader.state.engine.model)
    wanted = Fields(settings.model, settings.features)
    expected = {
        name: share
        for name, share in sorted(learned.items(), key=lambda pair: -pair[1])
        if share * len(latest) >= _MIN_EXPECTED and not _is_ignored(wanted, name)
    }
    found = Counter(name for event in latest for name in _given(unpack(event.features or b"")))
    vanished = [
        name for name in expected if found[name] <= _VANISHED * expected[name] * len(latest)
    ]
    if not vanished:
        if expected:
            text = f"the latest {len(latest)} events have the fields that the model has learned"
            yield Finding("ok", "fields", text)
        return
    newcomers = _newcomers(found, len(latest), learned)
    cure = "mend the producer"
    if not newcomers and (newcomers := _left_out(settings, builder, latest, found)):
        cure = f"most have {listed(newcomers[:_SHOWN])}, which the settings leave out; {cure}"
    elif newcomers:
        cure = f"most have {listed(newcomers[:_SHOWN])}, which is new to the model; {cure}"
    for name in vanished[:_SHOWN]:
        yield Finding(
            "fault" if newcomers or expected[name] >= _COMMON else "warning",
            "fields",
            f"{found[name] or 'none'} of the latest {len(latest)} events "
            f"{'have' if found[name] > 1 else 'has'} {quoted(name)}, but the model learned it from "
            f"about {expected[name]:.0%} of its labels; {cure}, or if the field is gone for good, "
            'give it type = "ignore"',
        )


def _is_ignored(fields: Fields, name: str) -> bool:
    declared = fields.declaration(name)
    return declared is not None and declared.type == "ignore"


def _given(values: Mapping[str, object]) -> list[str]:
    return [name for name, value in values.items() if value is not None]


def _newcomers(found: Counter[str], events: int, learned: Mapping[str, float]) -> list[str]:
    """Fields that most events have and most learned ones lacked, the least known first."""
    names = [name for name in found if found[name] / events - learned.get(name, 0) > _COMMON]
    return sorted(names, key=lambda name: learned.get(name, 0))


def _left_out(
    settings: Settings, builder: EventBuilder, events: list[Event], found: Counter[str]
) -> list[str]:
    """Fields of most records that no setting names, and that `"*"` ignores."""
    named = {*found, *settings.features}
    for topic in settings.kafka.input:
        keys = schema_of(settings, topic)
        named |= {keys.id, keys.label, keys.time, keys.label_source or "", keys.tenant or ""}
    raw = Counter(name for event in events for name in _given(builder.fields(event.record)))
    return [name for name in raw if name not in named and raw[name] > _COMMON * len(events)]
