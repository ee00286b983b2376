"""A log of numbered records, which grows at its end and is trimmed at its start.

Records are kept in pages of a fixed count, so a record's number tells its page.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.engine.spans import Spans, chained
from stream_nb.engine.store.records import FILLER, split
from stream_nb.storage.encoding import Natural, require

PAGE_RECORDS = 16

_PAGE_EXTRAS = 120  # bytes that Python needs to hold a page
_READ_BYTES = 4 * 2**20  # of pages in memory at once, while records are picked out of them


class Disk(Protocol):
    """Holds the pages that memory has no room for, in a table for each log. Raises DiskFault."""

    def read(self, table: int, numbers: Sequence[int]) -> Iterable[bytes]:
        """Gives the pages with these rising numbers."""

    def write(self, table: int, pages: Iterable[tuple[int, bytes]]) -> None:
        """Takes pages with their numbers. Each replaces any earlier one of its number."""

    def drop(self, table: int, before: int) -> None:
        """Deletes the pages with lower numbers."""

    def array(self, length: int, dtype: np.dtype[Any]) -> Array:
        """Gives a zeroed array that lies in a file."""

    def close(self) -> None: ...


class Extent(msgspec.Struct, array_like=True):
    """Which records a log holds. Part of the stored format."""

    first: Natural = 0
    end: Natural = 0
    size: Natural = 0  # their bytes, with those of records that newer ones have replaced


class Log:
    def __init__(self, number: int, extent: Extent, disk: Disk | None) -> None:
        self.number, self.extent, self._disk = number, extent, disk
        self.memory_bytes = 0
        self._pages: dict[int, bytes] = {}  # the newest, in order
        self._next = extent.end  # the number of the next record; a restore sets it back
        self._in_memory = self._saved = self._next // PAGE_RECORDS  # the first such pages
        self._dropped = 0

    @property
    def is_whole(self) -> bool:
        """It is not while it is being restored, or if a restore has left it out."""
        return self._next == self.extent.end

    def resume(self, end: int, *, on_disk: bool) -> None:
        """Makes ready to take records from this number on. Any earlier ones are on the disk."""
        self._next = end
        self._in_memory = self._saved = page = end // PAGE_RECORDS
        self._pages, self.memory_bytes = {}, 0
        if count := end % PAGE_RECORDS:
            tail = b"".join(self._fetch([page])) if on_disk else FILLER * count
            ends = split(tail).ends
            require(len(ends) >= count, "a page is cut off")
            self._hold(page, tail[: ends[count - 1]])

    def append(self, records: Spans) -> int:
        """The records must lie one after another. Returns the first one's number."""
        first, count = self._next, len(records.starts)
        if count:
            cuts = records.starts[-first % PAGE_RECORDS or PAGE_RECORDS :: PAGE_RECORDS].tolist()
            bounds, data = [int(records.starts[0]), *cuts, int(records.ends[-1])], records.data.data
            pieces = list(map(bytes, map(data.__getitem__, map(slice, bounds, bounds[1:]))))
            page = first // PAGE_RECORDS
            self._hold(page, self._pages.get(page, b"") + pieces[0])
            self._pages.update(enumerate(pieces[1:], page + 1))
            self.memory_bytes += bounds[-1] - bounds[1] + _PAGE_EXTRAS * len(cuts)
            self._next += count
        return first

    def read(self, numbers: Array) -> Spans:
        """Returns the records with these rising numbers."""
        pages, places = np.unique(numbers // PAGE_RECORDS, return_inverse=True)
        wanted = places * PAGE_RECORDS + numbers % PAGE_RECORDS
        parts, done = [], 0
        for data in _gathered(self._pages_of(pages.tolist())):
            records = split(data)
            start, end = wanted.searchsorted([done, done + len(records.starts)])
            parts.append(records.take(wanted[start:end] - done))
            if (done := done + len(records.starts)) <= wanted[-1] or len(parts) > 1:
                parts[-1] = parts[-1].compact()
        require(not len(numbers) or wanted[-1] < done, "a page is cut off")
        return parts[0] if len(parts) == 1 else chained(Spans.empty(0), *parts)

    def trim(self, before: int, size: int) -> None:
        """Forgets the records before this number, which took so many bytes."""
        self.extent.first, self.extent.size = before, self.extent.size - size
        page = before // PAGE_RECORDS
        self._release(page)
        if self._disk and self._dropped < min(page, self._saved):
            self._disk.drop(self.number, page)
        self._dropped, self._saved = page, max(self._saved, page)

    def blank_forgotten(self) -> None:
        """Overwrites the forgotten records that share a page with the first one that is kept."""
        page, count = divmod(self.extent.first, PAGE_RECORDS)
        if count:
            data = b"".join(self._pages_of([page]))
            data = FILLER * count + data[split(data).ends[count - 1] :]
            if page in self._pages:
                self._hold(page, data)
            if self._disk and page <= self._saved:
                self._disk.write(self.number, [(page, data)])

    def save(self) -> None:
        """Writes every page that the disk lacks, the unfinished last one too."""
        self._save(-(-self._next // PAGE_RECORDS))

    def spill(self, size: int) -> None:
        """Frees about so many bytes of memory, if it has them. The oldest pages go first."""
        page, last = self._in_memory, self._next // PAGE_RECORDS
        while size > 0 and page < last:
            size -= len(self._pages[page]) + _PAGE_EXTRAS
            page += 1
        self._save(page)
        self._release(page)

    def _save(self, before: int) -> None:
        assert self._disk
        if numbers := range(self._saved, before):
            self._disk.write(self.number, ((page, self._pages[page]) for page in numbers))
            self._saved = min(before, self._next // PAGE_RECORDS)

    def _hold(self, page: int, data: bytes) -> None:
        old = self._pages.get(page)
        self.memory_bytes += len(data) + (_PAGE_EXTRAS if old is None else -len(old))
        self._pages[page] = data

    def _release(self, before: int) -> None:
        pages = range(self._in_memory, before)
        self.memory_bytes -= sum(map(len, map(self._pages.pop, pages))) + _PAGE_EXTRAS * len(pages)
        self._in_memory = max(self._in_memory, before)

    def _pages_of(self, numbers: list[int]) -> Iterator[bytes]:
        if on_disk := [page for page in numbers if page < self._in_memory]:
            yield from self._fetch(on_disk)
        yield from map(self._pages.__getitem__, numbers[len(on_disk) :])

    def _fetch(self, numbers: list[int]) -> Iterable[bytes]:
        assert self._disk
        return self._disk.read(self.number, numbers)


def _gathered(pages: Iterable[bytes]) -> Iterator[bytes]:
    held, size = [], 0
    for page in pages:
        held.append(page)
        if (size := size + len(page)) >= _READ_BYTES:
            yield b"".join(held)
            held, size = [], 0
    if held:
        yield b"".join(held)
