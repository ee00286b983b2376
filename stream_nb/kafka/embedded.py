"""A broker inside this process, for the demo. It proves nothing about recovery.

It shows aborted records, fences nobody and keeps no offsets sent in a transaction. Topics spring up
with four partitions, and each drops its oldest records past 5 MiB.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar

from stream_nb.errors import InputError
from stream_nb.kafka.confluent import consumers, producers
from stream_nb.kafka.confluent.mock import MockTopics, mock_cluster
from stream_nb.kafka.interface import Member, Offsets, Partition, Reader, Sender, Transactor
from stream_nb.kafka.quotas import Quota
from stream_nb.settings.kafka import KafkaSettings


class EmbeddedSettings(KafkaSettings):
    embedded: ClassVar[bool] = True


@contextmanager
def embedded_broker(settings: KafkaSettings) -> Iterator[KafkaSettings]:
    """Yields the same client, group and topics, on a new broker. Close its clients first."""
    kept = {"client", "group", "input", "output", "dead_letters", "state", "session_timeout_ms"}
    with mock_cluster() as address:
        yield EmbeddedSettings(bootstrap_servers=(address,), **settings.model_dump(include=kept))


class EmbeddedBroker:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._topics = MockTopics(settings)
        self._other = None
        if settings.client == "kafka-python":
            from stream_nb.kafka.kafka_python.admin import KafkaPythonBroker

            self._other = KafkaPythonBroker(settings)

    def partition_counts(self, topics: Collection[str]) -> Mapping[str, int]:
        return {topic: self._topics.partition_count(topic) for topic in topics}

    def replica_counts(self, topics: Collection[str]) -> Mapping[str, int]:
        return dict.fromkeys(topics, 1)

    def create_topic(
        self,
        topic: str,
        partitions: int | None,
        config: Mapping[str, str],
        replicas: int | None = None,
    ) -> None:
        pass

    def grow_topic(self, topic: str, partitions: int) -> None:
        pass

    def topic_config(self, topic: str) -> Mapping[str, str]:
        return {}

    def first_offsets(self, partitions: Collection[Partition]) -> Offsets:
        return {place: self._topics.first_and_end(place)[0] for place in partitions}

    def end_offsets(self, partitions: Collection[Partition]) -> Offsets:
        return {place: self._topics.first_and_end(place)[1] for place in partitions}

    def offsets_at(self, partitions: Collection[Partition], time: float) -> Offsets:
        raise InputError("the embedded broker cannot find records by time; use a real cluster")

    def delete_before(self, offsets: Offsets) -> None:
        pass

    def member(self, topics: Sequence[str]) -> Member:
        if self._other:
            return self._other.member(topics)
        return consumers.ConfluentMember(self._settings, topics)

    def reader(self) -> Reader:
        return self._other.reader() if self._other else consumers.ConfluentReader(self._settings)

    def transactor(self, transactional_id: str) -> Transactor:
        if self._other:
            return self._other.transactor(transactional_id)
        return producers.ConfluentTransactor(self._settings, transactional_id, Quota("writes"))

    def sender(self) -> Sender:
        return self._other.sender() if self._other else producers.ConfluentSender(self._settings)

    def close(self) -> None:
        self._topics.close()
