"""The Transactor and the Sender on kafka-python."""

import random
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka import errors as kafka_errors

from stream_nb.errors import StreamNBError, Unavailable
from stream_nb.kafka import tuning
from stream_nb.kafka.faults import fault
from stream_nb.kafka.interface import Assignment, Offsets, Outgoing
from stream_nb.kafka.kafka_python.appending import Futures, append_batch
from stream_nb.kafka.kafka_python.connection import code_of, open_client, translated
from stream_nb.kafka.quotas import Quota
from stream_nb.kafka.transaction import StepwiseTransactor
from stream_nb.partitioner import partitions_of
from stream_nb.settings.kafka import KafkaSettings

# The client has no back-pressure, so a long run of records is delivered in parts.
_PART_BYTES = 16 * 2**20
# The client sends a partition's batches one round trip at a time, and splits one that is too large.
_BATCH_BYTES = 2**19


class _Producer:
    def __init__(
        self, settings: KafkaSettings, seconds: float, quota: Quota, **particular: Any
    ) -> None:
        self.quota = quota
        self._seconds = seconds
        self._producer = open_client(
            KafkaProducer,
            settings,
            quota,
            enable_idempotence=True,
            max_request_size=tuning.MAX_REQUEST_BYTES,
            batch_size=_BATCH_BYTES,
            # Every run of records ends in a flush; until then the I/O thread would only compete.
            linger_ms=1000,
            max_block_ms=tuning.REQUEST_SECONDS * 1000,
            metadata_max_age_ms=tuning.METADATA_AGE_MS,
            **particular,
        )
        self._manager = self._producer._transaction_manager

    def close(self) -> None:
        # The client's own close() first waits to deliver what we have given up on.
        self._producer._closed = True
        self._producer.close()
        self._producer._sender.force_close()
        self._producer._sender.join(tuning.CLOSE_SECONDS / 2)

    def _deadline(self, started: float) -> float:
        return started + self._seconds

    def _deliver(self, records: Sequence[Outgoing]) -> None:
        """Sends the records and waits. It makes send()'s checks only once for each partition."""
        accumulator = self._producer._accumulator
        limit = self._producer.config["max_request_size"]
        futures: Futures = []
        size = 0
        batches = self._by_partition(records)
        # All are named before any is sent, so that one request adds them to the transaction.
        for place in batches if self._manager.is_transactional() else ():
            try:
                self._manager.maybe_add_partition_to_transaction(place)
            except Exception as error:
                raise _write_fault(place.topic, error) from error
        for place, batch in batches.items():
            sizes, end = [len(record.value) for record in batch], 0
            if max(sizes) > limit:
                raise _write_fault(place.topic, kafka_errors.MessageSizeTooLargeError())
            while (start := end) < len(batch):
                end = append_batch(accumulator, place, batch, start, futures)
                size += sum(sizes[start:end])
                if size > _PART_BYTES:
                    self._confirm(futures)
                    futures, size = [], 0
        self._confirm(futures)

    def _by_partition(self, records: Sequence[Outgoing]) -> dict[Any, list[Outgoing]]:
        by_topic = defaultdict(list)
        for record in records:
            by_topic[record.topic].append(record)
        batches: dict[Any, list[Outgoing]] = {}
        for topic, of_topic in by_topic.items():
            by_number = defaultdict(list)
            for number, record in zip(self._numbers(topic, of_topic), of_topic, strict=True):
                by_number[number].append(record)
            batches |= {TopicPartition(topic, n): batch for n, batch in by_number.items()}
        return batches

    def _numbers(self, topic: str, records: list[Outgoing]) -> list[int]:
        """Returns the partition of each of one topic's records."""
        named = [record.partition for record in records]
        count = self._count(topic, max(filter(None, named), default=0) + 1)
        if count == 1:
            return [0] * len(records)
        keys = [r.key for r in records if r.partition is None and r.key is not None]
        by_key: list[int] = partitions_of(keys, count).tolist() if keys else []
        if len(by_key) == len(records):
            return by_key
        hashed, numbers = iter(by_key), []
        for number, record in zip(named, records, strict=True):
            if number is None:
                number = random.randrange(count) if record.key is None else next(hashed)
            numbers.append(number)
        return numbers

    def _confirm(self, futures: Futures) -> None:
        """Waits for each batch, since neither flush() nor a commit fails for one that is lost."""
        started = time.monotonic()
        accumulator = self._producer._accumulator
        # As flush() does, but with one deadline for all, and through the splitting of a batch.
        accumulator.begin_flush()
        self._producer._sender.wakeup()
        try:
            for topic, future in futures:
                while not future.succeeded():
                    deadline = self._deadline(started)
                    try:
                        future.get(max(0.0, deadline - time.monotonic()))
                    except Exception as error:
                        if future.failed() or self._deadline(started) == deadline:
                            raise _write_fault(topic, error) from error
        finally:
            accumulator._flushes_in_progress.decrement()

    def _count(self, topic: str, least: int) -> int:
        deadline = time.monotonic() + tuning.REQUEST_SECONDS
        with translated(f"write to topic {topic}"):
            while (count := len(self._producer.partitions_for(topic))) < least:
                if time.monotonic() > deadline:
                    raise Unavailable(f"cannot write to topic {topic}: no partition {least - 1}")
                self._producer._metadata.request_update()
                time.sleep(0.02)
        return count


def _write_fault(topic: str, error: Exception) -> StreamNBError:
    for cause in (error, *error.args):
        # One denied topic fails the batches of all the others.
        if isinstance(cause, kafka_errors.TopicAuthorizationFailedError):
            denied = cause.args[0]
            topic = denied if isinstance(denied, str) else ", ".join(sorted(denied))
    return fault(f"write to topic {topic}", code_of(error), str(error))


class KafkaPythonSender(_Producer):
    def __init__(self, settings: KafkaSettings) -> None:
        # No timeout for each record, since under a quota the last of many waits a long time.
        super().__init__(settings, tuning.SEND_SECONDS, Quota("writes"), delivery_timeout_ms=2**31)

    def send(self, records: Sequence[Outgoing]) -> None:
        self._deliver(records)

    def _deadline(self, started: float) -> float:
        return super()._deadline(max(started, self.quota.held_until))


class KafkaPythonTransactor(_Producer, StepwiseTransactor):
    def __init__(self, settings: KafkaSettings, transactional_id: str, quota: Quota) -> None:
        super().__init__(
            settings,
            tuning.commit_seconds(settings),
            quota,
            transactional_id=transactional_id,
            # It sleeps this long whenever the broker is still ending the last transaction.
            retry_backoff_ms=2,
            transaction_timeout_ms=tuning.transaction_timeout_ms(settings),
        )
        try:
            with translated(f"start transactions as {transactional_id}"):
                self._await(self._manager.initialize_transactions(), tuning.START_SECONDS)
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        with translated("commit"):
            self._producer.begin_transaction()

    def send_records(self, records: Sequence[Outgoing]) -> None:
        with translated("commit"):
            self._deliver(records)

    def send_offsets(self, offsets: Offsets, assignment: Assignment) -> None:
        positions = {TopicPartition(*p): OffsetAndMetadata(at, "", -1) for p, at in offsets.items()}
        with translated("commit"):
            sent = self._manager.send_offsets_to_transaction(positions, assignment.token)
            self._await(sent, self._seconds)

    def end(self) -> None:
        with translated("commit"):
            self._await(self._manager.begin_commit(), self._seconds)

    def close(self) -> None:
        if self.should_abort and not self._producer._closed:
            with suppress(Exception):
                self._await(self._manager.begin_abort(), tuning.CLOSE_SECONDS)
        super().close()

    def _await(self, result: Any, seconds: float) -> None:
        """Waits with a deadline, which the producer's own transactional methods lack."""
        self._producer._sender.wakeup()
        if not result.wait(seconds * 1000):
            raise kafka_errors.KafkaTimeoutError(f"the broker gave no answer in {seconds:.0f} s")
