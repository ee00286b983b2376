"""Gathers all that one Kafka transaction must write: predictions, dead letters and state."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, repeat
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from stream_nb.changelog import repartition
from stream_nb.changelog.group import GroupState
from stream_nb.changelog.repartition import Forwards
from stream_nb.compiled import Array
from stream_nb.engine import moving
from stream_nb.engine.engine import Engine
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.results import Result
from stream_nb.engine.routing import owners_of
from stream_nb.engine.spans import Spans
from stream_nb.engine.store import records as stored
from stream_nb.engine.store.records import Table, bare_ids
from stream_nb.events.builder import EventBuilder
from stream_nb.events.columns import EventColumns, picked
from stream_nb.events.event import Event, Kind
from stream_nb.kafka.interface import Offsets, Outgoing
from stream_nb.records import MAX_CARRIED_BYTES, Record, Rejection, traces
from stream_nb.worker.dead_letters import count_bad_records, dead_letter


class LaneBatch(NamedTuple):
    """Records of one lane: a partition number or, under routing by id, all that we read."""

    records: list[Record]
    events: EventColumns
    rejections: list[Rejection]


Batches = list[tuple[int, LaneBatch]]  # each with its lane


def read_batch(builder: EventBuilder, records: list[Record]) -> LaneBatch:
    """It changes nothing, so it may be tried again when a schema registry is down."""
    detail = f"the key is over {MAX_CARRIED_BYTES:,} bytes"
    usable, oversized = records, []
    if max(map(len, filter(None, map(attrgetter("key"), records))), default=0) > MAX_CARRIED_BYTES:
        oversized = [Rejection(bad, "too_large", detail) for bad in records if _key_too_large(bad)]
        usable = [record for record in records if not _key_too_large(record)]
    events, rejections = builder.build(usable)
    return LaneBatch(records, events, oversized + rejections)


def within_memory(engine: Engine, batches: Batches) -> Iterator[Batches]:
    """Gives the lanes' batches, in as many transactions as the engine's memory calls for."""
    if len(engine.batches(EventColumns.chained([batch.events for _, batch in batches]))) == 1:
        yield batches
        return
    for lane, (records, events, rejections) in batches:
        places = {id(record): place for place, record in enumerate(records)}
        parts = engine.batches(events)
        bounds = [0, *(places[id(part.records[0])] for part in parts[1:]), len(records)]
        for part, (start, end) in zip(parts, pairwise(bounds), strict=True):
            refused = [bad for bad in rejections if start <= places[id(bad.record)] < end]
            yield [(lane, LaneBatch(records[start:end], part, refused))]


class Transaction:
    """It changes the state in memory as it goes. If its commit fails, that state is dropped."""

    def __init__(self, state: GroupState, max_dead_letter_bytes: int, now: float) -> None:
        self._state, self._engine, self._settings = state, state.engine, state.settings
        self._max_dead_letter_bytes, self._now = max_dead_letter_bytes, now
        self._outgoing: list[Outgoing] = []
        self._unrecorded: set[int] = set()  # partitions whose progress has changed
        self.results: list[tuple[Result, Array]] = []  # each with the predictions it emits
        self.kinds: Counter[Kind] = Counter()
        self.rejections: list[Rejection] = []

    def records(self) -> list[Outgoing]:
        for number in sorted(self._unrecorded):
            self._record(number)
        return self._outgoing

    def touch(self, number: int) -> None:
        """The partition's progress is written, even if nothing else has changed."""
        self._unrecorded.add(number)

    def checkpoint(self, number: int) -> None:
        self._record(number, checkpoint=True)

    def advance(self, offsets: Offsets) -> None:
        by_writer: dict[int, dict[tuple[str, int], int]] = defaultdict(dict)
        for place, offset in offsets.items():
            by_writer[self._writer(place[1])][place] = offset
        for number, moved in by_writer.items():
            self._state.advance(number, moved)
            self.touch(number)

    def consume(self, lane: int, batch: LaneBatch) -> None:
        writer, rejections = self._writer(lane), list(batch.rejections)
        last = {(record.source, record.partition or 0): record.offset for record in batch.records}
        self.advance({place: offset + 1 for place, offset in last.items()})
        kinds = np.bincount(batch.events.by_sort(sort.kind for sort in batch.events.sorts))
        self.kinds.update({Kind(kind): n for kind, n in enumerate(kinds.tolist()) if n})
        by_owner = self._by_owner(writer, batch.events)
        for owner in by_owner.keys() & self._state.owned.keys():
            rejections += self._process(owner, by_owner.pop(owner))
        self._forward(writer, by_owner)
        progress, limit = self._state.progress(writer), self._settings.worker.max_bad_records
        bad_records = count_bad_records(progress.bad_records, batch.records, rejections, limit)
        if bad_records != progress.bad_records:
            progress.bad_records = bad_records
            self.touch(writer)
        self._reject(rejections, batch)

    def take(self, owner: int, arrived: Iterable[Forwards]) -> None:
        """Takes what has been forwarded to one of our partitions."""
        events: list[Event] = []
        for forwards in arrived:
            events += map(repartition.unpacked, forwards.events)
            if forwards.moved:
                self._take_events(owner, events)
                events = moving.move_in(self._engine, owner, forwards.moved, self.carry_out)
        self._take_events(owner, events)
        self.touch(owner)

    def move(self, number: int, table: Table, rows: Array) -> None:
        """Moves remembered events of one of our partitions to the owners of their ids."""
        self._send_remembered(number, table, rows)
        moving.move_out(self._engine, number, table, rows)
        self.touch(number)

    def forward_again(self, number: int, forwards: Forwards) -> None:
        """Sends on what an earlier release had forwarded, to the owners that the ids have now."""
        events = EventColumns.of(map(repartition.unpacked, forwards.events))
        for owner, own in self._by_owner(number, events).items():
            self._send(number, owner, Forwards(list(map(repartition.packed, own))))
        if forwards.moved:
            table = stored.unpack(stored.split(forwards.moved))
            self._send_remembered(number, table, np.arange(len(table)))

    def make_room(self) -> None:
        """An idle store gives back what other partitions have come to need."""
        for number in self._state.owned:
            if self._engine.room.is_overfull(number):
                self._process(number, [])

    def refit_ahead(self) -> None:
        if plan := self._engine.refit_ahead():
            self.carry_out(plan)

    def carry_out(self, plan: Plan) -> None:
        self._add(self._engine.remember(self._engine.run(plan, now=self._now)))

    def _writer(self, number: int) -> int:
        """Returns the partition of the state that speaks for an input partition of this number."""
        return number if number in self._state.owned else min(self._state.owned)

    def _by_owner(self, writer: int, events: EventColumns) -> dict[int, EventColumns]:
        """An event without an id stays with the writer."""
        if not self._state.owners or (self._state.owners, writer) == (1, 0):
            return {writer: events}
        ids = Spans.of_joined(*events.encoded_ids)
        owners = np.where(ids.sizes > 0, owners_of(ids, self._state.owners), writer)
        return {
            owner: events.subset(np.flatnonzero(owners == owner))
            for owner in np.unique(owners).tolist()
        }

    def _forward(self, writer: int, by_owner: dict[int, EventColumns]) -> None:
        """An event is answered here, unless only its owner can tell what it is."""
        plain = [
            event
            for events in by_owner.values()
            for event in events
            if event.kind is Kind.UNLABELLED and event.width and not event.unchanged
        ]
        if plain:
            plain.sort(key=attrgetter("record.offset"))
            self._emit(result := self._engine.predict(plain, writer))
            result.kept[:] = True
            answers = zip(result.served().apart(), result.plan.table.features, strict=True)
            for event, (served, encoded) in zip(plain, answers, strict=True):
                event.served, event.features = served, encoded
        for owner, events in by_owner.items():
            self._send(writer, owner, Forwards(list(map(repartition.packed, events))))

    def _send_remembered(self, number: int, table: Table, rows: Array) -> None:
        owners = owners_of(bare_ids(table.rows, table.ids).take(rows), self._state.owners)
        for owner in np.unique(owners).tolist():
            self._send(number, owner, Forwards([], moving.packed(table, rows[owners == owner])))

    def _send(self, writer: int, owner: int, forwards: Forwards) -> None:
        if forwards.events or forwards.moved:
            self._outgoing += self._state.forward(writer, owner, forwards)

    def _take_events(self, owner: int, events: list[Event]) -> None:
        for rejection in self._process(owner, events) if events else ():
            self.rejections.append(rejection)
            self._outgoing.append(self._dead_letter(rejection, has_value=False))

    def _process(self, number: int, events: Sequence[Event]) -> list[Rejection]:
        rejections = []
        for batch in self._engine.batches(events, number):
            self._add(result := self._engine.process(batch, number, now=self._now))
            rejections += result.plan.rejections
        return rejections

    def _add(self, result: Result) -> None:
        self._emit(result)
        self._record(result.plan.partition, result)

    def _emit(self, result: Result) -> None:
        predictions, output = result.predictions, self._settings.kafka.output
        answered = predictions.answered()
        asked = picked(result.plan.events.records, predictions.inputs[answered].tolist())
        values, keys = predictions.lines(answered).split(b"\n"), [record.key for record in asked]
        headers = [record.headers and traces(record.headers) for record in asked]
        self._outgoing += map(Outgoing, repeat(output), values, keys, headers)
        self.results.append((result, answered))

    def _record(self, number: int, result: Result | None = None, checkpoint: bool = False) -> None:
        self._outgoing += self._state.record(number, result, checkpoint=checkpoint)
        self._unrecorded.discard(number)

    def _reject(self, rejections: list[Rejection], batch: LaneBatch) -> None:
        """The dead letters keep the order of the input."""
        bad = {id(rejection.record): rejection for rejection in rejections}
        if bad:
            self.kinds.subtract(event.kind for event in batch.events if id(event.record) in bad)
            ordered = [bad[id(record)] for record in batch.records if id(record) in bad]
            self.rejections += ordered
            self._outgoing += map(self._dead_letter, ordered)

    def _dead_letter(self, rejection: Rejection, has_value: bool = True) -> Outgoing:
        topic = self._settings.kafka.dead_letters
        return dead_letter(rejection, topic, self._max_dead_letter_bytes if has_value else 0)


def _key_too_large(record: Record) -> bool:
    return record.key is not None and len(record.key) > MAX_CARRIED_BYTES
