"""Decides when each label reaches the engine, and whether it is learned.

A delayed label is taken out of its event and finds it again in the join, as in production.
"""

import heapq
import math
import random
from itertools import count

import msgspec
from msgspec.structs import replace

from stream_nb.backtest.protocol.delays import Delays
from stream_nb.backtest.protocol.options import Delay, Protocol
from stream_nb.backtest.protocol.recent import Recent
from stream_nb.errors import BadEvent
from stream_nb.events.event import Event, Id, Kind
from stream_nb.records import Rejection
from stream_nb.settings import Settings

_AT_ONCE = Delay("0", events=0)  # after its event's prediction, and before the next


class _Terms(msgspec.Struct, gc=False):
    """An id's labels are all learned or all withheld, and they keep their order."""

    learn: bool
    warms_up: bool
    due: float = -math.inf


class Schedule:
    def __init__(self, protocol: Protocol, settings: Settings) -> None:
        delay = protocol.delay or (_AT_ONCE if protocol.policy else None)
        self.delays = Delays(delay, settings) if delay else None
        self._share, self._warm_up = protocol.label_share, protocol.warm_up
        self._draw = random.Random(protocol.seed).random
        self._recent = Recent[_Terms]()
        self._waiting: list[tuple[float, int, Event]] = []  # a heap
        self._serials = count()

    def take(self, events: list[Event]) -> tuple[list[Event], list[Rejection]]:
        """The events and labels that are due, in order."""
        taken, rejections, delays = list[Event](), [], self.delays
        times = delays.times(events) if delays else [None] * len(events)
        for event, time in zip(events, times, strict=True):
            due = None
            if delays and event.kind is not Kind.TOMBSTONE:
                delays.advance(event, time)
                taken += self.release(delays.now)
                try:
                    due = None if event.kind is Kind.UNLABELLED else delays.due(event)
                except BadEvent as fault:
                    rejections.append(Rejection(event.record, fault.reason, str(fault)))
                    continue
            terms = self._terms(event.id)
            event.learn = terms.learn
            self._warm_up -= event.features is not None
            if due is None or terms.warms_up:
                taken.append(event)
                continue
            label, serial = replace(event, features=None, taken_from=event), next(self._serials)
            if event.kind is Kind.LABELLED:
                label.kind = Kind.LABEL
                label.id = event.id = serial if event.id is None else event.id
            else:
                event.kind = Kind.LABEL
            event.label = None
            taken.append(event)
            terms.due = max(terms.due, due)
            heapq.heappush(self._waiting, (terms.due, serial, label))
        return taken, rejections

    def release(self, now: float = math.inf, limit: float = math.inf) -> list[Event]:
        """The next of the labels that are on their way."""
        waiting, delays, labels = self._waiting, self.delays, list[Event]()
        while delays and waiting and waiting[0][0] <= now and len(labels) < limit:
            due, _, label = heapq.heappop(waiting)
            label.time = delays.time_of(due)
            labels.append(label)
        return labels

    def _terms(self, event_id: Id | None) -> _Terms:
        terms = None if event_id is None else self._recent.get(event_id)
        if terms is None:
            warms_up = self._warm_up > 0
            terms = _Terms(self._draw() < self._share or warms_up, warms_up)
        if event_id is not None:
            self._recent[event_id] = terms
        return terms
