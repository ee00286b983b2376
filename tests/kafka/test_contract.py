"""What the worker relies on: from both clients on Apache Kafka, and from the broker in memory."""

import random
import threading
import time
from contextlib import ExitStack

import confluent_kafka
import pytest

from stream_nb.errors import InputError, Unavailable
from stream_nb.kafka import tuning
from stream_nb.kafka.interface import OffsetGone, Outgoing
from stream_nb.settings.kafka import KafkaSettings
from tests.support.kafka_clients import Clients, fresh_settings, join, take, until, values
from tests.support.memory_broker import MemoryCluster


class OnKafka(Clients):
    def send_at(self, seconds):
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": self.settings.bootstrap_servers[0]}
        )
        producer.list_topics(self.events, 10)
        producer.produce(self.events, b"v", partition=0, timestamp=seconds * 1000)
        producer.flush()


class InMemory(Clients):
    def send_at(self, seconds):
        self.sender().send([Outgoing(self.events, b"v", partition=0)], timestamp=seconds)


ON_KAFKA = [pytest.param(name, marks=pytest.mark.kafka) for name in ("kafka-python", "confluent")]


@pytest.fixture(params=[*ON_KAFKA, "memory"])
def clients(request):
    if request.param == "memory":
        opened = InMemory(fresh_settings(), MemoryCluster().connect)
    else:
        address = request.getfixturevalue("kafka")
        opened = OnKafka(fresh_settings(bootstrap_servers=address, client=request.param))
    with opened:
        yield opened


def numbered(count):
    return [b"%d" % number for number in range(count)]


def settled(members):
    """Their assignments, once all are of one generation and none of them changes any more."""
    seen = []

    def agreed():
        assignments = [member.poll(0.01, 10)[0] for member in members]
        places = [
            place for assignment in assignments if assignment for place in assignment.partitions
        ]
        seen.append(assignments if all(assignments) and len(places) == len(set(places)) else None)
        return seen[-1] if seen[-3:] == [assignments] * 3 else None

    return until(agreed)


def test_topics_are_created_grown_and_described(clients):
    broker, topic = clients.broker, clients.events
    assert broker.partition_counts([]) == broker.partition_counts([topic]) == {}
    broker.create_topic(topic, 2, {"retention.ms": "-1"})
    broker.create_topic(topic, 5, {})
    broker.create_topic(clients.output, None, {})
    assert broker.partition_counts([topic, f"{topic}-absent"]) == {topic: 2}
    assert broker.partition_counts([clients.output])[clients.output] >= 1
    config = broker.topic_config(topic)
    assert (config["retention.ms"], config["cleanup.policy"]) == ("-1", "delete")

    sender = clients.sender()
    sender.send([Outgoing(topic, b"before", partition=0)])
    broker.grow_topic(topic, 3)
    broker.grow_topic(topic, 2)
    sender.send([Outgoing(topic, b"after", partition=2)])
    assert broker.end_offsets([(topic, 0), (topic, 1), (topic, 2)]) == {
        (topic, 0): 1,
        (topic, 1): 0,
        (topic, 2): 1,
    }


def test_a_record_comes_back_whole(clients):
    clients.create(clients.events)
    before = time.time()
    clients.sender().send(
        [Outgoing(clients.events, b"v", b"k", [("é", b"\xff"), ("null", None)], partition=0)]
    )
    (first,) = clients.read(clients.events)
    assert (first.value, first.key, first.place) == (b"v", b"k", f"{clients.events}[0]@0")
    assert [(name, value or None) for name, value in first.headers] == [
        ("é", b"\xff"),
        ("null", None),
    ]
    assert before - 1 < first.timestamp < time.time() + 1


def test_records_and_offsets_commit_together(clients):
    clients.create()
    clients.send(clients.events, numbered(3))
    place = (clients.events, 0)
    member, transactor = clients.member(), clients.transactor()
    assignment = join(member)
    assert assignment.partitions == {place}
    assert member.committed([place]) == {}
    assert member.poll(0.2, 100) == (assignment, [])

    member.start({place: 0})
    records = take(member, 3)
    assert member.positions() == member.ends() == {place: 3}
    transactor.commit([Outgoing(clients.output, r.value) for r in records], {place: 3}, assignment)
    assert member.committed([place]) == {place: 3}
    assert values(clients.read(clients.output)) == numbered(3)
    transactor.commit([], {place: 2}, assignment)
    assert member.committed([place]) == {place: 2}


def test_a_record_too_large_for_its_topic_commits_nothing(clients):
    clients.create(clients.output)
    clients.create(clients.events, config={"max.message.bytes": "1000"})
    place = (clients.events, 0)
    member, transactor = clients.member(), clients.transactor()
    assignment = join(member)
    records = [Outgoing(clients.output, b"fits"), Outgoing(clients.events, b"x" * 2000)]
    with pytest.raises(InputError, match=rf"{clients.events}.*max\.message\.bytes"):
        transactor.commit(records, {place: 7}, assignment)
    with pytest.raises(Unavailable, match="earlier commit"):
        transactor.commit([], {place: 8}, assignment)
    transactor.close()
    assert member.committed([place]) == {}
    assert clients.read(clients.output) == []


def test_one_lost_record_among_many_small_ones_commits_nothing(clients):
    clients.create(clients.events)
    clients.create(clients.output, partitions=4, config={"max.message.bytes": "1000"})
    place, member = (clients.events, 0), clients.member()
    assignment, transactor = join(member), clients.transactor()
    # The large one is alone on its partition, so no other record's report can give it away.
    records = [Outgoing(clients.output, b"fits", b"a") for _ in range(9)]
    records.insert(5, Outgoing(clients.output, b"x" * 2000, b"d"))
    with pytest.raises(InputError, match=rf"{clients.output}.*max\.message\.bytes"):
        transactor.commit(records, {place: 7}, assignment)
    transactor.close()
    assert member.committed([place]) == {}
    assert clients.read(clients.output) == []


def test_a_record_of_16_mib_passes_where_the_topic_allows_it(clients):
    clients.create(clients.events, config={"max.message.bytes": str(2**25)})
    payloads = [b"small", random.Random(1).randbytes(2**24), b"last"]
    clients.send(clients.events, payloads)
    assert values(clients.read(clients.events)) == payloads


def test_open_and_aborted_transactions_are_invisible_and_positions_pass_them(clients):
    clients.create(clients.events)
    place = (clients.events, 0)
    earlier = clients.transactor("a")
    earlier.begin()
    earlier.send_records([Outgoing(clients.events, b"kept")])
    earlier.end()
    earlier.begin()
    earlier.send_records([Outgoing(clients.events, b"abandoned")])
    assert clients.broker.end_offsets([place]) == {place: 3}

    reader, member = clients.reader({place: 0}), clients.member()
    join(member)
    member.start({place: 0})
    assert values(until(lambda: reader.poll(0, 10))) == values(take(member, 1)) == [b"kept"]

    clients.transactor("a")  # ends what the id's last holder left open

    def past_the_marker():
        assert reader.poll(0, 10) == member.poll(0, 10)[1] == []
        return reader.positions() == member.positions() == {place: 4}

    until(past_the_marker)


def test_a_rebalance_keeps_equal_numbers_together_and_fences_the_old_assignment(clients):
    topics = (clients.events, f"{clients.events}-labels")
    clients.create(*topics, partitions=3)
    clients.create(clients.output)
    clients.send(clients.events, numbered(2))
    place = (clients.events, 0)
    first, transactor = clients.member(*topics), clients.transactor()
    old = join(first)
    first.start(dict.fromkeys(old.partitions, 0))
    take(first, 1, max_records=1)
    second = clients.member(*topics)

    def shared():
        assignments = [member.poll(0, 10)[0] for member in (first, second)]
        return assignments if all(assignments) and assignments[0].serial != old.serial else None

    assignments = until(shared)
    numbers = [{number for _, number in assignment.partitions} for assignment in assignments]
    assert sorted(map(sorted, numbers)) == [[0, 1], [2]]
    for assignment, owned in zip(assignments, numbers, strict=True):
        assert assignment.partitions == {(topic, number) for topic in topics for number in owned}
    assert first.positions() == {}
    assert first.poll(0.1, 10)[1] == second.poll(0.1, 10)[1] == []

    with pytest.raises(Unavailable):
        transactor.commit([Outgoing(clients.output, b"stale")], {place: 1}, old)
    transactor.close()
    assert first.committed([place]) == {}
    current = next(assignment for assignment in assignments if place in assignment.partitions)
    clients.transactor().commit([Outgoing(clients.output, b"current")], {place: 2}, current)
    assert values(clients.read(clients.output)) == [b"current"]

    second.close()
    assert join(first, after=assignments[0]).partitions == old.partitions


def test_each_topic_is_cut_into_ranges_in_one_order_of_the_members(clients):
    counts = {clients.events: 1, f"{clients.events}-2": 2, f"{clients.events}-3": 3}
    for topic, count in counts.items():
        clients.create(topic, partitions=count)
    one, two, three = counts
    members = [clients.member(*counts) for _ in range(2)]
    # So partition 0 of every topic has one owner.
    assert {assignment.partitions for assignment in settled(members)} == {
        frozenset({(one, 0), (two, 0), (three, 0), (three, 1)}),
        frozenset({(two, 1), (three, 2)}),
    }
    members += [clients.member(*counts) for _ in range(2)]
    # And whoever has a partition has one of the largest topic.
    assert {assignment.partitions for assignment in settled(members)} == {
        frozenset({(one, 0), (two, 0), (three, 0)}),
        frozenset({(two, 1), (three, 1)}),
        frozenset({(three, 2)}),
        frozenset(),
    }


@pytest.mark.usefixtures("client")
def test_a_member_that_comes_back_under_its_client_id_gets_its_partitions_again(kafka_settings):
    def numbers_by_id(order):
        with ExitStack() as stack:
            members = {}
            for name in order:
                named = kafka_settings.model_dump() | {"options": {"client.id": name}}
                clients = stack.enter_context(Clients(KafkaSettings(**named)))
                clients.create(clients.events, partitions=3)
                members[name] = clients.member()
            assignments = settled(list(members.values()))
        return {
            name: [number for _, number in assignment.partitions]
            for name, assignment in zip(members, assignments, strict=True)
        }

    for order in ("cab", "bca"):
        assert numbers_by_id(order) == {"a": [0], "b": [1], "c": [2]}


def test_a_topic_is_shared_only_among_its_subscribers(clients):
    both, own = clients.events, f"{clients.events}-own"
    clients.create(both, own, partitions=2)
    leader = clients.member(both)
    join(leader)
    members = [leader, clients.member(both, own)]

    def all_assigned():
        # A leader that has not heard of a topic assigns without it, and then assigns again.
        assignments = settled(members)
        return (
            assignments
            if sum(len(assignment.partitions) for assignment in assignments) == 4
            else None
        )

    narrow, wide = until(all_assigned)
    assert [topic for topic, _ in narrow.partitions] == [both]
    assert sorted(topic for topic, _ in wide.partitions) == [both, own, own]


def test_a_rebalance_does_not_fail_a_commit_whose_offsets_were_accepted(clients):
    clients.create()
    place, first = (clients.events, 0), clients.member()
    old = join(first)

    def rebalance():
        members = first, clients.member()

        def rejoined():
            assignments = [member.poll(0, 10)[0] for member in members]
            return all(assignments) and assignments[0].serial != old.serial

        until(rejoined)

    clients.transactor().commit([Outgoing(clients.output, b"late")], {place: 1}, old, rebalance)
    assert first.poll(0, 10)[0].serial != old.serial
    assert first.committed([place]) == {place: 1}
    assert values(clients.read(clients.output)) == [b"late"]


def test_a_new_holder_of_the_id_fences_the_old_one(clients):
    clients.create()
    assignment = join(clients.member())
    old = clients.transactor("same")
    clients.transactor("same")
    with pytest.raises(Unavailable):
        old.commit([Outgoing(clients.output, b"stale")], {(clients.events, 0): 1}, assignment)
    assert clients.read(clients.output) == []


@pytest.mark.parametrize("step", ["send_records", "end"])
def test_a_producer_fenced_in_the_middle_of_a_commit_is_only_unavailable(clients, step):
    clients.create()
    assignment, old = join(clients.member()), clients.transactor("same")
    records = [Outgoing(clients.output, b"stale")]
    old.begin()
    old.send_offsets({(clients.events, 0): 1}, assignment)
    if step == "end":
        old.send_records(records)
    clients.transactor("same")
    with pytest.raises(Unavailable):
        old.end() if step == "end" else old.send_records(records)
    old.close()
    assert clients.read(clients.output) == []


def test_committed_waits_for_an_open_transaction(clients):
    clients.create(clients.events)
    place = (clients.events, 0)
    member = clients.member()
    assignment = join(member)
    clients.transactor().commit([], {place: 1}, assignment)
    other = clients.transactor("b")
    other.begin()
    other.send_offsets({place: 5}, assignment)
    finish = threading.Timer(0.6, other.end)
    finish.start()
    assert member.committed([place]) == {place: 5}
    finish.join()


def test_added_partitions_bring_a_new_assignment(clients):
    clients.create(clients.events)
    member = clients.member()
    assignment = join(member)
    clients.broker.grow_topic(clients.events, 2)
    assert join(member, after=assignment).partitions == {(clients.events, 0), (clients.events, 1)}


def test_start_forgets_what_was_fetched_and_pause_holds_one_partition(clients):
    clients.create(clients.events, partitions=2)
    clients.send(clients.events, numbered(50))
    first, second = (clients.events, 0), (clients.events, 1)
    member = clients.member()
    join(member)
    for offset in (0, 30, 5, 6):
        member.start({first: offset})
        assert [record.offset for record in take(member, 1, max_records=1)] == [offset]

    member.start({second: 0})
    member.pause([first])
    clients.send(clients.events, [b"other"], partition=1)
    assert values(take(member, 1)) == [b"other"]
    assert member.positions() == {second: 1}
    member.start({first: 48})
    assert values(take(member, 2)) == [b"48", b"49"]


def test_a_reader_reads_exactly_what_it_was_last_assigned(clients):
    clients.create(clients.events, partitions=2)
    clients.send(clients.events, numbered(5))
    clients.send(clients.events, [b"a", b"b"], partition=1)
    reader = clients.reader({(clients.events, 0): 0})
    assert values(until(lambda: reader.poll(0, 1))) == [b"0"]
    reader.assign({(clients.events, 1): 1})
    assert values(until(lambda: reader.poll(0, 10))) == [b"b"]
    assert reader.positions() == {(clients.events, 1): 2}
    reader.assign({})
    assert (reader.poll(0, 10), reader.positions()) == ([], {})


def test_an_offset_outside_the_log_is_an_error_and_no_jump(clients):
    clients.create(clients.events)
    clients.send(clients.events, numbered(10))
    place = (clients.events, 0)
    clients.broker.delete_before({place: 4})
    assert clients.broker.first_offsets([place]) == {place: 4}

    reader, member = clients.reader({}), clients.member()
    for offset in (3, 11):
        reader.assign({place: offset})
        with pytest.raises(OffsetGone, match=rf"{clients.events}\[0\]@{offset}"):
            until(lambda: reader.poll(0.1, 10))
    reader.assign({place: 4})
    assert until(lambda: reader.poll(0.1, 10))[0].value == b"4"

    assignment = join(member)
    member.start({place: 0})
    with pytest.raises(OffsetGone):
        take(member, 1)
    join(member, after=assignment)
    member.start({place: 9})
    assert values(take(member, 1)) == [b"9"]


def test_offsets_by_time(clients):
    clients.create(clients.events, partitions=2)
    now = int(time.time())
    for seconds in (0, 10, 20):
        clients.send_at(now + seconds)
    full, empty = (clients.events, 0), (clients.events, 1)
    for moment, offset in ((-5, 0), (now, 0), (now + 0.5, 1), (now + 20, 2), (now + 21, 3)):
        assert clients.broker.offsets_at([full, empty], moment) == {full: offset, empty: 0}


def test_keys_go_where_javas_client_sends_them(clients):
    # Hashes from Kafka's own test of murmur2.
    hashes = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}
    hashes |= {b"a-little-bit-long-string": -985981536}
    clients.create(clients.events, partitions=7)
    clients.sender().send([Outgoing(clients.events, b"v", key) for key in hashes])
    assert {record.key: record.partition for record in clients.read(clients.events)} == {
        key: (value & 0x7FFFFFFF) % 7 for key, value in hashes.items()
    }


def test_using_a_missing_topic_does_not_create_it(clients, monkeypatch):
    monkeypatch.setattr(tuning, "REQUEST_SECONDS", 1.0)
    monkeypatch.setattr(tuning, "SEND_SECONDS", 0.5)
    member, reader = clients.member(), clients.reader({(clients.events, 0): 0})
    member.poll(0.1, 1)
    reader.poll(0.1, 1)
    with pytest.raises(Unavailable, match=clients.events):
        clients.sender().send([Outgoing(clients.events, b"v")])
    assert clients.broker.partition_counts([clients.events]) == {}
