"""Tells what the next events' predictions will be, for as long as the model learns nothing.

A label that comes at once is given or withheld by its own event's prediction. Without looking
ahead, a backtest would have to go event by event, and a batch has a fixed cost.
"""

from itertools import islice
from typing import NamedTuple

from stream_nb.engine.engine import Engine
from stream_nb.engine.results import Result
from stream_nb.events.event import Event

_FEWEST, _MOST = 4, 64  # events to score at a time


class Answer(NamedTuple):
    """What a policy needs to know of a prediction."""

    label: str | None
    requested: bool  # by the audit


def answers(result: Result) -> list[Answer]:
    predictions = result.predictions
    labels = map([*predictions.classes, None].__getitem__, predictions.labels.tolist())
    return list(map(Answer, labels, result.marks.rows["requested"].tolist()))


class Foresight:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._answers: dict[int, Answer] = {}  # by the identity of an event
        self._reach = _FEWEST

    @property
    def holds(self) -> bool:
        """Whether an unlabelled event leaves the model as it is, and its time changes no score."""
        engine, clock = self._engine, self._engine.model.clock
        timed = (clock.half_life and not clock.in_labels) or engine.settings.labels.confirm_after
        return not (timed or engine.partition(0).store.early_labels)

    def forget(self) -> None:
        """The model is about to learn."""
        self._answers, self._reach = {}, _FEWEST

    def answer(self, events: list[Event], place: int) -> Answer:
        if id(events[place]) not in self._answers:
            ahead = (event for event in events[place : place + 2 * self._reach] if event.features)
            batch = self._engine.batches(list(islice(ahead, self._reach)))[0]
            self._answers = dict(
                zip(map(id, batch), answers(self._engine.predict(batch)), strict=True)
            )
            self._reach = min(4 * self._reach, _MOST)
        return self._answers[id(events[place])]
