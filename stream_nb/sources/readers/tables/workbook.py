"""Reads one sheet of an Excel workbook as a table, a row at a time."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from itertools import chain, islice
from typing import Any

import openpyxl

from stream_nb.errors import InputError, folded, listed, quoted
from stream_nb.records import Record, Rejection
from stream_nb.sources.files.file import File
from stream_nb.sources.readers.tables.header import find_header
from stream_nb.sources.readers.tables.rows import Row
from stream_nb.sources.readers.tables.table import RowConverter
from stream_nb.sources.reading import Reading

MAX_ROWS = 1_048_576  # Excel's own limit
MAX_COLUMNS = 2000
MAX_HELD_BYTES = 256 * 2**20  # the cells' texts and the styles, which are read whole

_SAMPLE_ROWS = 1000
_TOP_ROWS = 50
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3}(\d{1,7}):[A-Z]{1,3}(\d{1,7}))"')


def read_workbook(file: File, reading: Reading) -> Iterator[Record | Rejection | None]:
    source = reading.settings.source
    with closing(_load(file, formulas=False)) as book:
        sheet = _choose_sheet(book, file, reading)
        skipped = source.skip_lines or 0
        rows = (row for row in _rows(sheet, file, source.decimal) if row[0] > skipped)
        top = list(islice(rows, _SAMPLE_ROWS))
        if not top:
            return
        _check_formulas(sheet.title, top, file)
        width = max(len(cells) for _, cells in top)
        top = [(number, _padded(cells, width)) for number, cells in top]
        header = find_header(top, top[0][0], file, reading)
        _warn_of_merged_rows(sheet, header.skipped + header.in_file, file, reading)
        table = RowConverter(header, None, file, reading)
        body = (row for row in chain(top, rows) if row[0] > header.skipped)
        yield from table.records((number, _padded(cells, width)) for number, cells in body)


def _load(file: File, *, formulas: bool) -> Any:
    assert file.archive
    parts = (part for part in file.archive.infolist() if part.filename.endswith(".xml"))
    held = sum(part.file_size for part in parts if not part.filename.startswith("xl/worksheets/"))
    if held > MAX_HELD_BYTES:
        raise file.error(f"its texts take over {MAX_HELD_BYTES:,} bytes; save the sheet as CSV")
    with _faults_named(file):
        return openpyxl.load_workbook(
            file.archive.fp, read_only=True, data_only=not formulas, keep_links=False
        )


@contextmanager
def _faults_named(file: File) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it drops
            yield
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        cause = quoted(str(error).partition("\n")[0])
        raise file.error(f"the workbook is damaged ({cause}); save it again") from None


def _choose_sheet(book: Any, file: File, reading: Reading) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if (given := reading.settings.source.sheet) is not None:
        for title, sheet in sheets.items():
            if folded(title) == folded(given):
                return sheet
        raise file.error(f"no sheet {quoted(given)} among {listed(list(sheets))}; see source.sheet")
    tops = {
        title: top
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible" and (top := list(islice(_rows(sheet, file), _TOP_ROWS)))
    }
    if not tops:
        raise file.error("the workbook has no visible sheet with cells; see source.sheet")
    label = folded(reading.settings.events.label)

    def likelihood(title: str) -> tuple[bool, int]:
        """Scores how likely a sheet is to hold the data.

        A cover or a page of notes may come before the data, and may mention the label.
        """
        rows = [cells for _, cells in tops[title] if sum(map(bool, cells)) > 1]
        return any(label in map(folded, cells) for cells in rows[:-1]), len(rows)

    title = max(tops, key=likelihood)
    if others := [other for other in tops if other != title]:
        reading.found["sheet"] = title
        reading.warn(
            f"{file.name}: read the sheet {quoted(title)} and not {listed(others)}; "
            "set source.sheet to confirm or change that"
        )
    return sheets[title]


def _rows(sheet: Any, file: File, decimal: str | None = None) -> Iterator[Row]:
    """Gives the rows that are not empty, as a CSV file would hold them."""
    sheet.reset_dimensions()  # some programs write wrong ones
    rows = ((n, row) for n, row in enumerate(sheet.iter_rows(), 1) if row or n > MAX_ROWS)
    while True:
        with _faults_named(file):
            some = [(n, _texts(row, decimal, file)) for n, row in islice(rows, _TOP_ROWS)]
        if not some:
            return
        if some[-1][0] > MAX_ROWS:
            raise file.error(f"the sheet has over {MAX_ROWS:,} rows, so it is damaged")
        yield from (row for row in some if row[1])


def _texts(row: Any, decimal: str | None, file: File) -> list[str]:
    cells = ["" if cell.value is None else _text(cell, decimal) for cell in row]
    if any(cells[MAX_COLUMNS:]):
        raise file.error(f"the sheet has over {MAX_COLUMNS:,} columns; save it as CSV")
    del cells[MAX_COLUMNS:]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _text(cell: Any, decimal: str | None) -> str:
    value = cell.value
    if cell.data_type == "e":  # such as #DIV/0!
        return ""
    if isinstance(value, str):
        return _unescaped(value).strip()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime | date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if isinstance(value, int) and set(pattern := cell.number_format) == {"0"}:
        return str(value).zfill(len(pattern))  # a postcode is shown with its leading zeros
    return str(value).replace(".", decimal or ".")


def _unescaped(text: str) -> str:
    """Undoes Excel's escapes, such as _x000D_ for a carriage return."""
    return text.replace("_x000D_\n", "\n").replace("_x000D_", "\n")


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _check_formulas(title: str, top: list[Row], file: File) -> None:
    """Refuses formulas that have no saved result.

    A script writes formulas without their results, and such cells would pass for empty.
    """
    found = dict(top)
    if len({sum(map(bool, cells)) for _, cells in top}) == 1:
        return
    with closing(_load(file, formulas=True)) as book, _faults_named(file):
        sheet = book[title]
        sheet.reset_dimensions()
        formulas: dict[int, list[int]] = {}
        for number, row in enumerate(islice(sheet.iter_rows(), top[-1][0]), 1):
            for column, cell in enumerate(row):
                if cell.data_type == "f" and number in found:
                    formulas.setdefault(column, []).append(number)
    for column, numbers in formulas.items():
        # One formula may well give an empty text, but hardly all those of a column.
        if len(numbers) > 1 and not any(
            found[n][column : column + 1] not in ([], [""]) for n in numbers
        ):
            raise file.error(
                f"the formulas in column {column + 1} have no saved results; "
                "open the workbook in a spreadsheet program, and save it again",
                numbers[0],
            )


def _warn_of_merged_rows(sheet: Any, header_row: int, file: File, reading: Reading) -> None:
    """Warns of cells that are merged across rows.

    A sheet lists its merged cells after its rows, where a streaming reader does not look.
    """
    with _faults_named(file), sheet._get_source() as content:
        end = b""
        while block := content.read(2**20):
            for cells, first, last in _MERGED.findall(end + block):
                if header_row < int(first) < int(last):
                    reading.warn(
                        f"{file.name}:{int(first)}: the merged cells {cells.decode()} give their "
                        "value to their first row only; unmerge all such cells, and fill them down"
                    )
                    return
            end = block[-64:]
