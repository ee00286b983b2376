"""Sums of outcomes along the log, in a fixed number of buckets however long it is."""

from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.metrics.outcomes import Outcomes
from stream_nb.model.layout import resized

_BUCKETS = 256
_SUMS = 4  # correct, predicted, support and confidence
# The learning curve's stretches: ten labels at first, then each a third longer than all before.
_STRETCH_ENDS = np.round(10 * 10 ** (np.arange(120) / 8))


class Rolling(NamedTuple):
    """Holds figures over a window that ends at each bucket.

    NaN stands where there is no support.
    """

    window: int  # in outcomes
    ends: Array
    precision: Array  # by point and class
    recall: Array
    expected_precision: Array  # from the probabilities alone
    error: Array
    cost: Array


class History:
    """Sums the outcomes in a fixed number of buckets.

    When the buckets are full, neighbours merge and each holds twice as many outcomes.
    """

    def __init__(self) -> None:
        self.count = 0
        self._width = 1
        self._by_class = np.zeros((_BUCKETS, _SUMS, 0))
        self._costs = np.zeros((_BUCKETS, 2))  # their sum and their number
        self._times = np.full(_BUCKETS, -np.inf)  # of each bucket's last outcome

    def add(self, outcomes: Outcomes) -> None:
        rows = outcomes.rows
        while self.count + len(rows) > _BUCKETS * self._width:
            self._double()
        buckets = np.arange(self.count, self.count + len(rows)) // self._width
        self.count += len(rows)
        self._sum(outcomes, buckets, 1)
        np.maximum.at(self._times, buckets, rows["time"])

    def revise(self, outcomes: Outcomes, places: Array, sign: int) -> None:
        """Adds or takes away outcomes at earlier places."""
        if len(outcomes) and not self.count:
            # A prediction of no class is no outcome until it is corrected, so it had no place.
            self.count, self._times[0] = 1, 0
        self._sum(outcomes, np.minimum(places, self.count - 1) // self._width, sign)

    def _sum(self, outcomes: Outcomes, buckets: Array, sign: int) -> None:
        rows = outcomes.rows
        classes = len(outcomes.classes)
        self._by_class = resized(self._by_class, _BUCKETS, _SUMS, classes)
        truth, predicted, weights = rows["truth"], rows["predicted"], sign * rows["weight"]
        parts = (
            (truth, truth == predicted),
            (predicted, 1),
            (truth, 1),
            (predicted, rows["confidence"]),
        )
        for index, (columns, amounts) in enumerate(parts):
            slots, counted = buckets * classes + columns, columns >= 0
            sums = np.bincount(slots[counted], (weights * amounts)[counted], _BUCKETS * classes)
            self._by_class[:, index] += sums.reshape(_BUCKETS, classes)
        for index, amounts in enumerate((np.nan_to_num(rows["cost"]), ~np.isnan(rows["cost"]))):
            self._costs[:, index] += np.bincount(buckets, weights * amounts, _BUCKETS)

    def _double(self) -> None:
        half = _BUCKETS // 2
        for sums in (self._by_class, self._costs):
            sums[:half], sums[half:] = sums[::2] + sums[1::2], 0
        self._times[:half] = np.maximum(self._times[::2], self._times[1::2])
        self._times[half:] = -np.inf
        self._width *= 2

    @property
    def _used(self) -> int:
        return -(-self.count // self._width)

    def time_at(self, outcome: float) -> float:
        """Returns the stream's time at the end of the outcome's bucket."""
        return float(self._times[min(max(int(outcome) - 1, 0) // self._width, self._used - 1)])

    def rolling(self) -> Rolling:
        # Wide enough that a class of average size has some support, narrow enough to show a drift.
        wanted = min(max(self.count / 40, 200 * self._by_class.shape[2]), self.count / 6)
        span = max(round(wanted / self._width), 1)

        def windows(sums: Array) -> Array:
            running = np.cumsum(np.insert(sums[: self._used], 0, 0, axis=0), axis=0)
            differences: Array = running[span:] - running[:-span]
            return differences.swapaxes(0, 1)

        correct, predicted, support, hoped = windows(self._by_class)
        ends = np.minimum(np.arange(span, self._used + 1) * self._width, self.count)
        return Rolling(
            window=span * self._width,
            ends=ends,
            precision=divided(correct, predicted),
            recall=divided(correct, support),
            expected_precision=divided(hoped, predicted),
            error=1 - divided(correct.sum(axis=1), support.sum(axis=1)),
            cost=divided(*windows(self._costs)),
        )


class LearningCurve:
    def __init__(self) -> None:
        self.count = 0
        self._sums = np.zeros((4, len(_STRETCH_ENDS)))  # outcomes, wrong, with a loss, their loss

    def add(self, outcomes: Outcomes) -> None:
        numbers = np.arange(self.count, self.count + len(outcomes))
        self.count += len(outcomes)
        stretches = np.searchsorted(_STRETCH_ENDS, numbers, side="right")
        losses = outcomes.log_losses
        each = 1, outcomes.wrong, ~np.isnan(losses), np.nan_to_num(losses)
        for sums, amounts in zip(self._sums, each, strict=True):
            sums += np.bincount(stretches, outcomes.rows["weight"] * amounts, len(sums))

    def points(self) -> tuple[Array, Array, Array]:
        """Returns where each stretch ends, its error rate and its log loss."""
        ends, pooled, sums = [], [], np.zeros(4)
        for end, stretch in zip(_STRETCH_ENDS, self._sums.T, strict=True):
            sums = sums + stretch
            # Few outcomes give a jumpy rate, so short stretches are pooled.
            if sums[0] >= min(max(10, end / 2), max(100, end / 5)):
                ends.append(min(end, self.count))
                pooled.append(sums)
                sums = np.zeros(4)
        if pooled:
            ends[-1], pooled[-1] = self.count, pooled[-1] + sums
        else:
            ends, pooled = [max(self.count, 1)], [sums]
        outcomes, wrong, seen, loss = np.transpose(pooled)
        return np.array(ends), divided(wrong, outcomes), divided(loss, seen)


def divided(parts: Array, wholes: Array) -> Array:
    ratios: Array = np.divide(parts, wholes, out=np.full(parts.shape, np.nan), where=wholes > 1e-6)
    return ratios
