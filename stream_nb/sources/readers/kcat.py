"""Reads a dump made by `kcat -J` as the records that the topic held."""

from collections.abc import Iterator
from typing import Any

import msgspec

from stream_nb.records import Record, Rejection
from stream_nb.sources.batch import RecordBatch
from stream_nb.sources.files.file import File
from stream_nb.sources.lines import read_lines
from stream_nb.sources.reading import Reading


class _Envelope(msgspec.Struct):
    topic: str
    partition: int
    offset: int
    payload: Any  # text, or an object where kcat decoded Avro
    ts: float = -1
    key: Any = None
    headers: list[str | None] | dict[str, str | None] = []


_decode = msgspec.json.Decoder(_Envelope).decode
_FAULTS = (ValueError, msgspec.DecodeError, RecursionError)


def is_envelope(line: bytes) -> bool:
    try:
        _decode(line)
    except _FAULTS:
        return False
    # An event may well have fields of those names, but hardly this one too.
    return b'"tstype"' in line or b'"ts"' in line


def read_kcat(file: File, reading: Reading) -> Iterator[RecordBatch]:
    previous: Record | None = None
    watch_order = reading.settings.source.order is None
    limit = 2 * reading.settings.events.max_bytes  # escaping can double a payload's size
    for lines, rejections in read_lines(file.blocks, file.name, limit):
        records = []
        for line in lines:
            try:
                record = _record(_decode(line.value))
            except _FAULTS:
                detail = "not a line of `kcat -J` with a UTF-8 payload"
                rejections.append(Rejection(line, "not_json", detail))
                continue
            if watch_order and previous and _goes_back(previous, record):
                watch_order = False
                reading.warn(
                    f"{line.place}: the dump goes back in time between partitions; "
                    'set source.order = "time" to merge them'
                )
            records.append(record)
            previous = record
        yield RecordBatch(records, rejections)


def _goes_back(first: Record, second: Record) -> bool:
    return first.partition != second.partition and (second.timestamp or 0) < (first.timestamp or 0)


def _record(envelope: _Envelope) -> Record:
    flat = envelope.headers
    pairs = flat.items() if isinstance(flat, dict) else zip(flat[::2], flat[1::2], strict=True)
    return Record(
        _bytes(envelope.payload) or b"",
        envelope.topic,
        envelope.offset,
        envelope.partition,
        envelope.ts / 1000 if envelope.ts > 0 else None,
        _bytes(envelope.key),
        [(name or "", _bytes(value)) for name, value in pairs],
    )


def _bytes(value: object) -> bytes | None:
    if value is None:
        return None
    return value.encode() if isinstance(value, str) else msgspec.json.encode(value)
