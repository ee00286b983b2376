"""The most confident mistakes, with their explanations.

Only a late label shows that a prediction was wrong, so recent batches are held, up to a budget,
and explained then. An event from before those is scored again when its label comes, and marked so.
"""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from stream_nb.engine.predictions import Predictions
from stream_nb.engine.results import Result
from stream_nb.events.event import Id
from stream_nb.metrics.outcomes import Outcomes
from stream_nb.model.input.features import spelled, unpack
from stream_nb.model.inspect.explanation import explain
from stream_nb.model.model import Model

MOST = 10
_HELD_BYTES = 64 * 2**20
_FIELDS_SHOWN, _CHARACTERS_SHOWN = 16, 400


class Mistake(NamedTuple):
    confidence: float
    truth: str
    predicted: str
    id: str | None
    number: int  # of its outcome
    place: str
    features: list[tuple[str, str]]
    more_features: int
    explanation: dict[str, Any] | None
    rescored: bool  # the explanation is the model's after the label came, not the served one


class _Held(NamedTuple):
    predictions: Predictions
    places: dict[Id, int]  # by id, of the unlabelled events
    size: int


class Mistakes:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._held: deque[_Held] = deque()
        self._held_bytes = 0
        self.worst: list[Mistake] = []  # the most confident first; of equals, the earliest

    def add(self, result: Result) -> None:
        self._hold(result.predictions)
        rows = result.outcomes.rows
        bar = self.worst[-1].confidence if len(self.worst) == MOST else -1
        wrong = result.outcomes.wrong & (rows["predicted"] >= 0) & (rows["confidence"] > bar)
        # A class's first label cannot have been predicted, so nothing is to be learned from it.
        found = np.flatnonzero(wrong & ~np.isnan(rows["truth_probability"]))
        found = found[np.argsort(-rows["confidence"][found], kind="stable")[:MOST]]
        self.worst += (self._mistake(result, outcome) for outcome in found.tolist())
        self._revise(result.answer.revisions.after)
        self.worst = sorted(self.worst, key=lambda mistake: -mistake.confidence)[:MOST]
        while self._held_bytes > _HELD_BYTES and len(self._held) > 1:
            self._held_bytes -= self._held.popleft().size

    def _revise(self, revised: Outcomes) -> None:
        """A prediction that a correction bears out, or whose label is withdrawn, was no mistake."""
        truths = dict(revised.rows[["number", "truth"]].tolist())
        names = [*revised.classes, None]
        standing = (
            (mistake, names[truths[mistake.number]] if mistake.number in truths else mistake.truth)
            for mistake in self.worst
        )
        self.worst = [
            mistake._replace(truth=truth)
            for mistake, truth in standing
            if truth not in (None, mistake.predicted)
        ]

    def _hold(self, predictions: Predictions) -> None:
        events = predictions.events
        places: dict[Id, int] = {}
        for index in predictions.unlabelled().tolist():
            if (event_id := events[index].id) is not None:
                places.setdefault(event_id, index)
        if places:
            # About a token for every three bytes, each with a score for every class.
            size = sum(len(event.features or b"") + 100 for event in events) + 2000
            size *= 16 + 3 * len(predictions.classes)
            self._held.append(_Held(predictions, places, size))
            self._held_bytes += size

    def _mistake(self, result: Result, outcome: int) -> Mistake:
        event, row = result.answer.judged[outcome], result.outcomes.rows[outcome]
        served = self._served(result, outcome)
        if served:
            predictions, index = served
            event, explanation = predictions.events[index], predictions.explanation(index)
            packed = event.features
        else:
            packed = result.plan.features[result.answer.evaluation.tasks[outcome]]
            explanation = self._rescored(packed, int(row["predicted"])) if packed else None
        features = [
            (name, spelled(value))
            for name, value in (unpack(packed) if packed else {}).items()
            if value is not None
        ]
        return Mistake(
            confidence=float(row["confidence"]),
            truth=result.outcomes.classes[row["truth"]],
            predicted=result.outcomes.classes[row["predicted"]],
            id=event.id if type(event.id) is str else None,
            number=int(row["number"]),
            place=event.record.place,
            features=[(name, _cut(value)) for name, value in features[:_FIELDS_SHOWN]],
            more_features=max(len(features) - _FIELDS_SHOWN, 0),
            explanation=explanation,
            rescored=not served,
        )

    def _served(self, result: Result, outcome: int) -> tuple[Predictions, int] | None:
        """The prediction that was judged. An id may have had several, so the numbers must agree."""
        event, row = result.answer.judged[outcome], result.outcomes.rows[outcome]
        own = result.predictions
        candidates = [(own, index) for index, other in enumerate(own.events) if other is event]
        candidates += (
            (held.predictions, held.places[event.id])
            for held in reversed(self._held)
            if event.id in held.places
        )
        for predictions, index in candidates:
            label = predictions.labels[index]
            if (label, predictions.probabilities[index, label]) == (
                row["predicted"],
                row["confidence"],
            ):
                return predictions, index
        return None

    def _rescored(self, features: bytes, label: int) -> dict[str, Any] | None:
        model = self._model
        if not model.classes.are_live[label]:
            return None
        scores = model.score([features], [0], explain=True)
        if not scores.probabilities[0, label] > 0:
            return None
        return explain(model, scores, 0, label, model.settings.predictions.explain_top)


def _cut(text: str) -> str:
    return text if len(text) <= _CHARACTERS_SHOWN else text[:_CHARACTERS_SHOWN] + "…"
