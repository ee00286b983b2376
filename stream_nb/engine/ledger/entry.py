"""What a ledger remembers under one id. These structures are part of the stored format."""

from enum import IntEnum
from typing import Annotated

import msgspec

from stream_nb.storage.encoding import Moment, Natural

Key = str | int | tuple[str | int, int]
Receipts = dict[str, bytes]  # by model: what it served. The join never looks inside

NO_FEATURES = b"\x80"
DEFERRED = -2  # in place of an outcome: it is judged when labels.confirm_after has passed


class State(IntEnum):
    UNKNOWN = 0  # nothing is remembered; in the journal, the id has been removed
    EARLY = 1  # labels wait for their event
    WAITING = 2  # the event was predicted, and no label has stood for it yet
    LABELLED = 3  # a label stands
    WITHDRAWN = 4  # a label stood, and none does now
    CONFIRMED = 5  # no label came in time, so its prediction counts as right


class Claim(msgspec.Struct, array_like=True, gc=False):
    """One label or withdrawal in an id's history."""

    source: str
    label: str | None  # None withdraws
    time: Moment  # when it was given, as far as is known
    date: Moment | None  # what orders it: its own time, or the latest that the id had seen
    dated: bool  # the date is its own
    inline: bool  # it came inside the event
    undone: bool = False  # kept, so that delivering it again changes nothing


class Entry(msgspec.Struct, array_like=True, gc=False):
    id: str | int
    state: State
    time: Moment  # the event's, as the clock believed it
    date: Moment | None  # the event's own
    features: bytes | None  # as they came
    history: tuple[Claim, ...]  # in order of arrival
    receipts: Receipts
    version: Natural = 0  # how many events had this id before
    retired: bool = False  # a newer event has the id now
    label: str | None = None  # the standing one
    outcome: Annotated[int, msgspec.Meta(ge=-2, le=2**52)] = -1  # its number, once judged
    # The update that taught it, which unlearning must mirror.
    learned: str | None = None
    tick: Moment = 0.0  # its place among all the group's labels
    origin: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)] = 0  # the partition; -1: this one
    serial: Natural = 0  # its place among that partition's
    # When it was written, for forgetting it.
    seen: Moment = 0.0  # the time that had passed on the partition
    position: Natural = 0  # the bytes that had been written

    @property
    def key(self) -> Key:
        return (self.id, self.version) if self.retired else self.id


def width_of(features: bytes) -> int:
    """How many there are, from the header of their MessagePack map."""
    tag = features[0]
    return tag & 15 if tag < 0x90 else int.from_bytes(features[1 : 3 if tag == 0xDE else 5])
