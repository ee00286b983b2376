from concurrent.futures import ThreadPoolExecutor

from stream_nb.kafka.embedded import embedded_broker
from stream_nb.kafka.interface import Outgoing
from stream_nb.settings import Settings
from stream_nb.settings.kafka import KafkaSettings
from tests.support.kafka_clients import Clients, join, take, values


def round_trip(client):
    payloads = sorted(b"%d" % number for number in range(50))
    given = KafkaSettings(client=client, input="mail", security_protocol="SSL")
    with embedded_broker(given) as settings, Clients(Settings(kafka=settings).kafka) as clients:
        broker = clients.broker
        clients.create(partitions=9)
        broker.grow_topic("mail", 9)
        assert broker.partition_counts(["mail", "new"]) == {"mail": 4, "new": 4}
        assert broker.topic_config("mail") == {}
        clients.sender().send([Outgoing("mail", value, key=value) for value in payloads])

        member = clients.member()
        assignment = join(member)
        assert member.committed(assignment.partitions) == {}
        broker.delete_before(broker.end_offsets(assignment.partitions))
        member.start(broker.first_offsets(assignment.partitions))
        records = [Outgoing(settings.output, record.value) for record in take(member, 50)]
        assert member.positions() == broker.end_offsets(assignment.partitions)
        clients.transactor().commit(records, member.positions(), assignment)
        assert sorted(values(clients.read(settings.output))) == payloads


def test_both_clients_work_on_the_embedded_broker_and_print_nothing(capfd):
    # Side by side, since this broker takes three seconds over a first join.
    with ThreadPoolExecutor() as pool:
        list(pool.map(round_trip, ["kafka-python", "confluent"]))
    assert capfd.readouterr() == ("", "")
