"""Sorts polled records into lanes, and merges each lane's partitions by timestamp.

With a backlog, a topic of small labels is fetched far faster than its events. Left alone it would
run ahead by more than is remembered, so it waits for the partition that is behind.
"""

import itertools
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from stream_nb.kafka.interface import Member, Offsets, Partition
from stream_nb.records import Record

# A partition that seems behind but gives nothing, as behind an open transaction, is passed over.
_PATIENCE_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 0.2  # between two polls; the rest of a longer time was our own work
PORTION_BYTES = 2 * 2**20

_LOOKAHEAD = 64  # records past a slice, against which a wrong stamp shows

Lanes = list[tuple[int, list[Record]]]  # in the order of processing; a lane may come again


class Merger:
    """`lane_of` takes a partition number. Records that may meet in a store share a lane."""

    def __init__(
        self, member: Member, starts: Offsets, lane_of: Callable[[int], int], limit: int, now: float
    ) -> None:
        self._member, self._limit = member, limit
        self._lanes = {place: lane_of(place[1]) for place in starts}
        self._merging = len(set(self._lanes.values())) < len(starts)
        self._held: dict[Partition, list[Record]] = {place: [] for place in starts}
        self._latest = dict.fromkeys(starts, -1.0)  # the timestamp of the last record fetched
        self._waited = dict.fromkeys(starts, 0.0)  # since it fell behind or last gave a record
        self._silent = dict.fromkeys(starts, 0.0)  # the same, even while its end is unknown
        self._taken_at = now
        self._paused: dict[Partition, int] = {}
        self.backlog_from: float | None = None  # the timestamp at which the last slice was cut off

    @property
    def holding(self) -> bool:
        return any(self._held.values())

    def add(self, records: Iterable[Record]) -> None:
        for place, run in itertools.groupby(records, _place):
            held = self._held[place]
            held += run
            self._latest[place] = held[-1].timestamp or 0.0
            self._waited[place] = self._silent[place] = 0

    def throttle(self) -> None:
        """Pauses the partitions of which too much is held. Call it before each poll."""
        for place, held in self._held.items():
            if len(held) > self._limit and place not in self._paused:
                self._paused[place] = held[-1].offset + 1
                self._member.pause([place])
            elif len(held) <= self._limit // 2 and place in self._paused:
                self._member.start({place: self._paused.pop(place)})

    def take(self, now: float, most: int | None = None) -> Lanes:
        """If there are more than `most` records, it gives a slice: the oldest, over all lanes."""
        is_backlog = most is not None and sum(map(len, self._held.values())) > most
        if not is_backlog:
            self.backlog_from = None
        if not (self._merging or is_backlog):
            return [
                (self._lanes[it], self._release(it, None)) for it in self._held if self._held[it]
            ]
        horizons, overall = self._horizons(min(now - self._taken_at, _LONGEST_WAIT_SECONDS))
        self._taken_at = now
        times = {
            place: _rising_times(held[: most and most + _LOOKAHEAD])[:most]
            for place, held in self._held.items()
        }
        if most and is_backlog:
            horizons = {lane: min(it, overall) for lane, it in horizons.items()}
        counts = {it: bisect_right(times[it], horizons[self._lanes[it]]) for it in times}
        if most and is_backlog:
            counts, reached = _oldest({it: times[it][: counts[it]] for it in times}, most)
            self.backlog_from = reached if counts else self.backlog_from
        due: dict[int, tuple[list[float], list[Record]]] = defaultdict(lambda: ([], []))
        for place in filter(counts.get, self._held):
            lane_times, lane_records = due[self._lanes[place]]
            lane_times += times[place][: counts[place]]
            lane_records += self._release(place, counts[place])
        return [
            (lane, list(map(found.__getitem__, sorted(range(len(found)), key=order.__getitem__))))
            for lane, (order, found) in due.items()
        ]

    def _release(self, place: Partition, count: int | None) -> list[Record]:
        records = self._held[place][:count]
        del self._held[place][:count]
        return records

    def _horizons(self, wait: float) -> tuple[dict[int, float], float]:
        """The timestamp up to which every partition has been fetched: by lane, and over all."""
        positions, ends = self._member.positions(), self._member.ends()
        horizons, overall = dict.fromkeys(self._lanes.values(), math.inf), math.inf
        for place, latest in self._latest.items():
            # The end is unknown until the first fetch, and while the partition is paused.
            if place in ends and positions.get(place, 0) >= ends[place]:
                self._waited[place] = self._silent[place] = 0
                continue
            self._waited[place] += wait if place in ends else 0
            self._silent[place] += 0 if self._held[place] else wait
            if self._waited[place] < _PATIENCE_SECONDS:
                horizons[self._lanes[place]] = min(horizons[self._lanes[place]], latest)
            if self._silent[place] < _PATIENCE_SECONDS:
                overall = min(overall, latest)
        return horizons, overall


def portions(ready: Lanes, limit: Callable[[], int] = lambda: PORTION_BYTES) -> Iterator[Lanes]:
    """Scoring takes many times a batch's bytes in memory, so large records go a few at a time."""
    portion: Lanes = []
    size, most = 0, limit() if ready else 0
    for lane, records in ready:
        start = 0
        for end, record in enumerate(records, 1):
            size += len(record.value)
            if size >= most:
                yield [*portion, (lane, records[start:end])]
                portion, size, start, most = [], 0, end, limit()
        if start < len(records):
            portion.append((lane, records[start:]))
    if portion:
        yield portion


def _oldest(times: dict[Partition, list[float]], most: int) -> tuple[dict[Partition, int], float]:
    """How many records each partition gives, and the timestamp that they reach.

    Among equal timestamps, the partitions take turns.
    """
    ranked = ((time, rank, it) for it, each in times.items() for rank, time in enumerate(each))
    due = sorted(ranked)[:most]
    return Counter(place for _, _, place in due), due[-1][0] if due else 0.0


def _place(record: Record) -> Partition:
    return record.source, record.partition or 0


def _rising_times(records: list[Record]) -> list[float]:
    """No record counts as later than one that follows it, so a wrong stamp holds nothing up."""
    backwards = (record.timestamp or 0.0 for record in reversed(records))
    return list(itertools.accumulate(backwards, min))[::-1]
