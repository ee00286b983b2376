"""The rows of a keyed table as kernels see them, and how a token finds and changes its own.

Most tokens occur in few classes, so a row has a cell for each of those only. Its cells lie together
in the order of their columns, and move to the end of the table's cells when they need more room.
Every row has room for two, and spare room is blank. Nearly all rows have one cell or two, and the
processor cannot predict which, so kernels read both.

A row whose counts are all gone is as if absent: it is never used again, and fills no cap. So a
model that was saved without such rows goes on exactly like one that still has them.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.compiled import Array, kernel, part, prefetch, unsigned
from stream_nb.model.layout import Row, Work, changed

ROW = np.dtype(
    [
        ("key", "<u8"),
        ("total", "<f8"),
        ("first", "<i8"),  # of its cells
        ("size", "<i4"),  # how many there are. It has room for the next power of two, from 2 up
        ("field", "<i4"),
        ("spelled_at", "<i8"),
        ("born", "<i4"),
        ("length", "u1"),
        ("form", "u1"),
    ],
    align=True,
)
CELL = np.dtype([("count", "<f8"), ("column", "<i4")])  # a table's first stays blank
HEAD = np.dtype(
    [
        ("rows", "i8"),
        ("used", "i8"),  # the rows that have a count
        ("cells", "i8"),
        ("letters", "i8"),
        ("wanted_rows", "i8"),  # by the step that a sweep has stopped before
        ("wanted_cells", "i8"),
        ("wanted_letters", "i8"),
        ("pruned_for", "i8"),  # the step that the table has just been pruned for, or -1
        ("prunings", "i8"),
        ("cap", "i8"),
        ("family", "i8"),
        ("salt", "u8"),
    ]
)

_AHEAD = 8  # tokens; so that memory is read while the ones before them are looked up


class Index(NamedTuple):
    """The arrays that grow with the rows."""

    head: Array
    slots: Array
    rows: Array
    cells: Array
    letters: Array


class Store(NamedTuple):
    index: Index  # type: ignore[assignment]
    totals: Array  # field by class: the sum of the counts
    mass: Array  # field by class: how much the class has been seen, as the family reckons it
    distinct: Array  # by field: rows in use, bar those with a prior of their own


class Update(NamedTuple):
    """What one step does to one field. Unlike a row's, its numbers can stay in registers."""

    field: int
    label: int
    weight: float
    scale: float
    generation: int


class Listing(NamedTuple):
    """Some rows' counts, one row after another."""

    sizes: Array  # by row
    columns: Array
    counts: Array


@kernel
def repack(old: Index, new: Index, totals: Array) -> None:
    """Copies the rows that have a total, without empty cells. Sums their counts by field."""
    for number in range(old.head[0].rows):
        row = old.rows[number]
        if number + 2 * _AHEAD < len(old.rows):
            prefetch(
                new.slots, _home(new.slots, new.head[0].salt, old.rows[number + 2 * _AHEAD].key)
            )
        if row.total > 0:
            copy = new.rows[_new_row(new, row, row.field, old.letters, row.spelled_at)]
            copy.born, size, room = row.born, 0, 2
            for place in range(row.first, row.first + row.size):
                cell = old.cells[place]
                if cell.count > 0:
                    new.cells[copy.first + size] = cell
                    totals[row.field, cell.column] += cell.count
                    copy.total += cell.count
                    size += 1
                    room *= 2 if size > room else 1
            copy.size, new.head[0].cells = size, copy.first + room


@kernel
def list_counts(index: Index, rows: Array, columns: Array, listing: Listing) -> int:
    """Lists the rows' counts, and returns how many there are.

    `columns` gives each column a new number, or -1 to leave it out.
    """
    listed = 0
    for number in range(len(rows)):
        row, before = index.rows[rows[number]], listed
        for place in range(row.first, row.first + row.size):
            cell = index.cells[place]
            if cell.count > 0 and columns[cell.column] >= 0:
                listing.columns[listed], listing.counts[listed] = columns[cell.column], cell.count
                listed += 1
        listing.sizes[number] = listed - before
    return listed


@kernel
def add_counts(
    index: Index, rows: Array, letters: Array, listing: Listing, columns: Array, factor: float
) -> None:
    """Adds another table's rows. Those of field -1 are left out, and so are columns of -1."""
    end = 0
    for number in range(len(rows)):
        given, start = rows[number], end
        end += listing.sizes[number]
        found = np.int64(index.slots[_slot(index, index.head[0].salt, given.key)])
        for place in range(start, end if given.field >= 0 else 0):
            column, count = columns[listing.columns[place]], listing.counts[place] * factor
            if column >= 0 and count > 0:
                if found < 0:
                    found = _new_row(index, given, given.field, letters, given.spelled_at)
                    index.rows[found].born = given.born
                index.cells[_own_cell(index, index.rows[found], column)].count += count
        if found >= 0:
            _sum_row(index.cells, index.rows[found])


@part
def _sum_row(cells: Array, row: Row) -> None:
    first = unsigned(row.first)
    total = cells[first].count + cells[first + unsigned(1)].count
    for place in range(row.first + 2, row.first + row.size):
        total += cells[unsigned(place)].count
    row.total = total


@part
def _home(slots: Array, salt: np.uint64, key: np.uint64) -> np.uint64:
    return ((key * salt) >> np.uint64(32)) & unsigned(len(slots) - 1)


@part
def _slot(index: Index, salt: np.uint64, key: np.uint64) -> np.uint64:
    """Returns the slot that holds the key, or the free one where it belongs."""
    slots = index.slots
    slot = _home(slots, salt, key)
    while slots[slot] >= 0 and index.rows[unsigned(slots[slot])].key != key:
        slot = (slot + unsigned(1)) & unsigned(len(slots) - 1)
    return slot


@part
def find_row(index: Index, key: np.uint64) -> np.int64:
    """Returns the row that counts the key, or -1."""
    found = np.int64(index.slots[_slot(index, index.head[0].salt, key)])
    return found if found >= 0 and index.rows[found].total > 0 else np.int64(-1)


@part
def _new_row(index: Index, token: Row, field: int, text: Array, start: int) -> np.int64:
    head = index.head[0]
    number: np.int64 = head.rows
    index.slots[_slot(index, head.salt, token.key)] = number
    new = index.rows[number]
    new.key, new.total, new.field, new.born = token.key, 0.0, field, head.prunings
    new.first, new.size = head.cells, 0
    new.spelled_at, new.length, new.form = head.letters, token.length, token.form
    for offset in range(new.length):
        index.letters[head.letters + offset] = text[start + offset]
    head.rows += 1
    head.cells += 2
    head.letters += new.length
    return number


@part
def find_cell(cells: Array, row: Row, column: int) -> np.int64:
    """Returns the place of the row's cell for that column, or -1."""
    place: np.int64 = row.first
    size = np.int64(row.size)
    while True:  # at least once, so that one cell and two take the same branches
        half = size >> 1
        place += half * (cells[unsigned(place + half)].column <= column)
        size -= half
        if size <= 1:
            return place if size and cells[unsigned(place)].column == column else np.int64(-1)


@part
def _own_cell(index: Index, row: Row, column: int) -> np.int64:
    """Makes the cell, if the row has none for that column."""
    cells, size = index.cells, row.size
    place = find_cell(cells, row, column)
    if place < 0:
        if size >= 2 and not size & (size - 1):
            head = index.head[0]
            for offset in range(size):
                cells[head.cells + offset] = cells[row.first + offset]
            row.first = head.cells
            head.cells += 2 * size
        place = row.first + size
        while place > row.first and cells[place - 1].column > column:
            cells[place] = cells[place - 1]
            place -= 1
        cells[place] = cells[0]
        cells[place].column = column
        row.size += 1
    return place


@part
def locate(index: Index, work: Work, number: int, notes: int) -> bool:
    """Finds the rows of a step's tokens. Returns whether the table has room for the step.

    The step may add so many `notes` as well. A table that has been pruned for this step already
    takes what fits.
    """
    head, step, tokens = index.head[0], work.steps[number], work.tokens
    slots, salt = index.slots, head.salt
    rows, cells, letters = int(notes), 2 * notes * step.live, 0
    for place in range(step.first_value, step.end_value):
        value = work.values[place]
        if work.fields[value.field].family == head.family:
            for at in range(value.first_token, value.end_token):
                if at + 2 * _AHEAD < len(tokens):
                    far, near = tokens[unsigned(at + 2 * _AHEAD)], tokens[unsigned(at + _AHEAD)]
                    prefetch(slots, _home(slots, salt, far.key))
                    prefetch(index.rows, slots[_home(slots, salt, near.key)])
                token = tokens[unsigned(at)]
                token.row = found = slots[_slot(index, salt, token.key)]
                if found < 0 or index.rows[unsigned(found)].total <= 0:
                    token.row = -1
                    rows += 1
                    letters += token.length
                else:
                    row = index.rows[unsigned(found)]
                    prefetch(index.cells, row.first)
                    cells += 2 * row.size
    head.wanted_rows, head.wanted_cells, head.wanted_letters = rows, cells + 2 * rows, letters
    free = max(head.cap - head.used, 0)
    wanted = min(rows, free) if number == head.pruned_for else rows
    fits = wanted <= min(len(index.rows) - head.rows, free)
    fits &= head.cells + head.wanted_cells <= len(index.cells)
    fits &= head.letters + letters <= len(index.letters)
    room: bool = fits or step.weight <= 0
    return room


@part
def update_of(step: Row, value: Row) -> Update:
    return Update(value.field, step.label, step.weight, step.scale, step.generation)


@part
def count_token(store: Store, update: Update, token: Row, text: Array) -> float:
    """Learns or unlearns one token. Returns its count before, or -1 if it has none to change."""
    index, (field, label, weight, scale, generation) = store.index, update
    head = index.head[0]
    if token.row < 0:
        if weight <= 0 or head.used >= head.cap:
            return -1.0
        token.row = _new_row(index, token, field, text, token.start)
    row = index.rows[unsigned(token.row)]
    if weight < 0:
        too_new = head.prunings > 0 and row.born > generation
        if too_new or find_cell(index.cells, row, label) < 0:
            return -1.0
    cell = index.cells[unsigned(_own_cell(index, row, label))]
    before: float = cell.count
    if weight > 0:
        cell.count = after = before + weight * token.count
        store.totals[field, label] += after - before
    else:
        cell.count = after = changed(before, weight * token.count, scale)
        store.totals[field, label] = changed(store.totals[field, label], after - before, scale)
    was_used = row.total > 0
    _sum_row(index.cells, row)
    if was_used != (row.total > 0):
        gained = -1 if was_used else 1
        head.used += gained
        if token.pseudo == 0:
            store.distinct[field] += gained
    return before
