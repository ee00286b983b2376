"""What `check` finds in the cluster itself: old brokers, too few replicas, hanging transactions."""

from collections.abc import Iterator

from stream_nb.cli.admin.findings import Finding
from stream_nb.errors import StreamNBError
from stream_nb.kafka.interface import Broker
from stream_nb.kafka.probe import require_fencing
from stream_nb.settings.kafka import KafkaSettings
from stream_nb.worker.creating import thin_state


def fencing(kafka: KafkaSettings) -> Iterator[Finding]:
    try:
        require_fencing(kafka)
    except StreamNBError as error:
        yield Finding("fault", "kafka", str(error))


def replicas(broker: Broker, kafka: KafkaSettings) -> Iterator[Finding]:
    for shortfall in thin_state(broker, kafka):
        yield Finding("warning", "topics", shortfall)


def transactions(kafka: KafkaSettings) -> Iterator[Finding]:
    from stream_nb.kafka.kafka_python.hanging import GROUP_OFFSETS, search

    written = [kafka.state_topic, kafka.model_topic, kafka.output, kafka.dead_letters]
    try:
        found, denied = search(kafka, [*kafka.input, *written])
    except StreamNBError as error:
        # Brokers before 3.0 cannot tell, and workers do not need them to.
        yield Finding("warning", "kafka", f"hanging transactions were not examined: {error}")
        return
    for (topic, number), start, idle_seconds in found:
        loss = "voids its records there; see Hanging transactions in docs/how-to/operations.md"
        if topic == GROUP_OFFSETS:
            loss = "loses nothing of this group's"
        yield Finding(
            "fault",
            "kafka",
            f"a transaction hangs in {topic}[{number}], last written {idle_seconds:,.0f} s ago, "
            f"and holds up whoever reads there. Ending it {loss}. To end it: "
            f"kafka-transactions.sh --bootstrap-server {kafka.bootstrap_servers[0]} abort "
            f"--topic {topic} --partition {number} --start-offset {start}",
        )
    if not found:
        unseen = f"; not examined, for want of the right to Read: {', '.join(sorted(denied))}"
        yield Finding("ok", "kafka", f"no transaction hangs{unseen if denied else ''}")
