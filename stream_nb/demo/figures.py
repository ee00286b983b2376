"""What the demo has to show: the worker's own figures, and the predictions read from its topic."""

from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from stream_nb.metrics.estimates import ACCURACY, ACTION_PRECISION, Estimate
from stream_nb.metrics.tally import Tally
from stream_nb.records import Record
from stream_nb.worker.monitoring.monitor import Monitor

_KEPT = 400  # more than a screen shows


class Prediction(msgspec.Struct):
    id: str | None
    label: str | None
    decision: str | None
    probabilities: dict[str, float]
    learned: float
    reason: str = ""
    audit: bool = False

    @classmethod
    def of(cls, record: Record) -> "Prediction | None":
        """Reads a prediction, or returns None, since a topic that the user named may hold other
        records.
        """
        try:
            return msgspec.json.decode(record.value, type=cls)
        except ValueError:
            return None


@dataclass
class Figures:
    rolling: Tally = field(default_factory=Tally)
    events: Counter[str] = field(default_factory=Counter)  # by kind
    learned: int = 0
    emitted: int = 0
    dead_letters: int = 0
    drifts: int = 0
    # The rolling accuracy as it moved, and whether a drift alarm came with each move.
    history: deque[tuple[float, bool]] = field(default_factory=lambda: deque(maxlen=_KEPT))
    # Under an audit:
    accuracy: Estimate | None = None
    precision: dict[str, Estimate | None] = field(default_factory=dict)  # by action
    requested: int = 0
    arrived: int = 0
    read_back: int = 0
    latest: deque[Record] = field(default_factory=lambda: deque(maxlen=_KEPT))
    _scored: int = 0

    def update(self, monitor: Monitor) -> None:
        self.rolling = monitor.rolling()
        with monitor.lock:
            counters, scored = monitor.counters, monitor.tally.count
            self.events = counters["events"].copy()
            self.emitted = counters["predictions"].total()
            self.dead_letters = counters["dead_letters"].total()
            self.learned = round(sum(monitor.learned.values()))
            drifts, audit = counters["drifts"].total(), monitor.decisions
            self.accuracy = audit.estimate(ACCURACY)
            actions = counters["decisions"] if audit.requested else ()
            self.precision = {
                action: audit.estimate(ACTION_PRECISION, action) for action in actions
            }
            self.requested, self.arrived = audit.requested, audit.arrived
        if scored > self._scored and self.rolling.accuracy is not None:
            self.history.append((self.rolling.accuracy, drifts > self.drifts))
        self._scored, self.drifts = scored, drifts

    def read(self, records: list[Record]) -> None:
        self.read_back += len(records)
        self.latest += sorted(records, key=lambda record: record.timestamp or 0)

    def predictions(self, most: int) -> list[Prediction]:
        """Returns the latest predictions, newest first."""
        return list(islice(filter(None, map(Prediction.of, reversed(self.latest))), most))


def handled(monitor: Monitor) -> int:
    with monitor.lock:
        return monitor.counters["events"].total() + monitor.counters["dead_letters"].total()
