"""Finds each class's lowest threshold that reaches a wanted precision, beyond reasonable doubt."""

import numpy as np

from stream_nb.backtest.summary import ClassThreshold, ThresholdAdvice
from stream_nb.compiled import Array
from stream_nb.engine.predictions import Predictions
from stream_nb.metrics.estimates import Estimate, Z
from stream_nb.metrics.outcomes import Outcomes, Revisions
from stream_nb.metrics.tally import ratio

# Round numbers that can be typed into a config, ever closer towards 1.
_TRIED = np.array(
    [n / 100 for n in range(100)]
    + [round(1 - n / 10**places, places) for places in range(3, 7) for n in range(9, 0, -1)]
)
_PREDICTIONS, _WEIGHTS, _HITS, _SQUARES = range(4)


class Thresholds:
    """Finds the thresholds that reach a wanted precision.

    If `weighted`, labels count as they do in the estimates.
    """

    def __init__(self, wanted: float, weighted: bool) -> None:
        self._wanted, self._weighted = wanted, weighted
        self._sums: dict[str, Array] = {}  # by predicted class, then the highest threshold reached
        self._predictions = 0

    def add(self, predictions: Predictions, outcomes: Outcomes, revisions: Revisions) -> None:
        self._predictions += len(predictions)
        confidence = predictions.probabilities.max(axis=1, initial=0)
        ones = np.ones(len(predictions))
        self._sum(predictions.classes, predictions.labels, confidence, {_PREDICTIONS: ones})
        for sign, part in ((1, outcomes), (1, revisions.after), (-1, revisions.before)):
            part = part.standing
            assert part.decided is not None
            weights = part.decided["weight"] if self._weighted else np.ones(len(part))
            terms = {_WEIGHTS: weights, _HITS: weights * ~part.wrong, _SQUARES: weights**2}
            signed = {index: sign * term for index, term in terms.items()}
            self._sum(list(part.classes), part.rows["predicted"], part.rows["confidence"], signed)

    def _sum(
        self, classes: list[str], labels: Array, confidence: Array, terms: dict[int, Array]
    ) -> None:
        reached = _TRIED.searchsorted(confidence, side="right") - 1
        for column in set(labels.tolist()) - {-1}:
            sums = self._sums.setdefault(classes[column], np.zeros((4, len(_TRIED))))
            own = labels == column
            for index, term in terms.items():
                sums[index] += np.bincount(reached[own], term[own], len(_TRIED))

    def advice(self) -> ThresholdAdvice:
        classes = {name: self._lowest(sums) for name, sums in sorted(self._sums.items())}
        taken = sum(threshold.predictions for threshold in classes.values() if threshold)
        rest = ratio(self._predictions - taken, self._predictions)
        return ThresholdAdvice(self._wanted, classes, rest)

    def _lowest(self, sums: Array) -> ClassThreshold | None:
        from_each = sums[:, ::-1].cumsum(axis=1)[:, ::-1]
        for threshold, (count, weights, hits, squares) in zip(_TRIED, from_each.T, strict=True):
            if weights >= 0.5:
                precision = _wilson(float(hits / weights), float(weights**2 / squares))
                if precision.low >= self._wanted:
                    share = float(count) / self._predictions
                    return ClassThreshold(float(threshold), precision, int(count), share)
        return None


def _wilson(share: float, count: float) -> Estimate:
    """
    >>> round(_wilson(1.0, 100).low, 3)
    0.963
    """
    centre = (count * share + Z**2 / 2) / (count + Z**2)
    margin = Z * max(count * share * (1 - share) + Z**2 / 4, 0) ** 0.5 / (count + Z**2)
    return Estimate(share, max(centre - margin, 0.0), min(centre + margin, 1.0))
