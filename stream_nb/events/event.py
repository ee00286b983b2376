"""An event: what a record says, whatever its format and its schema."""

from enum import IntEnum

import msgspec

from stream_nb.events.senders import Sender, sourced
from stream_nb.records import Record


class Kind(IntEnum):
    UNLABELLED = 0  # features
    LABELLED = 1  # features and a label
    LABEL = 2  # an id and a label
    WITHDRAWAL = 3  # an id
    TOMBSTONE = 4  # nothing: a null value, or a change feed's delete


# A record's id is text. A backtest numbers the events that have none, so that labels find them.
Id = str | int


class Event(msgspec.Struct, gc=False):
    record: Record
    kind: Kind
    id: Id | None = None
    features: bytes | None = None  # packed as they came, without the ignored ones
    label: str | None = None
    time: float | None = None  # its own, or else the record's timestamp
    dated: bool = False  # whether the time is its own
    source: str = ""  # who gave the label or the withdrawal
    width: int = 0  # how many features there are
    explain: bool = False
    unchanged: tuple[str, ...] = ()  # features that a change feed left out, as they stayed the same
    flat: bool = False  # its features stood beside its label, and not in an object of their own
    sender: Sender | None = None
    learn: bool = True  # false: its label is held against the prediction, and teaches nothing
    # Set by the join, for a label that a backtest takes out of this event and delivers later:
    version: int = 0  # which of the events under its id it met, counted from 0
    is_first: bool = False  # it was that event's first record
    taken_from: "Event | None" = None  # on such a label: the event that it left without one
    served: bytes | None = None  # if another worker has predicted it already

    @property
    def whole_id(self) -> Id | None:
        return sourced(self.id, self.sender) if self.sender and self.sender.is_sure else self.id

    @property
    def label_follows(self) -> bool:
        return self.label is None and self.kind in (Kind.LABELLED, Kind.LABEL)
