"""Finds transactions that a partition holds open and that no coordinator will ever end.

librdkafka lacks these requests, so they go through kafka-python whichever client is chosen.
"""

import time
from collections.abc import Collection
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition
from kafka import errors as kafka_errors

from stream_nb.errors import InputError
from stream_nb.kafka import tuning
from stream_nb.kafka.deadlines import close_in_time, within
from stream_nb.kafka.interface import Partition
from stream_nb.kafka.kafka_python.connection import open_client, translated
from stream_nb.settings.kafka import KafkaSettings

GROUP_OFFSETS = "__consumer_offsets"
_SEARCH_SECONDS = 60
_LONGEST_TRANSACTION_SECONDS = 900  # the brokers' default for transaction.max.timeout.ms
_STATE_SUFFIXES = ("", "-model", "-waiting", "-labelled", "-repartition")
_UNDER_WAY = ("Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence")


class Hanging(NamedTuple):
    place: Partition
    start_offset: int
    idle_seconds: float


class Search(NamedTuple):
    found: list[Hanging]
    denied: list[str]  # the topics that this user may not read, and so not examine


def search(settings: KafkaSettings, topics: Collection[str]) -> Search:
    """Searches these topics, and the partition that holds the group's offsets."""
    if settings.client != "kafka-python":
        settings = settings.model_copy(update={"options": {}})
    admin = open_client(KafkaAdminClient, settings)
    doing = "look for hanging transactions"
    try:
        with translated(doing):
            try:
                return within(_SEARCH_SECONDS, doing, lambda: _search(admin, settings, topics))
            except kafka_errors.UnsupportedVersionError:  # Workers run on such a broker.
                raise InputError(
                    "this broker cannot list them, as Kafka can from 3.0; workers do not need that"
                ) from None
    finally:
        close_in_time(admin.close)


def _search(admin: Any, settings: KafkaSettings, topics: Collection[str]) -> Search:
    result = Search([], [])
    for topic in admin.describe_topics([*topics, GROUP_OFFSETS]):
        name, numbers = topic["name"], range(len(topic["partitions"]))
        if name == GROUP_OFFSETS and numbers:
            number = offsets_partition(settings.group, len(numbers))
            numbers = range(number, number + 1)
        try:
            if topic["error_code"] == kafka_errors.TopicAuthorizationFailedError.errno:
                raise kafka_errors.TopicAuthorizationFailedError
            result.found.extend(_hanging(admin, settings, [(name, n) for n in numbers]))
        except kafka_errors.TopicAuthorizationFailedError:
            result.denied.append(name)
    return result


def _hanging(admin: Any, settings: KafkaSettings, places: list[Partition]) -> list[Hanging]:
    before = _open_transactions(admin, places)
    if not before:
        return []
    producers = [producer for _, producer, _ in before]
    listings = admin.list_transactions(producer_id_filters=producers).values()
    ids = [listing.transactional_id for listed in listings for listing in listed]
    known = {entry.producer_id: entry for entry in admin.describe_transactions(ids).values()}
    found = []
    # Asked again, since a transaction may have ended between the two questions.
    for (place, producer, start), idle in _open_transactions(admin, places).items():
        if (place, producer, start) not in before:
            continue
        if described := known.get(producer):
            under_way = described.state.value in _UNDER_WAY
            # A coordinator that is ending a transaction lists only the partitions still to do.
            hangs = not under_way or place not in described.topic_partitions
        elif place[0] in [settings.state_topic + suffix for suffix in _STATE_SUFFIXES]:
            hangs = idle > tuning.settle_seconds(settings)  # Only workers write there.
        else:  # It may be another program's, whose id this user may not see.
            hangs = idle > _LONGEST_TRANSACTION_SECONDS
        if hangs:
            found.append(Hanging(place, start, idle))
    return sorted(found)


def _open_transactions(
    admin: Any, places: list[Partition]
) -> dict[tuple[Partition, int, int], float]:
    """Returns each open transaction's idle seconds, by partition, producer and first offset."""
    states = admin.describe_producers([TopicPartition(*place) for place in places])
    return {
        ((topic, number), writer.producer_id, start): max(
            time.time() - writer.last_timestamp / 1000, 0
        )
        for (topic, number), state in states.items()
        for writer in state.active_producers
        if (start := writer.current_transaction_start_offset) >= 0
    }


def offsets_partition(group: str, partitions: int) -> int:
    """Finds the partition of a group's offsets as a broker does, by Java's hash of the name."""
    units, code = group.encode("utf-16-be"), 0
    for at in range(0, len(units), 2):
        code = (31 * code + int.from_bytes(units[at : at + 2])) % 2**32
    return min(code, 2**32 - code) % 2**31 % partitions
