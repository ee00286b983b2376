"""Reads a fixed range of offsets to its end."""

import time
from collections.abc import Iterator
from contextlib import closing

from stream_nb.errors import Unavailable
from stream_nb.kafka.interface import Broker, Offsets
from stream_nb.records import Record

_PATIENCE_SECONDS = 30


def read_between(
    broker: Broker, starts: Offsets, ends: Offsets
) -> Iterator[tuple[list[Record], Offsets]]:
    """Yields batches of committed records, each with the offsets that have then been reached."""
    reached = {place: start for place, start in starts.items() if start < ends[place]}
    if not reached:
        return
    with closing(broker.reader()) as reader:
        reader.assign(reached)
        progressed = time.monotonic()
        while unread := [place for place, offset in reached.items() if offset < ends[place]]:
            records = reader.poll(0.2, 1000)
            before, positions = reached, reader.positions()
            reached = {
                place: min(positions.get(place, before[place]), ends[place]) for place in before
            }
            if reached != before:
                yield (
                    [
                        record
                        for record in records
                        if record.offset < ends[record.source, record.partition or 0]
                    ],
                    reached,
                )
                progressed = time.monotonic()
            elif time.monotonic() - progressed > _PATIENCE_SECONDS:
                raise Unavailable(
                    f"{unread[0][0]}[{unread[0][1]}] gave nothing for {_PATIENCE_SECONDS} s, as "
                    "happens behind an open transaction; try again, or stop its producer"
                )
