"""A CloudEvent is its source and its id together, wherever its label comes from."""

import random

import pytest

from stream_nb import modelfile
from stream_nb.cli.admin.explaining import account_of
from stream_nb.engine.repair import Erase
from stream_nb.errors import InputError
from stream_nb.events.builder import EventBuilder
from stream_nb.review.live import LiveSource
from tests.events.envelopes import ATTRIBUTES
from tests.review.serving import Tab, log_source, served, write_log
from tests.support.cli import stream_nb
from tests.support.engine import Stream, counts, remembered_ids
from tests.support.events import labelled
from tests.support.kafka_clients import until
from tests.support.memory_group import MemoryGroup

CLOUD = {"events": {"envelope": "cloudevents"}}
PLAIN_ANSWERS = {"inputs": {"labels": {"envelope": "none"}}}
SOURCES = ("/chat", "/mail", "urn:form")


def sent(source, key, **data):
    return ATTRIBUTES | {"source": source, "id": key, "data": data}


def desk(key, label):
    return sent("/desk", "9", id=key, label=label)


# Each source counts from 0.
KNOWN = [
    (SOURCES[number % 3], str(number // 3), own["features"], own["label"])
    for number, own in enumerate(labelled(60))
]
EVENTS = [sent(source, key, **features) for source, key, features, _ in KNOWN]
NAMED = [desk(f"{key} source={source}", label) for source, key, _, label in KNOWN]
FROM_SOURCE = [sent(source, f"l{key}", id=key, label=label) for source, key, _, label in KNOWN]
INLINE = [sent(source, key, **features, label=label) for source, key, features, label in KNOWN]
TRUTH = {f"{key} source={source}": label for source, key, _, label in KNOWN}


def learned(*events):
    stream = Stream()
    stream.send(*({"features": features, "label": label} for *_, features, label in events))
    return pytest.approx(counts(stream.model))


def in_new_processes(*records, batch=1, **sections):
    stream = Stream(**CLOUD, **sections)
    for start in range(0, len(records), batch):
        stream.builder = EventBuilder(stream.model.settings)
        stream.send(*records[start : start + batch])
    return stream


@pytest.mark.parametrize("batch", [1, 7, 500])
@pytest.mark.parametrize("seed", range(3))
def test_labels_that_name_the_source_join_in_any_order_and_however_often(batch, seed):
    records = 2 * (EVENTS + NAMED)
    random.Random(seed).shuffle(records)
    stream = in_new_processes(*records, batch=batch)
    assert counts(stream.model) == learned(*KNOWN)
    assert sorted(remembered_ids(stream.store)) == sorted(TRUTH)
    assert not stream.rejections


@pytest.mark.parametrize("batch", [1, 500])
@pytest.mark.parametrize("records", [EVENTS + FROM_SOURCE, INLINE + INLINE])
def test_labels_from_the_events_own_source_need_not_name_it(records, batch):
    assert counts(in_new_processes(*records, batch=batch).model) == learned(*KNOWN)


@pytest.mark.parametrize("batch", [1, 500])
def test_an_id_alone_serves_until_another_source_has_used_it(batch):
    records = desk("0", "x"), EVENTS[0], desk("0", KNOWN[0][3]), EVENTS[1], desk("0", "y")
    stream = in_new_processes(*records, batch=batch)
    assert counts(stream.model) == learned(KNOWN[0])
    (rejection,) = stream.rejections
    assert rejection.record.offset == 5
    assert 'several sources have used its id; give it as "ID source=NAME"' in rejection.detail


@pytest.mark.parametrize("batch", [1, 2, 500])
def test_a_source_that_uses_an_id_again_retires_only_its_own_event(batch):
    again = [sent(source, "0", text=f"new {source}") for source in SOURCES[:2]]
    records = *INLINE[:2], *reversed(again), desk("0 source=/mail", "z")
    stream = in_new_processes(*records, batch=batch)
    assert counts(stream.model) == learned(*KNOWN[:2], ({"text": "new /mail"}, "z"))
    assert sorted(remembered_ids(stream.store)) == 2 * ["0 source=/chat"] + 2 * ["0 source=/mail"]


@pytest.mark.parametrize("batch", [1, 500])
def test_an_id_is_free_again_once_its_event_has_expired(batch):
    hours = [sent("/c", f"c{n}", text="a") | {"time": 1.7e9 + 300 * n} for n in range(1, 30)]
    later = {"time": hours[-1]["time"]}
    records = EVENTS[0] | {"time": 1.7e9}, *hours, EVENTS[1] | later, desk("0", "x") | later
    stream = in_new_processes(*records, batch=batch, labels={"window": "1h"})
    assert counts(stream.model) == learned((KNOWN[1][2], "x"))


def test_an_event_that_was_kept_without_a_source_is_not_relabelled_by_a_namesake():
    stream = in_new_processes(
        sent("/a", "7", id="1", frage="x y", label="p"), sent("/b", "1", ort="z", label="q")
    )
    assert stream.model.classes.labels.tolist() == [1, 1]


def test_other_streams_take_an_id_as_it_is():
    assert Stream().send({"id": "7 source=web", "text": "a"})[0]["id"] == "7 source=web"


@pytest.mark.parametrize(("key", "left"), [("0", KNOWN[3:]), ("0 source=/chat", KNOWN[1:])])
def test_erasing_an_id_reaches_every_source_unless_it_names_one(key, left):
    stream = in_new_processes(*INLINE, batch=500)
    stream.repair(Erase([key]))
    assert counts(stream.model) == learned(*left)


@pytest.mark.parametrize(
    "options", [("--label-delay", "9"), ("--label-budget", "60", "--holdout", "1"), ("--shuffle",)]
)
def test_a_backtest_keeps_them_apart(tmp_path, options):
    held_out = [sent("/x", "0", text="a", label="b")] * ("--holdout" in options)
    log = write_log(tmp_path / "log.jsonl", INLINE[:30] + EVENTS[30:] + FROM_SOURCE[30:] + held_out)
    saving = "--set", "events.envelope=cloudevents", "--save-model", tmp_path / "m.snb"
    stream_nb("replay", log, *options, *saving)
    assert counts(modelfile.load(tmp_path / "m.snb")) == learned(*KNOWN)


def test_the_review_of_a_log_asks_about_each(tmp_path):
    labels = FROM_SOURCE[1], desk("0", "x"), desk("19", KNOWN[57][3])
    told, log = [], write_log(tmp_path / "log.jsonl", [*EVENTS[:58], *labels])
    with served(log_source(log, told, **CLOUD, **PLAIN_ANSWERS)) as address:
        (tab := Tab(address)).work(56, TRUTH.get)
        assert tab.next() is None
    assert counts(modelfile.load(tmp_path / "model.snb")) == learned(*KNOWN[:58])
    assert "several sources" in str(told)


def test_the_review_of_a_group_asks_about_each_and_so_does_explain():
    sections = {"audit": {"share": 1.0}, "review": {"port": 0}, **CLOUD, **PLAIN_ANSWERS}
    with MemoryGroup({"events": 2, "labels": 1}, **sections) as group:
        group.start(2)
        group.send(*EVENTS, key=None, partition=0)
        group.settle()
        with served(LiveSource(group.settings, group.cluster.connect)) as address:
            until(lambda: Tab(address).progress()["waiting"] == len(EVENTS))
            Tab(address).work(len(EVENTS), TRUTH.get)
        group.settle()
        assert counts(group.model()) == learned(*KNOWN)
        for source, key, features, _ in KNOWN[:3]:
            account = account_of(group.broker, group.settings, f"{key} source={source}", None)
            assert account["features"] == features
        with pytest.raises(InputError, match="several sources"):
            account_of(group.broker, group.settings, "0", None)


def test_they_stay_apart_when_they_move_to_one_partition():
    with MemoryGroup({"events": 3}, **CLOUD) as group:
        group.start(labels={"routing": "key"})
        for number, event in enumerate(EVENTS):
            group.send(event, partition=number % 3)
        group.settle()
        group.stop()
        group.start(2)
        group.send(*NAMED)
        group.settle()
        assert counts(group.model()) == learned(*KNOWN)
        group.send(desk("0", "x"))
        group.settle()
        assert len(group.dead_letters()) == 1
