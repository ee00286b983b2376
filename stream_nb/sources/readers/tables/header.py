"""Finds from the first rows of a table its header, or else its first row of data."""

from collections import Counter
from typing import NamedTuple

from stream_nb.errors import folded
from stream_nb.events.numbers import looks_numeric
from stream_nb.settings.source import SourceSettings
from stream_nb.sources.cells import NUMBER_GAPS
from stream_nb.sources.files.file import File
from stream_nb.sources.readers.tables.rows import Row
from stream_nb.sources.reading import Reading

_MAX_TITLE_ROWS = 50


class Header(NamedTuple):
    names: list[str]
    skipped: int  # lines above the row of names, or above the first row of data
    in_file: bool
    sample: list[Row]  # of data


def find_header(rows: list[Row], first_filled: int, file: File, reading: Reading) -> Header:
    """Finds a table's header.

    `rows` are not empty, and have stripped cells. `first_filled` is the first line with text.
    """
    source = reading.settings.source
    if not rows:
        return Header([], 0, False, [])
    label = folded(reading.settings.events.label)
    first = 0 if source.skip_lines is not None else _first_row(rows, usual_width(rows), label)
    line, cells = rows[first]
    if source.skip_lines is None and first_filled < line:
        reading.found["skip_lines"] = line - 1
        reading.warn(
            f"{file.name}: took everything above line {line} for a title; "
            "set source.skip_lines to confirm or change that"
        )
    body = [row for row in rows[first + 1 :] if row[1] != cells]
    if source.columns:
        names = list(source.columns)
        has_header = list(map(folded, cells[: len(names)])) == list(map(folded, names))
        if (not has_header and any(cells[len(names) :])) or len(cells) < len(names):
            raise file.error(f"{len(cells)} cells, but source.columns has {len(names)} names", line)
        if not has_header and not all(map(looks_numeric, _numeric_columns(cells, body, source))):
            reading.warn(
                f"{file.name}:{line}: read as data, but looks like a header; "
                f"to replace it by source.columns, set source.skip_lines = {line}"
            )
    elif label in map(folded, cells) or not _is_data(cells, body, source):
        names, has_header = cells, True
    else:
        names, has_header = [f"column{number + 1}" for number in range(len(cells))], False
        reading.found["columns"] = names
        reading.warn(
            f"{file.name}: has no header, so its columns are called column1 to {names[-1]}; "
            "name them with source.columns"
        )
    sample = [row for row in (body if has_header else rows[first:]) if len(row[1]) >= len(names)]
    skipped = line - 1 if source.skip_lines is None else source.skip_lines
    return Header(names, skipped, has_header, sample)


def usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    if len(rows) < _MAX_TITLE_ROWS and widths[1] and len(widths) > 1 and len(rows[-1][1]) > 1:
        del widths[1]  # a title may have more lines than a short table
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _first_row(rows: list[Row], width: int, label: str) -> int:
    """Finds the header, or the first row of data if there is no header."""
    filled = [sum(map(bool, cells)) for _, cells in rows]
    usual = sorted(filled)[len(filled) // 2]
    top = [(index, rows[index][1]) for index in range(min(len(rows), _MAX_TITLE_ROWS))]
    full = [(index, cells) for index, cells in top if 2 * filled[index] > min(usual, width)]
    for index, cells in full:
        if label in map(folded, cells):
            return index
    for index, cells in full:
        # Rows often end in a separator that their header lacks.
        if len(cells) >= width or (len(cells) == width - 1 and not rows[-1][1][-1]):
            return index
    return 0


def _numeric_columns(cells: list[str], body: list[Row], source: SourceSettings) -> list[str]:
    """Returns the cells of the first row that stand above columns of numbers."""
    gaps = {*NUMBER_GAPS, *source.missing, ""}
    heads = []
    for index, head in enumerate(cells):
        below = [row[index] for _, row in body[:200] if index < len(row)]
        below = [cell for cell in below if cell not in gaps and cell.lower() not in gaps]
        numeric = below and sum(map(looks_numeric, below)) >= 0.9 * len(below)
        if numeric and head not in gaps and head.lower() not in gaps:
            heads.append(head)
    return heads


def _is_data(cells: list[str], body: list[Row], source: SourceSettings) -> bool:
    if heads := _numeric_columns(cells, body, source):
        return all(map(looks_numeric, heads))
    return any(
        cell and cell == below for _, row in body for cell, below in zip(cells, row, strict=False)
    )
