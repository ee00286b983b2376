"""Forgets what is too old, and keeps a store within its share of `labels.max_disk_bytes`.

Whether a record has expired follows from the events before the question alone, so it does not
matter when `expire` runs. It only frees the space.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.store.records import EARLY, UNKNOWN, WAITING, heads
from stream_nb.engine.store.retention import (
    EARLY_LABELS,
    KEPT,
    Retention,
    has_expired,
)
from stream_nb.engine.store.store import LABELLED_LOG, WAITING_LOG, EventStore, Segment

# Shares of the cap. The gap between them is for replaced records, which are cleared in bulk, and
# the rest is for the commits and the models.
LIVE_SHARE, _LOGS_SHARE = 2 / 3, 0.8
_EARLY_SHARE = 0.1  # of the room for live records: early labels push no event out of the rest
_SPARED_LOAD, _MOST_SPARED = 0.5, 16 * 2**20  # of the busiest tenant's; and bytes in one call
_MOST_EXPIRED = 2**18  # in one call, so that a jump of the clock does not stop the predictions


@dataclass
class Losses:
    """What was forgotten."""

    events: int = 0  # that were waiting for a label
    labels: int = 0  # that were waiting for their event
    events_pushed_out: int = 0  # of those, for want of room
    labels_pushed_out: int = 0
    kept_pushed_out: int = 0  # labelled events, which stay in the counts


def expire(
    store: EventStore,
    retention: Retention,
    elapsed: float,
    tick: float,
    losses: Losses,
    spared_from: int | None = None,
) -> bool:
    """Trims each log up to its first record that counts, or the waiting log's `spared_from`.

    Returns False if it has left some of that for the next call.
    """
    before = sum(log.extent.first for log in store.logs)
    for log in store.logs:
        limit = log.extent.first + _MOST_EXPIRED
        if log.number == WAITING_LOG and spared_from is not None:
            limit = min(limit, spared_from)
        for segment in store.scan(log, end=limit):
            rows = segment.rows
            kept, age = rows["level"] == KEPT, elapsed - rows["seen"]
            stays = segment.live & ~has_expired(kept, age, tick - rows["tick"], retention)
            gone = segment.until(_leading(~stays))
            _count_expired(gone.rows["state"][gone.live], losses)
            store.trim(gone)
            if stays.any():
                break
    return sum(log.extent.first for log in store.logs) - before < _MOST_EXPIRED


def expire_moved(
    store: EventStore, window: float, elapsed: float, start: int, size: int, losses: Losses
) -> int:
    """Forgets expired records among about so many bytes of the waiting log. Returns where it ended.

    Clearing the log moves old records behind newer ones, where `expire` finds them late.
    """
    log = store.logs[WAITING_LOG]
    for segment in store.scan(log, start if start < log.extent.end else 0):
        segment = segment.until(int(segment.records.sizes.cumsum().searchsorted(size)) + 1)
        expired = segment.live & (elapsed - segment.rows["seen"] > window)
        if expired.any():
            table = store.table_of(segment._replace(live=expired))
            _count_expired(table.rows["state"], losses)
            table.rows["state"], table.rows["written"] = UNKNOWN, 1
            store.write(table)
        if (size := size - int(segment.records.sizes.sum())) <= 0:
            return int(segment.numbers[-1]) + 1
    return 0


def _count_expired(states: Array, losses: Losses) -> None:
    losses.events += int(np.count_nonzero(states == WAITING))
    losses.labels += int(np.count_nonzero(states == EARLY))


def make_room(store: EventStore, max_bytes: int, work_bytes: int, losses: Losses) -> None:
    """Drops what is over the cap, and clears up to `work_bytes` of a log to free the space."""
    room = int(LIVE_SHARE * max_bytes)
    while (excess := store.size - room) > 0:
        if store.sizes[EARLY_LABELS].sum() > _EARLY_SHARE * room:
            count = store.drop_level(_highest(store, KEPT))
            losses.labels += count
            losses.labels_pushed_out += count
        elif store.counts[KEPT]:
            _drop_oldest_labelled(store, excess, losses)
        else:
            count = store.drop_level(_highest(store, EARLY_LABELS.start))
            losses.events += count
            losses.events_pushed_out += count
    waiting, labelled = store.logs
    while work_bytes > 0:
        excess = waiting.extent.size + labelled.extent.size + store.overhead
        if (excess := excess - int(_LOGS_SHARE * max_bytes)) <= 0:
            return
        # To write records again also gathers them into large messages, which ends the overhead.
        spare = waiting.extent.size - (store.size - int(store.sizes[KEPT]))
        if spare < excess and labelled.extent.size:
            work_bytes -= _drop_oldest_labelled(store, min(excess, work_bytes), losses)
        elif waiting.extent.size:
            for segment in store.scan(waiting, end=waiting.extent.end):
                store.trim(segment, keep_live=True)
                work_bytes -= int(segment.records.sizes.sum())
                excess -= int(segment.records.sizes[~segment.live].sum())
                if min(work_bytes, excess) <= 0:
                    break
        else:
            return


def allowance(total: int, others: Collection[int]) -> int:
    """Returns the most that one partition may hold, while the others hold these sizes.

    It may use what they leave, and they may each keep as much as it gets.

    >>> allowance(12, [0, 1]), allowance(12, [10, 1]), allowance(12, [10, 10])
    (11, 5, 4)
    """
    sharers = len(others) + 1
    for size in sorted(others):
        if size * sharers > total:
            break
        total, sharers = total - size, sharers - 1
    return total // sharers


def _drop_oldest_labelled(store: EventStore, size: int, losses: Losses) -> int:
    """Frees so many bytes of live records, or all. Returns the bytes that it went through.

    A tenant that has far fewer than the busiest keeps its own.
    """
    log, passed = store.logs[LABELLED_LOG], 0
    for segment in store.scan(log):
        is_spared = np.zeros(len(segment.live), bool)
        if store.has_tenants and passed < _MOST_SPARED:
            is_spared = store.loads(LABELLED_LOG, heads(segment.records)[1]) < _SPARED_LOAD
        freed = (segment.records.sizes * (segment.live & ~is_spared)).cumsum()
        gone: Segment = segment.until(int(freed.searchsorted(size)) + 1)
        is_spared = is_spared[: len(gone.live)]
        losses.kept_pushed_out += int((gone.live & ~is_spared).sum())
        passed += int(gone.records.sizes.sum())
        store.trim(gone, keep_live=is_spared)
        if (size := size - int(freed[-1])) <= 0:
            return passed
    store.counts[KEPT] = store.sizes[KEPT] = 0
    return passed or size


def _highest(store: EventStore, below: int) -> int:
    return int(np.flatnonzero(store.sizes[:below])[-1])


def _leading(chosen: Array) -> int:
    return len(chosen) if chosen.all() else int(chosen.argmin())
