"""Quotas on Apache Kafka, which throttle for longer than the clients would otherwise wait."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from stream_nb.errors import Unavailable
from stream_nb.kafka import tuning
from stream_nb.kafka.interface import Outgoing
from stream_nb.kafka.quotas import Quota
from tests.support.kafka_admin import limited_client_id
from tests.support.kafka_clients import Clients, fresh_settings, join, until, values

BYTES_PER_SECOND = 100_000
PAYLOADS = [random.Random(number).randbytes(10_000) for number in range(140)]


def limited(address, client, quota):
    """Clients under a quota of their own."""
    name = limited_client_id(address, **{quota: BYTES_PER_SECOND})
    given = {"session_timeout_ms": 3000, "options": {"client.id": name}}
    clients = Clients(fresh_settings(bootstrap_servers=address, client=client, **given))
    clients.create()
    return clients


def read_a_backlog(address, client):
    with limited(address, client, "consumer_byte_rate") as clients:
        clients.send(clients.events, PAYLOADS)
        assert values(clients.read(clients.events)) == PAYLOADS


def send_a_file(address, client):
    with limited(address, client, "producer_byte_rate") as clients:
        clients.send(clients.events, PAYLOADS)
        assert values(clients.read(clients.events)) == PAYLOADS


def commit_within_the_budget(address, client):
    with limited(address, client, "producer_byte_rate") as clients:
        member, transactor, place = clients.member(), clients.transactor(), (clients.events, 0)
        assignment, done = join(member), 0
        assert transactor.budget() is None
        while done < len(PAYLOADS):
            until(lambda transactor=transactor: transactor.budget() != 0)
            budget = transactor.budget()
            batch = PAYLOADS[done : done + budget // len(PAYLOADS[0]) if budget else None]
            records = [Outgoing(clients.output, value) for value in batch]
            try:
                transactor.commit(records, {place: done + len(batch)}, assignment)
            except Unavailable:
                transactor.close()
                transactor = clients.transactor()
            done = member.committed([place]).get(place, 0)
        assert values(clients.read(clients.output)) == PAYLOADS


def test_a_quota_slows_every_client_and_stops_none(own_kafka, monkeypatch, caplog):
    monkeypatch.setattr(tuning, "SEND_SECONDS", 5)
    jobs = [
        (job, own_kafka.address, client)
        for job in (read_a_backlog, send_a_file, commit_within_the_budget)
        for client in ("kafka-python", "confluent")
    ]
    with ThreadPoolExecutor(len(jobs)) as pool:  # Together, since they mostly wait.
        for running in [pool.submit(*job) for job in jobs]:
            running.result()
    assert caplog.text.count("the quota consumer_byte_rate") == 2
    assert caplog.text.count("the quota producer_byte_rate") == 4


def test_the_size_shrinks_under_long_throttling_and_is_let_go_afterwards():
    quota = Quota("writes")
    quota.throttled(0.5)
    quota.adapt(4_000_000)
    assert quota.max_bytes is None
    quota.throttled(3)
    quota.adapt(4_000_000)
    assert (quota.max_bytes, round(quota.held_until - time.monotonic())) == (1_000_000, 3)
    quota.adapt(1000)  # This says nothing of what a full one would meet.
    assert quota.max_bytes == 1_000_000
    for _ in range(16):
        quota.adapt(quota.max_bytes)
    assert quota.max_bytes is None
    quota.throttled(0.1)
    quota.adapt(60_000_000, failed=True)
    assert quota.max_bytes == 2**17
