"""A label finds its event whatever its key, on a broker in memory."""

import json

import pytest

from stream_nb.cli.admin.explaining import account_of
from stream_nb.engine.routing import owners_of
from stream_nb.engine.store.records import encoded_ids
from stream_nb.errors import InputError
from stream_nb.kafka.interface import Outgoing
from stream_nb.worker import dead_letters
from tests.support.engine import Stream, counts
from tests.support.events import labelled
from tests.support.kafka_clients import until
from tests.support.memory_group import MemoryGroup

KNOWN = list(labelled(60))
EVENTS = [{"id": it["id"], "features": it["features"]} for it in KNOWN]
REVIEWS = [{"id": it["id"], "label": it["label"], "reviewer": "r1"} for it in KNOWN]
LABELS = [{"id": it["id"], "label": it["label"]} for it in KNOWN]
ROLE = {"inputs": {"reviews": {"role": "labels"}}}
BY_ID, BY_KEY = ({"labels": {"routing": it}} for it in ("id", "key"))


def assert_all_joined(group):
    group.settle()
    replay = Stream()
    replay.send(*KNOWN)
    assert counts(group.model()) == counts(replay.model)
    assert sorted(it["id"] for it in group.predictions()) == sorted(it["id"] for it in KNOWN)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("partitions", [1, 2, 5])
@pytest.mark.parametrize("labels_first", [False, True])
def test_keyless_labels_on_a_topic_of_any_size(workers, partitions, labels_first):
    with MemoryGroup({"tickets": 3, "reviews": partitions}, **ROLE) as group:
        group.start(workers)
        sends = [(EVENTS, "tickets"), (REVIEWS, "reviews")]
        for records, topic in reversed(sends) if labels_first else sends:
            for number, record in enumerate(records):
                size = 3 if topic == "tickets" else partitions
                group.send(record, topic=topic, key=None, partition=number % size)
            group.settle()
        assert_all_joined(group)
        until(lambda: group.metric("scored_labels_total") == len(KNOWN))
        assert group.metric("source_labels_total", source="reviews", result="joined") == len(KNOWN)


def test_a_prediction_is_in_the_transaction_that_reads_its_record():
    with MemoryGroup({"events": 2}, **BY_ID) as group:
        group.start(2)
        commits = []
        group.cluster.on_commit(lambda point, commit: point == "ready" and commits.append(commit))
        group.send(*EVENTS, partition=0)
        group.settle()
        assert set(owners_of(encoded_ids([event["id"] for event in EVENTS]), 2)) == {0, 1}
        read = 0
        for commit in (it for it in commits if ("events", 0) in it.offsets):
            answered = sum(it.topic == "predictions" for it in commit.records)
            assert answered == commit.offsets["events", 0] - read
            read += answered
        assert read == len(EVENTS)


@pytest.mark.parametrize("routing", [BY_KEY, BY_ID])
@pytest.mark.parametrize("seconds", [1.7e12, 1.7e15], ids=["microseconds", "nanoseconds"])
def test_timestamps_in_a_wrong_unit_leave_the_state_readable(routing, seconds, caplog):
    with MemoryGroup({"events": 2}, **routing) as group:
        group.start(2)
        sent = EVENTS + LABELS
        records = [Outgoing("events", json.dumps(it).encode(), it["id"].encode()) for it in sent]
        group.broker.sender().send(records, timestamp=seconds)
        assert_all_joined(group)
        assert account_of(group.broker, group.settings, KNOWN[0]["id"], None)["time"] is None
        assert "events has records with timestamps after the year 2200" in caplog.text


def test_labels_join_after_partitions_are_added():
    with MemoryGroup({"events": 2}, **BY_ID) as group:
        group.start(2)
        group.send(*EVENTS)
        group.settle()
        group.broker.grow_topic("events", 5)
        until(lambda: group.metric("assigned_partitions") == 5)
        group.send(*LABELS)
        assert_all_joined(group)


@pytest.mark.parametrize(("before", "after"), [(BY_KEY, BY_ID), (BY_ID, BY_KEY)])
@pytest.mark.parametrize("rolling", [False, True])
def test_changing_the_routing_keeps_waiting_events_joinable(before, after, rolling):
    with MemoryGroup({"events": 4}) as group:
        group.start(2, **before)
        group.send(*EVENTS, key=lambda event: event["id"][::-1])
        # Under routing by key these miss, and wait on another partition.
        group.send(*LABELS[:20], partition=0)
        group.settle()
        group.stop(*group.workers[: 1 if rolling else 2])
        group.start(1 if rolling else 2, **after)
        group.send(*LABELS[20:], partition=3)
        assert_all_joined(group)


def test_a_larger_input_of_labels_can_be_added_to_a_group():
    with MemoryGroup({"tickets": 2}) as group:
        group.start(2)
        group.send(*EVENTS)
        group.settle()
        group.broker.create_topic("reviews", 6, {})
        group.send(*REVIEWS, topic="reviews")
        group.stop(group.workers[0])
        group.start(kafka={"input": ["tickets", "reviews"]}, **ROLE)
        assert_all_joined(group)


def test_forwards_outlive_snapshots_until_their_owner_has_taken_them():
    with MemoryGroup({"events": 2}, worker={"snapshot_bytes": 1}, **BY_ID) as group:
        group.start(2)
        for event, label in zip(EVENTS, LABELS, strict=True):
            group.send(event, partition=0)
            group.send(label, partition=1)
        group.cluster.fail_commit(3)
        assert_all_joined(group)
        until(lambda: all(group.broker.first_offsets([("stream-nb-state", 0)]).values()))
        group.stop()
        group.start()
        assert_all_joined(group)


def test_routing_forwards_no_ignored_value():
    features = {"features": {"secret": {"type": "ignore"}}}
    with MemoryGroup({"events": 2}, **BY_ID, **features) as group:
        group.start(2)
        group.send(
            *({"id": f"e{n}", "text": "a b", "secret": "hush"} for n in range(20)), partition=0
        )
        group.settle()
        assert all(group.remembered().values())
        assert b"a b" in group.stored()
        assert b"hush" not in group.stored()


def test_a_record_that_only_its_owner_can_refuse_is_a_dead_letter_there():
    features = {"text": {"type": "text"}, "*": {"type": "ignore"}}
    with MemoryGroup({"events": 2}, features=features, **BY_ID) as group:
        group.start(2)
        ids = [f"e{n}" for n in range(10)]
        group.send(*({"id": it, "text": "win cash"} for it in ids), partition=0)
        group.send(*({"id": it, "verdict": "spam"} for it in ids), partition=0)
        group.send(*({"id": it, "label": "spam"} for it in ids), partition=0)
        group.settle()
        assert (len(group.predictions()), group.model().learned) == (10, 10)
        offsets = [dict(it.headers)[dead_letters.OFFSET] for it in group.dead_letters()]
        assert sorted(map(int, offsets)) == list(range(10, 20))


def test_uneven_inputs_are_refused_under_routing_by_key_with_the_cure():
    with MemoryGroup({"tickets": 3, "reviews": 2}, **BY_KEY) as group:
        error = group.launch().error()
        assert isinstance(error, InputError)
        assert 'remove labels.routing = "key"' in str(error)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_hot_partition_uses_the_room_that_the_others_leave(workers):
    known = list(labelled(3000))
    with MemoryGroup({"events": 12}, labels={"max_disk_bytes": "4MB", "routing": "key"}) as group:
        group.start(workers)
        group.send(*({"id": it["id"], "features": it["features"]} for it in known), partition=5)
        group.send(*({"id": it["id"], "label": it["label"]} for it in known), partition=5)
        group.settle()
        assert group.model().learned == 3000


def test_a_hot_partition_gives_the_room_back():
    with MemoryGroup({"events": 2}, labels={"max_disk_bytes": "100KB", "routing": "key"}) as group:
        group.start(2)
        for partition in (0, 1):
            events = labelled(500, partition)
            group.send(*({"id": it["id"], "text": "x"} for it in events), partition=partition)
            group.settle()
        until(lambda: group.metric("state_size", part="disk_bytes") <= 75_000)
        assert all(it.metric("state_size", part="disk_bytes") > 25_000 for it in group.workers)


@pytest.mark.parametrize("routing", [BY_KEY, BY_ID])
def test_a_move_to_an_input_with_fewer_partitions_is_refused(routing):
    with MemoryGroup({"events": 4}, **routing) as group:
        group.start()
        group.send(*EVENTS)
        group.settle()
        group.stop()
        group.broker.create_topic("smaller", 2, {})
        error = group.launch(kafka={"input": ["smaller"]}).error()
        assert "events on 4 partitions, but smaller has only 2; add partitions" in str(error)
