"""The trade between how many events are decided without a person, and how many of those rightly.

An event is left to a person if it gets no action, or one that is right for no class.
"""

from collections.abc import Sequence

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.predictions import Predictions
from stream_nb.metrics.estimates import Sample
from stream_nb.metrics.outcomes import Outcomes
from stream_nb.settings.decision import DecisionSettings
from stream_nb.settings.model import REST


class Trade:
    """Gives sums that have a column for the decision rule, and then one for each threshold.

    At a threshold, the most probable class is taken whenever its probability reaches that.
    """

    def __init__(self, settings: DecisionSettings, thresholds: Sequence[float]) -> None:
        self._settings, self._thresholds = settings, np.array(thresholds)
        self._cheapest = _cheapest(settings.loss)

    @property
    def can_decline(self) -> bool:
        settings = self._settings
        hedges = settings.rule == "risk" and len(self._cheapest) < len(settings.loss)
        return hedges or settings.rule == "threshold" or settings.otherwise is not None

    def automatic_actions(self, classes: Sequence[str]) -> set[str]:
        return self._cheapest if self._settings.rule == "risk" else set(classes)

    def no_decisions(self) -> Array:
        return np.zeros(1 + len(self._thresholds))

    def no_labels(self) -> Array:
        return np.zeros((len(Sample._fields), 1 + len(self._thresholds)))

    def decisions(self, predictions: Predictions, indices: Array | slice) -> Array:
        """Counts the predictions that are decided without a person."""
        labels, choices = predictions.labels[indices], predictions.choices[indices]
        confidence = predictions.probabilities[indices].max(axis=1, initial=0)
        is_automatic, reached = self._sort(predictions, labels, choices, confidence)
        return np.append(is_automatic.sum(), self._from_each(reached, None))

    def labels(self, outcomes: Outcomes, weighted: bool = True) -> Array:
        """Returns a row for each term of a `Sample` of those decisions.

        If `weighted`, labels count as they do in the estimates.
        """
        outcomes, sums = outcomes.standing, self.no_labels()
        rows, decided = outcomes.rows, outcomes.decided
        if decided is None or not len(rows):
            return sums
        weights = decided["weight"] if weighted else np.ones(len(rows))
        is_automatic, reached = self._sort(
            outcomes, rows["predicted"], decided["action"], rows["confidence"]
        )
        sums[:, 0] = [term.sum() for term in _terms(weights * is_automatic, decided["right"] == 1)]
        sums[:, 1:] = [self._from_each(reached, term) for term in _terms(weights, ~outcomes.wrong)]
        return sums

    def _sort(
        self, names: Predictions | Outcomes, labels: Array, choices: Array, confidence: Array
    ) -> tuple[Array, Array]:
        """Returns whether each decision was automatic, and how many thresholds it reaches.

        One that was declined for another reason than doubt, such as `min_labels`, reaches none.
        """
        settings, automatic = self._settings, self.automatic_actions(names.classes)
        is_automatic = np.array([*(name in automatic for name in names.actions), False])[choices]
        if settings.rule == "risk":
            is_open = np.array([*(name in settings.loss for name in names.actions), False])[choices]
        elif settings.rule == "threshold":
            given = settings.thresholds
            needed = np.array([*(given.get(name, given.get(REST, 0)) for name in names.classes), 0])
            is_open = is_automatic | (confidence < needed[labels])
        else:
            is_open = is_automatic
        reached = self._thresholds.searchsorted(confidence, side="right")
        return is_automatic, reached * (is_open & (labels >= 0))

    def _from_each(self, reached: Array, amounts: Array | None) -> Array:
        return np.bincount(reached, amounts, len(self._thresholds) + 1)[:0:-1].cumsum()[::-1]


def _terms(weights: Array, is_right: Array) -> list[Array]:
    variances = weights * (weights - 1)
    sides = (is_right, ~is_right)
    return [weights > 0, *(term * side for term in (weights, variances) for side in sides)]


def _cheapest(loss: dict[str, dict[str, float]]) -> set[str]:
    """Returns the actions that cost least for some class.

    A class that the matrix does not name is no such class, since even a review is free for it.

    >>> sorted(_cheapest({"keep": {"spam": 1}, "drop": {"ham": 9}, "ask": {"ham": 1, "spam": 1}}))
    ['drop', 'keep']
    """
    named = {name for costs in loss.values() for name in costs}
    least = {name: min(costs.get(name, 0) for costs in loss.values()) for name in named}
    return {
        action
        for action, costs in loss.items()
        if not named or any(costs.get(name, 0) == cost for name, cost in least.items())
    }
