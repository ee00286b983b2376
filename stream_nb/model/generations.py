"""Tells which updates came before a change, such as a pruning, from their serials alone."""

from collections.abc import Iterable, Mapping

import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.layout import UNLEARN
from stream_nb.model.steps import ANY_SERIAL

_REMEMBERED = 4096


class Generations:
    """Counts changes, each of which begins a generation, and remembers when they were made."""

    def __init__(self, count: int = 0, marks: Iterable[dict[int, int]] = ()) -> None:
        self.count = count
        self.marks = list(marks)  # for the latest changes: each source's updates before it

    def begin(self, serials: Mapping[int, int]) -> None:
        self.count += 1
        self.marks = [*self.marks, dict(serials)][-_REMEMBERED:]

    def of(self, steps: Array, source: int) -> Array:
        """Returns the generation of the update that each step unlearns, or today's for others."""
        generations = np.full(len(steps), self.count)
        (undone,) = np.nonzero((steps["change"] == UNLEARN) & (steps["serial"] != ANY_SERIAL))
        for origin in set(steps["origin"][undone].tolist()):
            own = undone[steps["origin"][undone] == origin]
            marks = [mark.get(source + origin, 0) for mark in self.marks]
            since = np.searchsorted(marks, steps["serial"][own], side="right")
            # An update older than the changes that we remember is surely of the first only.
            generations[own] = np.where(since > 0, self.count - len(marks) + since, 0)
        return generations
