"""Moves entries from one ledger to another, when a group begins to route by id."""

from collections.abc import Sequence

from stream_nb.engine.join import matching
from stream_nb.engine.join.draft import Draft, Gate
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.ledger.entry import Entry
from stream_nb.events.event import Event, Kind
from stream_nb.records import Record

_ELSEWHERE = 2**32  # keeps a moved entry's version apart from this ledger's own


def move_out(plan: Plan, gate: Gate, entries: Sequence[Entry]) -> None:
    """The counts keep what they taught."""
    draft = Draft(plan, gate, ())
    for entry in entries:
        draft.remove(entry)
        entry.origin = plan.partition if entry.origin < 0 else entry.origin
        entry.outcome = min(entry.outcome, -1)  # it stays behind, in this partition's window
    draft.close()


def move_in(plan: Plan, gate: Gate, entries: Sequence[Entry]) -> list[Event]:
    """Where an id is known on both sides, one side's labels are returned, to be joined anew."""
    draft, labels = Draft(plan, gate, [it.id for it in entries]), []
    for moved in entries:
        known = draft.get(moved.id)
        if known is None:
            draft.put(moved)
        elif moved.features is None:
            labels += _labels_of(moved)
        elif known.features and (
            matching.likeness(moved.features, known.features, gate.convert)
            is matching.Likeness.DIFFERS
        ):
            moved.retired, moved.version = True, moved.version + _ELSEWHERE
            draft.put(moved)
        else:
            if known.outcome >= 0:
                plan.revise(known, None)
            plan.unlearn(known)
            draft.put(moved)
            labels += _labels_of(known)
    draft.close()
    return labels


def _labels_of(entry: Entry) -> list[Event]:
    return [
        Event(
            Record(b"", claim.source, 0),
            Kind.WITHDRAWAL if claim.label is None else Kind.LABEL,
            entry.id,
            label=claim.label,
            time=claim.time,
            dated=claim.dated,
            source=claim.source,
        )
        for claim in entry.history
        if not claim.undone
    ]
