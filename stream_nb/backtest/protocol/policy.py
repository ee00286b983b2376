"""Gives the model only the labels that production would: those asked for, or those of mistakes.

Whether a label is given depends on its event's prediction. So a batch is cut before any label
whose event is in the same batch, unless that prediction can be foreseen. The labels that are
withheld are still judged, for the truth.
"""

from collections.abc import Iterator

import msgspec

from stream_nb.backtest.protocol.foresight import Answer, Foresight, answers
from stream_nb.backtest.protocol.recent import Recent
from stream_nb.engine.engine import Engine
from stream_nb.engine.results import Result
from stream_nb.errors import InputError
from stream_nb.events.event import Event, Id
from stream_nb.events.senders import sourced


class _Served(msgspec.Struct, gc=False):
    answer: Answer
    given: bool = False  # once a label has been given, its corrections follow


class Policy:
    def __init__(self, name: str, engine: Engine) -> None:
        settings = engine.settings
        if name == "review" and not settings.audit.is_set:
            raise InputError(
                "--label-policy review gives the labels that [audit] asks for, and it asks for "
                "none; set audit.share, or name the reviewed actions in audit.always"
            )
        self._reviews = name == "review"
        self._merges = settings.model.merged_classes()
        self._latest = Recent[_Served]()
        self._awaited: dict[int, _Served] = {}  # by the identity of an event that lost its label
        self._foresight = Foresight(engine)
        self._foreseen: dict[int, bool] = {}  # likewise: whether its label is given

    def parts(self, events: list[Event]) -> Iterator[list[Event]]:
        """Each part must have been processed, and shown to `follow`, before the next is taken."""
        foresight, start, unpredicted = self._foresight, 0, set[Id | None]()
        foresight.forget()
        self._foreseen.clear()
        quiet = foresight.holds  # nothing in this part can teach the model
        for place, event in enumerate(events):
            if event.taken_from is None:
                is_new = event.id not in unpredicted and not self._was_served(event)
                quiet &= is_new and event.features is not None and event.label is None
                if event.features is not None:
                    unpredicted.add(event.id)
                continue
            if quiet and place > start and event.taken_from is events[place - 1]:
                event.learn = self._asks_for(event, foresight.answer(events, place - 1))
                self._foreseen[id(event.taken_from)] = event.learn
                end = place + 1 if event.learn else None
            else:
                end = place if event.id in unpredicted else None
            if end is not None:
                yield events[start:end]
                self._foreseen.clear()
                foresight.forget()
                start, unpredicted, quiet = end, set(), foresight.holds
            if start <= place and id(event.taken_from) not in self._foreseen:
                event.learn = self._gives(event)
                quiet &= not event.learn
        if events[start:]:
            yield events[start:]

    def follow(self, result: Result) -> None:
        each = zip(result.predictions.events, answers(result), result.kept.tolist(), strict=True)
        for event, answer, is_kept in each:
            if is_kept and event.id is not None:
                served = _Served(answer, event.label is not None)
                self._latest[event.id] = self._latest[event.whole_id or event.id] = served
                if id(event) in self._foreseen:
                    served.given = self._foreseen[id(event)]
                elif event.label_follows:
                    self._awaited[id(event)] = served

    def _was_served(self, event: Event) -> bool:
        return event.id is not None and self._latest.get(event.id) is not None

    def _gives(self, label: Event) -> bool:
        assert label.id is not None
        served = (
            self._awaited.pop(id(label.taken_from), None)
            or (label.sender and self._latest.get(sourced(label.id, label.sender)))
            or self._latest.get(label.id)
        )
        if served is None:
            return True  # it came before its event, so no prediction can have prompted it
        served.given |= self._asks_for(label, served.answer)
        return served.given

    def _asks_for(self, label: Event, answer: Answer) -> bool:
        if self._reviews:
            return answer.requested
        return (
            label.label is not None and self._merges.get(label.label, label.label) != answer.label
        )
