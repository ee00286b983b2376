"""Clusters that are not as a worker would like: too old, thinly replicated, or with a policy."""

import logging
import re
import socketserver
import struct
import threading

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import AbortTransactionSpec
from kafka.producer.transaction_manager import TransactionManager

from stream_nb.cli.admin import cluster_check
from stream_nb.cli.admin.check import examine
from stream_nb.errors import InputError, Unavailable
from stream_nb.kafka.interface import Outgoing
from stream_nb.kafka.kafka_python.hanging import offsets_partition
from stream_nb.settings import Settings
from stream_nb.worker.creating import create_topic
from tests.support.kafka_clients import Clients, fresh_settings, join, values
from tests.support.memory_broker import MemoryCluster

CONFIG = {"retention.ms": "-1", "segment.bytes": str(2**26)}
NONE_HANGS = "ok", "kafka", "no transaction hangs"


@pytest.fixture
def managed(own_kafka, client):
    with Clients(fresh_settings(bootstrap_servers=own_kafka.address, client=client)) as clients:
        yield clients


def test_a_topic_does_without_a_forbidden_config_unless_it_needs_it(managed, caplog):
    caplog.set_level(logging.INFO)
    broker, kafka = managed.broker, managed.settings
    topic = f"{kafka.group}-fixed-segment.bytes"
    create_topic(broker, kafka, topic, 1, CONFIG)
    assert broker.topic_config(topic)["retention.ms"] == "-1"
    assert 'without segment.bytes: the broker says "Your plan does not' in caplog.text
    with pytest.raises(InputError, match=r'says "Your plan does not let you set retention\.ms"'):
        create_topic(broker, kafka, f"{kafka.group}-fixed-retention.ms", 1, CONFIG)
    create_topic(broker, kafka, kafka.state_topic, 1, CONFIG)
    assert broker.topic_config(kafka.state_topic).items() >= CONFIG.items()


def test_the_replication_factor_reaches_the_broker(managed):
    kafka = managed.settings.model_copy(update={"replication_factor": 2})
    with pytest.raises(InputError, match=r"kafka\.replication_factor.*only 1 broker"):
        create_topic(managed.broker, kafka, kafka.state_topic, 1, {})
    managed.create(kafka.state_topic, partitions=2)
    assert managed.broker.replica_counts([kafka.state_topic, "absent"]) == {kafka.state_topic: 1}
    ((level, _, text),) = cluster_check.replicas(managed.broker, kafka)
    assert level == "warning"
    assert "factor of 1, and kafka.replication_factor is 2" in text


def test_a_topic_waits_for_as_many_brokers_as_hold_the_input(managed, monkeypatch):
    kafka = managed.settings
    monkeypatch.setattr(managed.broker, "replica_counts", lambda _: {kafka.input[0]: 2})
    with pytest.raises(Unavailable, match="fewer than 2 brokers are up"):
        create_topic(managed.broker, kafka, kafka.state_topic, 1, {})


def test_new_topics_take_the_replication_of_the_best_replicated_input():
    kafka = fresh_settings(input="events,labels")
    broker = MemoryCluster().connect(kafka)
    for topic, replicas in (("events", 2), ("labels", 3), (kafka.model_topic, 1)):
        broker.create_topic(topic, 1, {}, replicas)
    create_topic(broker, kafka, kafka.state_topic, 1, {})
    assert broker.replica_counts([kafka.state_topic]) == {kafka.state_topic: 3}
    ((_, _, text),) = cluster_check.replicas(broker, kafka)
    assert f"{kafka.model_topic} has a replication factor of 1, and the input's is 3" in text


@pytest.mark.parametrize("newest", [{9: 6, 28: 2}, {9: 9}], ids=["kafka-2.4", "no-transactions"])
def test_a_broker_that_cannot_fence_is_refused(client, newest):
    class TellsItsVersions(socketserver.StreamRequestHandler):
        def handle(self):
            correlation_id = self.rfile.read(int.from_bytes(self.rfile.read(4)))[4:8]
            answer = correlation_id + struct.pack(">hi", 0, len(newest))
            answer += b"".join(struct.pack(">hhh", key, 0, last) for key, last in newest.items())
            self.wfile.write(len(answer).to_bytes(4) + answer)

    with socketserver.TCPServer(("127.0.0.1", 0), TellsItsVersions) as server:
        old = f"127.0.0.1:{server.server_address[1]}"
        with Clients(fresh_settings(bootstrap_servers=old, client=client)) as clients:
            for join_or_write in (clients.member, clients.transactor):
                threading.Thread(target=server.handle_request, daemon=True).start()
                with pytest.raises(InputError, match=f"{old}: the broker is too old"):
                    join_or_write()
            threading.Thread(target=server.handle_request, daemon=True).start()
            ((level, _, text),) = cluster_check.fencing(clients.settings)
            assert (level, "too old" in text) == ("fault", True)


def test_check_finds_a_hanging_transaction_and_how_to_end_it(managed, own_kafka, monkeypatch):
    kafka, state = managed.settings, managed.settings.state_topic
    managed.create(managed.events, state, partitions=2)
    live = managed.transactor()
    live.begin()
    live.send_offsets({(managed.events, 0): 1}, join(managed.member()))
    live.send_records([Outgoing(state, b"under way", partition=0)])
    assert list(cluster_check.transactions(kafka)) == [NONE_HANGS]

    managed.send(state, [b"before"], partition=1)
    with monkeypatch.context() as patch:  # A write of which the coordinator never hears.
        patch.setattr(TransactionManager, "maybe_add_partition_to_transaction", lambda *_: None)
        patch.setattr(TransactionManager, "is_send_to_partition_allowed", lambda *_: True)
        stray = KafkaProducer(bootstrap_servers=own_kafka.address, transactional_id=kafka.group)
        stray.init_transactions()
        stray.begin_transaction()
        stray.send(state, b"stray", partition=1).get(30)
        stray.close(timeout=1)
    managed.send(state, [b"after"], partition=1)
    live.close()

    (text,) = [
        finding.text for finding in examine(Settings(kafka=kafka)) if finding.level == "fault"
    ]
    command = rf"--bootstrap-server {own_kafka.address} abort --topic {state} --partition 1 "
    assert re.search(rf"kafka-transactions\.sh {command}--start-offset 1$", text)

    # What that command does.
    with KafkaAdminClient(bootstrap_servers=own_kafka.address) as admin:
        place = TopicPartition(state, 1)
        producers = admin.describe_producers([place])[place].active_producers
        (held,) = [held for held in producers if held.current_transaction_start_offset == 1]
        admin.abort_transaction(
            AbortTransactionSpec(place, held.producer_id, held.producer_epoch, 0)
        )
    assert values(managed.read(state))[-2:] == [b"before", b"after"]
    assert list(cluster_check.transactions(kafka)) == [NONE_HANGS]


@pytest.mark.parametrize(
    ("group", "java_hash"),
    [("hello", 99162322), ("stream-nb", -315672799), ("\U0001f600", 1772899)],
)
def test_a_groups_offsets_are_sought_where_the_broker_keeps_them(group, java_hash):
    assert offsets_partition(group, 50) == abs(java_hash) % 50
