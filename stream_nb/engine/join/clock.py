"""A partition's stream time. It follows the events' times, but one broken producer cannot move it.

A time far ahead of the clock is doubted, and the clock's own stands in for it. One event that is on
time refutes every doubt before it. If none comes, and the doubted times agree for long enough, the
stream has really moved on: the clock jumps, and the doubted events get their own times back.

A jump may still have been wrong, and so may a stream's very first times. So when the times return
to where the clock came from, and stay there, it jumps back in the same way.
"""

import math
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.layout import Row

# A jump needs this many times as many events as the clock rests on, within these bounds.
_MAJORITY, LEAST_QUORUM, QUORUM = 3, 20, 2000
_SLOW_QUORUM = 100  # is enough once the new times have lasted so long that a jump changes little
MOST_REDATED = 4096  # at one jump
_REVOCABLE = 100_000  # events, after which a jump is no longer in question
_TRUSTED = 4  # a stream's first times have nothing to be held against
_STRIDES = 4  # a gap of this many usual ones is no jump
_STRIDE_KEPT = 0.9

# Packed and little-endian, because it is stored.
CLOCK = np.dtype(
    [
        ("time", "<f8"),  # the latest that was believed
        ("last", "<f8"),  # stands in for a missing time
        ("elapsed", "<f8"),  # never goes back, so it measures ages
        ("stride", "<f8"),  # about the widest of the recent gaps
        ("lag", "<f8"),  # about the furthest that a recent time lay behind
        ("wild", "<f8"),  # the previous time, if it lay too far back; or else NaN
        ("believed", "<i8"),
        # The latest jump: from where, to where, and how many events have agreed with it since.
        ("left", "<f8"),
        ("reached", "<f8"),
        ("support", "<i8"),
        # The run of doubted times that is under way:
        ("doubts", "<i8"),  # how many there have ever been
        ("run_start", "<i8"),  # how many there were before it
        ("votes", "<i8"),
        ("candidate", "<f8"),  # the latest of the times that agree
        ("earliest", "<f8"),
        ("lasted", "<f8"),
        ("run_stride", "<f8"),
    ]
)
# What the clock says at one record.
READING = np.dtype(
    [
        ("time", "f8"),  # to use for it
        ("clock", "f8"),
        ("last", "f8"),
        ("elapsed", "f8"),
        ("doubt", "i8"),  # its number, if its time was doubted; or else 0
        ("doubts", "i8"),  # how many there have been, while a run is under way; or else 0
        ("jump", "f8"),  # how far the clock jumped, just before it
        # The doubts that the jump has cleared or, without a jump, that the record has refuted:
        ("after_doubt", "i8"),
        ("settled", "i8"),  # how many
        ("ahead", "f8"),  # how far the refuted times lay ahead
    ]
)

_ON_TIME, _LATE, _AHEAD, _RETURNED = range(4)


class Limits(NamedTuple):
    tolerance: float  # a jump of up to this many seconds does little harm
    max_jump: float
    window: float
    reference: float = 0.0  # a time that the rest of the group, or a saved model, has reached


def new_clock() -> Array:
    clock = np.zeros(1, CLOCK)
    clock["wild"], clock["left"], clock["reached"] = math.nan, -math.inf, math.inf
    return clock


def read(clock: Array, times: Array, timestamps: Array, limits: Limits) -> Array:
    """Moves the clock along these times, and returns a READING for each. NaN is no time.

    Kafka's timestamps tell a backfill, whose records are new although their times are old.
    """
    readings = np.zeros(len(times), READING)
    tolerance = min(limits.tolerance, limits.max_jump)
    _read(clock, times, timestamps, Limits(*map(float, (tolerance, *limits[1:]))), readings)
    return readings


class Refuted(NamedTuple):
    """Some doubted times that proved wrong."""

    events: int
    ahead: float
    clock: float


def refuted(readings: Array) -> Refuted | None:
    if not len(found := readings[readings["ahead"] != 0]):
        return None
    return Refuted(int(found["settled"].sum()), *found[["ahead", "clock"]][0].item())


def in_doubt(clock: Array) -> int:
    """Returns how many times ahead of the clock are neither believed nor refuted yet."""
    state = clock[0]
    is_ahead = state["votes"] and state["candidate"] > state["time"]
    return int(state["doubts"] - state["run_start"]) if is_ahead else 0


def refutation(wrong: Refuted) -> str:
    events = "1 event was" if wrong.events == 1 else f"{wrong.events:,} events were"
    return (
        f"{events} dated {_span(wrong.ahead)} ahead of the stream's clock, {_moment(wrong.clock)}, "
        "and counted at the clock's time; check the clock of their producer"
    )


def announcement(jump: float, clock: float) -> str:
    if jump > 0:
        return (
            f"the stream's clock has followed the events {_span(jump)} ahead, to {_moment(clock)}"
        )
    return (
        f"the stream's clock has gone {_span(-jump)} back, to {_moment(clock)}, because the times "
        "that it had followed did not last; check the clock of their producer"
    )


def _span(seconds: float) -> str:
    units = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 0))
    unit, size = next((unit, size or 1) for unit, size in units if seconds >= 2 * size)
    return f"{seconds / size:,.0f} {unit}"


def _moment(time: float) -> str:
    return f"{datetime.fromtimestamp(min(max(time, 0), 1e11), UTC):%Y-%m-%dT%H:%M:%SZ}"


@kernel
def _read(state: Array, times: Array, timestamps: Array, limits: Limits, readings: Array) -> None:
    clock, reference = state[0], limits.reference
    for number in range(len(times)):
        time, reading = times[number], readings[number]
        reading.time = clock.last
        if not math.isnan(time):
            limit = min(max(limits.tolerance, _STRIDES * clock.stride), limits.max_jump)
            side = _side(clock, time, timestamps[number], limit, reference, limits)
            is_doubted = side >= _AHEAD
            if is_doubted:
                _vote(clock, time, side, limit, limits.tolerance)
                if _is_elected(clock, time, time <= reference + limit, limits):
                    _jump(clock, time, reading)
                    side, is_doubted = _ON_TIME, False
                    reference = reference if reading.jump > 0 else 0.0
            elif side == _ON_TIME and clock.votes:
                _contradict(clock, reading)
            if is_doubted:
                reading.doubt = clock.doubts = clock.doubts + 1
            if side == _AHEAD:
                is_reached = time <= reference + limits.tolerance
                reading.time = time if is_reached else max(clock.time, reference)
            elif side == _RETURNED and clock.left > -math.inf:
                reading.time = clock.time
            elif side == _ON_TIME or not _is_wild(clock, time, limits.max_jump):
                reading.time = time
                _believe(clock, time, side == _ON_TIME, reference, limits)
        reading.clock, reading.last, reading.elapsed = clock.time, clock.last, clock.elapsed
        reading.doubts = clock.doubts if clock.votes else 0


@part
def _side(
    clock: Row, time: float, timestamp: float, limit: float, reference: float, limits: Limits
) -> int:
    ahead = time - clock.time
    if not clock.believed:
        return _AHEAD if reference and time - reference > limit else _ON_TIME
    if clock.believed < _TRUSTED:
        limit = limits.max_jump if clock.believed > 1 else math.inf
    if ahead >= -limits.tolerance:
        return _AHEAD if ahead > limit else _ON_TIME
    is_backfill = timestamp >= clock.time - limits.tolerance
    most = MOST_REDATED // _MAJORITY if clock.left == -math.inf else _REVOCABLE
    is_back = clock.left - limits.tolerance <= time < clock.reached - limits.tolerance
    return _RETURNED if is_back and not is_backfill and clock.support < most else _LATE


@part
def _vote(clock: Row, time: float, side: int, limit: float, tolerance: float) -> None:
    """Finds the time that most of the run agrees on, as in Boyer and Moore's majority vote."""
    step = time - clock.candidate
    # Old times are common in a log that is out of order, so they must keep closer together.
    spread = max(limit, abs(time - clock.time) / (2 if side == _AHEAD else 10))
    same_side = (clock.candidate > clock.time) == (side == _AHEAD)
    if clock.votes and same_side and abs(step) <= spread:
        clock.votes, clock.candidate = clock.votes + 1, time
        clock.lasted += min(max(step, -tolerance), tolerance)
        clock.earliest = min(clock.earliest, time)
        clock.run_stride = max(step, _STRIDE_KEPT * clock.run_stride)
        return
    if clock.votes:
        clock.support += side == _RETURNED
    else:
        clock.run_start = clock.doubts
    if clock.votes > 1:
        clock.votes -= 1
    else:
        clock.votes, clock.candidate, clock.earliest = 1, time, time
        clock.lasted = clock.run_stride = 0.0


@part
def _is_elected(clock: Row, time: float, is_reached: bool, limits: Limits) -> bool:
    """`is_reached` says that the rest of the group has come this far."""
    if time != clock.candidate or clock.votes < LEAST_QUORUM:
        return False
    if time < clock.time and clock.left == -math.inf:
        # A log that runs backwards is behind its start too.
        return bool(clock.votes >= _MAJORITY * clock.support and clock.lasted >= 0)
    if time > clock.time and is_reached:
        return True
    rests_on = clock.believed if time > clock.time else clock.support
    quorum = _quorum_ahead(clock, limits) if time > clock.time else _quorum_back(clock, limits)
    return bool(clock.votes >= min(_MAJORITY * rests_on, quorum))


@part
def _quorum_ahead(clock: Row, limits: Limits) -> int:
    gap, pause = clock.earliest - clock.time, clock.reached - clock.left
    if gap > limits.window / 2:
        if clock.lasted < limits.window:
            return QUORUM
        is_sparse = gap <= _STRIDES * clock.run_stride
        return LEAST_QUORUM if is_sparse else _SLOW_QUORUM
    # A stream that rested last night may rest again.
    is_habit = pause <= limits.window / 2 and clock.time - clock.reached <= _STRIDES * pause
    return LEAST_QUORUM if is_habit or clock.lasted >= limits.tolerance else QUORUM


@part
def _quorum_back(clock: Row, limits: Limits) -> int:
    return _SLOW_QUORUM if clock.lasted >= limits.tolerance else QUORUM


@part
def _jump(clock: Row, time: float, reading: Row) -> None:
    reading.jump = time - clock.time
    reading.after_doubt = max(clock.run_start, clock.doubts - MOST_REDATED)
    reading.settled = clock.doubts - reading.after_doubt
    if reading.jump > 0 and clock.believed:
        clock.elapsed += reading.jump
        clock.left, clock.reached = clock.time, clock.earliest
    else:
        clock.left = clock.reached = math.nan
    clock.time, clock.stride, clock.believed = time, clock.run_stride, clock.believed + clock.votes
    clock.support, clock.votes = clock.votes, 0


@part
def _contradict(clock: Row, reading: Row) -> None:
    """Times ahead of a clock that is still going are wrong. Those behind it may be the majority."""
    if clock.candidate > clock.time:
        reading.after_doubt, reading.settled = clock.run_start, clock.doubts - clock.run_start
        reading.ahead, clock.votes = clock.candidate - clock.time, 0
    else:
        clock.votes -= 1


@part
def _is_wild(clock: Row, time: float, max_jump: float) -> bool:
    """A long way back is believed when the next event agrees, as in a backfill."""
    previous, clock.wild = clock.wild, time
    is_far = clock.believed > 1 and clock.last - time > max_jump
    return bool(is_far and not abs(time - previous) <= max_jump)


@part
def _believe(clock: Row, time: float, is_on_time: bool, reference: float, limits: Limits) -> None:
    gap = time - clock.time
    if gap > 0:
        if clock.time:
            clock.elapsed += _ageing(clock, gap, limits)
            clock.stride = max(gap, _STRIDE_KEPT * clock.stride)
        clock.time = time
    clock.lag = max(-gap, _STRIDE_KEPT * clock.lag)
    clock.believed += 1 if clock.believed or not reference else _TRUSTED
    clock.support += is_on_time
    clock.last, clock.wild = time, math.nan


@part
def _ageing(clock: Row, gap: float, limits: Limits) -> float:
    """Neither mere disorder nor a wrong time among the first must age the events around it."""
    if limits.tolerance < gap <= _STRIDES * clock.lag and clock.lag > limits.window:
        return 0.0
    return gap if clock.believed >= _TRUSTED else min(gap, limits.tolerance)
