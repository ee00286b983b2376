"""What a batch asks of every model: steps in order, held as columns."""

import itertools
import struct
from collections import Counter, defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.join.spans import Spans
from stream_nb.engine.ledger.entry import DEFERRED, NO_FEATURES, Entry, Receipts, State
from stream_nb.engine.ledger.ledger import Ledger, Losses
from stream_nb.events.event import Event, Kind
from stream_nb.model.layout import LEARN, NOTHING, RELEARN, REWIND, UNLEARN
from stream_nb.model.steps import UNJUDGED
from stream_nb.records import Record, Rejection

if TYPE_CHECKING:
    from stream_nb.engine.join.newcomers import Newcomers

# A change to the counts, in terms of no model. Packed and little-endian, as the journal stores it.
UPDATE = np.dtype(
    [
        ("change", "i1"),
        ("label", "<i4"),  # a place in the batch's classes, or -1
        ("time", "<f8"),
        ("tick", "<f8"),
        ("origin", "<i4"),
        ("serial", "<i8"),
    ]
)
STEP = np.dtype(
    [
        *UPDATE.descr,
        ("scored", "?"),
        ("judged", "<i8"),  # the step that served the event, or else see `recalled`
        ("clock", "<f8"),  # the partition's
    ]
)
AS_SERVED = ""  # in place of a label: whichever class was predicted

_pack = struct.Struct("<biddiq?qd").pack
_RAW_STEP = f"V{STEP.itemsize}"


class Revision(NamedTuple):
    """An outcome whose standing label has changed. None is no label."""

    outcome: int
    before: str | None
    after: str | None
    receipts: Receipts
    taught: bool


class Plan:
    def __init__(self, partition: int, ledger: Ledger, serial: int, tick: float) -> None:
        self.partition, self.ledger = partition, ledger
        self.first_outcome = ledger.outcomes
        self.classes: dict[str, int] = defaultdict(itertools.count().__next__)  # their places
        # By step:
        self.features: list[bytes] = []
        self.events: list[Event | None] = []  # which asked for a prediction, or gave a label
        self.receipts: list[Receipts | None] = []  # where to keep what was served
        self._steps = bytearray()
        self.recalled: list[Receipts] = []  # from earlier batches; `judged` is -2 for the first
        self.revisions: list[Revision] = []
        self.matured: list[int] = []  # steps for predictions whose labels.confirm_after has passed
        self.explains = False  # whether any event asks for an explanation
        self.calibrates = True  # a backtest's holdout turns it off
        # What became of the batch:
        self.entries: list[Entry] = []  # to write to the ledger
        self.newcomers: Newcomers | None = None  # likewise
        self.labels: Counter[tuple[str, str]] = Counter()  # by source and result
        self.claims: Counter[str] = Counter()  # those that were recorded, by source
        self.delays: list[float] = []  # of the labels that were joined by id
        self.rejections: list[Rejection] = []
        self.mishaps: Counter[tuple[str, str]] = Counter()  # by cause and detail
        self.losses = Losses()
        self._serial, self._tick = serial, tick
        self._served_at: dict[int, int] = {}  # by the identity of its receipts

    @cached_property
    def steps(self) -> Array:
        """Once all have been added."""
        return np.frombuffer(self._steps, STEP)

    def leave(self, name: str, numbers: Array, receipts: Spans) -> None:
        """Keeps a receipt for each of these steps, with its entry if it has one."""
        if not len(numbers):
            return
        if self.newcomers:
            self.newcomers.keep(name, numbers, receipts)
        holders: list[Any] = self.receipts
        held = self._holds_receipts[numbers]
        for step, receipt in zip(numbers[held].tolist(), receipts.only(held).apart(), strict=True):
            holders[step][name] = receipt

    @cached_property
    def _holds_receipts(self) -> Array:
        return np.frombuffer(bytes([it is not None for it in self.receipts]), bool)

    def reserve(
        self, events: list[Event], features: list[bytes], labels: int
    ) -> tuple[int, float, int]:
        """Makes room for steps that will learn so many labels, and that `fill` writes.

        Returns the first one's number, and the tick and the serial before it.
        """
        before = len(self.features), self._tick, self._serial
        self._tick += labels
        self._serial += labels
        self.events += events
        self.features += features
        self.receipts += [None] * len(events)
        self._steps += bytes(STEP.itemsize * len(events))
        return before

    def fill(self, numbers: Array, steps: Array) -> None:
        np.frombuffer(self._steps, _RAW_STEP).put(numbers, steps.view(_RAW_STEP))

    def score(self, event: Event, time: float, entry: Entry | None = None) -> None:
        """Predicts the event. Its receipts go to the entry, if one is to be judged by them."""
        if event.receipts is not None:
            if entry is not None:
                entry.receipts = event.receipts
            return
        receipts: Receipts | None = None
        if entry is not None:
            entry.receipts = receipts = {}
            self._served_at[id(receipts)] = len(self.features)
        step = _pack(NOTHING, -1, time, 0, 0, 0, True, UNJUDGED, 0)
        self._add(event.features or NO_FEATURES, step, event, receipts)

    def serve(self, event: Event, time: float) -> None:
        """Predicts an event that goes on to another ledger, with its receipts."""
        self.score(event, time)
        event.receipts = self.receipts[-1] = {}

    def judge(self, event: Event, entry: Entry, label: str, scored: bool = False) -> None:
        """Holds an entry's first label against its prediction, and learns it.

        If `scored`, the same step makes that prediction first.
        """
        ledger = self.ledger
        judged = len(self.features) if scored else self._served(entry)
        entry.label, entry.outcome = label, ledger.outcomes
        ledger.outcomes += 1
        change, origin, tick, serial = NOTHING, self.partition, self._tick + 1, self._serial
        if event.learn:
            change, self._tick, self._serial = LEARN, tick, serial + 1
            entry.learned, entry.tick, entry.origin, entry.serial = label, tick, origin, serial
        update = change, self.classes[label], entry.time, tick, origin, serial
        step = _pack(*update, scored, judged, ledger.timeline.clock)
        features = entry.features if scored or change else None
        self._add(features or NO_FEATURES, step, event, entry.receipts)

    def defer(self, event: Event, entry: Entry, label: str) -> None:
        """Learns an event's first label, and leaves the judging to `settle`."""
        entry.label, entry.outcome = label, DEFERRED
        self.teach(entry, label if event.learn else None, again=False)

    def settle(self, entry: Entry, record: Record) -> int:
        """Judges a prediction by its standing label, or else as right. Returns the step."""
        ledger, label, judged = self.ledger, entry.label, self._served(entry)
        entry.outcome, ledger.outcomes = ledger.outcomes, ledger.outcomes + 1
        place = -1 if label is None else self.classes[label]
        step = _pack(NOTHING, place, entry.time, 0, 0, 0, False, judged, ledger.timeline.clock)
        self._add(NO_FEATURES, step, Event(record, Kind.LABEL, entry.id), entry.receipts)
        return len(self.features) - 1

    def revise(self, entry: Entry, label: str | None, *, learn: bool = True) -> None:
        """Another label stands for an event that was judged before, or none does."""
        if entry.outcome >= 0:
            before = AS_SERVED if entry.state is State.CONFIRMED else entry.label
            self.revisions.append(Revision(entry.outcome, before, label, entry.receipts, learn))
        entry.label = label
        if learn:
            self.teach(entry, label, self.unlearn(entry))

    def unlearn(self, entry: Entry) -> bool:
        """Returns whether anything had been learned."""
        label, entry.learned = entry.learned, None
        if label is not None:
            self._update(UNLEARN, entry, label)
        return label is not None

    def teach(self, entry: Entry, label: str | None, again: bool = True) -> None:
        """Learned `again`, a label takes the place in time of the one before it."""
        if label is not None:
            if not again:
                entry.tick = self._tick = self._tick + 1
            entry.learned, entry.origin = label, self.partition
            entry.serial, self._serial = self._serial, self._serial + 1
            self._update(RELEARN if again else LEARN, entry, label)

    def rewind(self, time: float) -> None:
        self._add(NO_FEATURES, _pack(REWIND, -1, time, 0, self.partition, 0, False, UNJUDGED, 0))

    def _served(self, entry: Entry) -> int:
        if (step := self._served_at.get(id(entry.receipts))) is not None:
            return step
        self.recalled.append(entry.receipts)
        return UNJUDGED - len(self.recalled)

    def _update(self, change: int, entry: Entry, label: str) -> None:
        assert entry.features is not None
        place = self.classes[label]
        update = change, place, entry.time, entry.tick, entry.origin, entry.serial
        self._add(entry.features, _pack(*update, False, UNJUDGED, 0))

    def _add(
        self,
        features: bytes,
        step: bytes,
        event: Event | None = None,
        receipts: Receipts | None = None,
    ) -> None:
        self.features.append(features)
        self.events.append(event)
        self.receipts.append(receipts)
        self._steps += step
