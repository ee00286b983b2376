"""What it costs a worker to keep events that wait for their labels. Each case runs once."""

import json
import random
import shutil
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from benchmarks.harness import LABEL_DELAY, Bench, Keyed, megabytes, run
from benchmarks.rig import PARTITIONS, BenchGroup, kafka
from tests.support.kafka import LocalKafka
from tests.support.workers import WorkerProcess, eventually

_TAUGHT = 5000
_HOUR = 3600
_STATE_TOPICS = ("", "-waiting", "-labelled", "-repartition")


class _Drained(NamedTuple):
    worker: WorkerProcess
    seconds: float
    joined: int
    peak_mb: float


def many_waiting(bench: Bench) -> Iterator[str]:
    """20 million SMS messages wait in one worker, which is restarted before their labels come."""
    count = bench.scaled(20_000_000)
    with kafka(bench) as broker:
        few = _seconds_with_few_waiting(bench, broker, min(count, 1_000_000))
        yield f"with {LABEL_DELAY:,} waiting: {few * 1e6:.1f} µs for an event and its label"
        with BenchGroup(bench, broker, "confluent", partitions=PARTITIONS) as group:
            _teach(bench, group)
            events = _drain(group, bench.unlabelled("sms", range(count)), count)
            yield f"{count:,} events: {_cost(events, count)}"
            files = sum(
                path.stat().st_size for path in group.directory.rglob("*") if path.is_file()
            )
            kept = _disk_bytes(events.worker)
            yield f"  {kept / 1e6:,.0f} MB kept, in {files / 1e6:,.0f} MB of files"
            yield from _restarts(group, events.worker)

            sample = random.Random(0).sample(
                range(count), max(count // 100, min(count // 2, 20_000))
            )
            scattered = _drain(group, bench.labels("sms", sample), len(sample))
            scattered.worker.stop()
            yield f"{len(sample):,} labels in a random order: {_cost(scattered, len(sample))}"

            taken, rest = set(sample), count - len(sample)
            numbers = (number for number in range(count) if number not in taken)
            ordered = _drain(group, bench.labels("sms", numbers), rest)
            yield f"the other {rest:,} labels, oldest first: {_cost(ordered, rest)}"
    yield f"joined: {scattered.joined + ordered.joined:,} of {count:,}"
    in_order, at_random = (
        few / (events.seconds / count + labels.seconds / given)
        for labels, given in ((ordered, rest), (scattered, len(sample)))
    )
    yield f"of the speed with few waiting: {in_order:.2f} in order, {at_random:.2f} at random"


def _seconds_with_few_waiting(bench: Bench, broker: LocalKafka, count: int) -> float:
    with BenchGroup(bench, broker, "confluent", partitions=PARTITIONS) as group:
        _teach(bench, group)
        return _drain(group, bench.late_labels("sms", count), 2 * count).seconds / count


def _teach(bench: Bench, group: BenchGroup) -> None:
    """Gives the group a model, since an empty one would have nothing to score."""
    lines = (line.replace(b'"m', b'"t', 1) for line in bench.lines("sms", _TAUGHT))
    records = ((b"t%d" % number, line) for number, line in enumerate(lines))
    _drain(group, records, _TAUGHT).worker.stop()


def _drain(group: BenchGroup, records: Iterable[Keyed], count: int) -> _Drained:
    """Loads a backlog, and then times a new worker from ready until it has committed all."""
    group.load(records)
    worker = _ready(group)
    started, pause = time.perf_counter(), 0.05 if count < 500_000 else 0.25
    eventually(lambda: _events_read(worker) >= count, _HOUR, lambda: worker.log, pause)
    seconds = time.perf_counter() - started
    joined = int(worker.metric("labels_total", result="joined"))
    return _Drained(worker, seconds, joined, _peak(worker))


def _restarts(group: BenchGroup, worker: WorkerProcess) -> Iterator[str]:
    """A killed worker keeps its partitions until its session ends, and that wait is counted."""
    for case, is_killed, has_disk in (
        ("after SIGKILL, with its disk", True, True),
        ("after SIGTERM, with its disk", False, True),
        ("after SIGTERM, without its disk", False, False),
    ):
        (worker.kill if is_killed else worker.stop)()
        if not has_disk:
            shutil.rmtree(group.directory)
        started = time.perf_counter()
        worker = _ready(group)
        seconds, restore = time.perf_counter() - started, worker.metric("restore_duration_seconds")
        yield (
            f"restart {case}: ready in {seconds:.1f} s, of which the restore took {restore:.1f}; "
            f"peak {_peak(worker):,.0f} MB"
        )
    worker.stop()


def wide_events(bench: Bench) -> Iterator[str]:
    """Sends events of 500 synthetic numbers, which wait, to a model that knows 77 classes."""
    taught, count = 4 * 77, max(bench.scaled(2000), 100)
    with kafka(bench) as broker, BenchGroup(bench, broker, "confluent") as group:

        def sizes_after(records: Iterable[Keyed], count: int) -> tuple[float, int, float]:
            drained = _drain(group, records, count)
            time.sleep(2)  # The gauges follow within a second.
            by_metric = _disk_bytes(drained.worker)
            drained.worker.stop()  # or it might trim the topics while they are read
            topics = (group.kafka.state_topic + suffix for suffix in _STATE_TOPICS)
            in_topics = sum(len(record.value) for topic in topics for record in group.read(topic))
            return by_metric, in_topics, drained.peak_mb

        *before, _ = sizes_after(_wide(range(taught), 500, 77), taught)
        *after, peak = sizes_after(_wide(range(taught, taught + count), 500), count)
    by_metric, in_topics = ((new - old) / count for old, new in zip(before, after, strict=True))
    yield f"a waiting event of 500 numbers and 77 classes: {by_metric:,.0f} bytes by the metric"
    yield f"  and {in_topics:,.0f} in the state topics; the worker's peak was {peak:,.0f} MB"
    half = count // 2
    records = [*_wide(range(half), 2000, 256), *_wide(range(half, count), 2000)]
    log = bench.write("wide.jsonl", (value for _, value in records))
    usage = run("replay", log, "--set", "labels.max_bytes=100MB")
    yield f"a replay of {count:,} events of 2,000 numbers and 256 classes: {usage.peak_mb:.0f} MB"


def _wide(numbers: range, width: int, classes: int | None = None) -> Iterator[Keyed]:
    """The events have labels if `classes` is given."""
    rng = random.Random(numbers.start)
    for number in numbers:
        features = {f"x{place}": round(rng.gauss(), 3) for place in range(width)}
        label = {"label": f"c{number % classes}"} if classes else {}
        event = {"id": f"w{number}", "features": features} | label
        yield event["id"].encode(), json.dumps(event).encode()


def _ready(group: BenchGroup) -> WorkerProcess:
    worker = group.start()
    worker.wait_for(lambda: worker.get("/readyz")[0] == 200, _HOUR)
    return worker


def _events_read(worker: WorkerProcess) -> float:
    assert worker.process.poll() is None, worker.log
    return worker.metric("events_total") or 0


def _disk_bytes(worker: WorkerProcess) -> float:
    return worker.metric("state_size", part="disk_bytes") or float("nan")


def _peak(worker: WorkerProcess) -> float:
    return megabytes(worker.process.pid, "VmHWM")


def _cost(drained: _Drained, count: int) -> str:
    return f"{drained.seconds / count * 1e6:.1f} µs each, peak {drained.peak_mb:,.0f} MB"
