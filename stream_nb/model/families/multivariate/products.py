"""Sums of the products of some numbers with each other, and the linear algebra that reads them.

A symmetric matrix is held as its lower triangle, row after row. As in `sums.py`, each sum is a pair
of floats, so that an outlier can be unlearned without a trace.

Factoring a covariance costs far more than scoring with it. So means follow every label, while a
covariance comes from the `basis`: a copy of the sums that is taken every so many labels, and after
each that is unlearned. The basis depends on the updates alone, and is stored, so every worker and
every restored model scores alike.

These loops stand in for BLAS and LAPACK, whose last bits differ between machines and thread counts.
"""

import math

import numpy as np

from stream_nb.compiled import Array, part
from stream_nb.model.families.sums import exact_sum
from stream_nb.model.layout import Row

PROGRESS = np.dtype([("age", "i8"), ("is_factored", "?")])  # the age is in updates since the basis

MOST_AGE = 256
_AGE_SHARE = 1 / 8  # of the labels so far


@part
def triangle(size: int) -> int:
    """Returns how many numbers a triangle has, which is also where the next row starts."""
    return size * (size + 1) // 2


@part
def add_scaled(sums: Array, errors: Array, numbers: Array, factor: float) -> None:
    """Adds a multiple of the numbers to the sums. All three must be equally long."""
    if not len(sums) == len(errors) == len(numbers):  # so the loop needs no checks of its own
        raise IndexError("the sums do not fit")
    for index in range(len(numbers)):
        sums[index], error = exact_sum(sums[index], factor * numbers[index])
        errors[index] += error


@part
def add_products(sums: Array, errors: Array, numbers: Array, weight: float) -> None:
    for row in range(len(numbers)):
        if numbers[row]:
            start, end = triangle(row), triangle(row + 1)
            add_scaled(
                sums[start:end], errors[start:end], numbers[: row + 1], weight * numbers[row]
            )


@part
def is_due(progress: Row, step: Row, labels: float, most_age: int) -> bool:
    """Counts an update, and says whether to take a new basis after it."""
    progress.age += 1
    if step.weight > 0 and progress.age < min(_AGE_SHARE * labels, most_age):
        return False
    progress.age, progress.is_factored = 0, False
    return True


@part
def take_basis(basis: Array, sums: Array, errors: Array, scale: float) -> None:
    """The basis is in today's units, so it need not fade."""
    if not len(sums) == len(errors) == len(basis):
        raise IndexError("the basis does not fit")
    for index in range(len(basis)):
        basis[index] = (sums[index] + errors[index]) * scale


@part
def _subtract(target: Array, numbers: Array, factor: float) -> None:
    if len(target) != len(numbers):
        raise IndexError("the rows do not fit")
    for index in range(len(numbers)):
        target[index] -= factor * numbers[index]


@part
def factorise(matrix: Array, size: int, least: Array) -> None:
    """Turns a covariance, given above the diagonal, into its Cholesky factor.

    No number's variance, given the ones before it, falls below its `least`.
    """
    for row in range(size):
        own = matrix[row, row:size]
        for above in range(row):
            _subtract(own, matrix[above, row:size], matrix[above, row])
        is_sound = own[0] >= least[row] / 2  # it is not, if what was never learned is unlearned
        deviation = math.sqrt(own[0] if is_sound else least[row])
        for index in range(len(own)):
            own[index] = own[index] / deviation if is_sound else 0.0
        own[0] = deviation


@part
def whiten(factor: Array, numbers: Array) -> None:
    """Turns deviations into independent ones of variance 1. A NaN is missing, and stays so."""
    size = len(numbers)
    for row in range(size):
        numbers[row] = own = numbers[row] / factor[row, row]
        if not math.isnan(own):
            _subtract(numbers[row + 1 :], factor[row, row + 1 : size], own)


def add_sums(ours: Array, theirs: Array) -> None:
    """Adds pairs of floats. The first axis of each holds the sums, and then their errors."""
    ours[0], error = exact_sum(ours[0], theirs[0])
    ours[1] += theirs[1] + error
