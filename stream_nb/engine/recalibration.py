"""Chooses when calibration is learned again, and finds the kept events to learn it from.

A correction now and then leaves calibration alone, since the labels around it soon make up for it.
After a burst, it is learned again before the next prediction.
"""

from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine import served
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.models import Models, Start
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.store.records import Table
from stream_nb.engine.store.store import LABELLED_LOG, EventStore
from stream_nb.model.layout import LEARN, RELEARN, REWIND, UNLEARN
from stream_nb.model.store.refitting import MOST_EXAMPLES, Example, refit

# A refit waits for so many tasks after the last, which keeps refits a small part of the work.
# Up to `_AT_ONCE` are spared the wait.
_TASKS_BETWEEN, _AT_ONCE = 8 * MOST_EXAMPLES, 8
_SCANNED = 2048  # records at a time

Update = tuple[int, int]  # its origin and its serial
Kept = tuple[float, Update, Example]  # with its tick. Its stamp is its time


class Refits:
    """The refits that one plan calls for."""

    def __init__(
        self, models: Models, partitions: Mapping[int, PartitionState], plan: Plan
    ) -> None:
        self._models, self._partitions, self._plan = models, partitions, plan
        self.points: dict[int, int] = {}  # by the task that each precedes: the disturbances so far

    def schedule(self, settled: int) -> None:
        """Calibration has recovered from so many disturbances already."""
        plan, numbering = self._plan, self._models.numbering
        if plan.refits:
            self.points[len(plan.tasks)] = numbering.disturbed
        if not len(plan.table) or not len(plan.tasks):  # it only predicts, and remembers nothing
            return
        bookmarks = self._partitions[plan.partition].bookmarks
        (disturbed, _), first = numbering.disturbances(plan.tasks), bookmarks.tasks
        bookmarks.tasks += len(plan.tasks)
        while disturbed[-1] > settled:
            start = max(int(disturbed.searchsorted(settled, "right")), bookmarks.next_refit - first)
            if not len(due := np.flatnonzero(plan.tasks["serves"][start:])):
                return
            point = start + int(due[0])
            self.points[point] = settled = int(disturbed[point])
            earliest = first + point - _AT_ONCE * _TASKS_BETWEEN
            bookmarks.next_refit = max(bookmarks.next_refit, earliest) + _TASKS_BETWEEN

    def carry_out(self, key: str, point: int, are_fair: Array) -> None:
        """The model must have had the tasks before the point. `are_fair` is by task."""
        model, start = self._models[key], self._models.starts[key]
        stores = {number: state.store for number, state in self._partitions.items()}
        kept = _latest_kept(stores, self._plan, point, are_fair)
        refit(model, list(examples_for(kept, start, model.clock.in_labels)))
        model.calibration.previewed = self.points[point]
        if not self._plan.refits:
            model.calibration.settled = self.points[point]


def kept_in(table: Table, shift: float = 0) -> Iterator[Kept]:
    """Gives the events of a stored table that are in the counts."""
    (learned,) = np.nonzero(table.rows["learned"] >= 0)
    rows = table.rows.take(learned)
    rows["time"] += shift
    are_fair = served.flags(table.served_of(rows), "calibrates") & ~rows["suspect"]
    columns = rows[
        ["features", "learned", "time", "reported", "withheld", "tick", "origin", "serial"]
    ]
    for row, is_fair in zip(columns.tolist(), are_fair.tolist(), strict=True):
        number, label, time, *marks, tick, origin, serial = row
        example = Example(table.features[number], table.names[label], time, is_fair, *marks)
        yield tick, (origin, serial), example


def _latest_kept(
    stores: Mapping[int, EventStore], plan: Plan, end: int, are_fair: Array
) -> list[Kept]:
    """Returns the latest events in the counts, as they stand before one of the plan's tasks."""
    # When the clock jumps back, earlier times go with it. The store has made all the batch's jumps.
    jumps = np.zeros(len(plan.tasks) + 1)
    jumps[:-1][plan.tasks["change"] == REWIND] = [jump for jump, _ in plan.jumps if jump < 0]
    ahead = jumps[::-1].cumsum()[::-1]
    tasks = plan.tasks[:end].copy()
    tasks["time"] += ahead[:end] - ahead[end]
    wanted = 2 * MOST_EXAMPLES // len(stores) + int(np.count_nonzero(tasks["change"] == UNLEARN))
    found: dict[Update, Kept] = {}
    for partition, store in stores.items():
        shift = -ahead[end] * (partition == plan.partition)
        log, enough = store.logs[LABELLED_LOG], len(found) + wanted
        for last in range(log.extent.end, log.extent.first, -_SCANNED):
            for segment in store.scan(log, last - _SCANNED, last):
                found |= {kept[1]: kept for kept in kept_in(store.table_of(segment), shift)}
            if len(found) >= enough:
                break
    columns = tasks[
        ["change", "label", "time", "reported", "withheld", "tick", "origin", "serial"]
    ].tolist()
    for number, (change, label, time, *marks, tick, origin, serial) in enumerate(columns):
        if change == UNLEARN:
            found.pop((origin, serial), None)
        elif change in (LEARN, RELEARN):
            own = plan.features[number], plan.classes[label], time, bool(are_fair[number])
            found[origin, serial] = tick, (origin, serial), Example(*own, *marks)
    return sorted(found.values(), key=itemgetter(0, 1))


def examples_for(kept: Iterable[Kept], start: Start, in_labels: bool) -> Iterator[Example]:
    """Gives those that a model has learned, with its own stamps."""
    for tick, update, example in kept:
        if not start.lacks(*update):
            yield example._replace(stamp=tick + start.tick_shift) if in_labels else example
