"""Adds records to kafka-python's batches in bulk, with one future for each batch.

The client makes a future and a dozen calls for each record, which costs more than scoring it.
"""

import time
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import msgspec
from kafka.producer.future import FutureRecordMetadata
from kafka.record.util import encode_varint

from stream_nb.kafka.interface import Outgoing

Futures = list[tuple[str, Any]]  # each with its topic


class _Varints(dict[int, bytes]):
    """Gives a number's encoding, and remembers those of small numbers."""

    def __missing__(self, number: int) -> bytes:
        encoded = bytearray()
        encode_varint(number, encoded.append)
        if 0 <= number < 2**14:
            self[number] = bytes(encoded)
        return bytes(encoded)


_VARINTS = _Varints()


class _Follower(msgspec.Struct):
    """Stands for a record's future. If the client splits the batch, the record gets a real one.

    All get theirs before any half is sent, and so before the batch's own future is done.
    """

    _futures: Futures
    _future: Any = None

    def rebind(self, of_batch: Any, index: int) -> None:
        if self._future is None:
            self._future = FutureRecordMetadata(of_batch, index, -1, None, -1, -1, -1)
            self._futures.append((of_batch.topic_partition.topic, self._future))
        else:
            self._future.rebind(of_batch, index)


def append_batch(
    accumulator: Any, place: Any, records: Sequence[Outgoing], start: int, futures: Futures
) -> int:
    """Adds the record at `start`, and those after it that fit its batch. Returns their end.

    They are delivered once all `futures` have succeeded. That list may grow until then.
    """
    now, first, end = int(time.time() * 1000), records[start], start + 1
    future = accumulator.append(place, now, first.key, first.value, _headers(first))[0]
    futures.append((place.topic, future))
    with accumulator._tp_lock(place):
        waiting = accumulator._batches[place]
        # The client's thread may have taken the batch by now.
        if waiting and waiting[-1]._record_futures[-1] is future:
            batch = waiting[-1]
            added = _extend(batch.records, records, end, now)
            batch._record_futures += map(_Follower, repeat(futures, added))
            end += added
    return end


def _extend(batch: Any, records: Sequence[Outgoing], start: int, now: int) -> int:
    """Encodes records from `start` into an open batch while they fit, and returns how many."""
    if batch._closed:
        return 0
    builder, varints, pieces = batch._builder, _VARINTS, []
    head = b"\0" + varints[now - builder._first_timestamp]  # the attributes and the time
    room, offset = builder._batch_size - builder.size(), batch._next_offset
    for index in range(start, len(records)):
        record = records[index]
        key, value = record.key, record.value
        if len(value) > room:
            break
        body = b"".join(
            (
                head,
                varints[offset],
                b"\1" if key is None else varints[len(key)] + key,
                varints[len(value)],
                value,
                _encoded_headers(record) if record.headers else b"\0",
            )
        )
        piece = varints[len(body)] + body
        room -= len(piece)
        if room < 0:
            break
        pieces.append(piece)
        offset += 1
    if pieces:
        builder._buffer += b"".join(pieces)
        builder._num_records += len(pieces)
        builder._last_offset, batch._next_offset = offset - 1, offset
    return len(pieces)


def _encoded_headers(record: Outgoing) -> bytes:
    parts = [part for name, text in _headers(record) for part in (name.encode(), text)]
    return _VARINTS[len(record.headers)] + b"".join(_VARINTS[len(part)] + part for part in parts)


def _headers(record: Outgoing) -> list[tuple[str, bytes]]:
    """Makes null values empty, since this client cannot write them."""
    return [(name, text or b"") for name, text in record.headers] if record.headers else []
