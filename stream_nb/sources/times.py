"""Reads the cells of a time column, however they are spelt, and never guesses day against month."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from stream_nb.errors import quoted
from stream_nb.events.time import DAY, to_epoch
from stream_nb.sources.cells import AmbiguousCell, plain_number

_DAY_AND_MONTH = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
_YEAR_FIRST = re.compile(r"\d{4}([/.-])\d\d?\1\d\d?(?!\d)")
_COMPACT = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)(\d{4}|\d{6})?")
_MONTH_NAME = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
_LOG_COLON = re.compile(r"(?<=/\d{4}):")  # as in 31/Jan/2024:10:00:00
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4}
_ZONES |= {"CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_SPREADSHEET_EPOCH = 25569  # 1970-01-01, in a spreadsheet's days
_SPREADSHEET_DAYS = (30_000, 60_000)  # 1982 to 2064


class Times:
    """Converts the cells of a time column.

    Gives ISO 8601 or an epoch number. What is no time is left for the builder to reject.
    """

    def __init__(self, time_format: str | None, sample: Sequence[str]) -> None:
        self.format = time_format or _order_shown(sample)
        self._compact = bool(sample) and all(map(_COMPACT.fullmatch, sample))

    def __call__(self, text: str) -> object:
        time = self.read(text)
        if isinstance(time, datetime):
            return (time if time.tzinfo else time.replace(tzinfo=UTC)).isoformat()
        return text if time is None else time

    def epoch(self, text: str) -> float | None:
        return to_epoch(self.read(text))

    def read(self, text: str) -> datetime | float | None:
        try:
            return self._read(text) if len(text) <= 64 else None
        except (ValueError, ArithmeticError, OSError, re.error):
            return None

    def _read(self, text: str) -> datetime | float | None:
        if self.format and "%" in self.format:
            return datetime.strptime(text, self.format)
        if self._compact and (match := _COMPACT.fullmatch(text)):
            return datetime.fromisoformat(f"{match[1]}T{match[2] or '00'}")
        if (number := plain_number(text.replace(",", "."))) is not None:
            if self.format == "spreadsheet":
                return round((number - _SPREADSHEET_EPOCH) * DAY, 3)
            return number
        if not text.isdecimal() and (epoch := to_epoch(text)) is not None:
            return datetime.fromtimestamp(epoch, UTC)
        if match := _DAY_AND_MONTH.match(text):
            return _spelt_out(self._year_first(match) + text[match.end() :])
        if _YEAR_FIRST.match(text) or _MONTH_NAME.search(text):
            return _spelt_out(_LOG_COLON.sub(" ", text))
        return None

    def _year_first(self, date: re.Match[str]) -> str:
        order = self.format or _order_shown([date[0]])
        if order is None and int(date[1]) != int(date[3]):
            raise AmbiguousCell(
                f"{quoted(date[0])} may have the day or the month first; "
                'set source.time_format to "day-first" or "month-first"'
            )
        day, month = (date[3], date[1]) if order == "month-first" else (date[1], date[3])
        year = date[4] if len(date[4]) == 4 else datetime.strptime(date[4], "%y").year
        return datetime(int(year), int(month), int(day)).date().isoformat()


def like_spreadsheet_days(sample: Sequence[str]) -> bool:
    low, high = _SPREADSHEET_DAYS
    numbers = (plain_number(cell.replace(",", ".")) for cell in sample)
    return bool(sample) and all(number and low < number < high for number in numbers)


def _order_shown(sample: Sequence[str]) -> str | None:
    dates = [match for cell in sample if (match := _DAY_AND_MONTH.match(cell))]
    month_first = any(int(date[3]) > 12 for date in dates)
    # Dates with dots put the day first, wherever they are written.
    day_first = any(int(date[1]) > 12 or (date[2] == "." and not month_first) for date in dates)
    return None if day_first == month_first else "day-first" if day_first else "month-first"


def _spelt_out(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        from dateutil import parser

    # The parser fills gaps from a default. Two defaults give one answer only for a whole date.
    first, second = (
        parser.parse(text, default=default, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if first.tzinfo and re.search(r"(?:GMT|UTC)[+-]\d", text):
        first = second = parser.parse(re.sub("GMT|UTC", " ", text))  # it would flip the sign
    return first if first.isoformat() == second.isoformat() else None


def _zone(name: str | None, offset: int | None) -> int | None:
    if offset is None and name is not None and name not in _ZONES:
        raise ValueError("unknown time zone")
    return _ZONES[name] * 3600 if offset is None and name is not None else offset
