"""Remembered events as a table for the join, and as the records that are stored.

A record is part of the stored format. It needs nothing else to be read:

    the stored columns of EVENT | id | features | what was served
    | the standing label | the learned label
    | the stored columns of each LABEL_RECORD | each one's label and source
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from stream_nb.compiled import Array, kernel
from stream_nb.engine.spans import Spans, chained, interleaved, named, numbered
from stream_nb.events.columns import NUMBERED, encode_ids, picked
from stream_nb.events.event import Id
from stream_nb.events.senders import Sender, unsourced
from stream_nb.storage.encoding import require


class State(IntEnum):
    UNKNOWN = 0  # nothing is remembered
    EARLY = 1  # labels wait for their event
    WAITING = 2  # the event was predicted, and no label has stood for it yet
    LABELLED = 3  # a label stands
    WITHDRAWN = 4  # a label stood, and none does now
    CONFIRMED = 5  # no label came in time, so its prediction counts as right


UNKNOWN, EARLY, WAITING, LABELLED, WITHDRAWN, CONFIRMED = map(int, State)

NONE = -1  # in place of a name, a row or an outcome
DEFERRED = -2  # in place of an outcome: it is judged when labels.confirm_after has passed
MAX_LABELS = 8  # in one id's history

_PARTS = ("id", "features", "served", "label", "learned")
_STORED_EVENT = [
    ("size", "<u4"),  # of the whole record
    ("features_size", "<u4"),
    ("served_size", "<u4"),
    ("id_size", "<u4"),
    ("label_size", "<u2"),
    ("sender_size", "<u2"),  # the bytes at the end of the id that name its sender
    ("learned_size", "<u2"),
    ("apart", "?"),  # another sender had its id first, so only its whole id finds it
    ("shared", "?"),  # it had the id first, and another sender has used that too
    ("time", "<f8"),  # the event's, as the clock believed it
    ("given", "<f8"),  # the event's, as it came; NaN if it had none
    ("seen", "<f8"),  # the time that had passed on the partition when this was written
    ("doubt", "<i8"),  # its number among the times that the clock doubted, or 0
    ("version", "<i8"),  # how many events had this id before
    ("outcome", "<i8"),  # its number among the partition's outcomes, once it is judged
    # The update that taught it, which unlearning must mirror:
    ("tick", "<f8"),  # its place among all the group's labels
    ("serial", "<i8"),  # its place among its origin's updates
    ("origin", "<i4"),  # the partition
    ("width", "<i4"),  # how many features it has
    ("state", "i1"),
    ("history", "i1"),  # how many labels and withdrawals it has had
    ("level", "u1"),  # when it must make room for others
    ("dated", "?"),  # the given time is its own, and not Kafka's timestamp
    ("retired", "?"),  # no id leads to it: a newer event has taken the id, or it had none
    ("suspect", "?"),  # its label came, it seems, only because the prediction was wrong
    ("reported", "?"),  # and so it weighs less
    ("withheld", "?"),  # its tenant dissented, so the shared counts took it only faintly
]
EVENT = np.dtype(
    [
        *_STORED_EVENT,
        ("label", "i4"),  # the standing one, as a place in the table's names
        ("learned", "i4"),  # the one that is in the counts
        ("features", "i4"),  # a place in the table's features
        ("served", "i4"),  # a place in its served predictions
        ("older", "i4"),  # the row of the event that had this id before, if the table has it
        ("named", "i4"),  # the row whose whole id it has; only while senders are joined
        ("written", "i4"),  # the order in which a batch changed its rows, from 1; or else 0
        ("locator", "i8"),  # where the store holds it
    ],
    align=True,
)
_STORED_LABEL = [
    ("time", "<f8"),  # when it was given, as far as is known
    ("date", "<f8"),  # what orders it: its own time, or the latest that the id had seen
    ("label_size", "<u2"),
    ("source_size", "<u2"),
    ("dated", "?"),  # the date is its own
    ("inline", "?"),  # it came inside the event
    ("undone", "?"),  # it is kept so that delivering it again changes nothing
]
# One label, or with the label NONE a withdrawal.
LABEL_RECORD = np.dtype([*_STORED_LABEL, ("label", "i4"), ("source", "i4")], align=True)

_EVENT_BYTES, _LABEL_BYTES = np.dtype(_STORED_EVENT).itemsize, np.dtype(_STORED_LABEL).itemsize
assert np.dtype(_STORED_EVENT, align=True).fields == np.dtype(_STORED_EVENT).fields, "it is padded"
_BLANK = np.zeros(1, EVENT)
_BLANK[["outcome", "label", "learned", "features", "served", "older", "locator"]] = NONE
_SIZE_BYTES = 4
FILLER = _SIZE_BYTES.to_bytes(_SIZE_BYTES, "little")  # stands in for a record that is gone


@dataclass
class Table:
    """Some events, by column. Row n has the nth id."""

    rows: Array
    history: Array  # by row: its label records in order of arrival, with room for one too many
    ids: Spans
    features: list[bytes]
    served: Spans
    names: list[str]  # of labels and sources

    @classmethod
    def blank(cls, count: int) -> "Table":
        history = np.empty((count, MAX_LABELS + 1), LABEL_RECORD)
        return cls(_BLANK.repeat(count), history, Spans.empty(count), [], Spans.empty(0), [])

    def __len__(self) -> int:
        return len(self.rows)

    def name(self, number: int) -> str | None:
        return None if number < 0 else self.names[number]

    def id_of(self, row: int) -> Id:
        text = self.ids.data[self.ids.starts[row] : self.ids.ends[row]].tobytes()
        return int(text[1:]) if text.startswith(NUMBERED) else text.decode(errors="replace")

    def bare_id_of(self, row: int) -> tuple[Id, Sender | None]:
        key = self.id_of(row)
        return unsourced(str(key)) if self.rows["sender_size"][row] else (key, None)

    def features_of(self, row: int) -> bytes | None:
        number = int(self.rows["features"][row])
        return None if number < 0 else self.features[number]

    def served_of(self, rows: Array) -> Spans:
        """Returns what was served for each of these, or an empty span."""
        data, starts, ends = self.served
        return Spans(data, np.append(starts, 0), np.append(ends, 0)).take(rows["served"])

    def history_of(self, row: int) -> Array:
        history: Array = self.history[row, : self.rows["history"][row]]
        return history

    @property
    def in_history(self) -> Array:
        """Says which cells of `history` hold a label record."""
        used: Array = np.arange(MAX_LABELS + 1) < self.rows["history"][:, None]
        return used


def encoded_ids(ids: Sequence[Id | None]) -> Spans:
    """An event without an id gets an empty span."""
    return Spans.of_joined(*encode_ids(ids))


def bare_ids(rows: Array, ids: Spans) -> Spans:
    """Returns these rows' ids without their senders."""
    return ids._replace(ends=ids.ends - rows["sender_size"])


def finding_ids(rows: Array, ids: Spans) -> Spans:
    """Returns as much of these rows' ids as they are found by."""
    return ids._replace(ends=ids.ends - rows["sender_size"] * ~(rows["apart"] | rows["retired"]))


def pack(table: Table, chosen: Array, rows: Array) -> Spans:
    """Returns the records of the chosen rows. `rows` is a copy of those, and gets their sizes."""
    names, counts = named(table.names), rows["history"]
    labels = table.history.reshape(-1).take(_cells(chosen, counts))
    texts = names.take(labels["label"]), names.take(labels["source"])
    labels["label_size"], labels["source_size"] = (text.sizes for text in texts)
    features = [*table.features, b""]
    parts = {
        "id": table.ids.take(chosen),
        "features": Spans.of(picked(features, rows["features"].tolist())),
        "served": table.served_of(rows),
        "label": names.take(rows["label"]),
        "learned": names.take(rows["learned"]),
    }
    for name, spans in parts.items():
        rows[f"{name}_size"] = spans.sizes
    columns = [
        *parts.values(),
        Spans.of_rows(labels, _LABEL_BYTES).compact().grouped(counts),
        interleaved(*texts).grouped(counts),
    ]
    rows["size"] = _EVENT_BYTES + np.add.reduce([column.sizes for column in columns])
    return interleaved(Spans.of_rows(rows, _EVENT_BYTES), *columns)


def heads(records: Spans) -> tuple[Array, Spans]:
    """Returns the records' stored columns and their ids, which is cheaper than to `unpack` them."""
    starts, sizes = records.starts, records.sizes
    require((sizes >= _EVENT_BYTES).all(), "a remembered event is cut off")
    rows = Spans(records.data, starts, starts + _EVENT_BYTES).as_rows(EVENT)
    ends = starts + _EVENT_BYTES + rows["id_size"]
    is_sound = (ends <= records.ends) & (rows["sender_size"] <= rows["id_size"])
    require(is_sound.all(), "a remembered event is cut off")
    return rows, Spans(records.data, starts + _EVENT_BYTES, ends)


def unpack(records: Spans) -> Table:
    rows, ids = heads(records)
    parts, position = {}, ids.starts
    for name in _PARTS:
        parts[name] = Spans(records.data, position, position := position + rows[f"{name}_size"])
    counts = rows["history"].astype(np.int64)
    _check(rows, position + counts * _LABEL_BYTES <= records.ends)

    cells = _cells(np.arange(len(rows)), counts)
    starts = position.repeat(counts) + cells % (MAX_LABELS + 1) * _LABEL_BYTES
    labels = Spans(records.data, starts, starts + _LABEL_BYTES).as_rows(LABEL_RECORD)
    sizes = np.column_stack([labels["label_size"], labels["source_size"]]).ravel()
    texts = Spans(records.data, position + counts * _LABEL_BYTES, records.ends).compact()
    require(len(texts.data) == sizes.sum(), "a remembered label is cut off")
    own = (parts[name].compact() for name in ("label", "learned"))
    names, numbers = numbered(chained(*own, Spans.sized(texts.data, sizes.astype(np.int64))))
    rows["label"], rows["learned"] = numbers[: 2 * len(rows)].reshape(2, -1)
    labels["label"], sources = numbers[2 * len(rows) :].reshape(-1, 2).T
    labels["source"] = np.where(sources < 0, len(names), sources)  # an empty name is a name too
    history = np.empty((len(rows), MAX_LABELS + 1), LABEL_RECORD)
    history.reshape(-1).put(cells, labels)

    for name in ("features", "served"):
        rows[name] = np.where(rows[f"{name}_size"] > 0, np.arange(len(rows)), NONE)
    rows["older"] = rows["locator"] = NONE
    features, served = parts["features"].apart(), parts["served"].compact()
    return Table(rows, history, ids.compact(), features, served, [*names, ""])


def split(data: bytes | memoryview) -> Spans:
    """Finds the records that lie one after another in the data."""
    text, ends = np.frombuffer(data, np.uint8), np.empty(len(data) // _SIZE_BYTES + 1, np.int64)
    count = _split(text, ends)
    require(count >= 0, "a remembered event is cut off")
    ends[0] = 0
    return Spans(text, ends[:count], ends[1 : count + 1])


def _cells(rows: Array, counts: Array) -> Array:
    """Returns the places of these rows' label records in a flat history."""
    counts = counts.astype(np.int64)
    firsts = rows * (MAX_LABELS + 1) - (counts.cumsum() - counts)
    cells: Array = firsts.repeat(counts) + np.arange(counts.sum())
    return cells


def _check(rows: Array, sound: Array) -> None:
    state = rows["state"]
    sound &= (
        (state >= EARLY) & (state <= CONFIRMED) & (rows["history"].view(np.uint8) <= MAX_LABELS)
    )
    sound &= (rows["features_size"] > 0) == (state > EARLY)
    sound &= (rows["learned_size"] == 0) | (state > EARLY)
    sound &= (np.abs(rows["time"]) + np.abs(rows["tick"]) + np.abs(rows["seen"])) < 1e15
    sound &= (rows["serial"] >= 0) & (rows["origin"] >= 0) & (rows["width"] >= 0)
    require(sound.all(), "a remembered event is impossible")


@kernel
def _split(data: Array, ends: Array) -> int:
    """Writes where each record ends, from the second place on. Returns their count, or -1."""
    count = position = 0
    while position + _SIZE_BYTES <= len(data):
        size = 0
        for index in range(_SIZE_BYTES):
            size |= int(data[position + index]) << (8 * index)
        if size < _SIZE_BYTES:
            return -1
        count, position = count + 1, position + size
        ends[count] = position
    return count if position == len(data) else -1
