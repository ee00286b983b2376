"""A broker that freezes, dies and comes back. Both clients go through each outage together."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from confluent_kafka.admin import AdminClient

from stream_nb.errors import Unavailable
from stream_nb.kafka import connect
from stream_nb.kafka.faults import Unanswered
from stream_nb.kafka.interface import Outgoing
from stream_nb.settings.kafka import KafkaSettings
from tests.support import commit_points
from tests.support.kafka import free_ports
from tests.support.kafka_clients import CLIENTS, Clients, join, until, values


class Working(Clients):
    """A member, a reader and a transactor that have committed once."""

    def __init__(self, address, client):
        name = f"test-{uuid.uuid4().hex[:10]}"
        topics = {"input": f"{name}-in", "output": f"{name}-out"}
        super().__init__(
            KafkaSettings(
                bootstrap_servers=address,
                client=client,
                group=name,
                session_timeout_ms=3000,
                **topics,
            )
        )
        self.create()
        self.send(self.events, [b"event"])
        self.place = (self.events, 0)
        self.consumer, self.producer = self.member(), self.transactor()
        self.follower = self.reader({(self.output, 0): 0})
        self.assignment = join(self.consumer)
        self.commit(b"before")

    def commit(self, value):
        self.producer.commit([Outgoing(self.output, value)], {self.place: 0}, self.assignment)

    def resume(self):
        """As a worker does: the current assignment, and a new producer after any error."""
        with suppress(Unavailable):
            self.assignment, _ = self.consumer.poll(0.1, 10)
            if self.assignment:
                self.consumer.start({self.place: 0})
                if values(self.consumer.poll(1, 10)[1]) == [b"event"]:
                    self.producer = self.transactor()
                    self.commit(b"after")
                    return True
        return False

    def follow_to_the_end(self):
        with suppress(Unavailable):
            return b"after" in values(self.follower.poll(0.1, 10))


@pytest.fixture
def both(own_kafka):
    with ExitStack() as stack:
        yield [stack.enter_context(Working(own_kafka.address, client)) for client in CLIENTS]


def all_unavailable(calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        errors = [future.exception(60) for future in [pool.submit(call) for call in calls]]
    assert all(isinstance(error, Unavailable) for error in errors), errors


def poll_on(consumer):
    return lambda: until(lambda: consumer.poll(0.1, 10) is None)


def test_nothing_listens(client):
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def refused(method, *arguments):
        settings = KafkaSettings(bootstrap_servers=address, client=client)
        with closing(connect(settings)) as broker, pytest.raises(Unavailable) as raised:
            getattr(broker, method)(*arguments)
        assert f"{address}: Connection refused" in str(raised.value)

    calls = [["partition_counts", ["a"]], ["member", ["a"]], ["transactor", "a"], ["reader"]]
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda call: refused(*call), [*calls, ["sender"]]))


def test_the_only_broker_answers_while_it_is_fenced(local_kafka):
    # Its session ends between any two heartbeats.
    fenced_often = {"broker.session.timeout.ms": 500, "broker.heartbeat.interval.ms": 1500}
    with local_kafka(fenced_often) as kafka, ExitStack() as stack:
        settings = [KafkaSettings(bootstrap_servers=kafka.address, client=it) for it in CLIENTS]
        brokers = [stack.enter_context(closing(connect(it))) for it in settings]
        onlooker = AdminClient({"bootstrap.servers": kafka.address})

        def is_fenced():
            return not onlooker.list_topics("absent", timeout=30).brokers

        def asked_while_fenced():
            was_fenced = is_fenced()
            for broker in brokers:
                with suppress(Unavailable):
                    assert broker.partition_counts([]) == {}
            return was_fenced and is_fenced()

        until(asked_while_fenced, seconds=60)


def test_no_call_hangs_on_a_frozen_broker(own_kafka, both):
    def calls(work):
        def end_transaction():
            try:
                work.producer.commit([], {work.place: 1}, work.assignment)
            finally:
                work.producer.close()

        def read_offsets():
            try:
                work.consumer.committed([work.place])
            finally:
                work.consumer.close()

        return [end_transaction, read_offsets, lambda: work.broker.end_offsets([work.place])]

    with own_kafka.frozen():
        all_unavailable([call for work in both for call in calls(work)])


def test_a_lost_broker_is_reported_and_the_same_clients_go_on_when_it_is_back(own_kafka, both):
    own_kafka.kill()
    try:
        all_unavailable(
            [poll_on(work.consumer) for work in both]
            + [poll_on(work.follower) for work in both]
            + [lambda work=work: work.commit(b"lost") for work in both]
            + [lambda work=work: work.broker.partition_counts([work.events]) for work in both]
        )
        for work in both:
            work.producer.close()
    finally:
        own_kafka.start()

    for work in both:
        until(work.resume)
        assert values(work.read(work.output)) == [b"before", b"after"]
        until(work.follow_to_the_end)


@pytest.mark.usefixtures("client")
def test_closing_aborts_only_when_no_write_can_still_arrive(clients, monkeypatch):
    clients.create()
    assignment, out = join(clients.member()), (clients.output, 0)

    def fail_and_close(error):
        def fail(_point):
            raise error("cannot commit")

        transactor = clients.transactor()
        with monkeypatch.context() as patch:
            commit_points.install(fail, patch.setattr)
            with pytest.raises(error):
                transactor.commit(
                    [Outgoing(clients.output, b"v")], {(clients.events, 0): 1}, assignment
                )
        transactor.close()

    fail_and_close(Unavailable)
    until(lambda: clients.broker.end_offsets([out]) == {out: 2}, seconds=3)  # with its marker
    fail_and_close(Unanswered)
    time.sleep(0.2)
    assert clients.broker.end_offsets([out]) == {out: 3}
