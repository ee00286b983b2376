"""Decides: a batch's predictions as arrays, with the decision rule's action on each."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine import json_lines
from stream_nb.engine.join.plan import Plan
from stream_nb.engine.learning import Marks, Scored
from stream_nb.events.columns import picked
from stream_nb.events.event import Event
from stream_nb.metrics.expectations import Expectations
from stream_nb.model.decision import Decider
from stream_nb.model.inspect.explanation import explain
from stream_nb.model.model import Model
from stream_nb.tenancy import tenant_of, unscoped

REASONS = [
    "the event has no field that the model has learned; has one been renamed?",
    "fewer than two classes have decision.min_labels labels",
    "only one class has been learned, so nothing was weighed against it",
    "every class has probability 0; use smoothing",
    "no label has been learned yet",
    "the tenant has no class yet; give it labels, or declare [classes]",
]
_NO_KNOWN_FIELD, _TOO_FEW, _ONE_CLASS, _ALL_IMPOSSIBLE, _NO_LABELS, _NO_OWN_CLASS = range(6)


class Predictions:
    """One for each event that has features, labelled ones too, in input order.

    The `signature` is the model's name and the digest of its settings.
    """

    def __init__(
        self, model: Model, signature: tuple[str, str], plan: Plan, marks: Marks, scored: Scored
    ) -> None:
        self._model, self._signature, self._plan = model, signature, plan
        self._marks, self._parts = marks, scored.parts
        self.decider = decider = Decider(model.settings.decision, model.classes)
        self.classes = decider.classes  # names the columns of `probabilities`
        self.actions = decider.actions
        served = scored.served.probabilities[: marks.fresh]
        self._is_live = ~np.isnan(served)
        self.probabilities = np.where(self._is_live, served, 0)
        self.learned = scored.steps["learned"][plan.serving]
        self._ready = decider.ready(scored.steps)[plan.serving]
        self._is_blank = (scored.steps["is_blank"] & (plan.tasks["width"] > 0))[plan.serving]
        declines = self._is_blank & (model.settings.decision.otherwise is not None)
        self.labels, self.choices, self._risks = decider.decide(
            self.probabilities, scored.served.likeliest[: marks.fresh], self._ready & ~declines
        )

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def inputs(self) -> Array:
        """Each one's place in the batch."""
        inputs: Array = self._plan.tasks["input"][self._plan.serving]
        return inputs

    @cached_property
    def events(self) -> list[Event]:
        return self._plan.events.take(self.inputs)

    @property
    def fell_back(self) -> Array:
        """Says which were decided as `decision.otherwise`."""
        otherwise = self.decider.place(self._model.settings.decision.otherwise)
        fell_back: Array = (self.choices == otherwise) & (otherwise >= 0)
        return fell_back

    def expectations(self, indices: Array | slice) -> Expectations:
        """Returns how many of these should prove right, by their own probabilities."""
        labels, expected = self.labels[indices], Expectations()
        probabilities = self.probabilities[indices]
        if self.classes:
            expected.classes.add(
                self.classes, labels, probabilities[np.arange(len(labels)), labels]
            )
        if self.classes and not self.decider.is_plain:
            choices = self.choices[indices]
            chances = (probabilities * self.decider.rightness()[choices]).sum(axis=1)
            expected.actions.add(self.actions, np.where(labels >= 0, choices, -1), chances)
        return expected

    def unlabelled(self) -> Array:
        events = self._plan.events
        lacks_label = events.by_sort((sort.label is None for sort in events.sorts), bool)
        return np.flatnonzero(lacks_label[self.inputs])

    def answered(self) -> Array:
        """Returns those that a worker emits."""
        everything = self._model.settings.predictions.labelled
        return np.arange(len(self)) if everything else self.unlabelled()

    def count(self, indices: Array | slice) -> tuple[Counter[str], Counter[str]]:
        """Returns how often each class and each action was chosen."""
        classes = _count(self.classes, self.labels[indices])
        return classes, _count(self.actions, self.choices[indices])

    def explanation(self, index: int) -> dict[str, Any] | None:
        """It needs a batch that was processed with explanations."""
        if self.labels[index] < 0:
            return None
        task, top = self._plan.serving[index], self._model.settings.predictions.explain_top
        first, scores = self._parts[bisect_right(self._parts, task, key=lambda part: part[0]) - 1]
        return explain(self._model, scores, task - first, self.labels[index], top)

    def objects(self, indices: Array | None = None) -> list[dict[str, Any]]:
        objects: list[dict[str, Any]] = msgspec.json.Decoder().decode_lines(self.lines(indices))
        return objects

    def lines(self, indices: Array | None = None) -> bytes:
        """Returns these, or all, as JSON. Each is ended by a newline."""
        return self.writer(indices)()

    def writer(self, indices: Array | None = None) -> Callable[[], bytes]:
        """Returns a function that gives the `lines`, and may be called after the model changes."""
        chosen = np.arange(len(self)) if indices is None else indices
        if not len(chosen):
            return bytes
        settings, batch = self._model.settings.predictions, self._plan.events
        places, labels = self.inputs[chosen].tolist(), self.labels[chosen]
        is_live = self._is_live[chosen]
        known, reasons = np.count_nonzero(is_live, axis=1), np.full(len(chosen), -1)
        # A later reason overrules an earlier one.
        reasons[self._is_blank[chosen]] = _NO_KNOWN_FIELD
        reasons[~self._ready[chosen]] = _TOO_FEW
        reasons[known == 1] = _ONE_CLASS
        reasons[labels < 0] = _ALL_IMPOSSIBLE
        no_class = _NO_OWN_CLASS if self._model.has_tenants else _NO_LABELS
        reasons[(labels < 0) & (known == 0)] = no_class
        asks = batch.by_sort((sort.explain or settings.explain for sort in batch.sorts), bool)
        explained = np.flatnonzero(asks[self.inputs[chosen]]).tolist()
        ids, tenants = (
            [key if type(key) is str else None for key in picked(batch.ids, places)],
            None,
        )
        if self._model.has_tenants:
            ids = [key and unscoped(key)[1] for key in ids]
            tenants = list(map(tenant_of, picked(batch.features, places)))
        columns = json_lines.PredictionColumns(
            ids,
            self.classes,
            self.probabilities[chosen],
            is_live & (labels >= 0)[:, None],
            settings.top,
            labels,
            self.actions,
            self.choices[chosen],
            self.learned[chosen],
            *self._signature,
            picked(batch.records, places),
            REASONS,
            reasons,
            self._marks.drawn[chosen],
            self.decider.risky_actions,
            self._risks[chosen],
            {place: self.explanation(chosen[place]) for place in explained},
            tenants,
        )
        return partial(json_lines.encode, columns)


def _count(names: list[str], places: Array) -> Counter[str]:
    counts = np.bincount(places + 1, minlength=len(names) + 1)[1:].tolist()
    return Counter({name: count for name, count in zip(names, counts, strict=True) if count})
