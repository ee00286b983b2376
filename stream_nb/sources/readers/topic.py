"""Reads a Kafka topic between two bounds, outside any group, merging its partitions by time."""

import heapq
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime

from stream_nb.errors import InputError, Unavailable, quoted
from stream_nb.kafka import connect
from stream_nb.kafka.interface import Broker, OffsetGone, Offsets, Partition, Reader
from stream_nb.records import Record
from stream_nb.sources.batch import BATCH_RECORDS, RecordBatch, batched
from stream_nb.sources.reading import Reading

_PATIENCE = 90  # seconds without progress; longer than a transaction usually stays open
_BUFFERED_RECORDS = 100_000
_BUFFERED_BYTES = 64 * 2**20


class Topic:
    """Reads a Kafka topic as a log.

    The bounds are fixed by the first reading, so that every reading gives the same records.
    """

    def __init__(self, name: str, reading: Reading) -> None:
        self._name = name
        self._reading = reading
        self._bounds: tuple[Offsets, Offsets] | None = None
        self._reached: dict[Partition, int] = {}

    def progress(self) -> float:
        starts, ends = self._bounds or ({}, {})
        total = sum(ends.values()) - sum(starts.values())
        return (sum(self._reached.values()) - sum(starts.values())) / (total or 1)

    def batches(self) -> Iterator[RecordBatch]:
        return batched(self._records())

    def _records(self) -> Iterator[Record]:
        with closing(connect(self._reading.settings.kafka)) as broker:
            self._bounds = starts, ends = self._bounds or self._find_bounds(broker)
            self._reached = dict(starts)
            with closing(broker.reader()) as reader:
                fetcher = _Fetcher(reader, self._reached, ends)
                try:
                    yield from heapq.merge(
                        *map(fetcher.partition, sorted(starts)),
                        key=lambda record: record.timestamp or 0,
                    )
                except OffsetGone as error:
                    raise InputError(f"{error}; set a later source.start") from None

    def _find_bounds(self, broker: Broker) -> tuple[Offsets, Offsets]:
        count = broker.partition_counts([self._name]).get(self._name)
        if not count:
            raise InputError(f"the cluster has no topic {quoted(self._name)}")
        partitions = [(self._name, number) for number in range(count)]
        first, last = broker.first_offsets(partitions), broker.end_offsets(partitions)

        def offsets(bound: int | datetime | None, default: Offsets) -> Offsets:
            if isinstance(bound, datetime):
                return broker.offsets_at(partitions, bound.timestamp())
            if bound is None:
                return default
            return {each: min(max(bound, first[each]), last[each]) for each in partitions}

        source = self._reading.settings.source
        starts, ends = offsets(source.start, first), offsets(source.end, last)
        if isinstance(source.start, int) and source.start < max(first.values()):
            self._reading.warn(
                f"{self._name}: retention has removed records after source.start; "
                f"a partition now starts at offset {max(first.values())}"
            )
        return starts, {each: max(starts[each], ends[each]) for each in partitions}


class _Fetcher:
    """Fetches for all partitions at once, leaving out those that are far ahead of the merge."""

    def __init__(self, reader: Reader, reached: dict[Partition, int], ends: Offsets) -> None:
        self._reader, self._reached, self._ends = reader, reached, ends
        self._waiting = {partition: deque[Record]() for partition in ends}
        self._sizes = dict.fromkeys(ends, 0)
        self._assigned: set[Partition] = set()

    def partition(self, partition: Partition) -> Iterator[Record]:
        waiting = self._waiting[partition]
        while waiting or self._fetch(partition):
            record = waiting.popleft()
            self._sizes[partition] -= len(record.value)
            yield record

    def _fetch(self, needed: Partition) -> bool:
        deadline = time.monotonic() + _PATIENCE
        while not self._waiting[needed] and self._reached[needed] < self._ends[needed]:
            before = self._reached[needed]
            # Assigning drops what the client has fetched ahead, so it is done only when it must be.
            if needed not in self._assigned or any(self._fullness(p) > 1 for p in self._assigned):
                self._assigned = {
                    each
                    for each, end in self._ends.items()
                    if self._reached[each] < end and self._fullness(each) < 0.5
                }
                self._reader.assign({each: self._reached[each] for each in self._assigned})
            self._poll()
            if self._reached[needed] > before:
                deadline = time.monotonic() + _PATIENCE
            elif time.monotonic() > deadline:
                raise Unavailable(
                    f"{needed[0]}[{needed[1]}]@{before}: nothing came for {_PATIENCE} s; the "
                    "broker is down or a transaction is open there; try again, or set source.end"
                )
        return bool(self._waiting[needed])

    def _poll(self) -> None:
        for record in self._reader.poll(0.2, BATCH_RECORDS):
            partition = (record.source, record.partition or 0)
            if record.offset < self._ends[partition]:
                self._waiting[partition].append(record)
                self._sizes[partition] += len(record.value)
        for partition, position in self._reader.positions().items():
            if partition in self._assigned:
                self._reached[partition] = min(position, self._ends[partition])

    def _fullness(self, partition: Partition) -> float:
        records, size = len(self._waiting[partition]), self._sizes[partition]
        return len(self._ends) * max(records / _BUFFERED_RECORDS, size / _BUFFERED_BYTES)
