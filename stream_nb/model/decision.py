"""Decision rules: the most probable class, the likeliest, one over its threshold, or least risk."""

from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.classes import Classes
from stream_nb.settings.decision import DecisionSettings
from stream_nb.settings.model import REST


class Decisions(NamedTuple):
    labels: Array  # the most probable class's column, or -1 where there is no prediction
    choices: Array  # the place in `actions`, or -1
    risks: Array  # by the loss matrix's actions, in sort order


class Decider:
    """Applies the decision rule to one batch. Create it once the batch's steps have run."""

    def __init__(self, settings: DecisionSettings, classes: Classes) -> None:
        self._settings, self.is_plain = settings, settings.is_plain
        self._by_name, self._merged = classes.by_name, classes.merged
        self._labels = classes.labels.copy()
        self.classes = list(classes.names)
        self.risky_actions = sorted(settings.loss)
        self.actions = list(self.risky_actions if settings.rule == "risk" else self.classes)
        self._fallback = self.place(settings.otherwise)
        self._loss = np.array(
            [
                [settings.loss[action].get(name, 0) for name in self.classes]
                for action in self.risky_actions
            ],
            float,
        ).reshape(len(self.risky_actions), len(self.classes))

    def place(self, action: str | None) -> int:
        """Returns the action's index in `actions`, or -1 for none.

        An action that was served under other settings is added to them.
        """
        if action is not None and self._settings.rule != "risk":
            action = self._merged(action)
        if action is None:
            return -1
        if action not in self.actions:
            self.actions.append(action)
        return self.actions.index(action)

    def ready(self, steps: Array) -> Array:
        """Returns whether two classes had enough labels before each step, if the rule asks that."""
        if not self._settings.has_actions:
            return np.ones(len(steps), bool)
        ready: Array = steps["live"] > 1
        least = self._settings.min_labels
        if not least or np.count_nonzero(self._labels >= least + len(steps)) > 1:
            return ready
        enough, changes = np.zeros(len(steps), int), np.sign(steps["weight"])
        for column, at_the_end in enumerate(self._labels.tolist()):
            still_to_come = np.cumsum((changes * (steps["label"] == column))[::-1])[::-1]
            enough += at_the_end - still_to_come >= least
        return ready & (enough > 1)

    def most_probable(self, probabilities: Array, likeliest: Array) -> Array:
        if not self.classes:
            return np.full(len(probabilities), -1)
        labels = self._by_name[probabilities[:, self._by_name].argmax(axis=1)]
        return np.where(likeliest >= 0, labels, -1)

    def decide(
        self, probabilities: Array, likeliest: Array, ready: Array | bool = True
    ) -> Decisions:
        labels, rule = self.most_probable(probabilities, likeliest), self._settings.rule
        risks = np.zeros((len(probabilities), len(self._loss)))
        # Class by class, because a matrix product rounds differently at each batch size.
        for column in range(len(self.classes) if len(self._loss) else 0):
            risks += probabilities[:, column, None] * self._loss[:, column]
        choices = risks.argmin(axis=1) if rule == "risk" else likeliest if rule == "ml" else labels
        decided = (labels >= 0) & ready
        if rule == "threshold" and self.classes:
            given = self._settings.thresholds
            thresholds = np.array([given.get(name, given.get(REST, 0)) for name in self.classes])
            decided &= probabilities[np.arange(len(labels)), labels] >= thresholds[labels]
        return Decisions(labels, np.where(decided, choices, self._fallback), risks)

    def costs(self, choices: Array, truths: Array) -> Array:
        """Returns what each choice cost, or NaN where the loss matrix does not have the action."""
        costs = np.full((len(self.actions) + 1, len(self.classes)), np.nan)
        for action, loss in zip(self.risky_actions, self._loss, strict=True):
            if action in self.actions:
                costs[self.actions.index(action)] = loss
        chosen: Array = costs[choices, truths]
        return chosen

    def rightness(self) -> Array:
        """Returns a matrix by action and class, with 1 where the action is right and else 0.

        An action that is right for no class, as a review is, has NaN throughout. So has the last
        row, which stands for no action.
        """
        right = np.zeros((len(self.actions) + 1, len(self.classes)))
        if self._settings.rule == "risk":
            right[: len(self._loss)] = self._loss == self._loss.min(axis=0)
        else:
            np.fill_diagonal(right, 1)
        right[~right.any(axis=1)] = np.nan
        return right
