"""A temporary folder for every test, and Apache Kafka for those that need it."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from stream_nb.engine.warming import warm_up
from stream_nb.settings.loading import validate_settings
from tests.support.kafka import ONE_QUICK_NODE, LocalKafka, free_ports, missing_tools
from tests.support.kafka_clients import fresh_settings

IMAGE = "apache/kafka:4.3.1"


def pytest_sessionstart(session):
    """Before several processes start, compiles the kernels and starts a broker for them all."""
    if not session.config.getoption("numprocesses", None):
        return
    features = {it: {"type": it} for it in ("category", "gaussian", "poisson", "vector")}
    features["words"] = {"counting": "bernoulli"}
    settings = validate_settings(
        {"features": features, "classes": {"a": "", "b": ""}, "events": {"tenant": "a"}}
    )
    stack = ExitStack()
    session.config.add_cleanup(stack.close)
    with ThreadPoolExecutor(1) as pool:
        warming = pool.submit(warm_up, settings)
        if not os.environ.get("STREAM_NB_TEST_KAFKA") and not missing_tools():
            os.environ["STREAM_NB_TEST_KAFKA"] = stack.enter_context(LocalKafka()).address
    warming.result()


def pytest_collection_modifyitems(items):
    for item in items:
        if {"kafka", "local_kafka"} & set(item.fixturenames):
            item.add_marker(pytest.mark.kafka)
    # The slow files go first, so that no process is left alone with one at the end.
    slow = {item.path for item in items if item.get_closest_marker("kafka")}
    items.sort(key=lambda item: item.path not in slow and item.path.name != "test_fuzz.py")


@pytest.fixture(autouse=True)
def temporary_folder(tmp_path_factory):
    """Stands in for the system's, where workers and replays keep their files by default."""
    folder = tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.fixture(scope="session")
def lacking():
    """Skips for want of a tool, or fails where the Kafka tests are required."""
    return pytest.fail if os.environ.get("STREAM_NB_REQUIRE_KAFKA") == "1" else pytest.skip


@pytest.fixture(scope="session")
def local_kafka(lacking):
    """The LocalKafka class, for tests that stop a broker or set it up in their own way."""
    if missing := missing_tools():
        lacking(f"a broker of the test's own needs Java 17 and Maven; not found: {missing}")
    return LocalKafka


@pytest.fixture(scope="session")
def kafka(lacking):
    """The address of a broker that all tests share."""
    if address := os.environ.get("STREAM_NB_TEST_KAFKA"):
        yield address
    elif not (missing := missing_tools()):
        with LocalKafka() as broker:
            yield broker.address
    elif _docker_runs():
        with _container() as address:
            yield address
    else:
        lacking(
            "no Apache Kafka: set STREAM_NB_TEST_KAFKA to a broker's address, start Docker, "
            f"or install Java 17 and Maven (not found: {', '.join(missing)})"
        )


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    return request.param


@pytest.fixture
def kafka_settings(kafka, request):
    """A group and topics of the test's own. In a test that uses `client`, with that client."""
    chosen = request.getfixturevalue("client") if "client" in request.fixturenames else None
    return fresh_settings(bootstrap_servers=kafka, client=chosen or "kafka-python")


def _docker_runs():
    import docker

    try:
        with closing(docker.from_env(timeout=5)) as engine:
            return engine.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def _container():
    """Apache's own image, since testcontainers' KafkaContainer runs a much older Kafka."""
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    (port,) = free_ports(1)
    properties = {
        "node.id": 1,
        "process.roles": "broker,controller",
        "controller.quorum.voters": "1@localhost:9093",
        "controller.listener.names": "CONTROLLER",
        # The same port inside and out, so that the broker reaches itself where it advertises.
        "listeners": f"PLAINTEXT://:{port},CONTROLLER://localhost:9093",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
    }
    container = DockerContainer(IMAGE).with_bind_ports(port, port)
    for key, value in (properties | ONE_QUICK_NODE).items():
        container.with_env(f"KAFKA_{key.upper().replace('.', '_')}", str(value))
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"127.0.0.1:{port}"
