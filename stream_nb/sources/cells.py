"""Turns the text of a table's cell into the value that JSON would have held."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal

from stream_nb.errors import quoted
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
_PLAIN = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)(\.\d*)?|(\.\d+))([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:([, '’])\d{3}(?:\1\d{3})*|(?:,\d\d)+,\d{3})(?:\.\d*)?", re.ASCII
)
# (17) and 17- are negative.
_ACCOUNTING = re.compile(r"^\( ?(\d[\d.,'’ ]*?) ?\)$|^(\d[\d.,'’ ]*?) ?-$|^- (?=\d)")
_SWAP_MARKS = str.maketrans(".,", ",.")
_MEASURE = re.compile(r"-?\d[\d.,]*( [^\W\d]{1,4}|[CD][Rr])")
_UNIT = re.compile(
    r"[A-Z]{0,2}[$£¥€\u20a0-\u20c0฿]|[%円元]|(?<![^\W\d])(?:kr\.?|Fr\.|zł|Kč|Ft|USD|EUR|GBP|JPY|CHF"
    r"|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|TRY|RUB|BRL|MXN|ZAR)(?![^\W\d])"
)
_DOLLAR_THOUSANDS = re.compile(r"[(-]?[$£¥] ?-?\d{1,3},\d{3}\)?")
_NO_LABEL = _SPREADSHEET_ERRORS | {"\\N"}  # unlike NA or None, these are never the name of a class
_MAX_NUMBER_LENGTH = 64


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


def plain_number(text: str) -> int | float | None:
    """
    >>> [plain_number(text) for text in ("12", "-1.5e3", "007", "1_000")]
    [12, -1500.0, None, None]
    """
    match = _PLAIN.fullmatch(text) if len(text) <= _MAX_NUMBER_LENGTH else None
    if match is None:
        return None
    if match.lastindex is None:
        whole = int(text)
        return whole if -(2**63) <= whole < 2**64 else None  # a longer one is a code
    value = float(text)
    return value if math.isfinite(value) else None


def written_number(text: str, decimal: str) -> int | float | None:
    """
    >>> written_number("1.234,5", ","), written_number("($1 234.5)", "."), written_number("7%", ".")
    (1234.5, -1234.5, 0.07)
    """
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    if (value := plain_number(text)) is not None and (decimal == "." or "." not in text):
        return value
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    unit = _UNIT.search(text)
    if unit:
        before, after = text[: unit.start()].rstrip(), text[unit.end() :].lstrip()
        if before.strip("(+-") and after.strip(")-"):
            return None
        text = before + after
    text = _ACCOUNTING.sub(r"-\1\2", text)
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    value = plain_number(text)
    if value is None and _GROUPED.fullmatch(text):
        value = plain_number(re.sub("[, '’]", "", text))
    if value is not None and unit and unit[0] == "%":
        return float(Decimal(repr(value)) / 100)
    return value


def units_of(cells: Iterable[str]) -> list[str]:
    """Returns the currencies and the percent sign, where the cells have any."""
    return sorted(
        {unit[0] for cell in cells if (unit := _UNIT.search(cell)) and looks_numeric(cell)}
    )


def looks_numeric(text: str) -> bool:
    return written_number(text, ".") is not None or written_number(text, ",") is not None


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
    if len(text) > _MAX_NUMBER_LENGTH:
        return text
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
