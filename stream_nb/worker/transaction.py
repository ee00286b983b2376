"""Gathers all that one Kafka transaction must write: predictions, dead letters and state."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, repeat
from operator import attrgetter
from typing import NamedTuple

from stream_nb.changelog import forwards
from stream_nb.changelog.forwards import Forwards, home_of
from stream_nb.changelog.group import GroupState
from stream_nb.engine.engine import Engine, Result
from stream_nb.engine.join import moving
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.ledger import packing
from stream_nb.engine.ledger.entry import Entry
from stream_nb.events.builder import EventBuilder
from stream_nb.events.columns import EventColumns
from stream_nb.events.event import Event, Kind
from stream_nb.kafka.interface import Offsets, Outgoing
from stream_nb.records import MAX_CARRIED_BYTES, Record, Rejection, traces
from stream_nb.worker.dead_letters import count_bad_records, dead_letter


class Batch(NamedTuple):
    """Records of one lane: a partition number or, under routing by id, all that we read."""

    records: list[Record]
    events: list[Event]
    rejections: list[Rejection]


Batches = list[tuple[int, Batch]]  # each with its lane


def read_batch(builder: EventBuilder, records: list[Record]) -> Batch:
    """Changes nothing, so it may be tried again when a schema registry is down."""
    detail = f"the key is over {MAX_CARRIED_BYTES:,} bytes"
    usable, oversized = records, []
    if max(map(len, filter(None, map(attrgetter("key"), records))), default=0) > MAX_CARRIED_BYTES:
        oversized = [Rejection(it, "too_large", detail) for it in records if _key_too_large(it)]
        usable = [it for it in records if not _key_too_large(it)]
    events, rejections = builder.build(usable)
    return Batch(records, EventColumns(events), oversized + rejections)


def within_memory(engine: Engine, batches: Batches) -> Iterator[Batches]:
    """The lanes' batches, in as many transactions as the engine's working memory calls for."""
    lanes = [batch.events for _, batch in batches]
    if len(engine.batches(lanes[0] if len(lanes) == 1 else [*chain(*lanes)])) == 1:
        yield batches
        return
    for lane, (records, events, rejections) in batches:
        places = {id(record): place for place, record in enumerate(records)}
        parts = engine.batches(events)
        bounds = [0, *(places[id(part[0].record)] for part in parts[1:]), len(records)]
        for part, (start, end) in zip(parts, pairwise(bounds), strict=True):
            refused = [it for it in rejections if start <= places[id(it.record)] < end]
            yield [(lane, Batch(records[start:end], part, refused))]


class Transaction:
    """It changes the state in memory as it goes. If its commit fails, that state is dropped."""

    def __init__(self, state: GroupState, max_dead_letter_bytes: int, now: float) -> None:
        self._state, self._engine, self._settings = state, state.engine, state.settings
        self._max_dead_letter_bytes, self._now = max_dead_letter_bytes, now
        self._outgoing: list[Outgoing] = []
        self._unrecorded: set[int] = set()  # partitions whose progress has changed
        self.results: list[tuple[Result, list[int]]] = []  # each with the predictions it emits
        self.kinds: Counter[Kind] = Counter()
        self.rejections: list[Rejection] = []

    def records(self) -> list[Outgoing]:
        for number in sorted(self._unrecorded):
            self._record(number, None)
        return self._outgoing

    def touch(self, number: int) -> None:
        """The partition's progress is written, even if nothing else has changed."""
        self._unrecorded.add(number)

    def advance(self, offsets: Offsets) -> None:
        by_writer: dict[int, dict[tuple[str, int], int]] = defaultdict(dict)
        for place, offset in offsets.items():
            by_writer[self._writer(place[1])][place] = offset
        for number, moved in by_writer.items():
            self._state.advance(number, moved)
            self.touch(number)

    def consume(self, lane: int, batch: Batch) -> None:
        writer, rejections = self._writer(lane), list(batch.rejections)
        self.advance({(it.source, it.partition or 0): it.offset + 1 for it in batch.records})
        self.kinds.update(map(attrgetter("kind"), batch.events))
        ours, theirs = self._by_home(writer, batch.events)
        for home, events in ours.items():
            rejections += self._process(home, events)
        self._forward(writer, theirs)
        progress, limit = self._state.tracks[writer].progress, self._settings.worker.max_bad_records
        bad_records = count_bad_records(progress.bad_records, batch.records, rejections, limit)
        if bad_records != progress.bad_records:
            progress.bad_records = bad_records
            self.touch(writer)
        self._reject(rejections, batch)

    def take(self, home: int, arrived: Sequence[Forwards]) -> None:
        """What other workers have forwarded to one of our ledgers."""
        self.touch(home)
        events: list[Event] = []
        for each in arrived:
            events += map(forwards.unpacked, each.events)
            if each.entries:
                self._take_events(home, events)
                events = self._move_in(home, packing.checked_entries(each.entries))
        self._take_events(home, events)

    def send_home(self, number: int, entries: Sequence[Entry]) -> None:
        """Entries that a ledger holds from routing by key."""
        plan, by_home = self._engine.plan(number), defaultdict(list)
        moving.move_out(plan, self._engine.gate(), entries)
        self.carry_out(plan)
        for entry in entries:
            by_home[home_of(entry.id, self._state.homes)].append(entry)
        for home, moved in by_home.items():
            if home in self._engine.ledgers:
                self._take_events(home, self._move_in(home, moved))
            else:
                self._outgoing += self._state.forward(
                    number, home, Forwards([], packing.encoded(moved))
                )

    def make_room(self) -> None:
        """An idle ledger gives back what other workers' ledgers have come to need."""
        for number, ledger in self._engine.ledgers.items():
            plan = self._engine.plan(number)
            if ledger.size > ledger.max_bytes:
                self.carry_out(plan)
            elif ledger.size != self._state.tracks[number].progress.ledger_bytes:
                self.touch(number)

    def carry_out(self, plan: Plan) -> None:
        self._add(self._engine.remember(self._engine.run(plan, now=self._now)))

    def _writer(self, number: int) -> int:
        """The journal partition that speaks for an input partition of this number."""
        return number if number in self._engine.ledgers else min(self._engine.ledgers)

    def _by_home(
        self, writer: int, events: list[Event]
    ) -> tuple[dict[int, list[Event]], dict[int, list[Event]]]:
        """For our own ledgers, and for other workers'."""
        homes = self._state.homes
        if not homes:
            return {writer: events}, {}
        by_home: dict[int, list[Event]] = defaultdict(list)
        for event in events:
            by_home[writer if event.id is None else home_of(event.id, homes)].append(event)
        ours = {home: by_home.pop(home) for home in list(by_home) if home in self._engine.ledgers}
        return ours, by_home

    def _forward(self, writer: int, by_home: dict[int, list[Event]]) -> None:
        """An event is answered here, unless only its home can tell what it is."""
        plain = [
            event
            for events in by_home.values()
            for event in events
            if event.kind is Kind.UNLABELLED and event.width and not event.unchanged
        ]
        if plain:
            plain.sort(key=attrgetter("record.offset"))
            self._emit(self._engine.predict(plain, writer))
        for home, events in by_home.items():
            packed = Forwards(list(map(forwards.packed, events)))
            self._outgoing += self._state.forward(writer, home, packed)

    def _move_in(self, home: int, entries: Sequence[Entry]) -> list[Event]:
        plan = self._engine.plan(home)
        labels = moving.move_in(plan, self._engine.gate(), entries)
        self.carry_out(plan)
        return labels

    def _take_events(self, home: int, events: list[Event]) -> None:
        for batch in self._engine.batches(events) if events else ():
            for rejection in self._process(home, batch):
                self.rejections.append(rejection)
                self._outgoing.append(self._dead_letter(rejection, has_value=False))

    def _process(self, number: int, events: list[Event]) -> list[Rejection]:
        result = self._engine.process(events, number, now=self._now)
        self._add(result)
        return result.plan.rejections

    def _add(self, result: Result) -> None:
        self._emit(result)
        self._record(result.plan.partition, result)

    def _emit(self, result: Result) -> None:
        predictions, output = result.predictions, self._settings.kafka.output
        answered = predictions.answered()
        asked = [it.record for it in map(predictions.events.__getitem__, answered)]
        values, keys = predictions.encoded(answered), [it.key for it in asked]
        headers = [it.headers and traces(it.headers) for it in asked]
        self._outgoing += map(Outgoing, repeat(output), values, keys, headers)
        self.results.append((result, answered))

    def _record(self, number: int, result: Result | None) -> None:
        self._outgoing += self._state.record(number, result)
        self._unrecorded.discard(number)

    def _reject(self, rejections: list[Rejection], batch: Batch) -> None:
        """In input order."""
        bad = {id(it.record): it for it in rejections}
        if bad:
            self.kinds.subtract(it.kind for it in batch.events if id(it.record) in bad)
            ordered = [bad[id(record)] for record in batch.records if id(record) in bad]
            self.rejections += ordered
            self._outgoing += map(self._dead_letter, ordered)

    def _dead_letter(self, rejection: Rejection, has_value: bool = True) -> Outgoing:
        topic = self._settings.kafka.dead_letters
        return dead_letter(rejection, topic, self._max_dead_letter_bytes if has_value else 0)


def _key_too_large(record: Record) -> bool:
    return record.key is not None and len(record.key) > MAX_CARRIED_BYTES
