"""TLS, logins and ACLs against Apache Kafka, under the same settings for both clients."""

import logging
import uuid
from logging.handlers import BufferingHandler

import pytest

from stream_nb.cli.admin import cluster_check
from stream_nb.errors import InputError, Unavailable
from stream_nb.kafka.interface import Outgoing
from stream_nb.settings.kafka import KafkaSettings
from stream_nb.worker.creating import create_topic
from tests.support.kafka_admin import documented_rights, grant
from tests.support.kafka_clients import Clients, join, take, until, values
from tests.support.kafka_secured import KEY_PASSWORD, PASSWORD

TLS = {"security_protocol": "SSL", "ssl_ca_file": "ca.pem"}
IDENTITY = {"ssl_cert_file": "client.pem", "ssl_key_file": "client.key"}
USER = {"sasl_username": "root", "sasl_password": PASSWORD}
OPEN_LOGIN = USER | {"security_protocol": "SASL_PLAINTEXT"}
LOGIN = TLS | USER | {"security_protocol": "SASL_SSL"}
SCRAM = LOGIN | {"sasl_mechanism": "SCRAM-SHA-512"}


@pytest.fixture
def complaints():
    """What a user's terminal would show. caplog also hears loggers that do not propagate."""
    handler = BufferingHandler(10**6)
    handler.setLevel(logging.INFO)
    logging.root.addHandler(handler)
    yield handler
    logging.root.removeHandler(handler)


@pytest.fixture
def secured(own_kafka, certificates, client):
    def clients(listener, given):
        given = {k: certificates / v if k.endswith("_file") else v for k, v in given.items()}
        name = f"test-{uuid.uuid4().hex[:10]}"
        settings = KafkaSettings(
            bootstrap_servers=f"{given.pop('host', '127.0.0.1')}:{own_kafka.ports[listener]}",
            client=client,
            group=name,
            input=f"in-{name}",
            output=f"out-{name}",
            dead_letters=f"dead-{name}",
            **given,
        )
        return Clients(settings)

    return clients


@pytest.mark.parametrize(
    ("listener", "given"),
    [
        ("TLS", TLS),
        ("MUTUAL", TLS | IDENTITY | {"ssl_key_password": KEY_PASSWORD}),
        ("MUTUAL", TLS | {"ssl_cert_file": "client-both.pem", "ssl_key_password": KEY_PASSWORD}),
        ("LOGIN", LOGIN),
        ("LOGIN", LOGIN | {"sasl_mechanism": "scram-sha-256"}),
        ("OPENLOGIN", OPEN_LOGIN),
    ],
    ids=["tls", "mutual", "mutual-one-file", "plain", "scram-256", "plain-without-tls"],
)
def test_a_record_passes(secured, listener, given, caplog):
    caplog.set_level(logging.DEBUG)
    with secured(listener, given) as clients:
        clients.create(clients.events)
        clients.send(clients.events, [b"private words"])
        assert values(clients.read(clients.events)) == [b"private words"]
    assert not any(secret in caplog.text for secret in (PASSWORD, KEY_PASSWORD, "private words"))


@pytest.mark.parametrize(
    ("listener", "given", "cause"),
    [
        ("LOGIN", SCRAM | {"sasl_password": "wrong-pass"}, "refused the login"),
        ("LOGIN", LOGIN | {"sasl_password": "wrong-pass"}, "refused the login"),
        ("TLS", TLS | {"ssl_ca_file": "stranger.pem"}, "not trusted.*ssl_ca_file"),
        ("TLS", {"security_protocol": "SSL"}, "not trusted.*ssl_ca_file"),
        ("TLS", TLS | {"host": "localhost"}, "another host name"),
        ("TLS", {}, "expects TLS"),
        ("MUTUAL", {}, "expects TLS"),
        ("PLAINTEXT", TLS, "does not use TLS"),
        ("MUTUAL", TLS, "wants a client certificate"),
        ("MUTUAL", TLS | {"ssl_cert_file": "stranger-both.pem"}, "wants a client certificate"),
        ("MUTUAL", TLS | IDENTITY | {"ssl_key_password": "wrong-pass"}, "ssl_key_password"),
        ("TLS", TLS | {"ssl_ca_file": "absent.pem"}, "ssl_ca_file.*absent.pem"),
        ("LOGIN", TLS, "expects a SASL login"),
        ("TLS", LOGIN, "does not use SASL"),
        ("OPENLOGIN", OPEN_LOGIN | {"sasl_mechanism": "SCRAM-SHA-256"}, "one of PLAIN"),
    ],
)
def test_the_first_call_names_the_mistake(
    secured, listener, given, cause, caplog, capfd, complaints
):
    caplog.set_level(logging.DEBUG)
    with secured(listener, given) as clients, pytest.raises(InputError, match=cause) as raised:
        clients.broker.partition_counts([clients.events])
    assert "wrong-pass" not in str(raised.value) + caplog.text
    assert not complaints.buffer
    assert capfd.readouterr() == ("", "")


def test_kafka_pythons_own_options_for_tls_take_effect(own_kafka, certificates):
    def reach(**files):
        options = {f"ssl.{name}": str(certificates / file) for name, file in files.items()}
        address = f"127.0.0.1:{own_kafka.ports['TLS']}"
        options["bootstrap.timeout.ms"] = "2000"
        given = {"bootstrap_servers": address, "security_protocol": "SSL", "options": options}
        with Clients(KafkaSettings(**given)) as clients:
            return clients.broker.partition_counts(["absent"])

    assert reach(cafile="ca.pem") == reach(cafile="ca.pem", crlfile="client-revoked.pem") == {}
    with pytest.raises(Unavailable):
        reach(cafile="ca.pem", crlfile="broker-revoked.pem")


def test_the_documented_acls_are_enough_and_a_missing_one_is_named(secured, own_kafka, tmp_path):
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    login = {"sasl_username": "worker", "sasl_password": None, "sasl_password_file": tmp_path}
    login["sasl_password_file"] /= "password"
    with secured("LOGIN", SCRAM | login) as clients, secured("PLAINTEXT", {}) as root:
        broker, settings, events = clients.broker, clients.settings, clients.events
        state = settings.state_topic
        with pytest.raises(InputError, match=f"{events}.*topic is denied"):
            broker.partition_counts([events])
        on_the_input, *others = documented_rights(settings)
        grant(own_kafka, [on_the_input])
        clients.create(events)
        root.send(events, [b"event"])
        reader = clients.reader({(events, 0): 0})  # As `replay` reads: with no right on the group.
        assert values(until(lambda: reader.poll(0.1, 10))) == [b"event"]
        assert reader.poll(0.3, 10) == []
        with pytest.raises(InputError, match="topic is denied"):
            broker.topic_config(events)
        denied = clients.member()
        with pytest.raises(InputError, match="group is denied"):
            join(denied)
        denied.close()
        with pytest.raises(InputError, match="transactional id is denied"):
            clients.transactor()

        grant(own_kafka, others)
        written = (settings.output, settings.dead_letters, state, settings.model_topic)
        for topic in written:
            create_topic(broker, settings, topic, 1, {})
        broker.grow_topic(state, 2)
        assert all(broker.topic_config(topic) for topic in written[1:])
        member, transactor = clients.member(), clients.transactor()
        assignment = join(member)
        member.start(broker.first_offsets(assignment.partitions))
        assert values(take(member, 1)) == [b"event"]
        records = [Outgoing(topic, b"done", partition=0) for topic in written]
        transactor.commit(records, member.positions(), assignment)
        assert member.committed(assignment.partitions) == {(events, 0): 1}
        assert values(clients.read(state)) == values(root.read(settings.output)) == [b"done"]
        broker.delete_before({(state, 0): 1})
        assert broker.first_offsets([(state, 0)]) == {(state, 0): 1}
        ((level, _, text),) = cluster_check.transactions(settings)
        unseen = f"__consumer_offsets, {settings.dead_letters}, {settings.output}"
        assert (level, text.endswith(f"the right to Read: {unseen}")) == ("ok", True)

        with pytest.raises(InputError, match="topic is denied"):
            clients.read(settings.output)
        with pytest.raises(InputError, match=f"{events}.*topic is denied"):
            transactor.commit([*records, Outgoing(events, b"no")], member.positions(), assignment)
