"""A batch, and the limits that keep one small."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stream_nb.records import Record, Rejection

BATCH_RECORDS = 4096
BATCH_BYTES = 2**20


class Batch(NamedTuple):
    records: list[Record]
    rejections: list[Rejection]


def batched(items: Iterable[Record | Rejection], limit: int = BATCH_RECORDS) -> Iterator[Batch]:
    batch, count, size = Batch([], []), 0, 0
    for item in items:
        count += 1
        if isinstance(item, Record):
            batch.records.append(item)
            size += len(item.value)
        else:
            batch.rejections.append(item)
            size += len(item.record.value)
        if count >= limit or size >= BATCH_BYTES:
            yield batch
            batch, count, size = Batch([], []), 0, 0
    if count:
        yield batch


def too_large(source: str, offset: int, limit: int) -> Rejection:
    detail = f"larger than events.max_bytes ({limit:,} bytes)"
    return Rejection(Record(b"", source, offset), "too_large", detail)
