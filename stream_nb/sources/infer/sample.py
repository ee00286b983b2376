"""Draws the sample of a log that `init` looks at, as one list of values for each field."""

import heapq
import random
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from stream_nb.errors import BadEvent
from stream_nb.events.builder import EventBuilder
from stream_nb.events.formats.connect import UNCHANGED
from stream_nb.events.paths import Body, by_path
from stream_nb.records import Record, Rejection
from stream_nb.sources.batch import size_of
from stream_nb.sources.log import Log
from stream_nb.sources.order import Shuffled

_FEWEST_RECORDS, _MOST_RECORDS = 300, 10_000
_SAMPLE_BYTES = 2 * 2**20  # so that wide records take no longer than narrow ones
# A file that is sorted by label shows only one class at its start.
_SCANNED_RECORDS = 200_000
SCANNED_BYTES, _BUILT_BYTES = 200 * 2**20, 24 * 2**20
_MAX_CELLS = 2_000_000
_MAX_FIELDS = 10_000
_KEPT_REJECTIONS = 5

Values = list[Any]  # one for each record, None where it is missing


class Draw(NamedTuple):
    records: list[Record]
    rejections: list[Rejection]  # the first few
    share: float  # of the records that were scanned


class FieldSample(NamedTuple):
    size: int
    features: dict[str, Values]
    beside: dict[str, Values]  # what stands beside a `features` object

    @property
    def fields(self) -> dict[str, Values]:
        """Returns the fields in which a label, an id or a time may be."""
        if not self.beside:
            return self.features
        return self.beside | {f"features.{name}": values for name, values in self.features.items()}

    def by_id(self, field: str) -> "FieldSample":
        """Merges the rows of each id, so that an event which comes again does not look like two."""
        places: dict[object, int] = {}
        rows = [
            places.setdefault(object() if event_id is None else event_id, len(places))
            for event_id in self.fields[field]
        ]

        def merged(values: Values) -> Values:
            latest: Values = [None] * len(places)
            for row, value in zip(rows, values, strict=True):
                if value is not None and value != UNCHANGED:
                    latest[row] = value
            return latest

        features, beside = ({k: merged(v) for k, v in columns.items()} for columns in self[1:])
        return FieldSample(len(places), features, beside)


def draw(log: Log, builder: EventBuilder, *, by_id: bool, share: float = 1.0) -> Draw:
    """Draws at most this `share` of the start of a log, evenly, and keeps its order.

    An id is drawn with all its records. Without `by_id`, only the first batch is built, for its
    rejections.
    """
    kept, rejections = list[tuple[float, int, Record]](), list[Rejection]()
    seen = read = read_bytes = kept_bytes = 0
    order, chance, drawn = Shuffled(0), random.Random(0).random, deque[float]()

    def skips() -> bool:
        nonlocal seen
        if is_drawn := (rank := chance()) < share:
            drawn.append(rank)
        seen += not is_drawn
        return not is_drawn

    if not by_id:
        log.reading.skips = skips
    for records, unread in log.batches():
        events, unbuilt = builder.build(records if by_id or not read else ())
        rejections = [*rejections, *unread, *unbuilt][:_KEPT_REJECTIONS]
        built = {id(event.record): event for event in events if by_id}
        for record in records:
            seen, read, read_bytes = seen + 1, read + 1, read_bytes + (size := size_of(record))
            event = built.get(id(record))
            rank = order.rank(record, event) if by_id else drawn.popleft() if drawn else chance()
            if rank < share:
                heapq.heappush(kept, (-rank, -seen, record))
                kept_bytes += size
            while len(kept) > (_FEWEST_RECORDS if kept_bytes > _SAMPLE_BYTES else _MOST_RECORDS):
                highest, _, dropped = heapq.heappop(kept)
                share, kept_bytes = -highest, kept_bytes - size_of(dropped)
        most_bytes = _BUILT_BYTES if by_id else SCANNED_BYTES
        if seen >= _SCANNED_RECORDS or seen * read_bytes > most_bytes * read:
            break
    kept.sort(key=lambda entry: -entry[1])
    return Draw([record for *_, record in kept], rejections, share)


def tabulate(records: Iterable[Record], builder: EventBuilder) -> FieldSample:
    rows: list[tuple[Body, Body]] = []
    for record in records:
        try:
            body = builder.body(record)
        except BadEvent:
            continue
        if isinstance(body.get("features"), dict):
            rows.append((by_path(body.pop("features")), by_path(body)))
        elif body:
            rows.append((by_path(body), {}))
    if any(beside for _, beside in rows):  # then an event without features is a label alone
        rows = [(features, beside) if beside else ({}, features) for features, beside in rows]
    width = len({name for features, beside in rows for name in (*features, *beside)})
    if len(rows) * width > _MAX_CELLS:
        size = max(_MAX_CELLS // min(width, _MAX_FIELDS), 1)
        kept = random.Random(0).sample(range(len(rows)), min(size, len(rows)))
        rows = [rows[index] for index in sorted(kept)]
    return FieldSample(
        len(rows), _columns([row[0] for row in rows]), _columns([row[1] for row in rows])
    )


def present(values: Values) -> Values:
    return [value for value in values if value is not None]


def _columns(rows: list[Body]) -> dict[str, Values]:
    names = list(dict.fromkeys(name for row in rows for name in row))[:_MAX_FIELDS]
    return {name: [_hashable(row.get(name)) for row in rows] for name in names}


def _hashable(value: object) -> object:
    if isinstance(value, list) and {int, float}.issuperset(map(type, value)):
        return tuple(value) or None
    if isinstance(value, list | dict):
        return tuple(item if type(item) is int else str(item) for item in value) or None
    return None if value == "" else value
