"""Under `labels.confirm_after`, a served prediction is judged when its time is up.

It is held against the label that stands by then, and without one it counts as right. A reported
mistake teaches the counts at once, but waits like the rest to be judged: otherwise calibration and
the figures would hear of the mistakes long before the confirmations.
"""

from collections import deque
from collections.abc import Collection

from stream_nb.engine.join.draft import Draft, Gate
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.ledger.entry import DEFERRED, Entry, Key, State
from stream_nb.records import Record


class ConfirmingDraft(Draft):
    """An entry's time is up `after` so many seconds since it was last written."""

    def __init__(self, plan: Plan, gate: Gate, keys: Collection[Key], after: float) -> None:
        super().__init__(plan, gate, keys)
        self._after = after
        self._horizon = self._timeline.elapsed - after
        self._queue: deque[tuple[float, Key]] = deque()  # what this batch has written, and when

    def put(self, entry: Entry, width: int | None = None) -> None:
        super().put(entry, width)
        self._queue.append((entry.seen, entry.key))

    def mature(self, record: Record) -> None:
        """Judges what has come due, now that this record has moved the clock."""
        before, self._horizon = self._horizon, self._timeline.elapsed - self._after
        if before == self._horizon:
            return
        due = []
        for stored in self._ledger.events.seen_between(before, self._horizon):
            self.read.setdefault(stored.key, stored)
            due.append(stored.key)
        while self._queue and self._queue[0][0] <= self._horizon:
            due.append(self._queue.popleft()[1])
        current = filter(None, map(self._latest, set(due)))
        waiting = [it for it in current if _awaits(it) and it.seen <= self._horizon]
        for entry in sorted(waiting, key=lambda it: it.position):
            if self.get(entry.key):  # it may have been forgotten meanwhile
                self._plan.matured.append(self._plan.settle(entry, record))
                entry.state = State.CONFIRMED if entry.label is None else entry.state
                self.put(entry)


def settle_deferred(plan: Plan, gate: Gate, record: Record) -> None:
    """For a backtest that wants the truth: judges the labels whose time is not up yet."""
    draft = Draft(plan, gate, ())
    for entry in [it for it in plan.ledger if it.outcome == DEFERRED and it.label is not None]:
        plan.settle(entry, record)
        draft.put(entry)
    draft.close()


def _awaits(entry: Entry) -> bool:
    return entry.state is State.WAITING or entry.outcome == DEFERRED
