"""Finds what is wrong with the latest records of the inputs."""

from collections import Counter
from collections.abc import Iterator, Mapping

from stream_nb.cli.admin.field_check import field_findings
from stream_nb.cli.admin.findings import Finding
from stream_nb.cli.admin.join_check import join_findings
from stream_nb.errors import quoted
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event, Kind
from stream_nb.events.inputs import input_of, schema_of, section_of
from stream_nb.kafka.interface import Broker
from stream_nb.kafka.ranges import read_between
from stream_nb.model.input.features import unpack
from stream_nb.records import Record, Rejection
from stream_nb.settings import Settings
from stream_nb.settings.model import REST
from stream_nb.worker.transaction import read_batch

_SAMPLE_RECORDS = 10_000  # of each input topic
_SAMPLE_BYTES = 64 * 2**20
_TOLERATED_SHARE = 0.01  # of bad records
_NAMES_SHOWN = 12
_DERIVED = ("ignore", "joint")  # no event is expected to have these


def sample_findings(
    broker: Broker, settings: Settings, counts: Mapping[str, int], *, has_model: bool = False
) -> Iterator[Finding]:
    builder = EventBuilder(settings)
    events: list[Event] = []
    for topic in filter(counts.__contains__, settings.kafka.input):
        _, good, bad = read_batch(builder, _latest(broker, topic, counts[topic]))
        events += (event for event in good if event.kind is not Kind.TOMBSTONE)
        yield from _decoding(topic, len(good) + len(bad), bad)
    yield from (Finding("warning", "records", warning) for warning in builder.warnings)
    if events:
        yield from _contents(settings, builder, events)
        yield from join_findings(settings, events, counts)
        if has_model:
            yield from field_findings(broker, settings, builder, events)


def _latest(broker: Broker, topic: str, partitions: int) -> list[Record]:
    places = [(topic, number) for number in range(partitions)]
    firsts, ends = broker.first_offsets(places), broker.end_offsets(places)
    each = max(_SAMPLE_RECORDS // partitions, 10)
    starts = {place: max(firsts[place], ends[place] - each) for place in places}
    sample: list[Record] = []
    size = 0
    for records, _ in read_between(broker, starts, ends):
        sample += records
        size += sum(len(record.value) for record in records)
        if size > _SAMPLE_BYTES:
            break
    return sample


def _decoding(topic: str, total: int, bad: list[Rejection]) -> Iterator[Finding]:
    if not total:
        yield Finding("warning", "records", f"{topic} is empty; check again once it has records")
    elif not bad:
        yield Finding("ok", "records", f"{topic}: the latest {total:,} are all usable")
    examples = {rejection.reason: rejection for rejection in bad}
    for reason, count in Counter(rejection.reason for rejection in bad).most_common():
        yield Finding(
            "fault" if len(bad) > _TOLERATED_SHARE * total else "warning",
            "records",
            f"{count:,} of the latest {total:,} would be dead letters ({reason}), such as "
            f"{examples[reason]}. Mend the producer, or [events] and [features]",
        )


def _contents(settings: Settings, builder: EventBuilder, events: list[Event]) -> Iterator[Finding]:
    whole = [event for event in events if event.features is not None]
    fields = Counter(name for event in whole for name in unpack(event.features or b""))
    seen = _listed(fields)
    inline = sum(event.label is not None for event in whole)
    alone = sum(event.label is not None for event in events) - inline

    if inline or alone:
        yield Finding("ok", "labels", f"{inline:,} inside events, and {alone:,} sent by id")
    else:
        field, setting = _looked_for(settings, events, "label")
        cure = f"name their field in {setting}, or add their topic to kafka.input"
        text = f"no record has a {field}, so nothing is learned; {cure}"
        found = Counter(name for event in events for name in builder.fields(event.record))
        yield Finding("warning", "labels", f"{text}. Fields: {_listed(found)}")
    if whole and inline < len(whole) and all(event.id is None for event in whole):
        field, setting = _looked_for(settings, whole, "id")
        cure = f"name its field in {setting}, or set events.id_from_key = true"
        text = f"no event has an {field}, so no later label can join it; {cure}"
        yield Finding("fault" if alone else "warning", "ids", text)
    if not whole:
        cure = "if the events are on another topic, add it to kafka.input"
        yield Finding("warning", "features", f"the sample has labels only; {cure}")
        return
    declared = [name for name, feature in settings.features.items() if feature.type not in _DERIVED]
    if absent := [quoted(name) for name in declared if name != REST and name not in fields]:
        text = f"no event has {', '.join(absent)}; mend the name in [features]. Found: {seen}"
        yield Finding("warning", "features", text)
    else:
        yield Finding("ok", "features", seen)


def _looked_for(settings: Settings, events: list[Event], key: str) -> tuple[str, str]:
    """The fields that these events' inputs read for `key`, and the settings that name them."""
    inputs = {input_of(event.record) for event in events}
    fields = {quoted(getattr(schema_of(settings, topic), key)) for topic in inputs}
    paths = {f"{section_of(settings, topic)}.{key}" for topic in inputs}
    return " or ".join(sorted(fields)), " or ".join(sorted(paths))


def _listed(names: Counter[str]) -> str:
    commonest = ", ".join(quoted(name) for name, _ in names.most_common(_NAMES_SHOWN))
    return (commonest or "none") + " and more" * (len(names) > _NAMES_SHOWN)
