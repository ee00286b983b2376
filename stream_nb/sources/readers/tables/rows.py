"""Splits delimited text into rows with their true line numbers. A broken row costs one line."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stream_nb.records import Record, Rejection
from stream_nb.sources.batch import too_large
from stream_nb.sources.files.file import ENCODING_CURE, File
from stream_nb.sources.lines import line_blocks

Row = tuple[int, list[str]]  # the number of its first line, and its cells

_MAX_LINES_READ_AGAIN = 10**6  # each open quote is followed to the limit of a row
_BROKEN_QUOTES = 'a quote is not closed where its cell ends; mend it, or set source.quotes = "none"'


class Dialect(NamedTuple):
    separator: str
    quotes: str


class Rows:
    def __init__(self, file: File, blocks: Iterable[bytes], dialect: Dialect, limit: int) -> None:
        self._file = file
        self._blocks = line_blocks(blocks, limit)
        self._dialect = dialect
        self._limit = limit
        self._lines: deque[bytes | None] = deque()  # None: one that is too long
        self._number = 0
        self._lines_read_again = 0
        csv.field_size_limit(max(csv.field_size_limit(), min(int(limit), 2**31 - 1)))
        self._csv = csv.reader(
            (),
            delimiter=dialect.separator,
            escapechar="\\" if dialect.quotes == "backslash" else None,
            skipinitialspace=True,
            strict=True,
        ).dialect

    def after(self, skipped: int) -> Iterator[Row | Rejection | None]:
        """Gives the rows after the skipped lines, and None whenever it may have to wait."""
        separator, quoting = self._dialect.separator, self._dialect.quotes != "none"
        while self._lines or self._fill():
            line = self._lines.popleft()
            self._number += 1
            if self._number <= skipped:
                continue
            if line is None:
                yield too_large(self._file.name, self._number, self._limit)
            elif quoting and b'"' in line:
                yield self._quoted_row(line)
            elif line:
                text = self._text(line)
                yield self._number, text.split(None if separator == " " else separator)
            if not self._lines:
                yield None

    def _fill(self) -> bool:
        for lines in self._blocks:
            self._lines.extend([None] if lines is None else lines)
            if self._lines:
                return True
        return False

    def _text(self, line: bytes) -> str:
        try:
            return line.decode()
        except UnicodeDecodeError:
            raise self._file.error(f"not UTF-8 text; {ENCODING_CURE}", self._number) from None

    def _quoted_row(self, line: bytes) -> Row | Rejection:
        number = self._number
        taken: list[bytes] = []
        try:
            return number, next(csv.reader(self._from(line, taken), self._csv))
        except csv.Error:
            self._lines.extendleft(reversed(taken))
            self._number = number
        self._lines_read_again += len(taken)
        if self._lines_read_again > 10 * number + _MAX_LINES_READ_AGAIN:
            raise self._file.error(_BROKEN_QUOTES, number)
        return Rejection(Record(line, self._file.name, number), "bad_event", _BROKEN_QUOTES)

    def _from(self, line: bytes, taken: list[bytes]) -> Iterator[str]:
        """Gives this line, and as many more as an open quote asks for."""
        size = len(line)
        yield self._text(line) + "\n"
        while size <= self._limit and (self._lines or self._fill()):
            following = self._lines[0]
            if following is None:
                return
            self._lines.popleft()
            self._number += 1
            taken.append(following)
            size += len(following) + 1
            yield self._text(following) + "\n"
