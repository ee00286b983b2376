"""The rows that the join reads and writes."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.store.retention import Retention


class Arrival(IntEnum):
    """What something is to the event that is remembered under its id."""

    EVENT = 0  # the id's first features, or other ones under same_id = "new"
    REPEAT = 1  # the same features again, or an older version of them
    EDIT = 2  # other features, under same_id = "update"
    LABEL = 3  # a label or a withdrawal, alone or beside values that contradict nothing
    BLANK = 4  # neither a label nor a value
    DUE = 5  # labels.confirm_after has passed
    UNDO = 6  # some of its labels have been marked as undone
    ERASE = 7
    SKIP = 8  # a tombstone
    ENCODED = 9  # its features, with vectors from an encoder that came after its label


EVENT, REPEAT, EDIT, LABEL, BLANK, DUE, UNDO, ERASE, SKIP, ENCODED = map(int, Arrival)

# What became of a label or a withdrawal. A closed set, because it labels a metric.
LABEL_RESULTS = (
    *("inline", "joined", "early", "repeated", "corrected", "withdrawn", "outranked"),
    "misrouted",
)
INLINE, JOINED, HELD, REPEATED, CORRECTED, RETRACTED, OUTRANKED = range(7)
# Why a record was refused.
NO_ROOM_FOR_CLASS, NOTHING_GIVEN, FORGOTTEN, AMBIGUOUS = range(1, 5)
# Whether a class can be taught: at once, if the model has room for one more, or not at all.
OPEN, NEW, BARRED = range(3)

AS_SERVED = -2  # in place of a label: whichever class was predicted

# One for each record of a batch. Names, features and served predictions are places in the table's.
INPUT = np.dtype(
    [
        ("given", "f8"),  # its own time, or else Kafka's timestamp, or else NaN
        ("date", "f8"),  # the own time of its label, or NaN
        ("row", "i4"),  # its id's
        ("apart_row", "i4"),  # that of its id and its sender together, if it has one
        ("label", "i4"),
        ("source", "i4"),
        ("features", "i4"),
        ("width", "i4"),
        ("served", "i4"),  # if another worker has predicted it
        ("arrival", "i1"),  # -1 until its features have been held against the remembered ones
        ("has_id", "?"),
        ("is_sure", "?"),  # the sender is its event's
        ("dated", "?"),
        ("learn", "?"),
        ("awaits_label", "?"),  # it is an event that came without one
        ("is_partial", "?"),  # a change feed left out the features that had not changed
        # A backtest may take a label out of a record, and deliver it later.
        ("label_follows", "?"),
        ("is_taken", "?"),
        ("was_inline", "?"),
        ("is_first", "?"),  # the record that held it was its event's first
        ("taken_from", "i4"),  # that record, if it is in this batch
        ("retired_row", "i4"),  # its event's row, if the store holds that as retired
        ("version", "i8"),  # of its event
        # What became of it:
        ("delay", "f8"),  # from its event to its label, or NaN
        ("credited", "i4"),  # the source that the result is counted for
        ("result", "i1"),
        ("refusal", "i1"),
        ("is_recorded", "?"),  # its label went into a history
    ],
    align=True,
)
# A change to the counts, in terms of no model. Packed and little-endian, as a commit stores it.
UPDATE = np.dtype(
    [
        ("change", "i1"),
        ("label", "<i4"),  # a place in the names, or -1
        ("time", "<f8"),
        ("tick", "<f8"),
        ("origin", "<i4"),
        ("serial", "<i8"),
        ("reported", "?"),  # it is a reported mistake, and weighs less
        ("withheld", "?"),  # its tenant dissents, so the shared counts take it only faintly
        ("is_old", "?"),  # it was made before format version 3, and is counted as it was then
    ]
)
# One thing for every model to do.
TASK = np.dtype(
    [
        *UPDATE.descr,
        ("serves", "?"),  # the event is predicted
        ("judges", "?"),  # the label is held against what was served; -1 confirms that
        ("is_due", "?"),  # it is judged because labels.confirm_after has passed
        ("is_sparse", "?"),  # its label is late, in a stream where most predictions get none
        ("is_dense", "?"),  # likewise, where most get one
        ("served", "i4"),  # a place in the table's served predictions
        ("features", "i4"),
        ("width", "i4"),
        ("input", "i4"),  # the record that brought it about
        ("row", "i4"),
        ("outcome", "i8"),
        ("clock", "f8"),
    ],
    align=True,
)
# An outcome whose standing label has changed.
REVISION = np.dtype(
    [
        ("outcome", "i8"),
        *((name, "i4") for name in ("before", "after", "served", "input")),
        ("taught", "?"),
    ],
    align=True,
)
# A row that awaits labels.confirm_after, unless it has been written again since.
TIMER = np.dtype([("row", "i4"), ("written", "i4")])
CURSOR = np.dtype(
    [
        *((name, "i8") for name in ("input", "tasks", "revisions", "written")),
        *((name, "i8") for name in ("first_timer", "end_timer", "timer_credit")),
        *((name, "i8") for name in ("serial", "outcomes", "class_room", "admitted")),
        *((name, "i8") for name in ("expired_events", "expired_labels", "unanswered")),
        ("tick", "f8"),
    ]
)


class Rules(NamedTuple):
    partition: int
    editable: bool  # labels.same_id = "update"
    is_ranked: bool
    confirm_after: float  # seconds, or 0
    retention: Retention


class Batch(NamedTuple):
    """All that the join's loop works on."""

    rules: Rules
    cursor: Array  # one CURSOR: how far the loop and each of its outputs have come
    inputs: Array
    readings: Array  # by input
    rows: Array  # those that were loaded, and then a spare one for each input
    history: Array
    merits: Array  # by name, as a source
    class_of: Array  # by name, as a label
    classes: Array  # whether each can be taught
    admitted: Array  # the new classes, in order
    timers: Array
    doubted: Array  # room for the rows that one jump of the clock dates anew
    record: Array  # room for one label record
    tasks: Array
    revisions: Array
