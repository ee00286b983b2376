"""Sums by class or action. They are kept by name, so those of any batches and workers add up."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class NamedSums(dict[str, Array]):
    """For each name, one sum for each of some terms."""

    def add(self, names: Sequence[str], places: Array, *terms: Array) -> None:
        """A row is left out if its place is -1, or its first term is NaN."""
        places = np.where(np.isnan(terms[0]), 0, places + 1)  # those left out are summed in 0
        sums = np.array([np.bincount(places, term, len(names) + 1)[1:] for term in terms])
        for place in np.flatnonzero(np.bincount(places)[1:]).tolist():
            self[names[place]] = self.get(names[place], 0) + sums[:, place]

    def merge(self, other: "NamedSums") -> None:
        for name, sums in other.items():
            self[name] = self.get(name, 0) + sums
