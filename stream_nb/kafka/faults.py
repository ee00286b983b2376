"""Kafka's faults in the product's words, the same from either client."""

import logging
import time

from stream_nb.errors import InputError, StreamNBError, Unavailable, printable, quoted
from stream_nb.kafka.interface import ConfigRefused, OffsetGone, TooFewBrokers
from stream_nb.kafka.quotas import Quota
from stream_nb.kafka.tuning import METADATA_AGE_MS
from stream_nb.settings.kafka import KafkaSettings

# The clients retry and complain by themselves; what matters reaches the caller as an error.
client_log = logging.getLogger("stream_nb.kafka.client")

OFFSET_OUT_OF_RANGE = 1
UNKNOWN_TOPIC = 3
REQUEST_TIMED_OUT = 7
TOPIC_DENIED = 29
TOO_OLD = 35
TOPIC_EXISTS = 36
INVALID_PARTITIONS = 37
_REPLICAS = 38
LOGIN_REFUSED = 58

HANGING = "a transaction that has not ended; if this lasts, `stream-nb check` gives the cure"

_ACL = "grant the ACLs listed in docs/reference/security.md"
_TOO_LARGE = "a record is larger than the topic allows; raise the topic's max.message.bytes"
# By the protocol's error codes.
_TO_MEND = {
    10: _TOO_LARGE,
    17: "the topic's name is not valid",
    18: _TOO_LARGE,
    23: "another kind of consumer uses this group; choose another kafka.group",
    26: "the broker does not allow this kafka.session_timeout_ms; choose one between its "
    "group.min.session.timeout.ms and group.max.session.timeout.ms",
    TOPIC_DENIED: f"access to the topic is denied; {_ACL}",
    30: f"access to the group is denied; {_ACL}",
    31: f"access to the cluster is denied; {_ACL}",
    33: "the broker does not offer this kafka.sasl_mechanism",
    TOO_OLD: "the broker is too old, or lacks transactions; Kafka 2.5 or later is needed",
    _REPLICAS: "the cluster cannot give it that many replicas; set kafka.replication_factor",
    40: "the broker refuses the topic's configuration; create the topic by hand",
    44: "a policy of the cluster or the topic's cleanup.policy forbids it",
    50: "the broker's transaction.max.timeout.ms is below kafka.session_timeout_ms; lower that",
    53: f"access to the transactional id is denied; {_ACL}",
    LOGIN_REFUSED: "the broker refused the login; check kafka.sasl_mechanism and the "
    "credentials that go with it",
    81: "the group is full; stop a worker, or raise the broker's group.max.size",
    87: "the topic refuses the record; a compacted topic takes none without a key",
}
_CONFIG_REFUSED = (40, 44)
_MAX_QUOTED = 300


class Unanswered(Unavailable):
    """The broker has not refused the request, and may yet act on it."""


def fault(doing: str, code: int | None, detail: str, said: str | None = None) -> StreamNBError:
    """Makes our error for a client's. `detail` is the client's text, and `said` the broker's."""
    if code == OFFSET_OUT_OF_RANGE:
        return OffsetGone(f"cannot {doing}: the offset is outside what the broker holds")
    if code not in _TO_MEND:
        # librdkafka's own codes are negative.
        kind = Unanswered if code is None or code < 0 or code == REQUEST_TIMED_OUT else Unavailable
        return kind(f"cannot {doing}: {printable((said or detail)[:_MAX_QUOTED])}")
    reason = f"the broker says {quoted(said, _MAX_QUOTED)}" if said else "the broker refuses it"
    message = f"cannot {doing}: {_TO_MEND[code]}" + (f" ({reason})" if said else "")
    if code == _REPLICAS:
        return TooFewBrokers(message)
    return ConfigRefused(message, reason) if code in _CONFIG_REFUSED else InputError(message)


def unreachable(settings: KafkaSettings, cause: str = "no answer") -> Unavailable:
    return Unavailable(f"cannot reach Kafka at {', '.join(settings.bootstrap_servers)}: {cause}")


def unsettled(settings: KafkaSettings) -> Unavailable:
    return Unavailable(f"the offsets of group {settings.group} are held up, likely by {HANGING}")


class Silence:
    """Notices a lost cluster, which a consumer would otherwise take for an idle topic."""

    def __init__(self, settings: KafkaSettings, quota: Quota) -> None:
        self._settings, self._quota = settings, quota
        # An idle consumer hears nothing between two refreshes of its metadata.
        self._limit = max(settings.session_timeout_ms, METADATA_AGE_MS + 2000) / 1000
        self._heard: object = None
        self._checked = time.monotonic()
        self._seconds = 0.0

    def check(self, heard: object) -> None:
        """Raises after a long silence. `heard` is any value that changes when a broker answers."""
        now = time.monotonic()
        quiet = heard == self._heard and not self._quota.held_seconds
        # A long gap between checks means that this process was busy or frozen, not the broker.
        self._seconds = self._seconds + min(now - self._checked, 1) if quiet else 0
        self._heard, self._checked = heard, now
        if self._seconds > self._limit:
            raise unreachable(self._settings, f"no answer for {self._seconds:.0f} s")
