"""Real numbers: Student's t under a Normal-Inverse-Gamma prior, or the normal density under MLE."""

import math
from typing import NamedTuple

from stream_nb.compiled import Array, kernel, part
from stream_nb.model.families.family import TAILS, Description
from stream_nb.model.families.sums import (
    MEAN,
    WEIGHT,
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
from stream_nb.model.layout import LAPLACE, MLE, PROPORTIONAL, Row, Work
from stream_nb.settings.model import FeatureSettings

_VARIANCE_FLOOR = 1e-9  # of the pooled variance, for a class whose values are all alike under MLE


class NormalInverseGamma(NamedTuple):
    shift: float  # of its centre from the sample's mean; apart, so that large means lose no digits
    kappa: float
    shape: float
    rate: float


class Gaussian(SumsTable):
    name = "gaussian"

    @staticmethod
    def convert(options: FeatureSettings) -> scalars.Conversion:
        return scalars.AS_NUMBER

    def run(self, table: Sums, work: Work, steps: Array) -> None:
        _sweep(table, work, steps)

    def posterior(self, traits: Row, sample: ClassSums, pool: Pool) -> Description:
        from scipy import special  # slow to import, and scoring does without it

        if not _informative(traits, pool):
            return {}
        if traits.smoothing == MLE:
            scale = math.sqrt(_variance(sample, pool))
            return {"predictive": {"family": "normal", "location": sample.mean, "scale": scale}}
        shift, kappa, shape, rate = map(float, _posterior(traits, sample, pool))
        location, doubt = float(sample.mean) + shift, math.sqrt(rate / (shape * kappa))
        return {
            "posterior_mean": location,
            "interval": (location + doubt * special.stdtrit(2 * shape, TAILS)).tolist(),
            "predictive": {
                "family": "student-t",
                "degrees": 2 * shape,
                "location": location,
                "scale": doubt * math.sqrt(kappa + 1),
            },
        }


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
                    value.known = _score(table, step, traits, value, work.evidence[index])
                if step.weight:
                    count_number(table.sums, step, value)


@part
def _score(table: Sums, step: Row, traits: Row, value: Row, evidence: Array) -> bool:
    pool = pooled(table.moments)
    switch = traits.domain > 0 and _only_0_and_1(table.sums, value)
    if pool.weight <= 0 or not (switch or _informative(traits, pool)):
        return False
    for column in range(len(evidence)):
        if switch:
            evidence[column] = _log_share(table.moments, column, step, traits, pool, value.number)
        else:
            sample = sample_of(table.moments, column, step.scale, traits, pool)
            evidence[column] = _log_density(traits, sample, pool, value.number)
    return True


@part
def _informative(traits: Row, pool: Pool) -> bool:
    """Returns whether the field gives evidence. A constant one needs a prior of its own."""
    return traits.listed != 0 or pool.variance > 1e-28 * pool.mean**2 + 1e-200


@part
def _variance(sample: ClassSums, pool: Pool) -> float:
    return max(sample.scatter / sample.weight, _VARIANCE_FLOOR * pool.variance)


@part
def _posterior(traits: Row, sample: ClassSums, pool: Pool) -> NormalInverseGamma:
    # By default the prior is `alpha` observations of all classes together, whatever the unit.
    centre, kappa, shape = pool.mean, traits.alpha, traits.alpha / 2
    rate = shape * pool.variance
    if traits.listed:
        centre, kappa = traits.parameters[0], traits.parameters[1]
        shape, rate = traits.parameters[2], traits.parameters[3]
    n, mean, scatter = sample
    rate += 0.5 * (scatter + kappa * n / (kappa + n) * (mean - centre) ** 2)
    return NormalInverseGamma(kappa / (kappa + n) * (centre - mean), kappa + n, shape + n / 2, rate)


@part
def _log_density(traits: Row, sample: ClassSums, pool: Pool, x: float) -> float:
    distance = x - sample.mean
    if traits.smoothing == MLE:
        variance = _variance(sample, pool)
        return -0.5 * (math.log(2 * math.pi * variance) + min(distance**2 / variance, 1e200))
    shift, kappa, shape, rate = _posterior(traits, sample, pool)
    width = 2 * rate * (kappa + 1) / kappa
    peak = math.lgamma(shape + 0.5) - math.lgamma(shape) - 0.5 * math.log(math.pi * width)
    return peak - (shape + 0.5) * math.log1p(min((distance - shift) ** 2 / width, 1e300))


@part
def _only_0_and_1(sums: Array, value: Row) -> bool:
    """Returns whether this value and all counted ones are 0 or 1, and so equal their squares."""
    only: bool = value.number == 0 or value.number == 1
    for column in range(sums.shape[1]):
        plain, squares = sums[value.field, column, 1, 0], sums[value.field, column, 2, 0]
        only &= abs(plain - squares) <= 1e-12 * squares
    return only


@part
def _log_share(moments: Array, column: int, step: Row, traits: Row, pool: Pool, x: float) -> float:
    """Scores a column of 0 and 1 as a boolean, because no bell curve fits it."""
    n, share = moments[column, WEIGHT], moments[column, MEAN]
    if n <= 0 and traits.smoothing != LAPLACE:
        n, share = pool.weight, pool.mean
    prior = traits.alpha * (step.live * n / pool.weight if traits.smoothing == PROPORTIONAL else 1)
    count = n * step.scale * max(share if x else 1 - share, 0.0)
    return math.log((count + prior) / (n * step.scale + 2 * prior))
