"""The worker on Apache Kafka, with late labels under a review queue, beside its peers."""

import json
import statistics
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

import psutil

from benchmarks.harness import LABEL_DELAY, REVIEW_QUEUE, Bench, Keyed, ratios, spread
from benchmarks.rig import CLIENTS, PARTITIONS, BenchGroup, kafka
from tests.support.kafka import LocalKafka
from tests.support.workers import WorkerProcess

RATE = 1000
WARM_UP_SECONDS = 3

# The default linger of Kafka's producers. This wait counts as latency.
_SEND_SECONDS = 0.005
_SETTINGS = (*REVIEW_QUEUE, "labels.routing=id")
# How many events each is timed on, so that all take some seconds.
_EVENTS = {
    "river-kafka-python": 20_000,
    "river-confluent": 20_000,
    "bare": 150_000,
    "kafka-python": 300_000,
    "confluent": 500_000,
}


def throughput(bench: Bench) -> Iterator[str]:
    """Each drains the same backlog. An event's cost includes its label and its prediction."""
    counts = {kind: max(bench.scaled(count), 10_000) for kind, count in _EVENTS.items()}
    with kafka(bench) as broker:
        with BenchGroup(bench, broker, "confluent", "backlog", PARTITIONS) as group:
            group.load(bench.late_labels("sms", max(counts.values())))
        measures = (partial(_events_a_second, bench, broker, *pair) for pair in counts.items())
        rates = dict(zip(counts, bench.rounds(*measures), strict=True))
    yield f"SMS keyed by id on {PARTITIONS} partitions, with labels {LABEL_DELAY:,} events late"
    for client in CLIENTS:
        ours, river = rates[client], rates[f"river-{client}"]
        yield f"River on {client}, at least once: {spread(river, 0)} events a second"
        yield f"worker on {client}: {spread(ours, 0)}, which is {ratios(ours, river)} times River"
    yield f"bare transactional kafka-python loop: {spread(rates['bare'], 0)} events a second"
    yield f"worker on kafka-python: {ratios(rates['kafka-python'], rates['bare'], 2)} of that"


def _events_a_second(bench: Bench, broker: LocalKafka, kind: str, count: int) -> float:
    with BenchGroup(bench, broker, kind if kind in CLIENTS else CLIENTS[0], "backlog") as group:
        process = group.start(*_SETTINGS) if kind in CLIENTS else group.start_peer(kind)
        return group.events_a_second(process, count)


def latency(bench: Bench) -> Iterator[str]:
    """The bare loop shows what Kafka itself takes, and busy cores show a wait for the processor."""
    yield f"{RATE:,} events a second and their late labels"
    names = {"bare": "bare kafka-python loop"} | {name: f"worker on {name}" for name in CLIENTS}
    cases = [(kind, partitions) for partitions in (1, PARTITIONS) for kind in names]
    with kafka(bench) as broker:
        _steady_delays(bench, broker, "bare", 1)  # A new broker is slow until Java has compiled it.
        runs = bench.rounds(*(partial(_steady_delays, bench, broker, *case) for case in cases))
    for (kind, partitions), results in zip(cases, runs, strict=True):
        found, own, busy = zip(*results, strict=True)
        yield f"{names[kind]}, with partitions: {partitions}; {percentiles(found)}"
        yield f"  it used {spread(own, 2)} cores, and the whole machine {spread(busy, 2)}"


def percentiles(runs: Iterable[list[float]]) -> str:
    quantiles = [statistics.quantiles(run, n=100) for run in runs]
    p50, p99 = ([run[index] * 1e3 for run in quantiles] for index in (49, 98))
    return f"p50 {spread(p50, 0)} ms, p99 {spread(p99, 0)} ms"


def _steady_delays(
    bench: Bench, broker: LocalKafka, kind: str, partitions: int
) -> tuple[list[float], float, float]:
    """Returns ten seconds' delays after the warm-up, and the cores that it and the machine used."""
    warm_up = WARM_UP_SECONDS * RATE
    records = list(bench.late_labels("sms", warm_up + max(bench.scaled(10 * RATE), RATE)))
    client = kind if kind in CLIENTS else CLIENTS[0]
    with BenchGroup(bench, broker, client, partitions=partitions) as group:
        if kind in CLIENTS:
            worker = group.start(*_SETTINGS).wait_ready()
        else:
            worker = group.start_peer(kind)
            time.sleep(WARM_UP_SECONDS)  # It has no way to say that it is ready.
        process = psutil.Process(worker.process.pid)
        process.cpu_percent()  # Each of these two measures from its last call.
        psutil.cpu_percent(percpu=True)
        found = delays(group, worker, records)
        own, busy = process.cpu_percent() / 100, sum(psutil.cpu_percent(percpu=True)) / 100
    return [delay for number, delay in found.items() if number >= warm_up], own, busy


def delays(group: BenchGroup, worker: WorkerProcess, records: list[Keyed]) -> dict[int, float]:
    """Sends `RATE` events a second, each with the labels that follow it.

    Returns the seconds from when each unlabelled event was due until a read-committed consumer had
    its prediction, by the event's number. Event n must have the id "mn".
    """
    ticks: list[list[Keyed]] = []
    expected = 0
    for record in records:
        body = json.loads(record[1])
        ticks += [[]] if "features" in body else []
        ticks[-1].append(record)
        expected += "label" not in body
    found: dict[int, float] = {}
    failures: list[object] = []
    producer = group.producer(failures, {"linger.ms": 0})

    def send() -> None:
        sent = 0
        while sent < len(ticks):
            time.sleep(_SEND_SECONDS)
            due = min(int((time.perf_counter() - started) * RATE), len(ticks))
            for tick in ticks[sent:due]:
                for key, value in tick:
                    producer.produce(group.kafka.input[0], value, key)
            sent = due
        producer.flush(30)

    with closing(group.broker.reader()) as reader:
        reader.assign(dict.fromkeys(group.outputs, 0))
        started = time.perf_counter()
        threading.Thread(target=send, daemon=True).start()
        while len(found) < expected:
            assert worker.process.poll() is None, worker.log
            assert not failures, failures[0]
            assert time.perf_counter() < started + len(ticks) / RATE + 300, (
                "predictions are missing"
            )
            polled, now = reader.poll(0.1, 1000), time.perf_counter()
            for record in polled:
                number = int(record.key[1:])
                found[number] = now - started - number / RATE
    return found
