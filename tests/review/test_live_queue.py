"""The review server on a live group, with a broker in memory."""

import json
from contextlib import contextmanager

import pytest

from stream_nb.changelog.repairs import carry_out
from stream_nb.engine.repair import Erase
from stream_nb.errors import InputError
from stream_nb.review import live
from stream_nb.review.live import LiveSource
from stream_nb.settings.loading import validate_settings
from tests.review.serving import EVENTS, KNOWN, TRUTH, Tab, served
from tests.support.kafka_clients import until
from tests.support.memory_group import MemoryGroup

QUEUEING = {
    "decision": {"rule": "threshold", "thresholds": {"*": 0.9}, "otherwise": "review"},
    "audit": {"share": 0.1},
    "review": {"port": 0},
}


@contextmanager
def reviewing(group):
    with served(LiveSource(group.settings, group.cluster.connect)) as address:
        yield Tab(address)


@contextmanager
def started(partitions=3, **sections):
    with MemoryGroup({"events": partitions}, **QUEUEING | sections) as group:
        group.start()
        group.send(*KNOWN[:100], *EVENTS[100:200])
        group.settle()
        asked = (
            own for own in group.predictions() if own["decision"] == "review" or "audit" in own
        )
        group.asked = {own["id"]: "audit" in own for own in asked}
        assert 20 < len(group.asked) < 90
        yield group


@pytest.fixture
def group():
    with started() as group:
        yield group


def test_the_queue_is_what_was_audited_or_declined_and_answers_are_learned(group):
    with reviewing(group) as tab:
        cards = []
        while card := tab.state()["card"]:
            cards.append(card)
            tab.post("/labels", id=card["id"], label=TRUTH[card["id"]])
        assert len(cards) == len(group.asked)
        assert {card["id"]: card["is_audited"] for card in cards} == group.asked
        until(lambda: tab.progress()["learned"] == 100 + len(cards))
        until(lambda: tab.progress()["yours"] == len(cards))
        group.send(*EVENTS[200:])
        until(tab.next)
    assert group.metric("source_labels_total", source="first") == len(cards)


def test_an_event_leaves_when_it_is_labelled_elsewhere_and_returns_when_that_is_withdrawn(group):
    with reviewing(group) as tab:
        key = tab.next()
        group.send({"id": key, "label": "bug"}, key=None)
        until(lambda: tab.next(holding=key) != key)
        assert tab.progress()["waiting"] == len(group.asked) - 1
        group.send({"id": key, "retract": True})
        until(lambda: tab.next(holding=key) == key)


def test_an_erased_event_leaves_the_page_and_the_lists(group):
    with reviewing(group) as tab:
        (answered,), shown = tab.work(1), tab.next()
        group.settle()
        carry_out(group.broker, group.settings, Erase([answered, shown]))
        until(
            lambda: tab.progress()["waiting"] == len(group.asked) - 2 and not tab.state()["recent"]
        )
        for key in (answered, shown):
            assert tab.next(holding=key, revisits=True) != key


def test_an_expired_event_leaves_the_queue():
    with MemoryGroup({"events": 1}, **QUEUEING, labels={"window": "1h"}) as group:
        group.start()
        group.send(*(own | {"time": 1.7e9} for own in EVENTS[:10]))
        with reviewing(group) as tab:
            until(lambda: tab.progress()["waiting"] == 10)
            group.send(*(own | {"time": 1.7e9 + 60 * n} for n, own in enumerate(KNOWN[10:200])))
            until(lambda: tab.progress()["waiting"] == 0)


def test_answers_that_no_worker_has_read_survive_a_restart_of_the_server(group, monkeypatch):
    group.stop()
    with reviewing(group) as tab:
        undone, *done = tab.work(6)
        tab.post("/take-back", id=undone)
    with reviewing(group) as tab:
        assert tab.progress()["waiting"] == len(group.asked) - 5
        assert {own["id"] for own in tab.state()["recent"]} == set(done)
        monkeypatch.setattr(live, "_CHECK_SECONDS", 0)
        assert "nothing was changed" in tab.post("/undo", 503, of="first")["error"]
        monkeypatch.undo()
        group.start()
        until(lambda: tab.progress()["learned"] == 105)
        group.send({"id": done[0], "retract": True})
        until(lambda: tab.progress()["waiting"] == len(group.asked) - 4)


def test_one_reviewers_work_is_undone_and_what_it_replaced_stands_again(group):
    with reviewing(group) as tab:
        tab.work(5, lambda _: "nonsense")
        for key in ("t0", "t1"):
            tab.post("/labels", id=key, label="nonsense")
        tab.post("/take-back", id="t1")
        assert tab.post("/undo", of="first")["undone"] >= 6
        until(lambda: tab.progress()["waiting"] == len(group.asked))
        until(lambda: [own["name"] for own in tab.post("/overview")["reviewers"]] == ["events"])
    classes = group.model().classes
    assert (classes.labels.sum(), "nonsense" in classes.names and classes.labels[-1]) == (100, 0)


def test_under_routing_by_key_an_answer_goes_to_its_events_partition():
    with MemoryGroup({"events": 4}, **QUEUEING, labels={"routing": "key"}) as group:
        group.start()
        group.send(*EVENTS[:8], partition=2)
        group.settle()
        with reviewing(group) as tab:
            tab.work(8)
            until(lambda: tab.progress()["learned"] == 8)


def test_answers_take_the_shape_of_the_input_for_labels():
    keys = {"role": "labels", "id": "case.ref", "label": "verdict", "label_source": "by"}
    with MemoryGroup({"events": 1, "reviews": 2}, **QUEUEING, inputs={"reviews": keys}) as group:
        group.start()
        group.send(EVENTS[0])
        group.settle()
        with reviewing(group) as tab:
            tab.work(1)
            until(lambda: tab.progress()["learned"] == 1)
        (record,) = group.cluster.records("reviews")
    assert json.loads(record.value) == {"case.ref": "t0", "verdict": TRUTH["t0"], "by": "first"}


@pytest.mark.parametrize(
    "sections",
    [
        {"events": {"envelope": "debezium"}},
        {"registry": {"url": "http://127.0.0.1:1"}},
        {"review": {"topic": "elsewhere"}},
    ],
    ids=str,
)
def test_answers_go_to_no_topic_that_does_not_expect_them(sections):
    with pytest.raises(InputError, match=r"kafka\.input"):
        LiveSource(validate_settings(sections))
