"""What the join made of a batch: tasks for the models, and rows to write to the store."""

from collections import Counter
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.join.clock import Refuted
from stream_nb.engine.join.layout import REVISION, TASK, UPDATE
from stream_nb.engine.store.cleaning import Losses
from stream_nb.engine.store.records import NONE, Table
from stream_nb.events.columns import EventColumns, picked
from stream_nb.events.event import Event, Kind
from stream_nb.model.layout import NOTHING
from stream_nb.records import Record, Rejection

NO_FEATURES = b"\x80"


@dataclass
class Plan:
    partition: int
    events: EventColumns  # by input; none for a repair
    table: Table
    tasks: Array
    revisions: Array = field(default_factory=lambda: np.zeros(0, REVISION))
    classes: list[str] = field(default_factory=list)  # a task's label is a place in these
    first_outcome: int = 0
    calibrates: bool = True  # a backtest's holdout turns it off
    sources: Array = field(default_factory=lambda: np.zeros(0, int))  # by input, in the names
    purged: tuple[str, str] | None = None  # a field, and a value of it to take out of the counts
    refits: bool = False  # calibration is learned again at its end, ahead of the next prediction
    refitted: Set[str] | None = None  # the keys of the models to do that for, if not all
    # The numbers of the features that were in the counts before it.
    counted: Array = field(default_factory=lambda: np.zeros(0, int))
    # What became of the batch:
    labels: Counter[tuple[str, str]] = field(default_factory=Counter)  # by source and result
    delays: Array = field(default_factory=lambda: np.zeros(0))  # of the labels joined by id
    rejections: list[Rejection] = field(default_factory=list)
    misses: Counter[tuple[str, str]] = field(default_factory=Counter)  # by cause and detail
    losses: Losses = field(default_factory=Losses)
    refuted: Refuted | None = None
    jumps: list[tuple[float, float]] = field(default_factory=list)  # how far, and to when

    @classmethod
    def to_serve(cls, partition: int, events: EventColumns, times: Array) -> "Plan":
        """Returns a plan that predicts these events and remembers none."""
        tasks, table = np.zeros(len(events), TASK), Table.blank(0)
        tasks["serves"], tasks["label"], tasks["time"] = True, NONE, times
        tasks["input"] = tasks["features"] = tasks["served"] = np.arange(len(events))
        tasks["width"], table.features = events.widths, events.features
        return cls(partition, events, table, tasks)

    @classmethod
    def empty(cls, partition: int) -> "Plan":
        return cls.to_serve(partition, EventColumns.of(), np.zeros(0))

    @cached_property
    def serving(self) -> Array:
        """The tasks that make a prediction."""
        return np.flatnonzero(self.tasks["serves"])

    @cached_property
    def features(self) -> list[bytes]:
        """Each task's."""
        features = [*self.table.features, NO_FEATURES]
        return picked(features, self.tasks["features"].tolist())

    def embed(self, embedded: Callable[[list[bytes]], list[bytes]]) -> None:
        """Gives the tasks' features their vectors. What is in the counts must stay as it is."""
        numbers = np.setdiff1d(self.tasks["features"], [NONE, *self.counted]).tolist()
        features = self.table.features = self.table.features.copy()
        for number, own in zip(numbers, embedded(picked(features, numbers)), strict=True):
            features[number] = own
        vars(self).pop("features", None)

    def updates(self) -> tuple[Array, list[bytes]]:
        """Returns the changes to the counts, and the features of each."""
        (changes,) = np.nonzero(self.tasks["change"] != NOTHING)
        tasks, updates = self.tasks.take(changes), np.empty(len(changes), UPDATE)
        for column in UPDATE.names or ():
            updates[column] = tasks[column]
        return updates, picked(self.features, changes.tolist())

    def causes(self, numbers: Array) -> list[Event]:
        """Returns the event or the label behind each of these tasks."""
        tasks = self.tasks.take(numbers)
        if self.events and not tasks["is_due"].any():
            return self.events.take(tasks["input"])
        causes = []
        for place, row, is_due in tasks[["input", "row", "is_due"]].tolist():
            record = self.events[place].record if self.events else Record(b"", "", 0)
            own = self.events and not is_due
            key = None if own else self.table.bare_id_of(row)[0]
            causes.append(self.events[place] if own else Event(record, Kind.LABEL, key))
        return causes
