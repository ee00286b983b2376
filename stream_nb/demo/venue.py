"""Where the demo runs: on the embedded broker, or under throw-away names on the user's cluster."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from stream_nb.kafka import connect
from stream_nb.kafka.embedded import embedded_broker
from stream_nb.kafka.interface import Broker
from stream_nb.settings import Settings
from stream_nb.settings.base import Section
from stream_nb.settings.loading import apply_assignments
from stream_nb.settings.model import REST
from stream_nb.worker import topics

S = TypeVar("S", bound=Section)

_DRIFT_HALF_LIFE = 200.0
_DRIFT_WINDOW = 400.0
_DRIFT_LABEL_WINDOW = "30s"
_DRIFT_SNAPSHOT_BYTES = 2 * 10**6  # so that the embedded broker always holds the latest
_NEVER_BYTES = 2**60
_NAMES = {"group", "input", "output", "dead_letters", "state"}


@dataclass(frozen=True)
class Venue:
    settings: Settings
    broker: Broker
    new_topics: list[str]  # on a real cluster


@contextmanager
def open_venue(settings: Settings) -> Iterator[Venue]:
    """Opens the user's cluster, or an embedded broker.

    A cluster is the user's if they gave its address, even the default one.
    """
    # No later run has a use for the worker's files, which hold the user's events.
    with TemporaryDirectory(prefix="stream-nb-demo-") as folder:
        worker = _unless_given(settings.worker, directory=Path(folder))
        with _open_broker(settings.model_copy(update={"worker": worker})) as venue:
            yield venue


@contextmanager
def _open_broker(settings: Settings) -> Iterator[Venue]:
    kafka = settings.kafka
    if "bootstrap_servers" not in kafka.model_fields_set:
        # This broker gives one batch for each fetch, which suits a client that fetches ahead.
        kafka = _unless_given(kafka, client="confluent")
        # A large snapshot would push unread commits out of it.
        worker = _unless_given(settings.worker, snapshot_bytes=_NEVER_BYTES)
        with embedded_broker(kafka) as kafka, closing(connect(kafka)) as broker:
            yield Venue(settings.model_copy(update={"kafka": kafka, "worker": worker}), broker, [])
        return
    name = f"stream-nb-demo-{secrets.token_hex(3)}"
    kafka = _unless_given(
        kafka,
        group=name,
        input=(f"{name}-events",),
        output=f"{name}-predictions",
        dead_letters=f"{name}-dead-letters",
    )
    worker = _unless_given(settings.worker, start="latest")
    with closing(connect(kafka)) as broker:
        names = topics.all_topics(kafka)
        existing = broker.partition_counts(names)
        new = [topic for topic in names if topic not in existing]
        yield Venue(settings.model_copy(update={"kafka": kafka, "worker": worker}), broker, new)


def apart_from_production(settings: Settings, assignments: Sequence[str]) -> Settings:
    """Drops the group and topics of a file or a variable, whose model must not learn our data."""
    kafka = settings.kafka
    inherited = _NAMES - set(apply_assignments({}, assignments).get("kafka", ()))
    kept = {name: getattr(kafka, name) for name in kafka.model_fields_set - inherited}
    return settings.model_copy(update={"kafka": kafka.model_construct(**kept)})


def suited_to_drift(settings: Settings) -> Settings:
    """Returns settings that forget, to recover from each drift and to keep the store small."""
    return settings.model_copy(
        update={
            "model": _unless_given(settings.model, half_life=_DRIFT_HALF_LIFE),
            "metrics": _unless_given(settings.metrics, window=_DRIFT_WINDOW),
            "labels": _unless_given(settings.labels, window=_DRIFT_LABEL_WINDOW),
            "worker": _unless_given(settings.worker, snapshot_bytes=_DRIFT_SNAPSHOT_BYTES),
        }
    )


def suited_to_review(settings: Settings) -> Settings:
    """Returns settings that act only when sure, with a large audit, since the stream is slow."""
    decision = _unless_given(settings.decision, otherwise="review", min_labels=5)
    if "rule" not in decision.model_fields_set:
        decision = _unless_given(decision, rule="threshold", thresholds={REST: 0.9})
    audit = _unless_given(settings.audit, share=0.1, always=(decision.otherwise,))
    return settings.model_copy(update={"decision": decision, "audit": audit})


def _unless_given(section: S, **defaults: object) -> S:
    unset = defaults.keys() - section.model_fields_set
    return section.model_copy(update={name: defaults[name] for name in unset})
