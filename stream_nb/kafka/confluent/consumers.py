"""The Member and the Reader on confluent-kafka.

librdkafka's seek, pause and position all act a moment after they return. So positions are kept
here, and the client is only ever assigned the started partitions, at those positions.
"""

import sys
import time
from collections.abc import Collection, Sequence
from itertools import compress
from operator import not_
from typing import Any

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from stream_nb.errors import StreamNBError
from stream_nb.kafka import tuning
from stream_nb.kafka.confluent.connection import open_client, reporting_to, translate, translated
from stream_nb.kafka.deadlines import close_in_time
from stream_nb.kafka.faults import Silence, unsettled
from stream_nb.kafka.interface import Assignment, Offsets, Partition
from stream_nb.kafka.quotas import Quota
from stream_nb.records import Headers, Record
from stream_nb.settings.kafka import KafkaSettings

_WAIT_SECONDS = 0.1
# The client recovers from these by itself.
_PASSING = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._MAX_POLL_EXCEEDED,
    KafkaError._TRANSPORT,
)


class _Connection(msgspec.Struct):
    rx: int  # responses so far


class _Statistics(msgspec.Struct):
    brokers: dict[str, _Connection]


class _Consumer:
    _passing: tuple[int, ...] = _PASSING

    def __init__(self, settings: KafkaSettings, particular: dict[str, Any]) -> None:
        self._settings = settings
        self._positions: dict[Partition, int] = {}
        quota = Quota("reads")
        self._silence = Silence(settings, quota)
        self._responses = 0
        config = {
            "group.id": settings.group,  # The client wants one even to read outside a group.
            # It holds these two against each other there too, whatever options the user adds.
            "session.timeout.ms": settings.session_timeout_ms,
            "max.poll.interval.ms": max(300_000, settings.session_timeout_ms),
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            "enable.partition.eof": True,  # It carries the position past markers.
            "check.crcs": not settings.embedded,
            # By default, a request to a frozen broker holds its partitions up for a minute.
            "socket.timeout.ms": int(2000 * tuning.REQUEST_SECONDS),
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": tuning.RETRY_BACKOFF_MS,
            "fetch.error.backoff.ms": 100,
            "fetch.max.bytes": tuning.FETCH_BYTES,
            "queued.max.messages.kbytes": 2**14,
            "statistics.interval.ms": 1000,
            "stats_cb": self._count_responses,
            **reporting_to(quota),
        }
        self._consumer = open_client(Consumer, settings, config | particular)

    def positions(self) -> Offsets:
        return dict(self._positions)

    def close(self) -> None:
        close_in_time(self._consumer.close)

    def _count_responses(self, report: str) -> None:
        brokers = msgspec.json.decode(report, type=_Statistics).brokers
        self._responses = sum(connection.rx for connection in brokers.values())

    def _read_from(self, offsets: Offsets) -> None:
        self._positions = dict(offsets)
        with translated("read from Kafka"):
            self._consumer.assign([TopicPartition(*place, at) for place, at in offsets.items()])

    def _messages(self, deadline: float, max_records: int) -> list[Any]:
        with translated("read from Kafka"):
            # consume() would wait for a full batch.
            messages: list[Any] = self._consumer.consume(min(max_records, 10**6), 0)
            left = min(deadline - time.monotonic(), _WAIT_SECONDS)
            if not messages and left > 0 and (first := self._consumer.poll(left)) is not None:
                messages = [first]
                if max_records > 1:
                    messages += self._consumer.consume(min(max_records - 1, 10**6), 0)
        return messages

    def _records(self, messages: list[Any]) -> list[Record]:
        """Converts by column, since a loop in Python would cost more than the client does."""
        is_data = [error is None for error in map(Message.error, messages)]
        notices = []
        if not all(is_data):
            notices = list(compress(messages, map(not_, is_data)))
            messages = list(compress(messages, is_data))
        topics, numbers = list(map(Message.topic, messages)), list(map(Message.partition, messages))
        offsets: list[Any] = list(map(Message.offset, messages))
        lasts: dict[Any, int] = dict(zip(zip(topics, numbers, strict=True), offsets, strict=True))
        positions = {
            place: lasts[place] + 1 if place in lasts else position
            for place, position in self._positions.items()
        }
        for notice in notices:
            if not self._heed(notice, positions):
                return []
        self._positions = positions
        values = [value or b"" for value in map(Message.value, messages)]
        stamps = map(Message.timestamp, messages)
        times = [millis / 1000 if kind and millis >= 0 else None for kind, millis in stamps]
        keys = map(Message.key, messages)
        columns: Any = values, topics, offsets, numbers, times, keys, _headers(messages)
        records = list(map(Record, *columns))
        if lasts.keys() <= positions.keys():
            return records
        return [record for record in records if (record.source, record.partition) in positions]

    def _heed(self, notice: Any, positions: dict[Partition, int]) -> bool:
        """Takes a partition's end or an error. Returns False if the batch will be read again."""
        topic, number, offset = notice.topic(), notice.partition(), notice.offset()
        place, error = (topic, number), notice.error()
        if error.code() == KafkaError._PARTITION_EOF:
            if place in positions:
                positions[place] = max(positions[place], offset)
        elif error.code() not in self._passing:
            if self._positions:
                self._read_from(self._positions)  # This batch's records are not handed over.
            # Errors outlive an assignment. If this one still holds, it will come again.
            if error.code() == KafkaError._AUTO_OFFSET_RESET and offset != positions.get(place):
                return False
            what = f"{topic}[{number}]@{positions[place]}" if place in positions else topic
            raise translate(f"read {what or f'as group {self._settings.group}'}", error)
        return True


def _headers(messages: list[Any]) -> list[Headers]:
    """Returns each message's headers, or none of them where a name is not UTF-8."""
    found: list[Any] = []
    # For such a name, headers() returns with its error still pending. A call from map() raises it
    # here, whereas a plain call would let it surface somewhere else.
    remaining = map(Message.headers, messages)
    while len(found) < len(messages):
        try:
            found.extend(remaining)
        except (UnicodeDecodeError, SystemError):
            found.append(None)
    return [headers or () for headers in found]


class ConfluentReader(_Consumer):
    # The client looks for the group's coordinator, though a reader never needs it.
    _passing = (*_PASSING, KafkaError.GROUP_AUTHORIZATION_FAILED)

    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(settings, {"max.partition.fetch.bytes": tuning.READER_PARTITION_BYTES})

    def assign(self, offsets: Offsets) -> None:
        self._read_from(offsets)

    def poll(self, timeout: float, max_records: int) -> list[Record]:
        deadline = time.monotonic() + timeout
        while True:
            before = self._positions
            records = self._records(self._messages(deadline, max_records))
            if self._positions and not records:
                self._silence.check(self._responses)
            # A caller may be waiting for a position to pass a marker.
            if records or self._positions != before or time.monotonic() >= deadline:
                return records


class ConfluentMember(_Consumer):
    def __init__(self, settings: KafkaSettings, topics: Sequence[str]) -> None:
        config = {
            "group.protocol": "classic",
            "partition.assignment.strategy": "range",
            "heartbeat.interval.ms": tuning.heartbeat_ms(settings),
        }
        super().__init__(settings, config)
        self._assignment: Assignment | None = None
        self._serial = 0
        with translated(f"subscribe to {', '.join(topics)}"):
            self._consumer.subscribe(
                list(topics), on_assign=self._assigned, on_revoke=self._revoked
            )

    def poll(self, timeout: float, max_records: int) -> tuple[Assignment | None, list[Record]]:
        deadline = time.monotonic() + timeout
        before = self._assignment
        try:
            while True:
                # A rebalance empties the positions, which drops the records that came before it.
                records = self._records(self._messages(deadline, max_records))
                if not records:
                    self._silence.check(self._responses)
                if records or self._assignment is not before or time.monotonic() >= deadline:
                    return self._assignment, records
        except StreamNBError:
            if self._assignment:
                self._grant(self._assignment.partitions, self._assignment.token)
            raise

    def start(self, offsets: Offsets) -> None:
        if self._assignment:
            owned = {p: offset for p, offset in offsets.items() if p in self._assignment.partitions}
            self._read_from(self._positions | owned)

    def pause(self, partitions: Collection[Partition]) -> None:
        if any(place in self._positions for place in partitions):
            self._read_from({p: at for p, at in self._positions.items() if p not in partitions})

    def committed(self, partitions: Collection[Partition]) -> Offsets:
        wanted = [TopicPartition(*place) for place in partitions]
        deadline = time.monotonic() + tuning.settle_seconds(self._settings)
        with translated(f"read the offsets of group {self._settings.group}"):
            while wanted:
                try:
                    found = self._consumer.committed(wanted, timeout=2)
                    for place in found:
                        if place.error:
                            raise KafkaException(place.error)
                    return {(p.topic, p.partition): p.offset for p in found if p.offset >= 0}
                except KafkaException as error:
                    waiting = (KafkaError._TIMED_OUT, KafkaError.UNSTABLE_OFFSET_COMMIT)
                    if error.args[0].code() not in waiting:
                        raise
                    if time.monotonic() > deadline:
                        raise unsettled(self._settings) from None
                    # Fails if it is the broker that keeps us waiting, and not a transaction.
                    self._consumer.list_topics(wanted[0].topic, timeout=tuning.REQUEST_SECONDS)
        return {}

    def ends(self) -> Offsets:
        ends = {}
        with translated("read from Kafka"):
            for place in self._positions:
                _, end = self._consumer.get_watermark_offsets(TopicPartition(*place), cached=True)
                if end >= 0:
                    ends[place] = end
        return ends

    def _assigned(self, consumer: Any, partitions: list[Any]) -> None:
        # The client cannot join again before it is assigned, so the token is of this generation.
        token = consumer.consumer_group_metadata()
        self._grant(frozenset((p.topic, p.partition) for p in partitions), token)
        if generation_of(token) < 0:  # Evicted already, and the broker would not fence this token.
            self._assignment = None

    def _revoked(self, _consumer: Any, _partitions: list[Any]) -> None:
        self._assignment, self._positions = None, {}

    def _grant(self, partitions: frozenset[Partition], token: object) -> None:
        self._serial += 1
        self._assignment = Assignment(self._serial, partitions, token)
        self._read_from({})


def generation_of(token: bytes) -> int:
    """Reads the generation, which follows a version tag and a colon, in native byte order."""
    return int.from_bytes(token.partition(b":")[2][:4], sys.byteorder, signed=True)
