"""Weighted sums of outcomes, which estimate all predictions. A ratio without support is None."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from stream_nb.metrics.outcomes import Outcomes, Revisions

CALIBRATION_BINS = 10

_ROUNDING = 1e-6


class ClassTally(NamedTuple):
    """Each label counts for as many predictions as it stands for."""

    correct: float
    predicted: float
    support: float

    @property
    def precision(self) -> float | None:
        return ratio(self.correct, self.predicted)

    @property
    def recall(self) -> float | None:
        return ratio(self.correct, self.support)

    @property
    def f1(self) -> float | None:
        return ratio(2 * self.correct, self.predicted + self.support)


class Tally:
    def __init__(self, *outcomes: Outcomes) -> None:
        self.confusion: dict[tuple[str, str | None], float] = {}  # by truth and prediction
        self.labels: Counter[str] = Counter()  # by class, each counted once
        self.weight = 0.0
        self.loss_sum = self.loss_count = 0.0  # over labels whose class had been seen before
        self.cost_sum = self.cost_count = 0.0
        # By tenth of confidence: predictions, their summed confidence, and how many were right.
        self.reliability = np.zeros((3, CALIBRATION_BINS))
        for part in outcomes:
            self.add(part)

    def revise(self, revisions: Revisions) -> None:
        if len(revisions.after):
            self.add(revisions.after.standing)
            self.add(revisions.before.standing, -1)
            self.confusion = {pair: n for pair, n in self.confusion.items() if n > _ROUNDING}

    def add(self, outcomes: Outcomes, sign: int = 1) -> None:
        outcomes = outcomes.fair
        rows, names = outcomes.rows, [None, *outcomes.classes]
        if not len(rows):
            return
        weights = sign * rows["weight"]
        self.weight += float(weights.sum())
        codes = rows["truth"].astype(np.int64) * len(names) + rows["predicted"] + 1
        pairs, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
        sums = np.bincount(places, weights).tolist()
        for code, count, weight in zip(pairs.tolist(), counts.tolist(), sums, strict=True):
            pair = outcomes.classes[code // len(names)], names[code % len(names)]
            self.confusion[pair] = self.confusion.get(pair, 0) + weight
            self.labels[pair[0]] += sign * count

        losses, costs = outcomes.log_losses, rows["cost"]
        self.loss_sum += float(np.nansum(weights * losses))
        self.loss_count += float(weights[~np.isnan(losses)].sum())
        self.cost_sum += float(np.nansum(weights * costs))
        self.cost_count += float(weights[~np.isnan(costs)].sum())

        made = rows["predicted"] >= 0
        confidence, weights = rows["confidence"][made], weights[made]
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        for index, amounts in enumerate((1, confidence, ~outcomes.wrong[made])):
            self.reliability[index] += np.bincount(bins, weights * amounts, CALIBRATION_BINS)

    @property
    def count(self) -> int:
        return self.labels.total()

    @property
    def classes(self) -> dict[str, ClassTally]:
        """In sort order."""
        predicted, support = defaultdict[str, float](float), defaultdict[str, float](float)
        for (truth, prediction), weight in self.confusion.items():
            support[truth] += weight
            if prediction is not None:
                predicted[prediction] += weight
        return {
            name: ClassTally(self.confusion.get((name, name), 0), predicted[name], support[name])
            for name in sorted({*predicted, *support})
        }

    @property
    def accuracy(self) -> float | None:
        return ratio(float(self.reliability[2].sum()), self.weight)

    @property
    def log_loss(self) -> float | None:
        return ratio(self.loss_sum, self.loss_count)

    @property
    def mean_cost(self) -> float | None:
        return ratio(self.cost_sum, self.cost_count)

    @property
    def calibration_error(self) -> float | None:
        counts, confidence, correct = self.reliability
        return ratio(float(np.abs(confidence - correct).sum()), float(counts.sum()))


def ratio(part: float, whole: float) -> float | None:
    return part / whole if abs(whole) > _ROUNDING else None
