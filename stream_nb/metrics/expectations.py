"""Precision before any label: a calibrated probability is the chance of being right."""

from collections.abc import Sequence

import numpy as np

from stream_nb.metrics.sums import Array, NamedSums


class Chances:
    """By name: the summed chances of being right, and how many were summed."""

    def __init__(self) -> None:
        self.sums = NamedSums()

    def add(self, names: Sequence[str], places: Array, chances: Array) -> None:
        self.sums.add(names, places, chances, np.ones(len(places)))

    @property
    def precision(self) -> dict[str, float]:
        return {name: float(right / count) for name, (right, count) in sorted(self.sums.items())}


class Expectations:
    def __init__(self) -> None:
        self.classes, self.actions = Chances(), Chances()

    def merge(self, other: "Expectations") -> None:
        self.classes.sums.merge(other.classes.sums)
        self.actions.sums.merge(other.actions.sums)
