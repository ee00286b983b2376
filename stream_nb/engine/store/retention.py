"""How long a store keeps its events, and in which order they make room at its cap."""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_nb.compiled import Array, part
from stream_nb.engine.served import flags
from stream_nb.engine.spans import Spans
from stream_nb.engine.store.records import DEFERRED, EARLY, LABELLED, WITHDRAWN
from stream_nb.model.forgetting import Clock
from stream_nb.settings import Settings
from stream_nb.settings.base import seconds

# A label that is so many half-lives old weighs less than what rounding leaves in a count.
_HALF_LIVES_KEPT = 30

# Each record has a level. Those that wait get one by the hash of their id, so that to drop a level
# is to drop a fair sample of them, of every age. Higher levels go first.
_SHARES = 32
ASKED_FOR, WAITING_EVENTS, EARLY_LABELS = (slice(n * _SHARES, (n + 1) * _SHARES) for n in range(3))
KEPT = EARLY_LABELS.stop  # the one level of labelled events, which go oldest first
LEVELS = KEPT + 1


class Retention(NamedTuple):
    window: float  # seconds that an event waits for its label, or a label for its event
    # A labelled event is kept until both of these have passed:
    keep_seconds: float
    keep_labels: float

    @classmethod
    def of(cls, settings: Settings) -> "Retention":
        window = seconds(settings.labels.window)
        if settings.labels.keep:
            return cls(window, seconds(settings.labels.keep), -1.0)
        in_time, in_labels = window, -1.0
        for name in settings.model_names:
            clock = Clock.of(settings.of_model(name).model.half_life)
            weighs_for = _HALF_LIVES_KEPT * (clock.half_life or math.inf)
            if clock.in_labels:
                in_labels = max(in_labels, weighs_for)
            else:
                in_time = max(in_time, weighs_for)
        return cls(window, in_time, in_labels)

    def in_words(self, settings: Settings) -> str:
        labels = settings.labels
        if labels.keep:
            kept = f"for {labels.keep} (labels.keep)"
        elif self.keep_seconds == math.inf:
            kept = "for good, as the model's training set (labels.keep is unset)"
        else:
            kept = f"for {_HALF_LIVES_KEPT} half-lives, or that window if it is longer"
        return (
            f"events wait {labels.window} for their labels, and labelled events are kept {kept}; "
            f"together they take at most {labels.max_disk_bytes.human_readable(decimal=True)} "
            "(labels.max_disk_bytes)"
        )


@part
def is_kept(state: Any, outcome: Any) -> Any:
    """Says whether an event belongs to the training set. It takes numbers or arrays."""
    return ((state == LABELLED) | (state == WITHDRAWN)) & (outcome != DEFERRED)


@part
def has_expired(kept: Any, age: Any, labels_since: Any, retention: Retention) -> Any:
    """It takes numbers or arrays. The age is in seconds, since the record was written."""
    faded = (age > retention.keep_seconds) & (labels_since > retention.keep_labels)
    return (kept & faded) | (np.logical_not(kept) & (age > retention.window))


def levels_of(rows: Array, ids: Spans, served: Spans, loads: Array | float = 1.0) -> Array:
    """A record whose tenant has a small load, relative to the largest, gets a low level."""
    asked_for = flags(served, "is_awaited") | (rows["outcome"] == DEFERRED)
    firsts = np.where(asked_for, ASKED_FOR.start, WAITING_EVENTS.start)
    firsts[rows["state"] == EARLY] = EARLY_LABELS.start
    shares = ((ids.hashes() >> np.uint64(32)) % np.uint64(_SHARES) * loads).astype(np.int64)
    return np.where(is_kept(rows["state"], rows["outcome"]), KEPT, firsts + shares)
