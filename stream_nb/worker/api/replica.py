"""A copy of the model that answers, which learns only what Kafka has committed.

The worker's own model runs ahead of Kafka during each commit, and requests must not wait for that.
"""

import copy
import threading
from collections.abc import Sequence
from typing import Any

from stream_nb.changelog import commits
from stream_nb.engine.engine import Engine
from stream_nb.engine.models import Models
from stream_nb.events.event import Event
from stream_nb.model.store import saved

_ONLY_ON_KAFKA = ("source", "audit")


class Replica:
    """The worker's thread writes, and any thread may predict."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._engine: Engine | None = None

    @property
    def vector_lengths(self) -> dict[str, int]:
        with self._lock:
            return engine.model.vector_lengths if (engine := self._engine) else {}

    def copy(self, live: Engine) -> None:
        self._engine = None  # so that three models are never in memory
        key, models = live.champion, Models(copy.deepcopy(live.models.numbering))
        model = saved.restore(saved.export(live.model), live.model.settings)
        models.add(key, live.models.names[key], model, live.models.starts[key])
        self._engine = Engine(model, models, live.settings)

    def teach(self, partition: int, news: Sequence[commits.Commit]) -> None:
        if self._engine:
            with self._lock:
                commits.teach(self._engine.models, partition, news)

    def calibrate(self, live: Engine) -> None:
        ours, theirs = self._engine and self._engine.model, live.model
        if ours and ours.calibration.rank != theirs.calibration.rank:
            calibration = theirs.calibration.export(theirs.classes.keys)
            with self._lock:
                ours.fit()
                ours.calibration.adopt(calibration, ours.classes.keys)

    def predict(self, event: Event) -> dict[str, Any] | None:
        """None while there is no model."""
        if (engine := self._engine) is None:
            return None
        with self._lock:
            (prediction,) = engine.predict([event], 0).predictions.objects()
        return {key: value for key, value in prediction.items() if key not in _ONLY_ON_KAFKA}
