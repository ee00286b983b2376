"""A store's changelog: two Kafka partitions that mirror its logs, with a copy on the local disk.

A message holds new records and the numbers of those that they replace. So each log can be read on
its own, and trimmed by deleting its oldest messages. The disk holds the same records with their
keys, up to a known offset. A restart reads only the keys, and fetches what came after them.
"""

import logging
import secrets
import time
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.changelog import chunks
from stream_nb.changelog.chunks import Assembler, Gap
from stream_nb.changelog.progress import Progress
from stream_nb.compiled import Array
from stream_nb.engine.partition import PartitionState, SavedPartition
from stream_nb.engine.store import records
from stream_nb.engine.store.store import LOGS
from stream_nb.kafka.interface import Offsets, Outgoing
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.storage import encoding
from stream_nb.storage.disk import LocalDisk
from stream_nb.storage.encoding import Natural, from_bytes, require, to_bytes

log = logging.getLogger(__name__)

_KEYS, _NOTE = len(LOGS), 2 * len(LOGS)  # tables of the disk, after those of the logs' pages
_MESSAGE_EXTRAS = 200  # bytes that Kafka needs for a message and its transaction's marker
_SAVE_BYTES, _SAVE_SECONDS = 4 * 2**20, 300  # the disk is brought up to date after so much
_GATHERED_BYTES = 2**20
_UNSAVED_RECORDS = 2**20  # whose keys a restore holds in memory
_PART_BYTES = 2000  # what an unsaved change counts for beside its records, since it takes memory
_MOST_MARKS = 2048
# Of the store's memory, for each log's newest records. The system caches the file in any case.
_HELD_SHARE = 0.05


class StoreChange(msgspec.Struct, array_like=True):
    """Part of the stored format."""

    store_id: Natural
    first: Natural  # the numbers of its records
    end: Natural
    records: memoryview
    replaced: bytes  # the steps from each such number to the next, which compress well


class _Note(msgspec.Struct, array_like=True):
    """Says whose records the disk holds, and how far."""

    version: int
    store_id: int
    erased_at: int
    salt: int
    offsets: list[int]  # by log


class _Keys(msgspec.Struct, array_like=True):
    """What the index needs of the records from `first` on. The disk holds it under `offset`."""

    previous: int  # the offset of the part before it
    offset: int
    written: int
    first: int
    keys: bytes
    sizes: bytes
    replaced: bytes

    @property
    def end(self) -> int:
        return self.first + len(self.keys) // 8


class Mark(NamedTuple):
    """The messages before the offset hold no record from `end` on, and all before it."""

    end: int
    offset: int
    written: int  # the bytes that Kafka had taken by then


Proposal = list[tuple[Mark, int]]  # by log: a mark, and how many unsaved parts lie before it


class _Mirror:
    """What is known of one log's Kafka partition."""

    def __init__(self, place: tuple[str, int], end: int) -> None:
        self.place, self.assembler = place, Assembler()
        self.marks = [Mark(end, 0, 0)]  # the first is where it has been trimmed to
        self.end, self.written = end, 0
        self.saved_to = 0  # the offset that the disk has reached
        self.unsaved: list[tuple[Array, Array, Array]] = []  # keys, sizes and replaced numbers
        self.fetched: list[StoreChange] = []  # small ones are gathered, and then taken together
        self.fetched_bytes = self.fetched_to = 0
        self.unsaved_from, self.marked = end, 0  # the first record, and the parts before the mark

    def add_mark(self, mark: Mark, parts: int) -> None:
        self.marks.append(mark)
        self.marked = parts
        if len(self.marks) > 2 * _MOST_MARKS:
            written = np.array([each.written for each in self.marks])
            chosen = written.searchsorted(np.linspace(written[0], written[-1], _MOST_MARKS))
            self.marks = [
                self.marks[place] for place in sorted({*chosen.tolist(), len(written) - 1})
            ]

    def marked_keys(self) -> _Keys:
        mark, parts = self.marks[-1], self.unsaved[: self.marked]
        columns = (
            to_bytes(np.concatenate([part[place] for part in parts] or [np.zeros(0)]), dtype)
            for place, dtype in enumerate(("<u8", "<u4", "<i8"))
        )
        return _Keys(self.saved_to, mark.offset, mark.written, self.unsaved_from, *columns)


class StoreChangelog:
    """For one partition. It is restored first, and then written by the partition's owner.

    Unless it `caches`, the disk takes only what memory has no room for, and is not kept.
    """

    def __init__(
        self, settings: Settings, number: int, progress: Progress, disk: LocalDisk, caches: bool
    ) -> None:
        self._disk, self._caches, self._erased_at = disk, caches, progress.erased_at
        self.store_id = progress.store_id or secrets.randbits(52) + 1
        saved = SavedPartition()
        if progress.saved:
            with encoding.shape_checked():
                saved = msgspec.msgpack.decode(progress.saved, type=SavedPartition)
        note = self._usable_note(number, bool(progress.store_bytes)) if caches else None
        self._salt = note.salt if note else secrets.randbits(63)
        self.state = PartitionState(number, settings.metrics.window, saved, disk, self._salt)
        self._store, self._saved_at = self.state.store, time.monotonic()
        self._unsaved_bytes = self.written_at_deletion = 0
        self._mirrors = [
            _Mirror((topic, number), extent.first)
            for topic, extent in zip(settings.kafka.store_topics, saved.store.extents, strict=True)
        ]
        for each in LOGS:
            self._resume(each, note.offsets[each] if note else 0)

    # Restoring:

    def starts(self, logs: Collection[int]) -> Offsets:
        """Returns where to read these logs from."""
        return {self._mirrors[each].place: self._mirrors[each].saved_to for each in logs}

    def take(self, record: Record, commit: int) -> None:
        """Takes the next record of either log. Messages after that commit are left out."""
        number = [mirror.place[0] for mirror in self._mirrors].index(record.source)
        mirror = self._mirrors[number]
        message = mirror.assembler.add(record)
        if message is None or message.number > commit:
            return
        change = encoding.decode(encoding.STORE_CHANGE, message.data, StoreChange)
        if change.store_id != self.store_id:
            return
        end = max([mirror.end, *(last.end for last in mirror.fetched[-1:])])
        if change.first > end:
            raise Gap(f"{self._lost(mirror, change.first - end)}, before {message.first.place}")
        if mirror.fetched and change.first != mirror.fetched[-1].end:
            self._take_fetched(number)
        mirror.fetched.append(change)
        mirror.fetched_bytes += len(change.records) + _PART_BYTES
        mirror.written, mirror.fetched_to = (
            mirror.written + len(message.data) + _MESSAGE_EXTRAS,
            message.end,
        )
        if mirror.fetched_bytes > _GATHERED_BYTES:
            self._take_fetched(number)

    def finish(self, logs: Collection[int]) -> None:
        """Builds the index, once these logs have been read to their ends."""
        store = self._store
        store.reserve(len(store))
        for number in logs:
            self._take_fetched(number)
            mirror, extent = self._mirrors[number], store.logs[number].extent
            if mirror.end < extent.end:
                raise Gap(self._lost(mirror, extent.end - mirror.end))
            counts = np.ones(extent.end - extent.first, bool)
            for part in self._keys(number):
                places = np.frombuffer(part.replaced, "<i8") - extent.first
                counts[places[(places >= 0) & (places < len(counts))]] = False
            for part in self._keys(number):
                places = np.arange(part.first, part.end) - extent.first
                live = np.flatnonzero(places >= 0)
                live = live[counts[places[live]]]
                keys, sizes = np.frombuffer(part.keys, "<u8"), np.frombuffer(part.sizes, "<u4")
                store.index(number, part.first + live, keys[live], sizes[live])
            if not self._caches:
                mirror.unsaved, mirror.marked = [], 0
        store.fit_memory()

    # Writing:

    def records(self, commit: int) -> Iterator[Outgoing]:
        """Gives the messages for what the store has changed since the last call."""
        changes, self._store.changes = self._store.changes or [], []
        for piece, (number, first, new, keys, replaced) in enumerate(changes):
            steps, mirror = to_bytes(np.diff(replaced, prepend=0), "<i8"), self._mirrors[number]
            change = StoreChange(self.store_id, first, first + len(keys), new.data.data, steps)
            data = encoding.encode(encoding.STORE_CHANGE, change)
            self._note_change(mirror, keys, new.sizes, replaced)
            mirror.written += len(data) + _MESSAGE_EXTRAS
            if not self._caches:
                mirror.unsaved = []
            yield from chunks.cut(*mirror.place, chunks.STORE_CHANGE, commit, data, piece)

    @property
    def places(self) -> list[tuple[str, int]]:
        return [mirror.place for mirror in self._mirrors]

    @property
    def written(self) -> int:
        return sum(mirror.written for mirror in self._mirrors)

    @property
    def unmarked_bytes(self) -> int:
        return sum(mirror.written - mirror.marks[-1].written for mirror in self._mirrors)

    def proposal(self, ends: Offsets) -> Proposal:
        """Returns marks at these end offsets. All that was written must have been committed.

        They hold only if no other worker had written, which a later commit of ours proves.
        """
        return [
            (Mark(mirror.end, ends[mirror.place], mirror.written), len(mirror.unsaved))
            for mirror in self._mirrors
        ]

    def mark(self, proposal: Proposal) -> None:
        for mirror, (mark, parts) in zip(self._mirrors, proposal, strict=True):
            if mark.offset > mirror.marks[-1].offset:
                mirror.add_mark(mark, parts)

    def unneeded(self) -> Offsets:
        """Returns the offsets before which Kafka may delete, as of what has been committed."""
        overhead = 0
        for mirror, log in zip(self._mirrors, self._store.logs, strict=True):
            passed = sum(mark.end <= log.extent.first for mark in mirror.marks)
            del mirror.marks[: max(passed - 1, 0)]
            overhead += max(mirror.written - mirror.marks[0].written - log.extent.size, 0)
        self._store.overhead = overhead
        return {mirror.place: mirror.marks[0].offset for mirror in self._mirrors}

    def save(self, *, at_once: bool = False) -> None:
        """Brings the disk up to the latest marks, if that is due. All must have been committed."""
        is_late = self._unsaved_bytes and time.monotonic() - self._saved_at > _SAVE_SECONDS
        if not (self._caches and (at_once or is_late or self._unsaved_bytes > _SAVE_BYTES)):
            return
        for number, log in enumerate(self._store.logs):
            log.save()
            log.spill(log.memory_bytes - int(_HELD_SHARE * self._store.max_memory))
            self._save_keys(number)
            self._disk.drop(_KEYS + number, self._mirrors[number].marks[0].offset + 1)
        offsets = [mirror.saved_to for mirror in self._mirrors]
        note = _Note(encoding.FORMAT_VERSION, self.store_id, self._erased_at, self._salt, offsets)
        self._disk.write(_NOTE, [(0, msgspec.msgpack.encode(note))])
        self._disk.commit()
        left = (sizes for mirror in self._mirrors for _, sizes, _ in mirror.unsaved)  # unmarked
        self._unsaved_bytes = sum(int(sizes.sum()) + _PART_BYTES for sizes in left)
        self._saved_at = time.monotonic()

    def scrub(self, erased_at: int) -> None:
        """Leaves no trace on the disk of the records that have been trimmed."""
        self._erased_at = erased_at
        for log in self._store.logs:
            log.blank_forgotten()
        self.save(at_once=True)
        self._disk.scrub()

    def close(self) -> None:
        self._disk.close()

    def _take_fetched(self, number: int) -> None:
        mirror, log = self._mirrors[number], self._store.logs[number]
        changes, mirror.fetched, mirror.fetched_bytes = mirror.fetched, [], 0
        if not changes:
            return
        new = records.split(b"".join(change.records for change in changes))
        is_whole = len(new.starts) == changes[-1].end - changes[0].first
        require(is_whole and changes[-1].end <= log.extent.end, "its events are misnumbered")
        new = new.take(slice(mirror.end - changes[0].first, None))
        steps = (from_bytes(change.replaced, "<i8", -1) for change in changes if change.replaced)
        replaced = np.concatenate([np.zeros(0, np.int64), *map(np.cumsum, steps)])
        log.append(new)
        self._note_change(
            mirror, self._store.keys_of_rows(*records.heads(new)), new.sizes, replaced
        )
        mirror.add_mark(Mark(mirror.end, mirror.fetched_to, mirror.written), len(mirror.unsaved))
        self._store.fit_memory()
        self.save()
        if mirror.end - mirror.unsaved_from > _UNSAVED_RECORDS:
            self._save_keys(number)

    def _usable_note(self, partition: int, has_events: bool) -> _Note | None:
        """A file of another store is deleted, and so is one from before an erasure."""
        found = [msgspec.msgpack.decode(page) for _, page in self._disk.pages(_NOTE)]
        if found and found[0][:3] == [encoding.FORMAT_VERSION, self.store_id, self._erased_at]:
            return _Note(*found[0])
        if found:
            self._disk.clear()
        if found or has_events:
            fact = "is stale" if found else "is missing"
            log.info("the local copy of partition %d %s, so it is fetched anew", partition, fact)
        return None

    def _resume(self, number: int, offset: int) -> None:
        """Takes over what the disk has of a log, which reaches that offset."""
        mirror, log, previous = self._mirrors[number], self._store.logs[number], None
        for part in self._saved_keys(number) if offset else ():
            if part.first > mirror.end or previous not in (None, part.previous):
                raise self._disk.damaged("some keys are missing")
            mirror.end, previous = max(part.end, mirror.end), part.offset
            if len(mirror.marks) == 1:
                mirror.marks[0] = mirror.marks[0]._replace(written=part.written)
            mirror.written = part.written
            mirror.add_mark(Mark(part.end, part.offset, part.written), 0)
        if previous not in (None, offset) or mirror.end > log.extent.end:
            raise self._disk.damaged("it does not fit the group's state")
        mirror.saved_to, mirror.unsaved_from = offset if previous else 0, mirror.end
        log.resume(mirror.end, on_disk=mirror.end > log.extent.first)

    def _note_change(self, mirror: _Mirror, keys: Array, sizes: Array, replaced: Array) -> None:
        mirror.end += len(keys)
        mirror.unsaved.append((keys, sizes, replaced))
        self._unsaved_bytes += int(sizes.sum()) + _PART_BYTES

    def _save_keys(self, number: int) -> None:
        mirror = self._mirrors[number]
        if mirror.marked:
            part = mirror.marked_keys()
            self._disk.write(_KEYS + number, [(part.offset, msgspec.msgpack.encode(part))])
            del mirror.unsaved[: mirror.marked]
            mirror.saved_to, mirror.unsaved_from, mirror.marked = part.offset, part.end, 0

    def _saved_keys(self, number: int) -> Iterator[_Keys]:
        for _, page in self._disk.pages(_KEYS + number):
            yield msgspec.msgpack.decode(page, type=_Keys)

    def _keys(self, number: int) -> Iterator[_Keys]:
        mirror = self._mirrors[number]
        return chain(self._saved_keys(number) if mirror.saved_to else (), [mirror.marked_keys()])

    @staticmethod
    def _lost(mirror: _Mirror, count: int) -> str:
        topic, partition = mirror.place
        return f"{count:,} remembered events are missing from {topic}[{partition}]"
