"""Finds what would stop or hamper a worker, without writing to the cluster or joining a group."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

from stream_nb.changelog.chunks import Gap
from stream_nb.changelog.group import GroupState, refusal
from stream_nb.changelog.reader import StateReader
from stream_nb.cli.admin import cluster_check
from stream_nb.cli.admin.findings import Finding
from stream_nb.cli.admin.sample_check import sample_findings
from stream_nb.errors import StateError, StreamNBError, Unavailable
from stream_nb.events.builder import EventBuilder
from stream_nb.kafka import connect
from stream_nb.kafka.interface import Broker
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.worker import memory, ownership, topics

_PATIENCE_SECONDS = 120
# Names the highest schema id, which a working registry says that it lacks.
_PROBE = Record(b"\x00\x7f\xff\xff\xff", "probe", 0)
_MODEL_SUITS = Finding("ok", "state", "the group's model suits these settings")


def examine(settings: Settings) -> Iterator[Finding]:
    """A fault ends only the steps that depend on what failed."""
    kafka = settings.kafka
    names = topics.all_topics(kafka)
    with closing(connect(kafka)) as broker:
        yield Finding("ok", "settings", f"group {kafka.group}, on {kafka.client}")
        yield from _guarded("memory", _memory(settings))
        registry = list(_guarded("registry", _registry(settings)))
        yield from registry
        try:
            counts = broker.partition_counts(names)
        except StreamNBError as error:
            cure = "; check kafka.bootstrap_servers, and that the broker runs"
            yield Finding("fault", "kafka", f"{error}{cure * isinstance(error, Unavailable)}")
            return
        servers = ", ".join(kafka.bootstrap_servers)
        yield Finding("ok", "kafka", f"{servers} answers ({kafka.security_protocol})")
        yield from _guarded("topics", _topics(broker, settings, counts))
        yield from cluster_check.fencing(kafka)
        yield from _guarded("topics", cluster_check.replicas(broker, kafka))
        transactions = list(cluster_check.transactions(kafka))
        yield from transactions
        if any(finding.level == "fault" for finding in transactions):
            return  # What follows reads the topics, and would wait behind it.
        state = list(_guarded("state", _state(broker, settings, counts)))
        yield from state
        if all(finding.level == "ok" for finding in registry):
            sample = sample_findings(broker, settings, counts, has_model=_MODEL_SUITS in state)
            yield from _guarded("records", sample)


def _guarded(subject: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except StreamNBError as error:
        yield Finding("fault", subject, str(error))


def _memory(settings: Settings) -> Iterator[Finding]:
    yield Finding("ok", "memory", memory.described(settings))


def _registry(settings: Settings) -> Iterator[Finding]:
    if settings.registry.url:
        try:
            EventBuilder(settings).build([_PROBE])
        except Unavailable as error:
            raise Unavailable(f"{error}; a worker would wait until registry.url answers") from None
        yield Finding("ok", "registry", f"{settings.registry.url} answers")


def _topics(broker: Broker, settings: Settings, counts: Mapping[str, int]) -> Iterator[Finding]:
    kafka = settings.kafka
    names = topics.all_topics(kafka)
    missing = [topic for topic in names if topic not in counts]
    if found := [f"{topic} ({counts[topic]})" for topic in names if topic in counts]:
        yield Finding("ok", "topics", f"found, with their partitions: {', '.join(found)}")
    if missing and not kafka.create_topics:
        cure = "create them, or set kafka.create_topics = true"
        yield Finding("fault", "topics", f"missing: {', '.join(missing)}; {cure}")
    elif inputs := [topic for topic in kafka.input if topic in missing]:
        cure = "if the events are in Kafka already, name their topic in kafka.input"
        yield Finding("warning", "topics", f"no input topic {', '.join(inputs)} yet; {cure}")
    if missing and kafka.create_topics:
        yield Finding("ok", "topics", f"the worker will create {', '.join(missing)}")
    needed = topics.input_partitions(settings, counts) or 1
    for topic in kafka.partitioned_state_topics:
        if counts.get(topic, needed) < needed and not kafka.create_topics:
            yield Finding(
                "fault", "topics", f"{topic} has fewer partitions than the input; give it {needed}"
            )
    if kafka.dead_letters in counts:
        broker.topic_config(kafka.dead_letters)  # the worker needs the right to


def _state(broker: Broker, settings: Settings, counts: Mapping[str, int]) -> Iterator[Finding]:
    kafka = settings.kafka
    found = [topic for topic in kafka.state_topics if topic in counts]
    for topic in found:
        for fault in topics.state_faults(topic, broker.topic_config(topic)):
            yield Finding("fault", "state", fault)
    if {kafka.state_topic, kafka.model_topic} <= {*found} and _has_usable_model(
        broker, settings, counts
    ):
        yield _MODEL_SUITS
    else:
        yield Finding("ok", "state", "the group has no model yet")


def _has_usable_model(broker: Broker, settings: Settings, counts: Mapping[str, int]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS

    def wait() -> None:
        if time.monotonic() > deadline:
            raise Unavailable(f"cannot read {settings.kafka.model_topic} to its end; try again")

    state = GroupState(settings, counts[settings.kafka.state_topic])
    with closing(StateReader(broker, state)) as reader:
        try:
            if not reader.load_models(wait):
                return False
            if all(topic in counts for topic in settings.kafka.input):
                anchor = ownership.anchor_of(state, counts)
                if counts[anchor] < len(state.changelogs):
                    reader.catch_up((), wait)
                    ownership.check_all_owned(state, anchor, counts[anchor])
            return True
        except StateError as error:
            raise refusal(settings, error) from None
        except Gap as gap:
            raise Unavailable(f"{gap}; try again") from None
