"""Each class's sums of 1, x and x squared: what the numeric families share.

Each sum is a pair of floats whose second holds the first's rounding error. So the sums add and
subtract like counts, and still give the spread of values near 1e9 or after an outlier is unlearned.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array, part
from stream_nb.model.families.family import (
    SLACK,
    Context,
    Description,
    Example,
    Family,
    Inquiry,
    Placing,
    Stored,
    parsed,
)
from stream_nb.model.layout import MLE, RESIDUE, Row, Work, resized
from stream_nb.settings.model import PRIOR_PARAMETERS, FeatureSettings, ModelSettings
from stream_nb.storage.encoding import from_bytes, to_bytes

WEIGHT, MEAN, SCATTER = range(3)
_FORGOTTEN = 2.0**-300


class Sums(NamedTuple):
    """The table as kernels see it."""

    family: int
    sums: Array  # field, class, power of x, value and error
    moments: Array  # room for one field's: by class, the weight, the mean and the scatter


class ClassSums(NamedTuple):
    weight: float
    mean: float
    scatter: float  # the sum of squared deviations


class Pool(NamedTuple):
    """All classes' values together."""

    weight: float
    mean: float
    variance: float


class SavedSums(msgspec.Struct):
    sums: bytes


class SumsTable(Family):
    """The base of the numeric families. Each counts the fields whose type is its name."""

    def __init__(self, context: Context) -> None:
        self._number = context.number
        self.sums = np.zeros((0, 0, 3, 2))

    @abstractmethod
    def run(self, table: Sums, work: Work, steps: Array) -> None:
        """Runs the family's kernel over the steps."""

    @abstractmethod
    def posterior(self, traits: Row, sample: ClassSums, pool: Pool) -> Description:
        """Returns `predictive`, `posterior_mean` and `interval`, or nothing if it is unscored."""

    @classmethod
    def takes(cls, field_type: str, options: FeatureSettings) -> bool:
        return field_type == cls.name

    @staticmethod
    def traits(field_type: str, options: FeatureSettings) -> dict[str, object]:
        if not options.prior:
            return {}
        parameters = [options.prior[name] for name in PRIOR_PARAMETERS[field_type]]
        return {"listed": 1, "parameters": [*parameters, 0, 0, 0][:4]}

    @classmethod
    def most_bytes(cls, settings: ModelSettings, classes: int) -> int:
        return 2 * settings.max_fields * classes * 3 * 2 * 8  # twice over, as it grows

    def size(self) -> None:
        return None

    def fit(self, fields: int, classes: int) -> None:
        self.sums = resized(self.sums, fields, classes)

    def sweep(self, work: Work, first: int, end: int, serials: Mapping[int, int]) -> None:
        table = Sums(self._number, self.sums, np.empty((self.sums.shape[1], 3)))
        self.run(table, work, work.steps[first:end])

    def decay(self, factor: float) -> None:
        self.sums *= factor
        self.sums[self.sums[:, :, 0, 0] < _FORGOTTEN] = 0

    def counted(self) -> Array:
        return np.flatnonzero(self.sums[:, :, 0, 0].any(axis=1))

    def export(self, fields: Array, columns: Array) -> Stored:
        return {"sums": to_bytes(self.sums[np.ix_(fields, columns)], "<f8")}

    def add(self, stored: Stored, placing: Placing) -> None:
        size, own = (len(placing.fields), len(placing.columns)), placing.fields >= 0
        sums = from_bytes(parsed(stored, SavedSums).sums, "<f8", *size, 3, 2)[own] * placing.factor
        add = _add
        for (theirs, ours), power in product(enumerate(placing.columns.tolist()), range(3)):
            if ours >= 0:
                add(self.sums, placing.fields[own], ours, power, *sums[:, theirs, power].T)

    def moments(self, field: int) -> Array:
        moments = np.empty((self.sums.shape[1], 3))
        set_moments(self.sums, field, moments)
        return moments

    def describe(self, inquiry: Inquiry) -> Description:
        moments, scale, traits = self.moments(inquiry.field), inquiry.now.scale, inquiry.traits
        pool, classes = pooled(moments), {}
        for name, column in inquiry.columns.items():
            weight, mean, scatter = moments[column].tolist()
            classes[name] = {
                "count": weight * scale,
                "mean": mean if weight else None,
                "deviation": math.sqrt(scatter / weight) if weight else None,
                **dict.fromkeys(("posterior_mean", "interval", "predictive")),
            }
            if pool.weight > 0:
                sample = sample_of(moments, column, scale, traits, pool)
                classes[name] |= self.posterior(traits, sample, pool)
        return {"classes": classes}

    def lacking(self, example: Example) -> list[int]:
        """Returns the fields that would be left with a negative variance or too many values."""
        work, column, weight, others, scale = example
        left, faulty = self.sums[:, column, 0, 0] * scale, []
        for value in work.values[work.fields["family"][work.values["field"]] == self._number]:
            field, number = int(value["field"]), float(value["number"])
            count, mean, scatter = self.moments(field)[column] * (scale, 1, scale)
            left[field] -= weight
            distance = max(abs(number - mean) - 1e-9 * abs(mean), 0)
            spread = (weight - SLACK) * count * distance**2
            if left[field] < -SLACK or spread > (left[field] + SLACK) * scatter * (1 + SLACK):
                faulty.append(field)
        return [*faulty, *np.flatnonzero(left > others + SLACK).tolist()]


@part
def pooled(moments: Array) -> Pool:
    weight = mean = variance = 0.0
    for column in range(len(moments)):
        weight += moments[column, WEIGHT]
        mean += moments[column, WEIGHT] * moments[column, MEAN]
    if weight > 0:
        mean /= weight
        for column in range(len(moments)):
            between = moments[column, WEIGHT] * (moments[column, MEAN] - mean) ** 2
            variance += (moments[column, SCATTER] + between) / weight
    return Pool(weight, mean, variance)


@part
def sample_of(moments: Array, column: int, scale: float, traits: Row, pool: Pool) -> ClassSums:
    """Returns a class's sample in today's units. Under MLE, an empty class takes the pool's."""
    weight = moments[column, WEIGHT] * scale
    if weight <= 0 and traits.smoothing == MLE:
        return ClassSums(1.0, pool.mean, pool.variance)
    return ClassSums(weight, moments[column, MEAN], moments[column, SCATTER] * scale)


@part
def set_moments(sums: Array, field: int, moments: Array) -> None:
    for column in range(len(moments)):
        weight = sums[field, column, 0, 0]
        mean = scatter = 0.0
        if weight > 0:
            mean = sums[field, column, 1, 0] / weight
            first = _about(sums, field, column, 1, mean)
            scatter = _about(sums, field, column, 2, mean) - first * (mean + first / weight)
            mean += first / weight
        moments[column, WEIGHT], moments[column, MEAN] = weight, mean
        moments[column, SCATTER] = max(scatter, 0.0)


@part
def _about(sums: Array, field: int, column: int, power: int, mean: float) -> float:
    """Returns one sum, less the mean times the sum of the next lower power."""
    value, error = _exact_product(sums[field, column, power - 1, 0], mean)
    error += sums[field, column, power - 1, 1] * mean
    high: float = sums[field, column, power, 0] - value
    low: float = sums[field, column, power, 1] - error
    return high + low


@part
def count_number(sums: Array, step: Row, value: Row) -> None:
    amount, error = step.weight, 0.0
    for power in range(3):
        _add(sums, value.field, step.label, power, amount, error)
        carried = error * value.number
        amount, error = _exact_product(amount, value.number)
        error += carried
    if step.weight < 0 and sums[value.field, step.label, 0, 0] * step.scale < RESIDUE:
        for power in range(3):
            sums[value.field, step.label, power, 0] = sums[value.field, step.label, power, 1] = 0.0


@part
def _add(sums: Array, field: Row, column: int, power: int, value: Row, error: Row) -> None:
    high, low = exact_sum(sums[field, column, power, 0], value)
    high, low = exact_sum(high, low + (sums[field, column, power, 1] + error))
    sums[field, column, power, 0], sums[field, column, power, 1] = high, low


@part
def exact_sum(a: float, b: float) -> tuple[float, float]:
    """Returns the sum and its rounding error, by Knuth's method."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@part
def _exact_product(a: float, b: float) -> tuple[float, float]:
    """Returns the product and its rounding error, by Dekker's method."""
    a_high = a * 134217729.0 - (a * 134217729.0 - a)
    b_high = b * 134217729.0 - (b * 134217729.0 - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
