"""The one parser of times, however they are spelt. Whatever names no zone is in UTC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from math import isfinite
from typing import Any

from stream_nb.errors import quoted
from stream_nb.settings.events import TimeUnit

DAY = 86400
LEAST_EPOCH = 1e8  # 1973. Where a number may be a time or a duration, a smaller one is no time.
DAY_OR_MONTH = (
    'may have the day or the month first; set source.time_format to "day-first" or "month-first"'
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ORDERS = "day-first", "month-first"
_MAX_CHARACTERS = 80
_NUMBER = re.compile(r"[+-]?(?:0|[1-9]\d*)([.,]\d*)?([eE][+-]?\d+)?", re.ASCII)
_COMPACT = re.compile(r"((?:19|20)\d{6})((?:\d\d){1,3})?(?:\.0)?")
_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_DATE = re.compile(r"^\d{4}([/.-])\d\d?\1\d\d?(?!\d)|JAN|FEB|MA[RY]|APR|JU[NL]|AUG|SEP|OCT|NOV|DEC")
_ZONES = {"UTC": 0, "UT": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4}
_ZONES |= {"CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
# Java's [Europe/Paris], the name that Go puts after an offset, and the UTC of BigQuery and Ruby.
_ZONE_NAME = re.compile(r"(?<=[+-]\d\d:\d\d)\[.+\]$|(?<=Z)\[.+\]$|(?<=[+-]\d{4}) \w+$| (UTC|GMT)$")
_DOT_NET = re.compile(r"/DATE\((-?\d+)(?:[+-]\d{4})?\)/")
# The colon of 31/Jan/2024:10:00, and the name in GMT+1, for which dateutil would flip the sign.
_MISLEADING = re.compile(r"(?<=/\d{4}):|(?:GMT|UTC)(?=[+-]\d)")
# Protobuf, Firestore and Java, where an instant is written field by field.
_SECONDS_AND_NANOS = (
    ("seconds", "nanos"),
    ("seconds", "nanoseconds"),
    ("_seconds", "_nanoseconds"),
    ("epochSecond", "nano"),
)


class AmbiguousCell(Exception):
    """The value has two readings, and only a setting can say which is meant."""


class Times:
    """Reads the values of one field, and never guesses day against month."""

    def __init__(
        self, time_format: str | None, sample: Sequence[object] = (), unit: TimeUnit | None = None
    ) -> None:
        self.format, self._given, self._unit = time_format, time_format, unit
        # How many more numbers spelt a date than did not: of up to nine digits, and of more.
        self._leads = [0, 0]
        self.see(sample)

    def see(self, sample: Sequence[object], *, of_one_writer: bool = True) -> None:
        """Notes what values show together. A count of seconds spells a date only now and then."""
        for text in filter(_NUMBER.fullmatch, map(str, sample[:: len(sample) // 50 + 1])):
            self._leads[len(text.partition(".")[0]) > 9] += 1 if _compact(text) else -1
        if of_one_writer and any(_DAY_AND_MONTH.match(str(value)) for value in sample[:20]):
            self.format = self._given or _order_shown(sample) or self.format

    def __call__(self, text: str) -> object:
        """Returns ISO 8601 or a number. What is no time is left for the builder to reject."""
        time = self.read(text)
        return time.isoformat() if isinstance(time, datetime) else text if time is None else time

    def epoch(self, value: object) -> float | None:
        """Returns epoch seconds, or None for what is no time. Without a unit, the size tells it."""
        time = self.read(value)
        if isinstance(time, datetime):
            return time.timestamp()
        if time is None or self._unit:
            return time and time * (DAY if self._unit == "days" else 1)
        # Each unit takes over where the one before it would reach the year 5138.
        return time / (1 if time < 1e11 else 1e3 if time < 1e14 else 1e6 if time < 1e17 else 1e9)

    def read(self, value: object) -> datetime | float | None:
        """Returns a moment, a number whose unit is still open, or None."""
        if self.format and "%" in self.format:
            with suppress(ValueError, re.error):  # a table's reader has made ISO 8601 of it
                value = datetime.strptime(str(value), self.format)
        try:
            if type(value) is str:
                time = self._text(value.strip()) if len(value) <= _MAX_CHARACTERS else None
            elif type(value) is int or type(value) is float:
                time = self._number(value)
            else:
                time = _from_structure(value)
        except (ValueError, TypeError, ArithmeticError, OSError):
            return None
        return time.replace(tzinfo=UTC) if isinstance(time, datetime) and not time.tzinfo else time

    def _number(self, number: float) -> datetime | float | None:
        if self.format == "spreadsheet" and number < 1e6:  # its day 25569 is 1970-01-01
            return _EPOCH + timedelta(seconds=round((number - 25569) * DAY, 3))
        if self._unit == "yyyymmdd" or (not self._unit and number < 1e9 and self._leads[0] > 0):
            return _compact(number)
        # As milliseconds, a date and time of 14 digits would be in the 27th century.
        is_date = (
            self._leads[0] == 0 if number < 1e9 else self._leads[1] > 0 or 1e13 < number < 1e14
        )
        moment = _compact(number) if is_date and not self._unit else None
        return moment or (number if isfinite(number) else None)

    def _text(self, text: str) -> datetime | float | None:
        if text[4:5] != "-" and (match := _NUMBER.fullmatch(text)):
            return self._number(float(text.replace(",", ".")) if match.lastindex else int(text))
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            text = _ZONE_NAME.sub("", text.upper())
        if match := _DOT_NET.fullmatch(text):
            return _EPOCH + timedelta(milliseconds=int(match[1]))
        if match := _DAY_AND_MONTH.match(text):
            text = self._year_first(match) + text[match.end() :]
        try:
            return datetime.fromisoformat(text.replace("/", "-"))
        except ValueError:
            return _spelt_out(_MISLEADING.sub(" ", text)) if _DATE.search(text) else None

    def _year_first(self, date: re.Match[str]) -> str:
        order = self.format if self.format in _ORDERS else _order_shown([date[0]])
        if order is None and int(date[1]) != int(date[3]):
            raise AmbiguousCell(f"{quoted(date[0])} {DAY_OR_MONTH}")
        day, month = (date[3], date[1]) if order == "month-first" else (date[1], date[3])
        year = date[4] if len(date[4]) == 4 else datetime.strptime(date[4], "%y").year
        return datetime(int(year), int(month), int(day)).date().isoformat()


def to_epoch(value: object) -> float | None:
    """Reads one time by itself.

    >>> to_epoch("2024-01-01T12:00Z"), to_epoch(1704110400_000_000), to_epoch([2024, 1, 1, 12, 0])
    (1704110400.0, 1704110400.0, 1704110400.0)
    """
    with suppress(AmbiguousCell):
        return Times(None).epoch(value)
    return None


def is_compact_date(value: object) -> bool:
    """Tells whether a value spells a date in digits, and might also be a count."""
    return len(str(value)) < 14 and _compact(value) is not None


def iso_time(count: int, per_second: int) -> str | None:
    """Returns ISO 8601, or None past the calendar's end, which is how databases write "never".

    >>> iso_time(1704110400_500, 1000)
    '2024-01-01T12:00:00.500000Z'
    """
    try:
        moment = _EPOCH + timedelta(microseconds=count * 10**6 // per_second)
    except OverflowError:
        return None
    return moment.isoformat().replace("+00:00", "Z")


def iso_date(days: int) -> str | None:
    time = iso_time(days * DAY, 1)
    return time and time[:10]


def iso_time_of_day(count: int, per_second: int) -> str | None:
    time = iso_time(count, per_second)
    return time and time[11:-1]


def _compact(value: object) -> datetime | None:
    if match := _COMPACT.fullmatch(str(value)):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{match[1]}T{match[2] or '00'}")
    return None


def _order_shown(sample: Sequence[object]) -> str | None:
    dates = [match for value in sample if (match := _DAY_AND_MONTH.match(str(value)))]
    month_first = any(int(date[3]) > 12 for date in dates)
    # Dates with dots put the day first, wherever they are written.
    day_first = any(int(date[1]) > 12 or (date[2] == "." and not month_first) for date in dates)
    return None if day_first == month_first else _ORDERS[month_first]


def _spelt_out(text: str) -> datetime | None:
    from dateutil import parser

    # The parser fills gaps from a default. Two defaults give one answer only for a whole date.
    first, second = (
        parser.parse(text, default=default, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    return first if first.isoformat() == second.isoformat() else None


def _zone(name: str | None, offset: int | None) -> int | None:
    if offset is None and name is not None and name not in _ZONES:
        raise ValueError("unknown time zone")
    return _ZONES[name] * 3600 if offset is None and name is not None else offset


def _from_structure(value: Any) -> datetime | None:
    if isinstance(value, date):
        return datetime.fromisoformat(value.isoformat())
    if isinstance(value, list | tuple):
        # Jackson: year, month and day, then hour and minute, second, and nanoseconds.
        if len(value) not in (3, 5, 6, 7) or {*map(type, value)} != {int} or value[0] < 1900:
            return None
        return datetime(*value[:6]).replace(microsecond=sum(value[6:]) // 1000)
    if isinstance(value, dict):
        for seconds, nanos in _SECONDS_AND_NANOS:
            if seconds in value and value.keys() <= {seconds, nanos}:
                return _EPOCH + timedelta(0, int(value[seconds]), int(value.get(nanos, 0)) / 1000)
    return None
