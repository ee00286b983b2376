"""Moves remembered events from one partition to another, when their ids get a new owner."""

from collections.abc import Callable

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.engine import Engine
from stream_nb.engine.join import layout, matching
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.store import records
from stream_nb.engine.store.records import NONE, UNKNOWN, Table
from stream_nb.engine.store.store import EventStore
from stream_nb.events.event import Event, Kind
from stream_nb.records import Record

_ELSEWHERE = 2**32  # keeps a moved event's version apart from those of its new partition


def packed(table: Table, rows: Array) -> bytes:
    """Returns these rows' records, for `move_in`."""
    moved = table.rows.take(rows)
    moved["outcome"] = np.minimum(moved["outcome"], NONE)  # it stays behind, in that window
    moved["doubt"] = 0
    return records.pack(table, rows, moved).data.tobytes()


def move_out(engine: Engine, partition: int, table: Table, rows: Array) -> None:
    """The counts keep what the events taught."""
    table.rows["state"][rows], table.rows["written"][rows] = UNKNOWN, 1
    engine.partitions[partition].store.write(table)


def move_in(
    engine: Engine, partition: int, data: bytes, carry_out: Callable[[Plan], None]
) -> list[Event]:
    """Where an id is known on both sides, one side's labels are returned, to be joined anew."""
    state, moved = engine.partitions[partition], records.unpack(records.split(data))
    store, rows = state.store, moved.rows
    rows["seen"], rows["written"] = state.elapsed, 1 + np.arange(len(rows))
    rows["version"][rows["retired"]] += _ELSEWHERE * (
        1 + rows["origin"][rows["retired"]].astype(int)
    )
    _set_apart(store, moved)
    known, places = store.load(store.find(store.keys_of_rows(rows, moved.ids)))
    labels, replaced = [], []
    for row in np.flatnonzero(places >= 0).tolist():
        place = int(places[row])
        ours, theirs = known.features_of(place), moved.features_of(row)
        convert = engine.model.converter.convert
        if known.rows["state"][place] == UNKNOWN:
            replaced.append(place)
        elif theirs is None:
            labels += _labels_of(moved, row)
            rows["written"][row] = 0
        elif ours and matching.likeness(theirs, ours, convert) is matching.Likeness.DIFFERS:
            rows["retired"][row], rows["version"][row] = True, rows["version"][row] + _ELSEWHERE
        else:
            labels += _labels_of(known, place)
            replaced.append(place)
    if replaced:
        plan = engine.joiner(partition).order(known, np.array(replaced), layout.ERASE)
        plan.table.rows["written"][replaced] = 1
        carry_out(plan)
    store.write(moved)
    return labels


def _set_apart(store: EventStore, moved: Table) -> None:
    """A moved event gives way to another sender's that has its id here."""
    (own,) = np.nonzero(moved.rows["sender_size"])
    keys = store.keys_of_rows(moved.rows, moved.ids)[own]
    known, places = store.load(store.find(keys))
    for row, place in zip(own.tolist(), places.tolist(), strict=True):
        is_named = place >= 0 and known.rows["sender_size"][place] and known.rows["state"][place]
        if is_named and known.id_of(place) != moved.id_of(row):
            moved.rows["apart"][row] = known.rows["shared"][place] = True
            known.rows["written"][place] = 1
    store.write(known)


def _labels_of(table: Table, row: int) -> list[Event]:
    history, (key, sender) = table.history_of(row), table.bare_id_of(row)
    return [
        Event(
            Record(b"", table.names[source], 0),
            Kind.WITHDRAWAL if label < 0 else Kind.LABEL,
            key,
            label=table.name(label),
            time=time,
            dated=dated,
            source=table.names[source],
            sender=sender,
        )
        for label, source, time, dated, undone in history[
            ["label", "source", "time", "dated", "undone"]
        ].tolist()
        if not undone
    ]
