"""Precision-recall curves, from histograms of the probabilities that each class was given."""

from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.layout import resized

_BINS = 1024
_MOST_LOG_ODDS = 36.0  # beyond this, a float's probability is 1


class Curve(NamedTuple):
    recall: Array  # as the threshold falls
    precision: Array

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


class Curves:
    """Collects each class's precision-recall curve, in bins.

    Bins are even in log-odds, since Naive Bayes crowds its probabilities near 0 and 1.
    """

    def __init__(self) -> None:
        self._count = 0.0
        self._all = np.zeros((0, _BINS))
        self._true = np.zeros((0, _BINS))

    def add(self, served: Array, truths: Array, weights: Array) -> None:
        classes = served.shape[1]
        known = len(self._all)
        self._all, self._true = resized(self._all, classes), resized(self._true, classes)
        self._all[known:, 0] = self._count  # a class had probability 0 before it appeared
        self._count += float(weights.sum())
        with np.errstate(divide="ignore"):
            log_odds = np.log(served / np.maximum(1 - served, 0))
        places = (log_odds + _MOST_LOG_ODDS) * (_BINS / 2 / _MOST_LOG_ODDS)
        bins = places.clip(0, _BINS - 1).astype(np.intp) + np.arange(classes) * _BINS
        np.add.at(self._all.reshape(-1), bins.reshape(-1), weights.repeat(classes))
        np.add.at(self._true.reshape(-1), bins[np.arange(len(bins)), truths], weights)

    def curve(self, column: int) -> Curve | None:
        """Returns a class's curve, or None if no outcome had that class."""
        filled = self._all[column, ::-1] > 1e-6
        flagged = self._all[column, ::-1].cumsum()[filled]
        found = self._true[column, ::-1].cumsum()[filled]
        return Curve(found / found[-1], found / flagged) if found.any() else None
