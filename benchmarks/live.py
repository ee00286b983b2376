"""The worker on Apache Kafka, which shares the machine's cores with it."""

import itertools
import json
import statistics
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from benchmarks.harness import Bench, chunks, ratios, spread, timed
from stream_nb.changelog import journal
from stream_nb.changelog.progress import Progress
from stream_nb.engine.engine import Engine
from stream_nb.events.builder import EventBuilder
from stream_nb.model.model import Model
from stream_nb.records import Record
from stream_nb.settings import Settings
from stream_nb.settings.kafka import KafkaSettings
from stream_nb.storage import encoding
from tests.support.kafka import LocalKafka
from tests.support.workers import Group, WorkerProcess

CLIENTS = ("kafka-python", "confluent")


def new_group(
    bench: Bench, broker: LocalKafka, client: str, topic: str | None = None, partitions: int = 1
) -> Group:
    name = uuid.uuid4().hex
    settings = KafkaSettings(
        bootstrap_servers=(broker.address,),
        client=client,
        group=name,
        input=(topic or f"{name}-events",),
        output=f"{name}-predictions",
    )
    group = Group(settings, bench.folder, partitions)
    group.broker.create_topic(settings.output, 1, {})
    return group


def throughput(bench: Bench) -> Iterator[str]:
    """Each drains the same backlog of SMS messages, half of them labelled."""
    with LocalKafka() as broker:
        with new_group(bench, broker, "confluent", "backlog") as group:
            for chunk in chunks(bench.lines("sms", 500_000, labelled_every=2), 20_000):
                group.send(*chunk)
        counts = {"river": 24_000, "bare": 150_000, "kafka-python": 200_000, "confluent": 500_000}
        measures = [partial(_events_a_second, bench, broker, *it) for it in counts.items()]
        river, bare, *ours = bench.rounds(*measures)
    yield f"River in a kafka-python loop: {spread(river, 0)} events a second"
    yield f"bare transactional kafka-python loop: {spread(bare, 0)} events a second"
    for client, rates in zip(CLIENTS, ours, strict=True):
        yield f"worker on {client}: {spread(rates, 0)} events a second"
        yield f"  {ratios(rates, river)} times River's, {ratios(rates, bare, 2)} of the bare loop"


def _events_a_second(bench: Bench, broker: LocalKafka, kind: str, count: int) -> float:
    """From the output's growth, leaving out the first tenth and so the start-up."""
    with new_group(bench, broker, kind if kind in CLIENTS else CLIENTS[0], "backlog") as group:
        output = group.kafka.output
        if kind in CLIENTS:
            group.start()
        else:
            command = [sys.executable, "-m", "benchmarks.loops", kind, broker.address]
            group.workers.append(WorkerProcess([*command, "backlog", output], bench.folder / "log"))

        def reach(predictions: int) -> tuple[float, int]:
            def written() -> int:
                end = group.broker.end_offsets([(output, 0)])[output, 0]
                return end if end >= predictions else 0

            end = group.workers[0].wait_for(written, timeout=300)
            return time.perf_counter(), end

        (started, first), (ended, last) = reach(count // 20), reach(count // 2)
    return 2 * (last - first) / (ended - started)


def latency(bench: Bench) -> Iterator[str]:
    with LocalKafka() as broker:
        for client in CLIENTS:
            runs = [_steady_delays(bench, broker, client) for _ in range(bench.runs)]
            yield f"{client}, 1,000 events/s: {percentiles(runs)}"


def percentiles(runs: list[list[float]]) -> str:
    quantiles = [statistics.quantiles(run, n=100) for run in runs]
    p50, p99 = ([run[index] * 1e3 for run in quantiles] for index in (49, 98))
    return f"p50 {spread(p50, 0)} ms, p99 {spread(p99, 0)} ms"


def _steady_delays(bench: Bench, broker: LocalKafka, client: str) -> list[float]:
    """Over ten seconds that follow three of warming up."""
    lines = list(bench.lines("sms", 13_000, labelled_every=2))
    with new_group(bench, broker, client) as group:
        found = delays(group, group.start().wait_ready(), lines)
    return [it for number, it in found.items() if number >= 3000]


def delays(group: Group, worker: WorkerProcess, lines: list[bytes]) -> dict[int, float]:
    """Sends 1,000 lines a second, of which every other is unlabelled. By line: the seconds from
    when it was due until a read-committed consumer had its prediction."""
    found: dict[int, float] = {}
    with closing(group.broker.reader()) as reader:
        reader.assign({(group.kafka.output, 0): 0})
        started = time.perf_counter()

        def send() -> None:
            sent = 0
            while sent < len(lines):
                time.sleep(0.002)
                due = min(int((time.perf_counter() - started) * 1000), len(lines))
                group.send(*lines[sent:due])
                sent = due

        threading.Thread(target=send, daemon=True).start()
        while len(found) < len(lines) // 2:
            assert worker.process.poll() is None, worker.log
            for record in reader.poll(0.1, 1000):
                number = int(json.loads(record.value)["id"][1:])
                found[number] = time.perf_counter() - started - number / 1000
    return found


def following(bench: Bench) -> Iterator[str]:
    """What another worker's label costs: reading its journal entry, and learning it."""
    settings, size, count = Settings(), 2000, 200_000
    owner, builder, entries = Engine(Model(settings)), EventBuilder(settings), []
    for chunk in chunks(bench.lines("sms", count, labelled_every=2), size):
        events, _ = builder.build(map(Record, chunk, itertools.repeat(""), itertools.count()))
        entry = journal.commit_of(owner.ledger(0), Progress(), owner.process(events))
        entries.append(encoding.encode(encoding.COMMIT, entry))

    def follow() -> None:
        models = Engine(Model(settings)).models
        for data in entries:
            journal.teach(models, 0, [encoding.decode(encoding.COMMIT, data, journal.Commit)])

    (seconds,) = bench.medians(lambda: timed(follow))
    size_each = sum(map(len, entries)) / count
    yield f"{2 * seconds / count * 1e6:.1f} µs a label; {size_each:.0f} journal bytes an event"
