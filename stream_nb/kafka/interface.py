"""The narrow interface that the product needs from a Kafka client.

No client's exception passes through it. A fault that may clear up is `Unavailable`; one that the
operator must mend (a password, a certificate, an ACL, a client option) is `InputError`. Every call
returns or raises in bounded time. A null record value is read as `b""`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec

from stream_nb.errors import InputError, StreamNBError
from stream_nb.records import Headers, Record

Partition = tuple[str, int]  # topic and number
Offsets = Mapping[Partition, int]


class OffsetGone(StreamNBError):
    """A position lies outside what the broker holds. Nothing jumps silently."""


class TooFewBrokers(InputError):
    """Fewer brokers are up than a new topic needs for its replicas."""


class ConfigRefused(InputError):
    """The cluster does not allow a topic as it was asked for."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason  # in the broker's words


class Outgoing(msgspec.Struct, gc=False):
    topic: str
    value: bytes
    key: bytes | None = None
    headers: Headers = ()
    partition: int | None = None  # None: by the key, hashed as Java's client does


class Assignment(NamedTuple):
    """The right to commit for some partitions, until the group next rebalances."""

    serial: int  # differs after every rebalance, and after any poll that gave no assignment
    partitions: frozenset[Partition]
    token: object  # the group metadata of exactly this assignment; the broker fences by it


class Member(Protocol):
    """A read-committed consumer in the group. Equal partition numbers go to the same member."""

    def poll(self, timeout: float, max_records: int) -> tuple[Assignment | None, list[Record]]:
        """Returns as soon as there are records, and gives none without an assignment.

        The partitions of a new assignment start paused, and give nothing until `start`.
        """

    def start(self, offsets: Offsets) -> None:
        """Seeks and resumes. If the assignment has ended meanwhile, the next poll shows that."""

    def pause(self, partitions: Collection[Partition]) -> None:
        """Stops these until `start` names them again."""

    def committed(self, partitions: Collection[Partition]) -> Offsets:
        """Returns the offsets that the group has, once no open transaction holds them."""

    def positions(self) -> Offsets:
        """Returns where started partitions will read next, past markers. It sends no request."""

    def ends(self) -> Offsets:
        """Returns the end offsets that the latest fetch reported. It sends no request."""

    def close(self) -> None:
        """Leaves the group and commits nothing."""


class Reader(Protocol):
    """A read-committed consumer outside any group."""

    def assign(self, offsets: Offsets) -> None:
        """Reads exactly these partitions, from these offsets."""

    def poll(self, timeout: float, max_records: int) -> list[Record]:
        """Returns what has arrived. Repeated calls make progress even with a timeout of 0."""

    def positions(self) -> Offsets:
        """Returns the next offsets, past markers and aborted records. It sends no request."""

    def close(self) -> None: ...


class Transactor(Protocol):
    def commit(
        self,
        records: Sequence[Outgoing],
        offsets: Offsets,
        assignment: Assignment,
        accepted: Callable[[], None] = lambda: None,
    ) -> None:
        """Commits all of it or none, fenced by the assignment; `offsets` is never empty.

        It calls `accepted` once the broker has taken the offsets. After that, a rebalance does not
        fail it. After an error the outcome is unknown, and the transactor must be closed.
        """

    def budget(self) -> int | None:
        """Returns how many bytes of values the broker's quota allows the next commit.

        That is None if no quota has been met, and 0 while we must wait. It sends no request.
        """

    def close(self) -> None: ...


class Sender(Protocol):
    def send(self, records: Sequence[Outgoing]) -> None:
        """Returns once the broker has them all, in order and without duplicates.

        After an error some may yet arrive, until the sender is closed.
        """

    def close(self) -> None: ...


class Broker(Protocol):
    def partition_counts(self, topics: Collection[str]) -> Mapping[str, int]:
        """Asks the cluster anew. Missing topics are left out, and never created by asking."""

    def replica_counts(self, topics: Collection[str]) -> Mapping[str, int]:
        """Counts the replicas of each existing topic's least replicated partition."""

    def create_topic(
        self,
        topic: str,
        partitions: int | None,
        config: Mapping[str, str],
        replicas: int | None = None,
    ) -> None:
        """Creates the topic unless it exists. A count of None takes the broker's default."""

    def grow_topic(self, topic: str, partitions: int) -> None:
        """Adds partitions, unless the topic has that many already."""

    def topic_config(self, topic: str) -> Mapping[str, str]:
        """Returns the topic's settings with their defaults. The embedded broker gives none."""

    def first_offsets(self, partitions: Collection[Partition]) -> Offsets: ...

    def end_offsets(self, partitions: Collection[Partition]) -> Offsets:
        """Returns the high watermarks, which lie past any open transaction."""

    def offsets_at(self, partitions: Collection[Partition], time: float) -> Offsets:
        """Returns the first offset at or after these epoch seconds, or else the end."""

    def delete_before(self, offsets: Offsets) -> None: ...

    def member(self, topics: Sequence[str]) -> Member: ...

    def reader(self) -> Reader: ...

    def transactor(self, transactional_id: str) -> Transactor:
        """Opens a transactor, and ends any transaction that the id's last holder left open."""

    def sender(self) -> Sender: ...

    def close(self) -> None: ...
