"""Counts of things: the negative binomial under a Gamma prior, or the Poisson mass under MLE."""

import math

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.families.family import TAILS, Description
from stream_nb.model.families.sums import (
    ClassSums,
    Pool,
    Sums,
    SumsTable,
    count_number,
    pooled,
    sample_of,
    set_moments,
)
from stream_nb.model.input import scalars
from stream_nb.model.input.features import Value
from stream_nb.model.layout import MLE, Row, Work
from stream_nb.settings.model import FeatureSettings


class Poisson(SumsTable):
    name = "poisson"

    @staticmethod
    def convert(options: FeatureSettings) -> scalars.Conversion:
        return scalars.Conversion(_whole_number)

    def run(self, table: Sums, work: Work, steps: Array) -> None:
        _sweep(table, work, steps)

    def posterior(self, traits: Row, sample: ClassSums, pool: Pool) -> Description:
        from scipy import special  # slow to import, and scoring does without it

        if not _informative(traits, pool):
            return {}
        if traits.smoothing == MLE:
            return {"predictive": {"family": "poisson", "mean": sample.mean}}
        shape, rate = map(float, _posterior(traits, sample, pool))
        return {
            "posterior_mean": shape / rate,
            "interval": (special.gammaincinv(shape, TAILS) / rate).tolist(),
            "predictive": {"family": "negative-binomial", "shape": shape, "rate": rate},
        }


def _whole_number(name: str, value: Value) -> float | None:
    number = scalars.number(name, value)
    if number is not None and not (0 <= number <= 1e15 and number.is_integer()):
        raise scalars.mismatch(name, value, "a count (a whole number from 0 to 1e15)")
    return number


@kernel
def _sweep(table: Sums, work: Work, steps: Array) -> None:
    for number in range(len(steps)):
        step = steps[number]
        for index in range(step.first_value, step.end_value):
            value = work.values[index]
            traits = work.fields[value.field]
            if traits.family == table.family:
                if step.scored:
                    set_moments(table.sums, value.field, table.moments)
                    pool = pooled(table.moments)
                    value.known = pool.weight > 0 and _informative(traits, pool)
                    for column in range(len(table.moments) if value.known else 0):
                        sample = sample_of(table.moments, column, step.scale, traits, pool)
                        work.evidence[index, column] = _log_mass(traits, sample, pool, value.number)
                if step.weight:
                    count_number(table.sums, step, value)


@part
def _informative(traits: Row, pool: Pool) -> bool:
    return traits.listed != 0 or pool.mean > 0


@part
def _posterior(traits: Row, sample: ClassSums, pool: Pool) -> tuple[float, float]:
    """Returns the Gamma's shape and rate. The default prior has the mean of all classes."""
    if traits.listed:
        shape, rate = traits.parameters[0], traits.parameters[1]
    else:
        shape, rate = traits.alpha, traits.alpha / pool.mean
    return shape + sample.weight * sample.mean, rate + sample.weight


@part
def _log_mass(traits: Row, sample: ClassSums, pool: Pool, number: float) -> float:
    x = abs(number)
    if traits.smoothing == MLE:
        return (x * math.log(sample.mean) if x else 0.0) - sample.mean - math.lgamma(x + 1)
    shape, rate = _posterior(traits, sample, pool)
    ways = math.lgamma(x + shape) - math.lgamma(shape) - math.lgamma(x + 1)
    return ways - shape * math.log1p(1 / rate) - x * math.log1p(rate)
