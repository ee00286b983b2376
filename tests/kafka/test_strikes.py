"""The means by which other tests strike at a commit. If they missed, those would prove nothing."""

import threading
import time

import pytest

from stream_nb.errors import Unavailable
from stream_nb.kafka.interface import Outgoing
from tests.support import commit_points
from tests.support.kafka_clients import Clients, fresh_settings, join, values
from tests.support.memory_broker import MemoryCluster


class Working(Clients):
    def __init__(self):
        self.cluster = MemoryCluster()
        super().__init__(fresh_settings(), self.cluster.connect)
        self.create()
        self.group, self.place = self.settings.group, (self.events, 0)
        self.consumer = self.member()
        self.assignment = join(self.consumer)

    def commit(self, offset):
        record = Outgoing(self.output, b"%d" % offset)
        self.transactor().commit([record], {self.place: offset}, self.assignment)


@pytest.fixture
def work():
    with Working() as work:
        yield work


@pytest.mark.parametrize("point", ["ready", "written", "ending", "committed"])
def test_the_nth_commit_fails_and_counts_only_if_it_had_ended(work, point):
    work.cluster.fail_commit(2, at=point)
    work.commit(1)
    with pytest.raises(Unavailable):
        work.commit(2)
    assert work.cluster.offsets(work.group) == {work.place: 2 if point == "committed" else 1}
    work.commit(3)
    expected = [b"1", b"2", b"3"] if point == "committed" else [b"1", b"3"]
    assert values(work.cluster.records(work.output)) == expected


def test_a_member_evicted_in_a_commit_is_fenced_and_joins_again(work):
    def evict(point, commit):
        if point == "ready":
            work.cluster.evict(work.group, commit.assignment)

    remove = work.cluster.on_commit(evict)
    with pytest.raises(Unavailable, match="rebalanced"):
        work.commit(1)
    remove()
    work.assignment = join(work.consumer, after=work.assignment)
    work.commit(2)
    assert values(work.cluster.records(work.output)) == [b"2"]


def test_an_expired_transaction_cannot_end(work):
    work.cluster.on_commit(
        lambda point, _: point == "ending" and work.cluster.expire_transactions()
    )
    with pytest.raises(Unavailable, match="fenced"):
        work.commit(1)
    assert (work.consumer.committed([work.place]), work.read(work.output)) == ({}, [])


def test_a_blocked_poll_wakes_at_once(work):
    reader = work.reader({(work.output, 0): 0})
    threading.Timer(0.05, work.commit, [1]).start()
    started = time.monotonic()
    assert values(reader.poll(60, 10)) == [b"1"]
    assert time.monotonic() - started < 3


@pytest.mark.usefixtures("client")
def test_on_kafka_both_points_lie_after_the_records_and_before_the_end(clients, monkeypatch):
    clients.create()
    assignment, out = join(clients.member()), (clients.output, 0)
    seen = []
    commit_points.install(
        lambda point: seen.append((point, clients.broker.end_offsets([out])[out])),
        monkeypatch.setattr,
    )
    clients.transactor().commit(
        [Outgoing(clients.output, b"v")], {(clients.events, 0): 1}, assignment
    )
    assert seen == [("written", 1), ("ending", 1)]  # The marker would be a second offset.
