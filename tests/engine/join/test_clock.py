"""A clock that a few wrong times cannot wreck, and that still follows the stream."""

import json

import numpy as np
import pytest

from stream_nb.engine.join import clock
from stream_nb.records import Record
from tests.support.engine import Stream, counts
from tests.support.events import as_they_arrive, labelled

MINUTE, HOUR, DAY = 60, 3600, 86400
NOW = 1_700_000_000
KNOWN = list(labelled(900))


def deliver(stream, stamped, batch=200):
    """Each record comes with the timestamp that Kafka gave it."""
    records = [
        Record(json.dumps(value).encode(), "events", offset, 0, stamp)
        for offset, (value, stamp) in enumerate(stamped)
    ]
    for start in range(0, len(records), batch):
        events, rejections = stream.builder.build(records[start : start + batch])
        result = stream.engine.process(events)
        assert not rejections + result.plan.rejections
        stream.tally.add(result.outcomes)
    return stream


def timeline(dated, step=MINUTE, delay=100):
    """An event a step, and its label so many events later."""
    for number in range(len(KNOWN) + delay):
        now = NOW + number * step
        date = {"time": now} if dated else {}
        if number < len(KNOWN):
            yield {"id": KNOWN[number]["id"], "features": KNOWN[number]["features"]} | date, now
        if number >= delay:
            known = KNOWN[number - delay]
            yield {"id": known["id"], "label": known["label"]} | date, now


def misdated(stamped, places, by):
    stamped = list(stamped)
    for place in places:
        value, stamp = stamped[place]
        wrong = {"time": value["time"] + by} if "time" in value else {}
        stamped[place] = value | wrong, stamp + by * (not wrong)
    return stamped


@pytest.mark.parametrize("dated", [True, False], ids=["own time", "Kafka's stamp"])
@pytest.mark.parametrize(
    ("places", "by"),
    [
        ([700], 20 * HOUR),
        ([701], 20 * HOUR),
        ([700], 30 * DAY),
        ([700, 701, 702, 703, 704], 30 * DAY),
        ([700], -3650 * DAY),
        ([0], 3650 * DAY),
        ([1], 3650 * DAY),
    ],
    ids=str,
)
def test_a_few_wrong_times_harm_neither_the_counts_nor_the_waiting_events(dated, places, by):
    sections = {"model": {"half_life": "1h"}, "labels": {"window": "1d"}}
    clean = deliver(Stream(**sections), timeline(dated))
    struck = deliver(Stream(**sections), misdated(timeline(dated), places, by))
    assert struck.model.learned == len(KNOWN)
    assert struck.tally.accuracy == pytest.approx(clean.tally.accuracy, abs=0.01)
    for event in KNOWN[:5]:
        query = {"features": event["features"], "time": NOW + 1000 * MINUTE}
        found, wanted = (it.send(query)[0]["probabilities"] for it in (struck, clean))
        assert found == pytest.approx(wanted, abs=0.02)


def test_a_backfill_joins_with_labels_that_have_no_time():
    events = [
        ({"id": it["id"], "features": it["features"], "time": NOW - 30 * DAY + number}, NOW)
        for number, it in enumerate(KNOWN[:100])
    ]
    labels = [({"id": it["id"], "label": it["label"]}, NOW + 1) for it in KNOWN[:100]]
    assert deliver(Stream(), events + labels).model.learned == 100


def test_a_backfill_joins_beside_live_events():
    live = [(it, NOW + number) for number, it in enumerate(KNOWN[100:300])]
    events = [
        ({"id": it["id"], "features": it["features"], "time": NOW - 30 * DAY}, NOW + 200)
        for it in KNOWN[:100]
    ]
    labels = [({"id": it["id"], "label": it["label"]}, NOW + 300) for it in KNOWN[:100]]
    assert deliver(Stream(), live[:150] + events + live[150:] + labels).model.learned == 300


def test_a_stream_that_resumes_after_a_pause_is_followed():
    before = [({"text": "blue pills", "label": "spam"}, NOW + n) for n in range(300)]
    later = NOW + 30 * DAY
    resumed = [
        ({"id": f"e{n}", "text": text, "label": name}, later + n)
        for n, (text, name) in enumerate([("blue pills", "ham"), ("cheap loans", "spam")] * 450)
    ]
    stream = deliver(Stream(model={"half_life": "1d"}), before + resumed)
    fresh = deliver(Stream(model={"half_life": "1d", "calibrate": False}), resumed)
    query = {"text": "blue pills", "time": later + 900}
    assert stream.send(query)[0]["label"] == fresh.send(query)[0]["label"] == "ham"
    assert stream.engine.partition(0).time == later + 900


def read(*runs, tolerance=4 * HOUR):
    times = NOW + np.concatenate(runs, dtype=float)
    limits = clock.Limits(tolerance, 366 * DAY, 7 * DAY)
    return clock.read(clock.new_clock(), times, np.full(len(times), np.nan), limits)


def jumps(*runs):
    return np.flatnonzero(read(*runs)["jump"]).tolist()


@pytest.mark.parametrize(("before", "quorum"), [(5, 20), (100, 300), (5000, 2000)])
@pytest.mark.parametrize("ahead", [9 * HOUR, 300 * DAY])
def test_a_jump_needs_three_times_the_events_that_the_clock_rests_on(before, quorum, ahead):
    assert jumps(range(before), ahead + np.arange(3000)) == [before + quorum - 1]


def test_a_pause_is_soon_believed_only_while_pauses_are_a_habit():
    day, night = np.arange(3000), DAY
    assert jumps(day, night + day, 2 * night + day) == [4999, 6019]
    week = night + np.arange(0, 7 * DAY, 200)
    assert len(jumps(day, week, week[-1] + 9 * HOUR + np.arange(1000))) == 1


@pytest.mark.parametrize("span", [30 * DAY, 365 * DAY])
def test_disorder_ages_no_event_by_a_window_once_the_stream_has_begun(span):
    ages = [
        read(np.random.default_rng(seed).uniform(0, span, 3000), tolerance=0.7 * DAY)["elapsed"]
        for seed in range(100)
    ]
    assert max((age[550:] - age[50:-500]).max() for age in ages) < 7 * DAY


@pytest.mark.parametrize(
    "labels", [{}, {"given": "mistakes", "confirm_after": "30s"}], ids=["any", "confirming"]
)
@pytest.mark.parametrize("ahead", [9 * HOUR, 300 * DAY])
def test_batching_changes_no_answer_across_jumps_forward_and_back(ahead, labels):
    records, events = [], 0
    for record in as_they_arrive(400):
        events += "features" in record
        wrong = 10 <= events < 50 or 250 <= events < 255
        records.append(record | {"time": NOW + events + ahead * wrong})

    def run(batch):
        stream = Stream(model={"half_life": "1h"}, labels=labels)
        served = stream.send(*records, batch=batch)
        moves = [jump > 0 for result in stream.results for jump, _ in result.plan.jumps]
        return moves, served, counts(stream.model), stream.tally.confusion

    whole = run(5000)
    assert whole[0] == [True, False]
    assert whole == run(3) == run(41)


@pytest.mark.parametrize("batch", [17, 5000])
def test_labels_from_either_side_of_a_jump_back_are_unlearned_exactly(batch):
    stream = Stream(model={"half_life": "1h"})
    times = [NOW + n + 9 * HOUR * (10 <= n < 50) for n in range(300)]
    stream.send(*(e | {"time": t} for e, t in zip(KNOWN, times, strict=False)), batch=batch)
    stream.send(*({"id": event["id"], "retract": True} for event in KNOWN[:299]), batch=batch)
    weights = {key: n for key, n in counts(stream.model).items() if key[0] == "weight"}
    assert weights == pytest.approx({("weight", KNOWN[299]["label"]): 1})
