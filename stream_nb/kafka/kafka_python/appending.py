"""Adds records to kafka-python's batches with one future for each batch.

The client makes one for each record, and that costs more than encoding the record does.
"""

import time
from collections.abc import Sequence
from typing import Any

from kafka.producer.future import FutureRecordMetadata

from stream_nb.kafka.interface import Outgoing

Futures = list[tuple[str, Any]]  # each with its topic


class _Follower:
    """Stands for a record's future. If the client splits the batch, the record gets a real one.

    All get theirs before any half is sent, and so before the batch's own future is done.
    """

    __slots__ = ("_future", "_futures")

    def __init__(self, futures: Futures) -> None:
        self._futures = futures
        self._future: Any = None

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
            add = batch.records.append
            for record in map(records.__getitem__, range(end, len(records))):
                if add(now, record.key, record.value, _headers(record)) is None:
                    break
                batch._record_futures.append(_Follower(futures))
                end += 1
    return end


def _headers(record: Outgoing) -> list[tuple[str, bytes]]:
    """This client cannot write a header whose value is null."""
    return [(name, text or b"") for name, text in record.headers] if record.headers else []
