"""One broken producer cannot move the clock, and a stream that really moves on is followed."""

import random
from functools import cache

import pytest

from tests.support.engine import public_stream

START, MINUTE, HOUR, DAY = 1_700_000_000, 60, 3600, 86400
YEAR = 365 * DAY
WEEKLY, HOURLY = "--set=model.half_life=7d", "--set=model.half_life=1h"
# How far ahead the wrong times lie, the half-life, and the seconds between events.
FAULTS = pytest.mark.parametrize(
    ("ahead", "half_life", "step"),
    [(YEAR, WEEKLY, MINUTE), (9 * HOUR, HOURLY, 1)],
    ids=["a year", "nine hours"],
)


@cache
def topics(count, classes=20):
    """Synthetic, and slow to learn, so that a model that has lost its counts shows it."""
    rng, events = random.Random(0), []
    for number in range(count):
        label = rng.randrange(classes)
        text = " ".join(f"w{label}x{rng.randrange(150)}" for _ in range(2))
        events.append({"id": f"e{number}", "features": {"text": text}, "label": f"c{label}"})
    return events


def dated(events, step, wrong=(), ahead=0):
    return [
        event | {"time": START + step * number + ahead * (number in wrong)}
        for number, event in enumerate(events)
    ]


def at(events, times):
    return [event | {"time": START + time} for event, time in zip(events, times, strict=True)]


def apart(events, delay):
    """Each label is a record of its own, so many events after its event."""
    records = []
    for number in range(len(events) + delay):
        if number < len(events):
            records.append(events[number] | {"label": None})
        if number >= delay:
            records.append({key: events[number - delay][key] for key in ("id", "label")})
    return records


def accuracy(events, predictions, last):
    pairs = zip(events[-last:], predictions[-last:], strict=True)
    return sum(event["label"] == served["label"] for event, served in pairs) / last


def names_the_clock(summary):
    return "check the clock of their producer" in "".join(summary["warnings"])


def in_ten(count, start=0):
    return {number for number in range(start, 20_000) if number % 10 >= 10 - count}


@FAULTS
@pytest.mark.parametrize(
    "wrong",
    [
        *(range(start, start + size) for start in (0, 1, 100, 2000) for size in (20, 1000)),
        in_ten(1),
        in_ten(1, 2000),
        in_ten(6),
        in_ten(6, 2000),
        {0} | in_ten(1),
    ],
    ids=lambda wrong: f"{len(wrong)} from {min(wrong)}",
)
def test_wrong_times_cost_less_than_a_point(backtest, wrong, ahead, half_life, step):
    events = topics(5000)
    _, clean = backtest(dated(events, step), half_life)
    summary, struck = backtest(dated(events, step, wrong, ahead), half_life)
    assert accuracy(events, struck, 1000) == pytest.approx(accuracy(events, clean, 1000), abs=0.01)
    assert names_the_clock(summary)


@pytest.mark.parametrize("wrong", [range(6000, 6020), range(6000, 7000), in_ten(1)], ids=len)
def test_banking77_with_times_a_year_ahead(backtest, wrong):
    events, flags = public_stream("banking77"), (WEEKLY, "--set=predictions.top=1")
    clean, _ = backtest(dated(events, MINUTE), *flags)
    summary, _ = backtest(dated(events, MINUTE, wrong, YEAR), *flags)
    print("BANK", clean["accuracy"], summary["accuracy"])
    assert summary["accuracy"] == pytest.approx(clean["accuracy"], abs=0.01)
    assert names_the_clock(summary)


@FAULTS
@pytest.mark.parametrize(
    ("start", "size"), [(0, 20), (0, 1000), (1, 1000), (7, 20), (400, 1000), (2000, 20)]
)
def test_wrong_times_lose_no_waiting_event(backtest, start, size, ahead, half_life, step):
    events = dated(topics(3200), step, range(start, start + size), ahead)
    summary, _ = backtest(apart(events, len(events)), half_life)
    assert summary["scored"] == len(events)


@FAULTS
def test_a_burst_that_was_followed_is_recovered_from(backtest, ahead, half_life, step):
    events = topics(12_000)
    _, clean = backtest(dated(events, step), half_life)
    summary, struck = backtest(dated(events, step, range(1000, 3500), ahead), half_life)
    assert accuracy(events, struck, 1000) == pytest.approx(accuracy(events, clean, 1000), abs=0.01)
    assert "has gone" in "".join(summary["warnings"])


@pytest.mark.parametrize("wrong", [(), range(500, 520), range(500, 3000), range(20)], ids=len)
@pytest.mark.parametrize("pause", [0, YEAR])
def test_expiry_and_forgetting_go_on(backtest, wrong, pause):
    events = dated(topics(11_000), MINUTE, wrong, 2 * YEAR)
    for event in events[8000:]:
        event["time"] += pause
    events[7000] = events[7000] | {"label": None}
    old, new = ({"features": {"text": "zebra"}, "label": name} for name in ("c0", "c1"))
    records = [*events[:7000], *[old] * 50, *events[7000:], *[new] * 10]
    records += {"id": "e7000", "label": "c0"}, {"features": old["features"]}
    summary, served = backtest(records, "--set=model.half_life=6h", "--set=labels.window=1d")
    assert "1 label met no event" in "".join(summary["warnings"])
    assert served[-1]["label"] == "c1"


@pytest.mark.parametrize("wrong", [(), range(500, 520)], ids=len)
@pytest.mark.parametrize("pause", [0, YEAR])
def test_confirmations_go_on(backtest, wrong, pause):
    events = dated(topics(4000), MINUTE, wrong, 2 * YEAR)
    for event in events[1000:]:
        event["time"] += pause
    records = events[:100] + [event | {"label": None} for event in events[100:]]
    flags = "--set=labels.given=mistakes", "--set=labels.confirm_after=1h"
    assert backtest(records, *flags)[0]["scored"] == len(events) - 60


def test_events_from_after_a_real_pause_wait_for_their_labels(backtest):
    events = dated(topics(4000), MINUTE, range(1000, 4000), YEAR)
    summary, _ = backtest(events[:1000] + apart(events[1000:], 2500), WEEKLY)
    assert (summary["scored"], summary["warnings"]) == (4000, [])


def test_labels_that_come_early_after_a_real_pause_wait_for_their_events(backtest):
    events = dated(topics(4000), MINUTE, range(1000, 4000), YEAR)
    labels = [{"id": event["id"], "label": event["label"]} for event in events[3500:]]
    unlabelled = [event | {"label": None} for event in events[3500:]]
    assert backtest(events[:2000] + labels + events[2000:3500] + unlabelled)[0]["scored"] == 4000


@pytest.mark.parametrize(("a_day", "least"), [(30, 0.75), (480, 0.93), (3000, 0.93)])
def test_business_hours_under_a_short_half_life(backtest, a_day, least):
    """The classes swap every night, so yesterday must be forgotten."""
    days = [day for day in range(12) if day % 7 < 5][: 3 if a_day > 1000 else None]
    events = [
        {
            "features": {"text": f"w{number % 2}"},
            "label": f"c{(number + turn) % 2}",
            "time": START + day * DAY + number * 8 * HOUR // a_day,
        }
        for turn, day in enumerate(days)
        for number in range(a_day)
    ]
    summary, _ = backtest(events, HOURLY, "--set=model.calibrate=false")
    print("HOURS", a_day, summary["accuracy"], summary["warnings"])
    assert summary["accuracy"] > least
    assert not summary["warnings"]


@pytest.mark.parametrize("gap", [DAY, 30 * DAY])
def test_a_sparse_stream_is_followed(backtest, gap):
    rng, times = random.Random(0), [0]
    for _ in range(299):
        times.append(times[-1] + rng.expovariate(1 / gap))
    events = [
        {"features": {"text": f"w{n % 2}"}, "label": f"c{(n + n // 100) % 2}"} for n in range(300)
    ]
    flags = f"--set=model.half_life={5 * gap}s", "--set=model.calibrate=false"
    summary, _ = backtest(at(events, times), *flags)
    print("SPARSE", gap, summary["accuracy"], summary["warnings"])
    assert summary["accuracy"] > 0.9
    assert not names_the_clock(summary)


@pytest.mark.parametrize(
    "times",
    [
        [-HOUR * number for number in range(4000)],
        [-MINUTE * number for number in range(4000)],
        random.Random(0).sample(range(YEAR), 4000),
        random.Random(1).sample(range(30 * DAY), 4000),
        [number - YEAR * (1000 <= number < 3500) for number in range(4000)],
        [number - YEAR * (10 <= number < 3500) for number in range(4000)],
    ],
    ids=["backwards", "slowly backwards", "unordered", "unordered month", "backfill", "soon"],
)
def test_times_out_of_order_lose_no_waiting_event(backtest, times):
    records = apart(at(topics(4000), times), 500)
    assert backtest(records, "--set=source.order=stored")[0]["scored"] == 4000
