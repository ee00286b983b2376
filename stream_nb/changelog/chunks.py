"""Stored values of any size as records under the broker's limit. Part of the stored format.

A record's key reads `kind number piece chunk chunks`. A message exists once its last chunk has been
committed, so one that a crash cut off is skipped.
"""

import re
from typing import NamedTuple

from stream_nb.errors import StateError, StreamNBError
from stream_nb.kafka.interface import Outgoing
from stream_nb.records import Record

COMMIT, CHECKPOINT = "entry", "checkpoint"  # numbered together, from 1 in each partition
STORE_CHANGE = "events"  # numbered by its commit
FORWARDS = "forwards"  # numbered by the partition that wrote it
MODEL, MANIFEST = "model", "manifest"

CHUNK_BYTES = 512 * 1024

_KEY = re.compile(rb"([a-z-]+) (\d{1,18}) (\d{1,9}) (\d{1,9}) (\d{1,9})")


class Gap(StreamNBError):
    """Records were deleted before we had read them. Restoring from newer snapshots may mend it."""


class Message(NamedTuple):
    kind: str
    number: int
    piece: int
    data: bytes
    first: Record
    end: int  # the offset after it


def cut(
    topic: str, partition: int, kind: str, number: int, data: bytes, piece: int = 0
) -> list[Outgoing]:
    starts = range(0, len(data), CHUNK_BYTES)
    return [
        Outgoing(
            topic,
            data[start : start + CHUNK_BYTES],
            f"{kind} {number} {piece} {chunk} {len(starts)}".encode(),
            partition=partition,
        )
        for chunk, start in enumerate(starts)
    ]


class Assembler:
    """Takes one partition's records in order."""

    def __init__(self) -> None:
        self._name: tuple[bytes, ...] = ()
        self._records: list[Record] = []

    @property
    def begun(self) -> Record | None:
        """The first record of a message that is not whole yet."""
        return self._records[0] if self._records else None

    def add(self, record: Record) -> Message | None:
        key = _key(record)
        name, chunk = key.group(1, 2, 3, 5), int(key[4])
        if chunk == 0:
            self._name, self._records = name, []
        if name != self._name or chunk != len(self._records):
            self._name, self._records = (), []
            return None
        self._records.append(record)
        if len(self._records) < int(key[5]):
            return None
        records, self._records = self._records, []
        data = b"".join(part.value for part in records)
        return Message(
            key[1].decode(), int(key[2]), int(key[3]), data, records[0], record.offset + 1
        )


def unknown(message: Message) -> StateError:
    return StateError(f"its kind, {message.kind}, is from a newer release; upgrade stream-nb")


def number_of(record: Record) -> int:
    return int(_key(record)[2])


def _key(record: Record) -> re.Match[bytes]:
    key = _KEY.fullmatch(record.key or b"")
    if not key:
        raise StateError("it was not written by stream-nb")
    return key
