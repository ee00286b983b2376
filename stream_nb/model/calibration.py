"""Turns scores into probabilities, and learns online how far to trust each field.

The probabilities are a softmax of: log prior + the class's bias + the sum of each field's weight
times its score. Weights and biases learn by AdaGrad, from scores made before the label was known.
Uncalibrated, the weights stay 1 and the biases 0, which is the plain posterior.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.encoding import Natural, from_bytes, require, to_bytes
from stream_nb.model.layout import resized
from stream_nb.model.served import HEAD, shape

VALUE, SQUARES = range(2)

TUNE = np.array([0.1, 0.1, 0.999, 1.0, 1.0, 0.0, 1.0])


class SavedCalibration(msgspec.Struct, array_like=True):
    updates: Natural
    weights: bytes  # rows of a field's key, its value and its squares
    biases: bytes  # likewise by class


class Parameters(NamedTuple):
    weights: Array  # by field: the value, and its decayed sum of squared gradients
    biases: Array  # by class, likewise
    field_keys: Array  # sorted
    field_ids: Array  # in that order
    class_keys: Array


class Verdicts(NamedTuple):
    """What the pass writes, by step."""

    probabilities: Array
    likeliest: Array  # the column with the highest likelihood, or -1
    judged: Array  # the probabilities that were served; NaN for a class that was unknown then
    judged_likeliest: Array
    used: Array  # laid out like the served rows: the biases and weights that each was given


class Calibration:
    def __init__(self, enabled: bool, biased: bool) -> None:
        self.enabled = enabled
        self._biased = enabled and biased
        self.weights = np.zeros((0, 2))
        self.biases = np.zeros((0, 2))
        self.updates = 0
        self._field_ids = np.zeros(0, np.int64)
        self._field_keys = np.zeros(0)

    def fit(self, fields: Array, classes: int) -> None:
        if len(fields) > (known := len(self.weights)):
            self.weights = resized(self.weights, len(fields))
            self.weights[known:, VALUE] = np.where(fields["text"][known:], 1, TUNE[6])
            self._field_ids = np.argsort(fields["key"])
            self._field_keys = fields["key"][self._field_ids].astype(float)
        self.biases = resized(self.biases, classes)

    def export(self, class_keys: Array) -> SavedCalibration:
        weights = np.column_stack([self._field_keys, self.weights[self._field_ids]])
        biases = np.column_stack([class_keys[: len(self.biases)], self.biases])
        return SavedCalibration(self.updates, to_bytes(weights, "<f8"), to_bytes(biases, "<f8"))

    def adopt(self, saved: SavedCalibration, class_keys: Array) -> None:
        """Takes over what applies to our fields and classes."""
        self.updates = saved.updates
        for stored, keys, places, values in (
            (saved.weights, self._field_keys, self._field_ids, self.weights),
            (saved.biases, class_keys, np.arange(len(class_keys)), self.biases),
        ):
            rows = from_bytes(stored, "<f8", -1, 3)
            require((rows[:, 1 + SQUARES] >= 0).all(), "its calibration is impossible")
            _, ours, theirs = np.intersect1d(keys, rows[:, 0], return_indices=True)
            values[places[ours]] = rows[theirs, 1:]

    def sweep(
        self, steps: Array, pool: Array, starts: Array, class_keys: Array, learning: bool
    ) -> Verdicts:
        size = len(steps), len(class_keys)
        verdicts = Verdicts(
            np.zeros(size),
            np.full(size[0], -1),
            np.full(size, np.nan),
            np.full(size[0], -1),
            np.empty_like(pool),
        )
        parameters = Parameters(
            self.weights, self.biases, self._field_keys, self._field_ids, class_keys
        )
        switches = self.enabled, self._biased, self.enabled and learning
        self.updates += _sweep(
            steps, pool, starts, parameters, switches, verdicts, np.empty(size[1], np.int64), TUNE
        )
        return verdicts


@kernel
def _sweep(
    steps: Array,
    pool: Array,
    starts: Array,
    parameters: Parameters,
    switches: tuple[bool, bool, bool],
    verdicts: Verdicts,
    places: Array,
    tune: Array,
) -> int:
    weighted, biased, learning = switches
    updates = 0
    for number in range(len(steps)):
        step = steps[number]
        if step.scored:
            _predict(pool, starts[number], parameters, weighted, biased, verdicts, number)
        if step.judged == -1:
            continue
        start = starts[step.judged]
        classes, cells = shape(pool, start, starts[step.judged + 1])
        _match_classes(pool, start, classes, parameters.class_keys, places)
        for column in range(len(places)):
            if places[column] >= 0:
                verdicts.judged[number, column] = pool[start + HEAD + 2 * classes + places[column]]
                if places[column] == pool[start + 2]:
                    verdicts.judged_likeliest[number] = column
        truth = places[step.label]
        if learning and cells and truth >= 0 and pool[start + HEAD + classes + truth] > -math.inf:
            _learn(pool, start, truth, parameters, biased, places, tune)
            updates += 1
    return updates


@part
def _predict(
    pool: Array,
    start: int,
    parameters: Parameters,
    weighted: bool,
    biased: bool,
    verdicts: Verdicts,
    number: int,
) -> None:
    classes, cells = int(pool[start]), int(pool[start + 1])
    priors = start + HEAD + classes
    logits = priors + classes
    for column in range(classes):
        # An event that tells us nothing gets the plain prior.
        bias = parameters.biases[column, VALUE] if biased and cells else 0.0
        verdicts.used[priors + column] = bias
        pool[logits + column] = pool[priors + column] + bias
    for cell in range(cells):
        position = logits + classes + cell * (classes + 1)
        weight = parameters.weights[_field(parameters, pool[position]), VALUE] if weighted else 1.0
        verdicts.used[position] = weight
        for column in range(classes):
            pool[logits + column] += weight * pool[position + 1 + column]
    highest, total = -math.inf, 0.0
    for column in range(classes):
        highest = max(highest, pool[logits + column])
    for column in range(classes):
        pool[logits + column] = math.exp(pool[logits + column] - highest)
        total += pool[logits + column]
    for column in range(classes):
        pool[logits + column] = pool[logits + column] / total if total > 0 else 0.0
        verdicts.probabilities[number, column] = pool[logits + column]
    verdicts.likeliest[number] = pool[start + 2]


@part
def _learn(
    pool: Array,
    start: int,
    truth: int,
    parameters: Parameters,
    biased: bool,
    places: Array,
    tune: Array,
) -> None:
    classes, cells = int(pool[start]), int(pool[start + 1])
    probabilities = start + HEAD + 2 * classes
    for cell in range(cells):
        position = probabilities + classes + cell * (classes + 1)
        gradient = -pool[position + 1 + truth]
        for place in range(classes):
            gradient += pool[probabilities + place] * pool[position + 1 + place]
        field = _field(parameters, pool[position])
        if field >= 0:
            _descend(parameters.weights, field, gradient, tune[0], tune[2], tune[3])
            parameters.weights[field, VALUE] = max(parameters.weights[field, VALUE], tune[5])
    for column in range(len(places) if biased else 0):
        place = places[column]
        if place >= 0:
            gradient = pool[probabilities + place] - (place == truth)
            _descend(parameters.biases, column, gradient, tune[1], tune[2], tune[4])


@part
def _descend(
    values: Array, index: int, gradient: float, rate: float, decay: float, floor: float
) -> None:
    if gradient != 0 and abs(gradient) < 1e100:
        values[index, SQUARES] = decay * values[index, SQUARES] + gradient**2
        values[index, VALUE] -= rate * gradient / math.sqrt(values[index, SQUARES] + floor)


@part
def _field(parameters: Parameters, key: float) -> int:
    low, high = 0, len(parameters.field_keys)
    while low < high:
        middle = (low + high) // 2
        if parameters.field_keys[middle] == key:
            field: int = parameters.field_ids[middle]
            return field
        low, high = (middle + 1, high) if parameters.field_keys[middle] < key else (low, middle)
    return -1


@part
def _match_classes(pool: Array, start: int, classes: int, keys: Array, places: Array) -> None:
    """For each of our columns, its place in the served row, or -1."""
    for column in range(len(keys)):
        places[column] = -1
        for offset in range(classes):
            place = (column + offset) % classes
            if pool[start + HEAD + place] == keys[column]:
                places[column] = place
                break
