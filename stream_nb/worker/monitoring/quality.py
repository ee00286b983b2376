"""Sums of outcomes as counters. A counter cannot fall, so a revision is added and removed."""

from collections.abc import Iterable, Iterator

from stream_nb.metrics.outcomes import Outcomes, Revisions
from stream_nb.metrics.tally import CALIBRATION_BINS, Tally

BINS = [f"{(index + 1) / CALIBRATION_BINS:.1f}" for index in range(CALIBRATION_BINS)]
CHANGES = ("added", "removed")


class Changes:
    def __init__(self) -> None:
        self.added, self.removed = Tally(), Tally()
        self._costs = dict.fromkeys(CHANGES, 0.0)  # kept apart, since a cost may be negative

    def count(self, outcomes: Outcomes, sign: int) -> None:
        tally = self.added if sign > 0 else self.removed
        before = tally.cost_sum
        tally.add(outcomes)
        cost = sign * (tally.cost_sum - before)
        self._costs["added" if cost > 0 else "removed"] += abs(cost)

    def revise(self, revisions: Revisions) -> None:
        if len(revisions.after):
            self.count(revisions.after.standing, 1)
            self.count(revisions.before.standing, -1)

    def sums(self, classes: Iterable[str]) -> Iterator[tuple[list[str], float]]:
        """Each with its change, figure and class. Known classes start at 0."""
        for change, tally in zip(CHANGES, (self.added, self.removed), strict=True):
            counts = tally.classes
            for name in dict.fromkeys([*classes, *counts]):
                sums = counts.get(name, (0, 0, 0))
                for figure, value in zip(("correct", "predicted", "support"), sums, strict=True):
                    yield [change, figure, name], value
            yield [change, "log_loss_sum", ""], tally.loss_sum
            yield [change, "log_loss_count", ""], tally.loss_count
            yield [change, "cost_sum", ""], self._costs[change]
            yield [change, "cost_count", ""], tally.cost_count

    def series(self, classes: Iterable[str]) -> Iterator[tuple[list[str], float]]:
        """The sums, and those for calibration. Each with its change, figure, class and bin."""
        yield from (([*labels, ""], value) for labels, value in self.sums(classes))
        for change, tally in zip(CHANGES, (self.added, self.removed), strict=True):
            figures = ("confidence", "confident_correct")
            for figure, row in zip(figures, tally.reliability[1:].tolist(), strict=True):
                for name, value in zip(BINS, row, strict=True):
                    yield [change, figure, "", name], value
