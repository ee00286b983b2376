"""Shares `labels.max_disk_bytes` among the partitions' stores, and decides when each is cleared."""

from typing import NamedTuple

import numpy as np

from stream_nb.engine.join import misses
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.store import cleaning
from stream_nb.engine.store.retention import Retention
from stream_nb.engine.store.store import MAX_BYTES
from stream_nb.events.columns import EventColumns
from stream_nb.settings.stream import LabelSettings

# Room is made at fixed points of the input, so that the same events go at any size of batch.
_POINTS_IN_CAP, _MOST_BETWEEN_POINTS = 256, 8 * 2**20
_RECORD_BYTES, _CLASS_BYTES = 300, 20  # about what is stored beside an event's features
# Bytes of a log that may be cleared, and searched for expired records, for each byte of input.
_CLEANING_PACE, _SEARCHING_PACE = 64, 8
_OVERFULL = 1.1
# A store is swept so often in a window, and after so much input.
_SWEEPS, _SWEEP_BYTES = 1000, 2**21


class Room(NamedTuple):
    labels: LabelSettings
    partitions: dict[int, PartitionState]
    sizes_elsewhere: dict[int, int]

    def points(self, state: PartitionState, events: EventColumns, classes: int) -> list[int]:
        """Returns where among the events room is to be made, if they could fill the store."""
        sizes = events.sizes + _RECORD_BYTES
        most = state.store.size + 2 * sizes.sum() + _CLASS_BYTES * classes * len(events)
        if most <= cleaning.LIVE_SHARE * self._allowance(state.number):
            return []
        reached = state.bookmarks.input_bytes + np.append(0, sizes.cumsum())
        points: list[int] = (
            np.flatnonzero(np.diff(reached // self._between_points())) + 1
        ).tolist()
        return points

    def is_overfull(self, partition: int) -> bool:
        """Says whether it must make room at once, as when others have come to need their share."""
        room = cleaning.LIVE_SHARE * self._allowance(partition)
        return self.partitions[partition].store.size > _OVERFULL * room

    def clean(self, state: PartitionState, plan: Plan, retention: Retention, tick: float) -> None:
        """Clears a store after a batch, and notes in the plan what was lost."""
        bookmarks, between = state.bookmarks, self._between_points()
        size = int(plan.events.sizes.sum()) + _RECORD_BYTES * len(plan.events)
        before, bookmarks.input_bytes = bookmarks.input_bytes, bookmarks.input_bytes + size
        makes_room = before // between != bookmarks.input_bytes // between
        makes_room |= not plan.events and self.is_overfull(state.number)
        then, input_then = state.swept_at
        is_stale = state.elapsed - then > min(retention.window, retention.keep_seconds) / _SWEEPS
        if makes_room or is_stale or bookmarks.input_bytes - input_then > _SWEEP_BYTES:
            spared = bookmarks.due_from if self.labels.confirm_after else None
            if cleaning.expire(state.store, retention, state.elapsed, tick, plan.losses, spared):
                state.swept_at = state.elapsed, bookmarks.input_bytes
        if makes_room:
            store, allowance = state.store, self._allowance(state.number)
            # Under labels.confirm_after, an overdue event must stay until it has been judged.
            if store.size > cleaning.LIVE_SHARE * allowance and not self.labels.confirm_after:
                work = state.searched_to, _SEARCHING_PACE * between, plan.losses
                state.searched_to = cleaning.expire_moved(
                    store, retention.window, state.elapsed, *work
                )
            cleaning.make_room(store, allowance, _CLEANING_PACE * max(between, size), plan.losses)
        for cause, count in (
            (misses.EVENTS_PUSHED_OUT, plan.losses.events_pushed_out),
            (misses.LABELS_PUSHED_OUT, plan.losses.labels_pushed_out),
        ):
            if count:
                plan.misses[cause, ""] = count

    def _allowance(self, partition: int) -> int:
        """Returns the partition's share of `labels.max_disk_bytes`, given what the others hold."""
        sizes = self.sizes_elsewhere | {n: state.store.size for n, state in self.partitions.items()}
        others = [int(size / cleaning.LIVE_SHARE) for n, size in sizes.items() if n != partition]
        return min(cleaning.allowance(int(self.labels.max_disk_bytes), others), MAX_BYTES)

    def _between_points(self) -> int:
        sharers = len(self.sizes_elsewhere.keys() | self.partitions.keys())
        share = int(self.labels.max_disk_bytes) // sharers // _POINTS_IN_CAP
        return min(max(share, 1), _MOST_BETWEEN_POINTS)
