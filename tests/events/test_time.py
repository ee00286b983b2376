import datetime

import pytest

from stream_nb.events.time import to_epoch
from tests.events.building import NOON, decoded


@pytest.mark.parametrize(
    "time",
    [
        *(NOON, float(NOON), str(NOON), NOON * 10**3, NOON * 10**6, NOON * 10**9),
        *(str(NOON * 10**9), 20240101120000, "20240101120000"),
        *("2024-01-01T12:00:00Z", "2024-01-01 12:00", " 2024-01-01t13:00:00.000+01:00"),
        *("2024-01-01T12:00:00.000000000z", "2024-01-01 12:00:00 UTC", "2024-01-01 13:00:00 +0100"),
        *("2024-01-01T13:00+01:00[Europe/Paris]", "2024-01-01 07:00:00 -0500 EST"),
        *("Mon, 01 Jan 2024 12:00:00 GMT", "1 Jan 2024 13:00:00 +0100", f"/Date({NOON}000+0100)/"),
        *([2024, 1, 1, 12, 0], [2024, 1, 1, 12, 0, 0, 0], {"long": NOON * 1000}),
        *({"seconds": str(NOON)}, {"_seconds": NOON, "_nanoseconds": 0}),
    ],
)
def test_times(time):
    event = decoded({"features": {}, "time": time})
    assert (event.time, event.dated) == (NOON, True)


def test_fractions_are_kept():
    for time in (NOON * 10**6 + 250_000, [2024, 1, 1, 12, 0, 0, 250_000_000]):
        assert to_epoch(time) == NOON + 0.25
    assert to_epoch({"epochSecond": NOON, "nano": 250_000_000}) == NOON + 0.25


def test_pythons_dates_are_in_utc():
    assert to_epoch(datetime.datetime(2024, 1, 1, 12)) == NOON
    assert to_epoch(datetime.date(2024, 1, 1)) == NOON - 12 * 3600


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, "", "noon", "01/02/2024", "2024-01-01 12:00:00 XYZ", float("nan"), 10**400),
        *([2024, 13, 1], [1, 2, 3], [2024, 1], [2024, 1, 1.0], {"seconds": 1, "x": 2}, {}, "²"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_no_time(value):
    assert to_epoch(value) is None


@pytest.mark.parametrize(
    ("unit", "time", "expected"),
    [
        (None, 20240101, NOON - 12 * 3600),
        (None, "2024010112", NOON),
        ("seconds", 20240101, 20240101),
        ("yyyymmdd", 20240101, NOON - 12 * 3600),
        ("yyyymmdd", "202401011200", NOON),
        ("days", 19723.5, NOON),
        ("days", "2024-01-01T12:00", NOON),
        ("seconds", 19723, 19723),
    ],
)
def test_small_numbers_are_read_by_the_unit(unit, time, expected):
    assert decoded({"features": {}, "time": time}, events={"time_unit": unit}).time == expected


def test_a_number_that_is_no_date_is_rejected_where_dates_are_expected():
    rejection = decoded({"features": {}, "time": 20241301}, events={"time_unit": "yyyymmdd"})
    assert rejection.reason == "bad_time"


@pytest.mark.parametrize("time", [None, "", "2999-01-01", NOON + 3 * 86400])
def test_the_timestamp_stands_in_for_a_missing_or_future_time(time):
    event = decoded({"features": {}, "time": time}, {"timestamp": NOON})
    assert (event.time, event.dated) == (NOON, False)
