"""Reads CSV and TSV, and finds the separator and the quoting from the start of the file.

The sniffers of `csv` and DuckDB misread titles above the header and quotes that are only text.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stream_nb.errors import InputError
from stream_nb.records import Record, Rejection
from stream_nb.settings.source import SourceSettings
from stream_nb.sources.files.file import HEAD_BYTES, File
from stream_nb.sources.readers.tables.header import Header, find_header, usual_width
from stream_nb.sources.readers.tables.rows import Dialect, Row, Rows
from stream_nb.sources.readers.tables.table import RowConverter
from stream_nb.sources.reading import Reading

# In a tie the first wins: it is the least likely to be regular by chance.
_SEPARATORS = "\t;|,"
_OPENING_QUOTE = re.compile(rb'(?:^|\t)"', re.MULTILINE)
_LONE_QUOTE = re.compile(rb'[^\t\r\n"\xbf]"[^\t\r\n"]')
_EXCEL_HINT = re.compile(rb'(?:\xef\xbb\xbf)?"?sep=([ -~\t])"?[\r\n]', re.IGNORECASE)


def read_delimited(file: File, reading: Reading) -> Iterator[Record | Rejection | None]:
    dialect, header = find_dialect(file, reading)
    if header.names:
        rows = Rows(file, file.blocks, dialect, reading.settings.events.max_bytes)
        converter = RowConverter(header, dialect.separator, file, reading)
        yield from converter.records(rows.after(header.skipped))


class _Trial(NamedTuple):
    dialect: Dialect
    rows: list[Row]
    width: int  # the commonest
    broken: int  # rows
    faults: int  # rows that are broken, or of another width

    @property
    def fit(self) -> float:
        return 1 - self.faults / (len(self.rows) + self.faults) if self.width > 1 else 0


def find_dialect(file: File, reading: Reading) -> tuple[Dialect, Header]:
    source = reading.settings.source
    hint = _EXCEL_HINT.match(file.head)
    separators = source.separator or (hint[1].decode() if hint else _SEPARATORS)
    skipped = source.skip_lines or int(bool(hint))
    trials = [_best_quoting(file, separator, source, skipped) for separator in separators]
    trial = max(trials, key=lambda trial: trial.fit)
    if not trial.fit:
        trial = trials[-1]
    if not trial.rows and len(file.head) == HEAD_BYTES:
        raise file.error(f"no whole row of a table in the first {HEAD_BYTES:,} bytes")
    return trial.dialect, find_header(trial.rows, _first_filled(file, skipped), file, reading)


def _first_filled(file: File, skipped: int) -> int:
    """Finds the first line with text. A title need not be a well-formed row."""
    lines = enumerate(file.head.splitlines()[skipped:], skipped + 1)
    return next((number for number, text in lines if text.strip(b" \t,;|\xef\xbb\xbf")), 0)


def _best_quoting(file: File, separator: str, source: SourceSettings, skipped: int) -> _Trial:
    best = _try(file, Dialect(separator, source.quotes or "double"), skipped)
    if source.quotes or best.width < 2:
        return best
    trials = [best]
    if best.faults and b'\\"' in file.head:
        trials.append(_try(file, Dialect(separator, "backslash"), skipped))
    # Many writers of tab-separated files never quote. One that does leaves no quote on its own.
    elif separator == "\t":
        odd = best.broken + len(_LONE_QUOTE.findall(file.head))
        if 0 < len(_OPENING_QUOTE.findall(file.head)) <= 4 * odd:
            trials.insert(0, _try(file, Dialect(separator, "none"), skipped))
    return min(trials, key=lambda trial: trial.faults)


def _try(file: File, dialect: Dialect, skipped: int) -> _Trial:
    head = file.head
    if len(head) == HEAD_BYTES:
        head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    rows, broken = [], 0
    # Bytes of another encoding are reported when their line is read, unless it is skipped.
    blocks = [head.decode(errors="replace").encode()]
    try:
        for row in Rows(file, blocks, dialect, 3 * HEAD_BYTES).after(skipped):
            if isinstance(row, Rejection):
                broken += 1
            elif row and any(cells := [cell.strip() for cell in row[1]]):
                rows.append((row[0], cells))
    except InputError:
        broken += len(head)
    width = usual_width(rows)
    misfits = sum(len(cells) != width for _, cells in rows)
    return _Trial(dialect, rows, width, broken, broken + misfits)
