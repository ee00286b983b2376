"""Topics, partitions and the transactions that write to them. The caller holds the lock."""

import random
import time
from dataclasses import dataclass, field

import msgspec
from kafka.partitioner.default import murmur2
from msgspec.structs import astuple

from stream_nb.kafka.faults import OFFSET_OUT_OF_RANGE, fault
from stream_nb.records import Record

DEFAULT_CONFIG = {
    "cleanup.policy": "delete",
    "max.message.bytes": "1048588",
    "min.insync.replicas": "1",
    "retention.bytes": "-1",
    "retention.ms": "604800000",
    "segment.bytes": "1073741824",
}
_TOO_LARGE = 10
_FRAMING_BYTES = 70  # of a batch that holds one record


@dataclass(eq=False)
class Transaction:
    deadline: float
    aborted: bool = False
    logs: set = field(default_factory=set)
    offsets: dict = field(default_factory=dict)  # by group and partition


class Log:
    """One partition."""

    def __init__(self, topic, number):
        self.topic, self.number = topic, number
        self.first = 0
        self._entries = []  # a record and its transaction; a marker has no record
        self._open = {}  # the first offset of each open transaction

    @property
    def end(self):
        return self.first + len(self._entries)

    def append(self, outgoing, transaction, timestamp):
        if transaction:
            self._open.setdefault(transaction, self.end)
            transaction.logs.add(self)
        seconds = int((time.time() if timestamp is None else timestamp) * 1000) / 1000
        _, value, key, headers, _ = astuple(outgoing)
        record = Record(
            bytes(value), self.topic, self.end, self.number, seconds, key, list(headers) or ()
        )
        self._entries.append((record, transaction))

    def mark_end_of(self, transaction):
        del self._open[transaction]
        self._entries.append((None, transaction))

    def read(self, offset, max_records):
        """Committed records up to the last stable offset, and the position after them."""
        if not self.first <= offset <= self.end:
            raise fault(f"read {self.topic}[{self.number}]@{offset}", OFFSET_OUT_OF_RANGE, "")
        stable = min(self._open.values(), default=self.end)
        records = []
        while offset < stable and len(records) < max_records:
            record, transaction = self._entries[offset - self.first]
            if record and not (transaction and transaction.aborted):
                records.append(msgspec.structs.replace(record))  # A reader may change its copy.
            offset += 1
        return records, offset

    def offset_at(self, seconds):
        later = (it.offset for it, _ in self._entries if it and it.timestamp >= seconds)
        return next(later, self.end)

    def delete_before(self, offset):
        if offset > self.end:
            raise fault(f"delete records from topic {self.topic}", OFFSET_OUT_OF_RANGE, "")
        if offset > self.first:
            del self._entries[: offset - self.first]
            self.first = offset


class Topic:
    def __init__(self, name, partitions, config, replicas):
        self.name, self.replicas = name, replicas
        self.config = DEFAULT_CONFIG | dict(config)
        self.logs = []
        self.grow(partitions)

    def grow(self, partitions):
        self.logs += [Log(self.name, number) for number in range(len(self.logs), partitions)]

    def append(self, outgoing, transaction, timestamp):
        _, value, key, headers, number = astuple(outgoing)
        doing = f"write to topic {self.name}"
        size = len(value) + len(key or b"") + sum(len(n) + len(v or b"") for n, v in headers)
        if size + _FRAMING_BYTES > int(self.config["max.message.bytes"]):
            raise fault(doing, _TOO_LARGE, "")
        if number is None:
            number = random.getrandbits(31) if key is None else murmur2(key) & 0x7FFFFFFF
            number %= len(self.logs)
        if number >= len(self.logs):
            raise fault(doing, None, f"no partition {number}")
        self.logs[number].append(outgoing, transaction, timestamp)
