"""The classes, their counts and the class prior. A class is live while it has a label."""

import math

import numpy as np

from stream_nb.compiled import Array, kernel
from stream_nb.errors import BadEvent, quoted
from stream_nb.model.layout import changed, name_key, resized
from stream_nb.settings.model import ModelSettings


class Classes:
    def __init__(self, settings: ModelSettings) -> None:
        self._settings = settings
        self.names: list[str] = []  # in order of appearance, which is the order of columns
        self.columns: dict[str, int] = {}
        self.keys = np.zeros(0)
        self.by_name = np.zeros(0, np.int64)  # the columns, in the order that breaks ties
        self.labels = np.zeros(0, np.int64)
        self.weights = np.zeros(0)
        self.refused = 0  # labels past the cap
        self._fixed = np.zeros(0)

    def __len__(self) -> int:
        return len(self.names)

    def check(self, *names: str) -> None:
        """Refuses labels that would be too many classes, or that could never be predicted."""
        prior, cap = self._settings.class_prior, self._settings.max_classes
        for name in names:
            if isinstance(prior, dict) and name not in prior:
                raise BadEvent("bad_label", f"the class {quoted(name)} is not in model.class_prior")
        new = sum(name not in self.columns for name in names)
        if new and len(self) + new > cap:
            self.refused += 1
            raise BadEvent(
                "bad_label",
                f"the label would be class {cap + 1}; check events.label, "
                "or raise model.max_classes",
            )

    def add(self, name: str) -> int:
        if name not in self.columns:
            prior = self._settings.class_prior
            self.columns[name] = len(self.names)
            self.names.append(name)
            self.keys = np.append(self.keys, name_key(name))
            self.by_name = np.array([self.columns[name] for name in sorted(self.names)], np.int64)
            self._fixed = np.append(
                self._fixed, prior.get(name, 0) if isinstance(prior, dict) else 1
            )
            self.labels = resized(self.labels, len(self))
            self.weights = resized(self.weights, len(self))
        return self.columns[name]

    def sweep(self, steps: Array, log_priors: Array) -> None:
        learned = self._settings.class_prior == "learned"
        shares = self.weights if learned else self._fixed
        _sweep(steps, self.labels, self.weights, shares, 1e-300 if learned else 0.0, log_priors)


@kernel
def _sweep(
    steps: Array, labels: Array, weights: Array, shares: Array, floor: float, log_priors: Array
) -> None:
    """The floor keeps a class possible after all its labels have been forgotten."""
    for number in range(len(steps)):
        step = steps[number]
        total = 0.0
        for column in range(len(labels)):
            if labels[column]:
                step.live += 1
                step.learned += labels[column]
                total += max(shares[column], floor)
        for column in range(len(labels) if step.scored else 0):
            share = max(shares[column], floor) if labels[column] else 0.0
            log_priors[number, column] = math.log(share) - math.log(total) if share else -math.inf
        if step.weight:
            labels[step.label] = max(labels[step.label] + (1 if step.weight > 0 else -1), 0)
            weights[step.label] = changed(weights[step.label], step.weight, step.scale)
