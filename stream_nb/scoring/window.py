"""The latest outcomes: a number of them, or those of a duration."""

import copy
from collections.abc import Iterable

import numpy as np

from stream_nb.scoring.outcomes import Outcomes, joined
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
        if len(outcomes):
            self._parts += (outcomes[-self.capacity :],)
            if len(self._parts) > _MAX_PARTS:
                self._parts = (self.outcomes(),)

    def outcomes(self, time: float = -np.inf, now: float = -np.inf) -> Outcomes:
        """A duration passes on the stream's clock, `time`, and on the driver's, `now`."""
        latest = joined(self._parts)[-self.capacity :]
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
