"""Turns scores into probabilities, and learns online how far to trust each field.

The probabilities are a softmax of: the log prior, the class's bias, its streak (the recent labels'
surprise) times a weight, and each field's score times a weight. Weights and biases learn by
AdaGrad, from scores made before the label was known. Uncalibrated, only the log prior and the
fields' scores remain, which is the plain posterior.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.calibration.parameters import (
    RUN,
    SQUARES,
    STREAK,
    VALUE,
    KeyedParameters,
    sound,
)
from stream_nb.model.calibration.score_rows import ScoreRow, ScoreRows, field_at, read_row
from stream_nb.model.layout import Row, find_sorted
from stream_nb.model.steps import UNJUDGED
from stream_nb.storage.encoding import Natural, from_bytes, to_bytes

_RATE = 0.2
_SQUARES_KEPT = 0.9995  # below 1, so that the steps never shrink to nothing
_STREAK_KEPT = 0.95
_SORTED_RUN = 20.0  # as minus the log of its chance
_FADING = 0.8


class SavedCalibration(msgspec.Struct, array_like=True):
    updates: Natural
    weights: bytes  # rows of a field's key, its value and its squares
    biases: bytes  # rows of a class's key, its value, its squares, its streak and its run
    streak_weight: bytes


class Parameters(NamedTuple):
    weighted: bool
    biased: bool
    weights: Array  # by field: the value, and its decayed sum of squared gradients
    biases: Array  # by class: likewise, its streak, and the surprise of its run of labels
    streak_weight: Array
    field_keys: Array  # sorted
    field_ids: Array  # in that order


class Columns(NamedTuple):
    """Finds our classes in a score row, which may be older or another worker's."""

    keys: Array  # each column's in turn, then those of the classes that were merged into one
    columns: Array  # by key
    places: Array  # room for each column's place in the row at hand, or -1


class Verdicts(NamedTuple):
    """What the pass writes, by step."""

    probabilities: Array
    likeliest: Array  # the column with the highest likelihood, or -1
    judged: Array  # the probabilities that were served; NaN for a class that was unknown then
    judged_likeliest: Array
    used: Array  # laid out like the score rows: the biases and weights that each was given


class Calibration:
    def __init__(self, enabled: bool, biased: bool, merged: dict[float, float | None]) -> None:
        self.enabled = enabled
        self._biased = enabled and biased
        self._merged = merged
        self._weights = KeyedParameters(1, 0)
        self._biases = KeyedParameters(0, 0, 0, 0)
        self.streak_weight = np.zeros((1, 2))
        self.updates = 0
        self._field_ids = np.zeros(0, np.int64)
        self._field_keys = np.zeros(0)
        self._columns = Columns(np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))

    @property
    def weights(self) -> Array:
        return self._weights.values

    @property
    def biases(self) -> Array:
        return self._biases.values

    def fit(self, field_keys: Array, columns: dict[float, int], class_keys: Array) -> None:
        self._weights.fit(field_keys)
        self._biases.fit(class_keys)
        self._field_ids = self._weights.keys.argsort()
        self._field_keys = self._weights.keys[self._field_ids]
        keys, numbers = np.array(list(columns), float), np.array(list(columns.values()), np.int64)
        self._columns = Columns(keys, numbers, np.empty(len(class_keys), np.int64))

    def export(self, class_keys: Array) -> SavedCalibration:
        self._biases.fit(class_keys)
        arrays = self._weights.export(), self._biases.export(), to_bytes(self.streak_weight, "<f8")
        return SavedCalibration(self.updates, *arrays)

    def adopt(self, saved: SavedCalibration, class_keys: Array) -> None:
        self.updates = saved.updates
        self.streak_weight[:] = sound(from_bytes(saved.streak_weight, "<f8", 1, 2))
        self._weights.adopt(saved.weights)
        self._biases.fit(class_keys)
        self._biases.adopt(saved.biases, self._merged)

    def sweep(self, steps: Array, rows: ScoreRows) -> Verdicts:
        count, room = len(steps), len(rows.pool)
        size = count, len(self._columns.places)
        likeliest, judged_likeliest = np.empty(count, np.int64), np.empty(count, np.int64)
        used, afresh = np.empty(room), np.empty(room)
        verdicts = Verdicts(np.empty(size), likeliest, np.empty(size), judged_likeliest, used)
        learned = self._weights.values, self._biases.values, self.streak_weight
        parameters = Parameters(
            self.enabled, self._biased, *learned, self._field_keys, self._field_ids
        )
        self.updates += _sweep(steps, rows, parameters, self._columns, verdicts, afresh)
        return verdicts


@kernel
def _sweep(
    steps: Array,
    rows: ScoreRows,
    parameters: Parameters,
    columns: Columns,
    verdicts: Verdicts,
    afresh: Array,
) -> int:
    pool, places, updates = rows.pool, columns.places, 0
    for number in range(len(steps)):
        step = steps[number]
        verdicts.likeliest[number] = verdicts.judged_likeliest[number] = -1
        for column in range(len(places)):
            verdicts.probabilities[number, column], verdicts.judged[number, column] = 0.0, math.nan
        if step.scored:
            row = read_row(rows, number)
            for column in range(row.classes):
                places[column] = column
                pool[row.streaks + column] = parameters.biases[column, STREAK]
            _weigh(pool, row, parameters, places, verdicts.used)
            for column in range(row.classes):
                position = row.probabilities + column
                verdicts.probabilities[number, column] = pool[position] = verdicts.used[position]
            verdicts.likeliest[number] = row.likeliest
        if step.judged == UNJUDGED:
            continue
        row = read_row(rows, step.judged)
        verdicts.judged_likeliest[number] = _recall(pool, row, columns, verdicts.judged, number)
        label = step.label if step.label >= 0 else _most_probable(verdicts.judged, number)
        truth = places[label] if label >= 0 else -1
        possible = truth >= 0 and pool[row.log_priors + truth] > -math.inf
        if parameters.weighted and step.calibrates and row.fields and possible:
            if not _in_sorted_run(parameters.biases, label, -pool[row.log_priors + truth]):
                # Weighed anew: after a long delay, the served error has been corrected already.
                _weigh(pool, row, parameters, places, afresh)
                _learn(pool, afresh, row, truth, parameters, places)
            updates += 1
    return updates


@part
def _most_probable(judged: Array, number: int) -> int:
    """A step that is judged without a label confirms the class that was served, if any was."""
    best, highest = -1, 0.0
    for column in range(judged.shape[1]):
        if judged[number, column] > highest:
            best, highest = column, judged[number, column]
    return best


@part
def _recall(pool: Array, row: ScoreRow, columns: Columns, judged: Array, number: int) -> int:
    """Sets our classes' places in the row, and what each was served. Returns the likeliest."""
    likeliest, ours = -1, len(columns.places)
    for index in range(len(columns.keys)):
        column, place = columns.columns[index], -1
        for offset in range(row.classes):
            if pool[row.class_keys + (index + offset) % row.classes] == columns.keys[index]:
                place = (index + offset) % row.classes
                break
        if index < ours:
            columns.places[column] = place
        if place >= 0:
            so_far = 0.0 if math.isnan(judged[number, column]) else judged[number, column]
            judged[number, column] = min(so_far + pool[row.probabilities + place], 1.0)
            likeliest = column if place == row.likeliest else likeliest
    return likeliest


@part
def _weigh(pool: Array, row: ScoreRow, parameters: Parameters, places: Array, used: Array) -> None:
    """Writes a row's probabilities under today's parameters to `used`, with the parameters."""
    biases, logits = row.log_priors, row.probabilities
    for place in range(row.classes):
        used[biases + place] = 0.0
    # An event that tells us nothing gets the plain prior.
    for column in range(len(places) if parameters.biased and row.fields else 0):
        if places[column] >= 0:
            lean = parameters.streak_weight[0, VALUE] * pool[row.streaks + places[column]]
            used[biases + places[column]] = parameters.biases[column, VALUE] + lean
    for place in range(row.classes):
        used[logits + place] = pool[row.log_priors + place] + used[biases + place]
    for number in range(row.fields):
        key, scores = field_at(row, number)
        field = _field(parameters, pool[key]) if parameters.weighted else -1
        used[key] = weight = parameters.weights[field, VALUE] if field >= 0 else 1.0
        for place in range(row.classes):
            used[logits + place] += weight * pool[scores + place]
    highest, total = -math.inf, 0.0
    for place in range(row.classes):
        highest = max(highest, used[logits + place])
    for place in range(row.classes):
        used[logits + place] = math.exp(used[logits + place] - highest)
        total += used[logits + place]
    for place in range(row.classes):
        used[logits + place] = used[logits + place] / total if total > 0 else 0.0


@part
def _in_sorted_run(biases: Array, label: int, surprise: float) -> bool:
    """A run of one label too long for chance is a sorted file or a bulk upload, not the stream.

    It teaches calibration nothing, and the lean that its first labels gave fades away.
    """
    run: float = biases[label, RUN] + min(max(surprise, 0.0), _SORTED_RUN / 3)
    for column in range(len(biases)):
        biases[column, RUN] = run if column == label else 0.0
        if run > _SORTED_RUN:
            biases[column, VALUE] *= _FADING
            biases[column, STREAK] *= _FADING
    return run > _SORTED_RUN


@part
def _learn(
    pool: Array, afresh: Array, row: ScoreRow, truth: int, parameters: Parameters, places: Array
) -> None:
    for number in range(row.fields):
        key, scores = field_at(row, number)
        field = _field(parameters, pool[key])
        if field >= 0:
            _descend(parameters.weights, field, _gradient(pool, afresh, row, scores, truth), 0.0)
    if parameters.biased:
        gradient = _gradient(pool, afresh, row, row.streaks, truth)
        _descend(parameters.streak_weight, np.int64(0), gradient, 0.0)
        for column in range(len(places)):
            place = places[column]
            error = afresh[row.probabilities + place] - (place == truth) if place >= 0 else 0.0
            if abs(error) <= 1:
                _descend(parameters.biases, column, error, -math.inf)
                streak = parameters.biases[column, STREAK]
                parameters.biases[column, STREAK] = _STREAK_KEPT * streak - error


@part
def _gradient(pool: Array, afresh: Array, row: ScoreRow, scores: int, truth: int) -> float:
    """Of the log loss, by the weight on these scores."""
    gradient: float = -pool[scores + truth]
    for place in range(row.classes):
        gradient += afresh[row.probabilities + place] * pool[scores + place]
    return gradient


@part
def _descend(values: Array, index: Row, gradient: float, least: float) -> None:
    if abs(gradient) < 1e40:
        values[index, SQUARES] = _SQUARES_KEPT * values[index, SQUARES] + gradient**2
        step = _RATE * gradient / math.sqrt(values[index, SQUARES] + 1)
        values[index, VALUE] = max(values[index, VALUE] - step, least)


@part
def _field(parameters: Parameters, key: Row) -> int:
    place = find_sorted(parameters.field_keys, key)
    field: int = parameters.field_ids[place] if place >= 0 else -1
    return field
