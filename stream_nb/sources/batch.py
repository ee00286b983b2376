"""A batch, and the limits that keep one small."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from stream_nb.records import Record, Rejection

BATCH_RECORDS = 16384
BATCH_BYTES = 2**20

_pack = msgspec.msgpack.Encoder().encode


class RecordBatch(NamedTuple):
    records: list[Record]
    rejections: list[Rejection]


def batched(
    items: Iterable[Record | Rejection | None], limit: float = math.inf
) -> Iterator[RecordBatch]:
    """Groups records and rejections into batches.

    None ends a batch early. A reader gives it before it may have to wait for more input.
    """
    batch, count, size = RecordBatch([], []), 0, 0
    for item in items:
        if isinstance(item, Record):
            if (record_size := size_of(item)) > limit:
                batch.rejections.append(too_large(item.source, item.offset, int(limit)))
            else:
                batch.records.append(item)
                size += record_size
            count += 1
        elif item is not None:
            batch.rejections.append(item)
            size += len(item.record.value)
            count += 1
        if count >= BATCH_RECORDS or size >= BATCH_BYTES or (item is None and count):
            yield batch
            batch, count, size = RecordBatch([], []), 0, 0
    if count:
        yield batch


def size_of(record: Record) -> int:
    """Returns a record's size in bytes.

    Packing a body is several times quicker than adding up its values in Python.
    """
    return len(record.value if record.body is None else _pack(record.body))


def too_large(source: str, offset: int, limit: int) -> Rejection:
    detail = f"larger than {limit:,} bytes; raise events.max_bytes to read it"
    return Rejection(Record(b"", source, offset), "too_large", detail)
