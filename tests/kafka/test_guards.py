"""Faults of kafka-python 3.0, provoked on Apache Kafka. The adapter must not pass them on.

The guards that both clients need are in test_contract.py and test_outage.py.
"""

import time

import pytest
from kafka import OffsetAndMetadata, TopicPartition

from stream_nb.errors import InputError, Unavailable
from stream_nb.kafka import tuning
from stream_nb.kafka.interface import Outgoing
from tests.support.kafka_clients import Clients, fresh_settings, join, until, values


@pytest.fixture
def member(clients):
    clients.create()
    return clients.member()


def lose_batches(transactor):
    accumulator = transactor._producer._accumulator
    accumulator.drain = lambda *_, **__: {}
    accumulator.config["delivery_timeout_ms"] = 100


def test_a_batch_that_expires_unsent_fails_the_commit(clients, member):
    assignment, place = join(member), (clients.events, 0)
    transactor = clients.transactor()
    lose_batches(transactor)
    with pytest.raises(Unavailable, match="Expiring"):
        transactor.commit([Outgoing(clients.output, b"lost")], {place: 1}, assignment)
    transactor.close()
    assert member.committed([place]) == {}

    # The client's usual loop moves the offset, though the record is lost.
    unguarded = clients.transactor()
    lose_batches(unguarded)
    producer = unguarded._producer
    producer.begin_transaction()
    producer.send(clients.output, b"lost")
    offsets = {TopicPartition(*place): OffsetAndMetadata(1, "", -1)}
    producer.send_offsets_to_transaction(offsets, assignment.token)
    producer.commit_transaction()
    assert member.committed([place]) == {place: 1}
    assert clients.read(clients.output) == []


def test_a_sequence_error_fails_the_commit(clients, member):
    assignment, place = join(member), (clients.events, 0)
    transactor = clients.transactor()
    transactor.commit([Outgoing(clients.output, b"first")], {place: 1}, assignment)
    transactor._manager.set_sequence_number(TopicPartition(clients.output, 0), 99)
    with pytest.raises(Unavailable, match="OutOfOrderSequence"):
        transactor.commit([Outgoing(clients.output, b"second")], {place: 2}, assignment)
    transactor.close()
    assert member.committed([place]) == {place: 1}
    assert values(clients.read(clients.output)) == [b"first"]


def test_offsets_of_a_failed_transaction_do_not_reach_the_next(clients, member):
    assignment = join(member)
    refused, other = (clients.events, 0), (clients.output, 0)
    stale = assignment._replace(token=assignment.token._replace(generation_id=99))
    transactor = clients.transactor()
    with pytest.raises(Unavailable):
        transactor.commit([], {refused: 5}, stale)
    assert refused in transactor._manager._pending_txn_offset_commits
    with pytest.raises(Unavailable, match="earlier commit"):
        transactor.commit([], {other: 1}, assignment)
    transactor.close()
    clients.transactor().commit([], {other: 1}, assignment)
    assert member.committed([refused, other]) == {other: 1}


def test_an_evicted_member_gives_no_assignment_until_it_has_joined_again(clients, member):
    old, place = join(member), (clients.events, 0)
    member._group.maybe_leave_group()
    evicted = member._consumer.group_metadata()
    assert evicted.generation_id == -1
    assert member.poll(0, 10) == (None, [])
    assert join(member, after=old).token.generation_id > old.token.generation_id

    # What the guard prevents: the broker takes an evicted member's token.
    clients.transactor().commit([], {place: 1}, old._replace(token=evicted))
    assert member.committed([place]) == {place: 1}


def test_a_join_that_ends_between_polls_is_kept(member):
    def slow_poll():
        time.sleep(0.15)
        return member.poll(0, 10)[0]

    assert until(slow_poll, seconds=10).token.generation_id == 1


def test_a_batch_too_large_for_the_topic_is_split_and_still_commits(clients, member):
    assignment, place = join(member), (clients.events, 0)
    topic = f"{clients.output}-small"
    clients.create(topic, config={"max.message.bytes": "3000"})
    payloads = [b"%500d" % number for number in range(40)]
    clients.transactor().commit(
        [Outgoing(topic, value) for value in payloads], {place: 1}, assignment
    )
    assert values(clients.read(topic)) == payloads


@pytest.mark.parametrize("place", [1, 17, 39])
def test_a_record_that_fails_in_a_split_batch_is_reported(clients, place):
    clients.create(clients.output, config={"max.message.bytes": "3000"})
    payloads = [bytes(4000 if number == place else 500) for number in range(40)]
    with pytest.raises(InputError, match=r"max\.message\.bytes"):
        clients.send(clients.output, payloads)


def test_offsets_are_never_answered_from_a_request_that_was_given_up(own_kafka, monkeypatch):
    with Clients(fresh_settings(bootstrap_servers=own_kafka.address)) as clients:
        clients.create(clients.events)
        member, transactor, place = clients.member(), clients.transactor(), (clients.events, 0)
        assignment = join(member)
        transactor.commit([], {place: 1}, assignment)
        assert member.committed([place]) == {place: 1}
        with own_kafka.frozen(), monkeypatch.context() as patch:
            patch.setattr(tuning, "settle_seconds", lambda _: 0)
            with pytest.raises(Unavailable):
                member.committed([place])
        time.sleep(0.5)  # The abandoned request gets its answer, 1.
        transactor.commit([], {place: 2}, assignment)
        assert member.committed([place]) == {place: 2}
