"""Sorts a log by time or at random, and merges files of labels into their events.

SQLite does the work on disk, so memory stays flat.
"""

import hashlib
import marshal
import math
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing

import msgspec

from stream_nb.errors import StreamNBError
from stream_nb.events.builder import EventBuilder
from stream_nb.events.event import Event
from stream_nb.records import Record
from stream_nb.sources.batch import RecordBatch, batched
from stream_nb.sources.reading import Reading

# Records are sorted by this: a rank, and two numbers that place a label among equal ranks.
SortKey = tuple[float, float, float]


class ByTime:
    """Ranks records by time. A record without a time stays after the one before it."""

    def __init__(self, *, needs_times: bool) -> None:
        self._needs_times = needs_times
        self._total = self._timeless = 0
        self._latest = -math.inf

    def rank(self, record: Record, event: Event | None) -> float:
        time = event.time if event else record.timestamp
        if time is not None:
            self._latest = time
        self._total += 1
        self._timeless += time is None
        return self._latest

    def warnings(self) -> Iterator[str]:
        times_expected = self._timeless < self._total or (self._needs_times and self._total > 1)
        if self._timeless and times_expected:
            yield (
                f"{self._timeless:,} of {self._total:,} records have no time at events.time; "
                "in time order, each stays after the record that was stored before it"
            )


class Shuffled:
    """Ranks records at random. An id's records share a rank, so that they stay in order."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._count = 0

    def rank(self, record: Record, event: Event | None) -> float:
        self._count += 1
        name = f"#{self._count}" if event is None or event.id is None else f"={event.id}"
        digest = hashlib.blake2b(f"{self._seed}{name}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) / 2**64

    def warnings(self) -> Iterable[str]:
        return ()


class Sorter:
    """Reads all of a log, and then gives its records in an order. Equal ranks keep theirs."""

    _TABLES = "CREATE TABLE log (rank REAL, place REAL, label_time REAL, record BLOB);"

    def __init__(self, order: ByTime | Shuffled, reading: Reading) -> None:
        self._order, self._reading = order, reading
        self._builder = EventBuilder(reading.settings)
        self._total = self._given = 0

    def progress(self) -> float:
        return self._given / (self._total or 1)

    def sort(self, batches: Iterable[RecordBatch]) -> Iterator[RecordBatch]:
        try:
            with closing(sqlite3.connect("", check_same_thread=False)) as database:
                database.executescript(f"PRAGMA journal_mode = OFF; {self._TABLES}")
                for records, rejections in batches:
                    self._store(database, records)
                    yield RecordBatch([], rejections)  # lets the caller show progress meanwhile
                for warning in self._order.warnings():
                    self._reading.warn(warning)
                rows = database.execute(
                    "SELECT record FROM log ORDER BY rank, place, label_time, rowid"
                )
                for batch in batched(Record(*marshal.loads(row)) for (row,) in rows):
                    self._given += len(batch.records)
                    yield batch
        except sqlite3.Error as error:
            raise StreamNBError(
                f"cannot sort the log: {error}; set TMPDIR to a folder with room for twice its size"
            ) from None

    def _store(self, database: sqlite3.Connection, records: list[Record]) -> None:
        # Whatever is wrong with a record is reported later, when it is built for use.
        events = {id(event.record): event for event in self._builder.build(records)[0]}
        rows = []
        for record in records:
            self._total += 1
            key = self._key(database, record, events.get(id(record)))
            # Unlike MessagePack, marshal takes a file's name that is not UTF-8.
            rows.append((*key, marshal.dumps(msgspec.structs.astuple(record))))
        database.executemany("INSERT INTO log VALUES (?, ?, ?, ?)", rows)

    def _key(self, database: sqlite3.Connection, record: Record, event: Event | None) -> SortKey:
        return self._order.rank(record, event), 0, 0


class LabelMerger(Sorter):
    """Sorts the events by time, and merges the records of `label_sources` into them.

    The labels must be read after all the events. A label goes by its time if both it and its event
    have one, and otherwise right after its event. Without a time or an event, it goes last.
    """

    # For each id, `latest` has the sort key of the record that a label without a time follows.
    _TABLES = f"""{Sorter._TABLES}
        CREATE TABLE latest (id PRIMARY KEY, rank, place, label_time, has_time, content)
        WITHOUT ROWID;
    """
    # A label follows the last version of its event. An unchanged copy is no new version.
    _NOTE_EVENT = """
        INSERT INTO latest VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id) DO UPDATE
        SET rank = ?2, place = ?3, has_time = has_time OR ?5, content = ?6
        WHERE content != ?6 AND rank <= ?2
    """
    _NOTE_LABEL = "UPDATE latest SET rank = ?, place = ?, label_time = ? WHERE id = ?"
    _FIND = "SELECT rank, place, label_time, has_time FROM latest WHERE id = ?"

    def __init__(self, label_sources: Collection[str], reading: Reading) -> None:
        super().__init__(ByTime(needs_times=False), reading)
        self._label_sources = label_sources

    def _key(self, database: sqlite3.Connection, record: Record, event: Event | None) -> SortKey:
        if record.source in self._label_sources:
            return self._label_key(database, event)
        key = self._order.rank(record, event), self._total, -math.inf
        if event and event.id is not None:
            content = hash((event.features, event.label))
            database.execute(self._NOTE_EVENT, (event.id, *key, event.time is not None, content))
        return key

    def _label_key(self, database: sqlite3.Connection, label: Event | None) -> SortKey:
        if label is None:
            return math.inf, math.inf, 0
        by_time = math.inf if label.time is None else label.time, math.inf, 0
        if (found := database.execute(self._FIND, (label.id,)).fetchone()) is None:
            return by_time
        rank, place, label_time, event_has_time = found
        if label.time is None:
            return rank, place, label_time
        key = by_time if event_has_time else (rank, place, label.time)
        if key > (rank, place, label_time):
            database.execute(self._NOTE_LABEL, (*key, label.id))
        return key
