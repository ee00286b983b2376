"""Estimates the memory to give a worker, for `check` and the start-up log.

It is the peak of a busy worker whose remembered events and token tables are all at their caps.
"""

import math
from collections.abc import Iterator

from stream_nb.engine.sizing import BATCH_BYTES
from stream_nb.model.families.keyed import KeyedTable
from stream_nb.model.families.multivariate.family import Multivariate
from stream_nb.model.families.pairs import Pairs
from stream_nb.model.families.registry import family_of
from stream_nb.model.input.embedding import loaded
from stream_nb.model.input.vectors import MAX_DIMENSIONS
from stream_nb.model.tenants.own_counts import OwnCounts
from stream_nb.settings import Settings
from stream_nb.settings.model import FeatureSettings

_PROCESS_BYTES = 250 * 10**6  # Python, the libraries, and the Kafka client's buffers
# Times labels.max_bytes. It covers the peak of the `waiting` benchmark, with its large index.
_STORE_FACTOR = 1.6
_ENCODER_FACTOR = 3  # times the size of its weights
_COVARIANCE_BYTES, _MEAN_BYTES = 20, 50  # for each pair of dimensions, and each of a class's
# The caps allow every token in every class, and far more fields, but real data comes nowhere near.
_CLASSES_OF_A_TOKEN, _FIELDS = 4, 1000


def needed_bytes(settings: Settings) -> int:
    """Returns the estimate. It loads the encoders, to learn their sizes."""
    total = _PROCESS_BYTES + BATCH_BYTES + int(_STORE_FACTOR * settings.labels.max_bytes)
    encoders = set()
    for name in settings.model_names:
        own = settings.of_model(name)
        has_copy = settings.api.port is not None and name == settings.predictions.model
        total += (sum(_table_bytes(own)) + sum(_vector_bytes(own))) * (1 + has_copy)
        encoders |= {(field.encoder, field.encoding) for field in own.features.values()}
    return total + _ENCODER_FACTOR * sum(_weights_bytes(name) for name, _ in encoders if name)


def described(settings: Settings) -> str:
    gigabytes = math.ceil(needed_bytes(settings) / 10**8) / 10
    return (
        f"give a worker {gigabytes} GB of memory; this assumes at most {_classes(settings):,} "
        f"classes and {_FIELDS:,} fields, and that the average token occurs in at most "
        f"{_CLASSES_OF_A_TOKEN} classes"
    )


def _classes(settings: Settings) -> int:
    return len(settings.classes) or settings.model.max_classes


def _table_bytes(settings: Settings) -> Iterator[int]:
    undeclared = [FeatureSettings(type=kind) for kind in ("text", "binned", "gaussian")]
    fields = [*undeclared, *settings.features.values()]
    families = {family_of(field.type, field) for field in fields if field.type != "ignore"}
    families |= {Pairs, Multivariate} if settings.model.interacts else set()
    families |= {OwnCounts} if settings.tenant_path else set()
    caps = settings.model.model_copy(update={"max_fields": min(settings.model.max_fields, _FIELDS)})
    classes = _classes(settings)
    for family in families:
        is_sparse = issubclass(family, KeyedTable)
        yield family.most_bytes(caps, min(classes, _CLASSES_OF_A_TOKEN) if is_sparse else classes)


def _vector_bytes(settings: Settings) -> Iterator[int]:
    for field in settings.features.values():
        if field.encoder or field.type == "vector":
            # The length of a user's vectors is not known before the first one comes.
            length = loaded(field).dimensions if field.encoder else MAX_DIMENSIONS
            yield length * (_COVARIANCE_BYTES * length + _MEAN_BYTES * _classes(settings))


def _weights_bytes(encoder: str) -> int:
    from stream_nb.encoders.files import find  # needs the extra `embeddings`

    weights = find(encoder).weights
    # A large network keeps its weights in further files, named after the first.
    return sum(path.stat().st_size for path in weights.parent.glob(f"{weights.name}*"))
