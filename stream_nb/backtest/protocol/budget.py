"""Gives the model a fixed number of labels, chosen as the review page would choose them."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from stream_nb.engine.engine import Engine
from stream_nb.engine.sampling import Sampling
from stream_nb.engine.selection import Selector
from stream_nb.errors import BadEvent, InputError
from stream_nb.events.event import Event, Id, Kind
from stream_nb.events.senders import Namesakes
from stream_nb.records import Record
from stream_nb.tenancy import tenant_of


def check_any_order(engine: Engine, cure: str) -> None:
    """Refuses models that could not learn a log's events in the order in which they are chosen."""
    if any(isinstance(model.settings.model.half_life, str) for model in engine.models.values()):
        raise InputError(
            f"model.half_life is a duration, which needs the events in time order; {cure}"
        )


class Budget:
    def __init__(self, labels: int, engine: Engine, seed: int) -> None:
        check_any_order(engine, "give it in labels, or leave out --label-budget")
        self._labels, self._engine = labels, engine
        self._selector = Selector(self._features, seed)
        self._events: dict[Id, Event] = {}
        self._namesakes, self._answers = Namesakes(), list[Event]()

    def gather(self, events: Iterable[Event]) -> None:
        """Takes the events to choose from, and the labels that a reviewer would give them."""
        for event in events:
            key = len(self._events) if event.id is None else event.id
            place = Record(b"", event.record.source, event.record.offset)
            if event.features is not None:
                self._namesakes.add(key, event.sender)
                kept = replace(event, record=place, time=None, dated=False)
                self._events[event.whole_id or key] = kept
            if event.kind not in (Kind.UNLABELLED, Kind.TOMBSTONE):
                answer = Event(place, Kind.LABEL, key, label=event.label, sender=event.sender)
                self._answers.append(answer)

    def chosen(self) -> Iterator[Event]:
        """Gives labelled events. Each must have been learned before the next is taken."""
        truths = {self._meant(answer): answer.label for answer in self._answers}
        keys = [key for key in self._events if truths.get(key) is not None]
        ids = [self._events[key].id for key in keys]
        drawn = Sampling(self._engine.settings).draw(ids, np.arange(len(ids)))
        for key, is_audited in zip(keys, drawn.tolist(), strict=True):
            tenant = tenant_of(self._events[key].features or b"")
            self._selector.add(key, is_audited=is_audited, tenant=tenant)
        for _ in range(self._labels):
            if (choice := self._selector.choose(self._engine.model)) is None:
                return
            self._selector.remove(choice)
            yield replace(self._events[choice], kind=Kind.LABELLED, label=truths[choice])

    def _meant(self, answer: Event) -> Id | None:
        try:
            return replace(answer, sender=self._namesakes.meant(answer.id, answer.sender)).whole_id
        except BadEvent as fault:
            raise InputError(f"{answer.record.place}: {fault}") from None

    def _features(self, keys: list[Id]) -> list[bytes]:
        """Only the events that are looked at are encoded, and each of them once."""
        events = [self._events[key] for key in keys]
        embedded = self._engine.models.embedded([event.features or b"" for event in events])
        for event, features in zip(events, embedded, strict=True):
            event.features = features
        return embedded
