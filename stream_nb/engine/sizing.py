"""The memory that a batch takes, and that some settings can reach. Both err on the high side."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.partition import PartitionState
from stream_nb.engine.spans import Spans
from stream_nb.events.admission import most_values
from stream_nb.events.columns import EventColumns
from stream_nb.model.families.multivariate.family import Multivariate
from stream_nb.model.families.pairs import Pairs
from stream_nb.model.families.registry import family_of
from stream_nb.model.tenants.own_counts import OwnCounts
from stream_nb.settings import Settings
from stream_nb.settings.model import FeatureSettings, ModelSettings

BATCH_BYTES = 128 * 2**20  # of working memory; an event that needs more is a batch of its own
PROCESS_BYTES = 250 * 10**6  # Python, the libraries, and the Kafka client's buffers

# What one model needs for an event: in all, for each class, and for each byte of its features.
_EVENT_BYTES, _CLASS_BYTES, _TEXT_BYTES = 2000, 400, 40
# A field value has a score for each class, as it is counted, tempered and weighed.
_VALUE_BYTES, _SCORE_BYTES = 200, 4 * 8
_TOKENS_IN_A_BYTE = 2
_COPIES = 5  # of a remembered record, on its way from the store and back, and to Kafka
_STORE_OVERHEAD = 1.2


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


def reachable_bytes(settings: Settings, classes: int | None = None) -> int:
    """One worker's memory with every cap reached, or with no more than so many classes.

    It assumes that every token occurs in every class, which is far from so with many classes.
    """
    tables = widest = 0
    for name in settings.model_names:
        own = settings.of_model(name)
        count = min(classes or own.model.max_classes, own.model.max_classes)
        has_copy = settings.api.port is not None and name == settings.predictions.model
        tables += _table_bytes(own, count) * (1 + has_copy)
        widths, sizes = np.array([most_values(own.model)]), np.array([settings.events.max_bytes])
        widest += int(step_bytes(own.model, count, widths, sizes, explain=False)[0])
    stores = int(_STORE_OVERHEAD * settings.labels.max_bytes)
    return PROCESS_BYTES + tables + stores + max(widest, BATCH_BYTES)


def described(settings: Settings) -> str:
    most, least = (reachable_bytes(settings, classes) / 1e9 for classes in (None, 2))
    return f"these settings can reach {most:.1f} GB of memory, or {least:.1f} GB with two classes"


def _table_bytes(settings: Settings, classes: int) -> int:
    undeclared = [FeatureSettings(type=kind) for kind in ("text", "binned", "gaussian")]
    fields = [
        field for field in (*undeclared, *settings.features.values()) if field.type != "ignore"
    ]
    families = {family_of(field.type, field) for field in fields}
    families |= {Pairs, Multivariate} if settings.model.interacts else set()
    families |= {OwnCounts} if settings.tenant_path else set()
    return sum(family.most_bytes(settings.model, classes) for family in families)
