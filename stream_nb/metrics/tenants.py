"""Each tenant's accuracy, as sums that a correction can change."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from stream_nb.metrics.outcomes import Outcomes
from stream_nb.metrics.tally import ratio

_SCORED = 0  # the first of the sums; then come the weight, and the weight that was right


@dataclass(frozen=True)
class TenantFigures:
    accuracy: float | None
    scored: int


class TenantTally:
    """With a `memory`, a tenant's figures rest on about so many of its latest labels."""

    def __init__(self, memory: float = np.inf) -> None:
        self._memory = memory
        self._places: dict[str, int] = {}
        self._sums = np.zeros((0, 3))

    def add(
        self, names: Sequence[str], tenants: NDArray[np.int32], outcomes: Outcomes, sign: int = 1
    ) -> None:
        """`tenants` gives each outcome's place in the `names`."""
        rows, (numbers, each) = outcomes.rows, np.unique(tenants, return_inverse=True)
        weights, known = rows["weight"] * (rows["truth"] >= 0), self._places
        parts = weights > 0, weights, weights * (rows["truth"] == rows["predicted"])
        new = np.column_stack([np.bincount(each, part, len(numbers)) for part in parts]) * sign
        places = [known.setdefault(names[number], len(known)) for number in numbers.tolist()]
        if len(known) > len(self._sums):
            self._sums = np.vstack([self._sums, np.zeros((len(known), 3))])
        old, room = self._sums[places], np.maximum(self._memory - new[:, _SCORED], 0)
        kept = np.minimum(room / np.maximum(old[:, _SCORED], 1), 1)
        self._sums[places] = old * kept[:, None] + new

    def forget(self, name: str) -> None:
        if name in self._places:
            self._sums[self._places[name]] = 0

    def worst_first(self, least: int = 1, most: int | None = None) -> dict[str, TenantFigures]:
        """It leaves out the tenants with fewer scored labels than the `least`."""
        names = list(self._places)
        sums = self._sums[: len(names)]
        (places,) = np.nonzero(sums[:, _SCORED].round() >= least)
        scored, weights, right = sums[places].T
        order = np.lexsort((-scored, right / np.maximum(weights, 1e-9))).tolist()
        return {
            names[places[n]]: TenantFigures(
                ratio(float(right[n]), float(weights[n])), round(scored[n])
            )
            for n in islice((n for n in order if names[places[n]]), most)
        }
