"""Under routing by id, each id has a home ledger. Its events reach that through the journal.

Every worker follows every journal partition anyway, so forwarding needs no topic of its own.
"""

import zlib
from collections.abc import Sequence

import msgspec

from stream_nb.engine.ledger.entry import Receipts
from stream_nb.events.event import Event, Id, Kind
from stream_nb.records import Record, traces
from stream_nb.storage.encoding import Moment, Natural, require


class Forwarded(msgspec.Struct, array_like=True, gc=False):
    """An event without its record's value, which may hold ignored fields. A stored format."""

    kind: Kind
    id: str
    features: bytes | None
    label: str | None
    time: Moment | None
    dated: bool
    source: str
    width: Natural
    receipts: Receipts | None
    topic: str
    partition: Natural | None
    offset: Natural
    # For an event that its home must still predict:
    explain: bool = False
    unchanged: tuple[str, ...] = ()
    timestamp: Moment | None = None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()


class Forwards(msgspec.Struct, array_like=True):
    """From one batch to one home."""

    events: list[Forwarded] = []
    entries: list[bytes] = []  # that a ledger held from before the group routed by id


def home_of(event_id: Id, homes: int) -> int:
    """Part of the stored format."""
    return zlib.crc32(str(event_id).encode()) % homes


def packed(event: Event) -> Forwarded:
    record = event.record
    parts = event.kind, str(event.id), event.features, event.label, event.time, event.dated
    place = record.source, record.partition, record.offset
    forwarded = Forwarded(*parts, event.source, event.width, event.receipts, *place)
    if event.receipts is None and event.features is not None:
        forwarded.explain, forwarded.unchanged = event.explain, event.unchanged
        forwarded.timestamp, forwarded.key = record.timestamp, record.key
        forwarded.headers = record.headers and traces(record.headers)
    return forwarded


def unpacked(it: Forwarded) -> Event:
    has_features = it.kind <= Kind.LABELLED
    require(bool(it.features) if has_features else it.features is None, "an event is impossible")
    record = Record(b"", it.topic, it.offset, it.partition, it.timestamp, it.key, it.headers)
    parts = it.kind, it.id, it.features, it.label, it.time, it.dated, it.source, it.width
    return Event(record, *parts, it.explain, it.unchanged, receipts=it.receipts)
