"""Turns the text of a table's cell into the value that JSON would have held."""

import re
from collections.abc import Callable, Collection, Iterable

from stream_nb.errors import quoted
from stream_nb.events.numbers import looks_numeric, plain_number, written_number
from stream_nb.events.time import AmbiguousCell

_SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
# How programs write "no number". Among text these may be words, so they count among numbers only.
NUMBER_GAPS = frozenset({"na", "n/a", "null", "none", "nan", "\\n", "?", "-", "."}).union(
    map(str.lower, _SPREADSHEET_ERRORS)
)

_WORDS = {"true": True, "false": False} | dict.fromkeys(
    ("nan", "inf", "-inf", "+inf", "infinity", "-infinity")
)
_MEASURE = re.compile(r"-?\d[\d.,]*( [^\W\d]{1,4}|[CD][Rr])")
_DOLLAR_THOUSANDS = re.compile(r"[(-]?[$£¥] ?-?\d{1,3},\d{3}\)?")
_NO_LABEL = _SPREADSHEET_ERRORS | {"\\N"}  # unlike NA or None, these are never the name of a class


class Memo(dict[str, object]):
    """Converts cells, and remembers a bounded number of short ones, since most repeat."""

    def __init__(self, convert: Callable[[str], object], missing: Collection[str], size: int):
        self._convert = convert
        self._missing = {"", *missing}
        self._size = size

    def __missing__(self, cell: str) -> object:
        text = cell.strip()
        value = None if text in self._missing else self._convert(text)
        if len(cell) <= 32 and len(self) < self._size:
            self[cell] = value
        return value


def holds_numbers(cells: Iterable[str]) -> bool:
    numeric = [looks_numeric(cell) for cell in cells if cell.lower() not in NUMBER_GAPS]
    return 2 * sum(numeric) > len(numeric)


def measure_among(cells: Collection[str]) -> str | None:
    """Returns one of the cells if all are numbers with a unit, such as kg or a bank's CR and DR."""
    if len(cells) > 1 and all(len(cell) < 32 and _MEASURE.fullmatch(cell) for cell in cells):
        units = {re.sub(r"[-\d., ]", "", cell) for cell in cells}
        return next(iter(cells)) if len(units) <= 2 else None
    return None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Returns the decimal mark under which more cells are numbers, if the cells show one."""
    lead = sum(
        (written_number(cell, ".") is not None)
        - (written_number(cell, ",") is not None)
        + bool(_DOLLAR_THOUSANDS.fullmatch(cell))
        for cell in cells
        if "." in cell or "," in cell
    )
    return None if lead == 0 else "." if lead > 0 else ","


def any_value(text: str) -> object:
    """Converts a cell of a column that is not known to hold numbers."""
    value = plain_number(text)
    return _WORDS.get(text.lower(), text) if value is None else value


def label_value(text: str) -> object:
    """Converts a cell of the label column.

    A spreadsheet writes the class 1 as 1.0, and true as TRUE.
    """
    if text in _NO_LABEL:
        return None
    if re.fullmatch(r"-?(?:0|[1-9]\d{0,14})[.,]0{1,2}|-?(?:0|[1-9]\d{0,14})\.0+", text):
        return re.split("[.,]", text)[0]
    return text.lower() if text.lower() in ("true", "false") else text


class Numbers:
    """Converts the cells of a column of numbers."""

    def __init__(
        self, decimal: str | None, separator: str | None, stray: Callable[[str], None]
    ) -> None:
        self._decimal = decimal
        # Semicolons are the separator of places where 1.234 is over a thousand.
        self._trust_points = decimal == "." or (decimal is None and separator != ";")
        self._stray = stray

    def __call__(self, text: str) -> object:
        if self._trust_points and (value := plain_number(text)) is not None:
            return value
        readings = {written_number(text, mark) for mark in self._decimal or ".,"} - {None}
        if len(readings) > 1:
            raise AmbiguousCell(
                f"{quoted(text)} may have a decimal mark or a thousands mark; "
                'set source.decimal to "." or ","'
            )
        if readings:
            return readings.pop()
        if text.lower() in NUMBER_GAPS:
            return None
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if not text.isdecimal():  # a code with a leading zero is no surprise
            self._stray(text)
        return text
