"""A broker, groups of workers on it, and a quick way to fill their topics."""

import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

from benchmarks import cores
from benchmarks.harness import Bench, Keyed, chunks
from stream_nb.settings.kafka import KafkaSettings
from tests.support.kafka import LocalKafka
from tests.support.workers import Group, WorkerProcess

CLIENTS = ("kafka-python", "confluent")
PARTITIONS = 4


@contextmanager
def kafka(bench: Bench) -> Iterator[LocalKafka]:
    with cores.supporting(bench.one_core), LocalKafka() as broker:
        yield broker


class BenchGroup(Group):
    """A new group. It reads `topic`, or else a new topic of its own."""

    def __init__(
        self,
        bench: Bench,
        broker: LocalKafka,
        client: str,
        topic: str | None = None,
        partitions: int = 1,
    ) -> None:
        name = uuid.uuid4().hex
        settings = KafkaSettings(
            bootstrap_servers=(broker.address,),
            client=client,
            group=name,
            input=(topic or f"{name}-events",),
            output=f"{name}-predictions",
        )
        super().__init__(settings, bench.folder, partitions)
        self.broker.create_topic(settings.output, PARTITIONS, {})
        self.outputs = [(settings.output, number) for number in range(PARTITIONS)]
        self._one_core = bench.one_core
        self.directory = bench.folder / name

    def start(self, *assignments: str, flags: Iterable[object] = ()) -> WorkerProcess:
        with cores.measured(self._one_core):
            return super().start(*assignments, flags=flags)

    def start_peer(self, loop: str) -> WorkerProcess:
        """Starts one of the loops in loops.py in a worker's place."""
        places = self.kafka.bootstrap_servers[0], self.kafka.input[0], self.kafka.output
        command = [sys.executable, "-m", "benchmarks.loops", loop, *places]
        with cores.measured(self._one_core):
            self.workers.append(WorkerProcess(command, self.folder / f"{self.kafka.group}.log"))
        return self.workers[-1]

    def load(self, records: Iterable[Keyed]) -> None:
        """Fills the input with a backlog, in compressed batches."""
        failures: list[object] = []
        producer = self.producer(failures, {"compression.type": "lz4", "linger.ms": 100})
        topic = self.kafka.input[0]
        for chunk in chunks(records, 50_000):
            for key, value in chunk:
                producer.produce(topic, value, key)
            assert producer.flush(120) == 0, "the broker did not take the backlog"
            assert not failures, failures[0]

    def producer(self, failures: list[object], options: dict[str, object]) -> Producer:
        producer = Producer(
            {
                "bootstrap.servers": self.kafka.bootstrap_servers[0],
                "enable.idempotence": True,
                "partitioner": "murmur2_random",  # Java's, under which no record is forwarded
                "batch.size": 2**18,
                "socket.nagle.disable": True,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: failures.append(error),
                "log_level": 3,
                **options,
            }
        )
        producer.list_topics(self.kafka.input[0], 30)
        return producer

    def events_a_second(self, process: WorkerProcess, count: int) -> float:
        """Times the growth of the output from a tenth of `count` predictions to nine tenths."""

        def reach(predictions: int) -> tuple[float, int]:
            def written() -> int:
                end = sum(self.broker.end_offsets(self.outputs).values())
                return end if end >= predictions else 0

            end = process.wait_for(written, timeout=600)
            return time.perf_counter(), end

        (started, first), (ended, last) = reach(count // 10), reach(count * 9 // 10)
        assert last > first, "all came in one batch, which cannot be timed; raise --scale"
        return (last - first) / (ended - started)
