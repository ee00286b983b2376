"""Turns kafka-python's fetched batches straight into our records.

The client makes two objects and a dozen calls for each record, which costs more than scoring it.
It also calls a record corrupt if a header's name is not UTF-8, though brokers accept that.
"""

from collections.abc import Iterator
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.util import decode_varint

from stream_nb.records import Headers, Record


class FetchedRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Holds one partition's share of a fetch, and hands out its committed records."""

    next_fetch_offset: int

    def take(self, n: int | None = None) -> list[Record]:
        records: list[Record] = super().take(n)
        if records:
            self._reach(records[-1].offset + 1)
        return records

    def _reach(self, offset: int) -> None:
        self.next_fetch_offset = max(self.next_fetch_offset, offset)

    def _unpack_records(self, place: Any, batches: Any, *_deserializers: None) -> Iterator[Record]:
        for batch in batches:
            if self.check_crcs and not batch.validate_crc():
                raise CorruptRecordError(f"the batch at offset {batch.base_offset} is damaged")
            self.bytes_read += batch.size_in_bytes  # The client takes turns by this.
            if batch.magic < 2:
                yield from _legacy_records(batch, *place)
                continue
            self.leader_epoch = batch.leader_epoch
            if self._is_committed_data(batch):
                yield from records_of(batch, *place)
            # This may lie past the last record, if the topic is compacted.
            self._reach(batch.next_offset)
        self.drain()

    def _is_committed_data(self, batch: Any) -> bool:
        if self.aborted_transactions or self.aborted_producer_ids:
            self._consume_aborted_transactions_up_to(batch.last_offset)
            if self._contains_abort_marker(batch):
                self.aborted_producer_ids.discard(batch.producer_id)
            elif self._is_batch_aborted(batch):
                return False
        return not batch.is_control_batch


def records_of(batch: Any, topic: str, number: int) -> list[Record]:
    """Decodes a batch in Kafka's record format 2."""
    batch._maybe_uncompress()
    data = bytes(batch._buffer)
    try:
        records, end = _decode(batch, data, batch._pos, topic, number)
    except (ValueError, IndexError):
        end = -1
    if end != len(data):
        raise CorruptRecordError(f"the batch at offset {batch.base_offset} is malformed")
    if batch.timestamp_type == batch.LOG_APPEND_TIME:
        for record in records:
            record.timestamp = _seconds(batch.max_timestamp)
    return records


def _decode(batch: Any, data: bytes, at: int, topic: str, number: int) -> tuple[list[Record], int]:
    """Returns the records and where they end.

    A record is its length, attributes, time, offset, key, value and headers. Each number is a
    zigzag varint, whose usual short forms are read in place because a call would double the cost.
    """
    records = []
    base_offset, base_millis = batch.base_offset, batch.first_timestamp
    timestamp, last_delta = _seconds(base_millis), 0
    for _ in range(batch.records_count):
        while data[at] > 127:
            at += 1
        at += 2

        if (byte := data[at]) < 128 and not byte & 1:
            delta = byte >> 1
            at += 1
        else:
            delta, at = decode_varint(data, at)
        if delta != last_delta:
            timestamp, last_delta = _seconds(base_millis + delta), delta

        if (byte := data[at]) < 128:
            offset = base_offset + (byte >> 1)
            at += 1
        elif (high := data[at + 1]) < 128:
            offset = base_offset + ((byte - 128) >> 1) + (high << 6)
            at += 2
        else:
            delta, at = decode_varint(data, at)
            offset = base_offset + delta

        if (byte := data[at]) < 128 and not byte & 1:
            start = at + 1
            at = start + (byte >> 1)
            key: bytes | None = data[start:at]
        elif byte == 1:
            key = None
            at += 1
        else:
            key, at = _sized(data, at)

        if (byte := data[at]) < 128:  # A null has the length -1, and is read as empty.
            start = at + 1
            at = start + (byte >> 1)
        elif (high := data[at + 1]) < 128:
            start = at + 2
            at = start + ((byte - 128) >> 1) + (high << 6)
        else:
            size, start = decode_varint(data, at)
            at = start + max(size, 0)
        value = data[start:at]

        if data[at]:
            headers, at = _headers(data, at)
            records.append(Record(value, topic, offset, number, timestamp, key, headers))
        else:
            at += 1
            records.append(Record(value, topic, offset, number, timestamp, key))
    return records, at


def _headers(data: bytes, at: int) -> tuple[Headers, int]:
    count, at = decode_varint(data, at)
    headers = []
    for _ in range(count):
        name, at = _sized(data, at)
        value, at = _sized(data, at)
        headers.append(((name or b"").decode(errors="replace"), value))
    return headers, at


def _sized(data: bytes, at: int) -> tuple[bytes | None, int]:
    size, at = decode_varint(data, at)
    return (None, at) if size < 0 else (data[at : at + size], at + size)


def _legacy_records(batch: Any, topic: str, number: int) -> Iterator[Record]:
    """Reads what was written before Kafka 0.11, which a broker before 4.0 may still hold."""
    for old in batch:
        yield Record(old.value or b"", topic, old.offset, number, _seconds(old.timestamp), old.key)


def _seconds(millis: int | None) -> float | None:
    return None if millis is None or millis < 0 else millis / 1000
