"""Under routing by id, one partition owns each id. Its records reach that through a topic.

The owner is the partition that Kafka's default partitioner gives the id, so a record that has its
id as its key is there already.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

import msgspec

from stream_nb.changelog.chunks import Assembler, Message, number_of
from stream_nb.changelog.progress import Progress
from stream_nb.events.event import Event, Kind
from stream_nb.events.senders import Sender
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
    served: bytes | None
    topic: str
    partition: Natural | None
    offset: Natural
    # For an event that its owner must still predict:
    explain: bool = False
    unchanged: tuple[str, ...] = ()
    timestamp: Moment | None = None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()
    flat: bool = False
    sender: Sender | None = None


class Forwards(msgspec.Struct, array_like=True):
    """From one batch to one owner. A stored format."""

    events: list[Forwarded] = []
    moved: bytes = b""  # the records of events that another partition remembered


class Inbox:
    """The messages that have come for one partition. Those of several writers may be mixed."""

    def __init__(self) -> None:
        self.messages: deque[Message] = deque()
        self._assemblers: dict[int, Assembler] = defaultdict(Assembler)

    def add(self, record: Record, progress: Progress) -> None:
        message = self._assemblers[number_of(record)].add(record)
        if message and message.end > progress.forwards_taken:
            self.messages.append(message)

    def take(self, progress: Progress, max_bytes: int) -> list[Message]:
        """Returns the oldest, and notes in the progress that they were taken."""
        taken = []
        while self.messages and max_bytes > 0:
            taken.append(self.messages.popleft())
            max_bytes -= len(taken[-1].data)
        if taken:
            begun = (assembler.begun for assembler in self._assemblers.values())
            starts = [
                record.offset for record in (*begun, *(m.first for m in self.messages)) if record
            ]
            progress.forwards_taken = taken[-1].end
            progress.forwards_from = min([progress.forwards_taken, *starts])
        return taken


def packed(event: Event) -> Forwarded:
    record = event.record
    parts = event.kind, str(event.id), event.features, event.label, event.time, event.dated
    place = record.source, record.partition, record.offset
    forwarded = Forwarded(*parts, event.source, event.width, event.served, *place)
    forwarded.timestamp, forwarded.flat = record.timestamp, event.flat
    forwarded.sender = event.sender
    if event.served is None and event.features is not None:
        forwarded.explain, forwarded.unchanged = event.explain, event.unchanged
        forwarded.key, forwarded.headers = record.key, record.headers and traces(record.headers)
    return forwarded


def unpacked(sent: Forwarded) -> Event:
    has_features = sent.kind <= Kind.LABELLED
    require(
        bool(sent.features) if has_features else sent.features is None, "an event is impossible"
    )
    origin = sent.topic, sent.offset, sent.partition, sent.timestamp, sent.key, sent.headers
    parts = sent.kind, sent.id, sent.features, sent.label, sent.time, sent.dated, sent.source
    extras = sent.width, sent.explain, sent.unchanged, sent.flat, sent.sender
    return Event(Record(b"", *origin), *parts, *extras, served=sent.served)
