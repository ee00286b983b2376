"""Sorts polled records into lanes, and merges each lane's partitions by timestamp.

With a backlog, a topic of small labels is fetched far faster than its events. Left alone it would
run ahead by more than is remembered, so it waits for the partition that is behind.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

import numpy as np

from stream_nb.compiled import Array
from stream_nb.events.columns import picked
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
        for place, run in itertools.groupby(records, attrgetter("source", "partition")):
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
            holding = [place for place, held in self._held.items() if held]
            return [(self._lanes[place], self._release(place, None)) for place in holding]
        horizons, overall = self._horizons(min(now - self._taken_at, _LONGEST_WAIT_SECONDS))
        self._taken_at = now
        times = {
            place: _rising_times(held[: most and most + _LOOKAHEAD])[:most]
            for place, held in self._held.items()
        }
        if most and is_backlog:
            horizons = {lane: min(own, overall) for lane, own in horizons.items()}
        times = {
            place: own[: own.searchsorted(horizons[self._lanes[place]], "right")]
            for place, own in times.items()
        }
        if most and is_backlog and any(map(len, times.values())):
            times, self.backlog_from = _oldest(times, most)
        due: dict[int, tuple[list[Array], list[Record]]] = defaultdict(lambda: ([], []))
        for place, own in times.items():
            if len(own):
                lane_times, lane_records = due[self._lanes[place]]
                lane_times.append(own)
                lane_records += self._release(place, len(own))
        return [
            (lane, picked(records, np.concatenate(own).argsort(kind="stable").tolist()))
            for lane, (own, records) in due.items()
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
        while records:
            sizes = size + np.cumsum([len(record.value) for record in records])
            end = int(sizes.searchsorted(most)) + 1
            portion.append((lane, records[:end]))
            size, records = int(sizes[:end][-1]), records[end:]
            if size >= most:
                yield portion
                portion, size, most = [], 0, limit()
    if portion:
        yield portion


def _oldest(times: dict[Partition, Array], most: int) -> tuple[dict[Partition, Array], float]:
    """Returns each partition's part of the oldest times, and the timestamp that they reach.

    Among equal timestamps, the partitions take turns.
    """
    sizes, every = [len(own) for own in times.values()], np.concatenate([*times.values()])
    due = np.lexsort((np.concatenate([np.arange(size) for size in sizes]), every))[:most]
    counts = np.bincount(np.arange(len(sizes)).repeat(sizes)[due], minlength=len(sizes))
    kept = {place: own[: counts[n]] for n, (place, own) in enumerate(times.items())}
    return kept, float(every[due[-1]])


def _rising_times(records: list[Record]) -> Array:
    """No record counts as later than one that follows it, so a wrong stamp holds nothing up."""
    backwards = np.array([record.timestamp or 0.0 for record in reversed(records)])
    return np.minimum.accumulate(backwards)[::-1]
