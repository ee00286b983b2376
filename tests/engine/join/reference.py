"""The join in plain Python, one record at a time: the oracle for the compiled one.

It believes every time, has no caps, and lists what the models must do as `effects`.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

from stream_nb.model.input.features import unpack

MAX_LABELS = 8
AS_SERVED = object()


@dataclass(eq=False)
class Label:
    name: str | None  # None withdraws
    source: str
    time: float
    date: float
    dated: bool
    inline: bool
    undone: bool = False


@dataclass(eq=False)
class Entry:
    id: str | None
    state: str
    time: float = 0.0
    date: float = -math.inf
    features: bytes | None = None
    history: list[Label] = field(default_factory=list)
    label: str | None = None
    learned: str | None = None
    prediction: int | None = None  # its number among all that were served
    outcome: int | None = None
    deferred: bool = False
    retired: bool = False
    seen: float = 0.0

    @property
    def is_kept(self):
        return self.state in ("labelled", "withdrawn") and not self.deferred


class ReferenceJoin:
    def __init__(self, window, keep=math.inf, rank=(), editable=False, confirm_after=None):
        self.window, self.keep, self.rank = window, keep, list(rank)
        self.editable, self.confirm_after = editable, confirm_after
        self.entries = []  # in the order of writing
        self.effects, self.revisions, self.results = [], [], Counter()
        self.judged = []  # by outcome: the prediction and the label
        self.clock = self.last = 0.0
        self._predictions = count()

    def take(self, event):
        if event.features is not None:
            if event.time is not None:
                self.clock, self.last = max(self.clock, event.time), event.time
            self._confirm()
        self.entries = [entry for entry in self.entries if not self._has_expired(entry)]
        entry = next((e for e in self.entries if e.id == event.id and not e.retired), None)
        if event.features is None:
            self._label(event, entry or Entry(event.id, "early", event.time or self.last), False)
        elif entry is None or entry.state == "early":
            self._start(event, entry)
        elif event.features == entry.features:
            self._predict_again(event, entry)
        elif event.label is not None and _agrees(entry.features, event.features):
            self._label(event, entry, inline=self.editable)
        elif not self.editable:
            self.entries.remove(entry)
            self._put(replace(entry, retired=True))
            self._start(event, None)
        elif event.dated and event.time < entry.date:
            self._predict_again(event, entry)
        else:
            self._edit(event, entry)

    def undo(self, source, since):
        for entry in sorted(self.entries, key=lambda entry: entry.is_kept):
            reached = [
                label
                for label in entry.history
                if label.source == source and label.time >= since and not label.undone
            ]
            for label in reached:
                label.undone = True
            if reached:
                self._follow(entry)

    def erase(self, ids):
        for entry in sorted(self.entries, key=lambda entry: entry.is_kept):
            if entry.id in ids:
                self._revise(entry, AS_SERVED if entry.state == "confirmed" else None)
                self.entries.remove(entry)

    def _start(self, event, early):
        entry = early or Entry(event.id, "early", retired=event.id is None)
        was_labelled = any(label.name for label in entry.history)
        source = entry.history[-1].source if was_labelled else event.source
        entry.state, entry.label, entry.features = "waiting", None, event.features
        entry.time, entry.date = self.last, event.time if event.dated else -math.inf
        if event.label is not None:
            # An undated label that overtook its event is still the later word.
            earlier = entry.history
            first = next((n for n, label in enumerate(earlier) if not label.dated), len(earlier))
            entry.history = earlier[:first]
            for label in (self._given(event, inline=True), *earlier[first:]):
                self._append(entry, label, -math.inf)
            self._shorten(entry)
        entry.prediction = self._predict(event)
        if (label := self._standing(entry)) is not None:
            entry.state, entry.label = "labelled", label
            self._judge(entry)
            self._learn(entry, label)
            self.results[source, "joined" if was_labelled else "inline"] += 1
        if event.id is not None or label is not None:
            self._put(entry)

    def _predict_again(self, event, entry):
        self._predict(event)
        if event.label is not None:
            self._label(event, entry, inline=True)

    def _edit(self, event, entry):
        label = entry.learned
        self._unlearn(entry)
        entry.features, entry.date = event.features, event.time if event.dated else entry.date
        prediction = self._predict(event)
        if entry.state == "waiting" and event.label is None:
            entry.prediction = prediction
        self._learn(entry, label)
        self._put(entry)
        if event.label is not None:
            self._label(event, entry, inline=True)

    def _label(self, event, entry, inline):
        new, result = self._given(event, inline), "repeated"
        if not self._is_redelivery(entry.history, new):
            self._append(entry, new, entry.date)
            self._shorten(entry)
            state, before = entry.state, entry.label
            self._follow(entry)
            if state == "waiting" and entry.state == "labelled":
                result = "joined"
            elif new.name is None:
                result = "withdrawn" if before != entry.label or state == "early" else "repeated"
            elif before == entry.label:
                result = "repeated" if new.name == before else "outranked"
            else:
                result = "early" if state == "early" and before is None else "corrected"
        self.results[event.source, result] += 1

    def _follow(self, entry):
        label = self._standing(entry)
        if entry.state == "early":
            entry.label = label
        elif entry.state == "waiting" and label is not None:
            entry.state, entry.label = "labelled", label
            entry.deferred = self.confirm_after is not None
            if not entry.deferred:
                self._judge(entry)
            self._learn(entry, label)
        elif label != entry.label:
            self._revise(entry, label)
            entry.state = "withdrawn" if label is None else "labelled"
        self._put(entry)

    def _confirm(self):
        for entry in list(self.entries) if self.confirm_after else ():
            awaits = entry.state == "waiting" or entry.deferred
            if awaits and entry.seen <= self.clock - self.confirm_after:
                self._unlearn(entry)  # so that calibration scores it without its own label
                self._judge(entry)
                self._learn(entry, entry.label)
                entry.deferred = False
                entry.state = "confirmed" if entry.label is None else entry.state
                self._put(entry)

    def _has_expired(self, entry):
        return self.clock - entry.seen > (self.keep if entry.is_kept else self.window)

    def _put(self, entry):
        entry.seen = self.clock
        self.entries = [*(other for other in self.entries if other is not entry), entry]

    # What the models do:

    def _predict(self, event):
        self.effects.append(("predict", event.features, self.last))
        return next(self._predictions)

    def _judge(self, entry):
        entry.outcome = len(self.judged)
        self.judged.append((entry.prediction, entry.label))
        self.effects.append(("judge", entry.outcome, entry.label))

    def _learn(self, entry, label):
        if label is not None:
            self.effects.append(("learn", entry.features, entry.time, label))
            entry.learned = label

    def _unlearn(self, entry):
        if entry.learned is not None:
            self.effects.append(("unlearn", entry.features, entry.time, entry.learned))
            entry.learned = None

    def _revise(self, entry, label):
        before = AS_SERVED if entry.state == "confirmed" else entry.label
        if entry.outcome is not None and before != label:
            self.revisions.append((entry.outcome, before, label))
        self._unlearn(entry)
        entry.label = None if label is AS_SERVED else label
        self._learn(entry, entry.label)

    # An id's history:

    def _given(self, event, inline):
        date = event.time if event.dated else -math.inf
        return Label(event.label, event.source, event.time or self.last, date, event.dated, inline)

    def _append(self, entry, label, event_date):
        if not label.dated:
            label.date = max([event_date, *(earlier.date for earlier in entry.history)])
        entry.history.append(label)

    def _shorten(self, entry):
        if len(entry.history) > MAX_LABELS:
            labels = _by_date(entry.history)
            latest = {label.source: label for label in labels}
            undone = [label for label in entry.history if label.undone]
            replaced = [label for label in labels if label is not latest[label.source]]
            replaced.sort(key=lambda label: label.inline)
            entry.history.remove((undone or replaced or sorted(labels, key=self._merit))[0])

    def _standing(self, entry):
        labels = _by_date(entry.history)
        if self.rank:
            latest = {label.source: label for label in labels}
            labels = [label for label in labels if label is latest[label.source] and label.name]
            labels.sort(key=self._merit)
        return labels[-1].name if labels else None

    def _merit(self, label):
        return -self.rank.index(label.source) if label.source in self.rank else -len(self.rank)

    def _is_redelivery(self, history, new):
        if new.inline and self.editable:
            inline = _by_date([label for label in history if label.inline])
            return bool(inline) and inline[-1].name == new.name
        alike = [label for label in history if label.name == new.name]
        if new.inline and not new.dated:
            return any(label.inline for label in alike)
        alike = [label for label in alike if label.source == new.source]
        if new.dated:
            return any(label.dated and label.date == new.date for label in alike)
        return any(latest in alike for latest in _by_date(history)[-1:])


def _by_date(history):
    return sorted((label for label in history if not label.undone), key=lambda label: label.date)


def _agrees(known, given):
    known = unpack(known)
    return all(known.get(name, value) == value for name, value in unpack(given).items())
