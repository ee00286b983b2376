"""The one parser of numbers that are written as text, with their marks, signs and currencies."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_MAX_NUMBER_LENGTH = 64
_PLAIN = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)(\.\d*)?|(\.\d+))([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:([, '’])\d{3}(?:\1\d{3})*|(?:,\d\d)+,\d{3})(?:\.\d*)?", re.ASCII
)
# (17) and 17- are negative.
_ACCOUNTING = re.compile(r"^\( ?(\d[\d.,'’ ]*?) ?\)$|^(\d[\d.,'’ ]*?) ?-$|^- (?=\d)")
_SWAP_MARKS = str.maketrans(".,", ",.")
_UNIT = re.compile(
    r"[A-Z]{0,2}[$£¥€\u20a0-\u20c0฿]|[%円元]|(?<![^\W\d])(?:kr\.?|Fr\.|zł|Kč|Ft|USD|EUR|GBP|JPY|CHF"
    r"|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|TRY|RUB|BRL|MXN|ZAR)(?![^\W\d])"
)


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
