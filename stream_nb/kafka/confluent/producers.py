"""The Transactor and the Sender on confluent-kafka."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from msgspec.structs import astuple

from stream_nb.errors import InputError, Unavailable
from stream_nb.kafka import tuning
from stream_nb.kafka.confluent.connection import open_client, reporting_to, translate, translated
from stream_nb.kafka.deadlines import close_in_time, within
from stream_nb.kafka.faults import Unanswered
from stream_nb.kafka.interface import Assignment, Offsets, Outgoing
from stream_nb.kafka.quotas import Quota
from stream_nb.kafka.transaction import StepwiseTransactor
from stream_nb.settings.kafka import KafkaSettings

_CLIENT_ERRORS = KafkaException, SystemError  # See `translated` for the second.
_SMALL_BYTES = 4096
_FAULTS_OF_A_TOPIC = KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.MSG_SIZE_TOO_LARGE


class _Producer:
    _reports_every = 1  # of so many small records, one has its failure reported

    def __init__(
        self, settings: KafkaSettings, seconds: float, quota: Quota, particular: dict[str, Any]
    ) -> None:
        self.quota = quota
        self._seconds = seconds
        failures: list[tuple[str, Any]] = []
        self._failures = failures
        self._report = lambda error, message: failures.append((message.topic(), error))
        self._known: set[str] = set()
        config = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",  # as Java's client, which librdkafka's default is not
            "message.max.bytes": tuning.MAX_REQUEST_BYTES,
            "batch.size": tuning.BATCH_BYTES,
            "queue.buffering.max.kbytes": 2**16,
            "delivery.report.only.error": True,
            **reporting_to(quota),
        }
        self._producer = open_client(Producer, settings, config | particular)

    def close(self) -> None:
        if self._producer is not None:
            close_in_time(self._shut_down)

    def _shut_down(self) -> None:
        """Drops the last reference to the client, which ends it and can wait for a broker."""
        producer, self._producer = self._producer, None
        with suppress(*_CLIENT_ERRORS):
            producer.purge(blocking=False)
            producer.poll(0)

    def _deadline(self, started: float) -> float:
        return started + self._seconds

    def _produce(self, records: Sequence[Outgoing]) -> None:
        for topic in {record.topic for record in records} - self._known:
            self._look_up(topic)
        produce, every = self._producer.produce, self._reports_every
        for index, record in enumerate(records):
            value = record.value
            try:
                if not index % every or record.partition is not None or len(value) > _SMALL_BYTES:
                    self._insist(record)
                elif record.headers:
                    produce(record.topic, value, record.key, headers=list(record.headers))
                else:
                    produce(record.topic, value, record.key)
            except (BufferError, KafkaException):
                self._insist(record)

    def _insist(self, record: Outgoing) -> None:
        topic, value, key, headers, number = astuple(record)
        number = -1 if number is None else number
        deadline = time.monotonic() + tuning.REQUEST_SECONDS
        while True:
            try:
                self._producer.produce(
                    topic, value, key, number, callback=self._report, headers=list(headers)
                )
                return
            except BufferError:
                self._flush()
            except KafkaException as error:
                cause = error.args[0]
                if cause.code() != KafkaError._UNKNOWN_PARTITION or time.monotonic() > deadline:
                    self._raise_failure()
                    raise translate(f"write to topic {topic}", cause) from error
                time.sleep(0.02)
                self._look_up(topic)  # It may have grown.

    def _look_up(self, topic: str) -> None:
        """Fetches a topic's metadata now. The client looks for new topics only once a second."""
        doing = f"write to topic {topic}"
        with translated(doing):
            found = self._producer.list_topics(topic, tuning.REQUEST_SECONDS).topics[topic]
        if found.error and found.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise translate(doing, found.error)
        self._known.add(topic)

    def _flush(self) -> None:
        started, left = time.monotonic(), len(self._producer)
        with translated("write to Kafka"):
            while left and (seconds := self._deadline(started) - time.monotonic()) > 0:
                left = self._producer.flush(seconds)
        self._raise_failure()
        if left:
            topics = ", ".join(sorted(self._known))
            raise Unanswered(f"cannot write to {topics}: no answer in {self._seconds:.0f} s")

    def _raise_failure(self) -> None:
        with suppress(*_CLIENT_ERRORS):
            self._producer.poll(0)
        faults = [translate(f"write to topic {t}", error) for t, error in self._failures[: 10**4]]
        self._failures.clear()
        if faults:
            # One record's fault fails others too. The one to report is the one to mend.
            raise next((each for each in faults if isinstance(each, InputError)), faults[0])


class ConfluentSender(_Producer):
    def __init__(self, settings: KafkaSettings) -> None:
        # No timeout for each record, since under a quota the last of many waits a long time.
        super().__init__(settings, tuning.SEND_SECONDS, Quota("writes"), {"message.timeout.ms": 0})

    def send(self, records: Sequence[Outgoing]) -> None:
        self._produce(records)
        self._flush()

    def _deadline(self, started: float) -> float:
        return super()._deadline(max(started, self.quota.held_until))


class ConfluentTransactor(_Producer, StepwiseTransactor):
    # Each report takes the interpreter's lock, even for a success, and so may wait a whole switch
    # interval. A lost record fails the commit without one; reports only tell the cause sooner.
    _reports_every = 1000

    def __init__(self, settings: KafkaSettings, transactional_id: str, quota: Quota) -> None:
        config = {
            "transactional.id": transactional_id,
            "transaction.timeout.ms": tuning.transaction_timeout_ms(settings),
        }
        super().__init__(settings, tuning.commit_seconds(settings), quota, config)
        try:
            doing = f"start transactions as {transactional_id}"
            _insist_on_timeout(doing, tuning.START_SECONDS, self._producer.init_transactions)
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        with translated("commit"):
            self._producer.begin_transaction()

    def send_offsets(self, offsets: Offsets, assignment: Assignment) -> None:
        positions = [TopicPartition(*place, offset) for place, offset in offsets.items()]
        send = partial(self._producer.send_offsets_to_transaction, positions, assignment.token)
        _insist_on_timeout("commit the group's offsets", self._seconds, send)

    def send_records(self, records: Sequence[Outgoing]) -> None:
        with translated("commit"):
            try:
                self._produce(records)
                self._flush()
            except Unavailable:
                self._raise_cause()
                raise

    def end(self) -> None:
        try:
            _insist_on_timeout("commit", self._seconds, self._producer.commit_transaction)
        except InputError:  # The record that failed had no report, so its topic is not named yet.
            with translated("commit"):
                self._raise_cause()
            raise

    def _shut_down(self) -> None:
        if self.should_abort:
            with suppress(*_CLIENT_ERRORS):
                self._producer.abort_transaction(tuning.CLOSE_SECONDS)
        super()._shut_down()

    def _raise_cause(self) -> None:
        """Raises the reason why the transaction failed, since its records only say "purged"."""
        try:
            self._producer.begin_transaction()
        except KafkaException as error:
            cause = error.args[0]
            if cause.code() in _FAULTS_OF_A_TOPIC:
                topics = ", ".join(sorted(self._known))
                raise translate(f"write to one of {topics}", cause) from error
            if cause.txn_requires_abort() or cause.fatal():
                raise


def _insist_on_timeout(doing: str, seconds: float, call: Callable[[float], object]) -> None:
    """Enforces a call's timeout, which the client may overrun while a coordinator is down."""
    with translated(doing):
        # A moment longer, since the client's own error says more.
        within(seconds + 1, doing, lambda: call(seconds))
