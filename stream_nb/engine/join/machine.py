"""The join: a state machine for each id. `TRANSITIONS` is the whole of it.

Joining needs no scores, so it is done for the whole batch before any model runs.
"""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_nb.compiled import Array
from stream_nb.engine.join import matching, newcomers
from stream_nb.engine.join.confirming import ConfirmingDraft
from stream_nb.engine.join.draft import Draft, Gate
from stream_nb.engine.join.history import History, Ranking, is_redelivery
from stream_nb.engine.join.matching import Likeness
from stream_nb.engine.join.mishaps import ID_REUSED, LABEL_CAME_FIRST, LABEL_DIFFERS
from stream_nb.engine.join.newcomers import Newcomers
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.join.redating import correct_times
from stream_nb.engine.ledger.entry import Claim, Entry, State
from stream_nb.engine.ledger.timeline import Limits, Timekeeper
from stream_nb.errors import BadEvent
from stream_nb.events.columns import EventColumns
from stream_nb.events.event import Event, Kind
from stream_nb.records import Rejection

# What became of a label or a withdrawal. A closed set, because it labels a metric.
LABEL_RESULTS = (
    *("inline", "joined", "early", "repeated", "corrected", "withdrawn", "outranked"),
    "misrouted",
)


class Arrival(IntEnum):
    """What a record is to the entry under its id."""

    EVENT = 0  # the id's first features, or other ones under same_id = "new"
    REPEAT = 1  # the same features again, or an older version of them
    EDIT = 2  # other features, under same_id = "update"
    LABEL = 3  # a label or a withdrawal, alone or beside values that contradict nothing
    BLANK = 4  # neither a label nor a value


UNKNOWN, EARLY, WAITING, LABELLED, WITHDRAWN, CONFIRMED = State
EVENT, REPEAT, EDIT, LABEL, BLANK = Arrival
_TOMBSTONE = Kind.TOMBSTONE


class Rules(NamedTuple):
    ranking: Ranking
    editable: bool  # labels.same_id = "update"
    limits: Limits
    confirm_after: float | None = None  # seconds
    in_columns: bool = False  # whether newcomers may be taken so


class Join:
    def __init__(self, plan: Plan, gate: Gate, rules: Rules) -> None:
        self._plan, self._gate, self._editable = plan, gate, rules.editable
        self._ranking, self._timeline = rules.ranking, plan.ledger.timeline
        self._timekeeper = Timekeeper(self._timeline, rules.limits)
        self._confirm_after = rules.confirm_after
        self._in_columns = rules.in_columns and not rules.confirm_after

    def take(self, events: EventColumns) -> None:
        plan, gate, after = self._plan, self._gate, self._confirm_after
        new = newcomers.find(events, plan.ledger) if self._in_columns else None
        others = events if new is None else [events[it] for it in np.flatnonzero(~new).tolist()]
        ids = [it.id for it in others if it.id is not None]
        self._confirming = ConfirmingDraft(plan, gate, ids, after) if after else None
        self._draft = self._confirming or Draft(plan, gate, ids)
        if new is None or (readings := self._settled_readings(events)) is None:
            self._take_each(events, self._keep_time)
        else:
            self._take_among(
                Newcomers(gate, events, new, readings), others, readings.compress(~new)
            )
            self._timeline.show(readings[-1].item())
        self._draft.close()

    def _take_each(self, events: Iterable[Event], time_of: Callable[[Event], float]) -> None:
        draft, open_classes = self._draft, self._gate.open_classes
        read, written = draft.read, draft.written
        for event in events:
            if event.kind is _TOMBSTONE:
                continue
            try:
                if event.label is not None and event.label not in open_classes:
                    self._gate.check(event.label)
                key, time = event.id, time_of(event)
                if (key in written or key in read) and (known := draft.get(key)):
                    known = self._version_for(event, known)
                    TRANSITIONS[known.state][self._arrival(event, known)](self, event, known, time)
                else:
                    _UNKNOWN[LABEL if event.features is None else EVENT](self, event, None, time)
            except BadEvent as fault:
                self._plan.rejections.append(Rejection(event.record, fault.reason, str(fault)))

    def _keep_time(self, event: Event) -> float:
        if event.time is None or event.features is None:
            return self._timeline.last
        time = self._timekeeper.believe(event.time, event.id)
        if self._timekeeper.corrected:
            correct_times(self._plan, self._draft, self._timekeeper)
        if self._confirming:
            self._confirming.mature(event.record)
        return time

    def _settled_readings(self, events: EventColumns) -> Array | None:
        """The clock after each event, if no class and no time in the batch calls for a decision."""
        gate, labels = self._gate, events.labels
        earlier = {claim.label for it in self._draft.read.values() for claim in it.history}
        if not all(label is None or gate.knows(label) for label in earlier | labels):
            return None
        return self._timekeeper.believe_all(np.where(events.sizes > 0, events.times, np.nan))

    def _take_among(self, new: Newcomers, others: list[Event], readings: Array) -> None:
        def in_turn() -> Iterator[Event]:
            for event, reading in zip(others, readings.tolist(), strict=True):
                new.take_turn(self._plan)
                self._timeline.show(reading)
                yield event

        self._take_each(in_turn(), lambda _: self._timeline.last)
        new.close(self._plan)
        self._plan.newcomers = new

    def start(self, event: Event, early: Entry | None, time: float, version: int = 0) -> None:
        """The event is predicted. If a label stands, its own or an early one, that is learned."""
        plan, history = self._plan, early.history if early else ()
        event.version, event.is_first = version, True
        date = event.time if event.dated else None
        if event.label is not None:
            inline = Claim(event.source, event.label, event.time or time, date, event.dated, True)
            history = self._ranking.with_event(history, inline)
            plan.claims[event.source] += 1
        key, served = "" if event.id is None else event.id, event.receipts or {}
        entry = Entry(key, WAITING, time, date, event.features, history, served, version)
        if not history or (label := self._standing(history)) is None:
            plan.score(event, time, None if event.id is None else entry)
        else:
            entry.state = LABELLED
            plan.judge(event, entry, label, event.receipts is None)
            if early and any(it.label for it in early.history):
                plan.labels[early.history[-1].source, "joined"] += 1
                plan.delays.append(max(early.time - time, 0))
            else:
                plan.labels[event.source, "inline"] += 1
        if event.id is not None:
            self._draft.put(entry, event.width)

    def hold(self, event: Event, early: Entry | None, time: float) -> None:
        """The label waits for its event."""
        if event.label_follows:
            return
        assert event.id is not None
        entry = early or Entry(event.id, EARLY, event.time or time, None, None, (), {})
        before, result = entry.label, "repeated"
        if self._record(event, entry, inline=False):
            entry.label = self._ranking.standing(entry.history)
            result = _result(event, before, entry.label, "early")
            self._draft.put(entry)
        self._plan.labels[event.source, result] += 1

    def relabel(self, event: Event, entry: Entry, time: float, inline: bool = False) -> None:
        """The label goes into the id's history, and the counts follow the one that then stands."""
        if event.label_follows:
            return
        given = event.taken_from or event
        inline = inline or (given.features is not None and (self._editable or given is not event))
        plan, before, result = self._plan, entry.label, "repeated"
        if self._record(event, entry, inline=inline):
            label = self._standing(entry.history)
            result = _result(event, before, label, "corrected")
            if entry.state is WAITING and label is not None:
                (plan.defer if self._confirm_after else plan.judge)(event, entry, label)
                plan.delays.append(max((event.time or time) - (entry.date or entry.time), 0))
                entry.state, result = LABELLED, "joined"
            elif label != before:
                plan.revise(entry, label, learn=event.learn)
                entry.state = WITHDRAWN if label is None else LABELLED
            self._draft.put(entry)
        plan.labels[event.source, result] += 1

    def repeat(self, event: Event, entry: Entry, time: float) -> None:
        """The event is predicted again, and nothing is learned twice."""
        self._plan.score(event, time)
        if event.label is not None:
            self.relabel(event, entry, time, inline=True)

    def edit(self, event: Event, entry: Entry, time: float) -> None:
        """The new features take the place of the old, under the same label and outcome."""
        plan, label = self._plan, entry.learned if event.learn else None
        if label is not None:
            plan.unlearn(entry)
        entry.features = event.features
        entry.date = event.time if event.dated else entry.date
        # A label is held against the last prediction that was served before it.
        awaits_label = entry.state is WAITING and event.kind is Kind.UNLABELLED
        plan.score(event, time, entry if awaits_label else None)
        plan.teach(entry, label)
        self._draft.put(entry, event.width)
        if event.label is not None:
            self.relabel(event, entry, time, inline=True)

    def succeed(self, event: Event, old: Entry, time: float) -> None:
        """A new event takes the id. What the old one taught stays, and can still be erased."""
        self._note_reuse(event, old)
        self._draft.put(replace(old, retired=True))
        self.start(event, None, time, old.version + 1)

    def refuse(self, event: Event, entry: Entry, time: float) -> None:
        raise BadEvent(
            "bad_event",
            "its id is known, but it has neither a label nor a feature that is used; "
            "if it is a label, name its field in events.label or under [inputs.NAME]",
        )

    def _arrival(self, event: Event, known: Entry) -> Arrival:
        event.version = known.version
        if event.features is None:
            return LABEL
        if known.features is None:
            return EVENT
        if event.unchanged:
            event.features = matching.completed(event, known.features)
        likeness = matching.likeness(known.features, event.features, self._gate.convert)
        if likeness is Likeness.SAME:
            return REPEAT
        if event.kind is Kind.LABELLED and likeness is not Likeness.DIFFERS:
            return LABEL
        if likeness is Likeness.BLANK:
            return BLANK
        if not self._editable:
            return EVENT
        older = event.dated and known.date is not None and (event.time or 0) < known.date
        return REPEAT if older else EDIT

    def _version_for(self, event: Event, current: Entry) -> Entry:
        """A label that a backtest took out of an event goes to that event, not to a successor."""
        given = event.taken_from
        if given is None or given.version == current.version:
            return current
        retired = self._draft.fetch((current.id, given.version))
        if retired is None:
            raise BadEvent("bad_label", "its event has been forgotten; raise labels.max_bytes")
        return retired

    def _record(self, event: Event, entry: Entry, *, inline: bool) -> bool:
        """Adds the event's label or withdrawal to the history, unless it is there already."""
        given = event.taken_from or event  # a delay changes when a label comes, and not its date
        date, time = given.time if given.dated else None, event.time or self._timeline.last
        claim = Claim(event.source, event.label, time, date, given.dated, inline)
        if is_redelivery(entry.history, claim, editable=self._editable):
            return False
        if given.is_first:
            entry.history = self._ranking.with_event(entry.history, claim)
        else:
            entry.history = self._ranking.extended(entry.history, claim, entry.date)
        self._plan.claims[event.source] += 1
        return True

    def _standing(self, history: History) -> str | None:
        """A label that waited takes up a class only now. If none is left, it does not stand."""
        label = self._ranking.standing(history)
        if label is not None and label not in self._gate.open_classes:
            try:
                self._gate.admit(label)
            except BadEvent:
                return None
        return label

    def _note_reuse(self, event: Event, old: Entry) -> None:
        assert old.features is not None
        assert event.features is not None
        cause, field = ID_REUSED, ""
        if event.kind is Kind.LABELLED and old.state is WAITING:
            cause = LABEL_DIFFERS
            field = matching.differing_field(old.features, event.features, self._gate.convert) or ""
        elif old.state is LABELLED and not matching.share_a_field(old.features, event.features):
            cause, field = LABEL_CAME_FIRST, old.history[0].source if old.history else ""
        self._plan.mishaps[cause, field] += 1


Transition = Callable[..., None]

_WITH_EVENT: dict[Arrival, Transition] = {
    EVENT: Join.succeed,
    REPEAT: Join.repeat,
    EDIT: Join.edit,
    LABEL: Join.relabel,
    BLANK: Join.refuse,
}
_UNKNOWN: dict[Arrival, Transition] = {EVENT: Join.start, LABEL: Join.hold}
TRANSITIONS: dict[State, dict[Arrival, Transition]] = {
    UNKNOWN: _UNKNOWN,
    EARLY: {EVENT: Join.start, LABEL: Join.hold},
    WAITING: _WITH_EVENT,
    LABELLED: _WITH_EVENT,
    WITHDRAWN: _WITH_EVENT,
    CONFIRMED: _WITH_EVENT,
}


def _result(event: Event, before: str | None, after: str | None, first: str) -> str:
    """`first` is for a label that stands where none did."""
    if event.label is None:
        return "withdrawn" if before != after or first == "early" else "repeated"
    if before == after:
        return "repeated" if event.label == after else "outranked"
    return first if before is None else "corrected"
