"""The Broker on kafka-python: topics, offsets, and the making of consumers and producers."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka import errors as kafka_errors
from kafka.admin import ConfigResource

from stream_nb.errors import StreamNBError
from stream_nb.kafka import tuning
from stream_nb.kafka.cluster import Cluster, NotYet, names, patiently
from stream_nb.kafka.deadlines import close_in_time, within
from stream_nb.kafka.faults import (
    INVALID_PARTITIONS,
    LOGIN_REFUSED,
    TOPIC_EXISTS,
    UNKNOWN_TOPIC,
    fault,
)
from stream_nb.kafka.interface import Member, Offsets, Partition, Reader, Sender, Transactor
from stream_nb.kafka.kafka_python.connection import code_of, open_client, options
from stream_nb.kafka.kafka_python.consumers import KafkaPythonMember, KafkaPythonReader
from stream_nb.kafka.kafka_python.producers import KafkaPythonSender, KafkaPythonTransactor
from stream_nb.settings.kafka import KafkaSettings

_LOST = (
    kafka_errors.KafkaConnectionError,
    kafka_errors.NodeNotReadyError,
    kafka_errors.Cancelled,
)
_CATCHING_UP = (
    kafka_errors.UnknownTopicOrPartitionError,
    kafka_errors.LeaderNotAvailableError,
    kafka_errors.NotLeaderForPartitionError,
    kafka_errors.OffsetNotAvailableError,
    kafka_errors.UnknownBrokerIdError,
)


class KafkaPythonBroker(Cluster):
    def __init__(self, settings: KafkaSettings) -> None:
        options(settings)
        super().__init__(settings)
        self._admin: Any = None

    def member(self, topics: Sequence[str]) -> Member:
        self._require_fencing()
        return KafkaPythonMember(self._settings, topics)

    def reader(self) -> Reader:
        return KafkaPythonReader(self._settings)

    def transactor(self, transactional_id: str) -> Transactor:
        self._require_fencing()
        return KafkaPythonTransactor(self._settings, transactional_id, self._writes)

    def sender(self) -> Sender:
        return KafkaPythonSender(self._settings)

    def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            close_in_time(admin.close)

    def _replicas(self, topics: Collection[str]) -> Mapping[str, Sequence[int]]:
        return patiently(lambda: self._describe(topics))

    def _describe(self, topics: Collection[str]) -> Mapping[str, Sequence[int]]:
        counts = {}
        for topic in self._call("look up topics", lambda a: a.describe_topics(list(topics))):
            if topic["error_code"] == 0:
                counts[topic["name"]] = [len(part["replica_nodes"]) for part in topic["partitions"]]
            elif topic["error_code"] != UNKNOWN_TOPIC:
                error = kafka_errors.for_code(topic["error_code"])()
                raise _translated(f"look up topic {topic['name']}", error)
        return counts

    def _create(
        self, topic: str, partitions: int, config: Mapping[str, str], replicas: int
    ) -> None:
        def create(admin: Any) -> None:
            shape = {"num_partitions": partitions, "replication_factor": replicas}
            request = {topic: shape | {"configs": dict(config)}}
            (result,) = admin.create_topics(request, raise_errors=False)["topics"]
            _raise_answer(result["error_code"], result.get("error_message"))

        self._call(f"create topic {topic}", create, TOPIC_EXISTS)

    def _grow(self, topic: str, partitions: int) -> None:
        def grow(admin: Any) -> None:
            (result,) = admin.create_partitions({topic: partitions}, raise_errors=False).results
            _raise_answer(result.error_code, result.error_message)

        self._call(f"add partitions to topic {topic}", grow, INVALID_PARTITIONS)

    def _config(self, topic: str) -> Mapping[str, str]:
        def describe(admin: Any) -> Mapping[str, str]:
            # describe_configs() drops the error code, and gives an empty table for a denied topic.
            request = admin._describe_configs_request([ConfigResource("topic", topic)])
            (result,) = admin._manager.run(admin._manager.send, request).results
            _raise_answer(result.error_code, result.error_message)
            return {entry.name: entry.value for entry in result.configs if entry.value is not None}

        return dict(self._call(f"read the configuration of topic {topic}", describe))

    def _list_offsets(self, partitions: Collection[Partition], when: int) -> Offsets:
        def ask(admin: Any) -> Any:
            request = {TopicPartition(*place): when for place in partitions}
            return admin.list_partition_offsets(request)

        try:
            found = self._call(f"list the offsets of {names(partitions)}", ask)
        except NotYet:
            self._describe({topic for topic, _ in partitions})  # A denied topic looks unknown.
            raise
        return {(place.topic, place.partition): entry.offset for place, entry in found.items()}

    def _delete(self, offsets: Offsets) -> None:
        # One at a time: the client loses the error codes when several partitions fail.
        for place, offset in offsets.items():
            request = {TopicPartition(*place): offset}
            doing = f"delete records from topic {place[0]}"
            self._call(doing, lambda admin, request=request: admin.delete_records(request))

    def _call(self, doing: str, request: Any, harmless: int = 0) -> Any:
        reused = self._admin is not None
        if not reused:
            self._admin = open_client(KafkaAdminClient, self._settings)
        try:
            # One call may be several requests, and the client waits 30 s for a controller.
            return within(2 * tuning.REQUEST_SECONDS, doing, partial(request, self._admin))
        except StreamNBError:
            self.close()
            raise
        except Exception as error:
            if code_of(error) == harmless:
                return None
            # Its token may have expired, or its password been rotated. A new client tells.
            stale = isinstance(error, _LOST) or code_of(error) == LOGIN_REFUSED
            if stale or code_of(error) is None:
                self.close()
                if reused and stale:
                    return self._call(doing, request, harmless)
            raise _translated(doing, error) from error


def _raise_answer(code: int, message: str | None) -> None:
    """Keeps the broker's message, which the client would bury in a dump of the exchange."""
    if code:
        error = kafka_errors.for_code(code)()
        error.said = message
        raise error


def _translated(doing: str, error: Exception) -> Exception:
    if isinstance(error, _CATCHING_UP):
        return NotYet(f"cannot {doing}: the topic or partition is missing, or has no leader")
    return fault(doing, code_of(error), type(error).__name__, getattr(error, "said", None))
