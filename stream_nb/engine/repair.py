"""Takes labels back, or erases events, among one partition's remembered events."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.engine import Engine
from stream_nb.engine.join import layout
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.store.records import EARLY, Table, bare_ids, encoded_ids
from stream_nb.engine.store.retention import KEPT, has_expired
from stream_nb.engine.store.store import EventStore
from stream_nb.model.input.features import spelled, unpack
from stream_nb.storage.encoding import Moment, Natural
from stream_nb.tenancy import prefix, scoped


class Undo(msgspec.Struct, tag=True):
    """One source's labels and withdrawals, from `since` up to `until`. A stored format."""

    source: str
    since: Moment | None = None
    until: Moment | None = None
    tenant: str | None = None


class Erase(msgspec.Struct, tag=True):
    """The events with one of these ids, or with all of these values. A stored format.

    With a tenant, only its own events go. With nothing else, they all do.
    """

    ids: list[str] = []
    where: dict[str, str] = {}
    tenant: str | None = None


class Report(msgspec.Struct):
    """What a repair did. A stored format."""

    labels: Natural = 0  # taken back or unlearned
    events: Natural = 0  # whose standing label changed, or that were erased
    restored: Natural = 0  # of those, the ones for which another label now stands
    out_of_reach: Natural = 0  # the source's labels that are no longer remembered
    remembered_since: Moment | None = None  # if there are such: the oldest that still is
    has_field: bool = False  # some remembered event has the fields asked for
    # For an erasure: the labels that went into the counts here, and whose events are not kept. It
    # is below 0 where events have moved in.
    forgotten: int = 0

    def __add__(self, other: "Report") -> "Report":
        times = [each.remembered_since for each in (self, other)]
        return Report(
            self.labels + other.labels,
            self.events + other.events,
            self.restored + other.restored,
            self.out_of_reach + other.out_of_reach,
            max((time for time in times if time is not None), default=None),
            self.has_field or other.has_field,
            self.forgotten + other.forgotten,
        )


def repair(
    engine: Engine, partition: int, order: Undo | Erase, report: Report
) -> Iterator[Plan | None]:
    """Gives a plan, or None, for each part of the store, and counts what it does in the report.

    The caller carries each plan out before it asks for the next, and may process other events in
    between. What is done already is not done again, so an interrupted repair can start anew.
    """
    if isinstance(order, Undo):
        return _undo(engine, partition, order, report)
    return _erase(engine, partition, order, report)


def _undo(engine: Engine, partition: int, order: Undo, report: Report) -> Iterator[Plan | None]:
    state, remembered, oldest = engine.partitions[partition], 0, np.inf
    given = state.bookmarks.labels_by_source.get(order.source, 0)
    for table in state.store.tables():
        times = table.history["time"][_from_source(table, order.source)]
        remembered, oldest = remembered + len(times), min(oldest, times.min(initial=np.inf))
        yield None
    report.out_of_reach = max(given - remembered, 0)
    report.remembered_since = float(oldest) if report.out_of_reach and remembered else None
    for table in state.store.tables():
        history = table.history
        reached = _from_source(table, order.source) & ~history["undone"]
        reached[~_of_tenant(table, order.tenant)] = False
        reached[_expired(engine, partition, table.rows)] = False
        reached[reached] = _within(history["time"][reached], order)
        (rows,) = np.nonzero(reached.any(axis=1))
        if not len(rows):
            yield None
            continue
        history["undone"] |= reached
        before = table.rows["label"][rows]
        plan = engine.joiner(partition).order(table, rows, layout.UNDO)
        after = plan.table.rows.take(rows)
        changed = (after["label"] != before) & (after["state"] > EARLY)
        report.labels += int(np.count_nonzero(reached))
        report.events += int(np.count_nonzero(changed))
        report.restored += int(np.count_nonzero(changed & (after["label"] >= 0)))
        yield plan


def _erase(engine: Engine, partition: int, order: Erase, report: Report) -> Iterator[Plan | None]:
    state, is_whole = engine.partitions[partition], not (order.ids or order.where)
    named = set(encoded_ids([scoped(order.tenant, key) for key in order.ids]).apart()) - {b""}
    ids = named.copy()
    # An id's other events go too, so the ids are gathered first.
    for table in state.store.tables() if order.where else ():
        ids.update(table.ids.take(_with_values(table, order.where, report)).apart())
        yield None
    ids.discard(b"")
    for table in state.store.tables():
        keys = zip(table.ids.apart(), bare_ids(table.rows, table.ids).apart(), strict=True)
        chosen = np.array([whole in ids or bare in named for whole, bare in keys], bool)
        if order.where:
            (lone,) = np.nonzero(table.ids.sizes == 0)
            chosen[_with_values(table, order.where, report, lone)] = True
        chosen = (chosen | (is_whole and order.tenant is not None)) & _of_tenant(
            table, order.tenant
        )
        (rows,) = np.nonzero(chosen)
        if not len(rows):
            yield None
            continue
        report.events += int(np.count_nonzero(table.rows["state"][rows] > EARLY))
        report.labels += int(np.count_nonzero(table.rows["learned"][rows] >= 0))
        # Or a later undo would report their labels as too old to reach.
        sources = table.history["source"][table.in_history & chosen[:, None]].tolist()
        counts = Counter(table.names[source] for source in sources)
        state.bookmarks.count_labels({source: -count for source, count in counts.items()})
        yield engine.joiner(partition).order(table, rows, layout.ERASE)
    report.forgotten = engine.models.numbering.standing.get(partition, 0) - _learned(state.store)
    if is_whole and order.tenant is not None:
        yield replace(Plan.empty(partition), purged=("", order.tenant))
    elif len(order.where) == 1 and max(report.forgotten, labels_before(engine)) > 0:
        yield replace(Plan.empty(partition), purged=next(iter(order.where.items())))


def labels_before(engine: Engine) -> int:
    """Returns the champion's labels that no update has counted, such as a model file's."""
    return engine.model.learned - sum(engine.models.numbering.standing.values())


def _learned(store: EventStore) -> int:
    segments = (segment for log in store.logs for segment in store.scan(log))
    return sum(int(np.count_nonzero(own.rows["learned_size"][own.live])) for own in segments)


def _expired(engine: Engine, partition: int, rows: Array) -> Array:
    """Such rows only await a sweep, and to write them would bring them back."""
    age = engine.partitions[partition].elapsed - rows["seen"]
    labels_since = engine.models.numbering.tick - rows["tick"]
    expired: Array = has_expired(rows["level"] == KEPT, age, labels_since, engine.retention)
    return expired


def _of_tenant(table: Table, tenant: str | None) -> Array:
    """Says which rows are this tenant's, which for None is all."""
    if tenant is None:
        return np.ones(len(table), bool)
    in_id, in_features = scoped(tenant, "").encode(), prefix(tenant)
    pairs = zip(table.ids.apart(), table.features, strict=True)
    return np.array(
        [key.startswith(in_id) or own.startswith(in_features) for key, own in pairs], bool
    )


def _from_source(table: Table, source: str) -> Array:
    """Says which cells of the history hold a label record of this source."""
    numbers = [number for number, name in enumerate(table.names) if name == source]
    cells: Array = table.in_history & np.isin(table.history["source"], numbers)
    return cells


def _within(times: Array, order: Undo) -> Array:
    since = -np.inf if order.since is None else order.since
    within: Array = (times >= since) & (times < (np.inf if order.until is None else order.until))
    return within


def _with_values(
    table: Table, where: dict[str, str], report: Report, rows: Array | None = None
) -> Array:
    """Returns those of the rows, or of all, whose events have these values."""
    found = []
    for row in range(len(table)) if rows is None else rows.tolist():
        features = unpack(table.features[row]) if table.features[row] else {}
        if all(features.get(name) is not None for name in where):
            report.has_field = True
            if all(spelled(features[name]) == value for name, value in where.items()):
                found.append(row)
    return np.array(found, np.int64)
