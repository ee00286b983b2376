"""The topics that a group needs, and what must be true of them."""

import logging
from collections.abc import Iterator, Mapping

from stream_nb.changelog.chunks import CHUNK_BYTES
from stream_nb.errors import InputError, Unavailable
from stream_nb.kafka.interface import Broker
from stream_nb.settings import Settings
from stream_nb.settings.kafka import KafkaSettings
from stream_nb.worker.creating import create_topic

log = logging.getLogger(__name__)

# Compaction or retention would eat the state; the workers delete what is no longer needed.
STATE_CONFIG = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# Disk space comes back a whole segment at a time.
_NEW_STATE_CONFIG = STATE_CONFIG | {"segment.bytes": str(64 * 2**20)}
# A dead letter is its record and some headers, and the record may have come compressed.
_NEW_DEAD_LETTER_CONFIG = {"max.message.bytes": str(5 * 2**20)}


class UnevenInputs(InputError):
    pass


def all_topics(kafka: KafkaSettings) -> list[str]:
    topics = [*kafka.input, kafka.output, kafka.dead_letters, *kafka.state_topics]
    if twice := next((topic for topic in topics if topics.count(topic) > 1), None):
        raise InputError(
            f"the topic {twice} has two roles; "
            "kafka.input, output, dead_letters and state must differ"
        )
    return topics


def input_partitions(settings: Settings, counts: Mapping[str, int]) -> int | None:
    """The highest partition count among the input topics that exist."""
    found = {topic: counts[topic] for topic in settings.kafka.input if topic in counts}
    if len(set(found.values())) > 1 and not settings.routes_by_id:
        sizes = ", ".join(f"{topic} has {count}" for topic, count in found.items())
        raise UnevenInputs(
            f"the input topics have different partition counts ({sizes}), so a label would not "
            'reach the worker that has its event; remove labels.routing = "key", or add partitions '
            "until they are equal"
        )
    return max(found.values(), default=None)


def state_faults(topic: str, config: Mapping[str, str]) -> Iterator[str]:
    for name, needed in STATE_CONFIG.items():
        if config.get(name, needed) != needed:
            yield (
                f"the state topic {topic} has {name}={config[name]}, which would lose state; "
                f"set {name}={needed} on it"
            )
    if int(config.get("max.message.bytes", 2**20)) < 2 * CHUNK_BYTES - 2**16:
        yield f"the state topic {topic} takes only small records; set max.message.bytes=1048588"


def prepare(broker: Broker, settings: Settings) -> int:
    """Creates what is missing and refuses what is unsafe. Returns the state's partition count."""
    kafka = settings.kafka
    topics = all_topics(kafka)
    counts = dict(broker.partition_counts(topics))
    missing = [topic for topic in topics if topic not in counts]
    if missing and not kafka.create_topics:
        raise InputError(
            f"missing topics: {', '.join(missing)}; create them, or set kafka.create_topics = true"
        )
    for topic in missing:
        partitions = input_partitions(settings, counts)
        config = _NEW_DEAD_LETTER_CONFIG if topic == kafka.dead_letters else {}
        if topic in kafka.state_topics:
            config = _NEW_STATE_CONFIG
        create_topic(broker, kafka, topic, 1 if topic == kafka.model_topic else partitions, config)
        counts |= broker.partition_counts([topic])
        if topic not in counts:
            raise Unavailable(f"the new topic {topic} is not ready yet")
        log.info("created the topic %s; partitions: %d", topic, counts[topic])

    partitions = input_partitions(settings, counts) or 1
    for topic in kafka.state_topics:
        for fault in state_faults(topic, broker.topic_config(topic)):
            raise InputError(fault)
    needed = max(partitions, counts[kafka.state_topic])
    for topic in kafka.partitioned_state_topics:
        if counts[topic] < needed and not kafka.create_topics:
            raise InputError(f"the state topic {topic} needs {needed} partitions")
        if counts[topic] < needed:
            broker.grow_topic(topic, needed)
    if counts[kafka.state_topic] < partitions and not settings.routes_by_id:
        log.warning(
            "the input now has %d partitions: the model is kept, but labels for events from "
            "before the change may go to another partition and find no event, unless you remove "
            'labels.routing = "key"',
            partitions,
        )
    return needed
