from concurrent.futures import wait

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support import kafka_secured
from tests.support.kafka_clients import Clients, until
from tests.support.kafka_tokens import Issuer, TokenServer


@pytest.fixture
def clients(kafka_settings):
    with Clients(kafka_settings) as opened:
        yield opened


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    kafka_secured.write_certificates(folder)
    return folder


@pytest.fixture(scope="session")
def issuer():
    return Issuer()


@pytest.fixture
def server(issuer, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with TokenServer(issuer) as server:
        yield server


@pytest.fixture(scope="session")
def own_kafka(local_kafka, certificates, issuer):
    """A second broker, with secured listeners and a policy, which tests may freeze or restart."""
    (certificates / "keys.json").write_text(issuer.key_set())
    properties = {
        "create.topic.policy.class.name": "Managed$Policy",
        "quota.window.num": 8,
        # As before Kafka 3.6, so that a stray write is taken.
        "transaction.partition.verification.enable": "false",
    }
    with local_kafka(
        kafka_secured.server_properties(certificates) | properties,
        listeners=kafka_secured.LISTENERS,
        format_arguments=kafka_secured.SCRAM_USERS,
        jvm_flags=kafka_secured.jvm_flags(certificates),
        plugins=kafka_secured.PLUGINS,
    ) as broker:
        yield broker


@pytest.fixture(autouse=True)
def _own_kafka_is_back(request):
    """A broker that the last test froze may still be fenced, and would refuse a new topic."""
    if "own_kafka" not in request.fixturenames:
        return
    admin = AdminClient({"bootstrap.servers": request.getfixturevalue("own_kafka").address})

    def takes_topics():
        probe = NewTopic("probe", num_partitions=1, replication_factor=1)
        answer = admin.create_topics([probe], validate_only=True)["probe"]
        wait([answer], timeout=30)
        return answer.done() and not answer.exception()

    until(takes_topics, seconds=120)
