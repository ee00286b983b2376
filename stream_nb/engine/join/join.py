"""Joins a batch: reads the clock, loads the events under its ids, and runs the state machine."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.join import clock, layout, matching, misses, transitions
from stream_nb.engine.join.layout import INPUT, LABEL, LABEL_RESULTS, SKIP, Batch, Rules
from stream_nb.engine.join.matching import Likeness
from stream_nb.engine.join.naming import Naming, sourced_ids
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.spans import Spans, chained
from stream_nb.engine.store.records import (
    DEFERRED,
    LABEL_RECORD,
    LABELLED,
    NONE,
    WAITING,
    Table,
    encoded_ids,
    finding_ids,
)
from stream_nb.engine.store.store import WAITING_LOG
from stream_nb.errors import BadEvent
from stream_nb.events.columns import EventColumns, Sort
from stream_nb.events.event import Event, Kind
from stream_nb.events.senders import AMBIGUOUS
from stream_nb.model.input.features import has_embeddings
from stream_nb.model.model import Model
from stream_nb.records import Rejection

_TASKS_BY_INPUT, _TASKS_BY_ROW = 6, 4  # at most: an edit with a label; a new date and a timer
_REFUSALS = {
    layout.NOTHING_GIVEN: BadEvent(
        "bad_event",
        "its id is known, but it has neither a label nor a feature that is used; "
        "if it is a label, name its field in events.label or under [inputs.NAME]",
    ),
    layout.FORGOTTEN: BadEvent(
        "bad_label", "its event has been forgotten; raise labels.max_disk_bytes"
    ),
    layout.AMBIGUOUS: AMBIGUOUS,
}


class Join:
    """One batch's. The model is the one that answers: it decides which classes have room."""

    def __init__(
        self, state: PartitionState, rules: Rules, model: Model, serial: int, tick: float
    ) -> None:
        self._state, self._store, self._rules, self._model = state, state.store, rules, model
        self._cursor = cursor = np.zeros(1, layout.CURSOR)
        cursor["serial"], cursor["tick"] = serial, tick
        cursor["outcomes"] = state.bookmarks.outcomes
        cursor["timer_credit"] = state.bookmarks.timer_credit
        cursor["unanswered"] = state.bookmarks.unanswered

    def take(self, events: EventColumns, limits: clock.Limits) -> Plan:
        store, ids = self._store, Spans.of_joined(*events.encoded_ids)
        has_features = self._has_features(events)
        times = np.where(has_features, events.times, np.nan)
        readings = self._read_clock(times, events.timestamps, limits)

        # Everything that the batch can touch is loaded at once.
        has_senders = any(sort.sender for sort in events.sorts)
        names = chained(ids, sourced_ids(events)) if has_senders else ids
        keys, has_id = store.keys(names), names.sizes > 0
        due, scanned_to = self._due(readings)
        wanted = [np.where(has_id, store.find(keys), NONE), due, self._doubted(readings)]
        if not all(sort.is_as_sent for sort in events.sorts):
            versions = [event.taken_from.version + 1 if event.taken_from else 0 for event in events]
            whole = encoded_ids([event.whole_id for event in events]) if has_senders else ids
            wanted.append(store.find(store.keys(whole, np.array(versions))))
        loaded, places = store.load(np.concatenate(wanted))
        found, timers, _, *retired = np.split(places, np.cumsum([*map(len, wanted[:-1])]))

        # An input with a sender has two rows, and either may retire an event to its spare one.
        table = _with_spare_rows(loaded, EventColumns.of(), names) if has_senders else loaded
        table = _with_spare_rows(table, events, ids)
        inputs = _inputs(events, table, has_features)
        rows = _rows(table, len(loaded), found, keys, has_id)
        inputs["row"], naming = rows[: len(events)], None
        if has_senders or loaded.rows["sender_size"].any():
            naming = Naming(table, inputs, rows[len(events) :])
        if retired:
            _link_taken_labels(events, inputs, retired[0])
        _number_features_alike(table, inputs)
        plan = self._run(events, table, inputs, readings, timers)
        if naming:
            naming.finish()

        unfired = due[self._cursor["first_timer"][0] :]
        self._state.bookmarks.due_from = int(unfired[0]) >> 1 if len(unfired) else scanned_to
        for place in np.flatnonzero(inputs["label_follows"]).tolist():
            event, own = events[place], inputs[place]
            event.version, event.is_first = int(own["version"]), bool(own["is_first"])
        return plan

    def order(
        self, loaded: Table, rows: Array, arrival: int, features: Sequence[bytes] = ()
    ) -> Plan:
        """Has something other than a record arrive for these rows, such as an erasure."""
        inputs, readings = _BLANK_INPUT.repeat(len(rows)), np.zeros(len(rows), clock.READING)
        inputs["row"], inputs["arrival"], inputs["has_id"], inputs["learn"] = rows, arrival, 1, 1
        readings["elapsed"], readings["clock"] = self._state.elapsed, self._state.time
        nothing = EventColumns.of()
        table = _with_spare_rows(loaded, nothing, Spans.empty(len(rows)))
        if features:
            inputs["features"] = len(table.features) + np.arange(len(rows))
            table.features += features
        return self._run(nothing, table, inputs, readings, rows[:0])

    def _has_features(self, events: EventColumns) -> Array:
        """What stands beside a label that is alone is no feature."""
        has_features: Array = events.sizes > 0
        shape, sorts = self._state.bookmarks.shape, events.sorts
        awaits = [sort.kind is Kind.UNLABELLED and sort.width > 0 for sort in sorts]
        flat = [
            sort.flat and sort.kind is Kind.LABELLED and bool(sort.label) and not sort.lacks_id
            for sort in sorts
        ]
        if any(awaits) or (any(flat) and shape.names):
            marks = events.by_sort(awaits, bool), events.by_sort(flat, bool)
            has_features[shape.labels_among(events.features, events.sizes, *marks)] = False
        return has_features

    def _read_clock(self, times: Array, timestamps: Array, limits: clock.Limits) -> Array:
        state, store = self._state, self._store
        ends = store.logs[0].extent.end, store.logs[1].extent.end
        self._doubted_from, run = state.bookmarks.doubted_from, state.clock["run_start"][0]
        was_in_doubt = bool(state.clock["votes"][0])
        readings = clock.read(state.clock, times, timestamps, limits)
        if not was_in_doubt:
            self._doubted_from = ends
        if not was_in_doubt or state.clock["run_start"][0] != run:
            state.bookmarks.doubted_from = ends
        return readings

    def _doubted(self, readings: Array) -> Array:
        """Returns the locators of the stored events that a jump of the clock may date anew."""
        found = [np.zeros(0, np.int64)]
        if len(jumps := np.flatnonzero(readings["jump"])):
            for log, start in zip(self._store.logs, self._doubted_from, strict=True):
                for segment in self._store.scan(log, start):
                    doubted = segment.live & (
                        segment.rows["doubt"] > readings["after_doubt"][jumps[0]]
                    )
                    found.append(2 * segment.numbers[doubted] + log.number)
        return np.concatenate(found)

    def _due(self, readings: Array) -> tuple[Array, int]:
        """Returns the locators of stored events that may be due, and where the search ended."""
        found, reached = [np.zeros(0, np.int64)], self._state.bookmarks.due_from
        if not self._rules.confirm_after or not len(readings):
            return found[0], reached
        horizon = readings["elapsed"][-1] - self._rules.confirm_after
        # Each record of the batch earns credit, and may also take one event off the list.
        room = self._cursor["timer_credit"][0] + (transitions.TIMERS_BY_RECORD + 1) * len(readings)
        for segment in self._store.scan(self._store.logs[WAITING_LOG], reached):
            awaits = segment.live & (
                (segment.rows["state"] == WAITING) | (segment.rows["outcome"] == DEFERRED)
            )
            (stops,) = np.nonzero(
                awaits & ((segment.rows["seen"] > horizon) | (awaits.cumsum() > room))
            )
            end = int(stops[0]) if len(stops) else len(awaits)
            found.append(2 * segment.numbers[:end][awaits[:end]] + WAITING_LOG)
            room, reached = room - len(found[-1]), int(segment.numbers[0]) + end
            if len(stops):
                break
        return np.concatenate(found), reached

    def _run(
        self, events: EventColumns, table: Table, inputs: Array, readings: Array, due: Array
    ) -> Plan:
        state, cursor, jumps = self._state, self._cursor, np.flatnonzero(readings["jump"])
        moves = readings[["jump", "clock"]][jumps].tolist() if len(jumps) else []
        self._store.shift -= sum(min(jump, 0) for jump, _ in moves)
        class_names, class_of, statuses = self._classes(table.names)
        rank = self._model.settings.labels.rank
        merits = {source: len(rank) - place for place, source in enumerate(rank)}
        timers = np.zeros(len(due) + 3 * len(inputs) + len(jumps) * len(table), layout.TIMER)
        timers["row"][: len(due)], cursor["end_timer"] = due, len(due)
        most_tasks = _TASKS_BY_INPUT * len(inputs)
        most_tasks += _TASKS_BY_ROW * len(table) * (len(jumps) + bool(self._rules.confirm_after))
        batch = Batch(
            self._rules,
            cursor,
            inputs,
            readings,
            table.rows,
            table.history,
            np.array([merits.get(name, 0) for name in table.names], np.int64),
            class_of,
            statuses,
            np.empty(len(statuses), np.int64),
            timers,
            np.empty(clock.MOST_REDATED if moves else 0, np.int64),
            np.zeros(1, LABEL_RECORD),
            np.empty(most_tasks, layout.TASK),
            np.empty(len(inputs), layout.REVISION),
        )
        plan = Plan(
            state.number, events, table, batch.tasks, first_outcome=state.bookmarks.outcomes
        )
        plan.counted = table.rows["features"][table.rows["learned"] >= 0]
        plan.refuted, plan.jumps = clock.refuted(readings), moves
        while (row := transitions.run(batch)) >= 0:
            place = cursor["input"][0]
            inputs["arrival"][place] = self._arrival(plan, events[place], inputs[place], row)

        reached = cursor[0]
        plan.tasks = plan.tasks[: reached["tasks"]]
        plan.revisions = batch.revisions[: reached["revisions"]]
        plan.losses.events = int(reached["expired_events"])
        plan.losses.labels = int(reached["expired_labels"])
        state.bookmarks.outcomes = int(reached["outcomes"])
        state.bookmarks.unanswered = int(reached["unanswered"])
        state.bookmarks.timer_credit = reached["timer_credit"].item()
        self._admit([class_names[number] for number in batch.admitted[: reached["admitted"]]])
        self._sum_up(plan, inputs)
        return plan

    def _classes(self, labels: list[str]) -> tuple[list[str], Array, Array]:
        """Returns the classes that these labels stand for, each label's, and each one's status."""
        classes = self._model.classes
        listed, places = classes.allowed, defaultdict[str | None, int](count().__next__)
        class_of = np.array([places[classes.merged(label)] for label in labels], np.int64)
        live = {classes.names[column] for column in np.flatnonzero(classes.are_live).tolist()}
        self._cursor["class_room"] = classes.cap - len(live)

        def status(name: str | None) -> int:
            if name is not None and listed and name not in listed:
                return layout.BARRED
            return layout.OPEN if name is None or name in live else layout.NEW

        return [name or "" for name in places], class_of, np.array([*map(status, places)], np.int8)

    def _admit(self, names: list[str]) -> None:
        classes = self._model.classes
        # Those that still have a column go first, or a new class might take it.
        for name in sorted(names, key=lambda name: name not in classes.columns):
            classes.add(name)

    def _arrival(self, plan: Plan, event: Event, record: np.void, row: int) -> int:
        """Says what a record is to the remembered event, whose features are other bytes."""
        table, convert = plan.table, self._model.converter.convert
        known, remembered = table.features_of(row), table.rows[row]
        assert known is not None
        if event.unchanged:
            event.features = matching.completed(event, known)
            record["features"] = len(table.features)
            table.features.append(event.features)
        given = event.features or b""
        likeness = matching.likeness(known, given, convert)
        if likeness is Likeness.SAME:
            if has_embeddings(known):  # so that it is not encoded again
                record["features"] = remembered["features"]
            return layout.REPEAT
        # A CloudEvent with an id of its own is no label, also to an event kept without a sender.
        is_other = record["is_sure"] and not (event.flat or matching.share_a_field(known, given))
        if event.kind is Kind.LABELLED and likeness is not Likeness.DIFFERS and not is_other:
            return LABEL
        if likeness is Likeness.BLANK:
            return layout.BLANK
        if self._rules.editable:
            is_older = event.dated and remembered["dated"] and event.time < remembered["given"]
            return layout.REPEAT if is_older else layout.EDIT
        cause, detail = misses.ID_REUSED, ""
        if event.kind is Kind.LABELLED and remembered["state"] == WAITING:
            cause = misses.LABEL_DIFFERS
            detail = matching.differing_field(known, given, convert) or ""
        elif remembered["state"] == LABELLED and not matching.share_a_field(known, given):
            sources = table.history_of(row)["source"]
            cause, detail = misses.LABEL_CAME_FIRST, table.names[sources[0]] if len(sources) else ""
        plan.misses[cause, detail] += 1
        return layout.EVENT

    def _sum_up(self, plan: Plan, inputs: Array) -> None:
        names, labels = plan.table.names, plan.tasks["label"]
        used, firsts = np.unique(labels[labels >= 0], return_index=True)
        used, places = used[firsts.argsort()], np.full(len(names) + 1, NONE)
        places[used] = np.arange(len(used))
        plan.classes, plan.tasks["label"] = [names[number] for number in used], places[labels]

        counted = inputs["result"] >= 0
        pairs = inputs["credited"][counted] * len(LABEL_RESULTS) + inputs["result"][counted]
        for pair, times in _counts(pairs).items():
            source, result = divmod(pair, len(LABEL_RESULTS))
            plan.labels[names[source], LABEL_RESULTS[result]] += times
        recorded = Counter[str]()
        for source, times in _counts(inputs["source"][inputs["is_recorded"]]).items():
            recorded[names[source]] += times
        if recorded:
            self._state.bookmarks.count_labels(recorded)
        plan.sources = np.where(counted, inputs["credited"], NONE)
        plan.delays = inputs["delay"][inputs["delay"] >= 0]
        for place in np.flatnonzero(inputs["refusal"]).tolist():
            event = plan.events[place]
            fault = _REFUSALS.get(inputs["refusal"][place]) or self._no_room(event.label or "")
            plan.rejections.append(Rejection(event.record, fault.reason, str(fault)))

    def _no_room(self, label: str) -> BadEvent:
        classes = self._model.classes
        try:
            classes.check(classes.merged(label) or label)
        except BadEvent as fault:
            return fault
        return BadEvent("bad_label", "the model has more classes than model.max_classes; raise it")


_BLANK_INPUT = np.zeros(1, INPUT)
_BLANK_INPUT[["label", "features", "served", "taken_from", "retired_row", "result"]] = NONE
_BLANK_INPUT["apart_row"] = NONE
_BLANK_INPUT[["given", "date", "delay"]] = np.nan


def _with_spare_rows(loaded: Table, events: EventColumns, ids: Spans) -> Table:
    """Each input gets a row, with its id, its features and any prediction under the same number."""
    table, held = Table.blank(len(loaded) + len(ids.starts)), len(loaded)
    table.rows[:held] = loaded.rows
    if deepest := int(loaded.rows["history"].max(initial=0)):
        table.history[:held, :deepest] = loaded.history[:, :deepest]
    served = Spans.empty(len(ids.starts))
    if not all(sort.unanswered for sort in events.sorts):
        served = Spans.of([event.served or b"" for event in events])
    table.ids, table.served = chained(loaded.ids, ids), chained(loaded.served, served)
    table.features = loaded.features + (events.features or [b""] * len(ids.starts))
    table.names = loaded.names
    return table


def _inputs(events: EventColumns, table: Table, has_features: Array) -> Array:
    names = {name: place for place, name in enumerate(table.names)}

    def place_of(name: str | None) -> int:
        if name is not None and name not in names:
            names[name] = len(table.names)
            table.names.append(name)
        return NONE if name is None else names[name]

    def columns(sort: Sort) -> tuple[object, ...]:
        label_follows = sort.label is None and sort.kind in (Kind.LABELLED, Kind.LABEL)
        return (
            *(place_of(sort.label), place_of(sort.source), sort.width, not sort.lacks_id),
            *(sort.dated, sort.learn, sort.kind is Kind.UNLABELLED, bool(sort.unchanged)),
            *(label_follows, SKIP if sort.kind is Kind.TOMBSTONE else LABEL, sort.unanswered),
            bool(sort.sender and sort.sender.is_sure and not sort.lacks_id),
        )

    by_sort = _BLANK_INPUT.repeat(len(events.sorts))
    by_sort[
        [
            *("label", "source", "width", "has_id"),
            *("dated", "learn", "awaits_label", "is_partial"),
            *("label_follows", "arrival", "served", "is_sure"),
        ]
    ] = list(map(columns, events.sorts))
    inputs, own = by_sort.take(events.sort_numbers), np.arange(len(table) - len(events), len(table))
    inputs["arrival"][has_features] = NONE
    inputs["features"] = np.where(has_features, own, NONE)
    inputs["served"] = np.where(inputs["served"], NONE, own)
    inputs["given"], inputs["date"] = events.times, np.where(inputs["dated"], events.times, np.nan)
    return inputs


def _rows(table: Table, first_spare: int, found: Array, keys: Array, has_id: Array) -> Array:
    """Returns each input's row: its id's loaded one, or else the spare one of the id's first."""
    own = first_spare + np.arange(len(keys))
    _, firsts, which = np.unique(keys, True, True)
    rows = np.where(has_id, own[firsts][which], own)
    (known,) = np.nonzero(found >= 0)
    # Among billions of ids, two may have one key.
    ids = finding_ids(table.rows, table.ids)
    known = known[ids.take(found[known]).hashes() == ids.take(own[known]).hashes()]
    rows[known] = found[known]
    return rows


def _number_features_alike(table: Table, inputs: Array) -> None:
    """Equal features under one id get one number, so that the loop can tell a repeat by itself."""
    (given,) = np.nonzero(inputs["features"] >= 0)
    rows = inputs["row"][given]
    is_held = table.rows["features"][rows] >= 0
    rivals = is_held | (np.bincount(rows, minlength=1)[rows] > 1)
    if rivals.any():
        features, own = table.features, inputs["features"][given[rivals]].tolist()
        numbers = {(row, features[row]): row for row in rows[is_held].tolist()}
        alike = [
            numbers.setdefault((row, features[number]), number)
            for row, number in zip(rows[rivals].tolist(), own, strict=True)
        ]
        inputs["features"][given[rivals]] = alike


def _link_taken_labels(events: EventColumns, inputs: Array, retired_rows: Array) -> None:
    """A delay changes when a label comes, and not its date or the event that it belongs to."""
    places = {id(event): place for place, event in enumerate(events)}
    origins = [(place, event.taken_from) for place, event in enumerate(events) if event.taken_from]
    columns = inputs[["is_taken", "was_inline", "is_first", "taken_from", "version", "date"]]
    columns[[place for place, _ in origins]] = [
        (
            *(True, origin.features is not None, origin.is_first, places.get(id(origin), NONE)),
            *(origin.version, origin.time if origin.dated else np.nan),
        )
        for _, origin in origins
    ]
    inputs["retired_row"] = retired_rows


def _counts(numbers: Array) -> dict[int, int]:
    counts = np.bincount(numbers)
    (given,) = counts.nonzero()
    return dict(zip(given.tolist(), counts[given].tolist(), strict=True))
