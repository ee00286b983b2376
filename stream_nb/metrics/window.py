"""The latest outcomes: a number of them, or those of a duration."""

import copy
from collections.abc import Iterable

import numpy as np

from stream_nb.metrics.outcomes import Outcomes, joined
from stream_nb.settings.base import seconds
from stream_nb.settings.stream import MAX_WINDOW

_MAX_PARTS = 64


class Window:
    def __init__(self, size: float | str) -> None:
        self.capacity = MAX_WINDOW if isinstance(size, str) else int(size)
        self._duration = seconds(size) if isinstance(size, str) else np.inf
        self._parts: tuple[Outcomes, ...] = ()

    def copy(self) -> "Window":
        """Costs nothing, since the parts are never changed in place."""
        return copy.copy(self)

    def add(self, outcomes: Outcomes) -> None:
        if len(outcomes := outcomes.fair):
            self._parts += (outcomes[-self.capacity :],)
            if len(self._parts) > _MAX_PARTS:
                self._parts = (self.held(),)

    def revise(self, revised: Outcomes) -> None:
        """An outcome keeps its place, also while its label is withdrawn."""
        if not len(revised) or not self._parts:
            return
        both = joined([self.held(), revised])
        rows, news = both.rows[: -len(revised)], both.rows[-len(revised) :][::-1]
        numbers, latest = np.unique(news["number"], return_index=True)
        places = numbers[:-1].searchsorted(rows["number"])
        changed = numbers[places] == rows["number"]
        for column in ("truth", "truth_probability", "cost"):
            rows[column][changed] = news[column][latest[places[changed]]]
        self._parts = (Outcomes(both.classes, rows),)

    def held(self) -> Outcomes:
        return joined(self._parts)[-self.capacity :]

    def outcomes(self, time: float = -np.inf, now: float = -np.inf) -> Outcomes:
        """A duration passes on the stream's clock, `time`, and on the driver's, `now`."""
        latest = self.held().standing
        rows = latest.rows
        time = rows["time"].max(initial=time)
        age = np.maximum(time - rows["time"], now - rows["scored_at"])
        return latest[age <= self._duration]


def merged(size: float | str, windows: Iterable[Window]) -> Window:
    """One window over several partitions' outcomes, in the order that they were scored."""
    everything = joined([window.outcomes() for window in windows])
    window = Window(size)
    window.add(everything[np.argsort(everything.rows["scored_at"], kind="stable")])
    return window
