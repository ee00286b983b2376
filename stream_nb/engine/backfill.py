"""Encodes the kept events that were learned before a model had its encoder.

A model has counted an event's vector if and only if the stored event has one. So a new model can
answer at once, and corrections stay exact, while it catches up a few events at a time.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stream_nb.engine.engine import Engine
from stream_nb.engine.join import layout
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.store.records import LABELLED, Table
from stream_nb.engine.store.store import LABELLED_LOG

_PART, _SLOW_PART = 1000, 32  # events; predictions wait for one part at most


def backfill(engine: Engine, partition: int) -> Iterator[Plan | None]:
    """Gives a plan, or None, for each part. The caller may process other events in between."""
    store, models, has_any = engine.partitions[partition].store, engine.models, False
    log, size = store.logs[LABELLED_LOG], _SLOW_PART if engine.settings.encodes_slowly else _PART
    first, end, has_followed = log.extent.first, log.extent.end, False
    while first < end:
        plan = None
        if segment := next(store.scan(log, first, first + size), None):
            plan = _encoded(engine, partition, store.table_of(segment))
        first = int(segment.numbers[-1]) + 1 if segment else max(first + size, log.extent.first)
        has_any |= plan is not None
        yield plan
        # A correction moves its event to the log's end, so what has come meanwhile is read too.
        if first >= end and not has_followed:
            end, has_followed = log.extent.end, True
    if has_any:
        keys = {key for key, model in models.items() if model.embedder.declared}
        yield replace(Plan.empty(partition), refits=True, refitted=keys)


def _encoded(engine: Engine, partition: int, table: Table) -> Plan | None:
    starts = [*engine.models.starts.values(), *engine.models.aside.starts.values()]
    columns = table.rows[["state", "learned", "origin", "serial"]].tolist()
    # A model that began from a file never had the earlier labels, and must not get them now.
    rows = [
        row
        for row, (state, learned, origin, serial) in enumerate(columns)
        if state == LABELLED and learned >= 0 and not any(s.lacks(origin, serial) for s in starts)
    ]
    before = [table.features[row] for row in rows]
    pairs = zip(rows, before, engine.models.embedded(before), strict=True)
    changed = {row: new for row, old, new in pairs if new is not old}
    if not changed:
        return None
    order = np.array(list(changed)), layout.ENCODED, list(changed.values())
    return engine.joiner(partition).order(table, *order)
