"""The Member and the Reader on kafka-python.

`KafkaConsumer.poll` both joins the group and fetches. It restarts a join that ends between two
calls, and it can rebalance in the middle of a call. Here the two are driven apart: a join runs to
its end on the client's I/O thread, and nothing is fetched meanwhile.
"""

import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from kafka import KafkaConsumer, TopicPartition
from kafka import errors as kafka_errors
from kafka.coordinator.assignors.range import RangePartitionAssignor

from stream_nb.errors import StreamNBError
from stream_nb.kafka import tuning
from stream_nb.kafka.deadlines import close_in_time
from stream_nb.kafka.faults import OFFSET_OUT_OF_RANGE, Silence, fault, unsettled
from stream_nb.kafka.interface import Assignment, Offsets, Partition
from stream_nb.kafka.kafka_python.connection import open_client, translated
from stream_nb.kafka.kafka_python.unpacking import FetchedRecords
from stream_nb.kafka.quotas import Quota
from stream_nb.records import Record
from stream_nb.settings.kafka import KafkaSettings

_WAIT_SECONDS = 0.1
_TOPIC_DENIED = kafka_errors.TopicAuthorizationFailedError.errno


class _Consumer:
    def __init__(self, settings: KafkaSettings, **particular: Any) -> None:
        self._quota = Quota("reads")
        self._consumer = open_client(
            KafkaConsumer,
            settings,
            self._quota,
            enable_auto_commit=False,
            isolation_level="read_committed",
            auto_offset_reset="none",
            fetch_max_wait_ms=200,
            fetch_max_bytes=tuning.FETCH_BYTES,
            # With sessions, a partition that has not changed reports no end offset after a seek.
            enable_incremental_fetch_sessions=False,
            metadata_max_age_ms=tuning.METADATA_AGE_MS,
            retry_backoff_ms=50,
            **particular,
        )
        self._fetcher = self._consumer._fetcher
        self._fetcher.PartitionRecords = FetchedRecords
        self._most_bytes: int = self._fetcher.config["fetch_max_bytes"]
        self._cluster = self._consumer._cluster
        self._started: dict[Partition, Any] = {}  # the client's own state of each
        self._news = threading.Event()
        self._silence = Silence(settings, self._quota)

    def positions(self) -> Offsets:
        return {place: state.position.offset for place, state in self._started.items()}

    def close(self) -> None:
        timeout_ms = tuning.CLOSE_SECONDS * 1000
        close_in_time(lambda: self._consumer.close(autocommit=False, timeout_ms=timeout_ms))

    def _seek(self, offsets: Offsets) -> None:
        self._fetcher.close()  # Drops the records that it has unpacked or set aside.
        for place, offset in offsets.items():
            state = self._consumer._subscription.assignment[place]
            state.seek(offset)
            state.resume()
            self._started[place] = state

    def _check(self) -> None:
        if denied := self._cluster.unauthorized_topics:
            raise fault(f"read {', '.join(sorted(denied))}", _TOPIC_DENIED, "")
        self._silence.check(self._cluster._last_successful_refresh_ms)

    def _wait(self, deadline: float) -> bool:
        left = deadline - time.monotonic()
        if left > 0:
            self._news.wait(min(left, _WAIT_SECONDS))
        return left > 0

    def _take(self, max_records: int) -> list[Record]:
        try:
            self._fetcher.maybe_validate_positions()
            self._fetcher.validate_offsets_if_needed()
            batches, _ = self._fetcher.fetched_records(max_records)
        except kafka_errors.OffsetOutOfRangeError as error:
            (((topic, number), offset),) = error.args[0].items()
            raise fault(f"read {topic}[{number}]@{offset}", OFFSET_OUT_OF_RANGE, "") from None
        except kafka_errors.LogTruncationError as error:
            topic, number = next(iter(error.divergent_offsets))
            raise fault(f"read {topic}[{number}]", OFFSET_OUT_OF_RANGE, "") from None
        except kafka_errors.TopicAuthorizationFailedError as error:
            raise fault(f"read {', '.join(error.args[0])}", _TOPIC_DENIED, "") from None
        if self._started and (not batches or self._fetches_ahead()):
            self._consumer._manager.call_soon(self._fetch)
        return list(chain.from_iterable(batches.values()))

    def _fetches_ahead(self) -> bool:
        return True

    async def _fetch(self) -> None:
        # A fetch leaves out partitions with records in hand. If the others are idle, the broker
        # holds it for the whole wait, and the busy ones starve behind it.
        if self._fetcher._completed_fetches or self._fetcher._next_partition_records:
            self._news.set()
            return
        for response in await self._fetcher._send_fetches_async():
            response.add_callback(self._answered)

    def _answered(self, response: Any) -> None:
        parts = [part for topic in response.responses for part in topic.partitions]
        if self._quota.has_been_met:
            # A throttled fetch comes back empty, in place of all that it asked for.
            config, size = self._fetcher.config, sum(len(part.records or b"") for part in parts)
            self._quota.adapt(config["fetch_max_bytes"] if response.throttle_time_ms else size)
            config["fetch_max_bytes"] = min(self._quota.max_bytes or 2**31, self._most_bytes)
        # An error comes back at once. Waking for it would ask again without a pause.
        if not any(part.error_code for part in parts):
            self._news.set()


class KafkaPythonReader(_Consumer):
    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(settings, max_partition_fetch_bytes=tuning.READER_PARTITION_BYTES)

    def assign(self, offsets: Offsets) -> None:
        with translated("read from Kafka"):
            self._started = {}
            self._consumer._subscription.assign_from_user([TopicPartition(*p) for p in offsets])
            self._cluster.set_topics([topic for topic, _ in offsets])
            self._seek(offsets)

    def poll(self, timeout: float, max_records: int) -> list[Record]:
        deadline = time.monotonic() + timeout
        with translated("read from Kafka"):
            while True:
                self._news.clear()
                self._check()
                before = self.positions()
                records = self._take(max_records)
                # A caller may be waiting for a position to pass a marker.
                if records or self.positions() != before or not self._wait(deadline):
                    return records


class KafkaPythonMember(_Consumer):
    def __init__(self, settings: KafkaSettings, topics: Sequence[str]) -> None:
        super().__init__(
            settings,
            group_id=settings.group,
            partition_assignment_strategy=[RangePartitionAssignor],
            session_timeout_ms=settings.session_timeout_ms,
            heartbeat_interval_ms=tuning.heartbeat_ms(settings),
        )
        self._settings = settings
        self._topics = set(topics)
        self._group = self._consumer._coordinator
        self._joining: Any = None
        self._assignment: Assignment | None = None
        self._serial = 0
        with translated(f"subscribe to {', '.join(topics)}"):
            self._consumer.subscribe(list(topics))

    def poll(self, timeout: float, max_records: int) -> tuple[Assignment | None, list[Record]]:
        deadline = time.monotonic() + timeout
        before = self._assignment
        try:
            with translated(f"read as group {self._settings.group}"):
                while True:
                    self._news.clear()
                    self._check()
                    self._follow_group()
                    records = self._take(max_records) if self._assignment else []
                    if records or self._assignment is not before or not self._wait(deadline):
                        return self._assignment, records
        except StreamNBError:
            self._end_assignment()
            raise

    def start(self, offsets: Offsets) -> None:
        if self._assignment:
            self._seek(
                {p: offset for p, offset in offsets.items() if p in self._assignment.partitions}
            )

    def pause(self, partitions: Collection[Partition]) -> None:
        for place in partitions:
            if state := self._started.pop(place, None):
                state.pause()

    def committed(self, partitions: Collection[Partition]) -> Offsets:
        wanted = [TopicPartition(*place) for place in partitions]
        deadline = time.monotonic() + tuning.settle_seconds(self._settings)
        # The client would answer from a request that an earlier call gave up on, however old.
        self._group._offset_fetch_futures.clear()
        with translated(f"read the offsets of group {self._settings.group}"):
            while True:
                try:
                    found = self._group.fetch_committed_offsets(wanted, timeout_ms=500)
                    return {(p.topic, p.partition): entry.offset for p, entry in found.items()}
                except kafka_errors.KafkaTimeoutError:
                    self._check()
                    if time.monotonic() > deadline:
                        raise unsettled(self._settings) from None

    def ends(self) -> Offsets:
        states = self._started.items()
        return {place: state.highwater for place, state in states if state.highwater is not None}

    def _fetches_ahead(self) -> bool:
        # Once caught up, an early fetch brings a few records and makes the rest wait a commit more.
        return any(end > self._started[p].position.offset for p, end in self.ends().items())

    def _end_assignment(self) -> None:
        self.pause(list(self._started))
        self._assignment = None

    def _follow_group(self) -> None:
        if self._joining:
            if not self._joining.is_done:
                return
            joining, self._joining = self._joining, None
            if joining.failed() and not joining.retriable():
                raise joining.exception
        # Only a join gives a new generation, and none is running, so these belong together.
        token = self._consumer.group_metadata()
        # An evicted member reports generation -1, which the broker would not fence.
        if self._group.need_rejoin() or not self._group.stable() or token.generation_id < 0:
            self._end_assignment()
            self._joining = self._consumer._manager.call_soon(self._join)
            self._joining.add_callback(lambda _: self._news.set())
            return
        self._group.poll_heartbeat()
        if self._assignment is None:
            assigned = self._consumer.assignment()
            self._consumer.pause(*assigned)
            self._serial += 1
            self._assignment = Assignment(self._serial, frozenset(map(tuple, assigned)), token)

    async def _join(self) -> None:
        # A leader that has not heard of the topics yet would assign nothing, and rebalance again.
        if not self._topics <= self._cluster.topics():
            with suppress(kafka_errors.KafkaError):
                await self._cluster.request_update()
        await self._group.ensure_active_group_async()
