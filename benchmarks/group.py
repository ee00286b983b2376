"""What a second model, HTTP, a backlog and a snapshot cost a live group."""

import http.client
import itertools
import json
import random
import re
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from benchmarks.harness import Bench, Keyed, megabytes, ratios, spread
from benchmarks.live import RATE, delays, percentiles
from benchmarks.rig import CLIENTS, BenchGroup, kafka
from tests.support.cli import stream_nb
from tests.support.kafka import LocalKafka
from tests.support.workers import WorkerProcess, eventually

_CHALLENGER = "models.next.model.half_life=100000"


def challenger(bench: Bench) -> Iterator[str]:
    """One worker on one partition drains SMS messages with late labels."""
    count = bench.scaled(300_000)

    def rate(*settings: str) -> float:
        with BenchGroup(bench, broker, "confluent", "backlog") as group:
            return group.events_a_second(group.start(*settings), count)

    with kafka(bench) as broker:
        with BenchGroup(bench, broker, "confluent", "backlog") as group:
            group.load(bench.late_labels("sms", count))
        one, two = bench.rounds(rate, partial(rate, _CHALLENGER))
    yield f"one model: {spread(one, 0)} events a second; two: {ratios(two, one, 2)} of that"


def api(bench: Bench) -> Iterator[str]:
    with kafka(bench) as broker:
        for client in CLIENTS:
            runs = [_request_delays(bench, broker, client) for _ in range(bench.runs)]
            yield f"{client}, 200 requests/s beside 1,000 events/s: {percentiles(runs)}"


def _request_delays(bench: Bench, broker: LocalKafka, client: str) -> list[float]:
    """Times requests from when each was due, for ten seconds after three of warming up."""
    records, connections = list(bench.late_labels("sms", 13 * RATE)), 8
    bodies = [value for _, value in bench.unlabelled("sms", range(13 * 200))]
    with BenchGroup(bench, broker, client) as group, ThreadPoolExecutor(connections) as pool:
        worker = group.start("api.port=0").wait_ready()
        (address,) = re.findall(r"predictions at http://(\S+)/predict", worker.log)
        started = time.perf_counter()

        def ask(first: int) -> list[float]:
            found = []
            with closing(http.client.HTTPConnection(address)) as connection:
                for number in range(first, 13 * 200, connections):
                    time.sleep(max(started + number / 200 - time.perf_counter(), 0))
                    connection.request("POST", "/predict", bodies[number])
                    response = connection.getresponse()
                    assert response.status == 200, response.read()
                    response.read()
                    found += [time.perf_counter() - started - number / 200] * (number >= 600)
            return found

        asking = pool.map(ask, range(connections))
        delays(group, worker, records)
        return list(itertools.chain.from_iterable(asking))


def backlog(bench: Bench) -> Iterator[str]:
    """banking77 is sent at once to six partitions, with labels 500 events late."""
    events = bench.events("banking77")
    records = list(bench.late_labels("banking77", len(events), 500))
    log = bench.write("late.jsonl", (value for _, value in records))
    yield f"replay: {json.loads(stream_nb('replay', log, '--json').stdout)['accuracy']:.1%}"

    def accuracy(count: int) -> float:
        with BenchGroup(bench, broker, "confluent", partitions=6) as group:
            workers = [group.start() for _ in range(count)]
            for worker in workers:
                worker.wait_metric("assigned_partitions", 6 // count)
                worker.wait_ready()
            group.load(records)
            workers[0].wait_metric("learned_events", len(events))
            served = group.predictions()
        return statistics.mean(
            answer["label"] == events[int(answer["id"][1:])]["label"] for answer in served
        )

    with kafka(bench) as broker:
        found = bench.medians(*(partial(accuracy, count) for count in (1, 2, 3)))
    yield from (f"{count} workers: {share:.1%}" for count, share in enumerate(found, 1))


def snapshot(bench: Bench) -> Iterator[str]:
    """A model of 256 classes and a full vocabulary is written under 1,000 events a second."""
    rng = random.Random(0)

    def event(number: int, words: int) -> dict:
        text = " ".join(f"w{_in_letters(rng.randrange(480_000))}" for _ in range(words))
        return {"features": {"text": text}, "label": number % 256}

    log = bench.write("wide.jsonl", (json.dumps(event(n, 100)).encode() for n in range(40_000)))
    stream_nb("replay", log, "--save-model", model := bench.folder / "wide.snb")
    records = []
    for number in range(30_000):
        body = {"id": f"m{number}"} | event(number, 10)
        if number % 2 == 0:
            del body["label"]
        records.append((body["id"].encode(), json.dumps(body).encode()))
    settings = "predictions.top=3", "labels.max_bytes=50MB", "worker.snapshot_bytes=1MB"
    with kafka(bench) as broker, BenchGroup(bench, broker, "confluent") as group:
        first = group.start(*settings, flags=["--model", model]).wait_ready()
        first.stop()
        worker = group.start(*settings).wait_ready()
        steady, peak = _megabytes(worker)
        yield f"restored in {worker.metric('restore_duration_seconds'):.1f} s"
        yield f"{steady:,.0f} MB, with a peak of {peak / steady:.2f} times that on restoring"
        yield from _while_snapshots_are_written(group, worker, records)


def _while_snapshots_are_written(
    group: BenchGroup, worker: WorkerProcess, records: list[Keyed]
) -> Iterator[str]:
    """Only the seconds in which the model's topic grew, and the one before, are counted."""
    place, growth = (group.kafka.model_topic, 0), set[int]()
    with ThreadPoolExecutor(1) as pool:
        started, measuring = time.perf_counter(), pool.submit(delays, group, worker, records)
        end = group.broker.end_offsets([place])[place]
        while not measuring.done():
            time.sleep(0.25)
            before, end = end, group.broker.end_offsets([place])[place]
            second = int(time.perf_counter() - started)
            growth |= {second - 1, second} if end > before else set()
    eventually(lambda: worker.metric("snapshots_total", kind="model"), 30, "no model was written")
    during = [delay for number, delay in measuring.result().items() if number // RATE in growth]
    steady, peak = _megabytes(worker)
    yield f"in the {len(growth)} seconds of the model's snapshots: {percentiles([during])}"
    yield f"then {steady:,.0f} MB, with a peak of {peak / steady:.2f} times that"


def _megabytes(worker: WorkerProcess) -> tuple[float, float]:
    """Returns the worker's present size and its peak."""
    return megabytes(worker.process.pid, "VmRSS"), megabytes(worker.process.pid, "VmHWM")


def _in_letters(number: int) -> str:
    """The tokenizer takes all runs of digits of one length for the same word."""
    return str(number).translate(str.maketrans("0123456789", "abcdefghij"))
