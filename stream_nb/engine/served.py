"""What was served for an event, kept until its label comes. Part of the stored format.

    MARK, then for each model: _ENTRY | the model's key | its action | a _CLASS for each class

The model that answered comes first. Classes are named by key, because each worker numbers them in
its own order. Settings may change before the label comes, and it is held against what was served.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.spans import Spans, interleaved, named, numbered
from stream_nb.model.classes import Classes
from stream_nb.model.steps import Served
from stream_nb.storage.encoding import require

# What a prediction's label will be worth, fixed when the prediction is served.
MARK = np.dtype(
    [
        ("weight", "<f8"),  # in the estimates: one over its chance of being asked for, or 0
        ("label", "<f8"),  # the key of the class that was served, which silence may confirm
        ("note", "<i8"),  # for the driver: a backtest keeps its baselines' guesses here
        ("requested", "?"),  # by the audit
        ("is_awaited", "?"),  # a person was asked, so it is the last to make room for others
        ("counts", "?"),  # towards the plain figures
        ("calibrates", "?"),
        ("is_selective", "?"),  # the settings said that labels depend on the predictions
    ]
)
FAIR = np.array([(1.0, -1.0, 0, False, False, True, True, False)], MARK)

_ENTRY = np.dtype(
    [
        ("classes", "<u4"),
        ("key_size", "<u2"),
        ("action_size", "<u2"),
        ("likeliest", "<f8"),  # a class's key, or -1
        ("is_plain", "?"),  # the action was the most probable class, and is not spelled out
    ]
)
_CLASS = np.dtype([("key", "<f8"), ("probability", "<f8"), ("streak", "<f4")])


class Actions(NamedTuple):
    names: Sequence[str]
    places: Array  # by prediction; -1 for no action
    is_plain: Array  # by prediction: it was the most probable class, whatever `places` says


class _Entries(NamedTuple):
    """One model's part of each prediction. Its spans are empty where a prediction has none."""

    heads: Array
    keys: Spans
    actions: Spans
    classes: Spans


def encoded(marks: Array, entries: Sequence[Sequence[Spans]]) -> Spans:
    """Each of the `entries` is what `entry` gave for one model."""
    return interleaved(Spans.of_rows(marks), *(column for entry in entries for column in entry))


def entry(key: str, class_keys: Array, served: Served, actions: Actions) -> list[Spans]:
    known, heads = ~np.isnan(served.probabilities), np.empty(len(served.likeliest), _ENTRY)
    heads["classes"] = counts = np.count_nonzero(known, axis=1)
    classes = np.empty(counts.sum(), _CLASS)
    classes["key"] = np.broadcast_to(class_keys, known.shape)[known]
    classes["probability"], classes["streak"] = served.probabilities[known], served.streaks[known]
    texts = named([key, *actions.names])
    keys = texts.take(np.zeros(len(heads), int))
    taken = texts.take(np.where(actions.is_plain | (actions.places < 0), -1, actions.places + 1))
    heads["key_size"], heads["action_size"] = keys.sizes, taken.sizes
    heads["likeliest"] = np.append(class_keys, -1)[served.likeliest]
    heads["is_plain"] = actions.is_plain
    by_class = Spans.sized(classes.view(np.uint8), counts * _CLASS.itemsize)
    return [Spans.of_rows(heads), keys, taken, by_class]


class Stored:
    """Some stored predictions. An empty span is an event of which no prediction is known."""

    def __init__(self, stored: Spans) -> None:
        self._count, has_mark = len(stored.starts), stored.sizes >= MARK.itemsize
        ends = stored.starts + MARK.itemsize * has_mark
        self.marks = Spans(stored.data, stored.starts, ends).as_rows(MARK)
        self.marks[~has_mark] = FAIR
        weights = self.marks["weight"]
        require(((weights >= 0) & (weights < 1e15)).all(), "a served prediction is impossible")
        self._entries = list(_entries(stored._replace(starts=ends)))

    def champions(self) -> list[str | None]:
        """Returns the key of the model that answered each."""
        keys, places = numbered(
            self._entries[0].keys if self._entries else Spans.empty(self._count)
        )
        return [None if place < 0 else keys[place] for place in places.tolist()]

    def of_model(self, key: str, classes: Classes) -> tuple[Array, Served, Actions]:
        """Returns which predictions the model took part in, and what it served, by today's columns.

        Classes that have since been merged share a column, and their probabilities add up.
        """
        present, served = np.zeros(self._count, bool), Served.blank(self._count, len(classes))
        names: list[str] = []
        actions = Actions(names, np.full(self._count, -1), np.ones(self._count, bool))
        wanted = named([key]).hashes()[0]
        for heads, keys, taken, by_class in self._entries:
            (own,) = np.nonzero(keys.hashes() == wanted)
            if not len(own):
                continue
            present[own], served.likeliest[own] = True, columns_of(classes, heads["likeliest"][own])
            spelled, places = numbered(taken.take(own))
            actions.places[own] = np.where(places < 0, -1, places + len(names))
            actions.is_plain[own] = heads["is_plain"][own]
            names += spelled
            _fill(served, own.repeat(heads["classes"][own]), by_class.take(own), classes)
        return present, served, actions


def flags(stored: Spans, name: str) -> Array:
    """Returns one of the marks' flags."""
    places, has_mark = stored.starts + MARK.fields[name][1], stored.sizes >= MARK.itemsize  # type: ignore[index]
    found: Array = FAIR[name].repeat(len(places))
    found[has_mark] = stored.data[places[has_mark]]
    return found


def columns_of(classes: Classes, keys: Array) -> Array:
    """Returns today's column for each class key, or -1."""
    known = np.array(sorted(classes.by_key.items()) or [(-2, -1)])
    places = known[:-1, 0].searchsorted(keys)
    return np.where(known[places, 0] == keys, known[places, 1], -1).astype(np.int64)


def _fill(served: Served, rows: Array, stored: Spans, classes: Classes) -> None:
    values = stored.compact().data.view(_CLASS)
    columns, shares = columns_of(classes, values["key"]), values["probability"]
    (kept,) = np.nonzero((columns >= 0) & (shares >= 0) & (shares <= 1))
    cells = rows[kept] * len(classes) + columns[kept]
    sums = np.bincount(cells, shares[kept], served.probabilities.size)
    served.probabilities.put(cells, np.minimum(sums[cells], 1))
    served.streaks.put(cells, np.nan_to_num(values["streak"][kept], posinf=0, neginf=0))


def _entries(rest: Spans) -> Iterator[_Entries]:
    """Gives each prediction's first entry, then each one's second, and so on."""
    data, position, ends = rest
    while (has_more := ends - position >= _ENTRY.itemsize).any():
        heads = Spans(data, position, position := position + _ENTRY.itemsize * has_more).as_rows(
            _ENTRY
        )
        sizes = (
            heads["key_size"],
            heads["action_size"],
            heads["classes"] * np.int64(_CLASS.itemsize),
        )
        parts = []
        for size in sizes:
            parts.append(Spans(data, position, position := position + size))
        require((position <= ends).all(), "a served prediction is cut off")
        yield _Entries(heads, *parts)
