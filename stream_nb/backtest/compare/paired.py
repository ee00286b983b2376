"""A confidence interval on the difference between two backtests of one log.

Neighbouring outcomes in a stream are alike, so an interval from single outcomes is too narrow.
The outcomes are cut into 20 to 40 consecutive blocks, and the blocks are taken as independent.
Every measure is a ratio of two sums, whose variance follows from each block's residual.
"""

import math
import zlib
from typing import NamedTuple

import numpy as np

from stream_nb.backtest.summary import Summary
from stream_nb.compiled import Array
from stream_nb.engine.engine import Result, Run
from stream_nb.errors import InputError, quoted
from stream_nb.metrics.outcomes import LEAST_PROBABILITY, Outcomes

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

    def of(self, summary: Summary) -> float | None:
        holder = summary.classes.get(self.subject) if self.subject else summary
        return getattr(holder, self.figure, None)

    def terms(self, outcomes: Outcomes) -> tuple[Array, Array]:
        """What each outcome adds above and below the line."""
        rows = outcomes.rows
        if self.is_loss:
            losses = rows["cost"]
            if self.figure == "log_loss":
                losses = -np.log(np.maximum(rows["truth_probability"], LEAST_PROBABILITY))
            return np.nan_to_num(losses), ~np.isnan(losses)
        if self.figure == "accuracy":
            return ~outcomes.wrong, np.ones(len(rows))
        is_subject = np.array([*(name == self.subject for name in outcomes.classes), 0], float)
        true, predicted = is_subject[rows["truth"]], is_subject[rows["predicted"]]
        wholes = {"precision": predicted, "recall": true, "f1": (true + predicted) / 2}
        return true * predicted, wholes[self.figure]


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
        self._first_outcome: int | None = None
        self._lines = 0  # a checksum of the scored labels' places

    def add(self, result: Result) -> None:
        self.add_run(result.answer)

    def add_run(self, run: Run) -> None:
        lines = np.array([event.record.offset for event in run.judged], np.int64)
        self._lines = zlib.crc32(lines.tobytes(), self._lines)
        if self._first_outcome is None:
            self._first_outcome = run.plan.first_outcome
        self.add_outcomes(run.outcomes)
        before, after, _ = run.revisions.since(self._first_outcome)
        last = max(self._count - 1, 0)  # a correction may be the first outcome to count
        for sign, outcomes in ((1, after.standing), (-1, before.standing)):
            places = np.minimum(outcomes.rows["number"] - self._first_outcome, last)
            self._sum(outcomes, places, sign)

    def add_outcomes(self, outcomes: Outcomes) -> None:
        first, self._count = self._count, self._count + len(outcomes)
        while self._count > self._size * _MAX_BLOCKS:
            merged = self._sums[:, ::2] + self._sums[:, 1::2]
            self._sums = np.hstack([merged, np.zeros_like(merged)])
            self._size *= 2
        self._sum(outcomes, np.arange(first, self._count), 1)

    def _sum(self, outcomes: Outcomes, places: Array, sign: int) -> None:
        for sums, terms in zip(self._sums, self._measure.terms(outcomes), strict=True):
            sums += sign * np.bincount(places // self._size, terms, _MAX_BLOCKS)

    def pairs_with(self, other: "Blocks") -> bool:
        return (self._count, self._lines) == (other._count, other._lines)

    def interval(self, other: "Blocks") -> tuple[float, float] | None:
        """For this measure less the other's. None for other outcomes, or too few."""
        from scipy.special import stdtrit

        blocks = math.ceil(self._count / self._size)
        supported = self._sums[1].any() and other._sums[1].any()
        if not self.pairs_with(other) or blocks < _MIN_BLOCKS or not supported:
            return None
        (ours, our_residuals), (theirs, their_residuals) = self._fit(), other._fit()
        variance = np.square(our_residuals - their_residuals).sum() * blocks / (blocks - 1)
        margin = float(stdtrit(blocks - 1, (1 + CONFIDENCE) / 2) * math.sqrt(variance))
        return ours - theirs - margin, ours - theirs + margin

    def _fit(self) -> tuple[float, Array]:
        parts, wholes = self._sums
        value = float(parts.sum() / wholes.sum())
        return value, (parts - value * wholes) / wholes.sum()
