"""A bounded table of counts by token and class: what the discrete families share.

Rows are kept in order of insertion. Pruning happens at the same step whatever the batch size. A
row remembers how many prunings came before it, so that unlearning an event never takes counts from
a row that the event did not add to.
"""

import secrets
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from stream_nb.compiled import Array
from stream_nb.model.families import keyed_rows
from stream_nb.model.families.family import (
    SLACK,
    Context,
    Description,
    Example,
    Family,
    Inquiry,
    Origin,
    Placing,
    Size,
    Stored,
    parsed,
    stored_counts,
)
from stream_nb.model.families.keyed_rows import CELL, HEAD, ROW, Index, Listing, Store
from stream_nb.model.families.keyed_view import Beta, described
from stream_nb.model.generations import Generations
from stream_nb.model.input import spellings
from stream_nb.model.input.tokens import LENGTH, NOTE, SHAPE
from stream_nb.model.layout import LEARN, RELEARN, Row, Work, resized
from stream_nb.settings.model import ModelSettings
from stream_nb.storage.encoding import Natural, as_view, from_bytes, require

_SPARE_SHARE = 0.125  # room past the cap for emptied rows, so that they are cleared in bulk
_GROWTH = 1.25
_FORGOTTEN = 2.0**-600  # smaller counts are dropped before they become slow denormals
_ROW_EXTRAS = 64  # bytes for its spelling and its slots in the index
_WANTED = ["wanted_rows", "wanted_cells", "wanted_letters"]
_STORED_COLUMNS = ("key", "field", "born", "length", "form", "size")


class SavedTable(msgspec.Struct):
    rows: dict[str, bytes]  # by column
    columns: bytes  # of each row's counts in turn
    counts: bytes
    letters: bytes
    totals: bytes
    mass: bytes
    generation: Annotated[int, msgspec.Meta(ge=0, lt=2**30)]
    prunings: list[dict[int, Natural]]


class KeyedTable(Family):
    part: ClassVar[str]  # its cap is the setting model.max_PART
    kept_share: ClassVar[float] = 0.75  # of the cap, after a pruning
    cell: ClassVar[np.dtype[np.void]] = CELL  # a family may add columns to it

    def __init__(self, context: Context) -> None:
        self.context = context
        self.cap: int = getattr(context.settings, f"max_{self.part}")
        head = np.zeros(1, HEAD)
        head["cap"], head["family"], head["pruned_for"] = self.cap, context.number, -1
        # Where a key lies in the index changes no answer, so the salt may be secret. That keeps
        # crafted tokens from piling up in one place.
        head["salt"] = secrets.randbits(64) | 1
        by_class = np.zeros((0, 0))
        self.store = Store(
            _empty(head, self.cell, 0, 0, 0), by_class, by_class, np.zeros(0, np.int64)
        )
        self.prunings = Generations()
        self.pruned_rows = 0

    @abstractmethod
    def run(self, work: Work, first: int, end: int) -> int:
        """Returns the step that it stopped before, for want of room, or else `end`."""

    @abstractmethod
    def posterior(self, inquiry: Inquiry, counts: Array, listed: Array) -> Beta:
        """Returns the posterior of values with these stored counts and `listed` prior counts."""

    def observations(self) -> Array:
        """Returns the totals, by field and class, that a value's count is a share of."""
        return self.totals

    @classmethod
    def most_bytes(cls, settings: ModelSettings, classes: int) -> int:
        rows = getattr(settings, f"max_{cls.part}") * (1 + _SPARE_SHARE)
        cells = max(1 << (classes - 1).bit_length(), 2)
        row = ROW.itemsize + _ROW_EXTRAS + cells * cls.cell.itemsize
        # While it is repacked, there are two of it.
        return int((1 + _GROWTH) * rows * row) + 3 * 8 * settings.max_fields * classes

    def __len__(self) -> int:
        return int(self._head["used"])

    @property
    def _head(self) -> Row:
        return self.store.index.head[0]

    @property
    def rows(self) -> Array:
        """Returns the rows that have been written, including those that are now empty."""
        return self.store.index.rows[: self._head["rows"]]

    @property
    def are_values(self) -> Array:
        """Says which rows count a token or a value."""
        are_values: Array = (self.rows["total"] > 0) & (self.rows["form"] != NOTE)
        return are_values

    @property
    def letters(self) -> Array:
        return self.store.index.letters[: self._head["letters"]]

    @property
    def totals(self) -> Array:
        return self.store.totals

    @property
    def mass(self) -> Array:
        return self.store.mass

    @property
    def distinct(self) -> Array:
        return self.store.distinct

    def counts(self, rows: Array | None = None, columns: Sequence[int] | None = None) -> Array:
        """Returns a dense matrix of rows by classes, which can be far larger than the table."""
        rows = np.arange(len(self.rows)) if rows is None else rows
        chosen = np.arange(self.totals.shape[1]) if columns is None else np.array(columns)
        listing, counts = self._listing(rows, chosen), np.zeros((len(rows), len(chosen)))
        counts[np.arange(len(rows)).repeat(listing.sizes), listing.columns] = listing.counts
        return counts

    def spelling(self, row: int) -> str:
        start, length, form = self.rows[["spelled_at", "length", "form"]][row].tolist()
        span = self.letters[start : start + length].tobytes()
        return spellings.counted_spelling(form, span, self.context.edition)

    def size(self) -> Size:
        return Size(self.part, len(self), self.cap, self.pruned_rows)

    def fit(self, fields: int, classes: int) -> None:
        totals, mass = (resized(array, fields, classes) for array in (self.totals, self.mass))
        self.store = Store(self.store.index, totals, mass, resized(self.distinct, fields))

    def sweep(self, work: Work, first: int, end: int, serials: Mapping[int, int]) -> None:
        """Grows or prunes the table wherever the kernel stops for room."""
        pruned_for = -1
        while first < end:
            if self.prunings.count:
                self._head["prunings"], self._head["pruned_for"] = self.prunings.count, pruned_for
                work.steps["generation"] = self.prunings.of(work.steps, work.source)
            first = self.run(work, first, end)
            if first < end:
                rows, cells, letters = self._head[_WANTED].tolist()
                pruned = False
                if rows and len(self) + rows > self.cap and pruned_for != first:
                    given = int(np.isin(work.steps["change"][:first], (LEARN, RELEARN)).sum())
                    own = {work.source: serials.get(work.source, 0) + given}
                    pruned = self._prune(int(self.cap * self.kept_share), {**serials, **own})
                    pruned_for = first
                if pruned and self.kept_share < 0.5:  # twice what is left would not reach the cap
                    rows, letters = rows + self.cap, letters + len(self.letters)
                totals = self._repack(rows, cells, letters)
                if pruned:
                    self.totals[:] = totals

    def decay(self, factor: float) -> None:
        for array in (
            self.store.index.cells["count"][: self._head["cells"]],
            self.totals,
            self.mass,
        ):
            array *= factor
            array[array < _FORGOTTEN] = 0
        self._repack()

    def recount(self) -> None:
        """Counts the rows in use. Call it after any change to the rows, except a sweep's."""
        used = self.rows["total"] > 0
        self._head["used"] = np.count_nonzero(used)
        if len(listed := self.context.listed.keys):
            used &= ~np.isin(self.rows["key"], listed)
        self.distinct[:] = np.bincount(self.rows["field"][used], minlength=len(self.distinct))

    def counted(self) -> Array:
        return np.flatnonzero(self.mass.any(axis=1) | (self.distinct > 0))

    def export(self, fields: Array, columns: Array) -> Stored:
        numbers = np.full(len(self.totals), -1)
        numbers[fields] = np.arange(len(fields))
        (kept,) = np.nonzero((self.rows["total"] > 0) & (numbers[self.rows["field"]] >= 0))
        rows, listing = self.rows.take(kept), self._listing(kept, columns)
        rows["field"], rows["size"] = numbers[rows["field"]], listing.sizes
        letters = spellings.respell(rows, self.letters.tobytes(), self.context.edition)
        return {
            "rows": {name: as_view(rows[name], ROW[name].str) for name in _STORED_COLUMNS},
            "columns": as_view(listing.columns, "<i4"),
            "counts": as_view(listing.counts, "<f8"),
            "letters": letters,
            "totals": as_view(self.totals[np.ix_(fields, columns)], "<f8"),
            "mass": as_view(self.mass[np.ix_(fields, columns)], "<f8"),
            "generation": self.prunings.count,
            "prunings": list(self.prunings.marks),
        }

    def add(self, stored: Stored, placing: Placing) -> None:
        saved, classes = parsed(stored, SavedTable), self.totals.shape[1]
        size, own = (len(placing.fields), len(placing.columns)), placing.fields >= 0
        for ours, theirs in ((self.totals, saved.totals), (self.mass, saved.mass)):
            by_field = stored_counts(theirs, "<f8", *size)[own]
            ours[placing.fields[own]] += placing.by_column(by_field, classes)
        rows = _stored_rows(saved, placing.fields)
        listing = _stored_listing(saved, rows, len(placing.columns))
        if placing.origin is Origin.SAVED:
            self.prunings = Generations(saved.generation, saved.prunings)
        else:
            rows["born"] = self.prunings.count if placing.origin is Origin.OTHER else 0
        if len(rows):
            # A row that grows leaves its earlier cells behind: fewer than it has room for at last.
            cells = 4 * (len(listing.counts) + int(self.rows["size"].sum())) + 2 * len(rows)
            # With room to spare, or the first new token would have it repacked again.
            spare = 1 + _SPARE_SHARE
            self._repack(int(spare * len(rows)), cells, 2 * len(saved.letters), capped=False)
            letters = np.frombuffer(saved.letters, np.uint8)
            index, columns = self.store.index, placing.columns
            keyed_rows.add_counts(index, rows, letters, listing, columns, placing.factor)
            self.recount()
        # If rows are missing from the sum, unlearning must know it.
        lossy = placing.origin is not Origin.SAVED and (len(self) > self.cap or saved.generation)
        if lossy and self._prune(self.cap, placing.serials):
            self.totals[:] = self._repack()

    def describe(self, inquiry: Inquiry) -> Description:
        return described(self, inquiry)

    def lacking(self, example: Example) -> list[int]:
        """Returns the fields where a count would fall below 0, or exceed the labels left."""
        work, column, weight, others, scale = example
        left, faulty = self.counts(columns=[column])[:, 0] * scale, []
        most = np.where(work.fields["repeats"] & (others > SLACK), np.inf, others)
        own = work.values[work.fields["family"][work.values["field"]] == self.context.number]
        for value in own:
            field, tokens = value["field"], work.tokens[value["first_token"] : value["end_token"]]
            rows = tokens["row"][tokens["row"] >= 0]
            left[rows] -= weight * tokens["count"][tokens["row"] >= 0]
            lacks = len(rows) < len(tokens) or (left[rows] < -SLACK).any()
            if lacks and not self.prunings.count:  # pruning loses counts that were learned
                faulty.append(int(field))
            if self.observations() is self.mass:
                most[field] = self.mass[field, column] * scale - weight
        fields = self.rows["field"]
        faulty += fields[(left > most[fields] + SLACK) & self.are_values][:1].tolist()
        flooded = fields[(self.rows["form"] == NOTE) & (self.rows["total"] > 0)]
        return [field for field in faulty if field not in flooded]  # it may have been faint

    def own_rows(self, tokens: Array) -> Array:
        """Returns the rows of a scored value's tokens that no other value has added to."""
        rows = tokens["row"][(tokens["form"] != SHAPE) & (tokens["form"] < LENGTH)]
        if not len(rows) or rows.min() < 0:
            return np.zeros(0, int)
        totals = self.rows["total"][rows]
        own: Array = rows[totals <= totals.min() * (1 + SLACK)]
        return own

    def remove(self, rows: Array) -> None:
        if len(rows):
            self.rows["total"][rows] = 0
            self.totals[:] = self._repack()

    def insert(self, rows: Array, letters: Array, counts: Array) -> None:
        """Fills an empty table with another's rows, under these counts by row and class."""
        places, columns = np.nonzero(counts)
        sizes = np.bincount(places, minlength=len(rows)).astype(np.int32)
        listing = Listing(sizes, columns.astype(np.int32), counts[places, columns])
        self._repack(len(rows), 4 * len(places), int(rows["length"].sum()), capped=False)
        every = np.arange(counts.shape[1])
        keyed_rows.add_counts(
            self.store.index, rows, np.frombuffer(letters.tobytes(), np.uint8), listing, every, 1.0
        )
        self.mass[:] = self.totals[:] = self._repack()

    def worth(self) -> Array:
        """Returns a number for each row, which is 0 for an empty one. Pruning keeps the highest."""
        return self.rows["total"].copy()

    def _listing(self, rows: Array, columns: Array) -> Listing:
        """Lists the rows' counts in these columns, which are numbered in that order."""
        numbers = np.full(self.totals.shape[1], -1)
        numbers[columns] = np.arange(len(columns))
        most = int(self.rows["size"][rows].sum())
        listing = Listing(np.empty(len(rows), np.int32), np.empty(most, np.int32), np.empty(most))
        listed = keyed_rows.list_counts(self.store.index, rows, numbers, listing)
        return Listing(listing.sizes, listing.columns[:listed], listing.counts[:listed])

    def _prune(self, kept: int, serials: Mapping[int, int]) -> bool:
        """Keeps the rows of most worth and, among equals, the newest.

        Returns whether it emptied any. If so, the table must be repacked for its new totals.
        """
        self.prunings.begin(serials)
        if len(self) <= kept:
            return False
        self.pruned_rows += len(self) - kept
        totals, dropped = self.worth(), len(self.rows) - kept
        highest = np.partition(totals, dropped - 1)[dropped - 1]
        (lower,), (equal,) = np.nonzero(totals < highest), np.nonzero(totals == highest)
        self.rows["total"][np.append(lower, equal[: dropped - len(lower)])] = 0
        return True

    def _repack(
        self, rows: int = 0, cells: int = 0, letters: int = 0, capped: bool = True
    ) -> Array:
        """Clears out what is emptied, and makes room for so much more. Returns the rows' totals."""
        old, used = self.store.index, self.rows["total"] > 0
        by_size = np.bincount(self.rows["size"] * used)
        count = int(np.count_nonzero(used))
        by_size[:1] -= len(used) - count
        rooms = 2 ** np.ceil(np.log2(np.maximum(np.arange(len(by_size)), 2)))
        rows += 2 * count
        if capped:
            rows = max(min(rows, self.cap + int(self.cap * _SPARE_SHARE)), count)
        cells += int(_GROWTH * (rooms * by_size).sum()) + 2 * (rows - count)
        letters += 2 * int((self.rows["length"] * used).sum())
        new, totals = _empty(old.head, self.cell, rows, cells, letters), np.zeros_like(self.totals)
        keyed_rows.repack(old, new, totals)
        self.store = self.store._replace(index=new)
        self.recount()
        return totals


def _empty(head: Array, cell: np.dtype[np.void], rows: int, cells: int, letters: int) -> Index:
    head = head.copy()
    head["rows"], head["cells"], head["letters"] = 0, 1, 0
    slots = np.full(2 << int(rows).bit_length(), -1, np.int32)
    # Room that is never written takes no memory.
    return Index(
        head, slots, np.zeros(rows, ROW), np.zeros(1 + cells, cell), np.zeros(letters, np.uint8)
    )


def _stored_listing(saved: SavedTable, rows: Array, classes: int) -> Listing:
    sizes = rows["size"].copy()
    require(sizes.min(initial=0) >= 0, "a row is impossible")
    columns = from_bytes(saved.columns, "<i4", int(sizes.sum()))
    known = not len(columns) or 0 <= columns.min() <= columns.max() < classes
    require(known, "a count has no class")
    return Listing(sizes, columns, stored_counts(saved.counts, "<f8", len(columns)))


def _stored_rows(saved: SavedTable, fields: Array) -> Array:
    require(saved.rows.keys() == set(_STORED_COLUMNS), "a column is missing")
    rows = np.zeros(len(saved.rows["form"]), ROW)
    for column in _STORED_COLUMNS:
        rows[column] = from_bytes(saved.rows[column], ROW[column].str, len(rows))
    lengths = rows["length"].astype(np.int64)
    require(lengths.sum() == len(saved.letters), "its spellings are incomplete")
    require(((rows["field"] >= 0) & (rows["field"] < len(fields))).all(), "a row has no field")
    rows["spelled_at"] = lengths.cumsum() - lengths
    rows["field"] = fields[rows["field"]]
    return rows
