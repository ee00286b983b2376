"""Sums of outcomes, and the ratios that follow. A ratio without support is None, never 0."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stream_nb.metrics.outcomes import Outcomes, Revisions

CALIBRATION_BINS = 10


class ClassTally(NamedTuple):
    correct: int
    predicted: int
    support: int  # labels of this class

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
        self.confusion: Counter[tuple[str, str | None]] = Counter()  # by truth and prediction
        self.count = 0
        self.loss_sum, self.loss_count = 0.0, 0  # over labels whose class had been seen before
        self.cost_sum, self.cost_count = 0.0, 0
        # By tenth of confidence: predictions, their summed confidence, and how many were right.
        self.reliability = np.zeros((3, CALIBRATION_BINS))
        for part in outcomes:
            self.add(part)

    def revise(self, revisions: Revisions) -> None:
        if len(revisions.after):
            self.add(revisions.after.standing)
            self.add(revisions.before.standing, -1)
            self.confusion = +self.confusion

    def add(self, outcomes: Outcomes, sign: int = 1) -> None:
        rows, names = outcomes.rows, [None, *outcomes.classes]
        if not len(rows):
            return
        self.count += sign * len(rows)
        codes = rows["truth"].astype(np.int64) * len(names) + rows["predicted"] + 1
        pairs, counts = np.unique(codes, return_counts=True)
        for pair, count in zip(pairs.tolist(), (sign * counts).tolist(), strict=True):
            self.confusion[outcomes.classes[pair // len(names)], names[pair % len(names)]] += count

        losses = outcomes.log_losses
        self.loss_sum += sign * float(losses.sum())
        self.loss_count += sign * len(losses)
        costs = rows["cost"][~np.isnan(rows["cost"])]
        self.cost_sum += sign * float(costs.sum())
        self.cost_count += sign * len(costs)

        made = rows["predicted"] >= 0
        confidence = rows["confidence"][made]
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        for index, amounts in enumerate((None, confidence, ~outcomes.wrong[made])):
            self.reliability[index] += sign * np.bincount(bins, amounts, CALIBRATION_BINS)

    @property
    def classes(self) -> dict[str, ClassTally]:
        """In sort order."""
        predicted: Counter[str] = Counter()
        support: Counter[str] = Counter()
        for (truth, prediction), count in self.confusion.items():
            support[truth] += count
            if prediction is not None:
                predicted[prediction] += count
        return {
            name: ClassTally(self.confusion[name, name], predicted[name], support[name])
            for name in sorted({*predicted, *support})
        }

    @property
    def accuracy(self) -> float | None:
        return ratio(float(self.reliability[2].sum()), self.count)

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
    return part / whole if whole else None
