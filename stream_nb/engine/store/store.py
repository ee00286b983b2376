"""One partition's remembered events. A batch looks its ids up once, and writes once."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.spans import Spans, chained
from stream_nb.engine.store import records
from stream_nb.engine.store.index import Index, keys_of
from stream_nb.engine.store.log import Disk, Extent, Log
from stream_nb.engine.store.records import UNKNOWN, Table
from stream_nb.engine.store.retention import EARLY_LABELS, KEPT, LEVELS, levels_of
from stream_nb.storage.encoding import Moment, Natural, from_bytes, require, to_bytes
from stream_nb.tenancy import SCOPE

WAITING_LOG, LABELLED_LOG = LOGS = range(2)

_NUMBERS = 2**31  # the index holds a record's number modulo this
_LEAST_RECORD = 100  # bytes
MAX_BYTES = _LEAST_RECORD * _NUMBERS  # so that numbers stay unambiguous
_LOAD_PLACES = 4096
_SCANNED_BYTES = 2 * 2**20
_SPILLED_SHARE = 0.02  # of the memory beyond what is needed, so that the disk is written in bulk


class SavedStore(msgspec.Struct, array_like=True):
    """All that a store holds beside its records. Part of the stored format."""

    extents: tuple[Extent, Extent] = msgspec.field(default_factory=lambda: (Extent(), Extent()))
    usage: bytes = bytes(8 * 3 * LEVELS)
    shift: Moment = 0.0
    largest: Natural = 0


class Change(NamedTuple):
    """What a write did to one log. A log's changes alone are enough to rebuild it."""

    log: int
    first: int  # the number of the first new record
    records: Spans  # one after another
    keys: Array
    replaced: Array  # the numbers of earlier records that no longer count


class Segment(NamedTuple):
    """Some records that follow each other in a log."""

    log: Log
    numbers: Array
    records: Spans
    rows: Array  # their stored columns
    keys: Array
    live: Array  # which of them still count

    def until(self, end: int) -> "Segment":
        columns = (column[:end] for column in (self.rows, self.keys, self.live))
        return Segment(self.log, self.numbers[:end], self.records.take(slice(end)), *columns)


class EventStore:
    """Without a disk, all of it stays in memory. The `salt` should be secret."""

    def __init__(
        self, saved: SavedStore | None = None, disk: Disk | None = None, salt: int = 0
    ) -> None:
        saved = saved or SavedStore()
        self.disk, self._salt = disk, salt
        self.logs = [Log(number, saved.extents[number], disk) for number in LOGS]
        # By level: the records that count, their bytes, and the number before which all are gone.
        self._usage = from_bytes(saved.usage, "<i8", 3, LEVELS).astype(np.int64)
        require(self._usage.min() >= 0, "a store's size is impossible")
        self.counts, self.sizes, self.dropped_before = self._usage
        self.shift = saved.shift  # added to stored times, which so follow a clock that goes back
        self.largest = saved.largest  # the bytes of the largest record so far
        self.max_memory = 2**62
        self.changes: list[Change] | None = None  # a changelog takes them from here
        self.overhead = 0  # bytes that the changelog needs beyond the records' own
        self.has_tenants = False
        # By log: the bytes that each tenant has written to it since this start. Some share a place.
        self._loads = np.zeros((len(LOGS), _LOAD_PLACES))
        self._index = Index(self._allocate)

    def __len__(self) -> int:
        return int(self.counts.sum())

    @property
    def early_labels(self) -> int:
        return int(self.counts[EARLY_LABELS].sum())

    @property
    def size(self) -> int:
        """The bytes of the records that count."""
        return int(self.sizes.sum())

    @property
    def memory_bytes(self) -> int:
        return self._index.memory_bytes + sum(log.memory_bytes for log in self.logs)

    def saved(self) -> SavedStore:
        waiting, labelled = (msgspec.structs.replace(log.extent) for log in self.logs)
        usage = to_bytes(self._usage, "<i8")
        return SavedStore((waiting, labelled), usage, self.shift, self.largest)

    def close(self) -> None:
        if self.disk:
            self.disk.close()

    def keys(self, ids: Spans, versions: Array | None = None) -> Array:
        """With `versions`, they name retired events: 1 is the first that had the id."""
        return keys_of(ids.hashes(self._salt), versions)

    def keys_of_rows(self, rows: Array, ids: Spans) -> Array:
        return self.keys(records.finding_ids(rows, ids), (rows["version"] + 1) * rows["retired"])

    def find(self, keys: Array) -> Array:
        """Returns each key's locator, which is twice its record's number plus its log's, or -1."""
        values, _ = self._index.find(keys)
        logs = values & 1
        firsts = np.array([log.extent.first for log in self.logs])[logs]
        numbers = firsts + ((values >> 1) - firsts) % _NUMBERS
        return np.where(values < 0, -1, 2 * numbers + logs)

    def most_bytes(self, keys: Array) -> Array:
        """Returns about the most that each key's record takes, without reading any."""
        return self._index.find(keys)[1]

    def load(self, locators: Array) -> tuple[Table, Array]:
        """Returns a table of these records, and each locator's row in it, or -1 for none."""
        if locators.max(initial=-1) < 0:
            return Table.blank(0), locators
        rows, parts, held = np.full(len(locators), -1), [], list[Array]()
        for log in self.logs:
            (own,) = np.nonzero((locators >= 0) & (locators & 1 == log.number))
            if len(own):
                distinct, places = np.unique(locators[own], return_inverse=True)
                rows[own] = places + sum(map(len, held))
                parts.append(log.read(distinct >> 1))
                held.append(distinct)
        found = parts[0] if len(parts) == 1 else chained(*parts)
        return self._table(found, np.concatenate(held)), rows

    def write(self, table: Table) -> None:
        """Stores the rows that were `written`, in that order."""
        (chosen,) = np.nonzero(table.rows["written"])
        if not len(chosen):
            return
        chosen = chosen[table.rows["written"][chosen].argsort(kind="stable")]
        rows, ids = table.rows.take(chosen), table.ids.take(chosen)
        keys, locators = self.keys_of_rows(rows, ids), rows["locator"].copy()
        (stored,) = np.nonzero(locators >= 0)
        self._discount(rows.take(stored), locators[stored])
        is_gone = rows["state"] == UNKNOWN
        self._index.remove(keys[is_gone])
        loads = self.loads(WAITING_LOG, ids) if self.has_tenants else 1.0
        rows["level"] = levels_of(rows, ids, table.served_of(rows), loads)
        rows["time"] += self.shift
        for log in self.logs:
            (own,) = np.nonzero(~is_gone & ((rows["level"] == KEPT) == log.number))
            replaced = locators[stored][locators[stored] & 1 == log.number] >> 1
            if len(own) or len(replaced):
                written = rows.take(own)
                packed = records.pack(table, chosen[own], written) if len(own) else Spans.empty(0)
                self._append(log, packed, written, keys[own], np.sort(replaced))
        self.fit_memory()

    def scan(self, log: Log, start: int = 0, end: int = 2**62) -> Iterator[Segment]:
        """Gives a log's records in order, a few at first. Between segments the store may change."""
        count = 16
        while (start := max(start, log.extent.first)) < min(end, log.extent.end):
            yield (segment := self._segment(log, start, min(start + count, end, log.extent.end)))
            start += len(segment.numbers)
            count = min(8 * count, _SCANNED_BYTES * count // int(segment.records.sizes.sum()) + 1)

    def oldest(self, log: Log, end: int, size: int) -> Segment:
        """Returns a log's first records before `end`: about so many bytes, and at least one."""
        extent = log.extent
        count = size * (extent.end - extent.first) // max(extent.size, 1) + 1
        segment = self._segment(log, extent.first, min(extent.first + count, end))
        return segment.until(int(segment.records.sizes.cumsum().searchsorted(size)) + 1)

    def table_of(self, segment: Segment) -> Table:
        """Returns the segment's live records."""
        return self._table(
            segment.records.take(segment.live),
            2 * segment.numbers[segment.live] + segment.log.number,
        )

    def tables(self, *logs: int) -> Iterator[Table]:
        """Gives every record of these logs, or of both, also those that are written meanwhile."""
        reached = dict.fromkeys(logs or LOGS, 0)
        while behind := [log for log, at in reached.items() if self._has_from(log, at)]:
            for segment in self.scan(self.logs[behind[0]], reached[behind[0]]):
                reached[behind[0]] = int(segment.numbers[-1]) + 1
                yield self.table_of(segment)

    def trim(self, segment: Segment, *, keep_live: bool | Array = False) -> None:
        """Forgets a log's oldest records. Live ones go to its end where `keep_live` says so."""
        if not len(segment.numbers):
            return
        rows, locators = segment.rows[segment.live], 2 * segment.numbers + segment.log.number
        self._discount(rows, locators[segment.live])
        self._index.remove(segment.keys[self.find(segment.keys) == locators])
        self._note_load(segment.log, segment.records, -1)
        segment.log.trim(int(segment.numbers[-1]) + 1, int(segment.records.sizes.sum()))
        if (kept := segment.live & keep_live).any():
            moved, nothing = segment.records.take(kept).compact(), np.zeros(0, np.int64)
            self._append(segment.log, moved, segment.rows[kept], segment.keys[kept], nothing)
            self.fit_memory()

    def loads(self, log: int, ids: Spans) -> Array:
        """Returns how much of a log each id's tenant takes, relative to the one that takes most."""
        own, places = self._loads[log], _load_places(ids)
        # These records count too, so that a new tenant's flood is known for one at once.
        own = own + np.bincount(places, minlength=_LOAD_PLACES) * _LEAST_RECORD * (
            log == WAITING_LOG
        )
        relative: Array = own[places] / max(own.max(), 1)
        return relative

    def _note_load(self, log: Log, found: Spans, sign: int) -> None:
        if self.has_tenants and len(found.starts):
            sizes = np.bincount(_load_places(records.heads(found)[1]), found.sizes, _LOAD_PLACES)
            self._loads[log.number] = np.maximum(self._loads[log.number] + sign * sizes, 0)

    def drop_level(self, level: int) -> int:
        """Forgets the waiting records of a level at once, and leaves their space for later."""
        count = int(self.counts[level])
        self.counts[level] = self.sizes[level] = 0
        self.dropped_before[level] = self.logs[WAITING_LOG].extent.end
        return count

    def index(self, log: int, numbers: Array, keys: Array, sizes: Array) -> None:
        self._index.put(keys, 2 * (numbers % _NUMBERS) + log, sizes)

    def reserve(self, count: int) -> None:
        self._index.reserve(count)

    def fit_memory(self) -> None:
        """Labelled events leave memory first, since few of them are asked for again."""
        for log in reversed(self.logs):
            if self.disk and (excess := self.memory_bytes - self.max_memory) > 0:
                log.spill(excess + int(_SPILLED_SHARE * self.max_memory))

    def _allocate(self, length: int, dtype: np.dtype[Any]) -> Array:
        if self.disk and length * dtype.itemsize > max(self.max_memory, 2**20):
            return self.disk.array(length, dtype)
        return np.zeros(length, dtype)

    def _segment(self, log: Log, start: int, end: int) -> Segment:
        found = log.read(numbers := np.arange(start, end))
        rows, ids = records.heads(found)
        keys, locators = self.keys_of_rows(rows, ids), 2 * numbers + log.number
        live = (self.find(keys) == locators) & ~self._is_dropped(rows, locators)
        return Segment(log, numbers, found, rows, keys, live)

    def _has_from(self, log: int, number: int) -> bool:
        extent = self.logs[log].extent
        return max(number, extent.first) < extent.end

    def _table(self, found: Spans, locators: Array) -> Table:
        table = records.unpack(found)
        table.rows["locator"] = locators
        table.rows["time"] -= self.shift
        table.rows["state"][self._is_dropped(table.rows, locators)] = UNKNOWN
        return table

    def _append(self, log: Log, packed: Spans, rows: Array, keys: Array, replaced: Array) -> None:
        first, sizes = log.append(packed), packed.sizes
        log.extent.end, log.extent.size = first + len(rows), log.extent.size + int(sizes.sum())
        self.largest = max(self.largest, int(sizes.max(initial=0)))
        self.index(log.number, first + np.arange(len(rows)), keys, sizes)
        self._count(rows["level"], sizes, 1)
        self._note_load(log, packed, 1)
        if self.changes is not None:
            self.changes.append(Change(log.number, first, packed, keys, replaced))

    def _is_dropped(self, rows: Array, locators: Array) -> Array:
        require(rows["level"].max(initial=0) < LEVELS, "a remembered event is impossible")
        dropped: Array = locators >> 1 < self.dropped_before[rows["level"]]
        return dropped

    def _discount(self, rows: Array, locators: Array) -> None:
        counted = ~self._is_dropped(rows, locators)
        self._count(rows["level"][counted], rows["size"][counted], -1)

    def _count(self, levels: Array, sizes: Array, sign: int) -> None:
        self.counts += sign * np.bincount(levels, minlength=LEVELS)
        self.sizes += sign * np.bincount(levels, sizes, LEVELS).astype(np.int64)


def _load_places(ids: Spans) -> Array:
    tenants, _ = ids.compact().parted(ord(SCOPE))
    places: Array = (tenants.hashes() >> np.uint64(32)).astype(np.int64) % _LOAD_PLACES
    return places
