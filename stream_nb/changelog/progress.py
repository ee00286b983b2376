"""How far a partition has come. Every commit says so. Part of the stored format."""

import msgspec

from stream_nb.engine.repair import Report
from stream_nb.storage.encoding import Moment, Natural


class Position(msgspec.Struct, array_like=True, frozen=True):
    """The next record to read in an input partition."""

    topic: str
    partition: Natural
    offset: Natural
    resets: Natural = 0  # times that it went back, as when the topic was made anew

    def is_after(self, other: "Position") -> bool:
        return (self.resets, self.offset) > (other.resets, other.offset)


class Progress(msgspec.Struct):
    positions: list[Position] = []  # of the input partitions that were read for this one
    bad_records: Natural = 0  # rises with each bad record and falls with each good one
    backlog_from: Moment | None = None  # the timestamp that its owner has reached, on a backlog
    anchor: str = ""  # whoever is assigned partition n of this input owns partition n of the state
    models: str = ""  # that its owner runs, with the digests of their settings
    # Its store:
    store_id: Natural = 0  # tells its changelog and its local files from any earlier store's
    store_bytes: Natural = 0
    saved: bytes = b""  # a SavedPartition, which only its owner needs to decode
    needs_upgrade: bool = False  # its events are still as an earlier format version stored them
    embeddings: list[str] = []  # the names of the vectors that all its kept events have
    # Routing by id:
    owners: Natural = 0  # how many partitions the ids are spread over; 0 under routing by key
    is_sorted: bool = False  # the store holds only the ids that it owns
    forwards_from: Natural = 0  # where to read the repartition topic from
    forwards_taken: Natural = 0  # the messages that end by this offset have been taken
    # Commands:
    command: Natural = 0  # those before this offset of the model topic are done
    reports: dict[int, Report] = {}  # of the latest ones, by token
    erased_at: Natural = 0  # the commit that ended the latest erasure
