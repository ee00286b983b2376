"""Precision and recall over all predictions, estimated from the labels that were asked for.

A label that had the chance p of being asked for stands for 1/p predictions. Each figure is the
weighted hits over the weighted hits and misses. The Prometheus rules repeat this arithmetic.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_nb.metrics.outcomes import Outcomes, Revisions
from stream_nb.metrics.sums import NamedSums

MIN_LABELS = 10
Z = 1.96  # for 95%

FIGURES = "accuracy", "precision", "recall", "action_precision"
ACCURACY, PRECISION, RECALL, ACTION_PRECISION = FIGURES


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


class Sample(NamedTuple):
    """The sums behind one figure. A label of weight w adds w(w - 1) to a variance."""

    labels: float = 0
    hits: float = 0
    misses: float = 0
    hits_variance: float = 0
    misses_variance: float = 0

    @property
    def share(self) -> float | None:
        return self.hits / (self.hits + self.misses) if self.labels >= 1 else None

    def estimate(self, least_chance: float) -> Estimate | None:
        """`least_chance` is the lowest that any of these predictions had of a label.

        A sample can miss every mistake among the predictions that it seldom draws. So the hits
        and the misses each get a score interval that allows for unseen ones of the greatest
        weight, and the two are combined as in Zou and Donner's MOVER.

        >>> no_misses = Sample(labels=30, hits=600, hits_variance=30 * 20 * 19)
        >>> round(no_misses.estimate(0.05).low, 3), no_misses.estimate(0)
        (0.892, None)
        """
        if self.labels < MIN_LABELS or not least_chance:
            return None
        hits, misses, unseen = max(self.hits, 0), max(self.misses, 0), 1 / least_chance - 1
        fewer_hits, more_hits = _limits(hits, self.hits_variance, unseen)
        fewer_misses, more_misses = _limits(misses, self.misses_variance, unseen)
        value = hits / (hits + misses)

        def margin(other_hits: float, other_misses: float) -> float:
            by_hits = other_hits / (other_hits + misses) if misses else value
            by_misses = hits / (hits + other_misses) if hits else value
            return math.hypot(by_hits - value, by_misses - value)

        low, high = value - margin(fewer_hits, more_misses), value + margin(more_hits, fewer_misses)
        return Estimate(value, max(low, 0.0), min(high, 1.0))


def _limits(total: float, variance: float, unseen: float) -> tuple[float, float]:
    """The totals T for which (T - total)² = Z² (variance + unseen (T - total))."""
    shift = Z**2 * unseen / 2
    spread = math.sqrt(shift**2 + Z**2 * max(variance, 0))
    # Downwards, the variance shrinks no faster than that of the labels that were seen.
    lean = Z**2 * max(variance, 0) / total / 2 if total else 0
    return total + lean - math.sqrt(lean**2 + Z**2 * max(variance, 0)), total + shift + spread


class Samples:
    """By figure and name; the accuracy has the name "".

    With `of_all`, it also takes the labels that a backtest's policy has withheld.
    """

    def __init__(self, of_all: bool = False) -> None:
        self._of_all = of_all
        self._sums = {figure: NamedSums() for figure in FIGURES}
        self.arrived = 0  # labels that the audit had requested

    def __getitem__(self, figure: str) -> dict[str, Sample]:
        return {name: Sample(*sums.tolist()) for name, sums in sorted(self._sums[figure].items())}

    def revise(self, revisions: Revisions) -> None:
        if len(revisions.after):
            self.add(revisions.after.standing)
            self.add(revisions.before.standing, -1)

    def add(self, outcomes: Outcomes, sign: int = 1) -> None:
        rows, decided = outcomes.rows, outcomes.decided
        if decided is None or not len(rows):
            return
        self.arrived += sign * int(np.count_nonzero(decided["requested"]))
        weights = (rows if self._of_all else decided)["weight"]
        if not weights.any():
            return
        labels, variances = sign * (weights > 0), sign * weights * (weights - 1)
        weights, correct = sign * weights, 1.0 - outcomes.wrong
        for figure, names, places, hit in (
            (ACCURACY, [""], np.zeros(len(rows), int), correct),
            (PRECISION, outcomes.classes, rows["predicted"], correct),
            (RECALL, outcomes.classes, rows["truth"], correct),
            (ACTION_PRECISION, outcomes.actions, decided["action"], decided["right"]),
        ):
            miss = 1 - hit
            terms = weights * hit, weights * miss, variances * hit, variances * miss
            self._sums[figure].add(names, places, labels * (hit + miss), *terms)
