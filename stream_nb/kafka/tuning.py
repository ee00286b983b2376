"""The sizes and waits that both adapters use, and the client options that users may add."""

import re

from stream_nb.errors import InputError, printable
from stream_nb.settings.kafka import KafkaSettings

CLIENT_ID = "stream-nb"
# A record of 16 MiB and its framing, so that a topic's own limit decides.
MAX_REQUEST_BYTES = 17 * 2**20
BATCH_BYTES = 2**17
# The most that one fetch brings from one broker. A larger record still comes, alone.
FETCH_BYTES = 8 * 2**20
# A restore reads few partitions, so each may fill more of a fetch than the usual megabyte.
READER_PARTITION_BYTES = 4 * 2**20
RETRY_BACKOFF_MS = 5
RECONNECT_BACKOFF_MAX_MS = 1000
# How soon added partitions are noticed. It avoids the 3 s that a new group's first rebalance takes,
# since librdkafka joins anew if a refresh comes at the end of its join.
METADATA_AGE_MS = 2500

REQUEST_SECONDS = 5.0
SEND_SECONDS = 15.0
# Short, since a producer that has been told of a dead coordinator may never ask for another.
START_SECONDS = 7.0
CLOSE_SECONDS = 2.0

# Exactly-once rests on these, under either client's name for them.
_RESERVED = frozenset(
    {
        "acks",
        "allow.auto.create.topics",
        "auto.offset.reset",
        "bootstrap.servers",
        "delivery.report.only.error",
        "enable.auto.commit",
        "auto.commit.enable",
        "enable.auto.offset.store",
        "enable.idempotence",
        "enable.partition.eof",
        "group.id",
        "group.instance.id",
        "group.protocol",
        "group.remote.assignor",
        "isolation.level",
        "kafka.client",
        "key.deserializer",
        "key.serializer",
        "metadata.broker.list",
        "partition.assignment.strategy",
        "partitioner",
        "request.required.acks",
        "statistics.interval.ms",
        "transactional.id",
        "value.deserializer",
        "value.serializer",
    }
)
_HAVE_SETTINGS = ("security.protocol", "session.timeout.ms")


def transaction_timeout_ms(settings: KafkaSettings) -> int:
    """Returns how long a killed worker's open transaction may block every reader."""
    return max(settings.session_timeout_ms, 3000)


def commit_seconds(settings: KafkaSettings) -> float:
    return transaction_timeout_ms(settings) / 1000 + 1


def settle_seconds(settings: KafkaSettings) -> float:
    """Returns how long a dead transaction may stay open. Brokers check every 10 s by default."""
    return transaction_timeout_ms(settings) / 1000 + 15


def heartbeat_ms(settings: KafkaSettings) -> int:
    """Returns the time between heartbeats, which is how soon a member hears of a rebalance."""
    return min(settings.session_timeout_ms // 10, 1000)


def user_options(settings: KafkaSettings) -> dict[str, str]:
    options = {name: value.get_secret_value() for name, value in settings.options.items()}
    for name, value in options.items():
        plain = name.removeprefix("topic.")
        if plain in _RESERVED:
            raise InputError(
                f"setting kafka.options.{printable(name)}: exactly-once processing depends on "
                "this option, so it cannot be changed; remove it"
            )
        if plain in _HAVE_SETTINGS:
            raise InputError(
                f"setting kafka.options.{name}: use kafka.{name.replace('.', '_')} instead"
            )
        if _turns_fencing_off(name, value):
            raise InputError(
                f"setting kafka.options.{name}: the client would speak a protocol older than Kafka "
                "2.5, which cannot fence a worker that has lost its partitions; remove it"
            )
    return options


def _turns_fencing_off(name: str, value: str) -> bool:
    if name == "api.version":
        return [int(part) for part in re.findall(r"\d{1,9}", value)] < [2, 5]
    return name == "api.version.request" and value.lower() in ("false", "f", "0")
