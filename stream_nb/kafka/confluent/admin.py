"""The Broker on confluent-kafka: topics, offsets, and the making of consumers and producers."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

import confluent_kafka.admin
from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)

from stream_nb.errors import InputError, StreamNBError
from stream_nb.kafka import tuning
from stream_nb.kafka.cluster import EARLIEST, LATEST, Cluster, NotYet, names, patiently
from stream_nb.kafka.confluent.connection import open_client, refused_login, translate
from stream_nb.kafka.confluent.consumers import ConfluentMember, ConfluentReader
from stream_nb.kafka.confluent.producers import ConfluentSender, ConfluentTransactor
from stream_nb.kafka.deadlines import close_in_time
from stream_nb.kafka.faults import (
    INVALID_PARTITIONS,
    TOPIC_DENIED,
    TOPIC_EXISTS,
    UNKNOWN_TOPIC,
    unreachable,
)
from stream_nb.kafka.interface import Member, Offsets, Partition, Reader, Sender, Transactor
from stream_nb.kafka.probe import diagnose
from stream_nb.settings.kafka import KafkaSettings

requests: Any = confluent_kafka.admin  # It does not declare its exports to type checkers.

_CATCHING_UP = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._NOENT,
    KafkaError._TRANSPORT,
)


class ConfluentBroker(Cluster):
    def __init__(self, settings: KafkaSettings) -> None:
        tuning.user_options(settings)
        super().__init__(settings)
        self._admin: Any = None
        self._errors: list[Any] = []

    def member(self, topics: Sequence[str]) -> Member:
        self._require_fencing()
        self._reach()
        return ConfluentMember(self._settings, topics)

    def reader(self) -> Reader:
        self._reach()
        return ConfluentReader(self._settings)

    def transactor(self, transactional_id: str) -> Transactor:
        self._require_fencing()
        self._reach()
        return ConfluentTransactor(self._settings, transactional_id, self._writes)

    def sender(self) -> Sender:
        self._reach()
        return ConfluentSender(self._settings)

    def close(self) -> None:
        # The client ends with its last reference, and that can wait for a broker.
        close_in_time(lambda: setattr(self, "_admin", None))

    def _reach(self) -> None:
        """Checks that a broker answers, since librdkafka's constructors succeed without one.

        It asks about a topic, and takes any answer. If every broker is fenced, an answer about
        the cluster alone is empty, and on that librdkafka aborts the process.
        """
        self._describe("reach Kafka", self._settings.input[0], UNKNOWN_TOPIC, TOPIC_DENIED)

    def _replicas(self, topics: Collection[str]) -> Mapping[str, Sequence[int]]:
        if not topics:
            self._reach()
        return {topic: each for topic in topics if (each := self._replicas_of(topic))}

    def _replicas_of(self, topic: str) -> list[int]:
        found = self._describe(f"look up topic {topic}", topic, UNKNOWN_TOPIC)
        return [len(part.replicas) for part in found[topic].partitions] if found else []

    def _describe(self, doing: str, topic: str, *harmless: int) -> dict[Any, Any]:
        request = TopicCollection([topic])
        return patiently(lambda: self._call(doing, lambda a: a.describe_topics(request), *harmless))

    def _create(
        self, topic: str, partitions: int, config: Mapping[str, str], replicas: int
    ) -> None:
        request = [requests.NewTopic(topic, partitions, replicas, config=dict(config))]
        self._call(f"create topic {topic}", lambda a: a.create_topics(request), TOPIC_EXISTS)

    def _grow(self, topic: str, partitions: int) -> None:
        request = [requests.NewPartitions(topic, partitions)]
        doing = f"add partitions to topic {topic}"
        self._call(doing, lambda a: a.create_partitions(request), INVALID_PARTITIONS)

    def _config(self, topic: str) -> Mapping[str, str]:
        request = [requests.ConfigResource(requests.ResourceType.TOPIC, topic)]
        doing = f"read the configuration of topic {topic}"
        (entries,) = self._call(doing, lambda a: a.describe_configs(request)).values()
        return {name: entry.value for name, entry in entries.items() if entry.value is not None}

    def _list_offsets(self, partitions: Collection[Partition], when: int) -> Offsets:
        specs = requests.OffsetSpec
        named = {EARLIEST: specs.earliest(), LATEST: specs.latest()}
        spec = named.get(when) or specs.for_timestamp(when)
        request = {TopicPartition(*place): spec for place in partitions}
        found = self._call(
            f"list the offsets of {names(partitions)}",
            lambda a: a.list_offsets(request, isolation_level=IsolationLevel.READ_UNCOMMITTED),
        )
        return {(place.topic, place.partition): entry.offset for place, entry in found.items()}

    def _delete(self, offsets: Offsets) -> None:
        request = [TopicPartition(*place, offset) for place, offset in offsets.items()]
        self._call(f"delete records from {names(offsets)}", lambda a: a.delete_records(request))

    def _call(self, doing: str, request: Callable[[Any], Any], *harmless: int) -> dict[Any, Any]:
        reused = self._admin is not None
        if not reused:
            config = {"error_cb": self._errors.append}
            self._admin = open_client(requests.AdminClient, self._settings, config)
        self._admin.poll(0)
        self._errors.clear()
        futures = request(self._admin)
        try:
            self._await(futures.values())
        except StreamNBError as refusal:
            self.close()
            if reused and isinstance(refusal, InputError):
                # Its token may have expired, or its password been rotated. A new client tells.
                return self._call(doing, request, *harmless)
            raise
        for future in futures.values():
            if isinstance(failure := future.exception(), KafkaException):
                error = failure.args[0]
                if error.code() in harmless:
                    return {}
                if error.code() in _CATCHING_UP:
                    raise NotYet(f"cannot {doing}: {error.str()}")
                raise translate(doing, error, _words_of_the_broker(error))
        return {key: future.result() for key, future in futures.items()}

    def _await(self, futures: Collection[Future[Any]]) -> None:
        deadline = time.monotonic() + tuning.REQUEST_SECONDS
        diagnosed = False
        while wait(futures, 0.05).not_done:
            self._admin.poll(0)
            if refusal := next(filter(refused_login, self._errors), None):
                raise translate("connect to Kafka", refusal)
            late = time.monotonic() > deadline
            down = any(error.code() == KafkaError._ALL_BROKERS_DOWN for error in self._errors)
            if (down or late) and not diagnosed:
                diagnose(self._settings)
                diagnosed = True
            if late:
                raise unreachable(self._settings)


def _words_of_the_broker(error: Any) -> str | None:
    """Returns the broker's own message, or None where the client has filled in its own."""
    return None if error.code() < 0 or error.str().startswith("Broker: ") else str(error.str())
