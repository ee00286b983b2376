"""Takes labels back, or erases events, among one ledger's entries."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from stream_nb.engine.engine import Engine
from stream_nb.engine.join.draft import Draft
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.ledger import packing
from stream_nb.engine.ledger.entry import Claim, Entry, State
from stream_nb.events.event import Event, Id, Kind
from stream_nb.model.input.features import spelled, unpack
from stream_nb.records import Record
from stream_nb.storage.encoding import Moment, Natural


class Undo(msgspec.Struct, tag=True):
    """One source's labels and withdrawals, from `since` up to `until`. A stored format."""

    source: str
    since: Moment | None = None
    until: Moment | None = None

    def reaches(self, claim: Claim) -> bool:
        return (
            claim.source == self.source
            and not claim.undone
            and (self.since is None or claim.time >= self.since)
            and (self.until is None or claim.time < self.until)
        )


class Erase(msgspec.Struct, tag=True):
    """The events with one of these ids, or with all of these values. A stored format."""

    ids: list[str] = []
    where: dict[str, str] = {}


class Report(msgspec.Struct):
    """What a repair did. A stored format."""

    labels: Natural = 0  # taken back or unlearned
    events: Natural = 0  # whose standing label changed, or that were erased
    restored: Natural = 0  # of those, the ones for which another label now stands
    out_of_reach: Natural = 0  # the source's labels that are no longer remembered
    remembered_since: Moment | None = None  # if there are such: the oldest that still is
    has_field: bool = False  # some remembered event has the fields asked for

    def __add__(self, other: "Report") -> "Report":
        times = [it.remembered_since for it in (self, other) if it.remembered_since is not None]
        return Report(
            self.labels + other.labels,
            self.events + other.events,
            self.restored + other.restored,
            self.out_of_reach + other.out_of_reach,
            max(times, default=None),
            self.has_field or other.has_field,
        )


def repair(
    engine: Engine, partition: int, order: Undo | Erase, report: Report
) -> Iterator[Plan | None]:
    """Gives a plan, or None, for each page of the ledger, and counts what it does in the report.

    The caller runs each plan before it asks for the next. What is done already is not done again,
    so a repair that was interrupted can start anew.
    """
    ledger = engine.ledgers[partition]
    pages = list(ledger.pages())
    ids: set[Id] = set(order.ids) if isinstance(order, Erase) else set()
    remembered, oldest = 0, None
    for page in pages:
        entries = packing.decoded(page)
        if isinstance(order, Undo):
            claims = [claim for entry in entries for claim in entry.history]
            remembered += sum(claim.source == order.source for claim in claims)
            times = [claim.time for claim in claims if claim.source == order.source]
            oldest = min([*times, *([] if oldest is None else [oldest])], default=None)
        elif order.where:
            ids.update(it.id for it in entries if _has_values(it, order.where, report))
        yield None
    if isinstance(order, Undo):
        report.out_of_reach = max(ledger.claims[order.source] - remembered, 0)
        report.remembered_since = oldest if report.out_of_reach else None
    for page in pages:
        entries = packing.decoded(page)
        if isinstance(order, Undo):
            chosen = [it for it in entries if any(map(order.reaches, it.history))]
            yield _undo(engine, partition, chosen, order, report) if chosen else None
        else:
            chosen = [it for it in entries if it.id in ids]
            yield _erase(engine, partition, chosen, report) if chosen else None


def _has_values(entry: Entry, where: dict[str, str], report: Report) -> bool:
    features = unpack(entry.features) if entry.features else {}
    if any(features.get(name) is None for name in where):
        return False
    report.has_field = True
    return all(spelled(features[name]) == value for name, value in where.items())


def _undo(
    engine: Engine, partition: int, entries: Sequence[Entry], order: Undo, report: Report
) -> Plan:
    plan = engine.plan(partition)
    draft = Draft(plan, engine.gate(), ())
    for entry in entries:
        report.labels += sum(map(order.reaches, entry.history))
        entry.history = tuple(
            replace(it, undone=True) if order.reaches(it) else it for it in entry.history
        )
        label = engine.ranking.standing(entry.history)
        if label != entry.label and entry.features is not None:
            report.events += 1
            report.restored += label is not None
            if entry.state is State.WAITING and label is not None:  # a withdrawal was undone
                plan.judge(Event(Record(b"", order.source, 0), Kind.LABEL), entry, label)
            else:
                plan.revise(entry, label)
            entry.state = State.WITHDRAWN if label is None else State.LABELLED
        entry.label = label
        draft.put(entry)
    draft.close()
    return plan


def _erase(engine: Engine, partition: int, entries: Sequence[Entry], report: Report) -> Plan:
    plan = engine.plan(partition)
    draft = Draft(plan, engine.gate(), ())
    for entry in entries:
        report.events += entry.features is not None
        report.labels += entry.learned is not None
        if entry.label is not None and entry.features is not None:
            plan.revise(entry, None)
        draft.remove(entry)
        # Or a later undo would report its labels as too old to reach.
        plan.ledger.claims -= Counter(claim.source for claim in entry.history)
    draft.close()
    return plan
