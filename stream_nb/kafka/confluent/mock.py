"""librdkafka's mock cluster: a broker in this process that speaks Kafka's protocol on loopback."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, Producer, TopicPartition

from stream_nb.kafka.confluent.connection import QUIET, open_client, translated
from stream_nb.kafka.interface import Partition
from stream_nb.kafka.tuning import REQUEST_SECONDS
from stream_nb.settings.kafka import KafkaSettings


@contextmanager
def mock_cluster() -> Iterator[str]:
    """Starts librdkafka's mock cluster and yields its address."""
    owner = Producer({"test.mock.num.brokers": 1, **QUIET})
    try:
        with translated("start the embedded broker"):
            (node,) = owner.list_topics(timeout=REQUEST_SECONDS).brokers.values()
        yield f"{node.host}:{node.port}"
    finally:
        owner.close()


class MockTopics:
    """Answers what it can for a broker that has no topic administration."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._client = open_client(Consumer, settings, {"group.id": settings.group})

    def partition_count(self, topic: str) -> int:
        """Counts the partitions. On this broker, asking for a topic creates it."""
        with translated(f"look up topic {topic}"):
            return len(self._client.list_topics(topic, REQUEST_SECONDS).topics[topic].partitions)

    def first_and_end(self, place: Partition) -> tuple[int, int]:
        self.partition_count(place[0])
        with translated(f"list the offsets of {place[0]}"):
            first, end = self._client.get_watermark_offsets(TopicPartition(*place), REQUEST_SECONDS)
        return first, end

    def close(self) -> None:
        self._client.close()
