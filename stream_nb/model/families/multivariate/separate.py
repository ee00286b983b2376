"""A table's numbers: a mean and a covariance for each class, and Student's t to score with.

Any number may be missing. So each is counted beside a 1 that says it is there, and the products
hold all that the mean and the covariance of the others need.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.families.family import SLACK, Origin, Placing, Stored, parsed, stored_sums
from stream_nb.model.families.multivariate import products
from stream_nb.model.families.multivariate.products import PROGRESS, triangle
from stream_nb.model.layout import RESIDUE, Row, Work, resized
from stream_nb.model.steps import ANY_SERIAL
from stream_nb.storage.encoding import Natural, from_bytes, require, to_bytes

MOST_NUMBERS = 32  # fields. The work grows with the square of this, for each class

_ROOM = triangle(2 * MOST_NUMBERS)
_RIDGE = 1e-3  # of a field's variance
_FLOOR, _TEMPER = 20.0, 4.0


class SavedNumbers(msgspec.Struct):
    keys: bytes
    weights: bytes
    products: bytes
    basis: bytes
    age: Natural


class _Table(NamedTuple):
    keys: Array  # of the fields, in the order in which they were first learned; then zeros
    weights: Array  # by class
    products: Array  # sum or error, class, place in the triangle
    basis: Array
    progress: Array
    # What scoring derives from the basis:
    factors: Array  # by class; the last is the room for the pooled covariance
    log_deviations: Array  # by class and field, with the density's constant
    freedoms: Array  # by class
    means: Array  # by field, over all classes. NaN for one that says nothing


class SeparateCovariances:
    def __init__(self) -> None:
        size = MOST_NUMBERS
        self._table = _Table(
            *(np.zeros(size, np.uint64), np.zeros(0), np.zeros((2, 0, _ROOM))),
            *(np.zeros((0, _ROOM)), np.zeros(1, PROGRESS), np.zeros((1, size, size))),
            *(np.zeros((0, size)), np.zeros(0), np.zeros(size)),
        )
        self._room = np.empty((3, 2 * size))

    @property
    def weights(self) -> Array:
        return self._table.weights

    @property
    def dimensions(self) -> int:
        return int(np.count_nonzero(self._table.keys))

    def fit(self, classes: int) -> None:
        own = self._table
        by_class = ("weights", "basis", "log_deviations", "freedoms")
        self._table = own._replace(
            products=resized(own.products, 2, classes),
            factors=resized(own.factors, classes + 1),
            **{name: resized(getattr(own, name), classes) for name in by_class},
        )
        own.progress["is_factored"] = False

    def sweep(self, work: Work, indices: Array) -> None:
        _sweep(self._table, work, indices, self._room)

    def decay(self, factor: float) -> None:
        own = self._table
        for sums in (own.weights, own.products):
            sums *= factor
        is_forgotten = own.weights < 1e-90
        own.weights[is_forgotten] = own.products[:, is_forgotten] = 0

    def export(self, columns: Array) -> Stored:
        own, used = self._table, triangle(2 * self.dimensions)
        saved = SavedNumbers(
            to_bytes(own.keys[: self.dimensions], "<u8"),
            to_bytes(own.weights[columns], "<f8"),
            to_bytes(own.products[:, columns, :used], "<f8"),
            to_bytes(own.basis[columns, :used], "<f8"),
            int(own.progress["age"][0]),
        )
        return msgspec.structs.asdict(saved)

    def add(self, stored: Stored, placing: Placing) -> None:
        own, saved, classes = self._table, parsed(stored, SavedNumbers), len(placing.columns)
        keys = from_bytes(saved.keys, "<u8", -1)
        are_sound = len(set(keys.tolist()) - {0}) == len(keys) <= MOST_NUMBERS
        require(are_sound, "its interactions are impossible")
        size = triangle(2 * len(keys))
        weights = stored_sums(saved.weights, classes) * placing.factor
        together = stored_sums(saved.products, 2, classes, size) * placing.factor
        basis = stored_sums(saved.basis, classes, size)
        # Where each of their products lies in our triangle. Fields that find no room are left out.
        slots = np.array([_slot(own.keys, key, True) for key in keys], int)
        numbers = np.column_stack([2 * slots, 2 * slots + 1]).ravel()
        low, high = np.sort(numbers[np.array(np.tril_indices(len(numbers)))], axis=0)
        (kept,) = np.nonzero(low >= 0)
        places = triangle(high[kept]) + low[kept]
        for theirs, ours in enumerate(placing.columns.tolist()):
            if ours >= 0:
                sums = own.products[:, ours][:, places]
                products.add_sums(sums, together[:, theirs][:, kept])
                own.products[:, ours][:, places] = sums
                own.basis[ours, places] += basis[theirs, kept]
                own.weights[ours] += weights[theirs]
        own.progress["age"] += saved.age
        own.progress["is_factored"] = False
        if placing.origin is Origin.OTHER:  # the two bases were taken at different times
            own.basis[:], own.progress["age"] = own.products.sum(axis=0) * placing.scale, 0


@part
def _slot(keys: Array, key: Row, may_add: bool) -> int:
    for slot in range(len(keys)):
        if keys[slot] == key or (may_add and not keys[slot]):
            keys[slot] = key
            return slot
    return -1


@kernel
def _sweep(table: _Table, work: Work, indices: Array, room: Array) -> None:
    progress = table.progress[0]
    for index in indices:
        value = work.values[index]
        step, numbers = work.steps[value.step], room[0]
        if _read(table.keys, work, step, numbers) < 2:
            continue
        size = int(np.count_nonzero(table.keys))
        if step.scored:
            if not progress.is_factored:
                _factorise(table, size, room[1], room[2])
            value.known = _score(table, numbers, work.evidence[index], room[1, :size])
        if step.weight > 0 or (step.weight < 0 and _holds(table, step, numbers[: 2 * size])):
            used, own = triangle(2 * size), table.products[:, step.label]
            sums, errors = table.products[0, step.label], table.products[1, step.label]
            products.add_products(sums, errors, numbers[: 2 * size], step.weight)
            table.weights[step.label] += step.weight
            if step.weight < 0 and table.weights[step.label] * step.scale < RESIDUE:
                table.weights[step.label] = own[:] = 0.0
            if products.is_due(progress, step, table.weights.sum() * step.scale, products.MOST_AGE):
                for column in range(len(table.basis)):
                    sums, errors = (
                        table.products[0, column, :used],
                        table.products[1, column, :used],
                    )
                    products.take_basis(table.basis[column, :used], sums, errors, step.scale)


@part
def _read(keys: Array, work: Work, step: Row, numbers: Array) -> int:
    """Writes a 1 and the number for each field that the step has. Returns how many it has."""
    count = 0
    for index in range(step.first_value, step.end_value):
        count += work.fields[work.values[index].field].is_number
    if count < 2:
        return 0
    count, numbers[:] = 0, 0.0
    for index in range(step.first_value, step.end_value):
        value = work.values[index]
        if work.fields[value.field].is_number:
            key = work.fields[value.field].key
            is_in_order = count < len(keys) and keys[count] == key
            slot = count if is_in_order else _slot(keys, key, step.weight > 0)
            if slot >= 0:
                numbers[2 * slot], numbers[2 * slot + 1] = 1.0, value.number
                count += 1
    return count


@part
def _holds(table: _Table, step: Row, numbers: Array) -> bool:
    """Says whether unlearning the numbers leaves no negative weight or sum of squares.

    A caller that has no serial may unlearn an event from before the interactions began.
    """
    sums, errors = table.products[0, step.label], table.products[1, step.label]
    for row in range(len(numbers) if step.serial == ANY_SERIAL else 0):
        place = triangle(row) + row
        if sums[place] + errors[place] < -step.weight * numbers[row] ** 2 * (1 - SLACK):
            return False
    return bool(table.weights[step.label] > 0)


@part
def _moments(sums: Array, slot: int) -> tuple[float, float, float]:
    """Returns a field's weight, its sum and the sum of its squares."""
    ones, own = triangle(2 * slot) + 2 * slot, triangle(2 * slot + 1) + 2 * slot
    return sums[ones], sums[own], sums[own + 1]


@part
def _factorise(table: _Table, size: int, least: Array, weights: Array) -> None:
    """Factors each class's scatter, drawn towards the covariance that the classes share."""
    classes, basis = len(table.basis), table.basis
    pooled, strength, labels = table.factors[classes], 2.0, weights[MOST_NUMBERS:]
    for slot in range(size):
        weight = total = squares = 0.0
        for column in range(classes):
            own = _moments(basis[column], slot)
            weight, total, squares = weight + own[0], total + own[1], squares + own[2]
        variance = squares / weight - (total / weight) ** 2
        varies = variance > 1e-12 * squares / weight + 1e-200
        table.means[slot] = total / weight if varies else math.nan
        least[slot], labels[slot] = _RIDGE * variance if varies else 1.0, weight
        strength += varies
    for slot in range(size, MOST_NUMBERS):
        table.means[slot] = math.nan
    pooled[:] = 0.0
    for column in range(classes):
        _scatter(basis[column], table.means, size, table.factors[column])
        for one in range(size):
            for other in range(one, size):
                scatter = table.factors[column, one, other]
                pooled[one, other] += scatter / math.sqrt(labels[one] * labels[other] + 1e-300)
    for column in range(classes):
        matrix, most = table.factors[column], 0.0
        for one in range(size):
            weights[one] = _moments(basis[column], one)[0]
            most = max(most, weights[one])
        for one in range(size):
            for other in range(one, size):
                both = math.sqrt((weights[one] + strength) * (weights[other] + strength))
                matrix[one, other] = (matrix[one, other] + strength * pooled[one, other]) / both
            matrix[one, one] += least[one]
        products.factorise(matrix, size, least)
        freedom, varying, widening = most + 3, max(strength - 2, 1.0), 1 + 1 / max(most, 1.0)
        peak = (math.lgamma((freedom + varying) / 2) - math.lgamma(freedom / 2)) / varying
        table.freedoms[column] = freedom
        for one in range(size):
            width = math.sqrt(freedom * widening)
            table.log_deviations[column, one] = math.log(matrix[one, one] * width) - peak


@part
def _scatter(sums: Array, overall: Array, size: int, matrix: Array) -> None:
    """Writes the sums of the products of the deviations, where a missing number has none."""
    for one in range(size):
        weight, total, _ = _moments(sums, one)
        for other in range(one, size):
            matrix[one, other] = 0.0
            ones, own = triangle(2 * other) + 2 * one, triangle(2 * other + 1) + 2 * one
            if sums[ones] > 0 and not math.isnan(overall[one] + overall[other]):
                mean, (other_weight, other_total, _) = total / weight, _moments(sums, other)
                # On the diagonal, the product with the 1 lies in the number's own row.
                own_sum = sums[ones + 1] if other > one else sums[own]
                deviations = sums[own + 1] - mean * sums[own]
                matrix[one, other] = deviations - other_total / other_weight * (
                    own_sum - mean * sums[ones]
                )


@part
def _score(table: _Table, numbers: Array, evidence: Array, deviations: Array) -> bool:
    best, known = -math.inf, 0
    for column in range(len(evidence)):
        sums, errors = table.products[0, column], table.products[1, column]
        for slot in range(len(deviations)):
            ones, own = triangle(2 * slot) + 2 * slot, triangle(2 * slot + 1) + 2 * slot
            weight, mean = sums[ones] + errors[ones], table.means[slot]
            if weight > RESIDUE * table.weights[column] and not math.isnan(mean):
                mean = (sums[own] + errors[own]) / weight
            deviations[slot] = numbers[2 * slot + 1] - mean if numbers[2 * slot] else math.nan
        products.whiten(table.factors[column], deviations)
        distance, score, known = 0.0, 0.0, 0
        for slot in range(len(deviations)):
            if not math.isnan(deviations[slot]):
                distance += deviations[slot] ** 2
                score, known = score - table.log_deviations[column, slot], known + 1
        freedom = table.freedoms[column]
        distance = min(distance / (freedom * (1 + 1 / max(freedom - 3, 1.0))), 1e300)
        evidence[column] = score - (freedom + known) / 2 * math.log1p(distance)
        best = max(best, evidence[column]) if table.weights[column] else best
    is_known = known > 1 and best > -math.inf
    for column in range(len(evidence)):
        behind = min(max(evidence[column] - best, -_FLOOR), 0.0)
        evidence[column] = behind / _TEMPER if is_known else 0.0
    return is_known
