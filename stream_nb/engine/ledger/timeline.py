"""A partition's clock. It follows the events' times, but a few wrong ones do not move it.

A time far ahead is doubted, and the clock's own stands in. Once enough events agree, the stream
has really moved on: the clock follows, and the doubted events get their own times back.
"""

import itertools
import statistics
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.events.event import Id
from stream_nb.storage.encoding import Moment, Natural

QUORUM = 20  # events that must agree before the clock jumps

_TRUSTED = 4  # a stream's first times have nothing to be held against
_SETTLED = 3 * QUORUM  # after so many times, the start is no longer in question
_STRIDES = 4  # a gap of this many usual ones is no jump
_STRIDE_KEPT = 0.9
_STRIDE_MEMORY = 600  # gaps; the widest one is nothing beside the narrowest after so many

READING = np.dtype([("clock", float), ("last", float), ("elapsed", float)])


class Doubt(msgspec.Struct, array_like=True):
    id: Id | None
    stand_in: Moment
    time: Moment


class Timeline(msgspec.Struct, array_like=True):
    """Part of the stored format."""

    clock: Moment = 0.0  # the latest time believed
    last: Moment = 0.0  # stands in for a missing time
    elapsed: Moment = 0.0  # never goes back, so it measures ages
    believed: Natural = 0
    stride: Moment = 0.0  # about the widest of the recent gaps
    wild: Moment | None = None  # the previous time, if it lay too far back
    ahead: list[Doubt] = []
    behind: list[Moment] = []  # times in a row, far behind a clock that rests on few

    def show(self, reading: tuple[float, float, float]) -> None:
        self.clock, self.last, self.elapsed = reading


class Limits(NamedTuple):
    tolerance: float  # a jump of up to this many seconds does little harm
    max_jump: float
    reference: float = 0.0  # a time that the rest of the group, or a saved model, has reached


class Timekeeper:
    """Keeps a timeline for one batch. After `believe`, the caller acts on any correction."""

    def __init__(self, timeline: Timeline, limits: Limits) -> None:
        self._timeline = timeline
        self._tolerance = min(limits.tolerance, limits.max_jump)
        self._max_jump, self._reference = limits.max_jump, limits.reference
        self.corrected = False
        self.cleared: list[Doubt] = []  # their times were right after all
        self.rewound = False  # the first times were wrong, and the clock has gone back

    def believe(self, time: float, event_id: Id | None = None) -> float:
        """The time to use for the event."""
        line = self._timeline
        if not line.believed and self._reference:
            line.believed = _SETTLED
        ahead = time - line.clock
        if ahead > self._tolerance and self._is_far_ahead(time):
            return self._doubt(time, event_id)
        if -ahead > self._tolerance:
            if line.believed < _SETTLED and self._reference <= line.clock:
                self._question_the_start(time)
            if self._is_wild(time):
                return line.last
        elif line.behind:
            line.behind = []
        if line.ahead:
            del line.ahead[0]
        return self._accept(time)

    def believe_all(self, times: Array) -> Array | None:
        """Returns the READING after each time, for the caller to `show`. NaN is no time.

        Returns None, and changes nothing, unless all are too near the clock to be doubted.
        """
        line, is_given = self._timeline, ~np.isnan(times)
        given = np.append(line.last, times[is_given])
        clocks = np.maximum.accumulate(np.append(line.clock, given[1:]))
        gaps = given[1:] - clocks[:-1]
        if len(gaps):
            is_steady = line.believed >= _TRUSTED and line.clock > 0
            if not is_steady or line.ahead or line.behind or abs(gaps).max() > self._tolerance:
                return None
            for gap in gaps[gaps > 0][-_STRIDE_MEMORY:].tolist():
                line.stride = max(gap, _STRIDE_KEPT * line.stride)
            line.believed, line.wild = line.believed + len(gaps), None
        readings = np.empty(len(given), READING)
        readings["clock"], readings["last"] = clocks, given
        readings["elapsed"] = np.append(line.elapsed, gaps.clip(0)).cumsum()
        return readings.take(is_given.cumsum())

    def _limit(self) -> float:
        return min(max(self._tolerance, _STRIDES * self._timeline.stride), self._max_jump)

    def _is_far_ahead(self, time: float) -> bool:
        line = self._timeline
        ahead = time - max(line.clock, self._reference)
        if ahead <= self._tolerance or line.believed < 2:
            return False
        return ahead > (self._max_jump if line.believed < _TRUSTED else self._limit())

    def _is_wild(self, time: float) -> bool:
        """A long way back is believed when the next event agrees, as in a backfill."""
        line = self._timeline
        previous, line.wild = line.wild, time
        if line.believed < 2 or line.last - time <= self._max_jump:
            return False
        return previous is None or abs(time - previous) > self._max_jump

    def _accept(self, time: float) -> float:
        line = self._timeline
        if (gap := time - line.clock) > 0:
            if line.clock:
                # A wrong time among the first must not age the events around it.
                line.elapsed += gap if line.believed >= _TRUSTED else min(gap, self._tolerance)
                line.stride = max(gap, _STRIDE_KEPT * line.stride)
            line.clock = time
        line.believed += 1
        line.last, line.wild = time, None
        return time

    def _doubt(self, time: float, event_id: Id | None) -> float:
        line = self._timeline
        doubt = Doubt(event_id, max(line.clock, self._reference), time)
        line.ahead.append(doubt)
        if len(line.ahead) < QUORUM:
            return doubt.stand_in
        doubts, line.ahead = line.ahead, []
        times = sorted(it.time for it in doubts)
        self._accept(statistics.median_low(times))
        line.stride = statistics.median_low(b - a for a, b in itertools.pairwise(times))
        for each in sorted(doubts, key=lambda it: it.time):
            if self._is_far_ahead(each.time):
                line.ahead.append(each)
            else:
                self._accept(each.time)
                self.cleared.append(each)
        self.corrected = True
        return time if time <= line.clock else doubt.stand_in

    def _question_the_start(self, time: float) -> None:
        """A log that runs backwards is also behind its start, but does not keep together."""
        line = self._timeline
        line.behind = [*line.behind, time][-QUORUM:]
        low, high = min(line.behind), max(line.behind)
        if len(line.behind) == QUORUM and line.clock - high > 2 * (high - low):
            line.clock = line.last = high
            line.stride, line.behind, line.ahead = (high - low) / QUORUM, [], []
            self._reference = 0.0
            self.corrected = self.rewound = True
