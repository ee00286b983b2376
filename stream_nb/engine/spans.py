"""A column of byte strings, held as spans of one array, so that none is a Python object."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.compiled import Array, copy_bytes, kernel
from stream_nb.model.layout import combine


class Spans(NamedTuple):
    data: Array  # of bytes
    starts: Array
    ends: Array

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Spans":
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        return cls.of_joined(b"".join(texts), sizes)

    @classmethod
    def of_joined(cls, joined: bytes, sizes: Array) -> "Spans":
        return cls.sized(np.frombuffer(joined, np.uint8), sizes)

    @classmethod
    def sized(cls, data: Array, sizes: Array) -> "Spans":
        """Returns spans of these sizes, one after another."""
        ends = sizes.cumsum(dtype=np.int64)
        return cls(data, ends - sizes, ends)

    @classmethod
    def of_rows(cls, rows: Array, size: int | None = None) -> "Spans":
        """Returns the bytes of each element of an array, or only so many from the start of each."""
        starts = np.arange(len(rows)) * rows.itemsize
        return cls(rows.view(np.uint8), starts, starts + (size or rows.itemsize))

    @classmethod
    def empty(cls, count: int) -> "Spans":
        return cls(np.zeros(0, np.uint8), np.zeros(count, np.int64), np.zeros(count, np.int64))

    @property
    def sizes(self) -> Array:
        sizes: Array = self.ends - self.starts
        return sizes

    def take(self, which: Array | slice) -> "Spans":
        return Spans(self.data, self.starts[which], self.ends[which])

    def parted(self, byte: int) -> tuple["Spans", "Spans"]:
        """Returns what lies before the first such byte, and after it. Without one, all is after."""
        places = np.append(np.flatnonzero(self.data == byte), len(self.data))
        firsts = places[places.searchsorted(self.starts)]
        has_one = firsts < self.ends
        before = self._replace(ends=np.where(has_one, firsts, self.starts))
        return before, self._replace(starts=np.where(has_one, firsts + 1, self.starts))

    def grouped(self, counts: Array) -> "Spans":
        """Joins so many neighbours into each span. They must lie one after another."""
        bounds = np.append(0, self.ends)[np.append(0, counts.cumsum(dtype=np.int64))]
        return Spans(self.data, bounds[:-1], bounds[1:])

    def compact(self) -> "Spans":
        """Returns a copy that holds only these bytes, in this order."""
        return interleaved(self)

    def apart(self) -> list[bytes]:
        own = self.compact()
        data = own.data.tobytes()
        bounds = zip(own.starts.tolist(), own.ends.tolist(), strict=True)
        return [data[start:end] for start, end in bounds]

    def as_rows(self, dtype: np.dtype[Any]) -> Array:
        """Returns an array whose elements each begin with one span. No span may be longer."""
        rows = np.zeros(len(self.starts), dtype)
        self.copy_to(rows.view(np.uint8), np.arange(len(rows)) * dtype.itemsize)
        return rows

    def copy_to(self, target: Array, places: Array) -> None:
        _copy(*self.for_kernel(), target, places)

    def hashes(self, salt: int = 0) -> Array:
        hashes = np.empty(len(self.starts), np.uint64)
        _hash(*self.for_kernel(), np.uint64(salt), hashes)
        return hashes

    def for_kernel(self) -> tuple[Array, Array, Array]:
        """Returns the arrays as one fixed set of types, so that a kernel is compiled only once."""
        data = self.data.view()
        data.flags.writeable = False
        return data, np.ascontiguousarray(self.starts), np.ascontiguousarray(self.ends)


def interleaved(*columns: Spans) -> Spans:
    """Joins each row's spans into one. The rows lie one after another, and fill their array."""
    sizes = [column.sizes for column in columns]
    total = np.add.reduce(sizes)
    rows = Spans.sized(np.empty(total.sum(), np.uint8), total)
    places = rows.starts.copy()
    for column, size in zip(columns, sizes, strict=True):
        if len(column.data):
            column.copy_to(rows.data, places)
            places += size
    return rows


def chained(*parts: Spans) -> Spans:
    """Returns the spans of the first part, then those of the second, and so on."""
    shifts = np.cumsum([0, *(len(part.data) for part in parts[:-1])]).tolist()
    return Spans(
        np.concatenate([part.data for part in parts]),
        np.concatenate([part.starts + shift for part, shift in zip(parts, shifts, strict=True)]),
        np.concatenate([part.ends + shift for part, shift in zip(parts, shifts, strict=True)]),
    )


def numbered(texts: Spans) -> tuple[list[str], Array]:
    """Returns the distinct texts, and each span's place among them, or -1 if it is empty."""
    (given,) = np.nonzero(texts.sizes)
    _, firsts, places = np.unique(texts.take(given).hashes(), True, True)
    numbers = np.full(len(texts.starts), -1)
    numbers[given] = places
    return [text.decode(errors="replace") for text in texts.take(given[firsts]).apart()], numbers


def named(names: Sequence[str]) -> Spans:
    """Returns the names in UTF-8. An empty one follows them, which the place -1 finds."""
    return Spans.of([*(name.encode(errors="replace") for name in names), b""])


@kernel
def _copy(data: Array, starts: Array, ends: Array, target: Array, places: Array) -> None:
    for number in range(len(starts)):
        copy_bytes(target, places[number], data[starts[number] : ends[number]])


@kernel
def _hash(data: Array, starts: Array, ends: Array, salt: np.uint64, hashes: Array) -> None:
    for number in range(len(starts)):
        text = data[starts[number] : ends[number]]
        state, word = combine(salt, np.uint64(len(text))), np.uint64(0)
        for index in range(len(text)):
            word = (word << np.uint64(8)) | np.uint64(text[index])
            if index % 8 == 7:
                state = combine(state, word)
        hashes[number] = combine(combine(state, word), salt)
