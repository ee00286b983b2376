"""Topic administration as both adapters share it: retries, and waiting for a change to show."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from stream_nb.errors import Unavailable
from stream_nb.kafka.interface import Offsets, Partition
from stream_nb.kafka.probe import require_fencing
from stream_nb.kafka.quotas import Quota
from stream_nb.kafka.tuning import REQUEST_SECONDS
from stream_nb.settings.kafka import KafkaSettings

T = TypeVar("T")

# What the protocol takes in place of a time.
EARLIEST, LATEST = -2, -1


class NotYet(Unavailable):
    """A broker answered, but has not caught up with a new topic or a new leader."""


def patiently(call: Callable[[], T]) -> T:
    deadline = time.monotonic() + REQUEST_SECONDS
    while True:
        try:
            return call()
        except NotYet:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


class Cluster(ABC):
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._writes = Quota("writes")  # Kept here, since a failed commit ends its transactor.
        self._fences = False

    @abstractmethod
    def _replicas(self, topics: Collection[str]) -> Mapping[str, Sequence[int]]:
        """Returns the number of replicas of each partition, for the topics that exist."""

    @abstractmethod
    def _create(
        self, topic: str, partitions: int, config: Mapping[str, str], replicas: int
    ) -> None: ...

    @abstractmethod
    def _grow(self, topic: str, partitions: int) -> None: ...

    @abstractmethod
    def _config(self, topic: str) -> Mapping[str, str]: ...

    @abstractmethod
    def _delete(self, offsets: Offsets) -> None: ...

    @abstractmethod
    def _list_offsets(self, partitions: Collection[Partition], when: int) -> Offsets:
        """Returns offsets by time, uncommitted records included, or negative if none is so late."""

    def partition_counts(self, topics: Collection[str]) -> Mapping[str, int]:
        return {topic: len(each) for topic, each in self._replicas(topics).items()}

    def replica_counts(self, topics: Collection[str]) -> Mapping[str, int]:
        return {topic: min(each) for topic, each in self._replicas(topics).items() if each}

    def create_topic(
        self,
        topic: str,
        partitions: int | None,
        config: Mapping[str, str],
        replicas: int | None = None,
    ) -> None:
        self._create(topic, partitions or -1, config, replicas or -1)
        patiently(lambda: self._expect(topic, 1))

    def grow_topic(self, topic: str, partitions: int) -> None:
        if self.partition_counts([topic]).get(topic, 0) < partitions:
            patiently(lambda: self._grow(topic, partitions))
            patiently(lambda: self._expect(topic, partitions))

    def topic_config(self, topic: str) -> Mapping[str, str]:
        return patiently(lambda: self._config(topic))

    def first_offsets(self, partitions: Collection[Partition]) -> Offsets:
        return self._offsets(partitions, EARLIEST)

    def end_offsets(self, partitions: Collection[Partition]) -> Offsets:
        return self._offsets(partitions, LATEST)

    def offsets_at(self, partitions: Collection[Partition], time: float) -> Offsets:
        # The ends come first, so that a record written between the two requests is not skipped.
        ends = self.end_offsets(partitions)
        found = self._offsets(partitions, min(max(0, round(time * 1000)), 2**62))
        return {place: ends[place] if offset < 0 else offset for place, offset in found.items()}

    def delete_before(self, offsets: Offsets) -> None:
        if offsets:
            patiently(lambda: self._delete(offsets))

    def _require_fencing(self) -> None:
        if not self._fences:
            try:
                require_fencing(self._settings)
            except Unavailable:
                self.partition_counts([])  # The client gives the better account of why.
                raise
            self._fences = True

    def _offsets(self, partitions: Collection[Partition], when: int) -> Offsets:
        return patiently(lambda: self._list_offsets(partitions, when)) if partitions else {}

    def _expect(self, topic: str, partitions: int) -> None:
        count = self.partition_counts([topic]).get(topic, 0)
        if count < partitions:
            raise NotYet(f"topic {topic} does not show its new partitions yet")
        # Metadata names a leader a moment before that leader serves.
        self._list_offsets([(topic, number) for number in range(count)], LATEST)


def names(partitions: Collection[Partition]) -> str:
    return ", ".join(sorted({topic for topic, _ in partitions}))
