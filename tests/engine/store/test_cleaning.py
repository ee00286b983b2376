"""What goes at `labels.max_disk_bytes`, and in which order."""

import pytest

from stream_nb.engine import room
from stream_nb.engine.store.cleaning import LIVE_SHARE
from tests.support.engine import Stream, counts, remembered_ids
from tests.support.events import as_they_arrive, labelled

EVENTS = list(labelled(4000))
UNLABELLED = [{"id": event["id"], "features": event["features"]} for event in EVENTS]
LABELS = [{"id": event["id"], "label": event["label"]} for event in EVENTS]
HISTORY = list(labelled(50, seed=1))


@pytest.fixture(autouse=True)
def fewer_cuts(monkeypatch):
    """Under so small a cap, nearly every record would be a batch of its own."""
    monkeypatch.setattr(room, "_POINTS_IN_CAP", 32)


def capped(cap, **sections):
    stream = Stream(labels={"max_disk_bytes": int(cap)}, **sections)
    stream.send(*HISTORY, cut=True)
    return stream


def send(stream, records):
    """The logs hold replaced records too, and must stay under the cap with them."""
    served = []
    for start in range(0, len(records), 200):
        served += stream.send(*records[start : start + 200], cut=True)
        size = sum(log.extent.size for log in stream.store.logs)
        assert size <= stream.engine.settings.labels.max_disk_bytes
    return served


def room_for(events):
    stream = capped(10**9)
    before = stream.store.size
    stream.send(*UNLABELLED[:events])
    return (stream.store.size - before) / LIVE_SHARE


def test_the_oldest_labelled_events_go_first_and_stay_in_the_counts():
    stream, free = capped(room_for(1000)), capped(10**9)
    for each in (stream, free):
        send(each, UNLABELLED[:300] + EVENTS[300:2000])
    ids, held = [event["id"] for event in EVENTS[:2000]], remembered_ids(stream.store)
    assert 700 < len(held) < 1000
    assert held == ids[:300] + ids[300 - len(held) :]
    assert stream.lost("kept_pushed_out") == len(HISTORY) + 2000 - len(held)
    assert counts(stream.model) == counts(free.model)


def test_with_room_for_half_of_the_events_half_of_the_labels_join():
    stream = capped(room_for(1000))
    send(stream, UNLABELLED[:2000] + LABELS[:2000])
    assert stream.total("joined") == pytest.approx(1000, rel=0.15)


def test_with_room_for_half_of_a_steady_stream_half_of_the_labels_join():
    stream, delay = capped(room_for(500)), 1000
    pairs = zip(UNLABELLED[delay:], LABELS, strict=False)
    send(stream, UNLABELLED[:delay] + [record for pair in pairs for record in pair])
    assert stream.total("joined") == pytest.approx((len(EVENTS) - delay) / 2, rel=0.2)


@pytest.mark.parametrize(
    "sections",
    [
        {"audit": {"share": 0.2}},
        {"decision": {"rule": "threshold", "otherwise": "review", "thresholds": {"*": 0.6}}},
    ],
    ids=["audit", "review"],
)
def test_events_that_a_person_was_asked_about_go_last(sections):
    stream = capped(room_for(600), **sections)
    served = send(stream, UNLABELLED[:1200])
    asked = {each["id"] for each in served if each.get("audit") or each["decision"] == "review"}
    assert len(asked) > 50
    assert stream.lost("events_pushed_out") > 500
    assert asked <= set(remembered_ids(stream.store))


def test_early_labels_push_no_event_out():
    stream = capped(room_for(1000))
    send(stream, UNLABELLED[:850] + LABELS[1000:] + LABELS[:850])
    assert stream.lost("labels_pushed_out") > 2000
    assert stream.total("joined") == 850


def test_corrections_do_not_fill_the_logs_or_cost_a_waiting_event():
    stream = capped(room_for(400))
    flips = [label | {"label": name} for name in ("ham", "spam") * 15 for label in LABELS[:50]]
    send(stream, UNLABELLED[:300] + flips + LABELS[50:300])
    assert stream.total("joined") == 300


def test_batching_changes_nothing_at_the_cap():
    records, found = as_they_arrive(700, delay=300), []
    for batch in (7, 5000):
        stream = capped(60_000)
        served = stream.send(*records, batch=batch, cut=True)
        found.append((served, counts(stream.model), {*remembered_ids(stream.store)}))
        assert stream.lost("events_pushed_out")
    assert found[0] == found[1]


def test_expired_events_do_not_linger_in_a_log_that_is_being_cleared():
    """Most labels come soon, so the waiting log is mostly replaced records."""
    stream = Stream(labels={"max_disk_bytes": int(room_for(350)), "window": "1000s"})
    records = []
    for number, (event, label) in enumerate(zip(UNLABELLED, LABELS, strict=True)):
        records += [event | {"time": 1_700_000_000 + number}, *[label] * (number % 4 > 0)]
    send(stream, records)
    assert not stream.lost("events_pushed_out")
    assert stream.lost("events") > 650
