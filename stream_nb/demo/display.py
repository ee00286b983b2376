"""What a display of the demo must do, and the plain one for pipes and logs."""

import sys
import time
from dataclasses import dataclass
from typing import Protocol

from stream_nb.backtest.display import estimate, percent, plural
from stream_nb.demo.figures import Figures
from stream_nb.errors import printable
from stream_nb.settings import Settings

_LINE_SECONDS = 2.0


@dataclass(frozen=True)
class Scene:
    """Holds what stays the same while the demo runs."""

    title: str
    settings: Settings
    metrics: str  # the address
    review: str | None = None  # the page's


class Display(Protocol):
    def announce(self, status: str) -> None:
        """Says what is happening now."""

    def warn(self, message: str) -> None: ...

    def show(self, scene: Scene, figures: Figures, progress: float | None) -> None: ...


class Lines:
    def __init__(self) -> None:
        self._last = ""
        self._due = 0.0

    def announce(self, status: str) -> None:
        _print(status)

    def warn(self, message: str) -> None:
        _print(f"warning: {message}")

    def show(self, scene: Scene, figures: Figures, progress: float | None) -> None:
        if not self._due:
            _print(f"Metrics: {scene.metrics}")
            if scene.review:
                _print(f"Review page: {scene.review} (Ctrl-C stops the demo)")
        elif time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _LINE_SECONDS
        line = (
            f"{plural(figures.events.total(), 'record')} in, "
            f"{plural(figures.read_back, 'prediction')} read back, "
            f"rolling accuracy {percent(figures.rolling.accuracy)} on {figures.rolling.count:,}"
        )
        if figures.accuracy:
            line += f", estimated {estimate(figures.accuracy)}"
        if figures.events.total() and line != self._last:
            self._last = line
            _print(line)


def _print(line: str) -> None:
    sys.stderr.write(f"{printable(line)}\n")
