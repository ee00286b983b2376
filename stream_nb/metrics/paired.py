"""A confidence interval on the difference between two models, on the same labels.

Neighbouring outcomes in a stream are alike, so an interval from single outcomes is too narrow.
The outcomes are cut into 20 to 40 consecutive blocks, and the blocks are taken as independent.
Every measure is a ratio of two sums, whose variance follows from each block's residual.
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import InputError, quoted
from stream_nb.metrics.outcomes import Outcomes
from stream_nb.metrics.sums import Array

CONFIDENCE = 0.95

_MAX_BLOCKS = 40
_MIN_BLOCKS = 10


class Measure(NamedTuple):
    figure: str
    subject: str = ""  # a class

    def __str__(self) -> str:
        return f"{self.subject}.{self.figure}" if self.subject else self.figure

    @property
    def is_loss(self) -> bool:
        return self.figure in ("log_loss", "cost")

    def of(self, summary: Any) -> float | None:
        holder = summary.classes.get(self.subject) if self.subject else summary
        return getattr(holder, self.figure, None)

    def terms(self, outcomes: Outcomes) -> tuple[Array, Array]:
        """What each outcome adds above and below the line."""
        parts, wholes = self._unweighted(outcomes)
        return parts * outcomes.rows["weight"], wholes * outcomes.rows["weight"]

    def _unweighted(self, outcomes: Outcomes) -> tuple[Array, Array]:
        rows = outcomes.rows
        if self.is_loss:
            losses = outcomes.log_losses if self.figure == "log_loss" else rows["cost"]
            return np.nan_to_num(losses), ~np.isnan(losses)
        if self.figure == "accuracy":
            return ~outcomes.wrong, np.ones(len(rows))
        is_subject = np.array([*(name == self.subject for name in outcomes.classes), 0], float)
        true, predicted = is_subject[rows["truth"]], is_subject[rows["predicted"]]
        wholes = {"precision": predicted, "recall": true, "f1": (true + predicted) / 2}
        return true * predicted, wholes[self.figure]


OVERALL = tuple(map(Measure, ("accuracy", "log_loss", "cost")))


def on_same_labels(by_model: Mapping[str, Outcomes]) -> dict[str, Outcomes]:
    """Of one partition's outcomes, the standing ones that every model was judged on, row by row."""
    numbers = reduce(np.intersect1d, (own.fair.rows["number"] for own in by_model.values()))
    numbers = numbers[numbers >= 0]
    shared = {name: own[np.isin(own.rows["number"], numbers)] for name, own in by_model.items()}
    stands = np.all([own.rows["truth"] >= 0 for own in shared.values()], axis=0)
    shared = {name: own[stands] for name, own in shared.items()}  # copies, which may be changed
    # A class that was new to one model gives it no log loss, so the others get none either.
    unseen = np.any([np.isnan(own.rows["truth_probability"]) for own in shared.values()], axis=0)
    for outcomes in shared.values():
        outcomes.rows["truth_probability"][unseen] = np.nan
    return shared


def parse_measure(text: str) -> Measure:
    subject, _, figure = text.strip().rpartition(".")
    known = ("precision", "recall", "f1") if subject else ("accuracy", "log_loss", "cost")
    if figure not in known:
        raise InputError(
            f"--by {quoted(text)}: expected accuracy, log_loss, cost, CLASS.precision, "
            "CLASS.recall or CLASS.f1"
        )
    return Measure(figure, subject)


class Blocks:
    """A measure's two sums for each block. Neighbours merge when there are too many."""

    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._size = 1
        self._sums = np.zeros((2, _MAX_BLOCKS))
        self._count = 0

    def add_outcomes(self, outcomes: Outcomes) -> None:
        first, self._count = self._count, self._count + len(outcomes)
        while self._count > self._size * _MAX_BLOCKS:
            merged = self._sums[:, ::2] + self._sums[:, 1::2]
            self._sums = np.hstack([merged, np.zeros_like(merged)])
            self._size *= 2
        self._sum(outcomes, np.arange(first, self._count), 1)

    def revise(self, outcomes: Outcomes, places: Array, sign: int) -> None:
        """A correction may be the first outcome to count, and so have no place."""
        self._sum(outcomes, np.minimum(places, max(self._count - 1, 0)), sign)

    def _sum(self, outcomes: Outcomes, places: Array, sign: int) -> None:
        for sums, terms in zip(self._sums, self._measure.terms(outcomes), strict=True):
            sums += sign * np.bincount(places // self._size, terms, _MAX_BLOCKS)

    def pairs_with(self, other: "Blocks") -> bool:
        return self._count == other._count

    def less(self, other: "Blocks") -> float | None:
        supported = self._sums[1].sum() > 0 and other._sums[1].sum() > 0
        return self._fit()[0] - other._fit()[0] if supported else None

    def interval(self, other: "Blocks") -> tuple[float, float] | None:
        """For this measure less the other's. None for other outcomes, or too few."""
        from scipy.special import stdtrit

        blocks = math.ceil(self._count / self._size)
        if not self.pairs_with(other) or blocks < _MIN_BLOCKS or self.less(other) is None:
            return None
        (ours, our_residuals), (theirs, their_residuals) = self._fit(), other._fit()
        variance = np.square(our_residuals - their_residuals).sum() * blocks / (blocks - 1)
        margin = float(stdtrit(blocks - 1, (1 + CONFIDENCE) / 2) * math.sqrt(variance))
        return ours - theirs - margin, ours - theirs + margin

    def _fit(self) -> tuple[float, Array]:
        parts, wholes = self._sums
        value = float(parts.sum() / wholes.sum())
        return value, (parts - value * wholes) / wholes.sum()
