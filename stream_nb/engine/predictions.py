"""A batch's predictions as arrays, and each one as the JSON object that is served."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import compress, repeat
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from stream_nb.compiled import Array
from stream_nb.engine.sampling import Sampling
from stream_nb.events.event import Event
from stream_nb.metrics.expectations import Expectations
from stream_nb.model.decision import Decider
from stream_nb.model.inspect.explanation import explain
from stream_nb.model.model import Model, Scores

NO_LABELS = "no label has been learned yet"
ONE_CLASS = "only one class has been learned, so nothing was weighed against it"
TOO_FEW = "fewer than two classes have decision.min_labels labels"
ALL_IMPOSSIBLE = "every class has probability 0; use smoothing"

_encode = msgspec.json.Encoder().encode


class _Line(msgspec.Struct, gc=False):
    file: str
    line: int


class _Offset(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int


class _Prediction(msgspec.Struct, gc=False):
    id: str | None
    label: str | None
    decision: str | None
    probabilities: dict[str, float]
    learned: int
    model: str
    model_digest: str
    source: _Line | _Offset
    reason: str | UnsetType = UNSET
    audit: bool | UnsetType = UNSET
    risks: dict[str, float] | UnsetType = UNSET
    explanation: dict[str, Any] | UnsetType | None = UNSET


class Predictions:
    """One for each event that has features, labelled ones too, in input order."""

    def __init__(
        self,
        model: Model,
        decider: Decider,
        scores: Scores,
        events: list[Event],
        signature: dict[str, str],
    ) -> None:
        self._signature = signature
        self._model, self._decider, self._scores = model, decider, scores
        self._steps = np.flatnonzero(scores.work.steps["scored"])
        self.events = events
        self.classes = decider.classes  # names the columns of `probabilities`
        self.actions = decider.actions
        self.probabilities = scores.verdicts.probabilities[self._steps]
        self.learned = scores.work.steps["learned"][self._steps]
        self._ready = decider.ready(scores.work.steps)[self._steps]
        self.labels, self.choices, self._risks = decider.decide(
            self.probabilities, scores.verdicts.likeliest[self._steps], self._ready
        )

    def __len__(self) -> int:
        return len(self.events)

    @cached_property
    def drawn(self) -> list[bool]:
        """For the audit sample."""
        return Sampling(self._model.settings).draw(self.events)

    def expectations(self, indices: Array) -> Expectations:
        """How many of these should prove right, by their own probabilities."""
        labels, expected = self.labels[indices], Expectations()
        if self.classes:
            expected.classes.add(self.classes, labels, self.probabilities[indices, labels])
        if self.classes and not self._decider.is_plain:
            choices = self.choices[indices]
            chances = (self.probabilities[indices] * self._decider.rightness()[choices]).sum(axis=1)
            expected.actions.add(self.actions, np.where(labels >= 0, choices, -1), chances)
        return expected

    def unlabelled(self) -> list[int]:
        return [index for index, event in enumerate(self.events) if event.label is None]

    def answered(self) -> list[int]:
        """Those that a worker emits."""
        everything = self._model.settings.predictions.labelled
        return list(range(len(self))) if everything else self.unlabelled()

    def count(self, indices: Array | slice) -> tuple[Counter[str], Counter[str]]:
        """How often each class and each action was chosen."""
        return _count(self.classes, self.labels[indices]), _count(
            self.actions, self.choices[indices]
        )

    def explanation(self, index: int) -> dict[str, Any] | None:
        """Needs a batch that was processed with explanations."""
        if self.labels[index] < 0:
            return None
        top = self._model.settings.predictions.explain_top
        return explain(self._model, self._scores, self._steps[index], self.labels[index], top)

    def encoded(self, indices: Iterable[int]) -> list[bytes]:
        return list(map(_encode, self._served(list(indices))))

    def objects(self, indices: Iterable[int]) -> list[dict[str, Any]]:
        objects: list[dict[str, Any]] = msgspec.to_builtins(self._served(list(indices)))
        return objects

    def _served(self, indices: list[int]) -> list[_Prediction]:
        """What all have is filled in by column, and then what only some have."""
        chosen, events = np.array(indices, np.int64), list(map(self.events.__getitem__, indices))
        labels, live = self.labels[chosen], self._scores.log_priors[self._steps[chosen]] > -np.inf
        served = list(
            map(
                _Prediction,
                [it.id if type(it.id) is str else None for it in events],
                map([*self.classes, None].__getitem__, labels.tolist()),
                map([*self.actions, None].__getitem__, self.choices[chosen].tolist()),
                self._by_class(self.probabilities[chosen], live & (labels >= 0)[:, None]),
                self.learned[chosen].tolist(),
                repeat(self._signature["model"]),
                repeat(self._signature["model_digest"]),
                [
                    _Line(record.source, record.offset)
                    if (record := it.record).partition is None
                    else _Offset(record.source, record.partition, record.offset)
                    for it in events
                ],
            )
        )
        known = live.sum(axis=1)
        for reason, applies in (  # a later one overrules
            (TOO_FEW, ~self._ready[chosen]),
            (ONE_CLASS, known == 1),
            (ALL_IMPOSSIBLE, labels < 0),
            (NO_LABELS, (labels < 0) & (known == 0)),
        ):
            for place in np.flatnonzero(applies).tolist():
                served[place].reason = reason
        for prediction in compress(served, map(self.drawn.__getitem__, indices)):
            prediction.audit = True
        if actions := self._decider.risky_actions:
            for place in np.flatnonzero(labels >= 0).tolist():
                risks = self._risks[indices[place]].tolist()
                served[place].risks = dict(zip(actions, risks, strict=True))
        always = self._model.settings.predictions.explain
        for place in compress(range(len(events)), [always or it.explain for it in events]):
            served[place].explanation = self.explanation(indices[place])
        return served

    def _by_class(self, probabilities: Array, shown: Array) -> list[dict[str, float]]:
        """In the order of their names or, where only the likeliest are wanted, of their size."""
        order = np.argsort(np.array(self.classes, object))
        top = self._model.settings.predictions.top
        names, shown = [self.classes[column] for column in order], shown[:, order]
        rows = list(map(dict, map(zip, repeat(names), probabilities[:, order].tolist())))
        for place in np.flatnonzero(~shown.all(axis=1)).tolist():
            rows[place] = dict(compress(rows[place].items(), shown[place].tolist()))
        return rows if top is None else [_likeliest(row, top) for row in rows]


def _likeliest(by_class: dict[str, float], top: int) -> dict[str, float]:
    if len(by_class) <= top:
        return by_class
    return dict(sorted(by_class.items(), key=itemgetter(1), reverse=True)[:top])


def _count(names: list[str], places: np.ndarray[Any, Any]) -> Counter[str]:
    counts = np.bincount(places + 1, minlength=len(names) + 1)[1:].tolist()
    return Counter({name: count for name, count in zip(names, counts, strict=True) if count})
