"""Turns rows of text into records, with each cell converted by its column's part."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import getitem

from stream_nb.errors import listed, quoted
from stream_nb.events.numbers import units_of
from stream_nb.events.time import AmbiguousCell
from stream_nb.records import Record, Rejection
from stream_nb.sources import cells as cell_kinds
from stream_nb.sources.cells import Memo
from stream_nb.sources.files.file import File
from stream_nb.sources.readers.tables.columns import (
    NUMERIC_TYPES,
    column_keys,
    declared_type,
    time_reader,
    with_features_apart,
)
from stream_nb.sources.readers.tables.header import Header
from stream_nb.sources.readers.tables.rows import Row
from stream_nb.sources.reading import Reading

_REMEMBERED_CELLS = 100_000
_SAMPLE_CELLS = 1000
_TOTALS = frozenset({"Total", "TOTAL", "total", "Totals", "Grand Total", "Sum"})


class RowConverter:
    """Turns a table's rows into records. A workbook has no `separator`."""

    def __init__(self, header: Header, separator: str | None, file: File, reading: Reading) -> None:
        self._header, self._separator, self._file, self._reading = header, separator, file, reading
        self._settings = settings = reading.settings
        self._line = header.skipped + 1
        self._warned: set[str] = set()
        hint = "" if header.in_file else ", and the columns with source.columns"
        self._keys = column_keys(header.names, file, reading, hint=hint)

        places = defaultdict(list)
        for index, key in enumerate(self._keys):
            places[key].append(index)
        self._repeated = {key: each for key, each in places.items() if key and len(each) > 1}
        if self._repeated:
            names = listed(list(self._repeated))
            self._warn_once("\n", f"the header repeats {names}; the repeats are read as one field")
        gaps = {"", *settings.source.missing}
        samples = {
            key: [
                (line, row[place])
                for line, row in header.sample
                for place in each
                if row[place] not in gaps
            ]
            for key, each in places.items()
        }
        self._numeric = {
            key: texts
            for key, sample in samples.items()
            if self._holds_numbers(key, texts := [cell for _, cell in sample[:_SAMPLE_CELLS]])
        }
        self._marks = {key: cell_kinds.decimal_mark(texts) for key, texts in self._numeric.items()}
        marks = set(self._marks.values()) - {None}
        self._usual_mark = marks.pop() if len(marks) == 1 else None
        size = _REMEMBERED_CELLS // len(samples)
        memos = {
            key: Memo(self._converter(key, sample), gaps, size) for key, sample in samples.items()
        }
        self._columns = [memos[key] for key in self._keys]

    def records(
        self, rows: Iterable[Row | Rejection | None]
    ) -> Iterator[Record | Rejection | None]:
        """Gives a record or a rejection for each row.

        `rows` start with the header, if the file has one.
        """
        file, keys, columns = self._file, self._keys, self._columns
        width, label = len(keys), self._settings.events.label
        names, header_is_next = None, self._header.in_file
        for row in rows:
            if not isinstance(row, tuple):
                yield row
                continue
            self._line, cells = row
            if not any(map(str.strip, cells)):
                continue
            if header_is_next or cells == names:  # again, where files were joined
                header_is_next, names = False, cells
                continue
            if len(cells) != width and (misfit := self._misfit(cells)):
                yield misfit
                continue
            if self._reading.skips():
                continue
            try:
                body = dict(zip(keys, map(getitem, columns, cells), strict=False))
            except AmbiguousCell as doubt:
                raise file.error(str(doubt), self._line) from None
            for key, places in self._repeated.items():
                body[key] = self._as_one(key, [columns[place][cells[place]] for place in places])
            body.pop("", None)
            if cells[0] in _TOTALS and body.get(label) is None:
                self._warn_once("", "read a row of totals as an event; delete it if it is none")
            if "features" in body:
                body = with_features_apart(body, self._reading)
            yield Record(b"", file.name, self._line, body=body)

    def _as_one(self, key: str, values: list[object]) -> object:
        """Merges the values of columns that share a name.

        Jira writes a list as columns of one name. A database's join repeats its key.
        """
        events = self._settings.events
        if key in self._numeric and declared_type(key, self._settings) is None:
            return values
        distinct = list(dict.fromkeys(value for value in values if value is not None))
        if key in (events.id, events.label, events.time, events.tenant) or key in self._numeric:
            return distinct if len(distinct) > 1 else next(iter(distinct), None)
        return list(map(str, distinct)) or None

    def _misfit(self, cells: list[str]) -> Rejection | None:
        """Returns a rejection if the row has too many or too few cells.

        Separators at the end of a row or of the header mean nothing.
        """
        width = len(self._keys)
        if not any(map(str.strip, cells[width:])) and not any(self._keys[len(cells) :]):
            return None
        detail = f"{len(cells)} cells, expected {width}"
        if len(cells) > width and self._separator:
            detail += "; a cell that holds the separator needs quotes around it"
        return Rejection(Record(b"", self._file.name, self._line), "bad_event", detail)

    def _holds_numbers(self, key: str, texts: list[str]) -> bool:
        events = self._settings.events
        if key in ("", events.label, events.id, events.time, events.tenant):
            return False
        declared = declared_type(key, self._settings)
        return declared in NUMERIC_TYPES or (declared is None and cell_kinds.holds_numbers(texts))

    def _converter(self, key: str, sample: list[tuple[int, str]]) -> Callable[[str], object]:
        events, declared = self._settings.events, declared_type(key, self._settings)
        if not key:
            return self._unnamed
        if key == events.label:
            return cell_kinds.label_value
        if key == events.time:
            return time_reader(sample, self._file, self._reading)
        if key in (events.id, events.tenant) or declared in ("category", "text", "set"):
            return str
        if key in self._numeric:
            if len(units := units_of(set(self._numeric[key]))) > 1:
                self._warn_once(
                    f"{key}\n",
                    f"column {quoted(key)} mixes {listed(units)}, and its numbers are read as "
                    "they stand; convert them to one unit",
                )
            mark = self._settings.source.decimal or self._marks[key]
            # The engine rejects what is no number in a field that is declared to hold them.
            stray = partial(self._stray, key) if declared is None else lambda text: None
            return cell_kinds.Numbers(mark or self._usual_mark, self._separator, stray)
        if declared is None and (cell := cell_kinds.measure_among([c for _, c in sample])):
            self._line = sample[0][0]
            self._warn_once(
                key,
                f"column {quoted(key)} is read as text, because of the unit in {quoted(cell)}; "
                "remove the units to have numbers, or declare the column's type",
            )
        return cell_kinds.any_value

    def _unnamed(self, text: str) -> None:
        self._warn_once(" ", "left out a column that has no name; name it to use it")

    def _stray(self, key: str, text: str) -> None:
        self._warn_once(
            key,
            f"column {quoted(key)} holds numbers, but {quoted(text)} is read as text; "
            "mend it, list it in source.missing, or declare the column's type",
        )

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            self._reading.warn(f"{self._file.name}:{self._line}: {message}")
