"""Vectors: a mean for each class, and one covariance that the classes share."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.families.family import (
    SLACK,
    Example,
    Origin,
    Placing,
    Stored,
    parsed,
    stored_sums,
)
from stream_nb.model.families.floods import FAINT
from stream_nb.model.families.multivariate import products
from stream_nb.model.families.multivariate.products import PROGRESS, triangle
from stream_nb.model.input.vectors import MAX_DIMENSIONS
from stream_nb.model.layout import LEARN, RESIDUE, VECTOR_NUMBERS, Row, Work, resized
from stream_nb.storage.encoding import Natural, require, to_bytes

_PRIOR_BY_DIMENSION = 2.5  # labels that the prior covariance is worth, for each dimension
_LABELS_TO_TELL_SCALES = 20.0  # before that, every dimension is taken to vary about alike
_EXAMPLE_WEIGHT = 1.5  # in labels: a description lies nearer to its class's mean than most texts
_FLOOR = 30.0  # the most that a class falls behind the best, once tempered
_LONGEST_EXACT = 512  # dimensions; a longer vector is too slow to factor at every label


class SavedVectors(msgspec.Struct):
    dimensions: Natural
    by_class: bytes
    products: bytes
    class_basis: bytes
    basis: bytes
    age: Natural


class _Table(NamedTuple):
    """Each vector is counted with a 1 before it, whose sum is the weight."""

    by_class: Array  # sum or error, class, number
    products: Array  # sum or error, place in the triangle
    class_basis: Array
    basis: Array
    progress: Array
    examples: Array  # by class: the sum of its descriptions' vectors
    # What scoring derives from those:
    factor: Array
    whitened: Array  # sum or examples, number, class
    is_whitened: Array  # by class


class _Rules(NamedTuple):
    is_embedding: bool
    is_calibrated: bool
    most_age: int
    tick: float  # what each new label fades the counts by


class SharedCovariance:
    """One field's sums."""

    def __init__(self, is_embedding: bool, is_calibrated: bool, tick: float) -> None:
        self._is_embedding, self._is_calibrated, self._tick = is_embedding, is_calibrated, tick
        self.dimensions = 0
        self._table = self._blank(0)

    @property
    def weights(self) -> Array:
        weights: Array = self._table.by_class[:, :, 0].sum(axis=0)
        return weights

    def fit(self, classes: int) -> None:
        own, size = self._table, self.dimensions
        self._table = own._replace(
            by_class=resized(own.by_class, 2, classes),
            class_basis=resized(own.class_basis, classes),
            examples=resized(own.examples, classes),
            whitened=np.zeros((2, size, classes)),
            is_whitened=np.zeros(classes, bool),
        )
        own.progress["is_factored"] = False

    def describe_classes(self, examples: list[Array]) -> None:
        """The classes in the first columns start from the mean of these vectors."""
        if self._takes(examples[0].shape[1]):
            for column, own in enumerate(examples):
                sums = np.append(own.any(axis=1).sum(), own.sum(axis=0))
                self._table.examples[column] = _EXAMPLE_WEIGHT * sums
            self._table.progress["is_factored"] = False

    def sweep(self, work: Work, indices: Array) -> None:
        values = work.values[indices]
        numbers = VECTOR_NUMBERS[int(values["kind"][0])]
        lengths = (values["end"] - values["start"]) // numbers.itemsize
        if len(taught := lengths[(work.steps["weight"][values["step"]] > 0) & (lengths > 0)]):
            self._takes(int(taught[0]))
        if not self.dimensions:
            return
        fits, size = lengths == self.dimensions, self.dimensions * numbers.itemsize
        starts = values["start"][fits].tolist()
        given = np.frombuffer(b"".join(work.text[at : at + size].data for at in starts), numbers)
        vectors = np.ones((len(starts), 1 + self.dimensions))
        vectors[:, 1:] = given.reshape(-1, self.dimensions)
        is_exact = not self._is_calibrated and self.dimensions <= _LONGEST_EXACT
        rules = _Rules(
            self._is_embedding,
            self._is_calibrated,
            1 if is_exact else products.MOST_AGE,
            self._tick,
        )
        room = np.empty((3, max(self.dimensions, len(self.weights))))
        _sweep(self._table, rules, work, indices[fits], vectors, room)

    def decay(self, factor: float) -> None:
        for sums in (self._table.by_class, self._table.products):
            sums *= factor
            sums[np.abs(sums) < 1e-200] = 0
        self._table.is_whitened[:] = False

    def export(self, columns: Array) -> Stored:
        own = self._table
        arrays = own.by_class[:, columns], own.products, own.class_basis[columns], own.basis
        stored = (to_bytes(array, "<f8") for array in arrays)
        saved = SavedVectors(self.dimensions, *stored, int(own.progress["age"][0]))  # type: ignore[call-arg, arg-type]
        return msgspec.structs.asdict(saved)

    def add(self, stored: Stored, placing: Placing) -> None:
        saved = parsed(stored, SavedVectors)
        fits = 0 < saved.dimensions <= MAX_DIMENSIONS and self._takes(saved.dimensions)
        require(fits, "a vector's length is impossible")
        own, size, classes = self._table, 1 + saved.dimensions, len(placing.columns)
        by_class = stored_sums(saved.by_class, 2, classes, size) * placing.factor
        together = stored_sums(saved.products, 2, triangle(size)) * placing.factor
        class_basis = stored_sums(saved.class_basis, classes, size)
        basis = stored_sums(saved.basis, triangle(size)).copy()
        for theirs, ours in enumerate(placing.columns.tolist()):
            if ours >= 0:
                products.add_sums(own.by_class[:, ours], by_class[:, theirs])
                own.class_basis[ours] += class_basis[theirs]
            else:  # Its scatter cannot be told from the others', so only its mean goes.
                together[0] -= _between(by_class[:, theirs].sum(axis=0))
                basis -= _between(class_basis[theirs])
        products.add_sums(own.products, together)
        own.basis[:] += basis
        own.progress["age"] += saved.age
        own.progress["is_factored"] = False
        if placing.origin is Origin.OTHER:  # the two bases were taken at different times
            own.basis[:] = own.products.sum(axis=0) * placing.scale
            own.class_basis[:] = own.by_class.sum(axis=0) * placing.scale
            own.progress["age"] = 0

    def lacks(self, example: Example, field: int) -> bool:
        """Says whether unlearning would leave too few vectors, too many, or a negative variance."""
        work, column, weight, others, scale = example
        count, given = self.weights[column] * scale, work.values[work.values["field"] == field]
        left = count - weight * len(given)
        if not -SLACK <= left <= others + SLACK:
            return True
        if not (len(given) and count > 0):
            return False
        (value,), by_class = given, self._table.by_class.sum(axis=0) * scale
        vector = work.text[value["start"] : value["end"]].view(VECTOR_NUMBERS[int(value["kind"])])
        means = by_class[:, 1:] / np.maximum(by_class[:, :1], 1e-300)
        diagonal = np.arange(1, 2 + self.dimensions).cumsum()[1:] - 1
        squares = self._table.products[:, diagonal].sum(axis=0) * scale
        scatter = squares * (1 + 1e-9) - (means * by_class[:, 1:]).sum(axis=0)
        distances = np.maximum(np.abs(vector - means[column]) - 1e-9 * np.abs(means[column]), 0)
        spread = (weight - SLACK) * count * distances**2
        return bool((spread > (left + SLACK) * np.maximum(scatter, 0) * (1 + SLACK) + 1e-20).any())

    def _takes(self, dimensions: int) -> bool:
        """The first vector that is learned sets the length."""
        if not self.dimensions:
            classes, self.dimensions = len(self.weights), dimensions
            self._table = self._blank(classes)
        return dimensions == self.dimensions

    def _blank(self, classes: int) -> _Table:
        size = self.dimensions
        return _Table(
            np.zeros((2, classes, 1 + size)),
            np.zeros((2, triangle(1 + size))),
            np.zeros((classes, 1 + size)),
            np.zeros(triangle(1 + size)),
            np.zeros(1, PROGRESS),
            np.zeros((classes, 1 + size)),
            np.zeros((size, size)),
            np.zeros((2, size, classes)),
            np.zeros(classes, bool),
        )


def _between(sums: Array) -> Array:
    """Returns the part of a class's products that its mean accounts for. Its weight stays."""
    between: Array = np.outer(sums, sums)[np.tril_indices(len(sums))] / max(sums[0], 1e-300)
    between[0] = 0
    return between


@kernel
def _sweep(
    table: _Table, rules: _Rules, work: Work, indices: Array, vectors: Array, room: Array
) -> None:
    progress = table.progress[0]
    for number in range(len(indices)):
        value = work.values[indices[number]]
        step = work.steps[value.step]
        if step.scored:
            if not progress.is_factored:
                _factorise(table, rules, room)
            evidence = work.evidence[indices[number]]
            value.has_counts = table.products[0, 0] > 0
            value.known = _score(table, rules, vectors[number, 1:], step.scale, evidence, room)
        if step.weight:
            weight = step.weight * (FAINT if rules.is_embedding and step.is_faint else 1.0)
            _count(table, step, vectors[number], weight)
            if products.is_due(progress, step, table.products[0, 0] * step.scale, rules.most_age):
                scale = step.scale * (rules.tick if step.change == LEARN else 1.0)
                products.take_basis(table.basis, table.products[0], table.products[1], scale)
                for column in range(len(table.class_basis)):
                    sums, errors = table.by_class[0, column], table.by_class[1, column]
                    products.take_basis(table.class_basis[column], sums, errors, scale)


@part
def _count(table: _Table, step: Row, vector: Array, weight: float) -> None:
    sums, errors = table.by_class[0, step.label], table.by_class[1, step.label]
    if weight < 0 and sums[0] <= 0:
        return
    products.add_scaled(sums, errors, vector, weight)
    products.add_products(table.products[0], table.products[1], vector, weight)
    table.is_whitened[step.label] = False
    if weight < 0 and (sums[0] + errors[0]) * step.scale < RESIDUE:
        sums[:] = errors[:] = 0.0
        if (table.products[0, 0] + table.products[1, 0]) * step.scale < RESIDUE:
            table.products[:] = 0.0


@part
def _factorise(table: _Table, rules: _Rules, room: Array) -> None:
    """Factors the scatter within the classes, drawn towards a diagonal prior."""
    matrix, basis, size = table.factor, table.basis, len(table.factor)
    variances, least, labels = room[0], room[1], basis[0]
    for row in range(size):
        for column in range(row + 1):
            matrix[column, row] = basis[triangle(row + 1) + column + 1]
    freedom, spread, log_spread, varying = labels, 0.0, 0.0, 0
    kept = 0.0  # a dropped class has left its weight among the labels, but not its mean
    for column in range(len(table.class_basis)):
        kept += table.class_basis[column, 0]
    for row in range(size):
        mean, squares = basis[triangle(row + 1)] / kept, matrix[row, row] / kept
        variances[row] = squares - mean**2 if squares - mean**2 > 1e-12 * squares else 0.0
        spread += variances[row]
        if variances[row]:
            log_spread, varying = log_spread + math.log(variances[row]), varying + 1
    for column in range(len(table.class_basis)):
        sums = table.class_basis[column]
        freedom -= min(sums[0], 1.0)
        for row in range(size if sums[0] > 0 else 0):
            mean, own, later = sums[row + 1] / sums[0], matrix[row, row:], sums[row + 1 :]
            for index in range(len(own)):
                own[index] -= mean * later[index]
    # The prior has the scatter's trace, shared out much as the dimensions' own variances are.
    trust, trace, shares = labels / (labels + _LABELS_TO_TELL_SCALES), 0.0, 0.0
    for row in range(size):
        relative = variances[row] / math.exp(log_spread / varying) if variances[row] else 1.0
        least[row] = relative**trust
        trace, shares = trace + max(matrix[row, row], 0.0), shares + least[row]
    freedom, strength = max(freedom, 0.0), _PRIOR_BY_DIMENSION * size
    # Half of an embedding's length is a fair guess at how far it lies from its class's mean.
    trace = (trace + (1.0 if rules.is_embedding or not spread else spread) / 2) / (freedom + 1)
    for row in range(size):
        least[row] *= trace / shares * strength / (freedom + strength)
        own = matrix[row, row:]
        for index in range(len(own)):
            own[index] /= freedom + strength
        own[0] += least[row]
    products.factorise(matrix, size, least)
    table.progress[0].is_factored = True
    table.is_whitened[:] = False
    for column in range(len(table.examples)):
        _whiten_class(table, 1, column, room[0, :size])


@part
def _whiten_class(table: _Table, kind: int, column: int, numbers: Array) -> None:
    has_any = table.examples[column, 0] if kind else table.by_class[0, column, 0]
    for row in range(len(numbers)):
        counted = table.by_class[0, column, row + 1] + table.by_class[1, column, row + 1]
        numbers[row] = table.examples[column, row + 1] if kind else counted
    if has_any:
        products.whiten(table.factor, numbers)
    for row in range(len(numbers)):
        table.whitened[kind, row, column] = numbers[row]


@part
def _score(
    table: _Table, rules: _Rules, vector: Array, scale: float, evidence: Array, room: Array
) -> bool:
    """Writes minus half of each class's squared distance, less for a mean that is in doubt."""
    size, classes = len(vector), len(evidence)
    numbers, inverses, weights = room[0, :size], room[1, :classes], room[2, :classes]
    known = 0.0
    for column in range(classes):
        if not table.is_whitened[column]:
            _whiten_class(table, 0, column, numbers)
            table.is_whitened[column] = True
        weight = (table.by_class[0, column, 0] + table.by_class[1, column, 0]) * scale
        weights[column] = weight = weight + table.examples[column, 0]
        inverses[column] = 1 / weight if weight > 1e-100 else 0.0
        known += min(weight, 1.0)
    if known <= 1e-100:
        return False
    for row in range(size):
        numbers[row] = vector[row]
    products.whiten(table.factor, numbers)
    for row in range(size):
        sums, examples, number = table.whitened[0, row], table.whitened[1, row], numbers[row]
        if not len(sums) == len(examples) == len(inverses) == classes:
            raise IndexError("the classes do not fit")
        for column in range(classes):
            mean = (sums[column] * scale + examples[column]) * inverses[column]
            evidence[column] -= (number - mean) ** 2
    # The dimensions are far from independent, whatever the covariance has learned.
    temper = math.sqrt(max(size / 4, 1.0)) if rules.is_calibrated else 1.0
    best, usual = -math.inf, 0.0
    for column in range(classes):
        evidence[column] /= 2 * temper * (1 + 1 / max(weights[column], 1.0))
        best = max(best, evidence[column]) if inverses[column] else best
    for column in range(classes):
        evidence[column] = max(evidence[column] - best, -_FLOOR if rules.is_calibrated else -1e200)
        usual += evidence[column] * min(weights[column], 1.0) / known if inverses[column] else 0.0
    # A class that has no vector, or whose vectors have faded, scores as the usual class does.
    for column in range(classes):
        share = min(weights[column], 1.0) if inverses[column] else 0.0
        evidence[column] = share * evidence[column] + (1 - share) * usual
    return True
