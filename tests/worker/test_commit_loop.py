"""The commit loop on a broker in memory, struck at every point of every commit."""

import pytest

from stream_nb.events.builder import EventBuilder
from tests.support.engine import Stream, counts
from tests.support.events import as_they_arrive, is_unlabelled
from tests.support.kafka_clients import until
from tests.support.memory_broker.cluster import POINTS
from tests.support.memory_group import MemoryGroup

EVENTS = as_they_arrive(120)
SMALL = {"worker": {"batch_records": 25, "snapshot_bytes": "20KB"}}


def assert_exactly_once(group):
    replay = Stream()
    replay.send(*EVENTS)
    asked = sorted(event["id"] for event in EVENTS if is_unlabelled(event))
    assert sorted(it["id"] for it in group.predictions()) == asked
    assert counts(group.model()) == counts(replay.model)


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("nth", [1, 2, 3, 6])
def test_a_commit_that_fails_loses_and_repeats_nothing(point, nth):
    with MemoryGroup({"events": 2}, **SMALL) as group:
        group.send(*EVENTS)
        group.cluster.fail_commit(nth, at=point)
        group.start()
        assert group.cluster.commits > nth
        assert_exactly_once(group)


@pytest.mark.parametrize("routing", ["key", "id"])
@pytest.mark.parametrize("point", POINTS)
def test_a_worker_that_is_evicted_in_a_commit_is_fenced(routing, point):
    with MemoryGroup({"events": 3}, labels={"routing": routing}, **SMALL) as group:
        group.start(2)
        first, evicted = group.cluster.commits, []

        def evict(reached, commit):
            is_due = len(evicted) < 2 and commit.number >= first + 2 + 3 * len(evicted)
            if reached == point and is_due:
                evicted.append(commit.number)
                group.cluster.evict(group.settings.kafka.group, commit.assignment)

        group.cluster.on_commit(evict)
        group.send(*EVENTS)
        group.settle()
        assert len(evicted) == 2
        assert_exactly_once(group)


def test_counters_move_only_with_a_commit():
    with MemoryGroup({"events": 1}) as group:
        worker = group.start()
        group.cluster.fail_commit(1, at="ending")
        group.send(*EVENTS)
        group.settle()
        until(lambda: worker.metric("events_total") >= len(EVENTS))
        assert worker.metric("events_total") == len(EVENTS)
        assert worker.metric("commit_failures_total") == 1


def test_a_backlog_is_read_on_while_a_batch_commits_but_counted_only_after(monkeypatch):
    build, built, seen = EventBuilder.build, [], []
    monkeypatch.setattr(
        EventBuilder,
        "build",
        lambda own, records: built.append(len(records)) or build(own, records),
    )
    with MemoryGroup({"events": 1}, worker={"batch_records": 25}) as group:
        group.postpone_chores()  # they would wait for the commit that is held
        worker = group.start()

        def hold(point, commit):
            if point == "ending" and commit.offsets.get(("events", 0)) and not seen:
                until(lambda: sum(built) > 25)
                seen.append(worker.metric("events_total"))

        built.clear()
        group.cluster.on_commit(hold)
        group.send(*EVENTS)
        group.settle()
        assert seen == [0]
        assert_exactly_once(group)


def test_tombstones_are_skipped_and_counted():
    with MemoryGroup({"events": 1}) as group:
        group.send(*[b""] * 600, EVENTS[0])
        worker = group.start()
        until(lambda: worker.metric("events_total", kind="tombstone") == 600)
        assert group.dead_letters() == []
