"""What every worker must know of each journal partition. Part of the stored format."""

from typing import Annotated

import msgspec

from stream_nb.engine.repair import Report
from stream_nb.storage.encoding import Moment, Natural


class Position(msgspec.Struct, array_like=True, frozen=True):
    """The next record to read in an input partition."""

    topic: str
    partition: Annotated[int, msgspec.Meta(ge=-1)]  # -1: the journal partition's own number
    offset: Natural
    resets: Natural = 0  # times that it went back, as when the topic was made anew

    def is_after(self, other: "Position") -> bool:
        return (self.resets, self.offset) > (other.resets, other.offset)


class Progress(msgspec.Struct):
    positions: list[Position] = []  # of the input partitions that were read for this one
    bad_records: Natural = 0  # rises with each bad record and falls with each good one
    backlog_from: Moment | None = None  # the timestamp that its owner has reached, on a backlog
    ledger_bytes: Natural = 0
    anchor: str = ""  # whoever is assigned partition n of this input owns ledger n
    lineup: str = ""  # the models that its owner runs, with the digests of their settings
    homes: Natural = 0  # how many ledgers the ids are spread over; 0 under routing by key
    is_sorted: bool = False  # the ledger holds only the ids whose home it is
    forwards_taken: dict[int, Natural] = {}  # by journal partition: up to this offset
    command: Natural = 0  # the commands before this offset of the model topic are done
    reports: dict[int, Report] = {}  # of the latest commands, by token
    erased_at: Natural = 0  # the commit that ended the latest erasure
