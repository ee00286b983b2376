"""The model as a River classifier. It runs the same steps as the worker and the backtest."""

from __future__ import annotations

import copy
import os
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
from river import base

from stream_nb import modelfile
from stream_nb.compiled import Array
from stream_nb.errors import InputError, quoted
from stream_nb.estimator import cautions, natives
from stream_nb.estimator.parameters import as_parameters, as_settings
from stream_nb.estimator.step_queue import BATCH_BYTES, StepQueue
from stream_nb.estimator.tables import Table, in_row
from stream_nb.estimator.times import StreamTime, epoch
from stream_nb.model.decision import Decider, Decisions
from stream_nb.model.input.features import spelled
from stream_nb.model.inspect import explanation
from stream_nb.model.inspect.unlearning import objection
from stream_nb.model.model import Model, Scores
from stream_nb.model.store import saved
from stream_nb.settings.model import overlaid
from stream_nb.storage.migrations import pickles
from stream_nb.tenancy import tenant_of

Example = Mapping[Any, Any] | str
Time = float | datetime | None
_Update = tuple[bytes, Any, float | None, float]  # features, label, time and weight


class NaiveBayes(base.MiniBatchClassifier):
    """Naive Bayes over text, categories, booleans and numbers, learned one example at a time.

    An example is a dictionary of features, or a string, which stands for `{"text": string}`.
    The parameters are the settings of the same names in `[features]`, `[model]` and `[decision]`.
    Threads may share a model: their calls take turns.

    Parameters
    ----------
    features
        Each declared feature's type, or a table of its options. Others are typed by their values.
    classes
        The only classes, each with a description or a list of examples, or just their names. The
        model then answers before its first label.
    tenant
        The key under which each example names its tenant. Each tenant then has classes and counts
        of its own, and shares with the others what they agree on.
    interactions
        Whether to learn which of a table's columns matter together. It needs `calibrate`.
    smoothing
        "proportional", "laplace" or "mle". By default proportional, or Laplace if `alpha` is not 1.
    alpha
        Laplace's prior count.
    calibrate
        Whether to learn how far to trust each field. False gives the plain posterior.
    class_prior
        "learned", "uniform", or each class's share.
    half_life
        A duration such as "7d", or a number of labels. By default nothing is forgotten.
    merge_classes
        The new name of each old class, or None to drop it.
    rule
        How `decide_one` chooses: "map", "ml", "risk" or "threshold".
    loss
        The costs for the rule "risk", by action and true class. A missing one is 0.
    thresholds
        Each class's least probability for the rule "threshold", with "*" for the rest.
    otherwise
        The decision below a threshold, or when the model cannot answer.
    min_labels
        How many labels two classes need before `decide_one` answers.
    caps
        `max_vocabulary`, `max_category_values`, `max_pairs`, `max_fields`, `max_classes`,
        `max_tokens`, `max_tenants` and `max_tenant_values`.

    Examples
    --------
    >>> features = {"text": {"tokenizer": "words"}, "country": "category"}
    >>> model = NaiveBayes(features, smoothing="laplace", calibrate=False)
    >>> model.learn_one({"text": "win cash", "country": "XX"}, "spam")
    >>> model.learn_one({"text": "lunch today", "country": "DE"}, "ham")
    >>> model.predict_one("cash")
    'spam'
    >>> round(model.predict_proba_one({"text": "cash", "country": "XX"})["spam"], 3)
    0.8
    """

    __slots__ = ("_lock",)  # out of `vars`, which River's `clone` and pickles copy

    def __init__(
        self,
        features: Mapping[Any, str | Mapping[str, Any]] | None = None,
        *,
        classes: Mapping[Any, str | Sequence[str]] | Sequence[Any] | None = None,
        tenant: str | None = None,
        interactions: bool = True,
        smoothing: str | None = None,
        alpha: float = 1.0,
        calibrate: bool = True,
        class_prior: str | Mapping[Any, float] = "learned",
        half_life: float | str | None = None,
        merge_classes: Mapping[Any, Any] | None = None,
        rule: str = "map",
        loss: Mapping[Any, Mapping[Any, float]] | None = None,
        thresholds: Mapping[Any, float] | None = None,
        otherwise: str | None = None,
        min_labels: int = 0,
        **caps: int,
    ) -> None:
        self._lock = threading.RLock()  # a prediction needs it too: it runs the waiting updates
        self.features = features
        self.classes = classes
        self.tenant = tenant
        self.interactions = interactions
        self.smoothing = smoothing
        self.alpha = alpha
        self.calibrate = calibrate
        self.class_prior = class_prior
        self.half_life = half_life
        self.merge_classes = merge_classes
        self.rule = rule
        self.loss = loss
        self.thresholds = thresholds
        self.otherwise = otherwise
        self.min_labels = min_labels
        self.caps = caps
        self._stream_time = StreamTime()
        self._watch = cautions.WordCountWatch()
        self._text_column: str | None = None  # the name of the series that was learned as the text
        self._warned = False
        self._labels: dict[str, Any] = {}  # by class name: the label as it was first given
        self._names: dict[Any, str] = {}  # the reverse
        self._adopt(Model(as_settings(self._parameters())))
        self._model.embedder.load()
        for label in map(natives.label, classes or ()):
            if not isinstance(label, str):  # a saved model's are text, and it keeps their types
                self._bind(spelled(label), label)
        if thresholds and self._model.settings.decision.rule != "threshold":
            warnings.warn('thresholds has no effect without rule="threshold"', stacklevel=2)

    def learn_one(
        self, x: Example, y: Any, t: Time = None, *, w: float = 1.0, fair: bool = True
    ) -> None:
        """Scores the example, which teaches the calibration, and then counts it `w` times.

        `t` is its time, as epoch seconds or a datetime. Only a half-life in time needs it. A label
        that is no `fair` sample, such as a reported mistake, teaches the counts alone.
        """
        with self._lock:
            lengths = self._model.converter.lengths.copy()
            update = self._update(x, y, t, w, lengths)
            self._watch.see(x)
            self._learn([update], fair, lengths)

    def learn_many(
        self,
        X: Any,
        y: Iterable[Any],
        t: Iterable[Time] | None = None,
        *,
        w: float | Iterable[float] = 1.0,
        fair: bool = True,
    ) -> None:
        """Learns each row as `learn_one` does. If one row is bad, none is learned."""
        with self._lock:
            table = Table(X, self._knows)
            rows, labels = table.examples, list(y)
            times: list[Time] = [None] * len(rows) if t is None else list(t)
            weights = list(w) if isinstance(w, Iterable) else [w] * len(rows)
            for name, given in (("y", labels), ("t", times), ("w", weights)):
                if len(given) != len(rows):
                    raise InputError(f"X has {len(rows):,} rows, but {name} has {len(given):,}")
            updates, lengths = [], self._model.converter.lengths.copy()
            for number, row in enumerate(zip(rows, labels, times, weights, strict=True)):
                with in_row(number):
                    updates.append(self._update(*row, lengths))
            self._learn(updates, fair, lengths)
            self._text_column = table.text_column or self._text_column

    def unlearn_one(self, x: Example, y: Any, t: Time = None, *, w: float = 1.0) -> None:
        """Takes back a `learn_one`. Refuses, and changes nothing, if the counts cannot hold it.

        With a half-life, `t` says when it was learned: its time or, for a half-life in labels,
        its number, which is 1 for the first label. Calibration is not unlearned.

        >>> model = NaiveBayes()
        >>> model.learn_one("win cash", "spam")
        >>> model.unlearn_one("win big", "spam")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        stream_nb.errors.InputError: this example was not learned as "spam": ...
        >>> model.unlearn_one("win cash", "spam")
        >>> model.predict_proba_one("win cash")
        {}
        """
        with self._lock:
            features, weight, model = self._packed(x), natives.weight(w), self._current()
            name = model.classes.merged(self._name(natives.label(y)))
            if name is None or not weight:
                return
            if t is None and model.clock.half_life:
                when = (
                    "number among the labels, counted from 1" if model.clock.in_labels else "time"
                )
                raise InputError(f"with a half-life, unlearning needs t: the example's {when}")
            is_withheld = model.has_tenants and self._queue.was_withheld(model, features, name)
            given, (features,) = features, self._embedded([features])
            stamp, column = epoch(t) or 0.0, model.classes.columns.get(name)
            fault = (
                "no such class"
                if column is None
                else objection(model, features, column, stamp, weight, is_withheld)
            )
            if fault or column is None:
                raise InputError(f"this example was not learned as {quoted(name)}: {fault}")
            steps = model.steps()
            steps.unlearn(features, column, stamp)
            steps.withheld += [0] * is_withheld
            model.apply(steps, weights=[weight])
            self._queue.note_unlearned(given, name)

    def predict_proba_one(self, x: Example, t: Time = None) -> dict[Any, float]:  # type: ignore[override]
        """Returns each label's probability.

        It is empty before any label is learned, and when every class has probability 0.
        """
        with self._lock:
            scores = self._score(x, t)
            probabilities, classes = scores.probabilities[-1].tolist(), self._model.classes
            if not any(probabilities):
                return {}
            names, live, label = classes.names, classes.live, self._labels.get
            if self.tenant:
                live = [column for column in live if scores.log_priors[-1, column] > -np.inf]
            return {label(names[column], names[column]): probabilities[column] for column in live}

    def predict_one(self, x: Example, t: Time = None) -> Any:  # type: ignore[override]
        """Returns the most probable label, or None. Ties go to the first name in sort order."""
        probabilities = self.predict_proba_one(x, t)
        return max(probabilities, key=probabilities.__getitem__, default=None)

    def predict_proba_many(self, X: Any) -> Any:
        """Returns a data frame with a column for each label, and 0s where there is no prediction.

        For a list or an array, it is a list of what `predict_proba_one` gives.
        """
        with self._lock:
            table = Table(X, self._knows)
            if self.tenant and isinstance(X, list):  # no row may name another tenant's classes
                return [self.predict_proba_one(x) for x in table.examples]
            return table.probabilities(*self._probabilities(table.examples))

    def predict_many(self, X: Any) -> Any:
        with self._lock:
            table = Table(X, self._knows)
            probabilities, labels = self._probabilities(table.examples)
            return table.labels(
                [labels[row.argmax()] if row.any() else None for row in probabilities]
            )

    def decide_one(self, x: Example, t: Time = None) -> Any:
        """Returns the decision rule's choice: a label, an action of `loss`, or `otherwise`.

        >>> loss = {"deliver": {"spam": 1}, "review": {"spam": 0.3, "ham": 0.3}}
        >>> model = NaiveBayes(rule="risk", loss=loss)
        >>> model.learn_one("win cash", "spam")
        >>> model.learn_one("lunch today", "ham")
        >>> model.decide_one("hello"), model.risks_one("hello")
        ('review', {'deliver': 0.5, 'review': 0.3})
        """
        with self._lock:
            decider, decisions = self._decide(self._score(x, t))
            choice = decisions.choices[0]
            return self._label(decider.actions[choice]) if choice >= 0 else None

    def risks_one(self, x: Example, t: Time = None) -> dict[Any, float]:
        """Returns each action's expected loss. It is empty without `loss` or a prediction."""
        with self._lock:
            decider, decisions = self._decide(self._score(x, t))
            risks = zip(decider.risky_actions, decisions.risks[0].tolist(), strict=True)
            return {self._label(action): risk for action, risk in risks if decisions.labels[0] >= 0}

    def explain_one(self, x: Example, top: int = 5, t: Time = None) -> dict[str, Any] | None:
        """Breaks down `score`, the log-odds of `label` versus the next most probable class.

        `prior`, the weights `for` and `against`, and `remainder` add up to it. None when fewer
        than two classes are possible.

        >>> features = {"text": {"tokenizer": "words"}}
        >>> model = NaiveBayes(features, smoothing="laplace", calibrate=False)
        >>> model.learn_one("win cash", "spam")
        >>> model.learn_one("lunch today", "ham")
        >>> why = model.explain_one("some cash")
        >>> why["label"], why["versus"], round(why["score"], 3), why["for"][0]["token"]
        ('spam', 'ham', 0.693, 'cash')
        """
        with self._lock:
            if top < 0:
                raise InputError("top cannot be below 0")
            scores = self._score(x, t, explain=True)
            decider, decisions = self._decide(scores)
            column = decisions.labels[0]
            why = None if column < 0 else explanation.explain(self._model, scores, 0, column, top)
            if why is None:
                return None
            label, versus = self._label(decider.classes[column]), self._label(why["versus"])
            return {"label": label} | why | {"versus": versus}

    def merge(self, other: NaiveBayes) -> None:
        """Adds another model's counts to this one, which keeps its settings and calibration."""
        if not isinstance(other, NaiveBayes):
            raise InputError(f"cannot merge a {type(other).__name__}; expected a NaiveBayes")
        self._merge(copy.copy(other))  # with both locks held, two merges could wait on each other

    def _merge(self, other: NaiveBayes) -> None:
        with self._lock:
            for label, name in other._names.items():
                if self._names.get(label, name) != name:
                    raise InputError(f"the label {quoted(name)} has another type in this model")
            with modelfile.naming(Path("merge")):
                saved.merge(self._current(), saved.export(other._current()))
            for name, label in other._labels.items():
                self._bind(name, label)

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Changes parameters and keeps the counts, so not those parameters that shape them."""
        with self._lock:
            changed = type(self)(**overlaid(self._get_params(), new_attrs))
            with modelfile.naming(Path("mutate")):
                self._resume(saved.export(self._current()), changed._model)
            vars(self).update(
                {name: value for name, value in vars(changed).items() if name[0] != "_"}
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that the command line reads, and that `replay --save-model` writes."""
        with self._lock:
            modelfile.save(self._current(), Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], **changes: Any) -> Self:
        """Reads a saved model. `changes` replace its parameters, bar those that shape counts."""
        stored = modelfile.read(Path(path))
        with modelfile.naming(Path(path)):
            loaded = cls(**overlaid(as_parameters(stored.own_settings()), changes))
            loaded._resume(stored, loaded._model)
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = vars(self) | {"_model": saved.dumps(self._current())}
            del state["_queue"]  # empty by now, and made anew on loading
            # A copy, since pickle reads it after the lock is released.
            return copy.deepcopy(state | {"_withheld": self._queue.withheld})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._lock = threading.RLock()
        vars(self).update(pickles.upgraded(state))
        self._adopt(saved.restore(saved.parse(state["_model"])))
        self._queue.withheld.update(vars(self).pop("_withheld", {}))

    @property
    def _multiclass(self) -> bool:
        return True

    def _parameters(self) -> dict[str, Any]:
        given = {
            name: value for name, value in vars(self).items() if name[0] != "_" and name != "caps"
        }
        return given | self.caps

    def _adopt(self, model: Model) -> None:
        self._model = model
        self._queue = StepQueue()
        for name, label in model.typed_labels.items():
            self._bind(name, label)

    def _resume(self, stored: saved.SavedModel, blank: Model) -> None:
        """Goes on from the stored counts, with a blank model's settings and its classes' types."""
        model = saved.restore(stored, blank.settings)
        model.embedder.load()
        model.typed_labels = blank.typed_labels | model.typed_labels
        withheld = self._queue.withheld
        self._adopt(model)
        self._queue.withheld = withheld

    def _knows(self, name: str) -> bool:
        return any(field.declared_as == name for field in self._current().fields.names)

    def _packed(self, x: Example, lengths: dict[str, int] | None = None) -> bytes:
        """It works on a copy of the vectors' lengths, as only what is learned may set one."""
        converter = self._model.converter
        lengths = converter.lengths.copy() if lengths is None else lengths
        return natives.packed(x, converter, self._text_column, lengths, self.tenant)

    def _embedded(self, examples: list[bytes]) -> list[bytes]:
        embedder = self._model.embedder
        return embedder.embedded(examples) if embedder.declared else examples

    def _name(self, label: Any) -> str:
        """Returns a label's class name. Labels that are equal, as True and 1 are, share one."""
        return self._names.get(label) or spelled(label)

    def _bind(self, name: str, label: Any) -> None:
        self._names.setdefault(label, name)
        if self._labels.setdefault(name, label) is label and natives.storable(label):
            self._model.typed_labels[name] = label

    def _label(self, name: str) -> Any:
        return self._labels.get(name, name)

    def _update(self, x: Example, y: Any, t: Time, w: float, lengths: dict[str, int]) -> _Update:
        update = self._packed(x, lengths), natives.label(y), (time := epoch(t)), natives.weight(w)
        clock = self._model.clock
        if time is None and clock.half_life and not clock.in_labels:
            raise InputError("half_life is a duration, so learning needs the example's time as t")
        return update

    def _learn(self, updates: list[_Update], fair: bool, lengths: dict[str, int]) -> None:
        classes = self._model.classes
        taught = {classes.merged(self._name(label)) for _, label, _, weight in updates if weight}
        classes.check(*filter(None, taught))
        if self.tenant:
            self._admit_tenants(updates, len(taught))
        self._model.embedder.load()  # once the updates are queued, a fault would lose them
        self._model.converter.lengths = lengths
        for features, label, time, weight in updates:
            name = self._name(label)
            if not (weight and (today := classes.merged(name))):
                continue
            if today == name and label not in self._names:
                self._bind(name, label)
            column, believed = classes.add(today), self._stream_time.believe(time)
            self._queue.learn(self._model, features, column, believed, weight, fair)

    def _admit_tenants(self, updates: list[_Update], taught: int) -> None:
        classes, claimed = self._model.classes, defaultdict[str | None, set[str]](set)
        is_crowded = len(classes) + taught > self._model.settings.model.max_classes
        for features, label, _, weight in updates:
            self._model.admit_tenant(tenant := tenant_of(features))
            if is_crowded and weight and (today := classes.merged(self._name(label))):
                self._current().check_own_classes(tenant, claimed[tenant], today)

    def _current(self) -> Model:
        self._queue.flush(self._model)
        return self._model

    def _score(self, x: Example, t: Time, explain: bool = False) -> Scores:
        features, time = self._packed(x), epoch(t)
        time = self._stream_time.last if time is None else time
        scores = self._queue.score(self._model, features, time, explain)
        if scores.work.steps["first_value"].item(-1) == len(scores.work.values):
            self._warn_of_unknown([features])
        return scores

    def _warn_of_unknown(self, examples: list[bytes]) -> None:
        if not self._warned and (caution := cautions.unknown_fields(self._model, examples)):
            self._warned = True
            warnings.warn(caution, stacklevel=4)

    def _decide(self, scores: Scores) -> tuple[Decider, Decisions]:
        decider = Decider(self._model.settings.decision, self._model.classes)
        step = scores.work.steps[-1:]
        ready = decider.ready(step)
        return decider, decider.decide(scores.probabilities[-1:], step["likeliest"], ready)

    def _probabilities(self, rows: list[Any]) -> tuple[Array, list[Any]]:
        with self._lock:
            model = self._current()
            columns = model.classes.live
            labels = [self._label(model.classes.names[column]) for column in columns]
            parts, batch, size, known = [np.zeros((0, len(columns)))], [], 0, False
            for number, x in enumerate(rows):
                with in_row(number):
                    batch.append(self._packed(x))
                size += len(batch[-1])
                if size > BATCH_BYTES or number == len(rows) - 1:
                    scores = model.score(
                        self._embedded(batch), [self._stream_time.last] * len(batch)
                    )
                    parts.append(scores.probabilities[:, columns])
                    known = known or len(scores.work.values) > 0
                    if not known:
                        self._warn_of_unknown(batch)
                    batch, size = [], 0
            return np.concatenate(parts), labels
