"""Times, as other programs write them. Whatever names no zone is in UTC."""

import re
from datetime import UTC, date, datetime, timedelta
from email.utils import parsedate_to_datetime
from math import inf
from typing import Any

from stream_nb.settings.events import TimeUnit

DAY = 86400
LEAST_EPOCH = 1e8  # 1973. Where a number may be a time or a duration, a smaller one is no time.

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = {"seconds": 1, "days": DAY}
_MAX_CHARACTERS = 80
_COMPACT = re.compile(r"((?:19|20)\d{6})((?:\d\d){1,3})?")
# Java's [Europe/Paris], the name that Go puts after an offset, and the UTC of BigQuery and Ruby.
_ZONE_NAME = re.compile(r"(?<=[+-]\d\d:\d\d)\[.+\]$|(?<=Z)\[.+\]$|(?<=[+-]\d{4}) \w+$| (UTC|GMT)$")
_DOT_NET = re.compile(r"/DATE\((-?\d+)(?:[+-]\d{4})?\)/")
_MAIL_DATE = re.compile(r"(\w{3}, )?\d\d? \w{3} \d{4} [\d:]+ (GMT|UTC?|[+-]\d{4})")
# Protobuf, Firestore and Java, where an instant is written field by field.
_SECONDS_AND_NANOS = (
    ("seconds", "nanos"),
    ("seconds", "nanoseconds"),
    ("_seconds", "_nanoseconds"),
    ("epochSecond", "nano"),
)


def to_epoch(value: object, unit: TimeUnit | None = None) -> float | None:
    """Returns epoch seconds, or None for what is no time. Without a unit, the size tells it.

    >>> to_epoch("2024-01-01T12:00Z"), to_epoch(1704110400_000_000), to_epoch([2024, 1, 1, 12, 0])
    (1704110400.0, 1704110400.0, 1704110400.0)
    """
    try:
        if type(value) is str:
            if "-" not in value and value.replace(".", "", 1).isdigit():
                return _from_number(float(value), unit)
            try:
                return _seconds(datetime.fromisoformat(value))
            except ValueError:
                return _from_text(value)
        if type(value) is int or type(value) is float:
            return _from_number(float(value), unit)
        return _from_structure(value)
    except (ValueError, TypeError, OverflowError):
        return None


def is_compact_date(value: object) -> bool:
    """Tells whether a value spells a date in digits, which only the unit "yyyymmdd" reads.

    >>> [is_compact_date(time) for time in (20240101, "2024010112", 1704110400, 20240101120000)]
    [True, True, False, False]
    """
    return to_epoch(value, "yyyymmdd") not in (None, to_epoch(value))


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


def _from_number(number: float, unit: TimeUnit | None) -> float | None:
    if not -inf < number < inf:
        return None
    if unit:
        return _from_digits(number) if unit == "yyyymmdd" else number * _SECONDS[unit]
    # Each unit takes over where the one before it would reach the year 5138.
    if number < 1e11:
        return number
    if number < 1e14:
        # As milliseconds, a date and time of 14 digits would be in the 27th century.
        return (number > 1e13 and _from_digits(number)) or number / 1e3
    return number / (1e6 if number < 1e17 else 1e9)


def _from_digits(number: float) -> float | None:
    match = _COMPACT.fullmatch(str(int(number))) if number == int(number) else None
    return to_epoch(f"{match[1]}T{match[2] or '00'}") if match else None


def _from_text(text: str) -> float | None:
    text = text.strip().upper()
    if len(text) > _MAX_CHARACTERS:
        return None
    if match := _DOT_NET.fullmatch(text):
        return int(match[1]) / 1000
    if _MAIL_DATE.fullmatch(text):
        return _seconds(parsedate_to_datetime(text))
    return _seconds(datetime.fromisoformat(_ZONE_NAME.sub("", text)))


def _from_structure(value: Any) -> float | None:
    if isinstance(value, datetime):
        return _seconds(value)
    if isinstance(value, date):
        return _seconds(datetime(value.year, value.month, value.day))
    if isinstance(value, list | tuple):
        # Jackson: year, month and day, then hour and minute, second, and nanoseconds.
        if len(value) not in (3, 5, 6, 7) or {*map(type, value)} != {int} or value[0] < 1900:
            return None
        nanos: int = value[6] if len(value) == 7 else 0
        return _seconds(datetime(*value[:6])) + nanos / 1e9 if 0 <= nanos < 1e9 else None
    if isinstance(value, dict):
        for seconds, fraction in _SECONDS_AND_NANOS:
            if seconds in value and value.keys() <= {seconds, fraction}:
                return int(value[seconds]) + int(value.get(fraction, 0)) / 1e9
    return None


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
