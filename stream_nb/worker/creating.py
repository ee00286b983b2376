"""How the worker makes a topic: as well replicated as its input, with what the cluster allows."""

import logging
from collections.abc import Iterator, Mapping

from stream_nb.errors import Unavailable
from stream_nb.kafka.interface import Broker, ConfigRefused, TooFewBrokers
from stream_nb.settings.kafka import KafkaSettings

log = logging.getLogger(__name__)

# These only free disk space sooner and keep larger dead letters whole. Managed clusters fix them.
_DISPENSABLE = ("segment.bytes", "max.message.bytes")


def create_topic(
    broker: Broker,
    kafka: KafkaSettings,
    topic: str,
    partitions: int | None,
    config: Mapping[str, str],
) -> None:
    of_inputs = broker.replica_counts(kafka.input)
    replicas = _wanted_replicas(kafka, of_inputs)
    try:
        _create(broker, topic, partitions, config, replicas)
    except TooFewBrokers:
        # An input's replicas show that the cluster has the brokers, so one is only down.
        if replicas and replicas <= max(of_inputs.values(), default=0):
            raise Unavailable(
                f"cannot create topic {topic}: fewer than {replicas} brokers are up"
            ) from None
        raise


def _create(
    broker: Broker,
    topic: str,
    partitions: int | None,
    config: Mapping[str, str],
    replicas: int | None,
) -> None:
    try:
        broker.create_topic(topic, partitions, config, replicas)
    except ConfigRefused as refusal:
        dropped = [name for name in config if name in _DISPENSABLE]
        if not dropped:
            raise
        needed = {name: value for name, value in config.items() if name not in dropped}
        broker.create_topic(topic, partitions, needed, replicas)
        log.info("the topic %s does without %s: %s", topic, ", ".join(dropped), refusal.reason)


def thin_state(broker: Broker, kafka: KafkaSettings) -> Iterator[str]:
    """Gives a warning for each state topic with fewer replicas than a new one would get."""
    state = kafka.state_topics
    counts = broker.replica_counts([*kafka.input, *state])
    wanted = _wanted_replicas(kafka, counts) or 1
    source = "kafka.replication_factor" if kafka.replication_factor else "the input's"
    for topic in state:
        if counts.get(topic, wanted) < wanted:
            yield (
                f"the state topic {topic} has a replication factor of {counts[topic]}, and "
                f"{source} is {wanted}, so the model is easier to lose; add replicas with "
                "kafka-reassign-partitions.sh"
            )


def _wanted_replicas(kafka: KafkaSettings, counts: Mapping[str, int]) -> int | None:
    of_input = [counts[topic] for topic in kafka.input if topic in counts]
    return kafka.replication_factor or max(of_input, default=None)
