"""Chooses among each field's readings by backtests on the sample's labelled rows."""

import math
import random
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.input.features import flattened, pack
from stream_nb.model.model import Model
from stream_nb.settings.loading import validate_settings
from stream_nb.sources.infer.features import Guess
from stream_nb.sources.infer.sample import Values, present

_CELLS = 150_000  # for the trials of single fields, and again for those of the whole draft
_FEWEST_ROWS, _MOST_ROWS = 300, 5000
_MOST_FIELDS, _MOST_CLASSES = 100, 256
_CELLS_AT_ONCE = 10_000  # each has a score for every class
_SURE = 2.0  # standard errors
_CLEARLY = 0.02  # of accuracy
_LEAST_GAIN = 0.005  # of log loss
_LEAST_CHANCE = 1e-6
_ERROR, _LOSS = range(2)
_UNDECLARED = Guess(None, "the sample is learned better so")


def choose(
    readings: Mapping[str, list[Guess]], columns: Mapping[str, Values], labels: Values
) -> dict[str, Guess]:
    """Returns each field's first reading, unless another clearly predicts better.

    `columns` are the fields that can be tried. A gap that tells the label adds a field.
    """
    chosen = {name: own[0] for name, own in readings.items()}
    rows = [row for row, label in enumerate(labels) if label is not None]
    if not 2 <= len(set(present(labels))) <= _MOST_CLASSES:
        return chosen
    # In a sorted file, the latest label predicts the next, whatever the fields say.
    mixed = _without_repeats(columns, labels, rows)
    random.Random(0).shuffle(mixed)
    if sum(labels[a] != labels[b] for a, b in pairwise(rows)) < len(set(labels)):
        rows = mixed
    rivalled = [name for name in columns if len(readings[name]) > 1][:_MOST_FIELDS]
    share = _CELLS // (sum(len(readings[name]) + 1 for name in rivalled) or 1)
    for name in rivalled:
        bench = _Bench({name: columns[name]}, labels, mixed, share)
        best, blind = bench.run({name: chosen[name]}), bench.run({name: Guess("ignore", "")})
        for rival in readings[name][1:]:
            costs = bench.run({name: rival})
            # Whole values fail on a new spelling, so only more right answers speak for them.
            strict = chosen[name].type == "text" and rival.type == "category"
            cost, least = (_ERROR, _CLEARLY) if strict else (_LOSS, _LEAST_GAIN)
            if all(_is_sure(other[cost] - costs[cost], least) for other in (best, blind)):
                chosen[name], best = rival, costs
    kept = {name: values for name, values in columns.items() if chosen[name].type != "ignore"}
    for name in _telling_gaps(kept, labels, mixed):
        reason = "whether it has a value tells the label"
        chosen.setdefault(f"has {name}", Guess("joint", reason, presence_of=name))
    tried = {k: v for k, v in columns.items() if k in kept or not chosen[k].firm}
    chosen = _no_worse_than_none(chosen, _Bench(tried, labels, rows, _CELLS // 4))
    return {name: guess for name, guess in chosen.items() if guess.type or name in readings}


def _without_repeats(columns: Mapping[str, Values], labels: Values, rows: list[int]) -> list[int]:
    """Leaves out a row that repeats the one before, since any value would seem to predict it."""
    varied = [values for values in columns.values() if 10 * len(set(values)) > len(values)]
    return rows[:1] + [
        b
        for a, b in pairwise(rows)
        if labels[a] != labels[b] or sum(own[a] == own[b] is not None for own in varied) < 2
    ]


def _telling_gaps(columns: Mapping[str, Values], labels: Values, rows: list[int]) -> list[str]:
    """Returns the fields whose gaps predict the label, and one only of those that go together."""
    gaps: dict[tuple[bool, ...], str] = {}
    for name, values in columns.items():
        if None in values:
            first = values[rows[0]] is None
            gaps.setdefault(tuple((values[row] is None) == first for row in rows), name)
    names = [name for pattern, name in gaps.items() if not all(pattern)][:_MOST_FIELDS]

    def loss(values: Values) -> Array:
        bench = _Bench({"gap": values}, labels, rows, _CELLS // 4 // len(names))
        losses: Array = bench.run({})[_LOSS]
        return losses

    blind = loss([True] * len(labels)) if names else np.zeros(0)
    gains = {name: blind - loss([value is None for value in columns[name]]) for name in names}
    return [name for name in names if _is_sure(gains[name], _LEAST_GAIN)]


def _no_worse_than_none(chosen: dict[str, Guess], bench: "_Bench") -> dict[str, Guess]:
    """Takes guesses back until the draft does as well as declaring nothing."""

    def errors(undeclared: Sequence[str]) -> float:
        return float(bench.run(chosen | dict.fromkeys(undeclared, _UNDECLARED))[_ERROR].mean())

    doubtful = [name for name, guess in chosen.items() if guess.type and not guess.firm]
    typed = [name for name in doubtful if chosen[name].type not in ("ignore", "text")]
    ignored = [name for name in doubtful if chosen[name].type == "ignore"]
    for names, margin in ((typed, 0), (ignored, _CLEARLY)):  # chance must not bring back an id
        if names and errors([]) > (plain := errors(names)) + margin:
            # Trials are dear, so either one of the first few is to blame, or all go.
            worst = min(names[:6], key=lambda name: errors([name]))
            undeclared = [worst] if errors([worst]) <= plain + margin else names
            chosen = chosen | dict.fromkeys(undeclared, _UNDECLARED)
    return chosen


def _is_sure(gains: Array, least: float) -> bool:
    return bool(gains.mean() > max(least, _SURE * gains.std() / math.sqrt(len(gains))))


class _Bench:
    """Holds as many of the rows as fit into so many cells, to be learned under any guesses."""

    def __init__(
        self, columns: Mapping[str, Values], labels: Values, rows: list[int], cells: int
    ) -> None:
        firsts = [value for values in columns.values() for value in present(values)[:1]]
        width = sum(len(v) if type(v) is tuple else 1 + len(str(v)) // 50 for v in firsts)
        count = min(max(cells // (width or 1), _FEWEST_ROWS), _MOST_ROWS)
        least = sorted(random.Random(0).sample(range(len(rows)), min(count, len(rows))))
        chosen = [rows[place] for place in least]
        self._events = [pack(flattened({k: v[row] for k, v in columns.items()})) for row in chosen]
        self._rows_at_once = _CELLS_AT_ONCE // (width or 1) + 1
        self._labels = [str(labels[row]) for row in chosen]

    def run(self, guesses: Mapping[str, Guess]) -> Array:
        """Returns each row's error and log loss. A value that does not fit its type is left out."""
        features = {name: guess.keys for name, guess in guesses.items() if guess.type}
        model = Model(validate_settings({"features": features}))
        truths, parts = list(map(model.classes.add, self._labels)), []
        for first in range(0, len(truths), self._rows_at_once):
            steps, part = model.steps(), slice(first, first + self._rows_at_once)
            for packed, column in zip(self._events[part], truths[part], strict=True):
                steps.learn(packed, column, 0, calibrates=True)
            parts.append(model.apply(steps).probabilities)
        shares = np.concatenate(parts)
        losses = -np.log(np.maximum(shares[np.arange(len(truths)), truths], _LEAST_CHANCE))
        return np.array([shares.argmax(axis=1) != truths, losses])
