"""The clusters of the fault run, and the faults that each can suffer."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import ClassVar

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from stream_nb.kafka.confluent.connection import QUIET
from stream_nb.kafka.kafka_python.hanging import offsets_partition
from tests.support.kafka import DEFAULT_TIMEOUTS, LocalKafka, free_ports, three_nodes
from tests.support.workers import eventually

_BROKER_SESSION_SECONDS = 4
_ROLES = "group coordinator", "transaction coordinator", "state leader"


@contextmanager
def one():
    """A broker whose controller is another process.

    Kafka 4.3 drops a transaction's markers if a running broker sees its partitions lose their
    leader. So this one keeps them to its end, and restarts after the controller has taken them.
    """
    port, controller_port = free_ports(2)
    shared = {
        "controller.quorum.voters": f"2@127.0.0.1:{controller_port}",
        "broker.session.timeout.ms": _BROKER_SESSION_SECONDS * 1000,
    }
    controller = {
        "node.id": 2,
        "process.roles": "controller",
        "listeners": f"CONTROLLER://127.0.0.1:{controller_port}",
    }
    broker = {
        "process.roles": "broker",
        "listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "controlled.shutdown.enable": "false",
    }
    with LocalKafka(shared | controller), LocalKafka(shared | broker, port=port) as node:
        yield OneBroker(node)


@contextmanager
def three(default_timeouts=False):
    with three_nodes(DEFAULT_TIMEOUTS if default_timeouts else {}) as nodes, ExitStack() as stack:
        yield ThreeBrokers(nodes, stack.enter_context(ThreadPoolExecutor(1)))


class OneBroker:
    FAULTS: ClassVar = {"broker restart": ("stop",), "broker kill": ("kill",)}

    def __init__(self, node):
        self._node, self.addresses = node, [node.address]

    @contextmanager
    def struck(self, _kafka, _transactional_id, how):
        getattr(self._node, how)()
        time.sleep(_BROKER_SESSION_SECONDS)
        self._node.start()
        yield

    def wait_until_whole(self):
        pass


class ThreeBrokers:
    FAULTS: ClassVar = {
        f"{role} {how}": (role, how) for role in _ROLES for how in ("killed", "frozen", "stopped")
    }

    def __init__(self, nodes, background):
        self._nodes, self.addresses = nodes, [node.address for node in nodes]
        self._background, self._return = background, None

    @contextmanager
    def struck(self, kafka, transactional_id, role, how):
        """The broker is left down for the whole block. It comes back while other faults go on."""
        cluster = self._in_sync()
        topic, key = {
            "group coordinator": ("__consumer_offsets", kafka.group),
            "transaction coordinator": ("__transaction_state", transactional_id),
            "state leader": (kafka.state_topic, ""),
        }[role]
        partitions = cluster.topics[topic].partitions
        node = self._nodes[partitions[offsets_partition(key, len(partitions))].leader - 1]
        if how == "frozen":
            with node.frozen():
                yield
        else:
            node.stop() if how == "stopped" else node.kill()
            yield
            self._return = self._background.submit(node.start)

    def wait_until_whole(self):
        self._in_sync()

    def _in_sync(self):
        """With two brokers behind, no write would be accepted. Returns the metadata."""
        if self._return:
            self._return.result()

        def agreed():
            with suppress(KafkaException):
                # Each is asked, since one that has just thawed still thinks that all is well.
                views = [admin.list_topics(timeout=5) for admin in admins]
                replicas = (
                    len(partition.isrs)
                    for view in views
                    for topic in view.topics.values()
                    for partition in topic.partitions.values()
                )
                return set(replicas) <= {3} and views[0]

        admins = [AdminClient({"bootstrap.servers": it, **QUIET}) for it in self.addresses]
        return eventually(agreed, 180, "all replicas in sync", every=0.5)
