"""Estimates the memory that a batch takes, on the high side, and cuts batches to fit."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.spans import Spans
from stream_nb.events.columns import EventColumns
from stream_nb.settings.model import ModelSettings

BATCH_BYTES = 128 * 2**20  # of working memory; an event that needs more is a batch of its own

# What one model needs for an event: in all, for each class, and for each byte of its features.
_EVENT_BYTES, _CLASS_BYTES, _TEXT_BYTES = 2000, 400, 40
# A field value has a score for each class, as it is counted, tempered and weighed.
_VALUE_BYTES, _SCORE_BYTES = 200, 4 * 8
_TOKENS_IN_A_BYTE = 2
_COPIES = 5  # of a remembered record, on its way from the store and back, and to Kafka


def step_bytes(
    caps: ModelSettings, classes: int, widths: Array, sizes: Array, explain: bool
) -> Array:
    """Returns what one model needs for events with so many features, in so many bytes."""
    values = np.minimum(2 * widths, caps.max_fields)  # a number is counted by two fields
    by_byte = _TEXT_BYTES + explain * _TOKENS_IN_A_BYTE * 8 * classes
    by_value = _VALUE_BYTES + _SCORE_BYTES * classes
    cost: Array = _EVENT_BYTES + _CLASS_BYTES * classes + by_value * values + by_byte * sizes
    return cost


def stored_bytes(events: EventColumns, partitions: Iterable[PartitionState]) -> Array:
    """Returns what it takes to load each event's remembered record, where that can be much."""
    sizes = np.zeros(len(events), np.int64)
    for store in (state.store for state in partitions):
        if _COPIES * store.largest * len(events) > BATCH_BYTES:
            sizes += _COPIES * store.most_bytes(store.keys(Spans.of_joined(*events.encoded_ids)))
    return sizes


def cuts(costs: Array) -> Iterator[slice]:
    """Consecutive parts that each fit in a batch. There is always one.

    >>> [(part.start, part.stop) for part in cuts(np.array([1, 1, 3, 0, 1]) * BATCH_BYTES // 2)]
    [(0, 2), (2, 3), (3, 5)]
    """
    before, start = np.concatenate([[0], costs.cumsum()]), 0
    while True:
        fitting = int(before.searchsorted(before[start] + BATCH_BYTES, "right")) - 1
        end = min(max(fitting, start + 1), len(costs))
        yield slice(start, end)
        if (start := end) == len(costs):
            return
